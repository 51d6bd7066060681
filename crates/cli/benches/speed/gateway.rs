//! What the gateway costs a download and a request, and what the journal costs a stream of requests.

use caisson_testkit::{Going, World};

use crate::contenders::Contender;
use crate::figures::{at_least, at_most, in_turns, median, quantile, verdict};
use crate::nginx::{self, CURL};

const ROUNDS: usize = 15;
const MEBIBYTES: usize = 256;
/// How many copies of the file make the long transfer: 4 GiB.
const COPIES: usize = 16;
const REQUESTS: usize = 50;

/// A way to nginx: a shell, by its place in a list, and a host.
struct Way(String, usize, &'static str);

pub(crate) fn measure(world: &World) {
    let contenders = Contender::all(world);
    nginx::start(world);
    // Text, which the search for secrets cannot skip through as it does through zeros.
    let files = format!(
        "base64 /dev/urandom | head -c {MEBIBYTES}M > file; for _ in $(seq {COPIES}); do cat file; done > long"
    );
    world.shell(&format!("cd /srv; {files}; sync")).ok();
    compare(world, &contenders);
    memory(world, &contenders[0]);
    requests(world, &contenders[0]);
}

fn compare(world: &World, contenders: &[Contender]) {
    let direct = Contender::new("direct", "");
    let shells = [&direct].into_iter().chain(contenders).map(|it| Going::in_shell(it.command(world, "bash")));
    let mut shells: Vec<_> = shells.collect();
    let mut ways =
        vec![Way("direct".into(), 0, "terminated"), Way("Caisson, tunnelled".into(), 1, "tunnelled")];
    let terminated =
        |(it, shell): (&Contender, _)| Way(format!("{}, terminated", it.name), shell, "terminated");
    ways.extend(contenders.iter().zip(1..).map(terminated));

    // Each round has ratios of its own, since the machine's speed drifts.
    let mut column = |flags: &str, path: &str| {
        let rounds = in_turns(ROUNDS, ways.len(), |way| {
            let Way(_, shell, host) = &ways[way];
            shells[*shell]
                .does(&format!("{CURL} -o /dev/null {flags} 'https://{host}.test/{path}' > figures"));
            median(world.read("figures").lines().map(|line| line.parse().unwrap()))
        });
        let ratio = |way: usize| median(rounds.iter().map(|round| round[way] / round[0]));
        (median(rounds.iter().map(|round| round[0])), (0..ways.len()).map(ratio).collect::<Vec<_>>())
    };
    let [(one_speed, one), (two_speed, two)] = ["--http1.1", "--http2"]
        .map(|version| column(&format!("{version} -w '%{{speed_download}}'"), "file"));
    let (seconds, kept) = column("--http1.1 -w '%{time_total}\\n'", &format!("small?[1-{REQUESTS}]"));

    for Way(label, shell, host) in &mut ways {
        let version = format!("{CURL} -o /dev/null --http2 -w '%{{http_version}}' https://{host}.test/small");
        if !shells[*shell].can(&format!("test $({version}) = 2")) {
            *label += " (HTTP/1.1 only)";
        }
    }
    println!(
        "{:<38}{:>14}{:>14}{:>24}",
        "Over TLS, times direct", "HTTP/1.1", "HTTP/2", "a keep-alive request"
    );
    println!(
        "{:<38}{:>9.0} MB/s{:>9.0} MB/s{:>21.3} ms",
        "direct",
        one_speed / 1e6,
        two_speed / 1e6,
        seconds * 1e3
    );
    for (way, Way(label, ..)) in ways.iter().enumerate().skip(1) {
        println!("{label:<38}{:>14.2}{:>14.2}{:>24.2}", one[way], two[way], kept[way]);
    }
    for (version, ratios) in [("HTTP/1.1", one), ("HTTP/2", two)] {
        let ahead = verdict("ahead of every peer", ratios[3..].iter().all(|peer| ratios[2] > *peer));
        println!(
            "{version}: tunnelled, {}; terminated, {}; {ahead}",
            at_least(ratios[1], 0.9),
            at_least(ratios[2], 0.6)
        );
    }
    println!("A keep-alive request, terminated, {}", at_most(kept[2], 2.0));
    shells.into_iter().for_each(|shell| drop(shell.end()));
}

fn memory(world: &World, caisson: &Contender) {
    println!(
        "\n{:<28}{:>14}{:>14}{:>15}",
        "The gateway's peak memory", "MiB, 256 MiB", "x, 4 GiB", "x, slow reader"
    );
    for (host, version) in
        [("tunnelled", "--http1.1"), ("terminated", "--http1.1"), ("terminated", "--http2")]
    {
        let mut run = Going::in_shell(caisson.command(world, "bash"));
        let mut peak_after = |path: &str, reader: &str| {
            run.does(&format!("{CURL} {version} https://{host}.test/{path} {reader}"));
            let status =
                world.shell("grep -h VmHWM $(grep -ls '^Name:.caisson-gateway' /proc/[0-9]*/status)");
            status.ok().split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
        };
        let short = peak_after("file", "-o /dev/null");
        let long = peak_after("long", "-o /dev/null") / short;
        let slow = peak_after(
            "file",
            "| { for _ in $(seq 50); do head -c 100K; sleep 0.1; done; cat; } > /dev/null",
        ) / short;
        println!(
            "{:<28}{short:>14.1}{long:>14.2}{slow:>15.2}   {}",
            format!("{host}, {version}"),
            at_most(long.max(slow), 1.5)
        );
        run.end();
    }
}

/// No run is without a journal, so its cost is the time that goes into it: all of the supervisor's, during which
/// the gateway waits, and what it takes to make and encode as many records.
fn requests(world: &World, caisson: &Contender) {
    let mut run = Going::in_shell(caisson.command(world, "bash"));
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        let before = time_on_processor(run.id());
        run.does("wrk -t1 -c16 -d1s -H \"x-api-key: $KEY\" https://terminated.test/small > load");
        let (written, report) = (time_on_processor(run.id()) - before, world.read("load"));
        assert!(!report.contains("Non-2xx") && !report.contains("errors"), "{report}");
        let after = |words: &str| {
            report.split_once(words).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
        };
        let (rate, count) = (
            after("Requests/sec:"),
            report.split_once(" requests in").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap(),
        );
        let share = (written + time_to_encode(count)) / (count as f64 / rate);
        samples.iter_mut().zip([rate, 1.0 / (1.0 - share)]).for_each(|(all, one)| all.push(one));
    }
    run.end();
    let [rate, cost] = samples.map(|mut samples| quantile(&mut samples, 0.5));
    println!("\n{:<28}{:>14}{:>29}", "Small requests, terminated", "a second", "x, for the journal's time");
    println!("{:<28}{rate:>14.0}{cost:>29.3}   {}", "wrk, 16 connections", at_most(cost, 1.05));
}

/// In seconds, over all of a process's threads.
fn time_on_processor(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let lines =
        threads.filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).ok());
    lines.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn time_to_encode(count: usize) -> f64 {
    let (start, mut batch) = (std::time::Instant::now(), Vec::new());
    for _ in 0..count {
        let mut request = caisson_journal::Request::default();
        let host = std::hint::black_box("terminated.test");
        (request.method, request.host, request.path) = ("GET".into(), host.to_string(), "/small".into());
        (request.rule, request.secrets) =
            (format!("{host} (user, /home/tester/.config/caisson/config.toml:1)"), vec!["KEY".into()]);
        batch.push(request);
        // As the gateway sends them.
        if batch.len() == 128 {
            std::hint::black_box(postcard::to_stdvec(&batch).unwrap());
            batch.clear();
        }
    }
    start.elapsed().as_secs_f64()
}
