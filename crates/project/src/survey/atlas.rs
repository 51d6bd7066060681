//! Directory listings, kept so that an unchanged directory costs one `stat`, however many files it has.
//!
//! A directory's change time moves whenever an entry is added, removed or renamed, and no run can set it back.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, statat};
use serde::{Deserialize, Serialize};

use crate::disk::{Time, write_whole};

const VERSION: u32 = 1;
/// A smaller tree is read again sooner than its atlas is.
const WORTH_KEEPING: usize = 32;
/// From this many directories on, a second thread pays for itself.
const WORTH_SHARING: usize = 400;
const QUICK_TO_READ: usize = 500;

#[derive(Debug, Default)]
pub(crate) struct Atlas {
    /// The notable names that the listings were made with.
    key: Vec<u8>,
    /// What earlier runs saw, in the order of the paths' bytes. Loading it takes no allocation for each.
    rows: Vec<Row>,
    text: Vec<u8>,
    marks: Vec<Marks>,
    /// For each row, whether the last check found nothing to look at in it or below it.
    is_quiet: Vec<bool>,
    /// What this run has read.
    fresh: HashMap<Vec<u8>, (Owned, Marks)>,
    has_news: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Listing<'a> {
    pub inode: u64,
    /// `None` if the directory could change again without getting another time.
    pub changed: Option<Time>,
    /// Names, each followed by a slash.
    pub directories: &'a [u8],
    pub notable: &'a [u8],
    /// The start-up search leaves it to the watch.
    pub is_deferred: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Marks {
    /// The last walk of this run that came here, or 0.
    pub walk: u32,
    /// A run may have moved it here.
    pub is_displaced: bool,
}

#[derive(Debug)]
struct Owned {
    row: Row,
    text: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Row {
    /// Where its path, directories and notable names start in the text, and where they end.
    cuts: [usize; 4],
    inode: u64,
    changed: Option<Time>,
    is_deferred: bool,
    parent: Option<usize>,
    /// Its place among all, the nearest first.
    rank: usize,
    /// Each of its directories has a row.
    is_complete: bool,
}

impl Row {
    fn new(path: &[u8], listing: Listing<'_>, text: &mut Vec<u8>) -> Self {
        let cuts = [&[], path, listing.directories, listing.notable].map(|part| {
            text.extend(part);
            text.len()
        });
        let Listing { inode, changed, is_deferred, .. } = listing;
        Self { cuts, inode, changed, is_deferred, parent: None, rank: 0, is_complete: false }
    }

    fn part<'a>(&self, number: usize, text: &'a [u8]) -> &'a [u8] {
        text.get(self.cuts[number]..self.cuts[number + 1]).unwrap_or_default()
    }

    fn listing<'a>(&self, text: &'a [u8]) -> Listing<'a> {
        let Self { inode, changed, is_deferred, .. } = *self;
        Listing { inode, changed, directories: self.part(1, text), notable: self.part(2, text), is_deferred }
    }
}

impl Atlas {
    pub(crate) fn load(file: &Path, key: Vec<u8>) -> Self {
        let mut text = std::fs::read(file).unwrap_or_default();
        let stored = postcard::take_from_bytes::<(u32, &[u8], Vec<Row>)>(&text)
            .ok()
            .filter(|((version, its_key, _), _)| *version == VERSION && *its_key == key);
        let (rows, length) = stored.map(|((.., rows), rest)| (rows, rest.len())).unwrap_or_default();
        text.drain(..text.len() - length);
        Self {
            key,
            marks: vec![Marks::default(); rows.len()],
            is_quiet: vec![false; rows.len()],
            rows,
            text,
            fresh: HashMap::new(),
            has_news: false,
        }
    }

    /// Keeps what walks from the `oldest` on have seen. Failing to only makes the next run slower.
    pub(crate) fn save(&self, file: &Path, oldest: u32) {
        if !self.has_news {
            return;
        }
        let old = self
            .rows
            .iter()
            .zip(&self.marks)
            .map(|(row, marks)| (row.part(0, &self.text), row.listing(&self.text), marks));
        let new = self
            .fresh
            .iter()
            .map(|(path, (owned, marks))| (&path[..], owned.row.listing(&owned.text), marks));
        let mut all: Vec<_> = old
            .filter(|it| !self.fresh.contains_key(it.0))
            .chain(new)
            .filter(|it| it.2.walk >= oldest)
            .collect();
        if all.len() < WORTH_KEEPING {
            return;
        }
        all.sort_unstable_by_key(|it| it.0);
        let mut text = Vec::new();
        let mut rows: Vec<_> =
            all.iter().map(|(path, listing, _)| Row::new(path, *listing, &mut text)).collect();
        for (row, (path, ..)) in rows.iter_mut().zip(&all) {
            let above = &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)];
            row.parent = all.binary_search_by_key(&above, |it| it.0).ok();
        }
        let mut nearest: Vec<_> = (0..all.len()).collect();
        nearest.sort_by_cached_key(|row| (all[*row].1.is_deferred, names(all[*row].0).count()));
        for (rank, number) in nearest.into_iter().enumerate() {
            let has_row = |name: &OsStr| {
                all.binary_search_by_key(&&[all[number].0, b"/", name.as_bytes()].concat()[..], |it| it.0)
                    .is_ok()
            };
            (rows[number].rank, rows[number].is_complete) =
                (rank, names(all[number].1.directories).all(has_row));
        }
        if let Ok(head) = postcard::to_stdvec(&(VERSION, &self.key[..], rows)) {
            let _ = write_whole(file, &[head, text].concat());
        }
    }

    /// Compares stored listings with the disk, so that a walk can pass over the trees in which nothing
    /// has changed and nothing is notable. With `nearest`, the others are taken to be as they were.
    pub(crate) fn check(&mut self, top: &Path, nearest: Option<usize>, walk: u32) {
        let Some(opened) = (!self.rows.is_empty()).then(|| File::open(top).ok()).flatten() else { return };
        let top = [top.as_os_str().as_bytes(), b"/"].concat();
        let is_wanted = |row: &Row| nearest.is_none_or(|nearest| row.rank < nearest && !row.is_deferred);
        let is_unchanged = |row: &Row| {
            let path = row.part(0, &self.text);
            let stat =
                statat(&opened, path.strip_prefix(&top[..]).unwrap_or(path), AtFlags::SYMLINK_NOFOLLOW);
            stat.is_ok_and(|now| {
                (now.st_ino, Some((now.st_ctime, now.st_ctime_nsec.cast_signed())))
                    == (row.inode, row.changed)
            })
        };
        let wanted: Vec<usize> =
            (0..self.rows.len()).filter(|number| is_wanted(&self.rows[*number])).collect();
        let compare = |part: Range<usize>| {
            wanted[part].iter().map(|number| is_unchanged(&self.rows[*number])).collect::<Vec<_>>()
        };
        let unchanged = std::thread::scope(|scope| {
            let half = wanted.len() / 2;
            let helper = (wanted.len() >= WORTH_SHARING).then(|| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || compare(wanted.len() / 2..wanted.len()))
                    .ok()
            });
            let first = compare(0..half);
            [
                first,
                helper
                    .flatten()
                    .and_then(|helper| helper.join().ok())
                    .unwrap_or_else(|| compare(half..wanted.len())),
            ]
            .concat()
        });
        self.is_quiet = self
            .rows
            .iter()
            .map(|row| row.cuts[2] == row.cuts[3] && (row.is_complete || !is_wanted(row)))
            .collect();
        for (number, is_unchanged) in wanted.into_iter().zip(unchanged) {
            self.is_quiet[number] &= is_unchanged;
        }
        for (number, row) in self.rows.iter().enumerate().rev() {
            if !self.is_quiet[number] {
                row.parent
                    .and_then(|parent| self.is_quiet.get_mut(parent))
                    .into_iter()
                    .for_each(|parent| *parent = false);
            } else if is_wanted(row) {
                self.marks[number].walk = walk;
            }
        }
    }

    pub(crate) fn is_quiet(&self, directory: &[u8]) -> bool {
        self.row_of(directory).is_some_and(|row| self.is_quiet[row])
    }

    pub(crate) fn get(&self, directory: &Path) -> Option<(Listing<'_>, Marks)> {
        let path = directory.as_os_str().as_bytes();
        match self.fresh.get(path) {
            Some((owned, marks)) => Some((owned.row.listing(&owned.text), *marks)),
            None => self.row_of(path).map(|row| (self.rows[row].listing(&self.text), self.marks[row])),
        }
    }

    /// `entries` is how many the directory has, or `None` if it is read every time.
    pub(crate) fn put(&mut self, directory: &Path, listing: Listing<'_>, entries: Option<usize>) {
        let old = self.row_of(directory.as_os_str().as_bytes()).map(|row| self.rows[row].listing(&self.text));
        // Git's directory gets another time with every command, and is looked into in any case.
        let is_trivial = |old: Listing<'_>| {
            entries < Some(QUICK_TO_READ)
                && !old.notable.is_empty()
                && Listing { changed: old.changed, ..listing } == old
        };
        self.has_news |= entries.is_some() && old.is_none_or(|old| old != listing && !is_trivial(old));
        let mut text = Vec::new();
        let row = Row::new(&[], listing, &mut text);
        self.fresh.insert(directory.as_os_str().as_bytes().to_vec(), (Owned { row, text }, Marks::default()));
    }

    pub(crate) fn mark(&mut self, directory: &Path, marks: Marks) {
        let (path, row) = (directory.as_os_str().as_bytes(), self.row_of(directory.as_os_str().as_bytes()));
        if let Some(place) = self.fresh.get_mut(path).map(|it| &mut it.1).or_else(|| self.marks.get_mut(row?))
        {
            *place = marks;
        }
    }

    fn row_of(&self, path: &[u8]) -> Option<usize> {
        self.rows.binary_search_by_key(&path, |row| row.part(0, &self.text)).ok()
    }
}

pub(crate) fn names(joined: &[u8]) -> impl Iterator<Item = &OsStr> {
    joined.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

pub(crate) fn join<'a>(names: impl Iterator<Item = &'a OsStr>) -> Vec<u8> {
    names.flat_map(|name| name.as_bytes().iter().chain(b"/")).copied().collect()
}
