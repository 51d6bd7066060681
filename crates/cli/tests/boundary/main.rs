//! The real binary against the real kernel. Each test runs in a world of its own, as an ordinary user
//! and as root. A name that starts with a guarantee's number holds that guarantee.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a helper that breaks must fail its test"
)]

mod alarm;
mod audit;
mod audit_agents;
mod backends;
mod bad_input;
mod denials;
mod doctor;
mod eval;
mod eval_models;
mod everyday;
mod faults;
mod files;
mod first_login;
mod flow;
mod freezing;
mod gateway;
mod git;
mod grants;
mod guidance;
mod harden;
mod hidden;
mod hook;
mod import;
mod init;
mod job_exports;
mod job_history;
mod jobs;
mod journal;
mod landlock;
mod layers;
mod library;
mod limits;
mod live;
mod log_stream;
mod logins;
mod mcp;
mod mcp_in_a_run;
mod mcp_wrap;
mod network;
mod nothing_lost;
mod own_files;
mod plants;
mod ports;
mod processes;
mod profiles;
mod questions;
mod requests;
mod scrubbing;
mod secrets;
mod srt;
mod staged;
mod streams;
mod suggest;
mod terminal;
mod toolchains;
mod unattended;
mod upstream;
mod watch;
mod why;

use caisson_testkit::{MOCK_HOST, MockHttp, Outcome, Who, World};

/// A made-up secret.
const KEY: &str = "sk-ant-api03-made-up-5e1f0c";

/// Puts the probes in the project, where a run can execute them.
fn install_probes(world: &World) {
    world.write("system_calls.py", include_str!("../probes/system_calls.py"));
    world.write("search.py", include_str!("../probes/search.py"));
    world.write("full_screen.py", include_str!("../probes/full_screen.py"));
    world.write("split_hello.py", include_str!("../probes/split_hello.py"));
}

/// A command that searches every file and process for `text`, less the large system trees.
fn search_for(text: &str) -> String {
    format!("python3 search.py --skip=/usr --skip=/opt {}", text.chars().rev().collect::<String>())
}

/// Prints the kind, mode and content of everything in the project.
const FINGERPRINT: &str = r"find . -printf '%p %y %m %l\n' -type f -exec cksum {} + | LC_ALL=C sort";

fn introduce_user(world: &World) {
    world.write(
        "~/.gitconfig",
        "[user]\nname = Tester\nemail = tester@x.test\n[init]\ndefaultBranch = main\n",
    );
}

/// Makes the project a repository that has the file `a`.
fn first_commit(world: &World) {
    introduce_user(world);
    world.shell("git init -q; echo a > a; git add a; git commit -qm first").ok();
}

/// Runs a script, outside any run, with a file system of 1 MiB on `directory`.
fn on_small_disk(world: &World, directory: &str, script: &str) -> Outcome {
    let script = format!(
        "mkdir -p {directory}; mount -t tmpfs -o size=1M,mode=755 small {directory}; cd ~/project; {script}"
    );
    Outcome::of(world.command("unshare").args([
        if world.who == Who::Root { "-m" } else { "-rm" },
        "bash",
        "-ec",
        &script,
    ]))
}

/// Starts `curl` in the background. The file `got` then has the answer's status, or 000.
fn fetch_later(arguments: &str) -> String {
    format!("(curl -s -o /dev/null -w '%{{http_code}}\\n' {arguments} > got || true) &")
}

/// A server for `names` on port 443 that answers "hello", and one on port 80.
fn web(world: &World, names: &[&str]) -> [MockHttp; 2] {
    [
        MockHttp::hello(MOCK_HOST, 443, Some(world.authority.http_2_server(names))),
        MockHttp::hello(MOCK_HOST, 80, None),
    ]
}
