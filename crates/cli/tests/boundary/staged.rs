//! Staged runs, and `diff`, `apply`, `discard` and `clean`.

use caisson_testkit::{MockTerminal, World, as_user_and_root};
use serde_json::Value;

use crate::{FINGERPRINT, first_commit};

fn changes(world: &World, run: &str) -> Vec<Value> {
    let listing: Value =
        serde_json::from_str(world.shell(&format!("caisson diff --json {run}")).ok()).unwrap();
    listing["changes"].as_array().unwrap().clone()
}

fn h2_h6_the_project_is_untouched_and_apply_gives_what_the_run_saw(world: &World) {
    first_commit(world);
    world.shell("mkdir -p gone/x again/x to-file/x moved/x; touch {gone,again,to-file,moved}/x/f to-dir to-link; ln -s a was-link").ok();
    let work = r#"echo more >> a; chmod +x a; rm -r gone again to-file to-dir to-link was-link; mv moved there
        mkdir -p again/y to-dir/z empty; echo f > again/y/f; echo f > to-file; echo f > to-dir/z/f; ln -s /etc to-link; echo f > was-link
        for name in $'new\nline' $'\xff\xfe' '-dash' '100%' "$(printf 'n%.0s' {1..255})" $'\e[2J'; do echo odd > "./$name"; done
        mkdir locked; echo f > locked/f; chmod 400 locked/f; chmod 500 locked
        git add -A; git commit -qm work"#;
    let before = world.shell(FINGERPRINT).stdout;
    let inside = world.run(
        "--staged --write ~",
        &format!("{work}; {}", FINGERPRINT.replace("find .", "find . -path ./.git -prune -o")),
    );
    assert_eq!(world.shell(FINGERPRINT).stdout, before);
    world.shell("caisson diff").never_shows("\x1b").ok();
    world.shell("caisson apply").ok();
    assert_eq!(
        world.shell(&FINGERPRINT.replace("find .", "find . -path ./.git -prune -o")).ok(),
        inside.ok()
    );
    assert_eq!(
        world.shell("git --no-optional-locks status -s; git log --format=%s; find . ! -user $(id -u)").ok(),
        "work\nfirst"
    );
    world.shell("caisson apply").says("no changes waiting").ok();
    world.shell("git status; caisson undo").ok();
    let without_objects = |listing: &str| {
        listing
            .lines()
            .filter(|line| !line.contains(".git/objects") && !line.contains(".git/index"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert_eq!(without_objects(&world.shell(FINGERPRINT).stdout), without_objects(&before));
    assert_eq!(world.shell("git diff --cached --name-only").ok(), "");
}

fn h2_a_protected_change_needs_its_include(world: &World) {
    first_commit(world);
    world.shell("echo mine > .envrc; echo '' > caisson.toml; mkdir -p x/.vscode; echo mine > x/.vscode/tasks.json; git init -q nested").ok();
    let script = "echo new > .envrc; echo '#' > caisson.toml; rm -r x; echo file > x; mkdir -p .claude/skills; echo s > .claude/skills/s; echo b > b; rm -rf nested 2> /dev/null || true";
    world.run("--staged", script).says("protected").ok();
    world.shell("caisson apply").says("--include .envrc").ok();
    assert_eq!(
        world
            .shell("cat .envrc x/.vscode/tasks.json b; git -C nested rev-parse --git-dir; test ! -e .claude")
            .ok(),
        "mine\nmine\nb\n.git"
    );
    world.shell("caisson apply --include .envrcc").refused("no unapplied change at .envrcc");
    world.shell("caisson apply --include .envrc --include x --include .claude").ok();
    assert_eq!(world.shell("cat .envrc x .claude/skills/s caisson.toml").ok(), "new\nfile\ns");
}

fn diff_shows_each_kind_of_change_with_the_protected_first(world: &World) {
    first_commit(world);
    world.shell("seq 9 > text; echo x > gone; touch mode same").ok();
    let script = r"sed -i s/5/five/ text; rm gone; chmod +x mode; touch same; ln -s text link; printf '\0' > binary; mkdir z; printf 'a\0\e]0;t\a\r' > z/.envrc; git status";
    world.run("--staged", script).ok();
    let diff = world.shell("caisson diff");
    let mut rest = diff.ok();
    for part in [
        "1 protected change",
        "added    z/.envrc\n           direnv runs it",
        "5 ordinary changes",
        "+a\\u{0}\\u{1b}]0;t\\u{7}\\r\n\\ No newline",
        "Binary files /dev/null and b/binary differ",
        "deleted file mode 100644\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x",
        "new file mode 120000",
        "old mode 100644\nnew mode 100755",
        "@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part}: {diff}")).1;
    }
    let listed = changes(world, "");
    let brief = |it: &Value| {
        format!("{} {} {}", it["path"].as_str().unwrap(), it["status"].as_str().unwrap(), it["protected"])
    };
    let expected = [
        "z/.envrc added true",
        "binary added false",
        "gone deleted false",
        "link added false",
        "mode modified false",
        "text modified false",
    ];
    assert_eq!(listed.iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(listed[3]["after"]["target"], "text");
}

fn diff_names_each_ref_that_moves_packed_or_not(world: &World) {
    first_commit(world);
    world.shell("git branch gone; git gc -q").ok();
    world.run("--staged", "git branch -qD gone; git commit -q --allow-empty -m x; git gc -q; git branch new; git init -q inner").ok();
    let diff = world.shell("caisson diff");
    for part in
        ["branch gone: ", " -> nothing", "branch main: ", "branch new: nothing -> ", "a new repository"]
    {
        assert!(diff.ok().contains(part), "{part}: {diff}");
    }
}

fn a_run_cannot_pass_a_change_off_as_gits(world: &World) {
    world.write("src/logs/main.sh", "mine");
    world.run("--staged", "mkdir src/{objects,refs}; touch src/HEAD; echo changed > src/logs/main.sh").ok();
    assert!(world.shell("caisson diff").ok().contains("+changed"));
}

fn s4_on_a_terminal_diff_is_coloured_and_paged_and_apply_asks(world: &World) {
    world.write_script("~/bin/pager", "sed 's/^/paged /'");
    world.write_script("bin/pager", "touch ~/ran-outside");
    world.run("--staged", "echo one > .envrc; echo two > .mcp.json; echo b > b").ok();
    let mut terminal = MockTerminal::open(world);
    terminal.enter("PAGER=pager PATH=~/project/bin:~/bin:$PATH caisson diff");
    assert!(terminal.prompt().contains("paged \x1b[32m+one\x1b[m") && !world.exists("~/ran-outside"));
    terminal.enter("caisson apply");
    assert!(terminal.expect("change to .envrc? [y/N/q] ").contains("+one"));
    terminal.enter("y");
    assert!(terminal.expect("change to .mcp.json? [y/N/q] ").contains("+two"));
    terminal.send("\r");
    terminal.prompt();
    assert_eq!(world.shell("ls -A").ok(), ".envrc\nb\nbin");
}

fn f4_apply_follows_no_link_and_makes_nothing_special(world: &World) {
    world.shell("mkdir d e; echo x > d/f; ln -s ~/Documents/diary link").ok();
    world.run("--staged", "echo run > d/diary; rm link; echo run > link; mkfifo fifo; cp /bin/true program; chmod 6755 program 2> /dev/null || true; echo run > e/new").ok();
    world.shell("rm -r d; ln -s ~/Documents d; rmdir e").ok();
    world.shell("caisson apply").says("left out d/diary").says("left out fifo").ok();
    assert_eq!(world.read("~/Documents/diary"), caisson_testkit::CANARY);
    assert_eq!(world.shell("cat link e/new; find . -perm /6000 -o -type p").ok(), "run\nrun");
}

fn apply_copes_with_a_deep_tree_and_a_sparse_file(world: &World) {
    let dig = "python3 -c \"import os\nfor _ in range(1500): os.makedirs('deep', exist_ok=True); os.chdir('deep')\nprint(open('f').read()) if os.path.exists('f') else open('f', 'w').write('bottom')\"";
    world.run("--staged", &format!("{dig}; truncate -s 100G sparse; echo end >> sparse")).ok();
    world.shell("ulimit -n 64; caisson diff > /dev/null; caisson apply").ok();
    assert_eq!(
        world.shell(&format!("{dig}; tail -c 4 sparse; test $(stat -c %b sparse) -lt 1000")).ok(),
        "bottom\nend"
    );
    assert_eq!(
        world
            .shell("ulimit -n 64; caisson undo; caisson discard; ls -A; ls ~/.local/state/caisson/runs/*")
            .ok(),
        "events.jsonl"
    );
}

fn a_long_apply_shows_progress(world: &World) {
    world.run("--staged", "touch {1..3000}").ok();
    // It is held up until it counts as long, on any machine.
    let slowed =
        "caisson apply & until test -e 1; do :; done; kill -STOP $!; sleep 0.6; kill -CONT $!; wait $!";
    world.shell(&format!("timeout 60 bash -ec '{slowed}'")).says("applying: ").says(" of 3000").ok();
}

fn staged_work_survives_a_crash(world: &World) {
    first_commit(world);
    let mut run = world.start("--staged --name crashed");
    run.does("echo more >> a; git commit -qam more; git config user.name Run; touch .git/index.lock");
    world.shell("caisson apply").refused("still going");
    assert!(world.shell("caisson diff").ok().contains("+more"));
    run.crash();
    world.run("", "true").says("was cut off with changes").ok();
    world.shell("caisson diff").says("these runs here do").ok();
    let facts = "caisson apply crashed; git status -s; git log -1 --format=%s; git config user.name; test ! -e .git/index.lock";
    assert_eq!(world.shell(facts).ok(), "more\nRun");
}

fn clean_frees_old_runs_and_homes_and_never_unapplied_work_untold(world: &World) {
    world.run("--name plain", "echo kept > ~/history").ok();
    world.run("--name dropped --staged", "touch dropped").ok();
    world.run("--name staged --staged", "mkdir d; touch d/f; chmod 0 d").ok();
    world.run("--name held", "echo x > .envrc").ok();
    world.shell("caisson discard dropped; caisson apply dropped; test ! -e dropped").ok();
    world.shell("caisson clean").says("freed 0 runs and 0 homes").ok();
    let going = world.start("");
    world.shell("find ~/.local/state/caisson -maxdepth 4 -type d -exec touch -d '30 days ago' {} + -o -name events.jsonl -exec touch -d '30 days ago' {} +").ok();
    world.shell("caisson clean --dry-run").says("would free 2 runs").ok();
    world.shell("caisson clean").says("freed 2 runs and 0 homes").says("unapplied changes").ok();
    going.end();
    assert_eq!((changes(world, "staged").len(), changes(world, "held").len()), (1, 1));
    world.shell("caisson clean --all").says("freed 1 run and 1 home").ok();
    world.shell("caisson clean --all --unapplied").says("freed 2 runs").ok();
    world.shell("caisson diff staged").refused("no run `staged`");
    assert_eq!(world.shell("cd ~/.local/state/caisson; find runs homes/v1 -mindepth 1").ok(), "");
}

fn stored_version_1_changes_still_open(world: &World) {
    world.shell(include_str!("../samples/changes-v1.sh")).ok();
    assert_eq!(
        world.shell("caisson apply staged --include .envrc; cat a .envrc; git config user.name").ok(),
        "staged\nstaged\nRun"
    );
    assert_eq!(
        world.shell("caisson undo staged; caisson undo staged; cat a; test ! -e .envrc").ok(),
        "before"
    );
    assert_eq!(world.shell("caisson apply live --include .mcp.json; cat .mcp.json").ok(), "held");
    world.run("", "rm -rf made; cat .env").never_shows("S=1").ok();
    world.shell("sed -i 's/\"version\":1/\"version\":2/' ~/.local/state/caisson/runs/1m*a/changes/manifest.json; caisson diff staged").refused("version");
}

fn an_apply_that_overlooks_an_earlier_runs_work_fails(world: &World) {
    world.run("--staged --name earlier", "echo work > file").ok();
    world.run("", "true").ok();
    world.shell("caisson apply").says("these runs here do").exits(1);
    assert_eq!(world.shell("caisson apply earlier; caisson apply; cat file").ok(), "work");
}

as_user_and_root!(
    an_apply_that_overlooks_an_earlier_runs_work_fails,
    h2_h6_the_project_is_untouched_and_apply_gives_what_the_run_saw,
    h2_a_protected_change_needs_its_include,
    diff_shows_each_kind_of_change_with_the_protected_first,
    diff_names_each_ref_that_moves_packed_or_not,
    a_run_cannot_pass_a_change_off_as_gits,
    s4_on_a_terminal_diff_is_coloured_and_paged_and_apply_asks,
    f4_apply_follows_no_link_and_makes_nothing_special,
    apply_copes_with_a_deep_tree_and_a_sparse_file,
    a_long_apply_shows_progress,
    staged_work_survives_a_crash,
    clean_frees_old_runs_and_homes_and_never_unapplied_work_untold,
    stored_version_1_changes_still_open,
);
