//! The user's terminal. No descriptor for it ever enters a run.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use caisson_sys::terminal::device;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, open};

use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, Termios, isatty, tcgetattr, tcgetpgrp, tcsetattr,
};

#[derive(Debug)]
pub(crate) struct UsersTerminal {
    terminal: OwnedFd,
    device: u32,
    /// Both input and output are on it, so no other program of a pipeline is using it.
    exclusive: bool,
    input_open: bool,
    raw: Option<Raw>,
}

#[derive(Debug)]
struct Raw {
    original: Termios,
    output: OutputModes,
}

impl UsersTerminal {
    /// The terminal of the first of `streams` that is on one, or with `controlling`, this process's.
    pub(crate) fn find(streams: [BorrowedFd<'_>; 3], controlling: bool) -> io::Result<Option<Self>> {
        // Opened anew, since making a shared descriptor non-blocking would upset the shell.
        let reopen = |path: &str| {
            open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
        };
        let terminal = match streams.iter().find(|stream| isatty(stream)) {
            Some(stream) => {
                let same = |other: &OwnedFd| device(other.as_fd()).ok() == device(*stream).ok();
                let paths = ["/dev/tty".to_owned(), format!("/proc/self/fd/{}", stream.as_raw_fd())];
                paths
                    .iter()
                    .find_map(|path| reopen(path).ok().filter(same))
                    .map_or_else(|| stream.try_clone_to_owned(), Ok)?
            }
            None => match controlling.then(|| reopen("/dev/tty")) {
                Some(Ok(terminal)) => terminal,
                _ => return Ok(None),
            },
        };
        let mut found = Self {
            device: device(terminal.as_fd())?,
            terminal,
            exclusive: false,
            input_open: true,
            raw: None,
        };
        found.exclusive = found.is(streams[0]) && found.is(streams[1]);
        Ok(Some(found))
    }

    pub(crate) fn is(&self, stream: BorrowedFd<'_>) -> bool {
        isatty(stream) && device(stream).is_ok_and(|device| device == self.device)
    }

    pub(super) fn modes_to_inherit(&self) -> Option<Termios> {
        let modes = tcgetattr(&self.terminal).ok()?;
        (super::is_line_mode(&modes) || (self.exclusive && self.is_in_foreground())).then_some(modes)
    }

    pub(super) fn is_raw(&self) -> bool {
        self.raw.is_some()
    }

    /// It was not in line mode to begin with, so the run's terminal has to do all the editing.
    pub(super) fn must_stay_raw(&self) -> bool {
        self.exclusive && self.raw.as_ref().is_some_and(|raw| !super::is_line_mode(&raw.original))
    }

    /// Not while another program has taken it for single keys or a password.
    pub(super) fn is_ours_to_read(&self) -> bool {
        let reads_lines = |modes: Termios| modes.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO);
        self.input_open
            && self.is_in_foreground()
            && (self.is_raw() || tcgetattr(&self.terminal).is_ok_and(reads_lines))
    }

    /// Asked before each read, since a terminal that could not be opened anew would block.
    pub(super) fn has_input(&mut self) -> bool {
        let mut watched = [PollFd::new(&self.terminal, PollFlags::IN)];
        let events = poll(&mut watched, Some(&Timespec::default()))
            .map_or(PollFlags::empty(), |_| watched[0].revents());
        if !(events - PollFlags::IN).is_empty() {
            self.close_input();
        }
        events == PollFlags::IN
    }

    pub(super) fn close_input(&mut self) {
        self.input_open = false;
    }

    /// Keeps `output` processing as the run has it, for the other programs that write here.
    pub(super) fn make_raw(&mut self, output: OutputModes) {
        if self.raw.as_ref().is_some_and(|raw| raw.output == output) || !self.is_in_foreground() {
            return;
        }
        let Some(original) =
            self.raw.take().map(|raw| raw.original).or_else(|| tcgetattr(&self.terminal).ok())
        else {
            return;
        };
        let mut modes = original.clone();
        modes.make_raw();
        modes.output_modes = output & (OutputModes::OPOST | OutputModes::ONLCR);
        let _ = tcsetattr(&self.terminal, OptionalActions::Now, &modes);
        self.raw = Some(Raw { original, output });
    }

    pub(super) fn restore(&mut self) {
        if let Some(raw) = self.raw.take().filter(|_| self.is_in_foreground()) {
            let _ = tcsetattr(&self.terminal, OptionalActions::Now, &raw.original);
        }
    }

    /// A terminal that does not control this process has no background.
    fn is_in_foreground(&self) -> bool {
        tcgetpgrp(&self.terminal).map_or(true, |group| group == rustix::process::getpgrp())
    }
}

impl AsFd for UsersTerminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.terminal.as_fd()
    }
}
