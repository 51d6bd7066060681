//! Output on its way to the user's terminal, less what both terminals would otherwise do twice.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

/// An echo comes at once, or, if the program turned it off in between, never.
const ECHO_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Output {
    pending: Vec<u8>,
    /// Lines that the user's terminal has echoed, and the run's is about to.
    echoes: VecDeque<(Vec<u8>, Instant)>,
}

impl Output {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn expect_echo_of(&mut self, typed: &[u8]) {
        let echo = typed.iter().flat_map(|&byte| match byte {
            b'\n' => vec![b'\r', b'\n'],
            _ if byte.is_ascii_control() && byte != b'\t' => vec![b'^', byte ^ 0x40],
            _ => vec![byte],
        });
        if !typed.is_empty() {
            self.echoes.push_back((echo.collect(), Instant::now()));
        }
    }

    pub(super) fn push(&mut self, mut fresh: Vec<u8>, terminal_adds_carriage_returns: bool) {
        self.echoes.retain(|(echo, typed_at)| {
            let in_time = typed_at.elapsed() < ECHO_PATIENCE;
            let found = fresh.windows(echo.len()).position(|window| window == echo).filter(|_| in_time);
            if let Some(start) = found {
                fresh.drain(start..start + echo.len());
            }
            in_time && found.is_none()
        });
        for (index, &byte) in fresh.iter().enumerate() {
            if !(terminal_adds_carriage_returns && fresh[index..].starts_with(b"\r\n")) {
                self.pending.push(byte);
            }
        }
    }

    pub(super) fn write_some(&mut self, terminal: BorrowedFd<'_>) {
        if self.pending.is_empty() {
            return;
        }
        match rustix::io::write(terminal, &self.pending) {
            Ok(count) => drop(self.pending.drain(..count)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            // The terminal is gone. The run hears of that by SIGHUP, and must not block meanwhile.
            Err(_) => self.pending.clear(),
        }
    }

    pub(super) fn write_all(&mut self, terminal: BorrowedFd<'_>) {
        let _ = crate::relays::write_all(terminal, &std::mem::take(&mut self.pending));
    }
}
