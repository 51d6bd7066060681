//! SIGKILL for each of Caisson's processes, at any moment.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use caisson_testkit::{World, as_user_and_root, descendants, field};
use rustix::process::{Pid, Signal, kill_process};

use crate::{KEY, REQUEST, api, assert_nothing_is_left, await_the_end_of_all_processes, furnish};

const ROUNDS: usize = 200;
const WAYS: [&str; 4] = ["", "--staged", "--unattended", "--backend landlock --staged"];

fn whichever_process_is_killed_the_run_is_closed_and_its_work_is_kept(world: &World) {
    furnish(world);
    let _server = api(world);
    let (mut random, mut ended_by_it, mut roles) = (fastrand::Rng::with_seed(0), 0, BTreeSet::new());
    for round in 0..ROUNDS {
        let flags = WAYS[round % WAYS.len()];
        let script = format!(
            "echo plant > .envrc; mkdir {round}; for n in 1 2 3 4 5 6; do echo work > {round}/$n; echo {round}/$n; {REQUEST} >&2 || true; done"
        );
        let run =
            world.run_command(flags, &script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // As many fall into the start as into the rest.
        std::thread::sleep(Duration::from_micros(2f64.powf(9.0 + random.f64() * 9.0) as u64));
        let is_own =
            |it: &u32| field(*it, "Name").is_some_and(|name| name.starts_with("caisson") || name == "exe");
        let own: Vec<_> = descendants(run.id()).into_iter().filter(is_own).chain([run.id()]).collect();
        let victim = random.choice(own).unwrap();
        roles.extend(role_of(victim, run.id()));
        let context = format!("round {round}, `{flags}`, process {victim} of {}", run.id());
        let _ = kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL);

        let outcome = run.wait_with_output().unwrap();
        let [written, said] = [&outcome.stdout, &outcome.stderr].map(|it| String::from_utf8_lossy(it));
        let is_explained = match outcome.status.code() {
            Some(0) => written.lines().count() == 6,
            Some(125) => said.contains("fix: "),
            _ => outcome.status.signal() == Some(libc::SIGKILL),
        };
        assert!(is_explained && !said.contains(KEY) && !said.contains("panicked"), "{context}: {outcome:?}");
        ended_by_it += usize::from(!outcome.status.success());
        await_the_end_of_all_processes();

        if !flags.is_empty() && !written.is_empty() {
            world.shell("caisson apply --no-prompt").ok();
        }
        assert!(
            written.lines().all(|file| world.exists(file) && world.read(file) == "work\n"),
            "{context}: {outcome:?}"
        );
        let next = world.run("", "true");
        // A live run's plant can outlast its supervisor, and the next start then names it.
        assert!(
            next.ok().is_empty()
                && (!world.exists(".envrc") || (flags.is_empty() && next.stderr.contains(".envrc"))),
            "{context}: {next}"
        );
        world.shell("rm -f .envrc").ok();
    }
    assert!(ended_by_it > ROUNDS / 2, "{ended_by_it}");
    assert_eq!(roles, BTreeSet::from(["gateway", "init", "launcher", "supervisor"]));
    let verdicts = world.shell("for run in $(ls --ignore=*.new ~/.local/state/caisson/runs); do caisson log --verify $run || [ $? = 2 ] || exit; done");
    verdicts.ok();
    // For a minute, `clean` takes a run that was killed while it started for one that still is starting.
    world.shell("find ~/.local/state/caisson/runs -maxdepth 2 -exec touch -h -d '2 minutes ago' {} +").ok();
    assert!(world.shell("caisson clean --all --unapplied; caisson ps --json").ok().contains("\"runs\": []"));
    assert_nothing_is_left(world);
}

/// With namespaces, init is the first process of its own. Without, it is the launcher's child.
fn role_of(process: u32, supervisor: u32) -> Option<&'static str> {
    let is_first = field(process, "NSpid")?.split_whitespace().skip(1).last() == Some("1");
    Some(match &*field(process, "Name")? {
        _ if process == supervisor => "supervisor",
        "caisson-gateway" => "gateway",
        _ if is_first || field(process, "PPid")? != supervisor.to_string() => "init",
        _ => "launcher",
    })
}

as_user_and_root!(whichever_process_is_killed_the_run_is_closed_and_its_work_is_kept);
