//! Directory listings, kept so that an unchanged directory costs one `stat`, however many files it has.
//!
//! A directory's change time moves whenever an entry is added, removed or renamed, and no run can set it back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::mem::replace;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, statat};
use serde::{Deserialize, Serialize};

use crate::disk::{Time, write_whole};

const VERSION: u32 = 1;
/// How many directories the start-up search of a live run goes through.
pub(super) const NEAR: usize = 1000;
/// A smaller tree is read again sooner than its atlas is.
const WORTH_KEEPING: usize = 8;
/// From this many directories on, a second thread pays for itself.
const WORTH_SHARING: usize = 400;
const QUICK_TO_READ: usize = 500;

#[derive(Debug, Default)]
pub(crate) struct Atlas {
    /// The notable names that the listings were made with.
    key: Vec<u8>,
    file: PathBuf,
    is_partial: bool,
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
    /// With `is_near_enough`, a large one is read only as far as the start-up search will look.
    pub(crate) fn load(file: PathBuf, key: Vec<u8>, is_near_enough: bool) -> Self {
        let mut atlas = Self { file, key, is_partial: true, ..Self::default() };
        if !(is_near_enough && atlas.read(&near_file(&atlas.file))) {
            atlas.complete();
        }
        atlas
    }

    /// Reads the rest. Returns whether there was any, in which case nothing counts as checked.
    pub(crate) fn complete(&mut self) -> bool {
        std::mem::take(&mut self.is_partial) && self.read(&self.file.clone())
    }

    fn read(&mut self, file: &Path) -> bool {
        let mut text = std::fs::read(file).unwrap_or_default();
        let stored = postcard::take_from_bytes::<(u32, &[u8], Vec<Row>)>(&text).ok();
        let Some(((.., rows), rest)) =
            stored.filter(|((version, key, _), _)| (*version, *key) == (VERSION, &self.key))
        else {
            return false;
        };
        text.drain(..text.len() - rest.len());
        let marks = vec![Marks::default(); rows.len()];
        self.is_quiet = vec![false; rows.len()];
        let old =
            (replace(&mut self.rows, rows), replace(&mut self.text, text), replace(&mut self.marks, marks));
        for (row, marks) in old.0.iter().zip(old.2) {
            // Another run may have stored something else meanwhile.
            if let Some(same) =
                self.row_of(row.part(0, &old.1)).filter(|same| self.rows[*same].inode == row.inode)
            {
                self.marks[same] = marks;
            }
        }
        true
    }

    /// Keeps what walks from the `oldest` on have seen. Failing to only makes the next run slower.
    pub(crate) fn save(&mut self, oldest: u32) {
        if !self.has_news {
            return;
        }
        self.complete();
        let old = self
            .rows
            .iter()
            .zip(&self.marks)
            .map(|(row, marks)| (row.part(0, &self.text), row.listing(&self.text), marks));
        let new = self
            .fresh
            .iter()
            .map(|(path, (owned, marks))| (&path[..], owned.row.listing(&owned.text), marks));
        let all = old.filter(|it| !self.fresh.contains_key(it.0)).chain(new).filter(|it| it.2.walk >= oldest);
        let all: BTreeMap<&[u8], Listing<'_>> = all.map(|(path, listing, _)| (path, listing)).collect();
        if all.len() < WORTH_KEEPING {
            return;
        }
        let mut nearest: Vec<&[u8]> = all.keys().copied().collect();
        nearest.sort_by_cached_key(|path| (all[path].is_deferred, names(path).count()));
        let ranks: BTreeMap<_, _> = nearest.into_iter().zip(0..).collect();
        let write = |file: &Path, paths: &[&[u8]]| {
            let mut text = Vec::new();
            let row = |path: &&[u8]| {
                let has_row =
                    |name: &OsStr| all.contains_key(&[path, &b"/"[..], name.as_bytes()].concat()[..]);
                let (parent, is_complete) =
                    (paths.binary_search(&above(path)).ok(), names(all[path].directories).all(has_row));
                Row { parent, rank: ranks[path], is_complete, ..Row::new(path, all[path], &mut text) }
            };
            let head =
                postcard::to_stdvec(&(VERSION, &self.key[..], paths.iter().map(row).collect::<Vec<_>>()));
            let _ = head.map(|head| write_whole(file, &[head, text].concat()));
        };
        let paths: Vec<&[u8]> = all.keys().copied().collect();
        write(&self.file, &paths);

        // The search looks into each directory on the way to something notable, and asks about all of its own.
        let of_note = all.iter().filter(|it| !it.1.notable.is_empty()).map(|it| *it.0);
        let opened: HashSet<_> = of_note
            .flat_map(|path| {
                std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| above(path)))
            })
            .collect();
        let near: Vec<_> =
            paths.iter().copied().filter(|path| ranks[path] < NEAR || opened.contains(above(path))).collect();
        if near.len() < paths.len() / 2 {
            write(&near_file(&self.file), &near)
        } else {
            drop(std::fs::remove_file(near_file(&self.file)))
        }
    }

    /// Compares stored listings with the disk, so that a walk can pass over the trees in which nothing
    /// has changed and nothing is notable. With `nearest`, the others are taken to be as they were.
    pub(crate) fn check(&mut self, top: &Path, nearest: Option<usize>, walk: u32) {
        if self.rows.is_empty() {
            return;
        }
        let prefix = [top.as_os_str().as_bytes(), b"/"].concat();
        let is_wanted = |row: &Row| nearest.is_none_or(|nearest| row.rank < nearest && !row.is_deferred);
        let is_unchanged = |opened: &File, row: &Row| {
            let path = row.part(0, &self.text);
            let stat =
                statat(opened, path.strip_prefix(&prefix[..]).unwrap_or(path), AtFlags::SYMLINK_NOFOLLOW);
            stat.is_ok_and(|now| {
                (now.st_ino, Some((now.st_ctime, now.st_ctime_nsec.cast_signed())))
                    == (row.inode, row.changed)
            })
        };
        let wanted: Vec<usize> =
            (0..self.rows.len()).filter(|number| is_wanted(&self.rows[*number])).collect();
        let compare = |part: Range<usize>| {
            // Two threads that shared it would contend for its count at each call.
            let opened = File::open(top);
            wanted[part]
                .iter()
                .map(|number| opened.as_ref().is_ok_and(|it| is_unchanged(it, &self.rows[*number])))
                .collect::<Vec<_>>()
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

fn near_file(file: &Path) -> PathBuf {
    file.with_extension("near")
}

fn above(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
}

pub(crate) fn names(joined: &[u8]) -> impl Iterator<Item = &OsStr> {
    joined.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

pub(crate) fn join<'a>(names: impl Iterator<Item = &'a OsStr>) -> Vec<u8> {
    names.flat_map(|name| name.as_bytes().iter().chain(b"/")).copied().collect()
}
