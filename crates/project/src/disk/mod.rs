//! Reading trees that a run can write. No link is followed, no FIFO blocks, and depth is no obstacle.

mod clock;
mod content;
mod write;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(crate) use self::clock::{exact_clock, file_clock, hastened_file_clock};
pub(crate) use self::content::{copy_content, same_content};
pub use self::write::remove_tree;
pub(crate) use self::write::{Content, Placement, write_whole};
use crate::error::{At, Result};

/// Nothing is followed below a path of this many bytes.
pub(crate) const MAX_PATH: usize = 32 * 1024;
/// The longest path that the kernel takes in one call.
const KERNEL_PATH: usize = 4095;

/// Seconds and nanoseconds since the epoch.
pub(crate) type Time = (i64, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    File,
    Directory,
    Link,
    /// A FIFO, a socket or a device.
    Special,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stat {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub names: u32,
    pub owner: (u32, u32),
    pub born: Time,
    pub modified: Time,
    /// No run can set this back, and a rename sets it.
    pub changed: Time,
    /// How an overlay records a deletion.
    pub is_whiteout: bool,
}

#[derive(Debug)]
pub(crate) struct Listed {
    pub name: OsString,
    pub kind: Kind,
    pub inode: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disk {
    /// Changes nothing in order to read.
    Polite,
    /// Opens up, for the moment, whatever a run has closed with `chmod`.
    Insistent,
}

impl Disk {
    pub(crate) fn stat(self, path: &Path) -> Result<Option<Stat>> {
        unless_absent(
            self.open_entry(path, OFlags::PATH).and_then(|entry| stat_at(entry.as_fd(), "".as_ref())),
        )
        .at(path)
    }

    pub(crate) fn kind(self, path: &Path) -> Result<Option<Kind>> {
        Ok(self.stat(path)?.map(|stat| stat.kind))
    }

    /// `None` unless it is a regular file.
    pub(crate) fn open(self, path: &Path) -> Result<Option<File>> {
        let opened = self.open_entry(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY);
        let file = unless_absent(opened).at(path)?.map(File::from);
        Ok(file.filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file())))
    }

    /// `None` unless it is a regular file of at most `limit` bytes.
    pub(crate) fn read(self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.read_start(path, limit + 1)?.filter(|bytes| bytes.len() as u64 <= limit))
    }

    pub(crate) fn read_start(self, path: &Path, length: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.open(path)? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(1024);
        file.take(length).read_to_end(&mut bytes).at(path)?;
        Ok(Some(bytes))
    }

    pub(crate) fn link_target(self, path: &Path) -> Result<Option<PathBuf>> {
        match self.in_parent(path, |parent, name| fs::readlinkat(parent, name, Vec::new())) {
            Err(Errno::INVAL) => Ok(None),
            target => {
                Ok(unless_absent(target).at(path)?.map(|it| OsString::from_vec(it.into_bytes()).into()))
            }
        }
    }

    /// A file's content, or a link's target.
    pub(crate) fn bytes(self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        match self.link_target(path)? {
            Some(target) => Ok(Some(target.into_os_string().into_vec())),
            None => self.read(path, limit),
        }
    }

    /// Empty unless it is a directory.
    pub(crate) fn list(self, path: &Path) -> Result<Vec<Listed>> {
        let listed = self
            .open_entry(path, OFlags::RDONLY | OFlags::DIRECTORY)
            .and_then(|directory| list_open(directory.as_fd()));
        Ok(unless_absent(listed).at(path)?.unwrap_or_default())
    }

    /// Calls `work` with a short path that leads to this very entry, for calls that take no descriptor.
    pub(crate) fn by_short_path<T>(
        self,
        path: &Path,
        mut work: impl FnMut(&Path) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        self.in_parent(path, |parent, name| work(&descriptor_path(parent).join(name)))
    }

    pub(crate) fn attribute(self, path: &Path, name: &str) -> Option<Vec<u8>> {
        let mut value = [0; 256];
        let length = self.by_short_path(path, |entry| fs::lgetxattr(entry, name, &mut value[..])).ok()?;
        Some(value[..length].to_vec())
    }

    fn open_entry(self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::ACCESS | Errno::NAMETOOLONG | Errno::NOSYS) => {
                self.in_parent(path, |parent, name| fs::openat(parent, name, flags, Mode::empty()))
            }
            opened => opened,
        }
    }

    fn in_parent<T>(
        self,
        path: &Path,
        mut work: impl FnMut(BorrowedFd<'_>, &OsStr) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let (parent, name) = path.parent().zip(path.file_name()).unwrap_or((path, ".".as_ref()));
        let mut attempt = || work(open_directory(parent)?.as_fd(), name);
        match attempt() {
            Err(Errno::ACCESS) if self == Self::Insistent => {
                let closed = open_up(path);
                let outcome = attempt();
                for (entry, mode) in closed.iter().rev() {
                    fs::chmod(descriptor_path(entry.as_fd()), *mode)?;
                }
                outcome
            }
            outcome => outcome,
        }
    }
}

/// One call in place of three. It may follow a link on the way, so it is only for comparing.
pub(crate) fn glance(path: &Path) -> Option<Stat> {
    stat_at(CWD, path.as_os_str()).ok()
}

pub(crate) fn has_writer(file: &File) -> bool {
    // Where there are no leases, there may be one.
    caisson_sys::lease::has_writer(file.as_fd()).unwrap_or(true)
}

impl Stat {
    /// Inode numbers are used again at once, so the birth time is part of it.
    pub(crate) fn identity(&self) -> (u64, Time) {
        (self.inode, self.born)
    }

    pub(crate) fn is_own(&self) -> bool {
        self.owner.0 == rustix::process::geteuid().as_raw()
    }
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Directory,
            FileType::Symlink => Self::Link,
            _ => Self::Special,
        }
    }
}

fn stat_at(parent: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<Stat> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    let stat = fs::statx(parent, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let time = |stamp: fs::StatxTimestamp| (stamp.tv_sec, stamp.tv_nsec.into());
    let kind = FileType::from_raw_mode(stat.stx_mode.into());
    Ok(Stat {
        kind: kind.into(),
        mode: u32::from(stat.stx_mode) & 0o7777,
        size: stat.stx_size,
        inode: stat.stx_ino,
        names: stat.stx_nlink,
        owner: (stat.stx_uid, stat.stx_gid),
        born: time(stat.stx_btime),
        modified: time(stat.stx_mtime),
        changed: time(stat.stx_ctime),
        is_whiteout: kind == FileType::CharacterDevice
            && (stat.stx_rdev_major, stat.stx_rdev_minor) == (0, 0),
    })
}

fn list_open(directory: BorrowedFd<'_>) -> rustix::io::Result<Vec<Listed>> {
    let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
    let (mut entries, mut listed) = (RawDir::new(directory, &mut buffer), Vec::new());
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => None,
            FileType::Unknown => unless_absent(stat_at(directory, name))?.map(|stat| stat.kind),
            kind => Some(kind.into()),
        };
        listed.extend(kind.map(|kind| Listed { name: name.to_owned(), kind, inode: entry.ino() }));
    }
    Ok(listed)
}

fn open_directory(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let (mut rest, mut reached) = (path.as_os_str().as_bytes(), None::<OwnedFd>);
    loop {
        let cut = rest.get(..=KERNEL_PATH).and_then(|most| most.iter().rposition(|byte| *byte == b'/'));
        let (piece, from) = (&rest[..cut.unwrap_or(rest.len())], reached.as_ref().map_or(CWD, AsFd::as_fd));
        let opened = match fs::openat2(from, piece, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            // As inside a run that root started.
            Err(Errno::NOSYS) => {
                return path.iter().try_fold(fs::open("/", flags, Mode::empty())?, |parent, name| {
                    fs::openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty())
                });
            }
            opened => opened?,
        };
        let Some(cut) = cut else { return Ok(opened) };
        (rest, reached) = (&rest[cut + 1..], Some(opened));
    }
}

/// Gives the user their own rights back on the way to `path`, and returns the modes that were there.
fn open_up(path: &Path) -> Vec<(OwnedFd, Mode)> {
    let (mut closed, mut parent) = (Vec::new(), None::<OwnedFd>);
    for name in path {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(entry) = fs::openat(parent.as_ref().map_or(CWD, AsFd::as_fd), name, flags, Mode::empty())
        else {
            break;
        };
        let Ok(stat) = stat_at(entry.as_fd(), "".as_ref()) else { break };
        let wanted = stat.mode | if stat.kind == Kind::Directory { 0o700 } else { 0o400 };
        if wanted != stat.mode
            && stat.is_own()
            && let Ok(kept) = entry.try_clone()
            && fs::chmod(descriptor_path(entry.as_fd()), wanted.into()).is_ok()
        {
            closed.push((kept, stat.mode.into()));
        }
        parent = Some(entry);
    }
    closed
}

fn descriptor_path(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// A link on the way counts as nothing being there.
fn unless_absent<T>(outcome: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO | Errno::NAMETOOLONG) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
