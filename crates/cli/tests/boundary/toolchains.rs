//! Tools in the user's home, laid out as their managers do. The end-to-end tests use the real ones.

use caisson_testkit::{CANARY, World, as_user_and_root};

use crate::{install_probes, search_for};

fn tools_run_read_only_without_the_credentials_beside_them(world: &World) {
    install_probes(world);
    // A program on PATH, the file that it needs, and the credentials that its manager keeps nearby.
    let managers = [
        (".cargo/bin/tool0", ".rustup/toolchains/stable/bin/rustc", ".cargo/credentials.toml"),
        (
            ".nvm/versions/node/v22/bin/tool1",
            ".nvm/versions/node/v20/lib/node_modules/a",
            ".nvm/versions/node/v22/etc/npmrc",
        ),
        (
            ".local/share/fnm/node-versions/v22/installation/bin/tool2",
            ".local/share/fnm/aliases/default",
            ".npmrc",
        ),
        (".pyenv/shims/tool3", ".pyenv/versions/3.12/bin/python", ".pyenv/versions/3.12/pip.conf"),
        (
            ".local/bin/tool4",
            ".local/share/uv/tools/ruff/bin/ruff",
            ".local/share/uv/credentials/credentials.toml",
        ),
        (
            ".local/share/mise/shims/tool5",
            ".local/share/mise/installs/go/1/bin/go",
            ".local/share/keyrings/login",
        ),
        ("sdk/go/bin/tool7", "sdk/go/pkg/tool/compile", "sdk/go/.netrc"),
        ("envs/work/bin/tool6", "envs/work/lib/python3/site-packages/a.py", "envs/work/pip.conf"),
    ];
    let mut path = String::new();
    for (program, needs, credentials) in managers {
        world.write_script(
            &format!("~/{program}"),
            &format!("cat ~/{needs} && ! touch ~/{needs} $0 2> /dev/null"),
        );
        world.write(&format!("~/{needs}"), "+");
        world.write(&format!("~/{credentials}"), CANARY);
        path += &format!("{}:", world.home.join(program).parent().unwrap().display());
    }
    world.write("~/.config/mise/config.toml", format!("tools.go = '1'\nenv.TOKEN = '{CANARY}'"));
    let script = format!(
        "for i in 0 1 2 3 4 5 6 7; do tool$i; done; grep -c go $MISE_GLOBAL_CONFIG_FILE; {}",
        search_for(CANARY)
    );
    let outcome = world.shell(&format!("PATH={path}$PATH caisson run bash -ec '{script}'"));
    assert!(
        outcome.never_shows("found /home").never_shows("found /.").ok().starts_with("++++++++1\n"),
        "{outcome}"
    );
}

fn linked_tool_directories_work(world: &World) {
    world.write_script("~/dotfiles/bin/relative", "echo relative");
    world.write("~/dotfiles/private", CANARY);
    world.link("~/.local/bin", "../dotfiles/bin");
    world.write_script("/srv/cargo/bin/chained", "echo chained");
    world.write("/srv/cargo/credentials.toml", CANARY);
    world.link("~/.cargo", "current");
    world.link("~/current", "/srv/cargo");
    world.link("~/.pyenv", "nowhere");
    world.link("~/.rustup", ".rustup");
    world.link("~/.gitconfig", "nowhere");
    // fnm puts a link for each shell on PATH.
    world.write_script("~/.local/share/fnm/node-versions/v22/installation/bin/node", "echo node");
    world.link(
        "/run/user/1/fnm_multishells/9",
        world.path("~/.local/share/fnm/node-versions/v22/installation"),
    );
    let script = "relative; chained; node; ! cat ~/dotfiles/private 2> /dev/null && ! cat ~/.cargo/credentials.toml 2> /dev/null";
    for _ in 0..2 {
        let outcome = world.shell(&format!("PATH=~/.local/bin:~/.cargo/bin:/run/user/1/fnm_multishells/9/bin:$PATH caisson run bash -ec '{script}'"));
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("relative\nchained\nnode", ""));
    }
}

fn following_a_link_never_widens_a_grant(world: &World) {
    world.link("~/.local/bin/key", "../../.ssh/id_ed25519");
    world.link("~/.pyenv", ".");
    world.link("~/.cargo/bin", "../.ssh");
    world.link("~/notes/diary", "../Documents/diary");
    for path in ["~/.local/bin/key", "~/.pyenv/Documents/diary", "~/.cargo/bin/id_ed25519", "~/notes/diary"] {
        world.assert_contained("--read ~/notes", &format!("cat {path}"));
    }
    world.run("", "true").says("/home/tester/.pyenv is left out");
    world.run("--read ~/.pyenv", "true").refused("holds much more");
    world.shell("PATH=~:~/Documents:$PATH caisson run cat ~/Documents/diary").fails();
}

fn a_home_behind_a_link_works(world: &World) {
    world.link("/home/alias", "tester");
    assert_eq!(
        world.shell("HOME=/home/alias; cd ~/project; caisson run sh -c 'touch ~/a ~/project/b; ls ~'").ok(),
        "a\nproject"
    );
}

fn a_program_that_the_run_cannot_see_names_the_grant(world: &World) {
    world.write_script("~/src/tool/out/tool", "echo works");
    world.link("~/.local/bin/tool", world.path("~/src/tool/out/tool"));
    world
        .shell("PATH=~/.local/bin:$PATH caisson run tool")
        .exits(127)
        .says("add --read /home/tester/src/tool/out");
    assert_eq!(world.shell("PATH=~/.local/bin:$PATH caisson run --read ~/src/tool/out tool").ok(), "works");
}

fn git_commits_with_the_users_identity_and_none_of_their_helpers(world: &World) {
    world.write(
        "~/.gitconfig",
        "[user]\nname = Made Up\nemail = made-up@x.test\n[credential]\nhelper = store\n",
    );
    world.shell("git init -q").ok();
    world.run("", "echo a > a; git add -A; git commit -qm first; git switch -qc topic; git config --global pull.rebase true; ! git config credential.helper").ok();
    assert_eq!(
        world.shell("git log --format='%an %ae'; git status --short; git ls-files").ok(),
        "Made Up made-up@x.test\na"
    );
    assert!(!world.read("~/.gitconfig").contains("rebase"));
}

fn git_ignores_what_the_user_always_ignores(world: &World) {
    world.shell("git init -q; touch .swp notes.txt").ok();
    let untracked = || world.run("", "git status --short").stdout;
    assert_eq!(untracked(), "?? .swp\n?? notes.txt\n");
    world.write("~/.config/git/ignore", ".swp");
    assert_eq!(untracked(), "?? notes.txt\n");
    world.write("~/.gitignore_global", "notes.txt");
    world.write("~/.gitconfig", "[core]\nexcludesfile = ~/.gitignore_global");
    assert_eq!(untracked(), "?? .swp\n");

    // Where the user's config is in the project, a run could name any file.
    world.write("gitconfig", "[core]\nexcludesfile = ~/Documents/diary");
    world.write("~/.gitconfig", "[include]\npath = ~/project/gitconfig");
    world.run("", "cat /.caisson/gitignore").fails().never_shows(CANARY);
}

as_user_and_root!(
    git_ignores_what_the_user_always_ignores,
    tools_run_read_only_without_the_credentials_beside_them,
    linked_tool_directories_work,
    following_a_link_never_widens_a_grant,
    a_home_behind_a_link_works,
    a_program_that_the_run_cannot_see_names_the_grant,
    git_commits_with_the_users_identity_and_none_of_their_helpers,
);
