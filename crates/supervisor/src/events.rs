//! Each event goes to the run's record and to the listener, once.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use caisson_journal::{Event, Recorder};

use crate::terminal;

/// A run can make up any number of names to be denied.
const MAX_DISTINCT: usize = 1000;

pub(crate) type Listener = Arc<dyn Fn(&Event, Screen) + Send + Sync>;

/// Whether a line could be printed on the terminal at the moment of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Screen {
    Free,
    /// A program is drawing on it or reading single keys, and a line would garble that.
    Held,
}

pub(crate) struct Events {
    listener: Option<Listener>,
    terminal: OnceLock<Arc<OwnedFd>>,
    log: Mutex<Log>,
}

struct Log {
    recorder: Option<Recorder>,
    seen: HashSet<Event>,
    /// Apart, so that a flood of denials cannot silence the project's keeper.
    seen_once: HashSet<Event>,
}

impl Events {
    pub(crate) fn new(recorder: Recorder, listener: Option<Listener>) -> Self {
        Self {
            listener,
            terminal: OnceLock::new(),
            log: Mutex::new(Log {
                recorder: Some(recorder),
                seen: HashSet::new(),
                seen_once: HashSet::new(),
            }),
        }
    }

    pub(crate) fn watch_terminal(&self, master: Arc<OwnedFd>) {
        let _ = self.terminal.set(master);
    }

    /// For the events that come before the command, which must not start without a record.
    pub(crate) fn record(&self, event: &Event) -> Result<(), caisson_journal::Error> {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        let recorded = log.recorder.as_mut().map_or(Ok(()), |recorder| recorder.append(event));
        if recorded.is_err() {
            // A line may have been cut short, and only the last one may be.
            log.recorder = None;
        }
        drop(log);
        if let Some(listener) = &self.listener {
            let held = self.terminal.get().is_some_and(|master| terminal::is_held(master));
            listener(event, if held { Screen::Held } else { Screen::Free });
        }
        recorded
    }

    pub(crate) fn note(&self, event: &Event) {
        if let Err(error) = self.record(event) {
            let _ = self.record(&Event::notice(format!("{error}; the record stops here"), error.hint()));
        }
    }

    pub(crate) fn note_once(&self, event: Event) {
        if self.log.lock().unwrap_or_else(PoisonError::into_inner).seen_once.insert(event.clone()) {
            self.note(&event);
        }
    }

    /// For the events that the run causes, which may repeat without end.
    pub(crate) fn note_if_new(&self, event: Event) {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        if log.seen.len() > MAX_DISTINCT || !log.seen.insert(event.clone()) {
            return;
        }
        let is_one_too_many = log.seen.len() > MAX_DISTINCT;
        drop(log);
        if is_one_too_many {
            let message = format!("more than {MAX_DISTINCT} different denials; the rest are not listed");
            self.note(&Event::notice(message, "they are still denied"));
        } else {
            self.note(&event);
        }
    }
}
