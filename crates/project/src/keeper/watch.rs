//! inotify, by path.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

use crate::disk::Disk;

/// So that a run which never pauses for breath cannot keep the reader from acting.
const MAX_AT_ONCE: usize = 32 * 1024;

#[derive(Debug)]
pub(super) struct Watch {
    queue: Option<OwnedFd>,
    watched: HashMap<i32, Arc<Watched>>,
    /// Why something that should be watched is not.
    pub gap: Option<Errno>,
}

#[derive(Debug)]
pub(super) struct Watched {
    pub path: PathBuf,
    /// Every name in it matters.
    pub is_sensitive: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    /// The cheapest: only what appears in a directory.
    Arrivals { is_sensitive: bool },
    /// All that happens to a directory's entries.
    Entries,
    /// A file's content, by whichever name it is written.
    Content,
}

#[derive(Debug, Clone)]
pub(super) struct Happening {
    pub at: Arc<Watched>,
    /// `None` for the watched entry itself.
    pub name: Option<OsString>,
    pub what: ReadFlags,
    /// The same for both halves of a rename.
    pub cookie: u32,
}

impl Watch {
    pub(super) fn new() -> Self {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Self { gap: queue.as_ref().err().copied(), queue: queue.ok(), watched: HashMap::new() }
    }

    pub(super) fn queue(&self) -> Option<BorrowedFd<'_>> {
        self.queue.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn take_queue(&mut self) -> Option<OwnedFd> {
        self.queue.take()
    }

    pub(super) fn add(&mut self, path: &Path, interest: Interest) {
        let Some(queue) = &self.queue else { return };
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let flags = match interest {
            Interest::Arrivals { .. } => arrivals,
            Interest::Entries => {
                arrivals | writes | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::EXCL_UNLINK
            }
            Interest::Content => writes | WatchFlags::ATTRIB,
        };
        let flags = flags | WatchFlags::MASK_ADD | WatchFlags::DONT_FOLLOW;
        match Disk::Insistent.by_short_path(path, |entry| inotify::add_watch(queue, entry, flags)) {
            Ok(number) => {
                let is_sensitive = match interest {
                    Interest::Arrivals { is_sensitive } => is_sensitive,
                    _ => self.watched.get(&number).is_some_and(|old| old.is_sensitive),
                };
                self.watched.insert(number, Arc::new(Watched { path: path.to_owned(), is_sensitive }));
            }
            // It is gone, or somebody else's, which the run cannot enter either.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => {}
            Err(error) => self.gap = self.gap.or(Some(error)),
        }
    }

    /// Reports the first opening of `file` as happening to `path`.
    pub(super) fn add_stand_in(&mut self, file: &Path, path: &Path) {
        if let Some(Ok(number)) = self
            .queue
            .as_ref()
            .map(|queue| inotify::add_watch(queue, file, WatchFlags::OPEN | WatchFlags::ONESHOT))
        {
            self.watched.insert(number, Arc::new(Watched { path: path.to_owned(), is_sensitive: false }));
        }
    }

    /// What has happened since the last call, and whether the kernel dropped some of it.
    pub(super) fn read(&mut self) -> Result<(Vec<Happening>, bool), Errno> {
        let (mut happenings, mut has_overflowed) = (Vec::new(), false);
        let Some(queue) = &self.queue else { return Ok((happenings, false)) };
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut reader = Reader::new(queue, &mut buffer);
        while happenings.len() < MAX_AT_ONCE || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                event => event?,
            };
            has_overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            } else if let Some(at) = self.watched.get(&event.wd()) {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
                happenings.push(Happening {
                    at: Arc::clone(at),
                    name,
                    what: event.events(),
                    cookie: event.cookie(),
                });
            }
        }
        Ok((happenings, has_overflowed))
    }
}

impl Happening {
    pub(super) fn path(&self) -> PathBuf {
        self.name.as_ref().map_or_else(|| self.at.path.clone(), |name| self.at.path.join(name))
    }

    pub(super) fn is_arrival(&self) -> bool {
        self.what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
    }

    pub(super) fn is_departure(&self) -> bool {
        self.what.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM)
    }
}
