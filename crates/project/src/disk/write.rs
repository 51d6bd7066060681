//! Changing trees that a run can write. Each entry appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::{Disk, Kind, Stat, Time, copy_content, descriptor_path, errno, unless_absent};
use crate::error::{At, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Content<'a> {
    Bytes(&'a [u8]),
    CopyOf(&'a File),
    /// The same file under one more name, or a copy where that cannot be.
    Same(&'a File),
    Link(&'a Path),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement<'a> {
    /// The name that the entry has for a moment, on its way over an old one. It must be free.
    pub draft: &'a OsStr,
    pub replaces: bool,
    pub mode: u32,
    /// Only root can give it, and only root needs to.
    pub owner: Option<(u32, u32)>,
    /// Now, unless it is given.
    pub modified: Option<Time>,
}

impl Disk {
    pub(crate) fn place(self, path: &Path, content: Content<'_>, how: Placement<'_>) -> Result<()> {
        self.in_parent(path, |parent, name| {
            create(parent, if how.replaces { how.draft } else { name }, content, how)?;
            if !how.replaces {
                return Ok(());
            }
            fs::renameat(parent, how.draft, parent, name).inspect_err(|_| {
                let _ = fs::unlinkat(parent, how.draft, AtFlags::empty());
            })
        })
        .at(path)
    }

    /// Puts a new file, with the mode and owner of `like`, in the place of whatever is at `path`.
    pub(crate) fn rewrite(self, path: &Path, like: Stat, content: &[u8]) -> Result<()> {
        // A run must not be able to take the name first.
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty()).at(path)?;
        let (draft, owner) = (
            format!(".caisson-{}", hex::encode(random)),
            rustix::process::geteuid().is_root().then_some(like.owner),
        );
        let how = Placement {
            draft: draft.as_ref(),
            replaces: true,
            mode: like.mode & 0o777,
            owner,
            modified: None,
        };
        self.place(path, Content::Bytes(content), how)
    }

    pub(crate) fn make_directory(self, path: &Path, mode: u32, owner: Option<(u32, u32)>) -> Result<()> {
        self.in_parent(path, |parent, name| {
            match fs::mkdirat(parent, name, mode.into()) {
                Err(Errno::EXIST) => {}
                made => made.and_then(|()| give(parent, name, owner))?,
            }
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let directory = fs::openat(parent, name, flags, Mode::empty())?;
            // A directory that is shared with a group passes that on.
            let inherited = fs::fstat(&directory)?.st_mode & 0o2000;
            fs::chmod(descriptor_path(directory.as_fd()), (mode | inherited).into())
        })
        .at(path)
    }

    /// Removes a file, a link or an empty directory, if it is there.
    pub(crate) fn remove(self, path: &Path) -> Result<()> {
        let removed =
            self.in_parent(path, |parent, name| match fs::unlinkat(parent, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => fs::unlinkat(parent, name, AtFlags::REMOVEDIR),
                removed => removed,
            });
        unless_absent(removed).map(drop).at(path)
    }

    /// `to` is in a directory that only Caisson writes, and nothing is there.
    pub(crate) fn rename(self, from: &Path, to: &Path) -> Result<()> {
        self.in_parent(from, |parent, name| fs::renameat(parent, name, CWD, to)).at(from)
    }

    /// Gives an entry another name in its own directory.
    pub(crate) fn rename_in_place(self, path: &Path, new_name: &OsStr, replaces: bool) -> Result<()> {
        let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        self.in_parent(path, |parent, name| fs::renameat_with(parent, name, parent, new_name, flags)).at(path)
    }
}

fn create(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    content: Content<'_>,
    how: Placement<'_>,
) -> rustix::io::Result<()> {
    let name_it =
        |file: &File| fs::linkat(CWD, descriptor_path(file.as_fd()), parent, name, AtFlags::SYMLINK_FOLLOW);
    let fill = |mut file: &File| {
        match content {
            Content::Bytes(bytes) => file.write_all(bytes),
            Content::CopyOf(source) | Content::Same(source) => copy_content(source, file),
            Content::Link(_) => Ok(()),
        }
        .map_err(|error| errno(&error))?;
        if let Some((user, group)) = how.owner {
            fs::fchown(file, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))?;
        }
        fs::fchmod(file, how.mode.into())?;
        how.modified.map_or(Ok(()), |time| set_modified(file, time))
    };
    match content {
        Content::Link(target) => {
            return fs::symlinkat(target, parent, name).and_then(|()| give(parent, name, how.owner));
        }
        Content::Same(source) if name_it(source).is_ok() => {
            return set_modified(source, how.modified.unwrap_or((0, fs::UTIME_NOW))).or(Ok(()));
        }
        _ => {}
    }
    let open = |name: &OsStr, flags| {
        fs::openat(parent, name, flags | OFlags::WRONLY | OFlags::CLOEXEC, 0o600.into())
    };
    match open(".".as_ref(), OFlags::TMPFILE).map(File::from) {
        Ok(nameless) => fill(&nameless).and_then(|()| name_it(&nameless)),
        // This file system has no nameless files, so the draft is in sight while it is written.
        Err(Errno::OPNOTSUPP) => {
            let draft = File::from(open(how.draft, OFlags::CREATE | OFlags::EXCL)?);
            let made = fill(&draft).and_then(|()| match name == how.draft {
                true => Ok(()),
                false => fs::renameat(parent, how.draft, parent, name),
            });
            made.inspect_err(|_| {
                let _ = fs::unlinkat(parent, how.draft, AtFlags::empty());
            })
        }
        Err(error) => Err(error),
    }
}

fn set_modified(file: &File, (tv_sec, tv_nsec): Time) -> rustix::io::Result<()> {
    let last_access = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT };
    fs::futimens(file, &Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } })
}

fn give(parent: BorrowedFd<'_>, name: &OsStr, owner: Option<(u32, u32)>) -> rustix::io::Result<()> {
    owner.map_or(Ok(()), |(user, group)| {
        fs::chownat(
            parent,
            name,
            Some(Uid::from_raw(user)),
            Some(Gid::from_raw(group)),
            AtFlags::SYMLINK_NOFOLLOW,
        )
    })
}

/// Writes one of Caisson's own files, so that a reader finds all of it or none.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension(format!("{}.draft", rustix::thread::gettid().as_raw_pid()));
    let written = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, path));
    written.inspect_err(|_| drop(std::fs::remove_file(&draft))).at(path)
}

/// Removes a directory of Caisson's own, and all that a run left in it. Directories are moved to the top
/// before they are emptied, so that depth costs nothing.
pub fn remove_tree(top: &Path) -> Result<()> {
    let disk = Disk::Insistent;
    if disk.stat(top)?.is_some_and(|stat| stat.kind == Kind::Directory && stat.mode & 0o700 != 0o700) {
        disk.make_directory(top, 0o700, None)?;
    }
    let (mut waiting, mut moved) = (vec![top.to_owned()], 0u64);
    while let Some(directory) = waiting.pop() {
        for entry in disk.list(&directory)? {
            let path = directory.join(&entry.name);
            if entry.kind != Kind::Directory {
                disk.remove(&path)?;
            } else if directory == top {
                waiting.push(path);
            } else {
                let free = loop {
                    moved += 1;
                    let place = top.join(format!(".{moved}"));
                    if disk.stat(&place)?.is_none() {
                        break place;
                    }
                };
                disk.rename(&path, &free)?;
                waiting.push(free);
            }
        }
        if directory != top {
            disk.remove(&directory)?;
        }
    }
    disk.remove(top)
}
