//! How long `true` takes under Caisson and its peers.

use std::process::Stdio;
use std::time::Instant;

use caisson_testkit::{Outcome, World};

use crate::contenders::Contender;
use crate::figures::{at_most, median, milliseconds, verdict};

const ROUNDS: usize = 30;
/// The kernel takes namespaces down after the exit. In a row, each contender pays for its own.
const IN_A_ROW: usize = 10;
const SLOW_MILLISECONDS: f64 = 50.0;
const ALONE: [&str; 6] = ["--dev", "/dev", "--proc", "/proc", "--unshare-all", "--die-with-parent"];

pub(crate) fn measure(world: &World) {
    let mut contenders = vec![
        Contender::new("no sandbox", ""),
        // Its cheapest useful form: binding all of `/` costs more with each mount that the machine has.
        Contender::new(
            "bubblewrap, only /usr",
            "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64",
        )
        .and(&ALONE),
        Contender::new("bubblewrap, all of /", "bwrap --ro-bind / /").and(&ALONE),
    ];
    let (bubblewrap, caisson) = (1, contenders.len());
    contenders.extend(Contender::all(world));

    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (contender, samples) in contenders.iter().zip(&mut samples) {
            let mut command = contender.command(world, "true");
            command.stdout(Stdio::null()).stderr(Stdio::null());
            for _ in 0..IN_A_ROW {
                let start = Instant::now();
                let status = command.status().unwrap();
                samples.push(milliseconds(start));
                assert!(status.success(), "{}", Outcome::of(&mut contender.command(world, "true")));
                if samples.iter().all(|it| *it > SLOW_MILLISECONDS) {
                    break;
                }
            }
        }
    }

    let medians: Vec<f64> = samples.iter().cloned().map(median).collect();
    println!("{:<32}{:>6}{:>12}{:>14}", "Starting `true`", "runs", "median ms", "x bubblewrap");
    for ((Contender { name, .. }, samples), time) in contenders.iter().zip(&samples).zip(&medians) {
        println!("{name:<32}{:>6}{time:>12.1}{:>14.2}", samples.len(), time / medians[bubblewrap]);
    }
    let (own, peers) = (medians[caisson], &medians[caisson + 1..]);
    let ahead = verdict("ahead of every peer", peers.iter().all(|peer| own < *peer));
    println!("Caisson, {}; {ahead}", at_most(own / medians[bubblewrap], 1.0));
}
