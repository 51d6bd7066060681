//! One step of a walk through the project: which entries of a directory need a closer look.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::atlas::{self, Atlas, Listing, Marks};
use crate::disk::{Disk, Kind, MAX_PATH, Stat, Time, file_clock, glance};
use crate::error::Result;
use crate::rules::Rules;

/// Among this many entries, looking for an expected name is quicker than asking the kernel for it.
const FEW: usize = 200;
/// In a git directory, only these hold other git directories in the ordinary way.
const HOLDERS: [&str; 2] = ["modules", "worktrees"];

/// A directory that is still to be looked into.
#[derive(Debug, Clone)]
pub(crate) struct Visit {
    pub path: PathBuf,
    /// Every directory above it is where it was when the run began.
    above_in_place: bool,
    parent_is_unchanged: bool,
    may_be_sensitive: bool,
    in_dependencies: bool,
    /// In dependencies, or in git's objects, refs and logs.
    pub is_deferred: bool,
}

#[derive(Debug)]
pub(crate) enum Seen {
    Gone,
    /// It cannot be listed.
    Closed(Stat),
    Open(Contents),
}

#[derive(Debug)]
pub(crate) struct Contents {
    /// Entries that may matter. Some are only expected, and not there.
    pub candidates: Vec<PathBuf>,
    pub below: Vec<Visit>,
    pub may_be_git: bool,
    /// It is where it was when the run began.
    pub is_in_place: bool,
    pub is_first_visit: bool,
    /// How many entries had to be read.
    pub cost: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Walk {
    /// Counts from 1.
    pub number: u32,
    pub disk: Disk,
    /// What changed at this time or later may be the run's doing.
    pub began: Time,
    /// Whether it passes over what the atlas has just found quiet.
    pub skips_quiet: bool,
}

impl Visit {
    pub(crate) fn from_top(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            above_in_place: true,
            parent_is_unchanged: true,
            may_be_sensitive: true,
            in_dependencies: false,
            is_deferred: false,
        }
    }

    pub(crate) fn to_new(path: &Path) -> Self {
        Self { above_in_place: false, ..Self::from_top(path) }
    }

    /// Whether it is, or is in, a directory that has appeared during the run.
    pub(crate) fn is_new(&self) -> bool {
        !self.above_in_place
    }

    /// False if its name alone shows it to be ordinary.
    pub(crate) fn may_matter(&self) -> bool {
        self.may_be_sensitive
    }

    pub(crate) fn is_too_deep(&self) -> bool {
        self.path.as_os_str().len() > MAX_PATH
    }

    pub(crate) fn is_sensitive(&self, rules: &Rules) -> bool {
        self.may_be_sensitive && rules.is_sensitive(&self.path)
    }

    pub(crate) fn is_in_dependencies(&self) -> bool {
        self.in_dependencies
    }
}

impl Walk {
    pub(crate) fn look(self, visit: &Visit, rules: &Rules, atlas: &mut Atlas) -> Result<Seen> {
        let directory = &visit.path;
        let stat = match glance(directory).map_or_else(|| self.disk.stat(directory), |stat| Ok(Some(stat))) {
            Err(error) if error.is(io::ErrorKind::PermissionDenied) => None,
            stat => stat?,
        };
        let Some(stat) = stat.filter(|stat| stat.kind == Kind::Directory) else { return Ok(Seen::Gone) };
        if self.disk == Disk::Polite && stat.mode & 0o500 != 0o500 && stat.is_own() {
            return Ok(Seen::Closed(stat));
        }
        let (is_sensitive, is_unchanged) = (visit.is_sensitive(rules), stat.changed < self.began);
        let known = atlas.get(directory);
        let is_first_visit = known.is_none_or(|(_, marks)| marks.walk == 0);
        let known = known.filter(|(listing, _)| listing.inode == stat.inode);
        let is_in_place = visit.above_in_place
            && known.map_or(is_unchanged || visit.parent_is_unchanged, |(_, marks)| !marks.is_displaced);

        let mut names: BTreeSet<OsString> = rules.signposts_in(directory).cloned().collect();
        let mut cost = 0;
        let is_current = known.is_some_and(|(listing, _)| listing.changed == Some(stat.changed));
        if !(is_current && is_in_place && is_unchanged) || is_sensitive {
            let changed = has_settled(stat.changed).then_some(stat.changed);
            let entries = match self.disk.list(directory) {
                Err(error) if error.is(io::ErrorKind::PermissionDenied) => return Ok(Seen::Closed(stat)),
                entries => entries?,
            };
            if entries.len() < FEW {
                names
                    .retain(|expected| entries.iter().any(|entry| entry.name.eq_ignore_ascii_case(expected)));
            }
            // A link of any name may lead where it must not.
            let wants_links = !is_in_place || !is_unchanged;
            let wanted =
                entries.iter().filter(|entry| is_sensitive || (wants_links && entry.kind == Kind::Link));
            names.extend(wanted.map(|entry| entry.name.clone()));
            let directories =
                entries.iter().filter(|entry| entry.kind == Kind::Directory).map(|entry| &*entry.name);
            let only_git = visit.in_dependencies && !rules.has_wildcards();
            let notable = entries
                .iter()
                .map(|entry| &*entry.name)
                .filter(|name| if only_git { is_of_git(name) } else { rules.notable.has(name) });
            let (directories, notable) = (&atlas::join(directories), &atlas::join(notable));
            atlas.put(
                directory,
                Listing { inode: stat.inode, changed, directories, notable, is_deferred: visit.is_deferred },
                (!is_sensitive).then_some(entries.len()),
            );
            cost = entries.len();
        }
        atlas.mark(directory, Marks { walk: self.number, is_displaced: !is_in_place });
        let Some((listing, _)) = atlas.get(directory) else { return Ok(Seen::Gone) };
        names.extend(atlas::names(listing.notable).map(OsString::from));
        let may_be_git = atlas::names(listing.notable).any(is_of_git);
        let is_git =
            may_be_git && rules.layout.git_dirs.contains(directory) && rules.scope.is_gits_own(directory);
        let below = atlas::names(listing.directories).filter_map(|name| {
            let (path, may_be_sensitive) = (directory.join(name), names.contains(name));
            let is_passed_over = self.skips_quiet
                && is_in_place
                && !may_be_sensitive
                && atlas.is_quiet(path.as_os_str().as_encoded_bytes());
            if is_passed_over || rules.scope.areas().any(|area| area.as_os_str() == path.as_os_str()) {
                return None;
            }
            let in_dependencies = visit.in_dependencies || rules.is_dependencies(name);
            let is_deferred = visit.is_deferred
                || in_dependencies
                || (is_git && !HOLDERS.iter().any(|holder| name == *holder));
            Some(Visit {
                path,
                above_in_place: is_in_place,
                parent_is_unchanged: is_unchanged,
                may_be_sensitive,
                in_dependencies,
                is_deferred,
            })
        });
        let below = below.collect();
        let candidates = names.into_iter().map(|name| directory.join(name)).collect();
        Ok(Seen::Open(Contents { candidates, below, may_be_git, is_in_place, is_first_visit, cost }))
    }
}

fn is_of_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("HEAD")
}

/// Whether any further change would get a later time. Some file systems count whole seconds, or two.
fn has_settled(changed: Time) -> bool {
    let now = file_clock();
    if changed.1 == 0 {
        changed.0 + 2 < now.0
    } else {
        (changed.0, changed.1 + 10_000_000) < now && (changed.1 < 990_000_000 || changed.0 + 1 < now.0)
    }
}
