//! One change, as it is stored.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Edit;
use crate::disk::{Disk, Kind, Stat, Time, same_content};
use crate::error::{At, Error, Result};
use crate::text::{StoredPath, escaped, sha256};

const DISK: Disk = Disk::Insistent;
/// A larger file is known by its size and times.
pub(super) const MAX_DIGESTED: u64 = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(with = "escaped")]
    pub path: PathBuf,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "lowercase")]
pub(super) enum What {
    Entry {
        /// What the change is to replace.
        before: Option<Print>,
        /// The new entry, below the directory of changes. There is none for a deletion.
        source: Option<StoredPath>,
        /// The project's entry changed while the run went on.
        is_disturbed: bool,
        /// Why it was held.
        why: Option<String>,
    },
    Setting(Edit),
}

/// Enough of an entry to know it again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Print {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: Time,
    pub changed: Time,
    pub digest: Option<String>,
}

impl Print {
    pub(super) fn of(Stat { kind, mode, size, inode, modified, changed, .. }: Stat) -> Self {
        Self { kind, mode, size, inode, modified, changed, digest: None }
    }

    pub(super) fn with_digest(path: &Path, stat: Stat) -> Result<Self> {
        Ok(Self { digest: digest(path, stat)?, ..Self::of(stat) })
    }

    /// Whether the entry at `path`, which is `now`, is still this one. A touch does not count.
    pub(super) fn matches(&self, path: &Path, now: Stat) -> Result<bool> {
        if now.kind != self.kind || self.kind == Kind::Directory {
            return Ok(now.kind == self.kind);
        }
        Ok((now.mode, now.size) == (self.mode, self.size)
            && ((now.inode, now.changed, now.modified) == (self.inode, self.changed, self.modified)
                || match &self.digest {
                    Some(known) => digest(path, now)?.as_ref() == Some(known),
                    None => now.modified == self.modified,
                }))
    }
}

pub(super) fn digest(path: &Path, stat: Stat) -> Result<Option<String>> {
    let content = if stat.size <= MAX_DIGESTED { DISK.bytes(path, MAX_DIGESTED)? } else { None };
    Ok(content.map(|content| sha256(&content)))
}

/// Whether two entries have the same kind, permissions and content.
pub(super) fn are_alike(one: &Path, other: &Path) -> Result<bool> {
    let Some((first, second)) = DISK.stat(one)?.zip(DISK.stat(other)?) else { return Ok(false) };
    if (first.kind, first.mode & 0o777) != (second.kind, second.mode & 0o777) {
        return Ok(false);
    }
    match first.kind {
        Kind::File if first.size == second.size => match DISK.open(one)?.zip(DISK.open(other)?) {
            Some((one_file, other_file)) => same_content(&one_file, &other_file).at(one),
            None => Ok(false),
        },
        Kind::Link => Ok(DISK.link_target(one)? == DISK.link_target(other)?),
        kind => Ok(kind == Kind::Directory),
    }
}

pub(super) fn to_lines(records: &[Record]) -> Vec<u8> {
    let line = |record| serde_json::to_vec(record).ok().map(|line| [line, vec![b'\n']].concat());
    records.iter().filter_map(line).flatten().collect()
}

/// A line that does not fit is taken back, so that the next one starts a line.
pub(super) fn append(file: &Path, records: &[Record]) -> Result<()> {
    let mut opened = std::fs::File::options().create(true).append(true).open(file).at(file)?;
    let length = opened.metadata().at(file)?.len();
    opened.write_all(&to_lines(records)).inspect_err(|_| drop(opened.set_len(length))).at(file)
}

/// `None` if there is no such file. A last line that a crash cut short is left out.
pub(super) fn read(file: &Path) -> Result<Option<Vec<Record>>> {
    let Some(bytes) = Disk::Polite.read_start(file, u64::MAX)? else { return Ok(None) };
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines
        .map(|line| serde_json::from_slice(line).map_err(|_| Error::Format(file.to_owned())))
        .collect::<Result<_>>()
        .map(Some)
}
