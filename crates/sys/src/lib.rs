//! Safe wrappers for the kernel calls that `rustix` lacks or leaves `unsafe`.
//!
//! This is the only crate with `unsafe` code. Each block states the invariant that it relies on.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Caisson runs on Linux, on x86-64 and aarch64. Elsewhere, use a Linux virtual machine.");

pub mod kvm;
pub mod landlock;
pub mod lease;
pub mod mount;
pub mod notify;
pub mod process;
pub mod program;
pub mod signal;
pub mod socket;
pub mod terminal;
pub mod trace;

use std::io;

/// Turns the C convention of "-1 and `errno`" into a `Result`.
fn check<T: Copy + PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
