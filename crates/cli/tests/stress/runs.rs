//! Many runs.

use std::io::{Read, Write};
use std::process::Stdio;

use caisson_supervisor::Command;
use caisson_testkit::{World, as_user_and_root};

use crate::{KEY, REQUEST, api, assert_nothing_is_left, count, furnish, memory};

fn two_hundred_at_once(world: &World) {
    furnish(world);
    let server = api(world);
    let start = |number| {
        let script = format!("echo; read -r; ! cat .env 2> /dev/null; {REQUEST} > got-{number}");
        world
            .run_command("", &script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut all: Vec<_> = (0..200).map(start).collect();
    all.iter_mut().for_each(|run| drop(run.stdout.as_mut().unwrap().read(&mut [0])));
    let going = world.shell("caisson ps | grep -c bash").stdout;
    all.iter().for_each(|run| drop(writeln!(run.stdin.as_ref().unwrap())));
    for (number, run) in all.into_iter().enumerate() {
        let outcome = run.wait_with_output().unwrap();
        assert!(outcome.status.success() && world.read(&format!("got-{number}")) == "hello", "{outcome:?}");
    }
    assert_eq!(
        (going.trim(), server.seen().iter().filter(|it| it.header("x-api-key") == KEY).count()),
        ("200", 200)
    );
    world.shell("ls ~/.local/state/caisson/runs | xargs -n1 caisson log --verify").ok();
    assert_nothing_is_left(world);
}

fn five_thousand_in_a_row(world: &World) {
    furnish(world);
    let _server = api(world);
    let state =
        "find ~/.local/state/caisson ~/project -name runs -prune -o -print | sed 's#/open/.*##' | sort";
    let hundred = format!("caisson run -q sh -c '{REQUEST}'; for _ in $(seq 99); do caisson run true; done");
    world.shell(&hundred).ok();
    let at_first = world.shell(state).stdout;
    assert_eq!(world.shell(&format!("for _ in $(seq 49); do {hundred}; done")).ok(), "hello".repeat(49));
    assert_eq!(world.shell(state).stdout, at_first);
    assert_nothing_is_left(world);
}

fn runs_that_end_while_others_start_say_nothing(world: &World) {
    furnish(world);
    assert_eq!(world.shell("seq 4000 | xargs -P 4 -I{} caisson run --unattended true 2>&1").ok(), "");
    assert_nothing_is_left(world);
}

fn a_program_that_embeds_them_does_not_grow(world: &World) {
    furnish(world);
    let _server = api(world);
    let mut command = Command::new("sh");
    command.helper(world.caisson_binary()).current_dir(&world.project).outer_environment(world.environment());
    command.args(["-c", "curl -s denied.test; true"]);
    let after = |runs| {
        (0..runs).for_each(|_| assert!(command.output().unwrap().status.success()));
        // A run's thread ends a moment after its outcome is known.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let own = std::process::id();
        ([count(own, "fd"), count(own, "task")], memory(own))
    };
    let (first, last) = (after(100), after(1000));
    assert!(first.0 == last.0 && last.1 < first.1 + 1024, "{first:?}, and then {last:?}");
    assert_nothing_is_left(world);
}

as_user_and_root!(
    two_hundred_at_once,
    five_thousand_in_a_row,
    runs_that_end_while_others_start_say_nothing,
    a_program_that_embeds_them_does_not_grow
);
