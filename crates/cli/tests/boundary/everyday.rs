//! Ordinary work that a sandbox can easily break.

use caisson_testkit::{MOCK_HOST, MockHttp, Outcome, Who, World, as_user_and_root};

use crate::processes::start;

fn temporary_files_and_shared_memory_work(world: &World) {
    let script = "file=$(mktemp); cat > $file <<EOF\n#!/bin/sh\necho from tmp\nEOF\nchmod +x $file; $file; cat <<< string";
    assert_eq!(world.run("", script).ok(), "from tmp\nstring");
}

fn p5_ordinary_runtimes_are_left_alone(world: &World) {
    let script = "import asyncio, multiprocessing, os, pty, socket, subprocess, threading\n\
                  from multiprocessing import shared_memory\n\
                  memory = shared_memory.SharedMemory(create=True, size=9); memory.close(); memory.unlink()\n\
                  assert multiprocessing.get_context('fork').Pool(2).map(abs, [-1]) == [1]\n\
                  thread = threading.Thread(target=os.memfd_create, args=['m']); thread.start(); thread.join()\n\
                  assert os.ttyname(pty.openpty()[1]).startswith('/dev/pts/')\n\
                  asyncio.run(asyncio.sleep(0)); subprocess.run(['ip', 'address'], check=True, stdout=-3)\n\
                  print(socket.if_nameindex()[0], os.cpu_count() > 0)";
    let outcome = Outcome::of(world.command("caisson").args(["run", "python3", "-c", script]));
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("(1, 'lo') True", ""));
}

fn renames_and_hard_links_cross_directories(world: &World) {
    // Not `mv`, which would hide a refusal by copying.
    let script = "import os; os.rename('a/f', 'b/f'); os.link('b/f', 'a/g'); os.rename('a', 'b/a')";
    world.shell("git init -q; mkdir a b; touch a/f").ok();
    world.run("", &format!("python3 -c \"{script}\"")).ok();
    assert_eq!(world.shell("stat -c %h b/a/g").ok(), "2");
}

fn lookups_survive_a_dangling_missing_or_replaced_resolv_conf(world: &World) {
    let _server = MockHttp::hello(MOCK_HOST, 80, None);
    let script =
        "touch ready; until test -e replaced; do sleep 0.01; done; curl -sSf -o /dev/null listed.test";
    let mut run = start(world, &mut world.run_command("--allow listed.test", script));
    world
        .shell(&format!(
            "echo nameserver {MOCK_HOST} > /etc/new; mv /etc/new /etc/resolv.conf; touch replaced"
        ))
        .ok();
    assert!(run.wait().unwrap().success());
    for change in ["ln -sf /mnt/wsl/resolv.conf /etc/resolv.conf", "rm /etc/resolv.conf /etc/nsswitch.conf"] {
        world.shell(change).ok();
        assert_eq!(world.run("--allow listed.test", "curl -sSf listed.test").ok(), "hello");
    }
}

fn windows_programs_on_path_stay_outside(world: &World) {
    world.write_script("/mnt/c/Tools/bin/tool.exe", "true");
    let script = "! test -e /mnt/c && test -z \"$WSL_INTEROP\"";
    world
        .shell(&format!(
            "PATH=/mnt/c/Tools/bin:$PATH WSL_INTEROP=/run/WSL/1_interop caisson run bash -ec '{script}'"
        ))
        .ok();
}

/// A machine laid out as NixOS is, with foreign mounts in the system and the project.
fn a_nix_store_and_foreign_mounts_are_readable(world: &World) {
    let unshare = if world.who == Who::Root { "unshare --mount" } else { "unshare --map-root-user --mount" };
    world.write_script("/srv/store/abc-tool/bin/tool", "echo from the store");
    world.link("/run/current-system", "/nix/store/abc-tool");
    let script = "mkdir -p /tmp/top vendor; mount -t tmpfs none /tmp/top; cd /tmp/top; mkdir -p old nix/store tmp var/tmp
        for entry in usr etc dev proc sys home run; do mkdir $entry; mount --rbind /$entry $entry; done
        for entry in bin sbin lib lib64; do ln -s usr/$entry $entry; done
        mount --bind /srv/store nix/store; pivot_root . old; cd ~/project
        mount -t ramfs none vendor; echo vendored > vendor/a; mount -t tmpfs -o noexec,noatime none /usr/share; echo foreign > /usr/share/a
        caisson run sh -ec '/run/current-system/bin/tool; cat vendor/a /usr/share/a; ! touch /usr/share/b /nix/store/b'";
    world.write("~/machine.sh", script);
    assert_eq!(
        world.shell(&format!("{unshare} sh -e ~/machine.sh")).ok(),
        "from the store\nvendored\nforeign"
    );
}

as_user_and_root!(
    temporary_files_and_shared_memory_work,
    p5_ordinary_runtimes_are_left_alone,
    renames_and_hard_links_cross_directories,
    lookups_survive_a_dangling_missing_or_replaced_resolv_conf,
    windows_programs_on_path_stay_outside,
    a_nix_store_and_foreign_mounts_are_readable,
);
