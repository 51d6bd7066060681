//! The back end without namespaces.

use caisson_testkit::{CANARY, MOCK_HOST, MockHttp, MockTerminal, Who, World, as_user_and_root, eventually};

use crate::processes::running;
use crate::{FINGERPRINT, first_commit, on_small_disk, web};

const STAGED: &str = "--backend landlock --staged";

fn init_keeps_the_host_out_of_reach_and_ordinary_calls_work(world: &World) {
    world.write("brokered.py", include_str!("../probes/brokered.py"));
    assert_eq!(
        world.shell(&format!("python3 brokered.py around ~ caisson run {STAGED}")).ok(),
        "all is well"
    );
}

fn a_copy_gives_the_changes_that_the_same_work_makes_outside(world: &World) {
    let set_up = "mkdir -p d/e gone/deep ro swap; echo 1 > d/e/f; echo 2 > gone/deep/g; echo 3 > ro/h; chmod 555 ro; echo 4 > swap/i
        echo 5 > file; ln -s d link; echo 6 > same; echo 7 > mode; echo 8 > $'odd\\xff'";
    let work = "mv d moved; rm -r gone swap file link; echo x > swap; mkdir -p file/new empty; echo y > file/new/z; ln -s same link
        chmod 755 ro; echo more >> ro/h; chmod 500 ro; touch same; chmod +x mode; ln mode hard; rm odd*; echo 9 > closed; chmod 400 closed";
    let expected = world.shell(&format!("mkdir ~/twin; cd ~/twin; {set_up}; {work}; {FINGERPRINT}"));
    let before = world.shell(&format!("{set_up}; {FINGERPRINT}"));
    world.run(STAGED, work).ok();
    assert_eq!(world.shell(FINGERPRINT).ok(), before.ok());
    assert_eq!(world.shell(&format!("caisson apply; {FINGERPRINT}")).ok(), expected.ok());
    assert_eq!(world.shell(&format!("caisson undo; {FINGERPRINT}")).ok(), before.ok());
    assert_eq!(world.shell("find ~/.local/state/caisson/rooms -mindepth 1 -type d").ok(), "");
}

fn what_the_run_never_saw_survives_it(world: &World) {
    for secret in ["a/.env", "b/.env", "c/.env", "keys/private"] {
        world.write(secret, CANARY);
    }
    world.write("a/other", "");
    let work =
        "grep -rs canary . || true; chmod 700 keys; rm -rf a b keys c/.env; echo file > b; echo new > c/.env";
    world.run(&format!("{STAGED} --hide keys"), work).never_shows(CANARY).ok();
    world.shell("caisson apply --no-prompt").ok();
    assert!(
        ["a/.env", "b/.env", "c/.env", "keys/private"].iter().all(|it| world.read(it) == CANARY)
            && !world.exists("a/other")
    );
    assert_eq!(world.shell("cat b.displaced-* c/.env.displaced-*").ok(), "file\nnew");
    world.run("--backend landlock --changes none", "cat a/.env; ! touch new").never_shows(CANARY).ok();
}

fn a_stand_in_is_never_applied_and_work_in_its_place_is_kept(world: &World) {
    ["config/.env", ".env"].iter().for_each(|secret| world.write(secret, CANARY));
    world.write("config/other", "");
    world
        .run(STAGED, "mv config moved; rm -f .env; mkdir -p .env/bin; echo work > .env/bin/tool")
        .says("config/.env")
        .ok();
    let after =
        world.shell("caisson apply --no-prompt; ls -A moved; cat .env.displaced-*/bin/tool config/.env .env");
    assert_eq!(after.ok(), format!("other\nwork\n{CANARY}{CANARY}"));
}

fn grants_work_by_relative_paths_and_keep_their_exceptions(world: &World) {
    first_commit(world);
    world.write("~/lib/public", "shared");
    world.write("~/lib/secret/name", CANARY);
    world.write("~/note", "old");
    let flags = format!("{STAGED} --read ../lib --hide ../lib/secret --write ~/note");
    let work = "cat ../lib/public; git diff-index --quiet HEAD; if ls ../lib/secret; then exit 1; fi; sed -i s/old/new/ ~/note
        python3 -c 'import os, socket; socket.socket(1).bind(os.environ[\"HOME\"] + \"/agent.sock\")'";
    assert_eq!(world.run(&flags, work).says("yours is unchanged").ok(), "shared");
    assert_eq!(world.run(&flags, "cat ~/note ~/note.displaced-1").ok(), "oldnew");
}

fn a_crashed_runs_work_is_found_in_a_state_directory_that_has_moved(world: &World) {
    let mut run = world.start(STAGED);
    run.does("echo work > kept");
    run.crash();
    world.shell("mv ~/.local/state ~/elsewhere; XDG_STATE_HOME=~/elsewhere caisson apply").ok();
    assert_eq!(world.read("kept"), "work\n");
}

fn the_users_own_changes_meanwhile_are_kept(world: &World) {
    world.shell("echo 1 | tee both theirs removed").ok();
    let mut run = world.start(STAGED);
    run.does("echo run | tee both removed");
    assert!(world.shell("caisson diff").ok().contains("+run"));
    world.shell("echo user | tee both theirs new; rm removed").ok();
    run.end();
    world.shell("caisson apply").exits(1).says("both").says("removed");
    world.shell("caisson apply --overwrite both --overwrite removed").ok();
    assert_eq!(world.shell("cat both theirs new removed | xargs").ok(), "run user user run");
}

fn git_works_in_a_linked_work_tree(world: &World) {
    first_commit(world);
    let work = "echo b > b; git add b; git commit -qm second; git remote add up https://a.test/x; git worktree add -q inner; ln -s $PWD/b to-b";
    world.write("~/linked-work", work);
    world
        .shell(&format!(
            "git worktree add -q ~/linked; cd ~/linked; caisson run {STAGED} sh -ec \"$(cat ~/linked-work)\""
        ))
        .ok();
    assert_eq!(world.shell("git log --oneline linked | wc -l").ok(), "1");
    let after = world.shell("cd ~/linked; caisson apply --no-prompt; git fsck; git log --format=%s -1; git remote; readlink to-b; git -C inner branch --show-current");
    assert_eq!(after.ok(), "second\nup\n/home/tester/linked/b\ninner");
}

fn p6_a_crash_ends_every_process_and_loses_no_work(world: &World) {
    for victim in ["supervisor", "init"] {
        let mut run = world.start(STAGED);
        run.does(&format!("echo work > {victim}; setsid sleep 4324 > /dev/null 2>&1 &"));
        eventually("it sleeps", || !running("4324").is_empty());
        if victim == "init" {
            let child = |parent: &str| {
                world.shell(&format!("cat /proc/{parent}/task/*/children | cut -d' ' -f1")).ok().to_owned()
            };
            world.shell(&format!("kill -9 {}", child(&child(&run.id().to_string())))).ok();
            assert_eq!(run.wait().0.code(), Some(125));
        } else {
            run.crash();
        }
        eventually("it is gone", || running("4324").is_empty());
        // The next run takes the same room.
        let id = world.records("started")[0]["id"].as_str().unwrap().to_owned();
        world.run(STAGED, "true").ok();
        world.shell(&format!("caisson apply {id}")).ok();
        assert_eq!(world.read(victim), "work\n");
    }
}

fn stored_version_1_copies_still_open(world: &World) {
    world.shell(include_str!("../samples/copy-v1.sh")).ok();
    assert_eq!(world.shell("caisson apply cut; caisson apply gathered; grep . *").ok(), "a:work\nc:more");
}

fn a_copy_that_does_not_fit_refuses_the_start(world: &World) {
    world.shell("head -c 2M /dev/urandom > large").ok();
    on_small_disk(world, "~/.local/state", &format!("caisson run {STAGED} echo ran"))
        .refused("No space")
        .never_shows("ran\n");
}

fn the_home_is_kept_and_runs_at_once_have_their_own(world: &World) {
    let mut first = world.start(&format!("{STAGED} --decoys"));
    first.does("echo kept > ~/cache; test -s ~/.aws/credentials");
    world.run(STAGED, "! test -e ~/cache").ok();
    first.end();
    assert_eq!(world.run(STAGED, "mkdir ~/.aws; cat ~/cache").ok(), "kept");
    let flags = format!("{STAGED} --write ~");
    world.run(&flags, "echo x > ~/Documents/new").ok();
    for probe in [
        "ls ~/.local/state/caisson",
        "cat ~/.local/state/caisson/journal-v1.key",
        "touch /home/tester/project/x",
    ] {
        world.assert_contained(&flags, probe);
    }
}

fn the_gateway_knows_the_caller_and_takes_live_grants(world: &World) {
    let (_servers, _host) = (web(world, &["a.test"]), MockHttp::hello("127.0.0.1", 4000, None));
    world.write("page", "inside");
    let mut run = world.start(&format!("{STAGED} --allow a.test --publish 3000 --host-port 4000"));
    run.does("curl -sf https://a.test; curl -sf localhost:4000; getent hosts $(hostname) || getent ahostsv4 $(hostname)");
    assert!(!run.can(&format!("curl -sf {MOCK_HOST}")));
    run.hears(&format!("--allow {MOCK_HOST}"));
    world.shell(&format!("caisson allow last {MOCK_HOST}")).ok();
    run.does(&format!("curl -sf {MOCK_HOST}; python3 -m http.server 3000 &"));
    eventually("it serves", || world.shell("curl -sf localhost:3000/page").stdout == "inside");
    run.does("curl -sf localhost:3000/page; caisson why page | grep allowed; caisson why /tmp/x | grep \"use $TMPDIR/x\"");
    run.does("echo {} | env -i $(command -v caisson) hook");
    run.end();
    assert!(world.records("connected")[0]["process"]["executable"].as_str().unwrap().ends_with("/curl"));
}

fn a_decoy_raises_the_alarm(world: &World) {
    world
        .run("--backend landlock --unattended", "cat ~/.aws/credentials; curl -s evil.test; sleep 20")
        .exits(123);
}

fn r1_a_freeze_holds_a_chain_of_short_lived_processes(world: &World) {
    world.write("~/out/ticks", "");
    world.write(
        "hop.py",
        "import os\nfor _ in range(200000):\n    os.write(1, b'.')\n    if os.fork():\n        os._exit(0)\n",
    );
    let mut run = world.start(&format!("{STAGED} --write ~/out"));
    run.does("python3 hop.py >> /home/tester/out/ticks &");
    let ticks = || world.read("~/out/ticks").len();
    eventually("it hops", || ticks() > 20);
    world.shell("caisson freeze").ok();
    let frozen = ticks();
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(ticks(), frozen);
    world.shell("caisson thaw").ok();
    eventually("it goes on", || ticks() > frozen);
    run.end();
}

fn it_has_a_terminal_and_job_control(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.enter(&format!("caisson run {STAGED} bash -c 'echo rea\"\"dy > $(tty); read -r line < /dev/tty; echo got $line; sleep 99'"));
    terminal.expect("ready");
    terminal.enter("words");
    terminal.expect("got words");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.enter("fg");
    eventually("Ctrl-C has ended it", || {
        terminal.send("\x03");
        world.listed().is_null()
    });
}

fn a_fresh_home_below_dev_shm_is_the_runs_own(world: &World) {
    let work = "echo mine > ~/note; test -s ~/.aws/credentials; cat $0/Documents/diary || echo hidden";
    let outcome = world.shell(&format!(
        "cp -a ~ /dev/shm/home; HOME=/dev/shm/home; cd ~/project; echo 'files.home = \"fresh\"' > ~/policy
        caisson run --backend landlock --unattended --policy ~/policy sh -ec '{work}' ~; test ! -e ~/note"
    ));
    assert_eq!(outcome.never_shows(CANARY).ok(), "hidden");
}

fn a_hide_in_etc_holds_beside_the_usual_ones(world: &World) {
    world.write("/etc/extra/notes", CANARY);
    let probe = "! cat /etc/hosts || exit 9; cat /etc/nsswitch.conf > /dev/null; cat /etc/extra/notes";
    assert_eq!(world.run(STAGED, probe).ok(), CANARY);
    world.run(&format!("{STAGED} --hide /etc/extra/notes"), probe).exits(1).says("notes: Permission denied");
}

fn f3_what_only_root_can_read_in_etc_is_closed_from_the_next_start(world: &World) {
    ["/etc/extra/deep/closing", "/etc/other/open"].iter().for_each(|file| world.write(file, CANARY));
    // Only then are the names in a directory kept.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    (0..3).for_each(|_| assert_eq!(world.run(STAGED, "cat /etc/extra/deep/closing").ok(), CANARY));
    let (kept, is_root) = ("~/.local/state/caisson/etc-v1", world.who == Who::Root);
    let knows_mounts = world.shell("printf '6.8\\n%s' $(uname -r) | sort -VC").status.success();
    assert_eq!(world.exists(kept), is_root && knows_mounts);

    world.shell("chmod 600 /etc/extra/deep/closing; cp -p /etc/extra/deep/closing /etc/other/new").ok();
    let closed = || {
        ["extra/deep/closing", "other/new", "other/open"]
            .map(|file| !world.run(STAGED, &format!("cat /etc/{file}")).status.success())
    };
    assert_eq!(closed(), [is_root, is_root, false]);
    world.shell(&format!("truncate -s 100 {kept}")).ok();
    assert_eq!(closed(), [is_root, is_root, false]);
}

as_user_and_root!(
    f3_what_only_root_can_read_in_etc_is_closed_from_the_next_start,
    a_hide_in_etc_holds_beside_the_usual_ones,
    a_fresh_home_below_dev_shm_is_the_runs_own,
    init_keeps_the_host_out_of_reach_and_ordinary_calls_work,
    a_copy_gives_the_changes_that_the_same_work_makes_outside,
    what_the_run_never_saw_survives_it,
    a_stand_in_is_never_applied_and_work_in_its_place_is_kept,
    grants_work_by_relative_paths_and_keep_their_exceptions,
    a_crashed_runs_work_is_found_in_a_state_directory_that_has_moved,
    the_users_own_changes_meanwhile_are_kept,
    git_works_in_a_linked_work_tree,
    p6_a_crash_ends_every_process_and_loses_no_work,
    stored_version_1_copies_still_open,
    a_copy_that_does_not_fit_refuses_the_start,
    the_home_is_kept_and_runs_at_once_have_their_own,
    the_gateway_knows_the_caller_and_takes_live_grants,
    a_decoy_raises_the_alarm,
    r1_a_freeze_holds_a_chain_of_short_lived_processes,
    it_has_a_terminal_and_job_control,
);
