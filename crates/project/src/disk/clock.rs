//! The times that changed entries get.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::time::{ClockId, clock_gettime};

use super::Time;

/// No entry that changes from now on gets an earlier time. It stands still for milliseconds.
pub(crate) fn file_clock() -> Time {
    read(ClockId::RealtimeCoarse)
}

/// Like [`file_clock`]. Since Linux 6.13, touching a file whose time has just been read moves the clock of all files
/// up to the present.
pub(crate) fn hastened_file_clock() -> Time {
    let touch = || -> io::Result<Time> {
        let file = File::from(memfd_create("clock", MemfdFlags::CLOEXEC)?);
        file.set_modified(file.metadata()?.modified()?)?;
        file.metadata().map(|it| (it.ctime(), it.ctime_nsec()))
    };
    touch().unwrap_or_else(|_| file_clock())
}

/// No entry that has changed until now has a later time.
pub(crate) fn exact_clock() -> Time {
    read(ClockId::Realtime)
}

fn read(clock: ClockId) -> Time {
    let now = clock_gettime(clock);
    (now.tv_sec, now.tv_nsec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_new_file_is_older_than_the_hastened_clock() {
        for _ in 0..100 {
            let before = hastened_file_clock();
            let made = tempfile::tempfile().unwrap().metadata().unwrap();
            assert!(before <= (made.ctime(), made.ctime_nsec()) && before <= exact_clock());
        }
    }
}
