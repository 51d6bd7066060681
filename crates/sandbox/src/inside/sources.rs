//! The host's paths that a plan binds, each opened as a detached mount with its final flags.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use caisson_sys::mount::{map_owners, restrict_tree};
use caisson_sys::process::SingleThreaded;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MountAttrFlags as Attr, OpenTreeFlags, open_tree};

use super::identity::owner_mapping;
use crate::failure::During;
use crate::{Access, Failure, Kind, Mount, Owner, Plan, Step};

/// One entry for each of the plan's mounts.
#[derive(Debug)]
pub(super) struct Sources(Vec<Option<OwnedFd>>);

impl Sources {
    pub(super) fn open(plan: &Plan) -> Result<Self, Failure> {
        let open = |mount: &Mount| match &mount.kind {
            Kind::Bind { source, access, .. } => {
                open_source(source, *access).map(Some).during(Step::Mount(source.display().to_string()))
            }
            _ => Ok(None),
        };
        plan.mounts.iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    /// Also makes the files of each bind's owner appear as `stand_in`'s.
    pub(super) fn open_as_root(
        process: &SingleThreaded,
        plan: &Plan,
        stand_in: Owner,
    ) -> Result<Self, Failure> {
        // First, so that a root without the right to do this hears that, and not that a mount failed.
        let mut mappings = BTreeMap::new();
        for mount in &plan.mounts {
            if let Kind::Bind { owner: Some(owner), .. } = mount.kind
                && let Entry::Vacant(entry) = mappings.entry(owner)
            {
                entry.insert(owner_mapping(process, owner, stand_in).during(Step::LeaveRoot)?);
            }
        }
        let sources = Self::open(plan).map_err(|failure| match failure.errno {
            Some(libc::EPERM) => Failure { step: Step::LeaveRoot, ..failure },
            _ => failure,
        })?;
        for (mount, tree) in plan.mounts.iter().zip(&sources.0) {
            if let (Kind::Bind { source, access, owner: Some(owner) }, Some(tree)) = (&mount.kind, tree)
                && let Some(mapping) = mappings.get(owner)
            {
                let mapped = map_tree(tree.as_fd(), mapping.as_fd());
                // Unmapped, a read-only tree still shows what everybody may read: less, never more.
                if *access == Access::Write {
                    mapped.during(Step::MapOwners(source.display().to_string()))?;
                }
            }
        }
        Ok(sources)
    }

    pub(super) fn into_trees(self) -> impl Iterator<Item = Option<OwnedFd>> {
        self.0.into_iter()
    }
}

/// Maps all of a tree, or its top mount alone if one below it cannot be mapped.
pub(super) fn map_tree(tree: BorrowedFd<'_>, mapping: BorrowedFd<'_>) -> io::Result<()> {
    map_owners(tree, mapping, true).or_else(|_| map_owners(tree, mapping, false))
}

pub(super) fn open_source(path: &Path, access: Access) -> io::Result<OwnedFd> {
    // The plan's paths have no links. One that is there now was put there since, by another run.
    let place = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let flags = match access {
        Access::Read => Attr::MOUNT_ATTR_RDONLY | Attr::MOUNT_ATTR_NODEV,
        Access::Write => Attr::MOUNT_ATTR_NODEV,
        // A device can be written through a read-only mount, but its mode cannot be changed.
        Access::Device => Attr::MOUNT_ATTR_RDONLY,
    };
    clone_tree(place.as_fd(), flags | Attr::MOUNT_ATTR_NOSUID)
}

/// A detached copy of what is at `place`, with the mounts below it, and `flags` on all of them.
pub(super) fn clone_tree(place: BorrowedFd<'_>, flags: Attr) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(place, "", how)?;
    restrict_tree(tree.as_fd(), flags)?;
    Ok(tree)
}
