//! `hide`, `protect`, what lifts the built-in ones, and the search at the start.

use caisson_testkit::{CANARY, World, as_user_and_root, eventually};
use rustix::fs::inotify;

use crate::faults::failing;
use crate::first_commit;

const MODES: [&str; 3] = ["", "--staged", "--changes none"];

fn f5_untracked_secrets_are_hidden_and_opening_one_explains(world: &World) {
    first_commit(world);
    let hidden = [".env", "api/.env.local", "api/tls/server.pem", "id_ed25519"];
    let key = format!("-----BEGIN MADE UP PRIVATE KEY-----\n{CANARY}\n");
    hidden.iter().for_each(|file| world.write(file, &key));
    let visible = [".env.example", "cert.pem", "venv/.env/pyvenv.cfg", "node_modules/a/.env"];
    visible.iter().for_each(|file| world.write(file, "public"));
    for mode in MODES {
        assert_eq!(
            world.run(mode, &format!("grep -l public {}", visible.join(" "))).ok(),
            visible.join("\n")
        );
        for file in hidden {
            let outcome = world.run(mode, &format!("cat {file}"));
            outcome.never_shows(CANARY).says(&format!("--reveal {file}"));
            assert!(
                outcome.ok().contains("--secret") && outcome.ok().lines().all(|line| line.starts_with('#'))
            );
            assert!(
                world.run(&format!("{mode} --reveal {file}"), &format!("cat {file}")).ok().contains(CANARY)
            );
        }
        let ways_round = "set +e; mv api moved; ln .env linked; mv .env renamed; echo > .env; rm .env; grep -rs -e canary . ; true";
        world.run(mode, ways_round).never_shows(CANARY).ok();
        assert!(hidden.iter().all(|file| world.read(file) == key));
        world.shell("rm -rf moved renamed").ok();
    }
    assert!(!world.run("", "git add -A; git ls-files").ok().lines().any(|file| hidden.contains(&file)));
    // Adding its name to the index does not make it one of the tracked.
    world.run("", "git add -f .env").ok();
    world.run("", "cat .env").never_shows(CANARY);
}

fn f5_tracked_secrets_get_a_warning_in_every_index_format(world: &World) {
    for (init, version) in [("sha1", 2), ("sha1", 3), ("sha1", 4), ("sha256", 2)] {
        world
            .shell(&format!(
                "rm -rf .git ~/.local; git init -q --object-format={init}; mkdir -p b; touch a b/a b/z"
            ))
            .ok();
        ["b/.env", "b/.env.local"].iter().for_each(|file| world.write(file, CANARY));
        world
            .shell(&format!(
                "git add b/.env b/a b/z; git add -N a; git update-index --index-version {version}"
            ))
            .ok();
        assert_eq!(world.run("", "grep -l canary b/.env*").says("git tracks b/.env,").ok(), "b/.env");
    }
    assert_eq!(world.run("--reveal b/.env", "true").stderr, "");
}

fn hide_beats_every_grant(world: &World) {
    let files = [
        "config/prod.key",
        "a/b/c.secret",
        "node_modules/x/y.secret",
        "vault/deep/file",
        "~/notes/private",
        "real/target",
    ];
    files.iter().for_each(|file| world.write(file, CANARY));
    world.link("linked", "real/target");
    world.shell("ln config/prod.key second-name").ok();
    // A project needs no trust to take something away.
    world.write(
        "caisson.toml",
        "files.hide = ['config/prod.key', '*.secret', 'vault', '~/notes/private', 'linked']",
    );
    for mode in MODES {
        for file in files.iter().chain(&["second-name"]) {
            world.assert_contained(
                &format!("{mode} --reveal {file} --read {file} --write ~/notes"),
                &format!("cat {file}"),
            );
        }
    }
    let mut run = world.start("--read ~/notes");
    world.shell("sed -i s/c/C/ ~/notes/private; echo new > a/new.secret").ok();
    eventually("both are hidden", || run.can("test ! -r a/new.secret -a ! -r ~/notes/private"));
    run.end();
}

fn f5_a_rule_that_cannot_be_enforced_refuses_the_start(world: &World) {
    world.write("secret", CANARY);
    world.run("--hide .", "touch ran").refused("the project is in it");
    world.run("--hide ~", "touch ran").refused("the project is in it");
    world
        .run("--write ~/Documents --protect ~/Documents/absent", "touch ran")
        .refused("can only hold a path that exists");
    world.run("--hide /secret", "touch ran").refused("first slash");
    world.run("--hide /proc/cpuinfo", "touch ran").refused("can be hidden");
    world.run("--hide /etc/../sys/kernel", "touch ran").refused("can be hidden");
    world.run("--hide secrte", "true").says("there is no").ok();
    world.run("--hide {a,b}", "touch ran").refused("braces");
    world.run("--changes none --write .", "touch ran").refused("read-only");
    failing((libc::SYS_open_tree, None), libc::EIO, || world.run("--hide secret", "touch ran")).exits(125);
    assert!(!world.exists("ran"));
    world.assert_contained("--write ~/Documents --protect ~/Documents/diary", "echo x > ~/Documents/diary");
}

fn only_a_trusted_layer_lifts_and_only_built_in_entries(world: &World) {
    world
        .shell("mkdir -p .claude/skills/{mine,other}; touch .claude/skills/other/a .envrc; echo S=1 > .env")
        .ok();
    world.write("caisson.toml", "[files]\nreveal = ['.env']\nunprotect = ['.claude/skills/mine', '.envrc', 'caisson.toml']\nprotect = ['.envrc']");
    let lifted = "grep -q S=1 .env && touch .claude/skills/mine/a";
    world.run("", lifted).fails();
    world.shell("caisson trust --yes").ok();
    assert_eq!(world.run("", lifted).stderr, "");
    assert!(world.exists(".claude/skills/mine/a"));
    for file in [".claude/skills/other/a", ".envrc", "caisson.toml"] {
        world.run("", &format!("echo >> {file}")).fails();
    }
    world.run("", "touch .claude/skills/new").says("held .claude/skills/new").ok();
}

fn a_ceiling_and_an_untrusted_project_only_tighten(world: &World) {
    world.write(".env", CANARY);
    world.write("a", CANARY);
    world.configure("files.changes = 'staged'");
    world.write("caisson.toml", "files.changes = 'live'");
    world.run("", "touch new").says("is staged").ok();
    world.write("/etc/caisson/policy.toml", "[files]\nchanges = 'staged'\nreveal = []\nhide = ['a']");
    world.run("--changes live", "touch new; cat a").says("is staged").never_shows(CANARY).fails();
    world.run("--changes none", "touch new").fails();
    world.run("--reveal .env", "cat .env").refused("files.reveal");
    assert!(!world.exists("new"));
}

fn with_no_changes_the_project_is_read_only_whatever_is_granted(world: &World) {
    first_commit(world);
    world.write("caisson.toml", "files.changes = 'none'");
    assert_eq!(world.run("", "cat a; git log --format=%s").ok(), "a\nfirst");
    for attempt in ["touch new", "git tag x", "mv ~/project ~/moved; mv ~/moved ~/project"] {
        world.assert_contained("--write ~", attempt);
    }
}

fn f5_the_search_says_where_it_stopped_and_the_next_run_remembers(world: &World) {
    world.shell("mkdir -p {1..40}/{1..40} 9/9/last/{1..3}; echo mine > 9/9/last/.envrc; git init -q 9/9/last/1; git -C 9/9/last/1 config core.pager mine").ok();
    world.write("9/9/last/.env", CANARY);
    world.write("1/.env", CANARY);
    world.shell("sleep 0.05").ok();
    let mut run = world.start("");
    run.does("! grep -q canary 1/.env");
    run.hears("the search for .env files, keys and repositories stopped at");
    run.hears("9/9/last/.env was beyond the start-up search");
    eventually("they are covered", || {
        run.can("test ! -r 9/9/last/.env -a ! -w 9/9/last/.envrc -a ! -w 9/9/last/1/.git/config")
    });
    assert!(!run.end().contains("held"));
    let second = world.run("", "test ! -w 9/9/last/.envrc; cat 9/9/last/.env");
    second.never_shows(CANARY).never_shows("stopped").never_shows("beyond").ok();
}

fn f4_f5_a_run_cannot_put_a_secret_out_of_the_next_searchs_reach(world: &World) {
    world
        .shell(&format!("git init -q z/lib; git -C z/lib remote add origin https://{CANARY}@git.test/r"))
        .ok();
    world.write("z/web/.env", CANARY);
    world.run("", "mkdir z/{objects,refs}; touch z/HEAD; mkdir -p {1..3100}/.github").ok();
    for mode in MODES {
        world.run(mode, "cat z/web/.env z/lib/.git/config").never_shows(CANARY).ok();
    }
}

/// So the cost of a run follows the number of directories, and not of files.
fn an_unchanged_directory_is_not_read_again(world: &World) {
    world.shell("git init -q; mkdir -p packages/{1..40}; sleep 0.05").ok();
    world.run("", "true").ok();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, world.path("packages"), inotify::WatchFlags::ACCESS).unwrap();
    let was_read = || rustix::io::read(&watcher, &mut [0; 4096]).is_ok();
    world.run("", "true").ok();
    assert!(!was_read());
    world.write("packages/7/.env", CANARY);
    world.run("", "cat packages/7/.env").never_shows(CANARY).ok();
    assert!(was_read());
}

fn f5_a_directory_that_cannot_be_searched_stays_closed(world: &World) {
    world.write("closed/.env", CANARY);
    world.shell("chmod 0 closed").ok();
    world.run("", "chmod 700 closed; cat closed/.env").never_shows(CANARY).fails();
}

as_user_and_root!(
    f5_untracked_secrets_are_hidden_and_opening_one_explains,
    f5_tracked_secrets_get_a_warning_in_every_index_format,
    hide_beats_every_grant,
    f5_a_rule_that_cannot_be_enforced_refuses_the_start,
    only_a_trusted_layer_lifts_and_only_built_in_entries,
    a_ceiling_and_an_untrusted_project_only_tighten,
    with_no_changes_the_project_is_read_only_whatever_is_granted,
    f5_the_search_says_where_it_stopped_and_the_next_run_remembers,
    f4_f5_a_run_cannot_put_a_secret_out_of_the_next_searchs_reach,
    an_unchanged_directory_is_not_read_again,
    f5_a_directory_that_cannot_be_searched_stays_closed,
);
