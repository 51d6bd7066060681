//! The end of a run: the sweep, the way back for git's settings, and what the user should hear.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::PathBuf;

use super::holding::MAX_ANNOUNCED;
use super::{DISK, Keeper, Phase};
use crate::changes::replace_git_file;
use crate::disk::{Disk, Stat, glance};
use crate::error::Result;
use crate::files::Files;
use crate::git::commits::carried_notice;
use crate::git::config::Config;
use crate::git::layout::pointed_to;
use crate::git::refs::RefFiles;
use crate::git::settings::Fit;
use crate::memory::Note;
use crate::text::{listing, shell_word};
use crate::{Edit, Kind};

impl Keeper {
    pub(super) fn end(mut self) -> Result<()> {
        self.phase = Phase::Over;
        let swept = self.require_areas().and_then(|()| self.sweep());
        if let Some(queue) = self.watch.take_queue() {
            self.enclosure.hand_over(queue.as_fd());
        }
        swept?;
        if self.is_live() {
            (0..self.survey.configs.len()).try_for_each(|number| self.carry_back(number))?;
            self.raise_changes();
            self.raise_commits();
            let (layout, project) = (&self.survey.rules.layout, &self.survey.rules.scope.project);
            // Only the user can have added a work tree outside the project.
            let is_runs = |git_dir: &&PathBuf| {
                glance(git_dir).is_some()
                    && pointed_to(Files::on(DISK), &git_dir.join("gitdir"))
                        .is_none_or(|entry| entry.starts_with(project) || glance(&entry).is_none())
            };
            for git_dir in layout.git_dirs.difference(&layout.users).filter(is_runs) {
                self.survey.memory.add(Note::Made(git_dir))?;
            }
        }
        self.survey.remember_finds()?;
        self.changes.close(&self.survey.atlas, &mut *self.report, &self.run)
    }

    /// One entry that cannot be dealt with does not spare the others.
    fn sweep(&mut self) -> Result<()> {
        let mut outcome = self.listen();
        self.visits.clear();
        self.begin_walk();
        if self.is_live() {
            self.survey.atlas.complete();
            self.survey.atlas.check(&self.survey.rules.scope.project, None, self.walk);
        }
        while !(self.suspects.is_empty() && self.visits.is_empty()) {
            outcome = outcome.and(self.examine_suspects()).and(self.walk_on(1));
            self.replaced.clear();
        }
        self.survey.atlas.save(if self.is_live() { self.walk } else { 0 });
        outcome
    }

    /// Merges the inert part of what the run did to its copy of a config into the real one.
    fn carry_back(&mut self, number: usize) -> Result<()> {
        let (files, path) = (Files::on(DISK), self.survey.configs[number].0.clone());
        let Some(edits) = self.changes.edits(number)? else {
            self.notice(
                format!("the run left its copy of {} unreadable", self.show(&path)),
                "the real one is unchanged",
            );
            return Ok(());
        };
        if edits.is_empty() {
            return Ok(());
        }
        let real = Config::read(files, &path)?;
        let fit = |edit: &Edit| real.as_ref().map_or(Fit::Conflicts, |real| edit.fit(real));
        let edits = edits.into_iter().filter(|edit| fit(edit) != Fit::Done);
        let (inert, active): (Vec<_>, Vec<_>) =
            edits.partition(|edit| self.survey.rules.is_inert(files, &path, edit));
        let (mut carried, mut waiting): (Vec<_>, Vec<_>) =
            inert.into_iter().partition(|edit| fit(edit) == Fit::Applies);
        if let Some(real) = real.as_ref().filter(|_| !carried.is_empty()) {
            let merged = real.edited(&carried);
            if replace_git_file(&path, real.text(), merged.text()).is_err() {
                waiting.append(&mut carried);
            }
        }
        self.changes.hold_settings(&path, &[&active[..], &waiting].concat())?;
        self.announce_settings(&path, &active);
        let with_credentials: Vec<_> =
            waiting.extract_if(.., |edit| fit(edit) == Fit::LosesCredential).collect();
        if !with_credentials.is_empty() {
            self.held.remove(&path);
            self.announce(
                &path,
                &format!(
                    "a change to {} would drop a credential that the run never saw",
                    Edit::keys(&with_credentials)
                ),
            );
        }
        if !waiting.is_empty() {
            let message = format!(
                "the run's change to {} could not be merged into {}, so yours stays",
                Edit::keys(&waiting),
                self.show(&path)
            );
            self.notice(message, format!("`caisson diff {}` shows it", self.run));
        }
        carried.iter().filter_map(Edit::redirection).for_each(&mut self.report);
        Ok(())
    }

    fn raise_changes(&mut self) {
        let before = &self.survey.instructions;
        let has_changed = |path: &&PathBuf| {
            let key = |stat: Stat| (stat.identity(), stat.changed);
            glance(path).filter(|it| it.kind != Kind::Directory).map(key)
                != before.get(*path).copied().map(key)
        };
        let all: BTreeSet<_> = self.instructions.iter().chain(before.keys()).collect();
        let changed: Vec<_> = all.into_iter().filter(has_changed).cloned().collect();
        let scope = self.survey.rules.scope.clone();
        if !changed.is_empty() {
            self.notice(
                format!("{} changed during the run", listing(&scope, &changed)),
                "agents follow such files, so read the change",
            );
        }
        let raised: Vec<_> = self.raised.keys().cloned().collect();
        if let Some(why) = self.raised.values().next() {
            let message = format!(
                "{} appeared or changed during the run, and stays in place: {why}",
                listing(&scope, &raised)
            );
            self.notice(message, "if your editor did not write it, read it before you open the project");
        }
        if self.held.len() > MAX_ANNOUNCED {
            self.notice(
                format!("{} changes were held in all", self.held.len()),
                format!("`caisson diff {}` shows them", self.run),
            );
        }
    }

    fn raise_commits(&mut self) {
        let (rules, files) = (&self.survey.rules, Files::on(Disk::Polite));
        let (mut carried, mut left_behind) = (Vec::new(), Vec::new());
        for past in &self.pasts {
            let (snapshot, index) = (&past.snapshot, past.snapshot.index_file());
            let (now, new_index) =
                (RefFiles::read(&snapshot.repository), Some(&*index).filter(|it| glance(it) != past.index));
            if now != snapshot.refs || new_index.is_some() {
                carried.extend(snapshot.carried(rules, files, &now.parse(), new_index));
                left_behind.extend(snapshot.left_behind(rules, files, &now.parse()));
            }
        }
        carried_notice(rules, &carried).into_iter().for_each(&mut self.report);
        let command = |verb: &str, in_head: bool| {
            let paths = left_behind.iter().filter(|it| it.1 == in_head);
            let words: Vec<_> = paths.map(|(path, _)| shell_word(rules.scope.shorten(path))).collect();
            (!words.is_empty()).then(|| format!("{verb} -- {}", words.join(" ")))
        };
        let commands: Vec<_> =
            [command("git checkout HEAD", true), command("rm", false)].into_iter().flatten().collect();
        if !commands.is_empty() {
            let paths = listing(&rules.scope, &left_behind.into_iter().map(|it| it.0).collect::<Vec<_>>());
            let message = format!(
                "git moved to a commit in which the protected {paths} differs, and could not write it"
            );
            self.notice(message, format!("to finish: {}", commands.join("; ")));
        }
    }
}
