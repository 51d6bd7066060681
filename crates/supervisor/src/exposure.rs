//! Whether a run, this one or an earlier one, could have chosen what is at a path.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_policy::Origin;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::resolve::{Link, Resolved, resolve};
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
            .find(|link| link.path.starts_with(&self.project) || self.changed_while_writable(&link.path))
    }

    /// Whether `path` is in the project, or in a tree that some run could write to.
    pub(crate) fn was_ever_writable(&self, path: &Path) -> bool {
        path.starts_with(&self.project) || path.ancestors().any(|tree| self.writable_since(tree).is_some())
    }

    /// Making or moving an entry sets its change time, and no run can set that back.
    fn changed_while_writable(&self, entry: &Path) -> bool {
        entry.ancestors().skip(1).any(|tree| {
            self.writable_since(tree).is_some_and(|since| {
                let mut below = entry.ancestors().take_while(|ancestor| *ancestor != tree);
                below.any(|step| step.symlink_metadata().map_or(true, |metadata| changed(&metadata) >= since))
            })
        })
    }

    fn writable_since(&self, tree: &Path) -> Option<(i64, i64)> {
        self.state.writable_mark(tree).symlink_metadata().ok().map(|mark| (mark.mtime(), mark.mtime_nsec()))
    }
}

fn changed(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// Reads up to `limit` bytes and one more, so that the caller can tell a file that is too large.
pub(crate) fn read_file(file: &Resolved, limit: usize) -> Result<Vec<u8>, PathProblem> {
    // Neither a link nor a FIFO that appeared since the path was resolved can steer or hang this.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = match openat2(CWD, &file.path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // As inside a run that root started, where a policy can still be checked. No run starts without the call.
        Err(Errno::NOSYS) => open(&file.path, flags | OFlags::NOFOLLOW, Mode::empty()),
        opened => opened,
    };
    let opened = File::from(opened.map_err(std::io::Error::from)?);
    if !opened.metadata()?.is_file() {
        return Err(PathProblem::NotAFile);
    }
    let mut bytes = Vec::new();
    opened.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
