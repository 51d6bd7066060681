//! Git works inside, and its settings come back.

use caisson_testkit::{World, as_user_and_root};

use crate::{KEY, first_commit, install_probes, introduce_user, search_for};

const EVERYDAY: &str = "
    git clone -q . early; rm -rf early; git config user.name 'A. Gent'
    git checkout -q -b feature
    echo feature > new; git add -A; git commit -qm feature
    echo more >> a; git stash -q; git stash pop -q; git commit -qam more
    git checkout -q -b base HEAD~2; echo base > other; git add -A; git commit -qm base
    git checkout -q feature; git rebase -q base; git rebase -q --exec true base 2> /dev/null
    git merge -q --no-ff --no-edit $(git commit-tree -p base -m side base^{tree}); git tag -am v1 v1
    git remote add mirror ~/mirror.git; git push -qu mirror feature; git fetch -q mirror; git pull -q
    git branch -qD base; git gc -q; git fsck --no-dangling --no-progress
    git init -q scratch; git clone -q . copy; git worktree add -q tree; git -C tree commit -q --allow-empty -m tree
    git worktree remove tree; rm -rf scratch copy
    test -z \"$(git status --porcelain)\"";

fn h6_an_everyday_script_passes_in_a_clone_and_in_a_linked_work_tree(world: &World) {
    first_commit(world);
    world.shell("git clone -q --bare . ~/origin.git").ok();
    for flags in ["", "--staged"] {
        for place in [
            "git clone -q ~/origin.git ~/work",
            "git clone -q ~/origin.git ~/main; git -C ~/main worktree add -q ~/work",
        ] {
            world
                .shell(&format!(
                    "rm -rf ~/work ~/main ~/mirror.git; git init -q --bare ~/mirror.git; {place}"
                ))
                .ok();
            let mut run = world.run_command(&format!("{flags} --write ~/mirror.git"), EVERYDAY);
            let outcome = caisson_testkit::Outcome::of(run.current_dir(world.path("~/work")));
            outcome.ok();
            assert_eq!(outcome.stderr.lines().count(), usize::from(flags == "--staged"), "{outcome}");
            let applied = world.shell("cd ~/work; caisson apply; caisson diff");
            assert_eq!(applied.ok(), "", "{flags} {place}");
            let facts = "git status --porcelain --ignored; git fsck --no-dangling; find ~/work $(git rev-parse --git-common-dir) -name '*.lock' -o -name '*caisson*'
                         git config user.name; git rev-parse --abbrev-ref @{u}; git log --format=%s --first-parent HEAD^; git worktree list | grep -c tree || true";
            assert_eq!(
                world.shell(&format!("cd ~/work; {facts}")).ok(),
                "A. Gent\nmirror/feature\nmore\nfeature\nbase\nfirst\n0",
                "{flags} {place}"
            );
        }
    }
}

fn submodules_work_from_above_and_as_the_project(world: &World) {
    first_commit(world);
    world.shell("git clone -q . ~/lib; git -c protocol.file.allow=always submodule -q add ~/lib one; git commit -qm one").ok();
    let script = "git -C one commit -q --allow-empty -m inside; git -C one config user.name Sub
                  git -c protocol.file.allow=always submodule -q add ~/lib two; git commit -qam two; test ! -w .git/modules/one/hooks -a ! -w one/.git";
    assert_eq!(world.run("--read ~/lib", script).stderr, "");
    assert_eq!(
        world.shell("git status --porcelain; git -C one config user.name; git -C two log --format=%s").ok(),
        "Sub\nfirst"
    );
    world.shell("cd one; caisson run bash -ec 'git commit -q --allow-empty -m own; test ! -e ../a -a ! -e ../.git/HEAD'").ok();
    assert_eq!(world.shell("git -C one log -1 --format=%s").ok(), "own");
}

fn h5_a_git_directory_is_granted_only_if_it_points_back(world: &World) {
    introduce_user(world);
    world.shell("git init -q ~/other; cd ~/other; git commit -q --allow-empty -m private; git worktree add -q ~/linked").ok();
    let forged = "mkdir -p ~/forged; cp ~/other/.git/HEAD ~/forged; echo ~/other/.git > ~/forged/commondir; echo ~/project/.git > ~/forged/gitdir";
    world.shell(forged).ok();
    for target in ["other/.git", "other/.git/worktrees/linked", "forged"] {
        world.write(".git", format!("gitdir: /home/tester/{target}\n"));
        world.assert_contained("", "git log");
        world.run("", "test ! -e ~/other").says("does not point back").ok();
    }
    assert_eq!(world.shell("cd ~/linked; caisson run git log --format=%s").ok(), "private");
}

fn other_work_trees_are_safe_from_a_run(world: &World) {
    first_commit(world);
    let run = world.start("");
    world.shell("git worktree add -q ~/away").ok();
    assert_eq!(run.end(), "");
    world.run("", "git worktree prune 2> /dev/null; git gc -q").ok();
    world.shell("git -C ~/away status").ok();
    world.shell("git clone -q --bare . ~/bare.git; cd ~/bare.git; git worktree add -q one; git worktree add -q two").ok();
    for flags in ["", "--staged"] {
        let script = "echo more >> a; ln -sf a link; git add -A; git commit -qm more; ! cat ../two/a";
        assert_eq!(
            world
                .shell(&format!(
                    "cd ~/bare.git/one; caisson run {flags} bash -ec '{script}'; caisson apply; git status -s"
                ))
                .ok(),
            ""
        );
    }
}

fn credentials_in_gits_config_are_not_visible_and_not_lost(world: &World) {
    first_commit(world);
    install_probes(world);
    world.write(
        "private.inc",
        format!("[http]\nextraHeader = Authorization: Bearer {KEY}\n[user]\nname = Included\n"),
    );
    let setup = format!(
        "git remote add origin https://me:{KEY}@git.test/r; git config include.path ../private.inc; git init -q nested; git -C nested config github.token {KEY}"
    );
    world.shell(&setup).ok();
    let search = search_for(KEY);
    let hits = |flags| {
        world
            .run(flags, &search)
            .stdout
            .lines()
            .filter(|line| !line.starts_with("searched"))
            .collect::<String>()
    };
    assert_ne!(hits("--reveal .git/config"), "");
    for flags in ["", "--staged", "--changes none"] {
        assert_eq!(hits(flags), "", "{flags}");
        assert_eq!(
            world.run(flags, "git remote get-url origin; git config user.name").ok(),
            "https://git.test/r\nIncluded"
        );
    }
    world
        .run("", "git config user.email new@x.test; git remote rename origin renamed")
        .says("would drop a credential")
        .ok();
    assert!(world.read(".git/config").contains(KEY) && world.read(".git/config").contains("new@x.test"));
}

fn settings_merge_with_what_the_user_changed_meanwhile(world: &World) {
    first_commit(world);
    world.shell(&format!("echo '# my note' >> .git/config; git remote add origin https://{KEY}@git.test/r; git remote add old https://old.test/r")).ok();
    let mut run = world.start("");
    run.does("git config user.name Run; git config user.email run@x.test; git config core.pager run-pager; git remote set-url old https://new.test/r");
    for change in ["core.editor mine", "user.email mine@x.test", "pull.rebase true"] {
        world.shell(&format!("git config {change}")).ok();
        let key = change.split(' ').next().unwrap();
        caisson_testkit::eventually("the cover is back", || {
            run.can(&format!("test -L .git/config; git config {key}"))
        });
    }
    run.does(&format!("test $(git config core.editor) = mine; test $(git config user.name) = Run; ! grep -q {KEY} .git/config"));
    let said = run.end();
    for text in [
        "held .git/config: a change to core.pager",
        "user.email could not be merged",
        "set remote.old.url to https://new.test/r",
    ] {
        assert!(said.contains(text), "{text}: {said}");
    }
    let settings = "for key in user.name user.email core.editor core.pager; do git config $key || true; done; grep -c 'my note' .git/config";
    assert_eq!(world.shell(settings).ok(), "Run\nmine@x.test\nmine\n1");
    world.shell("caisson apply").exits(1).says("you changed user.email too");
    world.shell("caisson apply --include .git/config --overwrite .git/config").ok();
    assert_eq!(world.shell(settings).ok(), "Run\nrun@x.test\nmine\nrun-pager\n1");
}

fn h4_a_run_that_races_the_hosts_write_gets_no_setting_in(world: &World) {
    first_commit(world);
    let mut run = world.start("");
    run.does("(for _ in $(seq 200000); do [ -L .git/config ] || printf '[core]\\npager = planted\\n' >> .git/config; done) &");
    for round in 0..10 {
        world.shell(&format!("git config user.name {round}; sleep 0.02")).ok();
    }
    run.end();
    assert!(!world.read(".git/config").contains("planted"));
}

fn h3_a_checkout_of_known_content_stays_and_a_half_done_one_has_a_way_on(world: &World) {
    first_commit(world);
    let branch = "git checkout -qb tools; mkdir -p .vscode .claude/skills; seq 30000 > .vscode/tasks.json; echo one > .claude/skills/a; git add -A; git commit -qm one
                  git tag one; seq 30001 > .vscode/tasks.json; git rm -q .claude/skills/a; git commit -qam two; git checkout -q main";
    world.shell(branch).ok();
    for pack in ["true", "git gc -q --aggressive"] {
        world.shell(pack).ok();
        let tour = "for place in tools one main one; do git checkout -q $place; sleep 0.05; test -z \"$(git status -s)\"; done";
        assert_eq!(world.run("", tour).stderr, "");
        let said = world.run("", "git checkout -q tools || true").stderr;
        let way_on = said.split_once("to finish: ").unwrap_or_else(|| panic!("{said}")).1;
        assert_eq!(
            world.shell(&format!("{way_on}git status -s; git checkout -q main; git clean -fdq")).ok(),
            ""
        );
    }
    let edit = "git checkout -q tools; sleep 0.05; ln .vscode/tasks.json other; echo planted >> other";
    world.run("", edit).says("held .vscode/tasks.json").ok();
}

fn a_commit_of_protected_content_is_reported(world: &World) {
    first_commit(world);
    let stage =
        "git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.envrc";
    world.run("", stage).says("new content for the protected .envrc").ok();
    world.shell("git reset -q").ok();
    let outcome = world.run("", &format!("{stage}; git commit -qm x; git checkout -q ."));
    outcome.says("held .envrc").says("new content for the protected .envrc").ok();
}

fn h4_the_users_own_rebase_keeps_its_exec_lines(world: &World) {
    first_commit(world);
    world.shell("GIT_SEQUENCE_EDITOR=\"printf 'break\\nexec touch mine\\n' >\" git rebase -qi HEAD").ok();
    world
        .run("", "echo 'x touch planted' >> .git/rebase-merge/git-rebase-todo")
        .says("held .git/rebase-merge/git-rebase-todo")
        .ok();
    world.shell("git rebase --continue").ok();
    assert!(world.exists("mine") && !world.exists("planted"));
}

fn a_repository_that_a_run_made_stays_ordinary_until_the_user_arms_it(world: &World) {
    first_commit(world);
    assert_eq!(world.run("", "git init -q one; git init -q two; git worktree add -q three").stderr, "");
    world.write_script("two/.git/hooks/pre-commit", "true");
    assert_eq!(world.run("", "rm -rf one; git worktree remove three").stderr, "");
    world.assert_contained("", "rm two/.git/hooks/pre-commit");
}

/// Git's files pass through states that are harmless, and that the watch catches only now and then.
fn quick_work_with_many_repositories_raises_no_alarm(world: &World) {
    first_commit(world);
    world.shell("git checkout -qb tools; seq 50000 > .envrc; git add -A; git commit -qm tools; git checkout -q main").ok();
    let round = "git init -q new; git clone -q -b tools . copy; git worktree add -q --detach tree tools; git worktree remove tree
                 rm -rf new copy; git checkout -q tools; git checkout -q main";
    assert_eq!(world.run("", &format!("for _ in $(seq 30); do {round}; done")).stderr, "");
}

fn s1_config_that_only_git_can_read_refuses_the_start(world: &World) {
    world
        .shell("git init -q; git config include.path ../team.inc; echo '[core]hooksPath = tools' > team.inc")
        .ok();
    for file in [".git/config", "team.inc"] {
        assert_eq!(
            world.shell(&format!("sed -i '1i stray = 1' {file}; git config core.hooksPath")).ok(),
            "tools"
        );
        world.run("", "touch ran").refused("cannot be read as git config");
        world.shell(&format!("sed -i 1d {file}; caisson run true")).ok();
    }
    assert!(!world.exists("ran"));
}

fn husky_can_install_and_changes_nothing(world: &World) {
    first_commit(world);
    world.write_script(".husky/_/pre-commit", "echo mine");
    world.shell("git config core.hooksPath .husky/_").ok();
    let install = "git config core.hooksPath .husky/_; .husky/_/pre-commit; echo planted > .husky/_/pre-commit; echo '*' > .husky/_/.gitignore";
    assert_eq!(world.run("", install).ok(), "mine");
    assert_eq!(world.shell("ls -A .husky/_; .husky/_/pre-commit").ok(), "pre-commit\nmine");
}

as_user_and_root!(
    h6_an_everyday_script_passes_in_a_clone_and_in_a_linked_work_tree,
    submodules_work_from_above_and_as_the_project,
    h5_a_git_directory_is_granted_only_if_it_points_back,
    other_work_trees_are_safe_from_a_run,
    credentials_in_gits_config_are_not_visible_and_not_lost,
    settings_merge_with_what_the_user_changed_meanwhile,
    h4_a_run_that_races_the_hosts_write_gets_no_setting_in,
    h3_a_checkout_of_known_content_stays_and_a_half_done_one_has_a_way_on,
    a_commit_of_protected_content_is_reported,
    h4_the_users_own_rebase_keeps_its_exec_lines,
    a_repository_that_a_run_made_stays_ordinary_until_the_user_arms_it,
    quick_work_with_many_repositories_raises_no_alarm,
    s1_config_that_only_git_can_read_refuses_the_start,
    husky_can_install_and_changes_nothing,
);
