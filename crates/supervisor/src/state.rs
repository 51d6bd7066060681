//! Caisson's state directory: kept homes, trust records, answers, control sockets and marks on paths.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_journal::{RunId, Store};
use caisson_project::{Changes, Memory, sha256};

use crate::Error;
use crate::host::Host;
use crate::resolve::{Resolved, resolve};

const PRIVATE: u32 = 0o700;
const HOMES: &str = "homes/v1";
const PROJECTS: &str = "projects/v1";

#[derive(Debug, Clone)]
pub(crate) struct State {
    /// It may not exist yet.
    pub directory: Resolved,
}

/// What a path has been to some run.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Mark {
    Writable,
    Project,
    /// A policy file or root certificate that was named. Later runs cannot change it either.
    Policy,
    /// Not a path, but the name of something that the user need not hear again.
    Told,
}

impl State {
    pub(crate) fn locate(host: &Host) -> Result<Self, Error> {
        let path = host.state_home().join("caisson");
        Ok(Self { directory: resolve(&path).map_err(failed(&path))? })
    }

    /// Makes the directory exist, as the user's alone.
    pub(crate) fn create(&self) -> Result<(), Error> {
        private_directory(&self.directory.path)
    }

    /// Where the home that a project keeps for one set of profiles is.
    pub(crate) fn home(&self, project: &Path, profiles: &[&str]) -> PathBuf {
        let name = ["home"].iter().chain(profiles).copied().collect::<Vec<_>>().join("+");
        self.directory.path.join(HOMES).join(key(project)).join(name)
    }

    /// `None` if the run left no changes, or they were discarded.
    pub(crate) fn changes_of(&self, run: &RunId) -> Result<Option<Changes>, Error> {
        Ok(Changes::open(self.changes(run), |project| self.memory(project))?)
    }

    pub(crate) fn changes(&self, run: &RunId) -> PathBuf {
        Store::new(&self.directory.path).directory(run).join("changes")
    }

    pub(crate) fn memory(&self, project: &Path) -> Memory {
        Memory::new(self.directory.path.join(PROJECTS).join(key(project)))
    }

    /// For each project, the directory of its kept homes, and its memory.
    pub(crate) fn homes(&self) -> Result<Vec<(PathBuf, Memory)>, Error> {
        let directory = self.directory.path.join(HOMES);
        let pair = |entry: std::fs::DirEntry| {
            (entry.path(), Memory::new(self.directory.path.join(PROJECTS).join(entry.file_name())))
        };
        match std::fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries
                .and_then(|entries| entries.map(|entry| entry.map(pair)).collect())
                .map_err(failed(&directory)),
        }
    }

    pub(crate) fn jobs(&self, project: &Path) -> PathBuf {
        self.directory.path.join("jobs/v1").join(key(project))
    }

    pub(crate) fn trust_record(&self, project: &Path) -> PathBuf {
        self.directory.path.join("trust").join(format!("{}.json", key(project)))
    }

    pub(crate) fn answers(&self, project: &Path) -> PathBuf {
        self.directory.path.join("answers").join(format!("{}.toml", key(project)))
    }

    /// Of a secret that got its value inside a run.
    pub(crate) fn login(&self, secret: &str) -> PathBuf {
        self.directory.path.join("logins/v1").join(format!("{secret}.json"))
    }

    /// Held by each run that needs the placeholders in `directory`.
    pub(crate) fn placeholder_lock(&self, directory: &Path) -> PathBuf {
        self.directory.path.join("placeholders").join(key(directory))
    }

    /// Its name is short, since the path of a socket in it has to fit an address.
    pub(crate) fn room(&self, project: &Path, number: usize) -> PathBuf {
        self.rooms().join(format!("{}-{number}", &key(project)[..6]))
    }

    pub(crate) fn etc_listings(&self) -> PathBuf {
        self.directory.path.join("etc-v1")
    }

    pub(crate) fn rooms(&self) -> PathBuf {
        self.directory.path.join("rooms")
    }

    /// Has the control socket of each run that is going, under its id.
    pub(crate) fn live(&self) -> PathBuf {
        self.directory.path.join("live")
    }

    /// When `path` first got `mark`.
    pub(crate) fn marked_since(&self, mark: Mark, path: &Path) -> Option<(i64, i64)> {
        let link = self.marks(mark).join(key(path)).symlink_metadata().ok()?;
        Some((link.mtime(), link.mtime_nsec()))
    }

    pub(crate) fn marked(&self, mark: Mark) -> Result<Vec<PathBuf>, Error> {
        let directory = self.marks(mark);
        match std::fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            links => links
                .and_then(|links| links.map(|link| link?.path().read_link()).collect())
                .map_err(failed(&directory)),
        }
    }

    /// A mark is a link to the path, which is never followed.
    pub(crate) fn mark(&self, mark: Mark, path: &Path) -> Result<(), Error> {
        if self.marked_since(mark, path).is_some() {
            return Ok(());
        }
        private_directory(&self.marks(mark))?;
        let link = self.marks(mark).join(key(path));
        match std::os::unix::fs::symlink(path, &link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.map_err(failed(&link)),
        }
    }

    fn marks(&self, mark: Mark) -> PathBuf {
        self.directory.path.join(match mark {
            Mark::Writable => "marks/v1/writable",
            Mark::Project => "marks/v1/project",
            Mark::Policy => "marks/v1/policy",
            Mark::Told => "marks/v1/told",
        })
    }
}

pub(crate) fn private_directory(path: &Path) -> Result<(), Error> {
    let make = || {
        let metadata = path.metadata().or_else(|_| {
            DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
            path.metadata()
        })?;
        if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it is not a directory that this user owns"));
        }
        if metadata.mode() & 0o777 == PRIVATE {
            Ok(())
        } else {
            std::fs::set_permissions(path, Permissions::from_mode(PRIVATE))
        }
    };
    make().map_err(failed(path))
}

pub(crate) fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::State { path: path.to_owned(), source }
}

/// A file name for a path.
fn key(path: &Path) -> String {
    sha256(path.components().collect::<PathBuf>().as_os_str().as_encoded_bytes())
}
