//! Many runs, much traffic, and things going wrong at any moment. Run it with `scripts/stress`.

#![allow(clippy::unwrap_used, reason = "a fixture that breaks must fail its test")]

mod kills;
mod runs;
mod scarcity;
mod traffic;

use caisson_testkit::{MOCK_HOST, MockHttp, World, descendants, eventually, field, is_gone};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const KEY: &str = "sk-ant-api03-made-up-for-stress";
const REQUEST: &str = "curl -sSf -H \"x-api-key: $KEY\" https://api.test";

/// A repository with a hidden file, and a policy with one secret.
fn furnish(world: &World) {
    let most = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: most.maximum, ..most }).unwrap();
    world.write("~/key", KEY);
    world.configure("network.allow = ['api.test', 'echo.test:7']\nsecrets.KEY = { hosts = ['api.test'], from.file = '~/key' }");
    world.shell("git init -q; echo A=made-up > .env").ok();
}

fn api(world: &World) -> MockHttp {
    MockHttp::hello(MOCK_HOST, 443, Some(world.authority.server(&["api.test"])))
}

fn count(process: u32, what: &str) -> usize {
    std::fs::read_dir(format!("/proc/{process}/{what}")).unwrap().count()
}

/// In KiB, without the pages of its program.
fn memory(process: u32) -> usize {
    field(process, "RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap()
}

fn await_the_end_of_all_processes() {
    eventually("every process is gone", || {
        descendants(1).into_iter().all(|it| it == std::process::id() || is_gone(it))
    });
}

/// Of a run that ended in order, only its journal stays, once the next start has tidied up.
#[track_caller]
fn assert_nothing_is_left(world: &World) {
    await_the_end_of_all_processes();
    let look = "caisson run -q true; cd ~/.local/state/caisson; find live -mindepth 1; find runs -mindepth 2 ! -path \"runs/$(ls runs | tail -n 1)/*\" ! -name events.jsonl
        find . -path './rooms/*' -type d -prune
        find /tmp /var/tmp/ /dev/shm -maxdepth 1 -newer ~/key -name '*caisson*' ! -name 'caisson-world-*'; grep caisson/ /proc/self/mountinfo || true";
    assert_eq!(world.shell(look).ok(), "");
}
