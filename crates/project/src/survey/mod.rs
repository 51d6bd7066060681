//! What a project holds when a run starts, and the guards that this calls for. Nothing here writes.

pub(crate) mod atlas;
mod covers;
mod search;
pub(crate) mod secret_files;
pub(crate) mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use caisson_journal::{Event, RunId};
use caisson_policy::ChangesMode;

use self::atlas::Atlas;
pub(crate) use self::covers::MAY_HOLD_SECRETS;
use self::search::Bounds;
use crate::disk::{Disk, Kind, Stat, Time, glance};
use crate::error::Result;
use crate::files::Files;
use crate::git::config::Config;
use crate::rules::{Role, Rules};
use crate::text::listing;
use crate::{Changes, Memory, Scope};

/// Where generated files are, inside a run.
const GENERATED: &str = "/.caisson/project";

#[derive(Debug)]
pub struct Survey {
    pub notices: Vec<Event>,
    /// What has to exist inside for the guards, by path.
    pub generated: Vec<(PathBuf, Generated)>,
    /// Lines for git's ignore file.
    pub ignored: Vec<u8>,
    pub(crate) mode: ChangesMode,
    pub(crate) rules: Rules,
    pub(crate) memory: Memory,
    pub(crate) atlas: Atlas,
    pub(crate) covers: BTreeMap<PathBuf, Covered>,
    /// The covers that have not been mounted yet.
    pub(crate) fresh_covers: BTreeSet<PathBuf>,
    /// Each config that has a private copy, as the host last had it.
    pub(crate) configs: Vec<(PathBuf, Config)>,
    /// Each directory that has one.
    pub(crate) scratch: Vec<PathBuf>,
    pub(crate) instructions: BTreeMap<PathBuf, Stat>,
    /// The first directories that were searched.
    pub(crate) nearest: Vec<walk::Visit>,
    /// Once it has, nothing more can be generated.
    pub(crate) has_started: bool,
    others: Vec<PathBuf>,
    /// What earlier runs covered.
    finds: BTreeSet<PathBuf>,
}

/// From the weakest to the strongest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Pin,
    /// No hard link leads across it.
    Fence,
    Seal,
    /// A copy that the run may write and that is thrown away: see [`Changes::scratch`].
    Scratch(usize),
    /// Something generated, read-only.
    With(PathBuf),
    Hide,
}

#[derive(Debug, Clone)]
pub struct Guard {
    pub path: PathBuf,
    pub cover: Cover,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub enum Generated {
    File(Vec<u8>),
    Link(PathBuf),
}

#[derive(Debug, Clone)]
pub(crate) struct Covered {
    pub cover: Cover,
    pub purpose: Purpose,
    pub reason: String,
    /// Of the entry that the cover is on.
    pub stat: Stat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Protected,
    /// With the number of its private copy.
    Config(usize),
    Secret,
    Hidden,
    /// It ends with the entry that it is on.
    Scenery,
}

impl Survey {
    /// Where [`Changes::copies`] has to be, inside a run.
    pub const COPIES: &str = "/.caisson/git";

    /// `others` are the other trees of the host that the run sees. `users_files` are files of the user's git
    /// config. `crashed` are the runs here that were cut off.
    pub fn take(
        scope: Scope,
        mode: ChangesMode,
        memory: Memory,
        others: Vec<PathBuf>,
        users_files: &[PathBuf],
        crashed: &[(RunId, Changes)],
    ) -> Result<Self> {
        let mut rules = Rules::new(scope)?;
        for way in users_files.iter().filter_map(|file| Files::on(Disk::Polite).follow(file)) {
            rules.name(&way, "it is part of your own git config");
        }
        let is_quick = mode == ChangesMode::Live && crashed.is_empty();
        let atlas = Atlas::load(memory.atlas(), rules.key(), is_quick && !rules.has_wildcards());
        let (notices, generated, ignored, covers, fresh_covers, configs, scratch, instructions) =
            Default::default();
        let (has_started, finds) = (false, memory.finds());
        let mut survey = Self {
            notices,
            generated,
            ignored,
            mode,
            rules,
            memory,
            atlas,
            covers,
            fresh_covers,
            configs,
            scratch,
            instructions,
            has_started,
            others,
            finds,
            nearest: Vec::new(),
        };
        let reached: Vec<_> =
            survey.others.iter().filter(|tree| survey.rules.policy_reaches_into(tree)).cloned().collect();
        let found = survey.search(&reached, if is_quick { Bounds::QUICK } else { Bounds::THOROUGH })?;
        for (run, changes) in crashed {
            survey.report_crash(run, changes, &found.candidates);
        }
        survey.choose_covers(found)?;
        survey.fresh_covers.clear();
        Ok(survey)
    }

    pub fn scope(&self) -> &Scope {
        &self.rules.scope
    }

    /// Each comes after those above it.
    pub fn guards(&self) -> impl Iterator<Item = Guard> {
        self.covers.iter().map(|(path, covered)| covered.guard(path))
    }

    pub fn needs_copies(&self) -> bool {
        !self.configs.is_empty()
    }

    pub(crate) fn shown_config(&self, path: &Path, config: &Config) -> Config {
        if config.has_credentials() && !self.rules.is_revealed(path) {
            config.without_credentials()
        } else {
            config.clone()
        }
    }

    pub(crate) fn remember_finds(&mut self) -> Result<()> {
        let covered = self.covers.iter().filter(|it| it.1.purpose != Purpose::Scenery).map(|it| it.0);
        let still_there =
            self.finds.iter().filter(|path| self.covers.contains_key(*path) || glance(path).is_some());
        let all = covered.chain(&self.rules.layout.users).chain(still_there);
        let finds: BTreeSet<_> =
            all.filter(|path| self.rules.scope.area_of(path).is_some()).cloned().collect();
        if finds != self.finds {
            self.memory.keep_finds(&finds)?;
            self.finds = finds;
        }
        Ok(())
    }

    fn is_shown(&self, path: &Path) -> bool {
        self.rules.scope.area_of(path).is_some() || self.others.iter().any(|tree| path.starts_with(tree))
    }

    fn generate(&mut self, content: Generated) -> PathBuf {
        let path = Path::new(GENERATED).join(self.generated.len().to_string());
        self.generated.push((path.clone(), content));
        path
    }

    /// The user may have worked here since, so nothing is moved.
    fn report_crash(&mut self, run: &RunId, changes: &Changes, candidates: &BTreeSet<PathBuf>) {
        let is_unchecked = |path: &&PathBuf| changes.is_live() && self.is_suspect(path, changes.began());
        let all: BTreeSet<_> =
            candidates.iter().chain(&self.rules.news).filter(is_unchecked).cloned().collect();
        if !all.is_empty() {
            let paths: Vec<_> =
                all.iter().map(|path| self.rules.scope.shorten(path).to_string_lossy()).collect();
            let message = format!(
                "run {run} was cut off, and these protected paths have changed since it began: {}",
                paths.join(", ")
            );
            self.notices.push(Event::notice(message, "nothing was moved: check that they are yours"));
        }
        let waiting: Vec<_> = changes
            .pending()
            .unwrap_or_default()
            .into_iter()
            .filter(|it| !it.is_bookkeeping())
            .map(|it| it.path)
            .collect();
        if !waiting.is_empty() {
            let message =
                format!("run {run} was cut off with changes to {}", listing(&self.rules.scope, &waiting));
            self.notices.push(Event::notice(message, format!("`caisson diff {run}` shows them")));
        }
    }

    fn is_suspect(&self, path: &Path, since: Time) -> bool {
        let Ok(Some(stat)) = Disk::Polite.stat(path) else { return false };
        let has_changed = |step: &Path| {
            Disk::Polite.stat(step).is_ok_and(|stat| stat.is_some_and(|it| it.changed >= since))
        };
        // Renaming a directory changes both it and its parent.
        let below_area =
            path.ancestors().skip(1).take_while(|step| self.rules.scope.areas().all(|area| area != *step));
        let was_moved = || {
            below_area.into_iter().any(|step| {
                !self.rules.layout.users.contains(step)
                    && has_changed(step)
                    && step.parent().is_some_and(has_changed)
            })
        };
        stat.kind != Kind::Directory
            && self.rules.role(path) != Role::Ordinary
            && (stat.changed >= since || was_moved())
            && self
                .rules
                .objection(Files::on(Disk::Polite), path, stat.kind)
                .map_or(true, |why| why.is_some())
    }
}

impl Covered {
    pub(crate) fn guard(&self, path: &Path) -> Guard {
        Guard { path: path.to_owned(), cover: self.cover.clone(), reason: self.reason.clone() }
    }
}
