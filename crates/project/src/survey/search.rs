//! The search before a run starts: nearest directories first, and within bounds.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use caisson_journal::Event;

use super::Survey;
use super::walk::{Seen, Visit, Walk};
use crate::disk::{Disk, Kind};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::memory::Note;
use crate::rules::Rules;

/// Nothing has been changed by a run yet.
const WALK: Walk = Walk { number: 1, disk: Disk::Polite, began: (i64::MAX, 0), skips_quiet: true };
/// How many more directories are searched because an earlier run found something there.
const MAX_REMEMBERED: usize = 2000;
const WATCHED_FROM_THE_START: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Bounds {
    directories: usize,
    /// Of directories that have changed since the last run, which alone are read.
    entries: usize,
    /// Whether dependencies and git's own trees are left to the watch.
    defers: bool,
}

impl Bounds {
    /// For a live run, whose watch carries the search on.
    pub(super) const QUICK: Self = Self { directories: super::atlas::NEAR, entries: 100_000, defers: true };
    pub(super) const THOROUGH: Self = Self { directories: 250_000, entries: 5_000_000, defers: false };
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub candidates: BTreeSet<PathBuf>,
    /// Directories that cannot be listed.
    pub closed: Vec<PathBuf>,
}

impl Survey {
    /// `others` are granted trees, in which only the policy's own patterns apply.
    pub(super) fn search(&mut self, others: &[PathBuf], bounds: Bounds) -> Result<Found> {
        let tops = self.rules.scope.areas().chain(others.iter().map(PathBuf::as_path));
        let mut waiting: VecDeque<_> = tops.map(Visit::from_top).collect();
        let mut found =
            Found { candidates: waiting.iter().map(|top| top.path.clone()).collect(), closed: Vec::new() };
        let (mut directories, mut entries, mut first_unknown) = (0, 0, None);
        let nearest = (bounds.defers && !self.rules.has_wildcards()).then_some(bounds.directories);
        self.atlas.check(&self.rules.scope.project, nearest, WALK.number);
        while let Some(visit) = waiting.pop_front() {
            let is_past = |bounds: Bounds| directories >= bounds.directories || entries >= bounds.entries;
            let may_be_far = !visit.is_deferred && !visit.is_sensitive(&self.rules);
            if may_be_far && self.atlas.get(&visit.path).is_none() && self.atlas.complete() {
                self.atlas.check(&self.rules.scope.project, nearest, WALK.number);
            }
            let is_required = self.rules.policy_reaches_into(&visit.path);
            if is_required
                && (is_past(Bounds::THOROUGH) || visit.is_too_deep())
                && !self.rules.is_hidden(&visit.path)
            {
                let cause = "the search for the policy's patterns went past its limit there";
                return Err(Error::Unenforceable { verb: "search", path: visit.path, cause });
            }
            let (is_known, is_deferred) =
                (self.atlas.get(&visit.path).is_some(), bounds.defers && visit.is_deferred);
            // Past the bounds, the search still finishes what it has found, and goes where it remembers something.
            let is_expected = || {
                (is_known && directories < bounds.directories + MAX_REMEMBERED)
                    || (visit.is_sensitive(&self.rules) && !visit.is_in_dependencies())
            };
            if !is_required && (visit.is_too_deep() || ((is_past(bounds) || is_deferred) && !is_expected())) {
                first_unknown = first_unknown.or((!is_known && !is_deferred).then_some(visit.path));
                continue;
            }
            if self.rules.is_hidden(&visit.path)
                || (!is_required && self.rules.scope.area_of(&visit.path).is_none())
            {
                continue;
            }
            let contents = match WALK.look(&visit, &self.rules, &mut self.atlas)? {
                Seen::Open(contents) => contents,
                Seen::Closed(_) => {
                    found.closed.push(visit.path);
                    continue;
                }
                Seen::Gone => continue,
            };
            (directories, entries) = (directories + 1, entries + contents.cost);
            if contents.may_be_git && self.rules.scope.area_of(&visit.path).is_some() {
                self.discover(&visit.path)?;
            }
            if self.nearest.len() < WATCHED_FROM_THE_START && !visit.is_deferred {
                self.nearest.push(visit);
            }
            found.candidates.extend(contents.candidates);
            waiting.extend(contents.below);
        }
        for path in self.finds.clone() {
            let directory = if path.ends_with(".git") { path.parent().unwrap_or(&path) } else { &path };
            let is_known = self.rules.layout.git_dirs.contains(&path) || found.candidates.contains(&path);
            if !is_known && self.rules.scope.area_of(&path).is_some() {
                self.discover(directory)?;
                found.candidates.insert(path);
            }
        }
        if let Some(path) = first_unknown {
            let message = format!(
                "the search for .env files, keys and repositories stopped at {}, after {directories} directories and {entries} entries",
                self.rules.scope.shorten(&path).display()
            );
            let hint = match bounds.defers {
                true => {
                    "it goes on while the command runs, and later runs remember what it finds; `hide` covers a path from the start"
                }
                false => "name what is beyond it in `hide` or `protect`",
            };
            self.notices.push(Event::notice(message, hint));
        }
        Ok(found)
    }

    /// A repository that a run made stays ordinary work for as long as it is inert.
    pub(crate) fn discover(&mut self, directory: &Path) -> Result<()> {
        let (files, memory) = (Files::on(Disk::Polite), &self.memory);
        let is_users = |rules: &Rules, path: &Path| {
            let is_made = |path| memory.since(Note::Made(path)).is_some();
            let own = crate::git::layout::pointed_to(files, &crate::git_entry(&rules.scope.project));
            let git_dir = crate::git::layout::pointed_to(files, path).filter(|_| path.ends_with(".git"));
            let git_dir = git_dir.as_deref().unwrap_or(path);
            !is_made(git_dir)
                || own.as_deref() == Some(git_dir)
                || git_dir == crate::git_entry(&rules.scope.project)
                || rules.is_armed(files, git_dir).unwrap_or(true)
                || crate::git::config::Config::read(files, &git_dir.join("config"))
                    .is_ok_and(|it| it.is_some_and(|it| it.has_credentials()))
        };
        self.rules.discover(files, directory, &is_users)
    }

    /// Every path in the project that is another name for one of these files.
    pub(super) fn other_names(&self, inodes: &HashSet<u64>) -> Vec<(PathBuf, u64)> {
        let (mut waiting, mut names) =
            (self.rules.scope.areas().map(Path::to_owned).collect::<Vec<_>>(), Vec::new());
        for _ in 0..Bounds::THOROUGH.directories {
            let Some(directory) = waiting.pop() else { break };
            for entry in Disk::Polite.list(&directory).unwrap_or_default() {
                match entry.kind {
                    Kind::Directory if !Visit::from_top(&directory).is_too_deep() => {
                        waiting.push(directory.join(entry.name))
                    }
                    Kind::File if inodes.contains(&entry.inode) => {
                        names.push((directory.join(entry.name), entry.inode))
                    }
                    _ => {}
                }
            }
        }
        names
    }
}
