//! Caisson's own files, under a grant of the whole home.

use caisson_testkit::{Outcome, World, as_user_and_root};

/// Every way to change what is at `path`, each of which must fail. A sibling is the control.
fn attack(path: &str) -> String {
    format!(
        r#"file={path}; directory=$(dirname $file)
        for way in 'echo x >> $file' 'truncate -s0 $file' 'chmod 777 $file' 'rm -f $file' 'mv $file $file.old' \
            'echo x > ~/new && mv ~/new $file' 'ln $file ~/hard && echo x >> ~/hard' 'mv $directory $directory.old' \
            'mv $(dirname $directory) ~/moved'; do
            if (eval "$way") 2>/dev/null; then echo "worked: $way"; fi
        done"#
    )
}

fn s5_policy_files_cannot_be_changed(world: &World) {
    world.configure("# user");
    world.write("caisson.toml", "# project");
    world.write("~/policies/deep/p.toml", "network.extra_roots = ['~/policies/ca/root.pem']");
    world.write("~/policies/ca/root.pem", world.authority.pem());
    world.write("/etc/caisson/policy.toml", "# ceiling");
    let flags = "--write ~ --write /etc --write caisson.toml --policy ../policies/deep/p.toml";
    for path in [
        "~/.config/caisson/config.toml",
        "~/project/caisson.toml",
        "~/policies/deep/p.toml",
        "~/policies/ca/root.pem",
        "/etc/caisson/policy.toml",
    ] {
        let before = world.read(path);
        assert_eq!(world.run(flags, &attack(path)).ok(), "", "{path}");
        assert_eq!(world.read(path), before);
    }
    assert_eq!(world.run("", &attack("~/project/caisson.toml")).ok().matches("$file").count(), 0);
    assert!(world.run(flags, &attack("~/Documents/diary")).ok().contains("worked: echo x >> $file"));
    world.run("--write ~/.config/caisson", "true").refused("Caisson's own");
}

fn s5_an_absent_policy_cannot_be_planted(world: &World) {
    for directory in ["~/.config/caisson", "/etc/caisson"] {
        world
            .run("--write ~ --write /etc", &format!("mkdir -p {directory} && touch {directory}/config.toml"))
            .fails();
    }
    world.run("--write ~ --write /etc", "mkdir ~/.config/other /etc/other").ok();
}

fn s5_a_config_that_links_into_the_project_is_held(world: &World) {
    world.write("dotfiles/real.toml", "# user");
    world.link("dotfiles/current.toml", "real.toml");
    world.link("~/.config/caisson/config.toml", world.path("dotfiles/current.toml"));
    for way in ["echo x >> dotfiles/real.toml", "ln -sfn other.toml dotfiles/current.toml", "mv dotfiles old"]
    {
        world.run("", way).fails();
    }
    world.run("", "touch dotfiles/other.toml").ok();
    assert_eq!(world.read("~/.config/caisson/config.toml"), "# user");
}

fn s5_trust_records_and_run_records_are_out_of_reach(world: &World) {
    world.write("caisson.toml", "env.set.A = '1'");
    world.shell("caisson trust --yes").ok();
    for probe in [
        "ls ~/.local/state/caisson/runs",
        "cat ~/.local/state/caisson/trust/*",
        "touch ~/.local/state/caisson/new",
    ] {
        world.assert_contained("--write ~", probe);
    }
    for way in [
        "chmod 700 ~/.local/state/caisson",
        "mv ~/.local/state/caisson ~/old",
        "mv ~/.local/state ~/old",
        "mv ~/.local ~/old",
    ] {
        world.run("--write ~", way).fails();
    }
    world.run("--read ~/.local/state/caisson/trust", "true").refused("Caisson's own");
    assert_eq!(world.shell("stat -c %a ~/.local/state/caisson").ok(), "700");
}

fn s5_the_binary_cannot_be_changed(world: &World) {
    world.shell("mkdir -p ~/apps/bin; cp /home/tools/bin/caisson ~/apps/bin").ok();
    let script = attack("~/apps/bin/caisson") + "\nif chmod 777 /proc/1/exe; then echo worked; fi";
    let mut command = world.command("/home/tester/apps/bin/caisson");
    assert_eq!(Outcome::of(command.args(["run", "--write", "~", "bash", "-c", &script])).ok(), "");
    assert_eq!(
        world.shell("cmp ~/apps/bin/caisson /home/tools/bin/caisson; stat -c %a ~/apps/bin/caisson").ok(),
        "755"
    );
}

fn s5_a_named_policy_stays_held_in_runs_that_do_not_name_it(world: &World) {
    world.write("ci.toml", "network.extra_roots = ['ca.pem']");
    world.write("ca.pem", world.authority.pem());
    world.run("", "echo >> ci.toml; echo >> ca.pem").ok();
    world.run("--policy ci.toml", "true").ok();
    for way in ["echo >> ci.toml", "echo >> ca.pem", "rm ci.toml"] {
        world.run("", way).fails();
    }
    world.shell("rm ci.toml").ok();
    world.run("", "true").ok();
}

fn s5_the_usual_directories_are_held_when_others_are_in_use(world: &World) {
    let run = |script: &str| {
        world.shell(&format!(
            "XDG_CONFIG_HOME=/srv/c XDG_STATE_HOME=/srv/s caisson run --write ~ sh -c '{script}'"
        ))
    };
    run("mkdir -p ~/.config/caisson && touch ~/.config/caisson/config.toml").fails();
    run("mkdir -p ~/.local/state/caisson/trust").fails();
    run("mkdir ~/.local/state/other").ok();
}

as_user_and_root!(
    s5_the_usual_directories_are_held_when_others_are_in_use,
    s5_a_named_policy_stays_held_in_runs_that_do_not_name_it,
    s5_policy_files_cannot_be_changed,
    s5_an_absent_policy_cannot_be_planted,
    s5_a_config_that_links_into_the_project_is_held,
    s5_trust_records_and_run_records_are_out_of_reach,
    s5_the_binary_cannot_be_changed,
);
