//! One path's part of an apply. It can be taken in either direction, and again after a crash.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::Nature;
use super::record::{MAX_DIGESTED, Print, are_alike};
use crate::Memory;
use crate::disk::{Content, Disk, Kind, Placement, Stat};
use crate::error::{At, Conflict, Error, Result};
use crate::git::index;
use crate::memory::Note;
use crate::text::escaped;

const DISK: Disk = Disk::Insistent;
const LOCK_ATTEMPTS: usize = 50;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Step {
    #[serde(with = "escaped")]
    pub path: PathBuf,
    pub old: Option<Version>,
    pub new: Option<Version>,
    pub nature: Nature,
    /// A live run would take it for planted, unless it is told.
    pub is_protected: bool,
    pub owner: (u32, u32),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Version {
    pub print: Print,
    /// Where its content is, or will be, below the directory of changes.
    #[serde(with = "escaped")]
    pub source: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    Back,
}

/// What every step of one apply or undo shares.
#[derive(Debug)]
pub(super) struct Course<'a> {
    pub direction: Direction,
    pub store: &'a Path,
    pub memory: &'a Memory,
    pub draft: OsString,
    /// The user has given up what is in the way at and below these.
    pub overwrite: &'a [PathBuf],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Due,
    Done,
    Neither,
}

impl Step {
    pub(super) fn ends(&self, direction: Direction) -> (Option<&Version>, Option<&Version>) {
        match direction {
            Direction::Forward => (self.old.as_ref(), self.new.as_ref()),
            Direction::Back => (self.new.as_ref(), self.old.as_ref()),
        }
    }

    pub(super) fn state(&self, course: &Course<'_>) -> Result<State> {
        let (now, (from, to)) = (DISK.stat(&self.path)?, self.ends(course.direction));
        if self.nature == Nature::Object && (course.direction == Direction::Back || now.is_some()) {
            return Ok(State::Done);
        }
        let is_new = |version: Option<&Version>| {
            version.zip(self.new.as_ref()).is_some_and(|(one, new)| std::ptr::eq(one, new))
        };
        let is_at = |version: Option<&Version>| -> Result<bool> {
            let (Some(Version { print, source }), Some(now)) = (version, now) else {
                return Ok(version.is_none() && now.is_none());
            };
            let source = course.store.join(source);
            let says_the_same = |length| {
                index::digest(DISK, &self.path, length)
                    .is_some_and(|it| Some(it) == index::digest(DISK, &source, length))
            };
            Ok(match (print.kind, self.nature) {
                (Kind::Directory, _) => now.kind == Kind::Directory,
                (_, Nature::Index(length)) if says_the_same(length) => true,
                _ if is_new(version) => are_alike(&self.path, &source)?,
                _ => print.matches(&self.path, now)?,
            })
        };
        // A directory cannot be renamed over a file, so there is a moment with neither.
        let is_between =
            now.is_none() && from.zip(to).is_some_and(|(from, to)| is_directory(from) != is_directory(to));
        let is_given_up = course.overwrite.iter().any(|top| self.path.starts_with(top))
            && now.is_none_or(|it| it.kind != Kind::Directory);
        Ok(match (is_between || is_at(from)?, self.nature) {
            (true, _) => State::Due,
            _ if is_at(to)? => State::Done,
            (_, Nature::Scratch) => State::Done,
            _ if is_given_up => State::Due,
            _ => State::Neither,
        })
    }

    pub(super) fn conflict(&self, direction: Direction) -> Conflict {
        let since = if direction == Direction::Forward { "began" } else { "wrote it" };
        Conflict { path: self.path.clone(), reason: format!("it has changed since the apply {since}") }
    }

    pub(super) fn take(&self, course: &Course<'_>) -> Result<()> {
        match self.state(course)? {
            State::Done => return Ok(()),
            State::Neither => return Err(Error::Conflicts(vec![self.conflict(course.direction)])),
            State::Due => {}
        }
        let (now, (_, to)) = (DISK.stat(&self.path)?, self.ends(course.direction));
        if let Some((old, now)) =
            self.old.as_ref().zip(now).filter(|_| course.direction == Direction::Forward)
        {
            self.back_up(&course.store.join(&old.source), now)?;
        }
        let was_directory = now.map(|now| now.kind == Kind::Directory);
        if was_directory.is_some() && was_directory != to.map(is_directory) {
            match DISK.remove(&self.path) {
                // What the user has put in it since keeps it.
                Err(error) if error.is(io::ErrorKind::DirectoryNotEmpty) && to.is_none() => {}
                removed => removed?,
            }
        }
        to.map_or(Ok(()), |to| self.put(course, to, was_directory == Some(false)))
    }

    fn back_up(&self, place: &Path, now: Stat) -> Result<()> {
        let (target, file) = (DISK.link_target(&self.path)?, DISK.open(&self.path)?);
        let Some(content) = target.as_deref().map(Content::Link).or(file.as_ref().map(Content::Same)) else {
            return Ok(());
        };
        let how = Placement {
            draft: "draft".as_ref(),
            replaces: false,
            mode: now.mode,
            owner: None,
            modified: Some(now.modified),
        };
        match DISK.place(place, content, how) {
            Err(error) if error.is(io::ErrorKind::AlreadyExists) && DISK.stat(place)?.is_some() => Ok(()),
            placed => placed,
        }
    }

    fn put(&self, course: &Course<'_>, Version { print, source }: &Version, replaces: bool) -> Result<()> {
        let (source, is_forward) = (course.store.join(source), course.direction == Direction::Forward);
        let owner = rustix::process::geteuid().is_root().then_some(self.owner);
        let mode = if is_forward { print.mode & 0o777 } else { print.mode };
        if print.kind == Kind::Directory {
            return DISK.make_directory(&self.path, mode, owner);
        }
        if self.is_protected
            && let Some(content) = DISK.bytes(&source, MAX_DIGESTED)?
        {
            course.memory.add(Note::Approved(&self.path, &content))?;
        }
        let (target, file) = (DISK.link_target(&source)?, DISK.open(&source)?);
        let content = match (&target, &file) {
            (Some(target), _) => Content::Link(target),
            // A second name needs no space, and a full disk may be why this is going back.
            (_, Some(file)) if !is_forward && !self.is_protected => Content::Same(file),
            (_, Some(file)) => Content::CopyOf(file),
            _ if print.kind == Kind::Special => return Ok(()),
            _ => return Err(io::ErrorKind::NotFound).at(&source),
        };
        // A build tool must see that the content has changed. Without a digest, the time is what identifies it.
        let modified = (!is_forward && print.digest.is_none()).then_some(print.modified);
        let draft = self.draft(course);
        DISK.place(
            &self.path,
            content,
            Placement {
                draft: &draft,
                replaces: replaces || self.is_under_gits_lock(),
                mode,
                owner,
                modified,
            },
        )
    }

    pub(super) fn is_under_gits_lock(&self) -> bool {
        matches!(self.nature, Nature::Locked | Nature::Index(_))
    }

    pub(super) fn draft(&self, course: &Course<'_>) -> OsString {
        if self.is_under_gits_lock() { lock_name(&self.path) } else { course.draft.clone() }
    }

    /// Removes the draft that a crash left. A lock that git itself holds stays.
    pub(super) fn tidy(&self, course: &Course<'_>) -> Result<()> {
        let draft = self.path.with_file_name(self.draft(course));
        let mut is_ours = !self.is_under_gits_lock();
        for version in self.old.iter().chain(&self.new).filter(|_| self.is_under_gits_lock()) {
            is_ours |= are_alike(&draft, &course.store.join(&version.source))?;
        }
        if is_ours { DISK.remove(&draft) } else { Ok(()) }
    }
}

pub(super) fn is_directory(version: &Version) -> bool {
    version.print.kind == Kind::Directory
}

fn lock_name(path: &Path) -> OsString {
    [path.file_name().unwrap_or_default(), ".lock".as_ref()].into_iter().collect()
}

/// Gives one of git's files new content under git's lock, if it still has the `old`.
pub(crate) fn replace_git_file(path: &Path, old: &[u8], new: &[u8]) -> Result<()> {
    let stat = DISK.stat(path)?.ok_or(io::ErrorKind::NotFound).at(path)?;
    let (lock, owner) =
        (path.with_file_name(lock_name(path)), rustix::process::geteuid().is_root().then_some(stat.owner));
    let how = Placement {
        draft: lock.file_name().unwrap_or_default(),
        replaces: false,
        mode: stat.mode & 0o777,
        owner,
        modified: None,
    };
    for attempts_left in (0..LOCK_ATTEMPTS).rev() {
        match DISK.place(&lock, Content::Bytes(new), how) {
            Err(error) if error.is(io::ErrorKind::AlreadyExists) && attempts_left > 0 => {
                std::thread::sleep(Duration::from_millis(10))
            }
            locked => {
                locked?;
                break;
            }
        }
    }
    let is_unchanged = DISK.read(path, old.len() as u64).is_ok_and(|now| now.as_deref() == Some(old));
    let replaced = match is_unchanged {
        true => DISK.rename_in_place(&lock, path.file_name().unwrap_or_default(), true),
        false => Err(io::Error::other("it changed meanwhile")).at(path),
    };
    replaced.inspect_err(|_| drop(DISK.remove(&lock)))
}
