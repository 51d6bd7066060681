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
use crate::channel::{Channel, MAX_DESCRIPTORS};
use crate::failure::During;
use crate::{Access, Failure, Identity, Kind, Mount, Owner, Step};

/// The trees of each of the plan's mounts.
#[derive(Debug)]
pub(super) struct Sources(Vec<Vec<OwnedFd>>);

struct Source<'a> {
    path: &'a Path,
    access: Access,
    owner: Option<Owner>,
    /// Unmapped, a tree that is only read still shows what everybody may read: less, never more.
    needs_mapping: bool,
}

fn sources_of(mount: &Mount) -> Vec<Source<'_>> {
    let source = |path, access, owner, needs_mapping| Source { path, access, owner, needs_mapping };
    match &mount.kind {
        Kind::Bind { source: path, access, owner } => {
            vec![source(path, *access, *owner, *access == Access::Write)]
        }
        Kind::Overlay { owner, stage, stage_owner } => {
            vec![
                source(&mount.path, Access::Read, *owner, true),
                source(stage, Access::Write, *stage_owner, true),
            ]
        }
        _ => Vec::new(),
    }
}

impl Sources {
    pub(super) fn open(mounts: &[Mount]) -> Result<Self, Failure> {
        let open = |Source { path, access, .. }| {
            open_source(path, access).during(Step::Mount(path.display().to_string()))
        };
        let open_all = |mount| sources_of(mount).into_iter().map(open).collect();
        mounts.iter().map(open_all).collect::<Result<_, _>>().map(Self)
    }

    /// Also makes the files of each tree's owner appear as the run's.
    pub(super) fn open_as_root(mounts: &[Mount], mappings: &mut Mappings<'_>) -> Result<Self, Failure> {
        let sources = Self::open(mounts).map_err(|failure| match failure.errno {
            Some(libc::EPERM) => Failure { step: Step::LeaveRoot, ..failure },
            _ => failure,
        })?;
        for (source, tree) in mounts.iter().flat_map(sources_of).zip(sources.0.iter().flatten()) {
            if let Some(owner) = source.owner {
                let mapped = map_tree(tree.as_fd(), mappings.of(owner)?);
                if source.needs_mapping {
                    mapped.during(Step::MapOwners(source.path.display().to_string()))?;
                }
            }
        }
        Ok(sources)
    }

    /// In root's launcher: answers [`obtain`](Self::obtain), once for the foundation and once for the rest.
    pub(super) fn serve(init: &Channel, mut mappings: Mappings<'_>) -> Result<(), Failure> {
        for _ in 0..2 {
            let (mounts, _) = init.receive::<Vec<Mount>>().during(Step::Communicate)?;
            Self::open_as_root(&mounts, &mut mappings)?.send(init).during(Step::Communicate)?;
        }
        Ok(())
    }

    /// In init, which cannot open root's paths itself.
    pub(super) fn obtain(mounts: &[Mount], identity: Identity, launcher: &Channel) -> Result<Self, Failure> {
        if identity.stand_in.is_none() {
            return Self::open(mounts);
        }
        launcher.send(&mounts, &[]).and_then(|()| Self::receive(mounts, launcher)).during(Step::Communicate)
    }

    fn send(self, init: &Channel) -> io::Result<()> {
        let trees: Vec<_> = self.0.iter().flatten().map(AsFd::as_fd).collect();
        trees.chunks(MAX_DESCRIPTORS).try_for_each(|some| init.send(&(), some))
    }

    fn receive(mounts: &[Mount], launcher: &Channel) -> io::Result<Self> {
        let mut received = Vec::new().into_iter();
        let mut next = || {
            if received.len() == 0 {
                received = launcher.receive::<()>()?.1.into_iter();
            }
            received.next().ok_or_else(|| io::Error::from(rustix::io::Errno::BADF))
        };
        let trees_of = |mount| sources_of(mount).iter().map(|_| next()).collect();
        mounts.iter().map(trees_of).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn into_trees(self) -> impl Iterator<Item = Vec<OwnedFd>> {
        self.0.into_iter()
    }
}

/// For each owner, the user namespace that makes their files the stand-in's.
#[derive(Debug)]
pub(super) struct Mappings<'a> {
    process: &'a SingleThreaded,
    stand_in: Owner,
    made: BTreeMap<Owner, OwnedFd>,
}

impl<'a> Mappings<'a> {
    /// Makes root's own at once, while there is no plan to work on.
    pub(super) fn new(process: &'a SingleThreaded, stand_in: Owner) -> Result<Self, Failure> {
        let mut mappings = Self { process, stand_in, made: BTreeMap::new() };
        mappings.of(Owner { uid: 0, gid: 0 })?;
        Ok(mappings)
    }

    fn of(&mut self, owner: Owner) -> Result<BorrowedFd<'_>, Failure> {
        let namespace: &OwnedFd = match self.made.entry(owner) {
            Entry::Occupied(made) => made.into_mut(),
            Entry::Vacant(missing) => {
                missing.insert(owner_mapping(self.process, owner, self.stand_in).during(Step::LeaveRoot)?)
            }
        };
        Ok(namespace.as_fd())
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
        Access::Read | Access::Socket => Attr::MOUNT_ATTR_RDONLY | Attr::MOUNT_ATTR_NODEV,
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
