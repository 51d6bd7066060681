//! Getting into a world. The program runs three times: outside, to set the world up, and inside it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::setup::{self, FINISHED};
use crate::{Outcome, World};

const STAGE: &str = "CAISSON_WORLD_STAGE";
const ORDERS: &str = "CAISSON_WORLD_ORDERS";
const TOOL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const TIME_LIMIT_SECONDS: &str = "900";
const TESTER: u32 = 4242;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Who {
    User,
    Root,
}

/// A file or directory of this machine, shown read-only at a path below `/home` in the world.
#[derive(Debug, Clone)]
pub struct Loan {
    pub source: PathBuf,
    pub target: PathBuf,
}

impl Loan {
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: target.into() }
    }
}

/// Runs the test in `module` that is named for `who`.
pub fn run_test(module: &str, who: Who, caisson: &str, loans: fn() -> Vec<Loan>, test: fn(&World)) {
    let (_crate, module) = module.split_once("::").unwrap();
    let name = format!("{module}::{}", if who == Who::User { "as_user" } else { "as_root" });
    let arguments = [&name, "--exact", "--nocapture", "--test-threads=1"].map(OsString::from);
    run(who, caisson.as_ref(), loans, &arguments, Stdio::piped, test);
}

/// Runs `body` in a world, for a program with a `main` of its own. Call it first.
pub fn enter(who: Who, caisson: &Path, loans: impl FnOnce() -> Vec<Loan>, body: impl FnOnce(&World)) {
    run(who, caisson, loans, &std::env::args_os().skip(1).collect::<Vec<_>>(), Stdio::inherit, body);
}

fn run(
    who: Who,
    caisson: &Path,
    loans: impl FnOnce() -> Vec<Loan>,
    arguments: &[OsString],
    output: fn() -> Stdio,
    body: impl FnOnce(&World),
) {
    match std::env::var(STAGE).as_deref() {
        Ok("setup") => set_up_and_descend(who, arguments),
        Ok(_) => {
            body(&World::new(who));
            std::fs::write(FINISHED, "").unwrap();
        }
        Err(_) => {
            let own = [(caisson, setup::CAISSON), (&std::env::current_exe().unwrap(), setup::PROGRAM)]
                .map(|(from, to)| Loan::new(from, to));
            launch(who, &[&own, &loans()[..]].concat(), arguments, output);
        }
    }
}

fn launch(who: Who, loans: &[Loan], arguments: &[OsString], output: fn() -> Stdio) {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    assert!(
        uid == 0 || who == Who::User,
        "this test needs root: run scripts/test, or `cargo test -- --skip as_root`"
    );
    let scratch = tempfile::Builder::new().prefix("caisson-world-").tempdir_in("/var/tmp").unwrap();
    let loans: Vec<_> = loans.iter().map(|loan| [&loan.source, &loan.target]).collect();
    let orders = serde_json::json!({ "scratch": scratch.path(), "uid": uid, "gid": gid, "loans": loans });

    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal=KILL", TIME_LIMIT_SECONDS, "unshare"]);
    command.args(if uid == 0 { &[][..] } else { &["--user", "--map-root-user"] });
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "setsid"]);
    // The shell stays as PID 1, where it reaps orphans. Its end ends everything that the test started.
    command.args(["sh", "-c", "\"$@\"; exit $?", "sh"]).arg(std::env::current_exe().unwrap()).args(arguments);
    command.env_clear().env("PATH", TOOL_PATH).env(STAGE, "setup").env(ORDERS, orders.to_string());
    let outcome = Outcome::of(command.stdin(Stdio::null()).stdout(output()).stderr(output()));
    assert!(
        outcome.status.success() && scratch.path().join(&FINISHED[1..]).exists(),
        "in the world: {outcome}"
    );
}

fn set_up_and_descend(who: Who, arguments: &[OsString]) {
    let orders: serde_json::Value = serde_json::from_str(&std::env::var(ORDERS).unwrap()).unwrap();
    let path = |value: &serde_json::Value| PathBuf::from(value.as_str().unwrap());
    let loans: Vec<Loan> = orders["loans"]
        .as_array()
        .unwrap()
        .iter()
        .map(|loan| Loan::new(path(&loan[0]), path(&loan[1])))
        .collect();
    let is_really_root = orders["uid"] == 0;
    let owner = if is_really_root && who == Who::User { TESTER } else { 0 };
    let seen_as = if is_really_root { u64::from(TESTER) } else { orders["uid"].as_u64().unwrap() };
    setup::build(&path(&orders["scratch"]), owner, seen_as, &loans);

    let mut command = Command::new(if is_really_root { setup::PROGRAM } else { "unshare" });
    if is_really_root {
        command.uid(owner).gid(owner);
    } else {
        command
            .args([format!("--map-user={seen_as}"), format!("--map-group={}", orders["gid"])])
            .arg(setup::PROGRAM);
    }
    let error = command.args(arguments).env(STAGE, "inside").current_dir("/").exec();
    panic!("cannot enter the world: {error}");
}
