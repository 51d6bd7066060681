//! How long `true` takes under Caisson and its peers. Run it with `scripts/bench`.
//!
//! The contenders take turns, so that a noisy machine slows them alike. Only the ratios carry over
//! from one machine to another.

mod shared;

use std::process::{Command, Stdio};
use std::time::Instant;

use caisson_testkit::{Outcome, Who, World, enter, installed};

const ROUNDS: usize = 30;
/// The kernel takes namespaces down after the exit. In a row, each contender pays for its own.
const IN_A_ROW: usize = 10;
const TARGET: f64 = 1.5;

/// Its cheapest useful form: binding all of `/` costs more with each mount that the machine has.
const BUBBLEWRAP: &str = "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
 --dev /dev --proc /proc --unshare-all --die-with-parent true";
const CAISSON: &str = "caisson run --allow docs.test --secret KEY@api.test -- true";
const SRT_SETTINGS: &str = r#"{"network": {"allowedDomains": ["docs.test", "api.test"], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}"#;

struct Contender {
    label: &'static str,
    command: Command,
    starts_per_turn: usize,
    milliseconds: Vec<f64>,
}

fn main() {
    enter(
        shared::who(),
        env!("CARGO_BIN_EXE_caisson").as_ref(),
        || vec![installed("peers", "/home/peers")],
        measure,
    );
}

fn measure(world: &World) {
    world.write("~/.srt-settings.json", SRT_SETTINGS);
    // As large as a real one, since a run with a secret gets a copy.
    world.write("/etc/ssl/certs/ca-certificates.crt", world.authority.pem().repeat(350));
    world.shell("git init -q; mkdir ~/.codex").ok();

    let contender = |label, line: &str, starts_per_turn| {
        let mut words = line.split(' ');
        let mut command = world.command(words.next().unwrap_or_default());
        command.args(words).env("KEY", "made-up-for-the-benchmark");
        Outcome::of(&mut command).ok();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Contender { label, command, starts_per_turn, milliseconds: Vec::new() }
    };
    let mut contenders = [
        contender("bubblewrap, no network", BUBBLEWRAP, IN_A_ROW),
        contender("Caisson, allowlist and secret", CAISSON, IN_A_ROW),
        contender("Codex, no network", "/home/peers/codex sandbox -- true", 1),
        contender("srt, allowlist", "/home/peers/bin/srt true", 1),
        contender("no sandbox", "true", IN_A_ROW),
    ];
    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            for _ in 0..contender.starts_per_turn {
                let start = Instant::now();
                assert!(
                    contender.command.status().is_ok_and(|status| status.success()),
                    "{} failed",
                    contender.label
                );
                contender.milliseconds.push(start.elapsed().as_secs_f64() * 1000.0);
            }
        }
    }
    report(world.who, &mut contenders);
}

fn report(who: Who, contenders: &mut [Contender]) {
    let medians: Vec<f64> =
        contenders.iter_mut().map(|contender| shared::quantile(&mut contender.milliseconds, 0.5)).collect();
    let heading = if who == Who::Root { "Starting `true` as root" } else { "Starting `true` as a user" };
    println!("{heading:<32}{:>6}{:>12}{:>14}", "runs", "median ms", "x bubblewrap");
    for (contender, median) in contenders.iter().zip(&medians) {
        println!(
            "{:<32}{:>6}{median:>12.1}{:>14.2}",
            contender.label,
            contender.milliseconds.len(),
            median / medians[0]
        );
    }
    println!("Target, {}\n", shared::verdict(medians[1] / medians[0], TARGET));
}
