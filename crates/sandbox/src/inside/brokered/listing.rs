//! The entries of a directory that a rule can be about: all but its links.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(with = "crate::plan::any_path")]
    pub name: PathBuf,
    pub is_directory: bool,
}

pub(super) fn list(directory: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(kind) if kind.is_symlink() => {}
            kind => entries.push(Entry { name: entry.file_name().into(), is_directory: kind?.is_dir() }),
        }
    }
    Ok(entries)
}
