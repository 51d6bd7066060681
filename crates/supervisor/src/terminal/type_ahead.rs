//! Leaves typed lines for the user's shell while nothing in the run is reading.
//!
//! A line that has been taken from the user's terminal cannot be put back.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};

/// A program that waits in `poll` cannot be seen waiting, so after this long the run gets the lines anyway.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct TypeAhead {
    runs_end: OwnedFd,
    waiting_since: Option<Instant>,
}

impl TypeAhead {
    pub(super) fn new(master: &OwnedFd) -> io::Result<Self> {
        let runs_end =
            ioctl_tiocgptpeer(master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&runs_end, true)?;
        Ok(Self { runs_end, waiting_since: None })
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.waiting_since.is_some_and(|since| since.elapsed() < PATIENCE)
    }

    /// Whether to take a line now, given whether the user's terminal has one.
    pub(super) fn admits(&mut self, has_line: bool) -> bool {
        if self.waiting_since.is_some() && !self.is_waiting() {
            return has_line;
        }
        self.waiting_since = has_line.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        has_line && self.has_hungry_reader()
    }

    fn has_hungry_reader(&self) -> bool {
        let has_line =
            poll(&mut [PollFd::new(&self.runs_end, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        // Readers queue on a lock, and a non-blocking read that cannot take it says so even for no bytes.
        !has_line && rustix::io::read(&self.runs_end, &mut [0; 0]) == Err(Errno::AGAIN)
    }
}
