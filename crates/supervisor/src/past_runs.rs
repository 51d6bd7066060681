//! Finding a run that has been, and freeing what old ones left.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use caisson_journal::{Event, RunId};
use caisson_project::{Changes, Memory, remove_tree};

use crate::{Error, Workspace};

/// A run that has not written its first files yet must not be taken for one that is over.
const STARTING: Duration = Duration::from_secs(60);

/// What [`Workspace::clean`] is to free.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Cleaning {
    /// Only what has not been used for this long.
    pub older_than: Duration,
    /// Runs with changes that were never applied, too.
    pub unapplied: bool,
    /// Nothing is removed.
    pub dry_run: bool,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Cleaned {
    pub runs: Vec<RunId>,
    pub homes: Vec<PathBuf>,
    /// Old runs that stay for their unapplied changes.
    pub kept: Vec<RunId>,
}

impl Workspace {
    /// `run` is an id, a name, or `last`. A name is looked for among those that are going and in this project first,
    /// and `last` only there.
    pub fn find_run(&self, run: &str) -> Result<RunId, Error> {
        let going = (run != "last").then(|| self.choose_run(run, self.live_runs())).flatten();
        going.or(self.choose_run(run, self.store().list()?)).ok_or_else(|| Error::NoSuchRun(run.to_owned()))
    }

    pub(crate) fn choose_run(&self, run: &str, oldest_first: Vec<RunId>) -> Option<RunId> {
        if let Some(id) = RunId::parse(run).filter(|id| oldest_first.contains(id)) {
            return Some(id);
        }
        let mut elsewhere = None;
        for id in oldest_first.into_iter().rev() {
            let Some((name, project, _)) = self.introduction(&id) else { continue };
            let has_name = name.as_deref() == Some(run);
            let is_a_servers = name.is_some_and(|name| name.contains(crate::servers::JOINT));
            if (has_name || (run == "last" && !is_a_servers)) && project == self.project.to_string_lossy() {
                return Some(id);
            }
            elsewhere = elsewhere.or(has_name.then_some(id));
        }
        elsewhere
    }

    /// `None` if the run left no changes, or they were discarded.
    pub fn changes_of(&self, run: &RunId) -> Result<Option<Changes>, Error> {
        self.state.changes_of(run)
    }

    /// This project's runs that have changes waiting, the newest first.
    pub fn runs_with_changes(&self) -> Result<impl Iterator<Item = RunId>, Error> {
        let is_waiting = |changes: Changes| {
            changes.scope().project == self.project && changes.has_unapplied_work().unwrap_or(true)
        };
        Ok(self
            .store()
            .list()?
            .into_iter()
            .rev()
            .filter(move |run| self.changes_of(run).is_ok_and(|it| it.is_some_and(is_waiting))))
    }

    /// Frees old runs, and the kept homes of projects that have had none for as long. It covers every
    /// project, and spares whatever is in use.
    pub fn clean(&self, cleaning: Cleaning) -> Result<Cleaned, Error> {
        let age = |time: SystemTime| time.elapsed().unwrap_or_default();
        let remove = |path: &Path| if cleaning.dry_run { Ok(()) } else { remove_tree(path) };
        let (store, mut cleaned) = (self.store(), Cleaned::default());
        let is_abandoned = |draft: &PathBuf| {
            draft.metadata().and_then(|it| it.modified()).is_ok_and(|it| age(it) > STARTING)
        };
        store.drafts().filter(is_abandoned).try_for_each(|draft| remove(&draft))?;
        for run in store.list()? {
            let places = [store.record_file(&run), self.changes_directory(&run), store.directory(&run)];
            let idle = places
                .iter()
                .filter_map(|path| Some(age(path.metadata().ok()?.modified().ok()?)))
                .min()
                .unwrap_or_default();
            let has_ended = || store.last(&run).is_some_and(|it| matches!(it.event, Event::Ended { .. }));
            let changes = self.changes_of(&run);
            let is_running = match &changes {
                Ok(Some(changes)) => changes.is_running(),
                _ => idle < STARTING && !has_ended(),
            };
            if idle < cleaning.older_than || is_running || self.control(&run).is_live() {
                continue;
            }
            // Changes that cannot be read may be anything.
            let has_work = changes
                .map_or(true, |changes| changes.is_some_and(|it| it.has_unapplied_work().unwrap_or(true)));
            if has_work && !cleaning.unapplied {
                cleaned.kept.push(run);
            } else {
                remove(&store.directory(&run))?;
                if !cleaning.dry_run {
                    let _ = std::fs::remove_file(self.state.live().join(run.as_str()));
                }
                cleaned.runs.push(run);
            }
        }
        if !cleaning.dry_run {
            crate::room::Room::empty_all(self)?;
        }
        for (home, memory) in self.state.homes()? {
            let last_use = memory.last_use().or_else(|| home.metadata().ok()?.modified().ok());
            if last_use.is_some_and(|time| age(time) >= cleaning.older_than) && !self.is_in_use(&memory) {
                remove(&home)?;
                if !cleaning.dry_run {
                    memory.forget_listings();
                }
                cleaned.homes.push(home);
            }
        }
        Ok(cleaned)
    }

    fn is_in_use(&self, memory: &Memory) -> bool {
        memory
            .open_runs()
            .iter()
            .any(|run| self.changes_of(run).is_ok_and(|changes| changes.is_some_and(|it| it.is_running())))
    }

    #[doc(hidden)]
    pub fn changes_directory(&self, run: &RunId) -> PathBuf {
        self.state.changes(run)
    }
}
