//! The directory in which a run without namespaces has its copy of the project, and its temporary and generated files.
//!
//! A project's runs get the same one when it is free, so that an agent finds its history under the same path.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use caisson_journal::RunId;
use caisson_project::remove_tree;

use crate::state::{failed, private_directory};
use crate::{Error, Workspace};

const MAX_ROOMS: usize = 4096;

/// Held for one run. Whoever takes it next empties it.
#[derive(Debug)]
pub(crate) struct Room {
    pub number: usize,
    pub path: PathBuf,
    /// It names the last run that had the room.
    lock: File,
}

impl Room {
    pub(crate) fn take(workspace: &Workspace, run: &RunId) -> Result<Self, Error> {
        private_directory(&workspace.state.rooms())?;
        for number in 0..MAX_ROOMS {
            if let Some(room) = Self::lock(workspace.state.room(&workspace.project, number), number)?
                && room.empty(workspace).is_ok()
            {
                room.lock.write_all_at(run.as_str().as_bytes(), 0).map_err(failed(&room.path))?;
                return private_directory(&room.path).map(|()| room);
            }
        }
        Err(Error::refused(
            format!("this project has {MAX_ROOMS} runs without namespaces"),
            "end some, or run `caisson clean`",
        ))
    }

    /// It stays as it is while it has the only copy of a run's work.
    pub(crate) fn empty(&self, workspace: &Workspace) -> Result<(), Error> {
        if !self.path.exists() {
            return Ok(());
        }
        let mut last = String::new();
        File::open(lock_of(&self.path))
            .and_then(|mut it| it.read_to_string(&mut last))
            .map_err(failed(&self.path))?;
        if let Some(changes) =
            RunId::parse(&last).map(|run| workspace.changes_of(&run)).transpose()?.flatten()
        {
            changes.gather()?;
        }
        Ok(remove_tree(&self.path)?)
    }

    /// Those of runs that were cut off.
    pub(crate) fn empty_all(workspace: &Workspace) -> Result<(), Error> {
        let entries = std::fs::read_dir(workspace.state.rooms()).into_iter().flatten().flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| path.is_dir()) {
            Self::lock(path, 0)?.iter().for_each(|room| drop(room.empty(workspace)));
        }
        Ok(())
    }

    fn lock(path: PathBuf, number: usize) -> Result<Option<Self>, Error> {
        let lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(lock_of(&path))
            .map_err(failed(&path))?;
        Ok(lock.try_lock().is_ok().then_some(Self { number, path, lock }))
    }
}

fn lock_of(room: &Path) -> PathBuf {
    room.with_extension("lock")
}
