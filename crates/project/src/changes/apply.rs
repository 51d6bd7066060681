//! Writing chosen changes to the project, and taking them back.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use caisson_journal::Event;

use super::Changes;
use super::change::{Change, Nature, Side};
use super::journal::{Journal, directory_name};
use super::record::{Print, What, digest};
use super::step::{Course, Direction, Step, Version, is_directory};
use crate::disk::{Disk, Kind, has_writer, remove_tree, write_whole};
use crate::error::{At, Conflict, Error, Result};
use crate::files::Files;
use crate::git::commits::carried_notice;
use crate::git::config::Config;
use crate::git::layout::has_shape;
use crate::git::refs::RefFiles;
use crate::memory::Note;
use crate::text::sha256;

const DISK: Disk = Disk::Insistent;

/// Absolute paths, each of which takes in all below it.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Protected changes to apply, beside the ordinary ones.
    pub include: Vec<PathBuf>,
    pub exclude: Vec<PathBuf>,
    /// Where the user gives up their own change.
    pub overwrite: Vec<PathBuf>,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// How many paths were written or removed, outside git's own files.
    pub files: usize,
    pub has_touched_git: bool,
    /// The changes that still wait.
    pub left: Vec<Change>,
    pub notices: Vec<Event>,
}

impl Changes {
    /// Applies the ordinary changes and the included ones, after finishing an apply that stopped.
    /// `progress` hears how many steps are done, of how many.
    pub fn apply(&self, selection: &Selection, progress: &mut dyn FnMut(usize, usize)) -> Result<Outcome> {
        let _lock = self.lock()?;
        if self.is_running() && !self.is_live() {
            return Err(Error::Running);
        }
        let (mut journals, mut outcome) = (self.journals()?, Outcome::default());
        let unfinished = journals.last_mut().filter(|journal| !journal.is_finished());
        let is_resumed = unfinished.is_some();
        if let Some(journal) = unfinished {
            journal.follow(&self.course(Direction::Forward, &selection.overwrite), progress)?;
            outcome.count(journal);
            outcome.notices = self.after_apply(journal)?;
        }
        let pending = self.pending()?;
        let is_unknown =
            |top: &&PathBuf| !is_resumed && !pending.iter().any(|change| change.path.starts_with(top));
        if let Some(path) =
            selection.include.iter().chain(&selection.exclude).chain(&selection.overwrite).find(is_unknown)
        {
            return Err(Error::NoSuchChange(self.scope().shorten(path).to_owned()));
        }
        let (chosen, left) = selection.divide(pending);
        outcome.left = left;
        // What the stopped apply left out stays out.
        if chosen.is_empty() || is_resumed && selection.include.is_empty() {
            outcome.left.extend(chosen);
            return Ok(outcome);
        }
        self.refuse_conflicts(&chosen, selection)?;
        chosen
            .iter()
            .filter(|change| change.protection.is_some())
            .try_for_each(|change| self.require_review(change))?;

        let name = directory_name(journals.len());
        remove_tree(&self.directory.join(&name))?;
        DISK.make_directory(&self.directory.join(&name), 0o700, None)?;
        let records = chosen.iter().flat_map(|change| change.records.clone()).collect();
        let mut journal = Journal::new(self.directory.join(&name), records, self.steps(&name, &chosen)?);
        journal.follow(&self.course(Direction::Forward, &[]), progress)?;
        outcome.count(&journal);
        outcome.notices.extend(self.after_apply(&journal)?);
        Ok(outcome)
    }

    /// Takes back the last apply, finished or not. Its changes then wait again.
    pub fn undo(&self, overwrite: &[PathBuf], progress: &mut dyn FnMut(usize, usize)) -> Result<Outcome> {
        let _lock = self.lock()?;
        let (mut journal, mut outcome) =
            (self.journals()?.pop().ok_or(Error::NothingToUndo)?, Outcome::default());
        journal.follow(&self.course(Direction::Back, overwrite), progress)?;
        outcome.count(&journal);
        Ok(outcome)
    }

    /// Whether an apply or undo stopped part of the way.
    pub fn is_unfinished(&self) -> Result<bool> {
        Ok(self.journals()?.iter().any(|journal| !journal.is_finished()))
    }

    /// Notes that the user has been shown this change. If it changes again, it cannot be applied unseen.
    pub fn note_review(&self, change: &Change) -> Result<()> {
        let Some(digest) = self.review_digest(change)? else { return Ok(()) };
        write_whole(&self.review_file(change), digest.as_bytes())
    }

    /// A live run can hold a second version behind the user's own, or write to one that it still has open.
    fn require_review(&self, change: &Change) -> Result<()> {
        let Some((digest, source)) = self.review_digest(change)?.zip(change.source.as_ref()) else {
            return Ok(());
        };
        let is_open = self.is_running() && DISK.open(source)?.is_some_and(|file| has_writer(&file));
        let is_as_seen = std::fs::read(self.review_file(change))
            .map_or(change.earlier.is_empty(), |seen| seen == digest.as_bytes());
        if is_as_seen && !is_open {
            Ok(())
        } else {
            Err(Error::Unreviewed(self.scope().shorten(&change.path).to_owned()))
        }
    }

    fn review_digest(&self, change: &Change) -> Result<Option<String>> {
        let Some(source) = change.source.as_ref().filter(|_| self.is_live()) else { return Ok(None) };
        DISK.stat(source)?
            .map(|stat| Ok(digest(source, stat)?.unwrap_or_else(|| format!("{:?}", stat.modified))))
            .transpose()
    }

    fn review_file(&self, change: &Change) -> PathBuf {
        self.directory.join(format!("seen-{}", sha256(change.path.as_os_str().as_encoded_bytes())))
    }

    fn refuse_conflicts(&self, chosen: &[Change], selection: &Selection) -> Result<()> {
        let kept = chosen.iter().filter(|change| !is_below(&change.path, &selection.overwrite));
        let conflicts: Vec<_> = kept
            .filter_map(|it| Some(Conflict { path: it.path.clone(), reason: it.conflict.clone()? }))
            .collect();
        if conflicts.is_empty() { Ok(()) } else { Err(Error::Conflicts(conflicts)) }
    }

    /// `name` is the new journal's directory.
    fn steps(&self, name: &Path, chosen: &[Change]) -> Result<Vec<Step>> {
        let mut steps = BTreeMap::<PathBuf, Step>::new();
        for (number, change) in chosen.iter().enumerate() {
            let (path, area) =
                (&change.path, self.scope().area_of(&change.path).unwrap_or(&self.scope().project));
            let (now, area_stat) =
                (DISK.stat(path)?, DISK.stat(area)?.ok_or(std::io::ErrorKind::NotFound).at(area)?);
            let source = match change.settings.is_empty() {
                true => change.source.clone(),
                false => Some(self.merge_settings(&name.join(format!("new-{number}")), path, chosen)?),
            };
            let version = |source: PathBuf| -> Result<Option<Version>> {
                let below = source.strip_prefix(&self.directory).unwrap_or(&source).to_owned();
                Ok(DISK.stat(&source)?.map(|stat| Version { print: Print::of(stat), source: below }))
            };
            let print = |now| {
                if source.is_some() || change.before.is_some_and(|it| it.kind == Kind::Link) {
                    Print::with_digest(path, now)
                } else {
                    Ok(Print::of(now))
                }
            };
            let old = now
                .map(print)
                .transpose()?
                .map(|print| Version { print, source: name.join(format!("old-{number}")) });
            let is_protected = change.protection.is_some() || !change.settings.is_empty();
            let (new, owner) = (source.map(version).transpose()?.flatten(), now.unwrap_or(area_stat).owner);
            let step = Step { path: path.clone(), old, new, nature: change.nature, is_protected, owner };
            // The user may have removed the directories on the way.
            for above in path.ancestors().skip(1).take_while(|above| step.new.is_some() && *above != area) {
                if steps.contains_key(above) || DISK.stat(above)?.is_some() {
                    break;
                }
                let new = Some(Version { print: Print::of(area_stat), source: PathBuf::new() });
                steps.insert(
                    above.to_owned(),
                    Step {
                        path: above.to_owned(),
                        old: None,
                        new,
                        nature: Nature::Plain,
                        is_protected: false,
                        owner,
                    },
                );
            }
            steps.insert(path.clone(), step);
        }
        Ok(steps.into_values().collect())
    }

    fn merge_settings(&self, name: &Path, path: &Path, chosen: &[Change]) -> Result<PathBuf> {
        let (config, file) = (
            Config::read(Files::on(DISK), path)?.ok_or(std::io::ErrorKind::NotFound).at(path)?,
            self.directory.join(name),
        );
        let edits = chosen.iter().filter(|change| change.path == path).flat_map(|change| &change.settings);
        std::fs::write(&file, config.edited(edits).text()).at(&file)?;
        std::fs::set_permissions(&file, path.symlink_metadata().at(path)?.permissions()).at(&file)?;
        Ok(file)
    }

    fn after_apply(&self, journal: &Journal) -> Result<Vec<Event>> {
        let (disk, steps, mut carried) = (Files::on(DISK), journal.steps(), Vec::new());
        for step in steps.iter().filter(|step| {
            step.old.is_none() && step.new.as_ref().is_some_and(is_directory) && has_shape(disk, &step.path)
        }) {
            self.memory.add(Note::Made(&step.path))?;
        }
        let rules = self.rules_at_start()?;
        for snapshot in self
            .manifest
            .snapshots
            .iter()
            .filter(|it| steps.iter().any(|step| step.path.starts_with(&it.repository.common)))
        {
            let (now, index) = (RefFiles::read(&snapshot.repository).parse(), snapshot.index_file());
            carried.extend(snapshot.carried(
                &rules,
                disk,
                &now,
                steps.iter().any(|step| step.path == index).then_some(&index),
            ));
        }
        let redirections =
            self.records()?.into_iter().enumerate().filter_map(|(number, record)| match record.what {
                What::Setting(edit) if journal.applies(number) => edit.redirection(),
                _ => None,
            });
        Ok(carried_notice(&rules, &carried).into_iter().chain(redirections).collect())
    }

    fn course<'a>(&'a self, direction: Direction, overwrite: &'a [PathBuf]) -> Course<'a> {
        // A run cannot have staged a file of this name, short of guessing the nanosecond of its start.
        let draft =
            format!(".caisson-{}", &sha256(format!("{:?}", self.manifest.began).as_bytes())[..16]).into();
        Course { direction, store: &self.directory, memory: &self.memory, draft, overwrite }
    }
}

impl Selection {
    /// The changes to apply, and those to leave.
    fn divide(&self, pending: Vec<Change>) -> (Vec<Change>, Vec<Change>) {
        let is_wanted = |change: &Change| {
            change.obstacle.is_none()
                && !is_below(&change.path, &self.exclude)
                && (change.protection.is_none() || is_below(&change.path, &self.include))
        };
        let (mut with_chosen, mut with_left) = (HashSet::<PathBuf>::new(), HashSet::<PathBuf>::new());
        let (mut chosen, mut left) = (Vec::new(), Vec::new());
        // From the inside out: a new directory is made for what is chosen in it, and an old one goes only
        // with all that is in it.
        for change in pending.into_iter().rev() {
            let is_chosen = match (change.is_directory(Side::Before), change.is_directory(Side::After)) {
                (true, false) => is_wanted(&change) && !with_left.contains(&change.path),
                (false, true) if change.is_only_a_parent => with_chosen.contains(&change.path),
                _ => is_wanted(&change),
            };
            let (parents, list) =
                if is_chosen { (&mut with_chosen, &mut chosen) } else { (&mut with_left, &mut left) };
            parents.extend(change.path.parent().map(Path::to_owned));
            list.push(change);
        }
        // Nothing can go into a directory that is still a file.
        let barred: Vec<_> = left
            .iter()
            .filter(|it| {
                it.before.is_some() && !it.is_directory(Side::Before) && it.is_directory(Side::After)
            })
            .map(|it| it.path.clone())
            .collect();
        left.extend(chosen.extract_if(.., |change| is_below(&change.path, &barred)));
        chosen.reverse();
        left.sort_by(|one, other| one.path.cmp(&other.path));
        (chosen, left)
    }
}

impl Outcome {
    fn count(&mut self, journal: &Journal) {
        for step in journal.steps() {
            let is_file =
                step.old.iter().chain(&step.new).any(|version| version.print.kind != Kind::Directory);
            let is_of_git = step.nature != Nature::Plain || step.path.iter().any(|name| name == ".git");
            self.files += usize::from(is_file && !is_of_git);
            self.has_touched_git |= is_of_git;
        }
    }
}

fn is_below(path: &Path, tops: &[PathBuf]) -> bool {
    tops.iter().any(|top| path.starts_with(top))
}
