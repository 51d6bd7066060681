//! Real outside programs under the real binary. Run them with `scripts/e2e`.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a helper that breaks must fail its test"
)]

mod agents;
mod backends;
mod claude;
mod clients;
mod conformance;
mod container;
mod credentials;
mod dialogs;
mod docs;
mod eval;
mod first_logins;
mod guests;
mod honest;
mod hooks;
mod init;
mod kubernetes;
mod mcp;
mod programs;
mod servers;
mod srt;
mod ssh;
mod systemd;
mod toolchains;
mod vendors;
