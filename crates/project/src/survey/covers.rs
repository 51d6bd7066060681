//! The guard that each of the user's own entries gets.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use caisson_journal::Event;
use caisson_policy::ChangesMode;

use super::search::Found;
use super::secret_files::{self, secret_at, stand_in};
use super::{Cover, Covered, Generated, Purpose, Survey};
use crate::disk::{Disk, Kind, Stat};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::git::config::Config;
use crate::git::layout::pointed_to;
use crate::git::own_files::GitFile;
use crate::memory::Note;
use crate::rules::Role;
use crate::text::{listing, shell_word};

const BY_POLICY: &str = "the policy hides it";
pub(crate) const MAY_HOLD_SECRETS: &str = "it may hold secrets";
const HAS_CREDENTIALS: &str = "git config, less its credentials";
/// Husky writes this directory anew at every `npm install`, and fails if it cannot.
const REWRITTEN_ON_INSTALL: &str = ".husky/_";

impl Survey {
    pub(super) fn choose_covers(&mut self, found: Found) -> Result<()> {
        for directory in &found.closed {
            if self.rules.scope.areas().any(|area| area == directory) {
                return Err(Error::Unenforceable {
                    verb: "search",
                    path: directory.clone(),
                    cause: "it cannot be listed",
                });
            }
            self.put(directory, Cover::Hide, Purpose::Hidden, "it cannot be searched")?;
        }
        let (mut waiting, mut seen, mut secrets) =
            (Vec::from_iter(found.candidates.into_iter().rev()), BTreeSet::new(), BTreeSet::new());
        while let Some(path) = waiting.pop().or_else(|| self.rules.news.pop()) {
            if !seen.insert((path.clone(), self.rules.named.contains_key(&path))) {
                continue;
            }
            let Some(stat) = reachable(&path)? else { continue };
            secrets.extend(secret_at(&self.rules, &path));
            let is_sealed = path
                .parent()
                .and_then(|parent| self.covers.get(parent))
                .is_some_and(|it| it.cover == Cover::Seal);
            if is_sealed && stat.kind == Kind::File && stat.names == 1 && !self.rules.is_hidden(&path) {
                continue;
            }
            self.cover_users_own(&path, stat)?;
            // What a config names may be where the search did not go, and hold links.
            if stat.kind == Kind::Directory
                && self.atlas.get(&path).is_none_or(|(_, marks)| marks.walk == 0)
                && self.rules.named.contains_key(&path)
            {
                waiting.extend(
                    Disk::Polite
                        .list(&path)
                        .unwrap_or_default()
                        .into_iter()
                        .map(|entry| path.join(entry.name)),
                );
            }
        }
        self.cover_repositories()?;
        self.cover_secrets(secrets)?;
        self.cover_other_names()?;
        let is_outermost = |path: &PathBuf, covered: &Covered| {
            let mut above = path.ancestors().skip(1).filter_map(|above| self.covers.get(above));
            !above.any(|outer| {
                outer.cover == Cover::Hide || (outer.cover == Cover::Seal && covered.cover == Cover::Seal)
            })
        };
        self.covers = self
            .covers
            .iter()
            .filter(|it| is_outermost(it.0, it.1))
            .map(|it| (it.0.clone(), it.1.clone()))
            .collect();
        self.covers.keys().for_each(|path| self.rules.signpost(path));
        Ok(())
    }

    /// Guards an entry that was there before the run.
    pub(crate) fn cover_users_own(&mut self, path: &Path, stat: Stat) -> Result<()> {
        let files = Files::on(Disk::Polite);
        if self.rules.is_hidden(path) {
            return self.hide(path, stat);
        }
        let (why, names_its_target) = match self.rules.role(path) {
            Role::Instructions => {
                self.instructions.extend((stat.kind != Kind::Directory).then(|| (path.to_owned(), stat)));
                return Ok(());
            }
            Role::Protected { why, .. } => (why, true),
            Role::OnTheWay { whole } if stat.kind == Kind::Link => {
                ("it leads to a protected path".into(), whole)
            }
            Role::Git(GitFile::Entry, work_tree) => {
                let is_made = self
                    .rules
                    .layout
                    .work_trees
                    .get(&work_tree)
                    .is_some_and(|it| !self.rules.layout.users.contains(&it.git_dir));
                if stat.kind == Kind::Directory || is_made {
                    return Ok(());
                }
                (GitFile::Entry.why().into(), false)
            }
            Role::Git(file, git_dir)
                if !file.is_transient() && self.rules.layout.users.contains(&git_dir) =>
            {
                (file.why().into(), true)
            }
            _ => return Ok(()),
        };
        if stat.kind == Kind::Link
            && let Some(mut way) = files.follow(path)
        {
            if !names_its_target || path.starts_with(&way.end) {
                way.end = path.to_owned();
            }
            self.rules.name(&way, &why);
        }
        let is_split = stat.kind == Kind::Directory && self.rules.has_exception_below(path);
        let is_exposed = match self.rules.scope.area_of(path) {
            Some(_) => self.mode == ChangesMode::Live,
            None => true,
        };
        if is_split || !is_exposed {
            return Ok(());
        }
        if path.ends_with(REWRITTEN_ON_INSTALL) && stat.kind == Kind::Directory && !self.has_started {
            self.scratch.push(path.to_owned());
            return self.put(path, Cover::Scratch(self.scratch.len() - 1), Purpose::Protected, &why);
        }
        self.put(path, Cover::Seal, Purpose::Protected, &why)
    }

    fn hide(&mut self, path: &Path, stat: Stat) -> Result<()> {
        if self.rules.scope.areas().any(|area| area.starts_with(path)) {
            return Err(Error::Unenforceable {
                verb: "hide",
                path: path.to_owned(),
                cause: "the project is in it",
            });
        }
        self.put(path, Cover::Hide, Purpose::Hidden, BY_POLICY)?;
        let target =
            Files::on(Disk::Polite).follow(path).filter(|_| stat.kind == Kind::Link).map(|way| way.end);
        match target.filter(|target| !path.starts_with(target) && self.is_shown(target)) {
            Some(target) if !self.rules.scope.areas().any(|area| area.starts_with(&target)) => {
                self.put(&target, Cover::Hide, Purpose::Hidden, BY_POLICY)
            }
            _ => Ok(()),
        }
    }

    fn cover_repositories(&mut self) -> Result<()> {
        let files = Files::on(Disk::Polite);
        for git_dir in self.rules.layout.users.clone() {
            // Its work tree is out of sight, so `git worktree prune` would delete it.
            let away = pointed_to(files, &git_dir.join("gitdir"))
                .filter(|entry| !entry.starts_with(&self.rules.scope.project));
            if let Some(entry) = &away {
                // `git gc` has to write the logs.
                for entry in Disk::Polite.list(&git_dir)?.iter().filter(|entry| entry.name != "logs") {
                    self.put(
                        &git_dir.join(&entry.name),
                        Cover::Seal,
                        Purpose::Scenery,
                        "it belongs to another work tree",
                    )?;
                }
                let in_git = |work_tree: &&Path| {
                    self.rules.scope.area_of(work_tree).is_some()
                        && !self.rules.scope.project.starts_with(work_tree)
                };
                if let Some(work_tree) = entry.parent().filter(in_git) {
                    self.put(work_tree, Cover::Hide, Purpose::Hidden, "it is another work tree")?;
                }
            } else if self.mode == ChangesMode::Live {
                self.put(&git_dir, Cover::Pin, Purpose::Scenery, "a git directory")?;
            } else if self.mode == ChangesMode::Staged {
                // On an overlay, a hard link gives a file another inode, at which a local `git clone` gives up. Without links it copies.
                let objects = git_dir.join("objects");
                if reachable(&objects)?.is_some_and(|stat| stat.kind == Kind::Directory) {
                    self.put(&objects, Cover::Fence, Purpose::Scenery, "git's objects")?;
                }
            }
            for config in crate::git::own_files::CONFIGS.map(|name| git_dir.join(name)) {
                self.cover_config(&config, away.is_none() && self.mode != ChangesMode::None)?;
            }
        }
        let included: Vec<_> =
            self.rules.layout.included.iter().filter(|file| self.is_shown(file)).cloned().collect();
        included.iter().try_for_each(|file| self.cover_config(file, false))
    }

    /// Git writes its config by way of a lock beside the file that a link leads to, so a link to a private
    /// copy lets that work.
    pub(crate) fn cover_config(&mut self, path: &Path, is_writable: bool) -> Result<()> {
        if reachable(path)?.is_none_or(|stat| stat.kind != Kind::File) || self.rules.is_hidden(path) {
            return Ok(());
        }
        let Ok(Some(config)) = Config::read(Files::on(Disk::Polite), path) else {
            // Git may make sense of more than this does. A nested one is often a test's broken fixture.
            let own = self.rules.layout.work_trees.get(&self.rules.scope.project);
            let is_own =
                own.is_some_and(|own| [&own.git_dir, &own.common].iter().any(|it| path.parent() == Some(it)));
            if !self.has_started && (is_own || self.rules.layout.included.contains(path)) {
                return Err(Error::GitConfig(path.to_owned()));
            }
            let message = format!(
                "{} cannot be read as git config, so it is hidden, and what it names is not protected",
                self.rules.scope.shorten(path).display()
            );
            self.notices.push(Event::notice(message, "`git config --list` shows what is wrong with it"));
            return self.put(
                path,
                Cover::Hide,
                Purpose::Protected,
                "git config that cannot be checked for credentials",
            );
        };
        let must_be_cleaned = config.has_credentials() && !self.rules.is_revealed(path);
        if is_writable {
            let link =
                self.generate(Generated::Link(Path::new(Self::COPIES).join(self.configs.len().to_string())));
            self.put(
                path,
                Cover::With(link),
                Purpose::Config(self.configs.len()),
                "git config, as a private copy",
            )?;
            self.configs.push((path.to_owned(), config));
        } else if must_be_cleaned && self.has_started {
            self.put(path, Cover::Hide, Purpose::Protected, HAS_CREDENTIALS)?;
        } else if must_be_cleaned {
            let cleaned = self.generate(Generated::File(config.without_credentials().text().to_vec()));
            self.put(path, Cover::With(cleaned), Purpose::Protected, HAS_CREDENTIALS)?;
        }
        Ok(())
    }

    fn cover_secrets(&mut self, mut secrets: BTreeSet<PathBuf>) -> Result<()> {
        secrets.retain(|path| !self.rules.is_hidden(path));
        let by_policy =
            self.covers.iter().filter(|(_, covered)| covered.reason == BY_POLICY).map(|(path, _)| path);
        let by_policy: Vec<PathBuf> = by_policy.cloned().collect();
        let mut tracked = secret_files::tracked(&self.rules, secrets.iter().chain(&by_policy).cloned());
        tracked.retain(|path| self.memory.since(Note::Hidden(path)).is_none());
        for path in secrets.difference(&tracked) {
            let stand_in =
                self.generate(Generated::File(stand_in(&shell_word(self.rules.scope.shorten(path)))));
            self.put(path, Cover::With(stand_in), Purpose::Secret, MAY_HOLD_SECRETS)?;
        }
        let untracked = secrets.iter().chain(&by_policy).filter(|path| !tracked.contains(*path));
        self.ignored =
            untracked.filter_map(|path| secret_files::ignore_line(&self.rules, path)).flatten().collect();
        let (visible, hidden): (Vec<_>, Vec<_>) =
            tracked.into_iter().partition(|path| secrets.contains(path));
        if !visible.is_empty() {
            let message = format!(
                "git tracks {}, so the run can read what may be secrets",
                listing(&self.rules.scope, &visible)
            );
            self.notices.push(Event::notice(
                message,
                "take them out of git's history, or list them in `files.reveal` if they are none",
            ));
        }
        if !hidden.is_empty() {
            let message = format!(
                "git tracks the hidden {}, so the run can still read it in git's history",
                listing(&self.rules.scope, &hidden)
            );
            self.notices.push(Event::notice(
                message,
                "`git update-index --skip-worktree PATH` keeps git inside from tripping over it",
            ));
        }
        Ok(())
    }

    /// A guard is on a name, and a file can have several.
    fn cover_other_names(&mut self) -> Result<()> {
        let mut shared = HashMap::new();
        for (path, covered) in &self.covers {
            let is_dependency = self.rules.is_in_dependencies(path);
            if covered.stat.kind == Kind::File && covered.stat.names > 1 && !is_dependency {
                shared.insert(covered.stat.inode, covered.clone());
            }
        }
        if shared.is_empty() {
            return Ok(());
        }
        for (path, inode) in self.other_names(&shared.keys().copied().collect()) {
            let Covered { cover, purpose, reason, .. } = shared[&inode].clone();
            let cover = if matches!(purpose, Purpose::Config(_)) { Cover::Hide } else { cover };
            if !self.covers.contains_key(&path) {
                self.put(&path, cover, Purpose::Scenery, &format!("another name for a file: {reason}"))?;
            }
        }
        Ok(())
    }

    /// The stronger cover stays.
    pub(crate) fn put(&mut self, path: &Path, cover: Cover, purpose: Purpose, reason: &str) -> Result<()> {
        let is_stronger = self.covers.get(path).is_none_or(|old| cover > old.cover);
        if let Some(stat) = reachable(path)?.filter(|_| is_stronger) {
            self.covers.insert(path.to_owned(), Covered { cover, purpose, reason: reason.to_owned(), stat });
            self.fresh_covers.insert(path.to_owned());
        }
        Ok(())
    }
}

/// What is behind a closed directory is hidden with it.
fn reachable(path: &Path) -> Result<Option<Stat>> {
    match Disk::Polite.stat(path) {
        Err(error) if error.is(io::ErrorKind::PermissionDenied) => Ok(None),
        stat => stat,
    }
}
