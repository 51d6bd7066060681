//! Whether a run, this one or an earlier one, could have chosen what is at a path.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_policy::Origin;

use crate::resolve::{Link, Resolved, resolve};
use crate::state::Mark;
use crate::{Error, PathProblem, Workspace};

impl Workspace {
    /// Resolves a path that the user named, which must exist and not have been steered by a run.
    pub(crate) fn resolve_named(&self, path: &Path, origin: Option<&Origin>) -> Result<Resolved, Error> {
        let resolved = resolve(path).map_err(|error| PathProblem::from(error).at(path, origin))?;
        if let Some(link) = self.untrusted_link(&resolved) {
            return Err(PathProblem::UntrustedLink { link: link.path.clone(), target: resolved.path }
                .at(path, origin));
        }
        if resolved.metadata.is_none() { Err(PathProblem::Missing.at(path, origin)) } else { Ok(resolved) }
    }

    /// A link on the way that a run could have made, unless the way ends in the project, which the
    /// run has anyway.
    pub(crate) fn untrusted_link<'a>(&self, resolved: &'a Resolved) -> Option<&'a Link> {
        if resolved.path.starts_with(&self.project) {
            return None;
        }
        resolved
            .links
            .iter()
            .find(|link| link.path.starts_with(&self.project) || self.exposing_tree(&link.path).is_some())
    }

    /// Whether `path` is in the project, or in a tree that some run could write to.
    pub(crate) fn was_ever_writable(&self, path: &Path) -> bool {
        path.starts_with(&self.project) || path.ancestors().any(|tree| self.has_mark(Mark::Writable, tree))
    }

    /// Refuses a project to which a run could have led the user. `spelt` is how they came to be here.
    pub(crate) fn check_way_to_project(&self, spelt: &Path) -> Result<(), Error> {
        for link in resolve(spelt).map_err(|error| PathProblem::from(error).at(spelt, None))?.links {
            if self.exposing_tree(&link.path).is_some_and(|tree| !self.directory.starts_with(tree)) {
                return Err(PathProblem::UntrustedLink { link: link.path, target: self.directory.clone() }
                    .at(spelt, None));
            }
        }
        let is_known = self.project == self.directory
            || self.project.ancestors().any(|tree| self.has_mark(Mark::Project, tree));
        if !is_known && self.exposing_tree(&caisson_project::git_entry(&self.project)).is_some() {
            return Err(Error::UntrustedWorkTree(self.project.clone()));
        }
        Ok(())
    }

    pub(crate) fn has_mark(&self, mark: Mark, path: &Path) -> bool {
        self.state.marked_since(mark, path).is_some()
    }

    /// The tree in which `entry` has changed since a run could first write there. Making or moving an
    /// entry sets its change time, and no run can set that back.
    fn exposing_tree<'a>(&self, entry: &'a Path) -> Option<&'a Path> {
        entry.ancestors().skip(1).find(|tree| {
            self.state.marked_since(Mark::Writable, tree).is_some_and(|since| {
                let mut below = entry.ancestors().take_while(|ancestor| ancestor != tree);
                below.any(|step| step.symlink_metadata().map_or(true, |metadata| changed(&metadata) >= since))
            })
        })
    }
}

fn changed(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
