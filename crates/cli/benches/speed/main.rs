//! The benchmark, one part at a time and each in a test world. Run it with `scripts/bench`.
//!
//! The contenders take turns, so that a noisy machine slows them alike. Only the ratios carry over from one machine
//! to another.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a step that breaks must end the benchmark")]

mod backends;
mod contenders;
mod figures;
mod gateway;
mod memory;
mod nginx;
mod order;
mod project;
mod scale;
mod startup;

use std::path::Path;

use caisson_testkit::{Who, World, enter, installed};

fn main() {
    let part = std::env::args().nth(1).unwrap_or_default();
    let measure: fn(&World) = match part.as_str() {
        "startup" => startup::measure,
        "backends" => backends::measure,
        "gateway" => gateway::measure,
        "memory" => memory::measure,
        "order" => order::print,
        "project" => project::measure,
        "scale" => scale::measure,
        _ => panic!("{part:?} is no part: name startup, backends, gateway, memory, project or scale"),
    };
    // Only root can read and change the memory of Caisson's processes.
    let who = if has_flag("--as-root") || ["memory", "order"].contains(&part.as_str()) {
        Who::Root
    } else {
        Who::User
    };
    let loans = || {
        let groups =
            ["peers", "daemons", "vm"].into_iter().chain(has_flag("--sandlock").then_some("sandlock"));
        let groups = groups.map(|group| installed(group, &format!("/home/{group}")));
        groups.chain([installed("vm/bin/virtiofsd", "/home/tools/bin/virtiofsd")]).collect()
    };
    let installed_copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("caisson");
    let loans = || {
        install(&installed_copy);
        loans()
    };
    enter(who, &installed_copy, loans, measure);
}

/// As `cargo install` does. The file that the linker wrote is cached page by page, and so is slower to map.
fn install(copy: &Path) {
    let _ = std::fs::remove_file(copy);
    std::fs::copy(env!("CARGO_BIN_EXE_caisson"), copy).unwrap();
    std::fs::File::open(copy).and_then(|file| file.sync_all()).unwrap();
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}
