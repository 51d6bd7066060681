//! What can go wrong with a project or its changes.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Its text can hold names that a run chose: escape it before showing it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged, or not of a version that this Caisson reads", .0.display())]
    Format(PathBuf),
    #[error("cannot {verb} {}: {cause}", path.display())]
    Unenforceable { verb: &'static str, path: PathBuf, cause: &'static str },
    #[error("cannot keep the project protected, so the run was ended: {0}")]
    Enclosure(io::Error),
    #[error("{} was moved during the run, so the run was ended, and what it wrote since is unchecked", .0.display())]
    Moved(PathBuf),
    #[error("that run's changes are for {}, which is no longer there", .0.display())]
    Gone(PathBuf),
    #[error("{} cannot be read as git config, so the hooks that it names could not be protected", .0.display())]
    GitConfig(PathBuf),
    #[error("that run is still going")]
    Running,
    #[error("another command is working on that run's changes")]
    Busy,
    #[error("the run has no unapplied change at {}", .0.display())]
    NoSuchChange(PathBuf),
    #[error("{} was held more than once, or has changed since you saw it", .0.display())]
    Unreviewed(PathBuf),
    #[error("{} in the way, so nothing was overwritten", if .0.len() == 1 { "a conflict is" } else { "conflicts are" })]
    Conflicts(Vec<Conflict>),
    #[error("stopped part of the way: {0}")]
    Interrupted(Box<Error>),
    #[error("an earlier apply or undo of that run stopped part of the way")]
    Unfinished,
    #[error("nothing of that run has been applied")]
    NothingToUndo,
}

/// Something in the project that is no longer as a change expects it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: String,
}

impl Error {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Io { .. } => "check the space and the permissions there",
            Self::Format(_) => "use the Caisson that wrote it",
            Self::Unenforceable { .. } => "name a narrower path that exists, or remove the rule",
            Self::Enclosure(_) => "check the limits on open files and processes, or use --staged",
            Self::Moved(_) => {
                "move it back and start a run there, which lists the protected paths that have changed"
            }
            Self::Gone(_) => "move the project back, or drop them with `caisson discard`",
            Self::GitConfig(_) => {
                "mend it: every setting needs a [section] above it, and `git config --list` shows other faults"
            }
            Self::Running => "wait for it to end",
            Self::Busy => "try again when it has finished",
            Self::NoSuchChange(_) => "`caisson diff` lists the paths",
            Self::Unreviewed(_) => "look at it with `caisson diff`, then try again",
            Self::Conflicts(_) => "keep yours with --exclude PATH, or give it up with --overwrite PATH",
            Self::Interrupted(_) | Self::Unfinished => {
                "nothing is lost: `caisson apply` finishes the work, and `caisson undo` rolls it back"
            }
            Self::NothingToUndo => {
                "`caisson diff` shows what is waiting; changes made in `live` mode have no undo"
            }
        }
    }

    pub(crate) fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == kind)
    }
}

/// Names the path that a result belongs to.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source: source.into() })
    }
}
