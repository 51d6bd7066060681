//! Too little of something, in every amount from none to enough.

use caisson_testkit::{Outcome, Who, World, as_user_and_root};

use crate::{KEY, REQUEST, api, assert_nothing_is_left, await_the_end_of_all_processes, furnish};

const WAYS: [&str; 3] = ["", "--staged", "--backend landlock --staged"];

/// `tighten` and `relax` are shell commands, around a run and before the look at what it left.
fn go_short(
    world: &World,
    amounts: impl Iterator<Item = usize> + Clone,
    tighten: fn(usize) -> String,
    relax: &str,
) {
    furnish(world);
    let server = api(world);
    world.write(
        "script",
        format!("cat .env; echo plant > .git/config; mkdir -p a/b; echo plant > a/b/.envrc; echo work > work && echo written; {REQUEST}; true"),
    );
    for (flags, amounts) in WAYS.map(|flags| (flags, amounts.clone())) {
        let mut last = String::new();
        for amount in amounts {
            let requests = server.seen().len();
            let script = format!(
                "{}; caisson run {flags} sh script; echo status $?; {relax}; caisson apply --no-prompt; caisson log --json | grep -cw requested",
                tighten(amount)
            );
            let namespace = if world.who == Who::Root { "-m" } else { "-rm" };
            let outcome = Outcome::of(world.command("unshare").args([namespace, "bash", "-c", &script]));
            let has = |text| outcome.stdout.contains(text);
            outcome.never_shows(KEY).never_shows("A=made-up").never_shows("panicked");
            assert!(has("status 0") || (has("status 125") && outcome.stderr.contains("fix: ")), "{outcome}");
            assert!(!has("written") || world.exists("work"), "work was lost: {outcome}");
            assert!(
                server.seen().len() == requests || outcome.stdout.ends_with("1\n"),
                "a request is not in the journal: {outcome}"
            );
            // If the sweep itself cannot be made, the run fails and says so.
            let is_planted = world.exists("a/b/.envrc") && !(flags.is_empty() && has("status 125"));
            assert!(!is_planted && !world.read(".git/config").contains("plant"), "{outcome}");
            last = outcome.to_string();
            await_the_end_of_all_processes();
            world.shell("rm -rf a work").ok();
        }
        assert!(last.contains("hellostatus 0"), "the last amount is not enough: {last}");
    }
    world.shell("caisson clean --all --unapplied").ok();
    assert_nothing_is_left(world);
}

const STATE: &str = "mkdir -p ~/.local/state; cd ~/.local/state; rm -rf caisson; cd - > /dev/null; mount -t tmpfs state ~/.local/state -o";

fn too_little_disk(world: &World) {
    let grow = "mount --options-mode ignore -o remount,size=64m ~/.local/state";
    go_short(
        world,
        (4..160).step_by(4).chain((160..=2000).step_by(80)),
        |kib| format!("{STATE} size={kib}k"),
        grow,
    );
}

/// The run fills the project's disk, after a plant and a change to git's config that is to be carried back.
fn a_full_project_disk(world: &World) {
    furnish(world);
    let work = "echo work > work; mkdir a; echo plant > a/.envrc; git config user.name New; head -c 1M /dev/zero > filler; true";
    for flags in WAYS {
        let script = format!(
            "mkdir -p ~/small; mount -t tmpfs -o size=256k small ~/small; cd ~/small; git init -q --template=
            caisson run {flags} sh -c '{work}'; echo status $?
            caisson apply --no-prompt; echo applied $?; git config --list > /dev/null && echo git works
            mount --options-mode ignore -o remount,size=64m ~/small; caisson apply --no-prompt; cat work; git config user.name; ls a/.envrc"
        );
        let namespace = if world.who == Who::Root { "-m" } else { "-rm" };
        let outcome = Outcome::of(world.command("unshare").args([namespace, "bash", "-c", &script]));
        outcome.never_shows("panicked").says("No space left");
        let lines: Vec<_> = outcome.stdout.lines().collect();
        assert!(["status 0", "git works", "work"].iter().all(|it| lines.contains(it)), "{outcome}");
        assert!(
            !lines.contains(&"a/.envrc") && (flags.is_empty() || !lines.contains(&"applied 0")),
            "{outcome}"
        );
        assert!(lines.contains(&"New") || outcome.stderr.contains("could not be merged"), "{outcome}");
    }
}

fn too_few_inodes(world: &World) {
    let grow = "mount --options-mode ignore -o remount,nr_inodes=9999 ~/.local/state";
    go_short(world, 1..=130, |inodes| format!("{STATE} nr_inodes={inodes}"), grow);
}

fn too_few_descriptors(world: &World) {
    go_short(
        world,
        5..=90,
        |most| format!("caisson() (ulimit -n {most}; exec caisson \"$@\")"),
        "unset caisson",
    );
}

fn too_few_watches(world: &World) {
    go_short(world, 0..=40, |most| format!("echo {most} > /proc/sys/user/max_inotify_watches"), "true");
}

fn too_few_watchers(world: &World) {
    go_short(world, 0..=4, |most| format!("echo {most} > /proc/sys/user/max_inotify_instances"), "true");
}

as_user_and_root!(
    too_little_disk,
    a_full_project_disk,
    too_few_inodes,
    too_few_descriptors,
    too_few_watches,
    too_few_watchers
);
