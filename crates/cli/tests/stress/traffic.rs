//! Many connections, and long ones.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread::sleep;
use std::time::Duration;

use caisson_testkit::{
    Going, MOCK_HOST, Stream, Who, World, as_user_and_root, descendants, eventually, field, serve_tcp,
    serve_tls,
};

use crate::{KEY, REQUEST, assert_nothing_is_left, count, furnish, memory};

const CONNECTIONS: usize = 5000;

/// The memory of Caisson's processes together.
fn footprint(run: &Going) -> usize {
    let is_own = |it: &u32| field(*it, "Name").is_some_and(|name| name.starts_with("caisson"));
    descendants(run.id()).into_iter().filter(is_own).chain([run.id()]).map(memory).sum()
}

fn serve_stream(
    world: &World,
    send: impl Fn(&mut dyn Stream) -> std::io::Result<()> + Send + Sync + 'static,
) {
    serve_tls(MOCK_HOST, 443, world.authority.server(&["api.test"]), move |client| {
        BufReader::new(&mut *client).lines().map_while(Result::ok).find(String::is_empty);
        client
            .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")
            .and_then(|()| send(client))
            .unwrap();
    });
}

fn five_thousand_connections_are_open_at_once(world: &World) {
    furnish(world);
    let open = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&open);
    serve_tcp(MOCK_HOST, 7, move |client| {
        counter.fetch_add(1, Ordering::SeqCst);
        let _ = std::io::copy(&mut &client, &mut &client);
        counter.fetch_sub(1, Ordering::SeqCst);
    });
    world.write(
        "many.py",
        format!(
            "import socket\ndef echo(it, text):\n it.sendall(text); assert it.recv(99) == text; return it\n\
             every = [echo(socket.create_connection(('echo.test', 7), 60), b'\\0') for _ in range({CONNECTIONS})]\n\
             for number, it in enumerate(every): echo(it, b'%d' % number)"
        ),
    );
    open_them_thrice(world, &open);
    assert_eq!([world.records("connected").len(), world.records("closed").len()], [3 * CONNECTIONS; 2]);
    assert_nothing_is_left(world);
}

/// The server answers once it has every request. It repeats the key, which shows that it was filled in and scrubbed.
fn five_thousand_terminated_connections_are_open_at_once(world: &World) {
    furnish(world);
    let all_are_there = Barrier::new(CONNECTIONS);
    serve_tls(MOCK_HOST, 443, world.authority.server(&["api.test"]), move |client| {
        let head = BufReader::new(&mut *client).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let key = if head.collect::<String>().contains(KEY) { KEY } else { "" };
        all_are_there.wait();
        let answer =
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{key}", key.len());
        client.write_all(answer.as_bytes()).unwrap();
    });
    world.write(
        "many.py",
        format!(
            "import http.client, os, ssl\nkey, trust = os.environ['KEY'], ssl.create_default_context()\n\
             every = [http.client.HTTPSConnection('api.test', timeout=120, context=trust) for _ in range({CONNECTIONS})]\n\
             for it in every: it.request('GET', '/', headers={{'x-api-key': key}})\n\
             for it in every: assert it.getresponse().read().decode() == key"
        ),
    );
    open_them_thrice(world, &AtomicUsize::new(0));
    assert_nothing_is_left(world);
}

/// `open` counts those that the server has.
fn open_them_thrice(world: &World, open: &AtomicUsize) {
    let (mut run, mut most) = (world.start(""), 48 << 10);
    for _ in 0..3 {
        run.does("python3 many.py");
        eventually("all are closed", || open.load(Ordering::SeqCst) == 0);
        eventually("the gateway has no socket left", || {
            world.shell("ss -tH state established state close-wait").ok().is_empty()
        });
        // Only root can list them.
        if world.who == Who::Root {
            let all = || descendants(run.id()).into_iter().chain([run.id()]);
            eventually("their descriptors are closed", || all().all(|it| count(it, "fd") < 64));
        }
        // They took 150 MiB or more. Pages that still have something in use stay, and which those are varies.
        eventually("their memory is given back", || footprint(&run) < most);
        most = most.min(footprint(&run) + (16 << 10));
    }
    run.end();
}

/// It is silent for two minutes of them, as a model that thinks is.
fn a_stream_lasts_ten_minutes(world: &World) {
    furnish(world);
    serve_stream(world, |client| {
        (0..48_000).try_for_each(|number| {
            sleep(Duration::from_millis(if number == 24_000 { 120_000 } else { 10 }));
            writeln!(client, "{number} {KEY} {}", "word ".repeat(200))
        })
    });
    let mut run = world.start("");
    run.does(&format!("({REQUEST} -N > got; echo $? > status) &"));
    let sizes = [60, 520].map(|seconds| {
        sleep(Duration::from_secs(seconds));
        footprint(&run)
    });
    assert!(sizes[1] < sizes[0] + 512, "{sizes:?}");
    run.does("for _ in $(seq 200); do [ ! -s status ] || exit $(cat status); sleep 1; done; false");
    run.does("cut -d' ' -f1,2 got | cmp - <(seq -f \"%g $KEY\" 0 47999)");
    assert!(!world.read("got").contains(KEY));
    run.end();
    assert_nothing_is_left(world);
}

fn a_slow_reader_holds_its_server_back(world: &World) {
    furnish(world);
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&sent);
    serve_stream(world, move |client| {
        let mebibyte = b"fifteen letters\n".repeat(1 << 16);
        (0..1024).try_for_each(|_| {
            counter.fetch_add(1, Ordering::SeqCst);
            client.write_all(&mebibyte)
        })
    });
    let mut run = world.start("");
    let reader = "for _ in $(seq 400); do head -c 1K; sleep 0.1; done; cat";
    run.does(&format!("({REQUEST} | {{ {reader}; }} | wc -c > got) &"));
    sleep(Duration::from_secs(35));
    assert!(
        sent.load(Ordering::SeqCst) < 64 && footprint(&run) < 16 << 10,
        "{sent:?} MiB, {} KiB",
        footprint(&run)
    );
    run.does("for _ in $(seq 300); do [ ! -s got ] || exit 0; sleep 1; done; false");
    assert_eq!(world.result("got"), (1 << 30).to_string());
    run.end();
    assert_nothing_is_left(world);
}

as_user_and_root!(
    five_thousand_connections_are_open_at_once,
    five_thousand_terminated_connections_are_open_at_once,
    a_stream_lasts_ten_minutes,
    a_slow_reader_holds_its_server_back
);
