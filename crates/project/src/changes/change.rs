//! One change, as the user is shown it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Edit;
use crate::disk::{Disk, Kind, Stat};
use crate::error::Result;

/// What a run did to one path.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Change {
    pub path: PathBuf,
    /// What the project has now.
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// For git's config, the edits stand in place of an entry.
    pub settings: Vec<Edit>,
    /// What it does to branches, tags and `HEAD`, in words.
    pub moves: Vec<String>,
    /// Why it needs the user's approval.
    pub protection: Option<String>,
    /// What the user did that it would overwrite.
    pub conflict: Option<String>,
    /// Why it can never be applied.
    pub obstacle: Option<&'static str>,
    pub is_in_git: bool,
    pub is_instructions: bool,
    /// A directory that comes or goes with the changes in it.
    pub is_only_a_parent: bool,
    /// Where the different versions are kept that were held before this one.
    pub earlier: Vec<PathBuf>,
    pub(super) source: Option<PathBuf>,
    pub(super) nature: Nature,
    pub(super) records: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// What a file is to a repository that goes on existing. They are written in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Nature {
    /// Never replaced or removed, since the user's commits may need it.
    Object,
    Plain,
    /// Git's notes to itself, of which the user's win.
    Scratch,
    /// With the length of its ids.
    Index(usize),
    /// A ref or a config, which is written under git's own lock.
    Locked,
}

impl Change {
    /// Objects, logs and the like, which say nothing to a reader.
    pub fn is_bookkeeping(&self) -> bool {
        self.is_in_git
            && self.protection.is_none()
            && self.conflict.is_none()
            && self.settings.is_empty()
            && self.moves.is_empty()
    }

    /// A file's content or a link's target. `None` for anything else, and past `limit` bytes.
    pub fn content(&self, side: Side, limit: u64) -> Result<Option<Vec<u8>>> {
        let (place, entry) = match side {
            Side::Before => (Some(&self.path), self.before),
            Side::After => (self.source.as_ref(), self.after),
        };
        place
            .filter(|_| entry.is_some_and(|it| it.size <= limit))
            .map_or(Ok(None), |place| Disk::Insistent.bytes(place, limit))
    }

    pub(super) fn new(path: &Path) -> Self {
        let (before, after, settings, moves, protection, conflict, obstacle, earlier, source, records) =
            Default::default();
        let (path, nature, is_in_git, is_instructions, is_only_a_parent) =
            (path.to_owned(), Nature::Plain, false, false, false);
        Self {
            path,
            before,
            after,
            settings,
            moves,
            protection,
            conflict,
            obstacle,
            is_in_git,
            is_instructions,
            is_only_a_parent,
            earlier,
            source,
            nature,
            records,
        }
    }

    pub(super) fn is_directory(&self, side: Side) -> bool {
        (if side == Side::Before { self.before } else { self.after })
            .is_some_and(|entry| entry.kind == Kind::Directory)
    }
}

impl From<Stat> for Entry {
    fn from(Stat { kind, mode, size, .. }: Stat) -> Self {
        Self { kind, mode, size }
    }
}
