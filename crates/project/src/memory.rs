//! What Caisson remembers about one project from run to run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use caisson_journal::RunId;

use crate::disk::{Time, glance, write_whole};
use crate::error::{At, Result};
use crate::text::sha256;

#[derive(Debug, Clone)]
pub struct Memory(PathBuf);

/// Each is an empty file.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Note<'a> {
    /// A run made this git directory.
    Made(&'a Path),
    /// This file was hidden. A run can add its name to git's index, and must not reveal it by that.
    Hidden(&'a Path),
    /// The user had Caisson put this content here.
    Approved(&'a Path, &'a [u8]),
    /// The run has not been seen to end.
    Open(&'a RunId),
}

const OPEN: &str = "open";
const FINDS: &str = "finds";

impl Memory {
    /// `directory` is this project's alone, and need not exist.
    pub fn new(directory: PathBuf) -> Self {
        Self(directory)
    }

    /// The runs that are going, were cut off, or have left their tidying to the next.
    pub fn open_runs(&self) -> Vec<RunId> {
        let entries = std::fs::read_dir(self.0.join(OPEN)).into_iter().flatten().flatten();
        entries.filter_map(|entry| RunId::parse(entry.file_name().to_str()?)).collect()
    }

    /// When a run last began here.
    pub fn last_use(&self) -> Option<SystemTime> {
        self.0.join(OPEN).metadata().ok()?.modified().ok()
    }

    pub fn close(&self, run: &RunId) {
        let _ = std::fs::remove_file(self.file(Note::Open(run)));
    }

    /// Deletes what is only a cache.
    pub fn forget_listings(&self) {
        [self.atlas(), self.atlas().with_extension("near")]
            .iter()
            .for_each(|file| drop(std::fs::remove_file(file)));
    }

    pub(crate) fn atlas(&self) -> PathBuf {
        self.0.join("atlas")
    }

    /// What earlier runs have covered. It is covered again, however many directories a run puts in the
    /// search's way.
    pub(crate) fn finds(&self) -> BTreeSet<PathBuf> {
        let bytes = std::fs::read(self.0.join(FINDS)).unwrap_or_default();
        bytes
            .split(|byte| *byte == 0)
            .filter(|path| !path.is_empty())
            .map(|path| OsStr::from_bytes(path).into())
            .collect()
    }

    pub(crate) fn keep_finds(&self, finds: &BTreeSet<PathBuf>) -> Result<()> {
        let paths: Vec<_> = finds.iter().map(|path| path.as_os_str().as_bytes()).collect();
        write_whole(&self.0.join(FINDS), &paths.join(&0))
    }

    pub(crate) fn since(&self, note: Note<'_>) -> Option<Time> {
        glance(&self.file(note)).map(|stat| stat.modified)
    }

    pub(crate) fn add(&self, note: Note<'_>) -> Result<()> {
        let file = self.file(note);
        match std::fs::write(&file, []) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                std::fs::create_dir_all(file.parent().unwrap_or(&self.0))
                    .and_then(|()| std::fs::write(&file, []))
            }
            written => written,
        }
        .at(&file)
    }

    fn file(&self, note: Note<'_>) -> PathBuf {
        let key = |path: &Path, more: &[u8]| sha256(&[path.as_os_str().as_bytes(), b"\0", more].concat());
        let (kind, name) = match note {
            Note::Made(path) => ("made", key(path, &[])),
            Note::Hidden(path) => ("hidden", key(path, &[])),
            Note::Approved(path, content) => ("approved", key(path, content)),
            Note::Open(run) => (OPEN, run.to_string()),
        };
        self.0.join(kind).join(name)
    }
}
