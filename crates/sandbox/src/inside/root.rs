//! The new root: an empty file system, the plan's mounts on it, and the switch to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use caisson_sys::mount::restrict;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, chmodat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MountPropagationFlags, MoveMountFlags, UnmountFlags,
    fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount_change, move_mount, unmount,
};
use rustix::process::{chdir, fchdir, pivot_root, umask};

use super::sources::clone_tree;
use super::targets::{self, Maker, Shape, is_directory};
use crate::failure::During;
use crate::{Failure, Kind, Mount, Step};

const INERT: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
const SEALED: Attr = INERT.union(Attr::MOUNT_ATTR_RDONLY);
const NO_PROGRAMS: Attr = INERT.union(Attr::MOUNT_ATTR_NOEXEC);

#[derive(Debug)]
pub(super) struct Root {
    mount: OwnedFd,
    maker: Maker,
    users_umask: Mode,
}

impl Root {
    pub(super) fn create() -> Result<Self, Failure> {
        let create = || -> io::Result<OwnedFd> {
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            let mount = new_file_system("tmpfs", &[("mode", "755")], INERT)?;
            // On top of the old root, so no directory of the host is needed as a mount point.
            move_mount(&mount, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            Ok(mount)
        };
        Ok(Self {
            mount: create().during(Step::NewRoot)?,
            maker: Maker::default(),
            users_umask: umask(0o022.into()),
        })
    }

    /// `source` is the opened tree of a bind.
    pub(super) fn add(&self, mount: &Mount, source: Option<OwnedFd>) -> Result<(), Failure> {
        self.try_add(mount, source).map_err(|error| {
            let step = if mount.kind == Kind::Proc {
                Step::Proc
            } else {
                Step::Mount(mount.path.display().to_string())
            };
            Failure::new(step, error)
        })
    }

    fn try_add(&self, mount: &Mount, source: Option<OwnedFd>) -> io::Result<()> {
        let (root, path) = (self.mount.as_fd(), mount.path.as_path());
        let copy_of = |path: &Path, flags| clone_tree(targets::find(root, path)?.as_fd(), flags);
        let tree = match &mount.kind {
            Kind::Link { target } => return self.maker.make(root, path, Shape::Link(target)).map(drop),
            Kind::File { content } => return self.maker.write_new(root, path, &content[..]),
            Kind::TrustBundle { system: Some(system) } => {
                return self.maker.write_new(root, path, File::open(system)?);
            }
            Kind::TrustBundle { system: None } => return self.maker.write_new(root, path, io::empty()),
            Kind::Bind { .. } => source.ok_or(Errno::BADF)?,
            Kind::Temporary { mode } => new_file_system("tmpfs", &[("mode", &format!("{mode:o}"))], INERT)?,
            Kind::Proc => like_the_hosts("proc", NO_PROGRAMS)?,
            Kind::Sys => match like_the_hosts("sysfs", NO_PROGRAMS | SEALED) {
                // Where the host's /sys is partly masked there can be no new one. None shows less still.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    new_file_system("tmpfs", &[], SEALED)?
                }
                sysfs => sysfs?,
            },
            Kind::Terminals => {
                let flags = Attr::MOUNT_ATTR_NOSUID | Attr::MOUNT_ATTR_NOEXEC;
                new_file_system("devpts", &[("ptmxmode", "666"), ("mode", "620")], flags)?
            }
            Kind::Alias { of } => copy_of(of, SEALED)?,
            Kind::Pin => copy_of(path, INERT)?,
            Kind::Seal => copy_of(path, SEALED)?,
            Kind::Hide => match targets::find(root, path) {
                // What init cannot reach, the command cannot: it has less right to everything.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
                hidden => copy_of(self.make_blank(is_directory(hidden?.as_fd())?)?, SEALED)?,
            },
        };
        let target = if mount.on_private {
            self.maker.make(
                root,
                path,
                if is_directory(tree.as_fd())? { Shape::Directory } else { Shape::File },
            )?
        } else {
            targets::find(root, path)?
        };
        attach(tree.as_fd(), target.as_fd())
    }

    /// An empty entry that nobody may open, to hide something under.
    fn make_blank(&self, directory: bool) -> io::Result<&'static Path> {
        let (name, shape) = if directory {
            (".caisson/hidden-directory", Shape::Directory)
        } else {
            (".caisson/hidden-file", Shape::File)
        };
        self.maker.make(self.mount.as_fd(), &Path::new("/").join(name), shape)?;
        chmodat(&self.mount, name, Mode::empty(), AtFlags::empty())?;
        Ok(Path::new(name))
    }

    pub(super) fn append(&self, file: &Mount, content: &[u8]) -> Result<(), Failure> {
        targets::open(self.mount.as_fd(), &file.path, OFlags::WRONLY | OFlags::APPEND)
            .and_then(|opened| File::from(opened).write_all(content))
            .during(Step::Mount(file.path.display().to_string()))
    }

    /// Makes this the root, read-only itself, and lets go of the host's.
    pub(super) fn enter(self) -> Result<(), Failure> {
        let enter = || -> io::Result<()> {
            restrict(self.mount.as_fd(), SEALED)?;
            fchdir(&self.mount)?;
            // This stacks the old root on top of the new one, from where it can be detached.
            pivot_root(".", ".")?;
            unmount(".", UnmountFlags::DETACH)?;
            Ok(chdir("/")?)
        };
        umask(self.users_umask);
        enter().during(Step::PivotRoot)
    }
}

/// The kernel allows a new proc or sysfs only with the access-time flags of the host's, which on
/// WSL2 are not the default.
fn like_the_hosts(kind: &str, flags: Attr) -> io::Result<OwnedFd> {
    let with = |times| new_file_system(kind, &[], flags | times);
    let others = [Attr::MOUNT_ATTR_NOATIME, Attr::MOUNT_ATTR_STRICTATIME];
    with(Attr::MOUNT_ATTR_RELATIME)
        .or_else(|error| others.into_iter().find_map(|times| with(times).ok()).ok_or(error))
}

fn new_file_system(kind: &str, options: &[(&str, &str)], flags: Attr) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn attach(tree: BorrowedFd<'_>, target: BorrowedFd<'_>) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, "", target, "", by_descriptor)?)
}
