//! Streams, arguments, signals and the exit status, away from a terminal.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use caisson_testkit::{Outcome, World, as_user_and_root};

use crate::processes::start;

fn binary_data_stays_exact_and_separate(world: &World) {
    world.shell("head -c 3000000 /dev/urandom > ~/in").ok();
    for redirect in ["< ~/in > ~/out 2> ~/err", "< <(cat ~/in) 2> ~/err | cat > ~/out"] {
        world
            .shell(&format!(
                "caisson run bash -c 'cat; printf \"e\\r\\n\\0\" >&2' {redirect}; cmp ~/in ~/out"
            ))
            .ok();
        assert_eq!(world.read("~/err"), "e\r\n\0");
    }
    world.shell("caisson run bash -c 'for i in {1..300}; do echo $i >&$((1 + i % 2)); done' > ~/both 2>&1; seq 300 | cmp - ~/both").ok();
}

fn streams_can_be_opened_by_name(world: &World) {
    let script = "caisson run bash -ec 'cat /dev/stdin > /dev/stdout; echo e > /dev/stderr; cat <(echo p) >> /dev/stdout'";
    assert_eq!(world.shell(&format!("echo i | {script}")).says("e\n").ok(), "i\np");
    assert_eq!(
        world.shell(&format!("echo i > ~/in; {script} < ~/in > ~/out 2> ~/err; cat ~/out ~/err")).ok(),
        "i\np\ne"
    );
}

/// As Node starts its children.
fn a_socket_works_as_a_stream(world: &World) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let stream = || OwnedFd::from(theirs.try_clone().unwrap());
    let mut run = world
        .run_command("", "read -r line; echo got $line")
        .stdin(stream())
        .stdout(stream())
        .spawn()
        .unwrap();
    drop(theirs);
    ours.write_all(b"this\n").unwrap();
    let mut answer = String::new();
    ours.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "got this\n");
    assert!(run.wait().unwrap().success());
}

fn odd_arguments_and_directories_arrive_as_they_are(world: &World) {
    let long = vec![b'x'; 100_000];
    let words: [&[u8]; 9] = [b"", b"a b", b"-x", b"--", b"\xff\xfe", b"$HOME'\"\n*", &long, &long, &long];
    let directory = world.home.join(OsStr::from_bytes(b"odd \xff:,\n"));
    std::fs::create_dir(&directory).unwrap();
    let mut command = world.command("caisson");
    command.current_dir(&directory).args(["run", "bash", "-c", "printf '%s|' \"$@\" > out", "bash"]);
    Outcome::of(command.args(words.map(OsStr::from_bytes))).ok();
    assert!(std::fs::read(directory.join("out")).unwrap() == [words.join(&b'|'), vec![b'|']].concat());
}

fn the_exit_status_is_the_commands(world: &World) {
    let quiet = world.run("", "exit 42");
    assert_eq!((quiet.exits(42).stdout.as_str(), quiet.stderr.as_str()), ("", ""));
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN() + 1] {
        assert_eq!(world.run("", &format!("ulimit -c 0; kill -{signal} $$")).status.signal(), Some(signal));
    }
    assert_eq!(world.shell("caisson run yes | head -1; echo ${PIPESTATUS[0]}").ok(), "y\n141");
    world.write("plain", "");
    world.shell("caisson run ./plain").exits(126).says("cannot execute");
    world
        .shell("echo '#!/absent' > plain; chmod +x plain; caisson run ./plain")
        .exits(127)
        .says("its interpreter");
    world.shell("caisson run absent").exits(127).says("absent: command not found");
}

fn signals_reach_the_command(world: &World) {
    for signal in ["TERM", "INT", "HUP", "QUIT", "USR1"] {
        let script = format!("trap 'touch trapped-{signal}; exit 7' {signal}; sleep 60 & touch ready; wait");
        let mut run = start(world, &mut world.run_command("", &script));
        world.shell(&format!("kill -{signal} {}", run.id())).ok();
        assert_eq!(run.wait().unwrap().code(), Some(7), "{signal}");
        assert!(world.exists(&format!("trapped-{signal}")));
    }
    assert_eq!(world.shell("nohup caisson run bash -c 'kill -HUP $$; echo alive'").ok(), "alive");
    assert_eq!(world.shell("trap '' CHLD; caisson run echo fine").ok(), "fine");
}

fn input_that_the_command_did_not_read_is_left_for_the_next(world: &World) {
    world.shell("seq 3 > ~/short; seq 100000 > ~/long").ok();
    assert_eq!(
        world.shell("while read -r line; do caisson run sleep 0.05; echo $line; done < ~/short").ok(),
        "1\n2\n3"
    );
    assert_eq!(world.shell("{ caisson run bash -c 'read; read; sleep 0.05'; head -1; } < ~/long").ok(), "3");
}

fn output_that_cannot_be_written_is_a_failure(world: &World) {
    let full_disk = |script: &str| {
        world.shell(&format!("trap '' XFSZ; truncate -s 1M ~/out; ulimit -f 1024; {script} >> ~/out"))
    };
    full_disk("caisson run echo hi").refused("could not be written");
    full_disk("caisson run true").ok();
}

as_user_and_root!(
    output_that_cannot_be_written_is_a_failure,
    input_that_the_command_did_not_read_is_left_for_the_next,
    binary_data_stays_exact_and_separate,
    streams_can_be_opened_by_name,
    a_socket_works_as_a_stream,
    odd_arguments_and_directories_arrive_as_they_are,
    the_exit_status_is_the_commands,
    signals_reach_the_command,
);
