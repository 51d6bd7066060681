//! Deciding whether an entry that has appeared at a protected path may stay.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::watch::Interest;
use super::{DISK, Keeper, Phase};
use crate::disk::{Disk, Kind, Stat, Time, glance, has_writer};
use crate::error::Result;
use crate::files::Files;
use crate::git::commits::Snapshot;
use crate::git::config::Config;
use crate::git::history::{History, LINK, PLAIN, PROGRAM};
use crate::git::objects::MAX_OBJECT;
use crate::git::own_files::GitFile;
use crate::memory::Note;
use crate::rules::Role;
use crate::survey::secret_files::{secret_at, tracked};
use crate::survey::{MAY_HOLD_SECRETS, Purpose};
use crate::{Cover, Way};

/// A large file grows by whole pages while it is written.
const PAGE: u64 = 4096;
const OPENING: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub(super) struct Stay {
    changed: Time,
    had_writer: bool,
}

/// A repository as the run found it.
#[derive(Debug)]
pub(super) struct Past {
    pub snapshot: Snapshot,
    pub index: Option<Stat>,
    history: Option<History>,
}

impl Past {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self { index: glance(&snapshot.index_file()), snapshot, history: None }
    }

    fn history(&mut self) -> &mut History {
        let objects = || self.snapshot.objects(Files::on(Disk::Polite));
        // The run may have packed the objects since the last time.
        let history = self.history.take().map(|old| old.with_objects(objects()));
        self.history.insert(history.unwrap_or_else(|| History::new(objects(), &self.snapshot.refs.parse())))
    }
}

impl Keeper {
    /// `may_be_old` is for an entry of a directory that the start-up search did not reach.
    pub(super) fn examine(&mut self, path: &Path, may_be_old: bool) -> Result<()> {
        if self.check_cover(path)? || self.is_under_cover(path) {
            return Ok(());
        }
        self.staying.remove(path);
        self.raised.remove(path);
        let Some(stat) = DISK.stat(path).or_else(unless_foreign)? else { return Ok(()) };
        let rules = &self.survey.rules;
        if rules.is_hidden(path)
            && (self.survey.mode != caisson_policy::ChangesMode::Staged
                || rules.scope.area_of(path).is_none())
        {
            // What is both hidden and protected is held like any other.
            if !self.is_live_at(path) || !matches!(rules.role(path), Role::Protected { .. } | Role::Git(..)) {
                self.survey.cover_users_own(path, stat)?;
                return self.mount_fresh_covers();
            }
        }
        if !self.is_live_at(path) || stat.kind == Kind::Directory {
            return Ok(());
        }
        let role = rules.role(path);
        let is_new_to_git = matches!(&role, Role::Git(file, top) if *file != GitFile::Entry && !rules.layout.users.contains(top));
        if may_be_old && stat.changed < self.began && !is_new_to_git {
            return self.adopt(path, stat, &role);
        }
        match role {
            Role::Instructions => drop(self.instructions.insert(path.to_owned())),
            // A link that the user made, in a directory that has changed since.
            Role::Git(GitFile::Other, git_dir)
                if path.parent() == Some(&git_dir) && stat.changed < self.began && !is_new_to_git =>
            {
                return Ok(());
            }
            _ => {}
        }
        self.judge(path, stat)
    }

    fn adopt(&mut self, path: &Path, stat: Stat, role: &Role) -> Result<()> {
        self.survey.cover_users_own(path, stat)?;
        if matches!(role, Role::Git(GitFile::Config, _)) {
            self.survey.cover_config(path, false)?;
        }
        let rules = &self.survey.rules;
        if let Some(file) = secret_at(rules, path).filter(|file| !self.survey.covers.contains_key(file))
            && tracked(rules, [file.clone()]).is_empty()
        {
            if self.phase != Phase::Before {
                let message = format!(
                    "{} was beyond the start-up search, so the run could read it at first",
                    self.show(&file)
                );
                self.notice(message, "later runs hide it from the start");
            }
            self.survey.put(&file, Cover::Hide, Purpose::Hidden, MAY_HOLD_SECRETS)?;
        }
        self.mount_fresh_covers()?;
        self.examine_news(true)
    }

    pub(super) fn judge(&mut self, path: &Path, stat: Stat) -> Result<()> {
        let (files, role) = (Files::on(DISK), self.survey.rules.role(path));
        let by_content = match role {
            Role::Git(GitFile::Hook, _) => path.extension().is_none_or(|extension| extension != "sample"),
            Role::Git(file, _) => !matches!(file, GitFile::Other | GitFile::Todo),
            Role::Protected { .. } => true,
            _ => false,
        };
        let mut stay = Stay { changed: stat.changed, had_writer: false };
        if by_content && stat.kind == Kind::File && self.phase != Phase::Over {
            self.watch.add(path, Interest::Content);
            let file = DISK.open(path).or_else(unless_foreign)?;
            let empty = file.as_ref().and_then(|file| file.metadata().ok()).filter(|now| now.len() == 0);
            stay.had_writer = file.as_ref().is_some_and(has_writer);
            // Git makes a file, opens it and then writes it, and the watch can hear of it before it is open.
            let is_new = |now: &Metadata| {
                now.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < OPENING))
            };
            if empty.is_some_and(|now| stay.had_writer || is_new(&now)) {
                stay.had_writer = true;
                self.staying.insert(path.to_owned(), stay);
                return Ok(());
            }
        }
        if let (Role::Git(GitFile::Todo, _), Kind::File) = (&role, stat.kind) {
            return if self.phase == Phase::Over { self.disarm(path, stat) } else { Ok(()) };
        }
        if let Some(why) = self
            .survey
            .rules
            .objection(files, path, stat.kind)
            .unwrap_or_else(|error| Some(error.to_string()))
        {
            let is_unasked = matches!(role, Role::Protected { unasked: true, .. }) && stat.kind == Kind::File;
            match DISK.bytes(path, MAX_OBJECT).or_else(unless_foreign)? {
                // While it is still open, a cover would not stop a write, so it stays under watch.
                Some(content) if self.is_approved(path, &content) => {
                    if !stay.had_writer && stat.names == 1 {
                        return self.take_as_users(path, Some(stat));
                    }
                }
                Some(content) if self.inherited.get(path) == Some(&content) => {}
                Some(content) if self.is_known(path, stat, &content, stay.had_writer) => {
                    if let Some(way) =
                        files.follow(path).filter(|way| !way.links.is_empty() && !path.starts_with(&way.end))
                    {
                        self.survey.rules.name(&Way { links: way.links[1..].to_vec(), ..way }, &why);
                    }
                }
                _ if is_unasked => drop(self.raised.insert(path.to_owned(), why)),
                // What was seen may have been two of git's steps at once. Nothing moves while the run is paused.
                _ if self.phase == Phase::Running => {
                    self.pause()?;
                    return self.examine(path, false);
                }
                _ if matches!(role, Role::Git(GitFile::Config, _)) && stat.kind == Kind::File => {
                    self.hold_settings(path, &Config::default())?;
                    self.suspects.insert(path.to_owned());
                    return Ok(());
                }
                _ => return self.hold(path, &why),
            }
        }
        if by_content {
            self.staying.insert(path.to_owned(), stay);
        }
        match role {
            Role::Git(GitFile::Entry | GitFile::Common | GitFile::Config, top) => self.discover(&top, false),
            _ => self.examine_news(false),
        }
    }

    pub(super) fn recheck_staying(&mut self) {
        let has_changed = |(path, stay): &(&PathBuf, &Stay)| {
            stay.had_writer || glance(path).is_none_or(|stat| stat.changed != stay.changed)
        };
        self.suspects.extend(self.staying.iter().filter(has_changed).map(|(path, _)| path.clone()));
    }

    pub(super) fn is_approved(&self, path: &Path, content: &[u8]) -> bool {
        self.survey.memory.since(Note::Approved(path, content)).is_some_and(|time| time >= self.began)
    }

    fn is_known(&mut self, path: &Path, stat: Stat, content: &[u8], is_being_written: bool) -> bool {
        let rules = &self.survey.rules;
        let Some((_, below)) =
            rules.work_tree_of(path).filter(|_| !matches!(rules.role(path), Role::Git(..)))
        else {
            return false;
        };
        let modes: &[u32] = match stat.kind {
            Kind::Link => &[LINK],
            _ if stat.mode & 0o111 == 0 => &[PLAIN, PROGRAM],
            _ => &[PROGRAM],
        };
        let may_be_a_start = is_being_written && (content.len() as u64).is_multiple_of(PAGE);
        self.pasts.iter_mut().map(Past::history).any(|history| {
            modes.iter().any(|mode| history.had(below, *mode, content))
                || (may_be_a_start && history.had_start(below, content))
        })
    }
}

/// Another user's entry that this one cannot read is out of the run's reach too.
fn unless_foreign<T>(error: crate::Error) -> Result<Option<T>> {
    if error.is(std::io::ErrorKind::PermissionDenied) { Ok(None) } else { Err(error) }
}
