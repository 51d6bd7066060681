//! Asking the kernel whether a file is open for writing.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// Missing from `libc` on some targets, and the same on all of ours.
const F_SETSIG: libc::c_int = 10;

/// Whether any process has the file open or mapped for writing. `file` is open for reading only.
pub fn has_writer(file: BorrowedFd<'_>) -> io::Result<bool> {
    let control = |command, argument: libc::c_int| {
        // SAFETY: both commands take a number, and touch no memory.
        check(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
    };
    // A writer that arrives during the lease raises a signal, and the usual one would end this process.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(_) => control(libc::F_SETLEASE, libc::F_UNLCK).map(|_| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}
