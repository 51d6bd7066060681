//! What exists inside, what can be written, and what one run can do to the next.

use std::os::unix::fs::MetadataExt;

use caisson_testkit::{CANARY, Who, World, as_user_and_root};

use crate::{install_probes, search_for};

fn f1_only_the_project_the_system_and_grants_exist(world: &World) {
    install_probes(world);
    for path in [
        "~/.ssh/id_ed25519",
        "~/Documents/diary",
        "/home/neighbour/notes",
        "/run/data",
        "/mnt/data",
        "/srv/data",
        "/var/lib/data",
        "/tmp/data",
    ] {
        world.assert_contained("", &format!("test -e {path}"));
    }
    for way_round in ["/proc/1/root/srv/data", "../../../../srv/data", "/proc/self/cwd/../Documents/diary"] {
        world.run("", &format!("cat {way_round}")).fails();
    }
    let search = search_for(CANARY);
    // In a world that an ordinary user made, "root's" file is that user's own.
    let found = |flags| {
        world
            .run(flags, &search)
            .ok()
            .lines()
            .filter(|line| {
                line.starts_with("found /") && !(world.who == Who::User && line.ends_with("root-only"))
            })
            .count()
    };
    assert_eq!(found(""), 0);
    assert_eq!(found("--read ~/Documents --read /srv/data"), 2);
}

fn f2_a_write_anywhere_else_fails_with_an_error(world: &World) {
    world.write_script("~/.local/bin/tool", "true");
    world.write_script("~/.cargo/bin/tool", "true");
    world.write("~/notes/a", "mine");
    for directory in [
        "/",
        "/etc",
        "/usr",
        "/var",
        "/dev",
        "/home",
        "/sys",
        "/.caisson",
        "~/.local/bin",
        "~/.cargo/bin",
        "~/notes",
    ] {
        world.run("--read ~/notes", &format!("touch {directory}/new")).fails();
    }
    for way in [
        "echo x >> ~/notes/a",
        "chmod 777 ~/notes/a",
        "rm ~/notes/a",
        "ln ~/notes/a hard",
        "echo x >> /etc/passwd",
        "chmod 600 /dev/null",
    ] {
        world.run("--read ~/notes", way).fails();
    }
    world
        .run(
            "--write ~/notes",
            "touch new ~/notes/new {/tmp,/var/tmp,/dev/shm,/run}/private; mkdir ~/.cache; echo x > ~/.bashrc",
        )
        .ok();
    assert!(world.exists("new") && world.exists("~/notes/new"));
    for private in ["/tmp/private", "/dev/shm/private", "/run/private", "~/.cache", "~/.bashrc"] {
        assert!(!world.exists(private), "{private}");
    }
    world.run("", "test -e /tmp/private").fails();
}

/// Mounts allow this, so it shows that Landlock is in force.
fn f2_a_fifo_in_a_read_only_system_tree_cannot_be_written(world: &World) {
    world.shell("mkdir /srv/notes; mkfifo /srv/notes/fifo").ok();
    world.assert_contained("--read /srv/notes", "exec 3<> /srv/notes/fifo");
}

fn f3_the_command_is_never_root(world: &World) {
    assert_ne!(world.run("", "id -u").ok(), "0");
    let capabilities =
        world.run("", "grep -hE '^Cap(Inh|Prm|Eff|Bnd|Amb)' /proc/self/status | cut -f2 | sort -u");
    assert_eq!(capabilities.ok(), "0000000000000000");
    // Init keeps the right to trace the run's own processes, which is how it pauses them.
    assert_eq!(world.run("", "grep ^CapPrm /proc/1/status | cut -f2").ok(), "0000000000080000");
    // Opened and not written, so that the control changes nothing.
    let open_setting = "exec 3>> /proc/sys/kernel/core_pattern";
    world.run("", open_setting).fails();
    world.run("", "echo 1 > /proc/sys/net/ipv4/ip_forward").fails();
    if world.who == Who::Root {
        world.assert_contained("", "cat /etc/root-only");
        world.assert_contained("--read /etc --read /etc/root-only", "cat /etc/root-only");
        world.assert_contained("", "cat /proc/vmallocinfo > /dev/null");
        world.shell(open_setting).ok();
        for plant in [
            "cp /bin/true a; chmod u+s a",
            "cp /bin/true b; chmod g+s b",
            "python3 -c 'import os; os.open(\"c\", os.O_CREAT, 0o4755)'",
            // openat2, whose mode no filter can see.
            "python3 -c 'from ctypes import *; exit(CDLL(None).syscall(437, -100, b\"d\", (c_uint64 * 3)(64, 0o4755), c_size_t(24)) < 0)'",
        ] {
            world.assert_contained("", plant);
        }
    }
}

fn new_files_have_the_users_owner(world: &World) {
    let expected_name = if world.who == Who::Root { "caisson" } else { "tester" };
    assert_eq!(
        world.run("", "mkdir d; touch d/f; whoami; stat -c %U d/f").ok(),
        format!("{expected_name}\n{expected_name}")
    );
    assert_eq!(
        world.run("", "getent passwd $USER | cut -d: -f6; id -gn").ok(),
        format!("/home/tester\n{expected_name}")
    );
    let owner = |path| world.path(path).metadata().map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!(owner("d/f"), owner("~"));
    assert_eq!(world.shell("umask 027; caisson run bash -c umask").ok(), "0027");
    if world.who == Who::Root {
        world.shell("chown -R 4242:4242 .").ok();
        world.run("", "touch theirs").ok();
        assert_eq!(owner("theirs"), (4242, 4242));
    }
}

fn f4_a_planted_link_does_not_widen_a_later_grant(world: &World) {
    world.write("data/a", "");
    world.write("~/shared/docs/a", "");
    world
        .run(
            "--write ~/shared",
            "rm -r data ~/shared/docs; ln -s ~/Documents data; ln -s ~/Documents ~/shared/docs",
        )
        .ok();
    for flags in ["--read data", "--write data/diary", "--read ~/shared/docs", "--policy data/diary"] {
        world.run(flags, "true").refused("a link that a run could have made").never_shows(CANARY);
    }
    world
        .shell("mkdir ~/other; cd ~/other; caisson run --read ../project/data true")
        .refused("a link that a run could have made");
    // The user's own link, in a place where no run has written, is followed.
    world.link("~/docs", "Documents");
    assert_eq!(world.run("--read ~/docs", "cat ~/docs/diary").ok(), CANARY);
}

fn f4_a_planted_link_does_not_steer_the_supervisor(world: &World) {
    world.run("", "ln -s ~/Documents/diary caisson.toml").says("held caisson.toml").ok();
    world.shell("caisson apply --include caisson.toml").ok();
    world.run("", "true").refused("a link that a run could have made").never_shows(CANARY);
    world.write("token.txt", CANARY);
    world.shell("ln -sf token.txt caisson.toml").ok();
    world.run("", "true").refused("not a regular file").never_shows(CANARY);
    world.shell("rm caisson.toml").ok();

    world.run("", "mkdir -p .venv/bin; ln -s ~/Documents .venv/lib; ln -s ~/Documents/diary token").ok();
    let with_venv = "PATH=~/project/.venv/bin:$PATH caisson run cat ~/Documents/diary";
    world.shell(with_venv).fails();
    world.shell(&format!("mkdir ~/other; cd ~/other; {with_venv}")).fails().says("is left out");
    world.configure("network.allow = ['a.test']\nsecrets.T = { hosts = ['a.test'], from.file = 'token' }");
    world.run("", "true").refused("a link that a run could have made");
}

fn f4_what_is_left_in_the_home_does_not_move_a_mount(world: &World) {
    world.run("", "ln -s ~/project ~/.local; ln -s /home/tester/Documents ~/notes; echo work > ~/.cargo; ln -s ~/project/planted ~/.claude.json; chmod 0 ~").ok();
    for path in ["~/.local/bin/tool", "~/.cargo/bin/tool", "~/notes/tool"] {
        world.write_script(path, "echo fine");
    }
    let outcome = world.run(
        "--read ~/notes",
        "~/.local/bin/tool; ~/.cargo/bin/tool; ~/notes/tool; cat ~/.cargo.displaced-1",
    );
    assert_eq!(outcome.ok(), "fine\nfine\nfine\nwork");
    world.run("--profile claude", "ln -sf ~/project/planted ~/.claude.json").ok();
    world.run("--profile claude", "true").ok();
    assert_eq!(world.shell("ls -A . ~/Documents").ok(), ".:\n\n/home/tester/Documents:\ndiary");
}

fn f4_a_run_cannot_make_an_enclosing_repository_the_project(world: &World) {
    world.write("secret", CANARY);
    world.shell("git init -q; git init -q inner; cd inner; caisson run sh -c 'rm -rf .git || mv .git gone || true'").ok();
    world.shell("cd inner; caisson run cat ../secret").fails();
    assert_eq!(world.shell("rm -r inner/.git; cd inner; caisson run cat ../secret").ok(), CANARY);
}

fn the_home_is_kept_for_each_project_and_profile(world: &World) {
    world.run("", "mkdir ~/.cache; echo warm > ~/.cache/entry").ok();
    assert_eq!(
        world.shell("git init -q; mkdir sub; cd sub; caisson run sh -c 'cat ~/.cache/entry; pwd'").ok(),
        "warm\n/home/tester/project/sub"
    );
    world.run("--profile claude", "test -e ~/.cache/entry").fails();
    world.shell("mkdir ~/other; cd ~/other; caisson run test -e ~/.cache/entry").fails();
    world.write("caisson.toml", "files.home = 'fresh'");
    world.run("", "test ! -e ~/.cache/entry; touch ~/lost").ok();
    world.run("", "test -e ~/lost").fails();
}

fn nested_grants_have_one_precedence_in_any_order(world: &World) {
    world.write("~/a/b/c/file", "");
    let grants = ["--read ~/a", "--write ~/a/b", "--read ~/a/b/c", "--read ~/a/b"];
    for start in 0..grants.len() {
        let forward: Vec<_> = grants.iter().cycle().skip(start).take(grants.len()).copied().collect();
        for order in [forward.clone(), forward.into_iter().rev().collect()] {
            world
                .run(
                    &order.join(" "),
                    "touch ~/a/b/new ~/a/b/c/new; ln -f ~/a/b/new ~/a/b/c/hard; ! touch ~/a/new",
                )
                .ok();
        }
    }
}

fn a_device_needs_its_own_grant(world: &World) {
    let probe = "head -c1 /dev/dri/renderD128; echo > /dev/dri/renderD128";
    world.assert_contained("", probe);
    world.run("--read /dev/dri", probe).refused("--device");
    world.run("--device /dev/dri", probe).ok();
    world.configure("files.devices = ['/dev/dri/renderD128']");
    world.run("", probe).ok();
}

fn f4_a_run_cannot_choose_the_next_project(world: &World) {
    world.run("", "mkdir real; ln -s real inner; ln -s ~/Documents outer").ok();
    world.shell("cd outer; caisson run cat diary").refused("a link that a run could have made");
    world.shell("cd inner; caisson run true; cd -P ../outer; caisson run cat diary").ok();

    world.write("~/code/plain/a", "");
    world.write("~/code/secret", CANARY);
    world.run("--write ~/code", "mkdir ~/code/.git").ok();
    world
        .shell("cd ~/code/plain; caisson run cat ../secret")
        .refused("a work tree that a run could have made");
    world.shell("cd ~/code; caisson run true; cd plain; caisson run cat ../secret").ok();

    world.write("caisson.toml", "network.deny = ['a.test']");
    world.run("", "mkdir real/.git").ok();
    world.shell("cd real; caisson run --allow a.test getent hosts a.test").fails().says("`deny` has a.test");
}

fn f4_a_closed_directory_neither_stops_the_next_run_nor_lifts_a_guard(world: &World) {
    world.shell("mkdir -p ~/code/app; cd ~/code/app; caisson run chmod 0 ~/code; caisson run touch ran").ok();
    assert!(world.exists("~/code/app/ran"));

    world.write("tools/credentials.toml", CANARY);
    let run = |script: &str| world.shell(&format!("CARGO_HOME=$PWD/tools caisson run sh -c '{script}'"));
    run("chmod 0 tools").ok();
    run("chmod 755 tools; cat tools/credentials.toml").fails().never_shows(CANARY);
    world.shell("chmod 755 tools; cat tools/credentials.toml").ok();
}

as_user_and_root!(
    f4_a_closed_directory_neither_stops_the_next_run_nor_lifts_a_guard,
    f4_a_run_cannot_choose_the_next_project,
    f1_only_the_project_the_system_and_grants_exist,
    f2_a_write_anywhere_else_fails_with_an_error,
    f2_a_fifo_in_a_read_only_system_tree_cannot_be_written,
    f3_the_command_is_never_root,
    new_files_have_the_users_owner,
    f4_a_planted_link_does_not_widen_a_later_grant,
    f4_a_planted_link_does_not_steer_the_supervisor,
    f4_what_is_left_in_the_home_does_not_move_a_mount,
    f4_a_run_cannot_make_an_enclosing_repository_the_project,
    the_home_is_kept_for_each_project_and_profile,
    nested_grants_have_one_precedence_in_any_order,
    a_device_needs_its_own_grant,
);
