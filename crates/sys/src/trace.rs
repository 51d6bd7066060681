//! The part of `ptrace` that holds a thread still.

use std::io;

use rustix::process::Pid;

use crate::check;

/// Becomes the tracer of `thread`, and has it stop before its next instruction. No signal undoes that.
pub fn seize(thread: Pid) -> io::Result<()> {
    request(libc::PTRACE_SEIZE.into(), thread, 0)?;
    request(libc::PTRACE_INTERRUPT.into(), thread, 0)
}

/// Lets a stopped thread go on. `signal` is the one that it was about to get, or 0.
pub fn release(thread: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH.into(), thread, signal)
}

fn request(request: i64, thread: Pid, data: i32) -> io::Result<()> {
    // SAFETY: these three requests take no address, and read `data` as a number.
    let result = unsafe {
        libc::syscall(libc::SYS_ptrace, request, i64::from(thread.as_raw_pid()), 0usize, i64::from(data))
    };
    check(result).map(drop)
}
