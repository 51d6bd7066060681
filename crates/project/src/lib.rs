//! A project, and what keeps a run from planting in it something that the host would run later.
//!
//! A [`Survey`] finds what to guard, a [`Keeper`] watches while the run goes on, and [`Changes`] holds what
//! waits for the user. Nothing here runs git: git would obey the project's config.

mod changes;
mod disk;
mod error;
mod files;
mod git;
mod guide;
mod keeper;
mod memory;
mod pattern;
mod rules;
mod survey;
mod text;

use std::path::{Path, PathBuf};

pub use changes::{Change, Changes, Entry, Outcome, ProjectCopy, Selection, Side, StandIn};
pub use disk::{Kind, remove_tree};
pub use error::{Conflict, Error};
pub use files::Way;
pub use git::identity::GitIdentity;
pub use git::layout::{OutsideGit, outside_git};
pub use git::settings::Edit;
pub use guide::Guide;
pub use keeper::{Enclosure, Keeper, Watching};
pub use memory::Memory;
pub use pattern::Pattern;
pub use rules::Scope;
pub use survey::{Cover, Generated, Guard, Survey};
pub use text::{percent_escape, sha256, shell_word, without_ways_up};

/// The git work tree around `directory`, or else `directory` itself.
///
/// The search stops below a directory that is `too_broad`, so a repository of dotfiles in the home
/// directory does not make the home everybody's project.
pub fn locate(directory: &Path, too_broad: impl Fn(&Path) -> bool) -> PathBuf {
    let mut candidates = directory.ancestors().take_while(|ancestor| !too_broad(ancestor));
    candidates.find(|ancestor| git_entry(ancestor).symlink_metadata().is_ok()).unwrap_or(directory).to_owned()
}

/// The entry that marks `root` as a work tree.
pub fn git_entry(root: &Path) -> PathBuf {
    root.join(".git")
}
