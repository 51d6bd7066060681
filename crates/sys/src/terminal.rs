//! Terminal identity.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The device number of the terminal behind `fd`, also when it was opened as `/dev/tty`.
pub fn device(fd: BorrowedFd<'_>) -> io::Result<u32> {
    let mut device: libc::c_uint = 0;
    // SAFETY: TIOCGDEV writes one unsigned int, and `device` is one.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGDEV, &raw mut device) })?;
    Ok(device)
}
