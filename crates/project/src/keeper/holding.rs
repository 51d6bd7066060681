//! Taking a protected change out of the project. Nothing is deleted.

use std::ffi::OsString;
use std::path::Path;

use caisson_journal::Event;

use super::{DISK, Keeper};
use crate::disk::Stat;
use crate::error::Result;
use crate::files::Files;
use crate::git::config::{Config, MAX_CONFIG};
use crate::git::own_files::{GitFile, is_exec};
use crate::survey::Purpose;
use crate::text::shell_word;
use crate::{Cover, Edit};

/// A run can plant any number. `caisson diff` lists them all.
pub(super) const MAX_ANNOUNCED: usize = 100;

impl Keeper {
    /// Moves the entry into the run's changes.
    pub(super) fn hold(&mut self, path: &Path, why: &str) -> Result<()> {
        self.pause()?;
        self.staying.remove(path);
        match self.changes.hold(path, why) {
            Ok(true) => self.announce(path, why),
            Ok(false) => {}
            // A run can fill the disk. Nothing runs a sample.
            Err(error) => {
                let name = OsString::from(format!("held-{}-{}.sample", self.run, self.held.len()));
                let aside = path.with_file_name(&name);
                DISK.rename_in_place(path, &name, false)?;
                self.survey.put(&aside, Cover::Seal, Purpose::Scenery, why)?;
                self.held.insert(aside.clone());
                let message = format!(
                    "{} could not be held ({error}), and is now {}",
                    self.show(path),
                    self.show(&aside)
                );
                self.notice(message, format!("{why}: read it before you rename it back"));
                self.mount_fresh_covers()?;
            }
        }
        Ok(())
    }

    /// Takes what is not inert, and was not in `accepted`, out of a git config.
    pub(super) fn hold_settings(&mut self, path: &Path, accepted: &Config) -> Result<()> {
        self.pause()?;
        let (files, why) = (Files::on(DISK), GitFile::Config.why());
        let Some((config, stat)) = Config::read(files, path).ok().flatten().zip(DISK.stat(path)?) else {
            return self.hold(path, why);
        };
        let edits = self.survey.rules.active_edits(files, path, accepted, &config);
        let cleaned = config.edited(&edits.iter().map(Edit::reversed).collect::<Vec<_>>());
        let is_clean = self.survey.rules.active_edits(files, path, accepted, &cleaned).is_empty();
        // Written anew in any case: the run may have the old file open.
        if !is_clean
            || self
                .changes
                .hold_settings(path, &edits)
                .and_then(|()| DISK.rewrite(path, stat, cleaned.text()))
                .is_err()
        {
            return self.hold(path, why);
        }
        self.announce_settings(path, &edits);
        Ok(())
    }

    /// `git rebase --exec` is ordinary work while the run goes on. Afterwards, the user would run it.
    pub(super) fn disarm(&mut self, path: &Path, stat: Stat) -> Result<()> {
        let why = GitFile::Todo.why();
        let Some(plan) = DISK.read(path, MAX_CONFIG)? else { return self.hold(path, why) };
        let users = self.inherited.get(path).map_or(&[][..], Vec::as_slice);
        let is_users =
            |line: &[u8]| users.split(|byte| *byte == b'\n').any(|own| own.trim_ascii() == line.trim_ascii());
        let kept = plan
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|line| !is_exec(line) || is_users(line))
            .collect::<Vec<_>>()
            .concat();
        if kept != plan {
            if self
                .changes
                .hold_copy(path, why, &kept)
                .and_then(|()| DISK.rewrite(path, stat, &kept))
                .is_err()
            {
                return self.hold(path, why);
            }
            self.announce(path, why);
        }
        Ok(())
    }

    pub(super) fn announce_settings(&mut self, path: &Path, edits: &[Edit]) {
        if !edits.is_empty() {
            self.held.remove(path);
            self.announce(path, &format!("a change to {} is not known to be harmless", Edit::keys(edits)));
        }
    }

    pub(super) fn announce(&mut self, path: &Path, why: &str) {
        if self.held.insert(path.to_owned()) && self.held.len() <= MAX_ANNOUNCED {
            let command = format!(
                "caisson apply {} --include {}",
                self.run,
                shell_word(self.survey.rules.scope.shorten(path))
            );
            let event = Event::held(self.show(path), why.to_owned(), command);
            (self.report)(event);
        }
    }
}
