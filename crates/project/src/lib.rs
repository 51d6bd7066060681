//! What Caisson knows about a project. It never runs git: git would obey the project's config.

mod identity;

use std::path::{Path, PathBuf};

pub use identity::GitIdentity;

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
