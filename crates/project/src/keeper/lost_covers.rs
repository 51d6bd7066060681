//! When the host replaces a covered entry, the kernel drops the cover. Until it is back, the run can
//! write there, so what is found there is checked.

use std::path::Path;
use std::time::Duration;

use caisson_policy::ChangesMode;

use super::watch::Interest;
use super::{DISK, Keeper, Phase};
use crate::disk::{Kind, Stat, glance, has_writer};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::git::config::Config;
use crate::git::own_files::GitFile;
use crate::survey::walk::Visit;
use crate::survey::{Covered, Purpose};
use crate::{Cover, Edit, Guard};

/// How long the run stays paused for an editor to finish saving.
const SAVING: Duration = Duration::from_millis(100);
/// The host may replace an entry again while it is being covered.
const ATTEMPTS: usize = 50;

impl Keeper {
    /// Whether a cover that still holds keeps the run from changing `path`.
    pub(super) fn is_under_cover(&self, path: &Path) -> bool {
        path.ancestors().any(|step| {
            self.survey.covers.get(step).is_some_and(|covered| {
                covered.cover != Cover::Pin
                    && glance(step).is_some_and(|now| now.identity() == covered.stat.identity())
            })
        })
    }

    /// Puts a lost cover back. Returns whether `path` needs no more attention.
    pub(super) fn check_cover(&mut self, path: &Path) -> Result<bool> {
        let Some(covered) = self.survey.covers.get(path).cloned() else {
            self.replaced.remove(path);
            return Ok(false);
        };
        let now = glance(path).map_or_else(|| DISK.stat(path), |stat| Ok(Some(stat)))?;
        let is_whole = !self.replaced.contains_key(path)
            && now.is_none_or(|stat| stat.identity() == covered.stat.identity());
        // An overlay keeps the entry that it first saw, and the cover on it.
        let is_staged =
            self.survey.mode == ChangesMode::Staged && self.survey.rules.scope.area_of(path).is_some();
        if is_whole || (is_staged && self.phase != Phase::Before) {
            self.replaced.remove(path);
            if let (Purpose::Config(number), Some(stat)) =
                (covered.purpose, now.filter(|it| !is_staged && it.changed != covered.stat.changed))
            {
                self.note_edit_in_place(path, number, stat)?;
            }
            return Ok(covered.cover != Cover::Pin);
        }
        self.pause()?;
        let is_saved =
            !matches!(covered.purpose, Purpose::Protected | Purpose::Config(_)) || self.wait_for_save(path);
        self.listen()?;
        let steps = self.replaced.get(path).copied().unwrap_or(0);
        let is_hosts = !self.is_live_at(path)
            || self.phase == Phase::Before
            || (is_saved && self.trail.is_hosts(path, steps));
        match covered.purpose {
            Purpose::Secret | Purpose::Hidden => self.cover_again(path, covered)?,
            Purpose::Protected if !self.is_live_at(path) => self.cover_again(path, covered)?,
            Purpose::Scenery => drop(self.survey.covers.remove(path)),
            Purpose::Config(number) => self.recover_config(path, number, covered, is_hosts)?,
            Purpose::Protected => self.recover_protected(path, is_hosts)?,
        }
        self.listen()?;
        self.replaced.remove(path);
        self.trail.forget(path);
        self.mount_fresh_covers()?;
        Ok(self.survey.covers.contains_key(path))
    }

    /// Returns whether a link is there, or a file that has one name and that nobody has open for writing.
    fn wait_for_save(&self, path: &Path) -> bool {
        let is_saved = || match DISK.stat(path) {
            Ok(Some(stat)) if stat.kind == Kind::File => {
                stat.names == 1 && DISK.open(path).is_ok_and(|file| file.is_some_and(|it| !has_writer(&it)))
            }
            stat => stat.is_ok_and(|stat| stat.is_some_and(|it| it.kind == Kind::Link)),
        };
        while !is_saved() {
            if !matches!(self.phase, Phase::Paused { since } if since.elapsed() < SAVING) {
                return self.phase == Phase::Before;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        true
    }

    /// A name that is empty for now keeps its place in the list, for what may come.
    fn cover_again(&mut self, path: &Path, mut covered: Covered) -> Result<()> {
        if let Some(stat) = DISK.stat(path)? {
            covered.stat = stat;
            self.survey.covers.insert(path.to_owned(), covered);
            self.survey.fresh_covers.insert(path.to_owned());
        }
        Ok(())
    }

    fn recover_protected(&mut self, path: &Path, is_hosts: bool) -> Result<()> {
        self.survey
            .covers
            .retain(|other, covered| !(other.starts_with(path) && covered.purpose == Purpose::Protected));
        let Some(stat) = DISK.stat(path)? else { return Ok(()) };
        if is_hosts {
            return self.take_as_users(path, None);
        }
        if stat.kind == Kind::Directory {
            self.visits.push_front(Visit::to_new(path));
            return Ok(());
        }
        self.judge(path, stat)?;
        let is_harmless = self.staying.contains_key(path) && !self.raised.contains_key(path);
        if is_harmless
            && self.wait_for_save(path)
            && glance(path).is_some_and(|now| now.changed == stat.changed)
        {
            self.take_as_users(path, None)?;
        }
        Ok(())
    }

    /// Covers an entry that the user put there during the run. If it was `judged` while the run went on,
    /// it must still be the same.
    pub(super) fn take_as_users(&mut self, path: &Path, judged: Option<Stat>) -> Result<()> {
        self.pause()?;
        if judged.is_some_and(|judged| glance(path) != Some(judged) || !self.wait_for_save(path))
            && self.phase != Phase::Over
        {
            self.suspects.insert(path.to_owned());
            return Ok(());
        }
        self.staying.remove(path);
        if let Some(stat) = DISK.stat(path)? {
            self.survey.cover_users_own(path, stat)?;
            self.survey.put(path, Cover::Seal, Purpose::Protected, "you put it there")?;
            if self.survey.rules.layout.included.contains(path) {
                self.survey.cover_config(path, false)?;
                self.reread_configs()?;
            }
        }
        self.mount_fresh_covers()?;
        self.examine_news(true)
    }

    fn recover_config(&mut self, path: &Path, number: usize, covered: Covered, is_hosts: bool) -> Result<()> {
        let (files, accepted) = (Files::on(DISK), self.survey.configs[number].1.clone());
        let Some(stat) = DISK.stat(path)? else { return Ok(()) };
        let Some(now) = Config::read(files, path)? else {
            self.hold(path, GitFile::Config.why())?;
            DISK.rewrite(path, covered.stat, accepted.text())?;
            return self.cover_again(path, covered);
        };
        let active = self.survey.rules.active_edits(files, path, &accepted, &now);
        let is_approved = self.is_approved(path, now.text());
        if !(active.is_empty() || is_hosts || is_approved) {
            self.hold_settings(path, &accepted)?;
        } else if !self.wait_for_save(path) {
            DISK.rewrite(path, stat, now.text())?;
        }
        if !active.is_empty() && is_hosts && !is_approved && self.phase != Phase::Before {
            let message =
                format!("{} changed in {} from outside the run", Edit::keys(&active), self.show(path));
            self.notice(message, "if that was not you, look at it");
        }
        if DISK.stat(path)?.is_none() {
            DISK.rewrite(path, covered.stat, accepted.text())?;
        }
        self.cover_again(path, covered)?;
        self.accept_config(path, number)
    }

    /// The cover still holds, so this was the host.
    fn note_edit_in_place(&mut self, path: &Path, number: usize, stat: Stat) -> Result<()> {
        self.pause()?;
        if self.wait_for_save(path)
            && !self.replaced.contains_key(path)
            && glance(path).is_some_and(|now| now.identity() == stat.identity())
        {
            self.survey.covers.entry(path.to_owned()).and_modify(|covered| covered.stat = stat);
            self.accept_config(path, number)?;
        }
        Ok(())
    }

    fn accept_config(&mut self, path: &Path, number: usize) -> Result<()> {
        if let Some(config) = Config::read(Files::on(DISK), path)? {
            self.changes.rebase_copy(number, &self.survey.shown_config(path, &config))?;
            self.survey.configs[number].1 = config;
        }
        self.reread_configs()?;
        self.examine_news(true)
    }

    fn reread_configs(&mut self) -> Result<()> {
        let rules = &mut self.survey.rules;
        rules.layout.users.clone().iter().try_for_each(|git_dir| rules.read_config(Files::on(DISK), git_dir))
    }

    /// The run is paused from before a cover's entry is last looked at until the cover is on it.
    pub(super) fn mount_fresh_covers(&mut self) -> Result<()> {
        let mut failure = None;
        for _ in 0..ATTEMPTS {
            if self.survey.fresh_covers.is_empty() || self.phase == Phase::Over {
                self.survey.fresh_covers.clear();
                return Ok(());
            }
            let was_running = self.phase == Phase::Running;
            self.pause()?;
            let mut guards = Vec::new();
            for path in std::mem::take(&mut self.survey.fresh_covers) {
                let (Some(covered), Some(stat)) = (self.survey.covers.get_mut(&path), DISK.stat(&path)?)
                else {
                    continue;
                };
                let is_open = || {
                    DISK.open(&path).is_ok_and(|file| file.is_some_and(|it| has_writer(&it))) && stat.is_own()
                };
                if was_running
                    && covered.purpose == Purpose::Protected
                    && (stat.changed != covered.stat.changed || is_open())
                {
                    self.survey.covers.remove(&path);
                    self.suspects.insert(path);
                    continue;
                }
                if stat.kind == Kind::Directory && matches!(covered.cover, Cover::With(_)) {
                    covered.cover = Cover::Hide;
                }
                covered.stat = stat;
                guards.push((covered.guard(&path), stat.identity()));
                self.survey.rules.signpost(&path);
                self.watch.add(path.parent().unwrap_or(&path), Interest::Entries);
            }
            failure = self.enclosure.cover(guards.iter().map(|it| it.0.clone()).collect()).err();
            let has_moved = |(guard, identity): &&(Guard, _)| {
                glance(&guard.path).is_none_or(|now| now.identity() != *identity)
            };
            let again =
                guards.iter().filter(|it| failure.is_some() || has_moved(it)).map(|it| it.0.path.clone());
            self.survey.fresh_covers.extend(again);
        }
        Err(Error::Enclosure(
            failure.unwrap_or_else(|| std::io::Error::other("a covered path keeps being replaced")),
        ))
    }
}
