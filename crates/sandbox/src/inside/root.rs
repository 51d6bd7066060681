//! The new root: an empty file system, the plan's mounts on it, and the switch to it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use caisson_sys::mount::restrict;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, chmodat, mkdirat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount_change, move_mount, open_tree,
    unmount,
};
use rustix::process::{fchdir, pivot_root, umask};

use super::overlay;
use super::sources::clone_tree;
use super::targets::{self, Maker, Shape, is_directory};
use crate::failure::During;
use crate::{Failure, Kind, Mount, Step};

const INERT: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
const SEALED: Attr = INERT.union(Attr::MOUNT_ATTR_RDONLY);
const NO_PROGRAMS: Attr = INERT.union(Attr::MOUNT_ATTR_NOEXEC);

/// Empty entries that nobody may open, to hide something under.
const BLANK_FILE: &str = "/.caisson/hidden-file";
const BLANK_DIRECTORY: &str = "/.caisson/hidden-directory";
/// Below a directory that nobody may enter.
const PINS: &str = "/.caisson/closed/pins";
const SCRATCH: &str = "/.caisson/closed/scratch";
/// Those of `/tmp`, `/var/tmp`, `/dev/shm` and `/run`.
const SPARE_MODES: [u32; 4] = [0o1777, 0o1777, 0o1777, 0o755];
/// An empty file takes the kernel's memory too, so there is one for each of these.
const BYTES_A_FILE: u64 = 1024;

#[derive(Debug)]
pub(super) struct Root {
    mount: OwnedFd,
    maker: Maker,
    users_umask: Mode,
    /// Closing a detached mount is slow, so these stay until the end.
    apart: std::cell::RefCell<Vec<OwnedFd>>,
    /// File systems that were made before there was a plan. Those that it has no use for stay too.
    spares: std::cell::RefCell<Vec<(Kind, OwnedFd)>>,
    /// The file system that every temporary one is a directory of, and how many there are.
    scratch: Option<(OwnedFd, std::cell::Cell<u32>)>,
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
        let mount = create().during(Step::NewRoot)?;
        let root = Self {
            mount,
            maker: Maker::default(),
            apart: Default::default(),
            spares: Default::default(),
            users_umask: umask(0o022.into()),
            scratch: None,
        };
        root.make_fittings().during(Step::NewRoot)?;
        Ok(root)
    }

    /// The root of a run that has started, to a process that has joined its namespaces.
    pub(super) fn current() -> Result<Self, Failure> {
        let mount = File::open("/").during(Step::NewRoot)?.into();
        Ok(Self {
            mount,
            maker: Maker::default(),
            apart: Default::default(),
            spares: Default::default(),
            users_umask: Mode::empty(),
            scratch: None,
        })
    }

    /// What guards are made of. The root is read-only by the time that a later one needs them.
    fn make_fittings(&self) -> io::Result<()> {
        let inside = |path: &'static str| path.trim_start_matches('/');
        let closed = inside(PINS).rsplit_once('/').unwrap_or_default().0;
        self.maker.make(self.mount.as_fd(), Path::new(BLANK_FILE), Shape::File)?;
        chmodat(&self.mount, inside(BLANK_FILE), Mode::empty(), AtFlags::empty())?;
        for directory in [inside(BLANK_DIRECTORY), closed, inside(PINS)] {
            mkdirat(&self.mount, directory, Mode::empty())?;
        }
        let pins = new_file_system("tmpfs", &[], INERT)?;
        attach(pins.as_fd(), targets::find(self.mount.as_fd(), Path::new(PINS))?.as_fd())
    }

    /// Makes what nearly every plan has. One that fails now is tried again, and explained, when it is needed.
    /// Call it in the run's network namespace, whose interfaces its sysfs will show.
    pub(super) fn make_spares(&self) {
        let temporary = SPARE_MODES.map(|mode| Kind::Temporary { mode });
        let kinds = [Kind::Proc, Kind::Terminals, Kind::Sys].into_iter().chain(temporary);
        self.spares.replace(kinds.filter_map(|kind| fresh(&kind).ok().map(|it| (kind, it))).collect());
    }

    fn spare_or_fresh(&self, kind: &Kind) -> io::Result<OwnedFd> {
        let spare = self.spares.borrow_mut().extract_if(.., |(made, _)| made == kind).next();
        spare.map_or_else(|| fresh(kind), |(_, spare)| Ok(spare))
    }

    /// From now on, the temporary file systems have this many bytes between them. Returns the one that they are.
    pub(super) fn share_scratch(&mut self, bytes: u64) -> Result<OwnedFd, Failure> {
        let mut share = || {
            let [size, files] = [bytes, bytes / BYTES_A_FILE].map(|it| it.to_string());
            let scratch = new_file_system("tmpfs", &[("size", &size), ("nr_inodes", &files)], INERT)?;
            mkdirat(&self.mount, &SCRATCH[1..], Mode::empty())?;
            attach(scratch.as_fd(), targets::find(self.mount.as_fd(), SCRATCH.as_ref())?.as_fd())?;
            self.scratch.insert((scratch, 0.into())).0.try_clone()
        };
        share().during(Step::NewRoot)
    }

    fn temporary(&self, mode: u32) -> io::Result<OwnedFd> {
        let Some((scratch, count)) = &self.scratch else {
            return self.spare_or_fresh(&Kind::Temporary { mode });
        };
        let name = count.replace(count.get() + 1).to_string();
        mkdirat(scratch, &name, Mode::empty())?;
        chmodat(scratch, &name, mode.into(), AtFlags::empty())?;
        clone_tree(targets::find(scratch.as_fd(), name.as_ref())?.as_fd(), INERT)
    }

    /// `sources` are the opened trees of the host that it is made of.
    pub(super) fn add(&self, mount: &Mount, sources: Vec<OwnedFd>) -> Result<(), Failure> {
        let path = || mount.path.display().to_string();
        self.try_add(mount, sources).map_err(|error| match mount.kind {
            Kind::Proc => Failure::new(Step::Proc, error),
            Kind::Overlay { .. } => Failure::new(Step::Overlay(path()), error),
            _ => Failure::new(Step::Mount(path()), error),
        })
    }

    fn try_add(&self, mount: &Mount, mut sources: Vec<OwnedFd>) -> io::Result<()> {
        let (root, path) = (self.mount.as_fd(), mount.path.as_path());
        let copy_of = |path: &Path, flags| clone_tree(targets::find(root, path)?.as_fd(), flags);
        let tree = match &mount.kind {
            Kind::Link { target } => return self.maker.make(root, path, Shape::Link(target)).map(drop),
            Kind::File { content } => return self.maker.write_new(root, path, &content[..]),
            Kind::Late => return self.maker.write_new(root, path, io::empty()),
            Kind::Placeholder { content } => return self.maker.write_over(root, path, content),
            Kind::Gone => return self.maker.remove(root, path),
            Kind::Bind { .. } => sources.pop().ok_or(Errno::BADF)?,
            Kind::Overlay { .. } => {
                overlay::create(root, &self.maker, sources.try_into().map_err(|_| Errno::BADF)?, INERT)?
            }
            Kind::Temporary { mode } => self.temporary(*mode)?,
            Kind::Proc | Kind::Sys | Kind::Terminals => self.spare_or_fresh(&mount.kind)?,
            Kind::Alias { of } => copy_of(of, SEALED)?,
            Kind::Pin => match copy_of(path, INERT)? {
                copy if is_directory(copy.as_fd())? => return self.pin(copy.as_fd()),
                copy => copy,
            },
            Kind::Fence => copy_of(path, INERT)?,
            Kind::Seal => copy_of(path, SEALED)?,
            Kind::Hide => match targets::find(root, path) {
                // What init cannot reach, the command cannot: it has less right to everything.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
                hidden => {
                    let blank = if is_directory(hidden?.as_fd())? { BLANK_DIRECTORY } else { BLANK_FILE };
                    copy_of(Path::new(blank), SEALED)?
                }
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

    /// The kernel refuses to rename or remove a directory that is a mount point anywhere in the
    /// namespace. So the mount goes on a copy that is out of sight, and renames across the directory
    /// itself, which a mount on it would fail with EXDEV, still work.
    fn pin(&self, copy: BorrowedFd<'_>) -> io::Result<()> {
        let root = self.mount.as_fd();
        // Each has a place of its own: when the host removes a directory, all that is mounted on it goes too.
        let (pins, inode) = (targets::find(root, Path::new(PINS))?, rustix::fs::fstat(copy)?.st_ino);
        let mut names = (0..).map(|number| format!("{inode}-{number}"));
        let name = names.find_map(|name| match mkdirat(&pins, &name, Mode::empty()) {
            Err(Errno::EXIST) => None,
            made => Some(made.map(|()| name)),
        });
        attach(copy, targets::find(pins.as_fd(), name.ok_or(Errno::EXIST)??.as_ref())?.as_fd())?;
        let lid = clone_tree(targets::find(root, Path::new(BLANK_DIRECTORY))?.as_fd(), SEALED)?;
        attach(lid.as_fd(), copy)
    }

    /// Opens it through a mount of its own, since one with a file open for writing cannot be made read-only.
    pub(super) fn add_late(&self, file: &Mount) -> Result<OwnedFd, Failure> {
        let open = || {
            self.try_add(file, Vec::new())?;
            let (directory, name) = file.path.parent().zip(file.path.file_name()).ok_or(Errno::INVAL)?;
            let how = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC
                | OpenTreeFlags::AT_EMPTY_PATH;
            let apart = open_tree(targets::find(self.mount.as_fd(), directory)?, "", how)?;
            let opened = targets::open(apart.as_fd(), name.as_ref(), OFlags::WRONLY);
            self.apart.borrow_mut().push(apart);
            opened
        };
        open().during(Step::Mount(file.path.display().to_string()))
    }

    /// Makes this the root, read-only itself, and lets go of the host's.
    pub(super) fn enter(self) -> Result<(), Failure> {
        self.pivot().and_then(|()| detach_hosts())
    }

    /// The first half of [`enter`](Self::enter). It leaves the host's root on top of this one.
    pub(super) fn pivot(self) -> Result<(), Failure> {
        let pivot = || -> io::Result<()> {
            restrict(self.mount.as_fd(), SEALED)?;
            fchdir(&self.mount)?;
            Ok(pivot_root(".", ".")?)
        };
        umask(self.users_umask);
        std::mem::forget((self.apart.take(), self.spares.take()));
        pivot().during(Step::PivotRoot)
    }
}

/// For a process whose directory is the root. The kernel sleeps for most of a millisecond in this.
pub(super) fn detach_hosts() -> Result<(), Failure> {
    unmount(".", UnmountFlags::DETACH).during(Step::PivotRoot)
}

fn fresh(kind: &Kind) -> io::Result<OwnedFd> {
    Ok(match kind {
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
        _ => return Err(Errno::INVAL.into()),
    })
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
    // By this name `caisson audit` tells a run's own memory from the host's.
    for (key, value) in [("source", if kind == "tmpfs" { "caisson" } else { kind })].iter().chain(options) {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

pub(super) fn attach(tree: BorrowedFd<'_>, target: BorrowedFd<'_>) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, "", target, "", by_descriptor)?)
}
