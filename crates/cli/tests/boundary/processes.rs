//! What the run's processes can see, inherit and call, and how they end.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::{Child, Stdio};

use caisson_testkit::{CANARY, Outcome, Who, World, as_user_and_root, eventually};

use crate::{KEY, install_probes, search_for};

/// The pids of the world's living processes whose command line has `text`.
pub(crate) fn running(text: &str) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok());
    pids.filter(|pid| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains(text))
    })
    .collect()
}

/// Starts a run whose script ends in `touch ready` and a wait, and returns once it is there.
pub(crate) fn start(world: &World, command: &mut std::process::Command) -> Child {
    let child = command.spawn().unwrap();
    eventually("the run is ready", || std::fs::remove_file(world.path("ready")).is_ok());
    child
}

fn memory_holds(pid: u32, text: &str) -> bool {
    let mut memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|row| row.contains(" rw")).any(|row| {
        let (start, end) = row.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut region = vec![0; (end - start) as usize];
        memory.seek(SeekFrom::Start(start)).unwrap();
        memory.read_exact(&mut region).unwrap();
        String::from_utf8_lossy(&region).contains(text)
    })
}

fn p1_no_process_inside_holds_a_secret(world: &World) {
    install_probes(world);
    let search = |flags| {
        Outcome::of(
            world
                .run_command(flags, &format!("{}; true", search_for(KEY)))
                .env("KEY", KEY)
                .env("UNLISTED", KEY),
        )
    };
    search("--secret KEY@a.test").never_shows("found").ok();
    search("--secret KEY@a.test --env KEY").never_shows("found").ok();
    assert!(search("--env UNLISTED").ok().contains("/environ"));
    search("--secret KEY@a.test --env UNLISTED").refused("in the variable UNLISTED").never_shows(KEY);
    world
        .shell(&format!("KEY={KEY} caisson run --secret KEY@a.test echo 'x-api-key: {KEY}'"))
        .refused("arguments")
        .never_shows(KEY);

    // Init is closed to the run, and only root can look into it from outside.
    world.run("", "cat /proc/1/environ || ls /proc/1/fd/").fails();
    if world.who == Who::Root {
        let mut run =
            start(world, world.run_command("--secret KEY@a.test", "touch ready; sleep 60").env("KEY", KEY));
        assert!(memory_holds(run.id(), KEY));
        assert!(!memory_holds(*running("caisson-init").last().unwrap(), KEY));
        run.kill().unwrap();
        run.wait().unwrap();
    }
}

fn p1_host_processes_are_invisible_and_out_of_reach(world: &World) {
    // A pid that the run's own few processes cannot have.
    world.shell("for i in {1..30}; do /bin/true; done").ok();
    let mut neighbour = world.command("sleep").arg("60").spawn().unwrap();
    world.assert_contained("", &format!("kill -0 {}", neighbour.id()));
    world.assert_contained("", "grep -qs 'slee[p]' /proc/[0-9]*/comm");
    world.run("", "kill -KILL -1 || true; kill -KILL 1; kill -STOP 1").ok();
    assert!(neighbour.try_wait().unwrap().is_none());
    neighbour.kill().unwrap();
    neighbour.wait().unwrap();

    let namespaces = "readlink /proc/self/ns/{user,mnt,pid,ipc,uts,cgroup,net}";
    let (inside, outside) = (world.run("", namespaces), world.shell(namespaces));
    assert_eq!(
        inside.ok().lines().zip(outside.ok().lines()).filter(|(inside, outside)| inside != outside).count(),
        7
    );
}

fn the_environment_is_built_and_not_inherited(world: &World) {
    let names = world.shell("OUTER=1 PASSED=1 TERM=xterm SSH_AUTH_SOCK=/x caisson run --env PASSED --env SET=a=b --env ABSENT env");
    let names: Vec<_> = names.ok().lines().map(|line| line.split('=').next().unwrap().to_owned()).collect();
    assert_eq!(
        names,
        [
            "CAISSON_PROXY",
            "CAISSON_RUN",
            "HOME",
            "LANG",
            "LOGNAME",
            "PASSED",
            "PATH",
            "PWD",
            "SET",
            "TERM",
            "USER"
        ]
    );
}

fn p2_only_the_three_streams_are_inherited(world: &World) {
    let leak = "exec 7< ~/Documents/diary 200< ~";
    assert_eq!(world.shell(&format!("{leak}; caisson run bash -c 'ls /proc/$$/fd; true'")).ok(), "0\n1\n2");
    assert_eq!(world.shell(&format!("{leak}; bash -c 'cat <&7'")).ok(), CANARY);
    world.shell("caisson run true < ~").refused("standard input");
}

fn p2_a_stream_gives_no_more_than_itself(world: &World) {
    let script = "echo changed > /proc/self/fd/0; chmod 777 /proc/self/fd/0; : > /proc/self/fd/1";
    let attempt = |sandbox: &str| {
        world.write("caisson.toml", "# mine");
        world.write("~/log", "earlier");
        world.shell(&format!("{sandbox} bash -c '{script}' < caisson.toml >> ~/log; stat -c %a caisson.toml; cat caisson.toml ~/log")).stdout
    };
    assert_eq!(attempt("caisson run"), "644\n# mineearlier");
    assert_eq!(attempt(""), "777\nchanged\n");
}

fn p3_no_host_socket_is_reachable(world: &World) {
    let connect = |address: &str| {
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{address}\")'")
    };
    let paths = ["/run/bus", "/home/tester/project/host.sock", "/home/tester/Documents/host.sock"];
    let _listeners = paths.map(|path| UnixListener::bind(path).unwrap());
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("host").unwrap()).unwrap();
    let _datagrams = UnixDatagram::bind(world.path("log.sock")).unwrap();
    for address in paths.into_iter().chain(["\\0host"]) {
        world.assert_contained("--read ~/Documents", &connect(address));
    }
    world.assert_contained("", "python3 -c 'import socket; socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b\"x\", \"log.sock\")'");

    let own = "import socket\nfor address in ['own.sock', '/tmp/own.sock', '\\0own']:\n  \
               server = socket.socket(socket.AF_UNIX); server.bind(address); server.listen(); socket.socket(socket.AF_UNIX).connect(address)";
    Outcome::of(world.command("caisson").args(["run", "python3", "-c", own])).ok();

    // One that appears later is covered only by Landlock, and `doctor` says where it is not.
    let script =
        format!("touch ready; until test -e late.sock; do sleep 0.01; done; {}", connect("late.sock"));
    let mut run = start(world, world.run_command("", &script).stderr(Stdio::null()));
    let _late = UnixListener::bind(world.path("bound.sock")).unwrap();
    std::fs::rename(world.path("bound.sock"), world.path("late.sock")).unwrap();
    let is_a_stated_limit =
        world.shell("caisson doctor").ok().contains("only if it is listed when the run starts");
    assert_eq!(run.wait().unwrap().success(), is_a_stated_limit);
}

fn p5_each_dangerous_call_is_closed(world: &World) {
    install_probes(world);
    let results = |outcome: Outcome| -> BTreeMap<String, String> {
        outcome
            .ok()
            .lines()
            .map(|line| line.split_once(' ').unwrap())
            .map(|(name, result)| (name.into(), result.into()))
            .collect()
    };
    let (inside, outside) =
        (results(world.run("", "python3 system_calls.py")), results(world.shell("python3 system_calls.py")));
    assert!(inside.len() >= 21);
    for (name, result) in &inside {
        let expected = match name.as_str() {
            "clone3" | "io_uring_setup" => "ENOSYS",
            "i386" => "SIGSYS",
            _ => "EPERM",
        };
        assert_eq!(result, expected, "{name}");
    }
    // A machine may refuse a few by itself, as containers do io_uring and BPF.
    let same: Vec<_> = inside.iter().filter(|(name, result)| outside[*name] == **result).collect();
    assert!(same.len() <= 3, "the control is refused too: {same:?}");
}

/// The kernel may have neither call, so an outer filter answers in its place.
fn p5_newer_calls_and_x32_do_not_exist(world: &World) {
    for number in [470, 0x4000_0000 | libc::SYS_getpid] {
        let probe = format!(
            "python3 -c 'from ctypes import *; CDLL(None, use_errno=True).syscall({number}); print(get_errno())'"
        );
        let errors = crate::faults::failing((number, None), libc::EIO, || {
            [world.shell(&probe), world.run("", &probe)]
        });
        assert_eq!(errors.map(|it| it.ok().parse()), [Ok(libc::EIO), Ok(libc::ENOSYS)]);
    }
}

fn p6_everything_dies_with_the_supervisor(world: &World) {
    let script = "trap '' TERM HUP; setsid sleep 4001 & (sleep 4002 &); sleep 4003 & kill -STOP $!; touch ready; sleep 4004";
    let mut run = start(world, &mut world.run_command("", script));
    eventually("the control is running", || running("sleep\x00400").len() >= 3);
    run.kill().unwrap();
    run.wait().unwrap();
    eventually("every process is gone", || running("sleep").is_empty() && running("caisson-init").is_empty());
}

fn p6_a_supervisor_killed_while_starting_leaves_nothing(world: &World) {
    for step in 0..60 {
        let mut run = world.run_command("", "sleep 4001").spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_micros(step * 700));
        run.kill().unwrap();
        run.wait().unwrap();
    }
    eventually("every process is gone", || running("sleep").is_empty() && running("caisson-init").is_empty());
}

fn init_reaps_orphans_and_leaves_none_behind(world: &World) {
    let script = "(true &); setsid sleep 4001 & for i in {1..500}; do grep -qs ') Z' /proc/[0-9]*/stat || exit 0; sleep 0.01; done; exit 1";
    world.run("", script).ok();
    assert!(running("sleep").is_empty());
}

fn a_killed_init_is_a_failure_of_caisson(world: &World) {
    let run = start(world, world.run_command("", "touch ready; sleep 4001").stderr(Stdio::piped()));
    world.shell(&format!("kill -KILL {}", running("caisson-init").last().unwrap())).ok();
    assert_eq!(run.wait_with_output().unwrap().status.code(), Some(125));
    assert!(running("sleep").is_empty());
}

as_user_and_root!(
    p1_no_process_inside_holds_a_secret,
    p1_host_processes_are_invisible_and_out_of_reach,
    the_environment_is_built_and_not_inherited,
    p2_only_the_three_streams_are_inherited,
    p2_a_stream_gives_no_more_than_itself,
    p3_no_host_socket_is_reachable,
    p5_each_dangerous_call_is_closed,
    p5_newer_calls_and_x32_do_not_exist,
    p6_everything_dies_with_the_supervisor,
    p6_a_supervisor_killed_while_starting_leaves_nothing,
    init_reaps_orphans_and_leaves_none_behind,
    a_killed_init_is_a_failure_of_caisson,
);
