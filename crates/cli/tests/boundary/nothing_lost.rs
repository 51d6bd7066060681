//! Conflicts, and applies that stop part of the way.

use caisson_testkit::{World, as_user_and_root};

use crate::{FINGERPRINT, first_commit, on_small_disk};

const RESET: &str = "find . -mindepth 1 -delete; cp -a ~/start/. .";

fn apply_names_a_conflict_and_overwrites_nothing(world: &World) {
    first_commit(world);
    world.shell("mkdir d; echo f > d/f; echo u > untracked; git branch side; git add d; git commit -qm d; cp -a . ~/start").ok();
    let commit = "echo run > new; git add new; git commit -qm run";
    let cases = [
        ("echo run >> a", "echo b > a", "conflict: a: it was changed"),
        ("echo run >> a", "touch -r a ~/time; echo b > a; touch -r ~/time a", "conflict: a: it was changed"),
        ("sed -i s/a/run/ a", "rm a", "conflict: a: it was removed"),
        ("echo run >> untracked", "rm untracked", "conflict: untracked: it was removed"),
        ("rm a", "echo mine >> a", "conflict: a:"),
        ("rm -r d", "echo mine >> d/f", "conflict: d/f:"),
        ("echo run > new", "echo mine > new", "conflict: new:"),
        (commit, "git commit -q --allow-empty -m mine", "branch main has moved"),
        (commit, "git commit -q --allow-empty -m mine; git pack-refs --all", "branch main has moved"),
        (commit, "git checkout -qb other", "HEAD has moved"),
        (commit, "git add untracked", "you staged"),
        ("echo run > d/f", "mv d old; mv ~/notes d", "conflict: d/f:"),
        (
            "git branch -f side HEAD; git pack-refs --all",
            "git branch -f side $(git commit-tree -m x HEAD^{tree})",
            "branch side has moved",
        ),
        ("git branch -qD side", "git branch -f side HEAD", "branch side has moved"),
    ];
    // Put there after the run, it simply stays.
    let only_during = (("rm -r d", "mv ~/notes d/notes", "conflict: d/notes/f:"), true);
    for ((runs, users, conflict), is_during) in
        cases.into_iter().flat_map(|case| [(case, true), (case, false)]).chain([only_during])
    {
        world.shell(&format!("{RESET}; git pack-refs --all; mkdir -p ~/notes; echo mine > ~/notes/f")).ok();
        let mut run = world.start("--staged");
        run.does(&format!("{runs}; echo run > unrelated"));
        world.shell(if is_during { users } else { "true" }).ok();
        run.end();
        world.shell(if is_during { "true" } else { users }).ok();
        let before = world.shell(FINGERPRINT).stdout;
        world.shell(&format!("caisson apply # {runs} / {users} / {is_during}")).exits(1).says(conflict);
        assert_eq!(world.shell(FINGERPRINT).stdout, before, "{runs} / {users}");
    }
}

fn what_does_not_collide_is_no_conflict(world: &World) {
    first_commit(world);
    world.shell("mkdir d; echo f > d/f; echo b > b; git add -A; git commit -qm more; echo old > old").ok();
    let mut run = world.start("--staged");
    run.does("echo run >> a; echo same > c; rm -r d; git add -u; git add c; git commit -qm run; git gc -q; mv old new; echo run >> new");
    world.shell("echo mine >> b; echo same > c; git status; git branch mine; git config user.name Mine").ok();
    run.end();
    world.shell("touch a; git status; echo mine > d/mine; caisson apply").ok();
    assert_eq!(
        world
            .shell(
                "git status -s; git log -1 --format=%s; git log -1 --format=%s mine; git fsck --no-dangling"
            )
            .stdout,
        " M b\n?? d/\n?? new\nrun\nmore\n"
    );
}

fn a_run_that_only_packs_refs_moves_none(world: &World) {
    first_commit(world);
    world.run("--staged", "git gc -q").ok();
    assert!(!world.shell("caisson diff").ok().contains("branch"));
    assert_eq!(
        world.shell("git commit -q --allow-empty -m mine; caisson apply; git log -1 --format=%s").ok(),
        "mine"
    );
}

fn changes_wait_for_a_project_that_was_moved(world: &World) {
    world.run("--staged --name work", "touch new").ok();
    world.shell("mv ~/project ~/moved; cd ~/moved; caisson apply work").refused("no longer there");
    std::fs::rename(world.path("~/moved"), &world.project).unwrap();
    world.shell("caisson apply work; test -e new").ok();
}

fn the_user_can_settle_a_conflict_either_way(world: &World) {
    world.shell("echo 0 | tee a b c").ok();
    world.run("--staged", "echo run | tee a b c").ok();
    world.shell("echo mine | tee a b").ok();
    assert_eq!(world.shell("caisson apply --exclude a --overwrite b; cat a b c").ok(), "mine\nrun\nrun");
    assert_eq!(world.shell("caisson undo; cat a b c").ok(), "mine\nmine\n0");
}

fn undo_names_a_conflict_and_overwrites_nothing(world: &World) {
    first_commit(world);
    world.shell("git pack-refs --all; cp -a . ~/start").ok();
    for (users, conflict) in [
        ("echo mine >> a", "conflict: a:"),
        ("echo mine > new", "conflict: new:"),
        ("git commit -q --allow-empty -m mine", "refs/heads/main"),
        ("git pack-refs --all", "refs/heads/main"),
        ("git checkout -qb next", "HEAD has moved"),
    ] {
        world.shell(RESET).ok();
        world.run("--staged", "echo run >> a; echo run > new; git add -A; git commit -qm run").ok();
        let before = world.shell(&format!("caisson apply; {users}; {FINGERPRINT}")).stdout;
        world.shell("caisson undo").exits(1).says(conflict);
        assert_eq!(world.shell(FINGERPRINT).stdout, before);
    }
}

fn an_apply_or_undo_that_is_killed_at_any_point_can_be_finished_or_rolled_back(world: &World) {
    first_commit(world);
    world.write("~/kill_before.py", include_str!("../probes/kill_before.py"));
    world.shell("mkdir -p gone to-file; touch gone/f to-file/f to-dir; ln -s a link").ok();
    let work = "echo run >> a; rm -r gone to-file to-dir; mkdir to-dir; echo f | tee to-file to-dir/f; ln -sf b link; git commit -qam run; git config user.name Run";
    world.run("--staged", work).ok();
    let state =
        || world.shell(&FINGERPRINT.replace("find .", "find . -path ./.git/objects -prune -o")).stdout;
    let before = state();
    world.shell("caisson apply").ok();
    let after = state();
    world.shell("caisson undo").ok();

    let mut calls = vec![
        libc::SYS_renameat2,
        libc::SYS_renameat,
        libc::SYS_linkat,
        libc::SYS_unlinkat,
        libc::SYS_mkdirat,
        libc::SYS_symlinkat,
        libc::SYS_fchmod,
    ];
    #[cfg(target_arch = "x86_64")]
    calls.push(libc::SYS_rename);
    let calls = calls.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
    for (killed, prelude) in [("apply", "true"), ("undo", "caisson apply")] {
        let survives = |point: &usize| {
            let mut was_killed = false;
            for (remedy, expected) in [("caisson apply", &after), ("caisson undo || true", &before)] {
                let outcome = world.shell(&format!(
                    "{prelude}; python3 -S ~/kill_before.py {point} {calls} caisson {killed}"
                ));
                was_killed = outcome.status.code() == Some(3);
                world.shell(&format!("git fsck --no-dangling; {remedy}")).ok();
                assert_eq!(state(), *expected, "{killed} killed at {point}, then {remedy}");
                world.shell("caisson undo || true").ok();
            }
            !was_killed
        };
        assert!((1..300).find(survives).unwrap() > 20);
    }
}

fn an_apply_that_runs_out_of_disk_can_be_finished_or_rolled_back(world: &World) {
    let script = "echo before | tee a z > /dev/null; head -c 600K /dev/zero > ballast
        caisson run --staged bash -c 'echo run > a; head -c 600K /dev/urandom > large; echo run > z'
        caisson apply || echo $?; cat a z; caisson discard || echo $?; caisson undo; cat a z; ls -A
        caisson apply || echo $?; rm ballast; caisson apply; cat a z; ls -A";
    let outcome = on_small_disk(world, "~/project", script);
    outcome.says("No space left").says("`caisson undo` rolls it back");
    assert_eq!(
        outcome.ok().replace('\n', " "),
        "125 run before 125 before before a ballast z 125 run run a large z"
    );
}

as_user_and_root!(
    apply_names_a_conflict_and_overwrites_nothing,
    what_does_not_collide_is_no_conflict,
    a_run_that_only_packs_refs_moves_none,
    changes_wait_for_a_project_that_was_moved,
    the_user_can_settle_a_conflict_either_way,
    undo_names_a_conflict_and_overwrites_nothing,
    an_apply_or_undo_that_is_killed_at_any_point_can_be_finished_or_rolled_back,
    an_apply_that_runs_out_of_disk_can_be_finished_or_rolled_back,
);
