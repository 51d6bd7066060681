//! The watch, the pause and the sweep of a live run.

use caisson_testkit::{Going, World, as_user_and_root, eventually};

use crate::faults::failing;
use crate::{first_commit, on_small_disk};

fn h1_a_protected_path_that_exists_cannot_be_changed(world: &World) {
    world.configure("files.protect = ['deploy/**']");
    for file in ["a/b/.claude/settings.json", "deploy/prod/run", ".git/hooks/pre-commit", "scripts/linked"] {
        let parent = file.split('/').next().unwrap();
        for attempt in [
            "echo x >> F",
            "rm F",
            "echo x > n; mv n F",
            "ln F n",
            "mv F n",
            "mv P n",
            "chmod +x F",
            "truncate -s0 F",
        ] {
            world
                .shell(
                    "find . -mindepth 1 -delete; git init -q; ln -s ../../scripts/linked .git/hooks/pre-push",
                )
                .ok();
            world.write(file, "mine");
            let attempt = attempt.replace('F', file).replace('P', parent);
            // Where a rename fails, mv would copy.
            world.assert_contained(
                "",
                &format!(
                    "mv() {{ python3 -Sc 'import os, sys; os.rename(*sys.argv[1:])' \"$@\"; }}; {attempt}"
                ),
            );
        }
    }
}

fn h1_a_second_name_of_a_protected_file_is_sealed_too(world: &World) {
    world.shell("echo mine > .envrc; mkdir a; ln .envrc a/other").ok();
    world.assert_contained("", "echo x >> a/other");
}

fn renames_across_a_pinned_directory_work(world: &World) {
    world.write("a/.envrc", "");
    world
        .run("", "touch a/f; python3 -Sc 'import os; os.rename(\"a/f\", \"f\"); os.link(\"f\", \"a/g\")'")
        .ok();
}

fn h3_a_name_that_appears_is_held_at_once_and_its_command_puts_it_back(world: &World) {
    let mut run = world.start("");
    run.does("mkdir -p 'a b/c'; echo planted > 'a b/c/.envrc'");
    run.hears("to put it back: ");
    assert!(!world.exists("a b/c/.envrc"));
    let said = run.said();
    world.shell(&format!("cd 'a b'; {}", said.split_once("to put it back: ").unwrap().1)).ok();
    eventually("it is covered", || !run.can("test -w 'a b/c/.envrc'"));
    assert_eq!(run.end(), said);
    assert_eq!(world.read("a b/c/.envrc"), "planted\n");
}

fn h3_a_second_version_is_never_applied_unseen(world: &World) {
    let mut run = world.start("");
    world.write(".envrc", "mine");
    run.hears("held .envrc");
    run.does("echo planted > .envrc");
    run.end();
    world.shell("caisson apply --include .envrc").refused("held more than once");
    let diff = world.shell("caisson diff");
    let kept = diff.ok().split_once("is kept as ").unwrap().1.lines().next().unwrap();
    assert_eq!(world.read(kept), "mine");
    world.shell("caisson apply --include .envrc").ok();
}

fn h3_what_the_host_replaces_is_covered_again(world: &World) {
    first_commit(world);
    world.shell("echo 1 > .envrc; mkdir -p d/.vscode; echo 1 > d/.vscode/tasks.json; git add -A; git commit -qm one; echo S=1 > .env").ok();
    let mut run = world.start("");
    for (replace, file, content) in [
        ("sed -i s/1/2/ .envrc", ".envrc", "2\n"),
        ("echo 3 > .envrc", ".envrc", "3\n"),
        ("git checkout -q .envrc", ".envrc", "1\n"),
        ("rm -r d; git checkout -q d", "d/.vscode/tasks.json", "1\n"),
    ] {
        world.shell(replace).ok();
        // A directory that was replaced is watched, and not sealed, if the watch saw it empty.
        eventually(replace, || file.contains('/') || !run.can(&format!("test -w {file}")));
        assert_eq!(world.read(file), content, "{replace}: {}", run.said());
    }
    run.can("echo planted > d/.vscode/tasks.json");
    world.shell("sed -i s/1/2/ .env").ok();
    eventually("it is hidden again", || run.can("! grep -q S= .env"));
    run.end();
    world.shell("! grep -rq planted d").ok();
}

fn h3_what_the_run_adds_to_a_replaced_file_is_held(world: &World) {
    world.write(".envrc", "mine\n");
    let mut run = world.start("");
    while_the_supervisor_is_stopped(world, &mut run, |run| {
        world.shell("sed -i s/mine/new/ .envrc").ok();
        run.does("echo planted >> .envrc");
    });
    run.hears("held .envrc");
    assert!(!world.exists(".envrc"));
    run.end();
}

fn h3_the_run_is_paused_and_does_not_notice(world: &World) {
    world.shell("for n in $(seq 100); do mkdir $n; touch $n/.envrc; done").ok();
    let mut run = world.start("");
    run.does("python3 -c 'import ctypes, time; ctypes.CDLL(None).prctl(4, 0); open(\"up\", \"w\"); time.sleep(600)' &");
    eventually("it is up", || world.exists("up"));
    // The run stays paused for a moment, in case an editor is about to write the file anew.
    let is_seen_paused = |number| {
        std::fs::remove_file(world.path(format!("{number}/.envrc"))).unwrap();
        world.shell("sleep 0.01; grep -qs '(python3) t' /proc/[0-9]*/stat").status.success()
    };
    assert!((1..=100).any(is_seen_paused));
    run.does("set -m; sleep 0.3 & for n in $(seq 20); do echo x > .mcp.json; sleep 0.005; done; wait $!");
    assert!(!run.end().contains("Stopped"));
}

fn h3_an_overflow_is_reported_and_swept(world: &World) {
    let mut run = world.start("");
    let count = world.read("/proc/sys/fs/inotify/max_queued_events").trim().to_owned();
    while_the_supervisor_is_stopped(world, &mut run, |run| {
        run.does(&format!("python3 -c 'for n in range({count}): open(str(n % 2), \"w\"); __import__(\"os\").remove(str(n % 2))'; mkdir -p a/b; echo x > a/b/.envrc"));
    });
    run.hears("overflowed");
    run.hears("held a/b/.envrc");
    run.end();
}

fn h3_without_inotify_the_run_says_so_and_sweeps(world: &World) {
    for (call, errno) in
        [(libc::SYS_inotify_add_watch, libc::ENOSPC), (libc::SYS_inotify_init1, libc::EMFILE)]
    {
        failing((call, None), errno, || {
            let mut run = world.start("");
            run.hears("inotify is at its limit");
            run.does("mkdir -p a/b; echo x > a/b/.envrc");
            run.hears("held a/b/.envrc");
            run.does("echo x > .mcp.json");
            run.end();
        });
        assert!(!world.exists("a/b/.envrc") && !world.exists(".mcp.json"));
    }
}

fn h3_the_sweep_takes_what_the_watch_cannot_see(world: &World) {
    first_commit(world);
    world
        .shell("echo known > .envrc; git add -A; git commit -qm known; git rm -q .envrc; git commit -qm gone")
        .ok();
    let script = "import mmap, os, time
os.system('git checkout -q HEAD~ .envrc; sleep 0.05')
mmap.mmap(os.open('.envrc', os.O_RDWR), 0)[:5] = b'plant'
for _ in range(3000): os.mkdir('deep'); os.chdir('deep')
open('.mcp.json', 'w').write('x'); os.chmod('.', 0); os._exit(0)";
    world.run("", &format!("python3 -c \"{script}\"")).says("held .envrc").says("deep/.mcp.json").ok();
    assert_eq!(world.shell("find . -type d -perm 0 -execdir chmod 700 {} ';' 2> /dev/null; find . -name .mcp.json -o -name .envrc").ok(), "");
}

fn h3_h6_after_a_crash_the_next_start_lists_what_it_finds_and_moves_nothing(world: &World) {
    first_commit(world);
    world.shell("echo mine > .mcp.json; sleep 0.02").ok();
    let mut run = world.start("");
    run.does("git config user.name Run; echo x > lefthook.yml");
    run.hears("held lefthook.yml");
    world.shell(&format!("kill -STOP {}", run.id())).ok();
    run.does("mkdir d; echo planted > d/.envrc");
    run.crash();
    let next = world.run("--name next", "true");
    next.says("was cut off").says("since it began: d/.envrc;").ok();
    assert_eq!(world.shell("git status --porcelain -uall").ok(), "?? .mcp.json\n?? d/.envrc");
    assert_eq!(world.run("", "true").stderr, "");
    let crashed = next.stderr.split(' ').nth(2).unwrap();
    assert_eq!(
        world
            .shell(&format!(
                "caisson apply {crashed} --include lefthook.yml; git config user.name; cat lefthook.yml"
            ))
            .ok(),
        "Run\nx"
    );
}

fn h3_editor_settings_and_instructions_stay_and_are_raised(world: &World) {
    world.shell("echo a > AGENTS.md; echo a > GEMINI.md; sleep 0.02").ok();
    let outcome = world.run(
        "",
        "mkdir .vscode sub; echo {} > .vscode/settings.json; echo b >> AGENTS.md; echo b > sub/CLAUDE.md",
    );
    outcome
        .says("AGENTS.md, sub/CLAUDE.md changed")
        .says(".vscode/settings.json appeared")
        .never_shows("GEMINI")
        .ok();
    assert!(world.exists(".vscode/settings.json") && world.exists("sub/CLAUDE.md"));
}

fn h3_holding_works_across_file_systems_and_on_a_full_disk(world: &World) {
    let across = "caisson run bash -c 'exec 3> .envrc; echo one >&3; for _ in $(seq 999); do test -e .envrc || break; sleep 0.01; done; echo two >&3'
                  test ! -e .envrc; caisson apply --include .envrc; cat .envrc; rm .envrc";
    assert_eq!(on_small_disk(world, "~/project", across).ok(), "one\ntwo");
    let full = "caisson run bash -c 'cat /dev/zero > ~/fill; echo planted > .envrc' || true; test ! -e .envrc; cat held-*";
    assert_eq!(on_small_disk(world, "~/.local", full).says("could not be held").ok(), "planted");
}

fn a_project_that_is_moved_ends_its_run_and_says_so(world: &World) {
    let mut run = world.start("");
    while_the_supervisor_is_stopped(world, &mut run, |run| {
        std::fs::rename(&world.project, world.path("~/moved")).unwrap();
        run.does("echo planted > .envrc");
    });
    run.hears("was moved during the run");
    run.crash();
    std::fs::rename(world.path("~/moved"), &world.project).unwrap();
    world.run("", "true").says("since it began: .envrc").ok();
}

fn runs_without_changes_leave_no_pile_behind(world: &World) {
    first_commit(world);
    world.shell("for _ in 1 2 3 4; do caisson run true; done").ok();
    assert_eq!(
        world.shell("cd ~/.local/state/caisson; ls -d runs/*/changes projects/v1/*/open/* | wc -l").ok(),
        "2"
    );
}

fn dependencies_may_ship_such_files(world: &World) {
    assert_eq!(
        world
            .run("", "mkdir -p node_modules/a/.vscode; touch node_modules/a/{.envrc,.vscode/tasks.json}")
            .stderr,
        ""
    );
    world.run("", "mv node_modules/a a").says("held a/.envrc").says("held a/.vscode/tasks.json").ok();
    let link = "mkdir -p node_modules/b; touch node_modules/b/.mcp.json; ln -sf node_modules/b/.mcp.json file; ln -s node_modules/b b";
    world.run("", link).says("held b:").never_shows("held file").ok();
    world.run("--staged", link).ok();
    world.shell("caisson apply; test ! -e b").ok();
}

fn while_the_supervisor_is_stopped(world: &World, run: &mut Going, work: impl FnOnce(&mut Going)) {
    let id = run.id();
    world.shell(&format!("kill -STOP {id}")).ok();
    eventually("it has stopped", || {
        world.shell(&format!("! grep -qv ') T' /proc/{id}/task/*/stat")).status.success()
    });
    work(run);
    caisson_testkit::Outcome::of(
        world.command("bash").args(["-c", &format!("kill -CONT {id}")]).current_dir("/"),
    )
    .ok();
}

as_user_and_root!(
    h1_a_protected_path_that_exists_cannot_be_changed,
    h1_a_second_name_of_a_protected_file_is_sealed_too,
    renames_across_a_pinned_directory_work,
    h3_a_name_that_appears_is_held_at_once_and_its_command_puts_it_back,
    h3_a_second_version_is_never_applied_unseen,
    h3_what_the_host_replaces_is_covered_again,
    h3_what_the_run_adds_to_a_replaced_file_is_held,
    h3_the_run_is_paused_and_does_not_notice,
    h3_an_overflow_is_reported_and_swept,
    h3_without_inotify_the_run_says_so_and_sweeps,
    h3_the_sweep_takes_what_the_watch_cannot_see,
    h3_h6_after_a_crash_the_next_start_lists_what_it_finds_and_moves_nothing,
    h3_editor_settings_and_instructions_stay_and_are_raised,
    h3_holding_works_across_file_systems_and_on_a_full_disk,
    a_project_that_is_moved_ends_its_run_and_says_so,
    runs_without_changes_leave_no_pile_behind,
    dependencies_may_ship_such_files,
);
