//! The real binary against the real kernel. Each test runs in a world of its own, as an ordinary user
//! and as root. A name that starts with a guarantee's number holds that guarantee.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a helper that breaks must fail its test"
)]

mod bad_input;
mod denials;
mod doctor;
mod everyday;
mod faults;
mod files;
mod layers;
mod library;
mod network;
mod own_files;
mod processes;
mod secrets;
mod streams;
mod terminal;
mod toolchains;

use caisson_testkit::World;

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
