//! The files of a git directory that can have the host run a program, and when they do not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::{Config, MAX_CONFIG};
use super::layout::{pointed_to, pointer};
use super::settings::Edit;
use crate::disk::{Disk, Kind};
use crate::error::Result;
use crate::files::{Files, is_direct};
use crate::rules::{Role, Rules};

pub(crate) const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const FILES: [(&str, GitFile); 14] = [
    (CONFIGS[0], GitFile::Config),
    (CONFIGS[1], GitFile::Config),
    ("hooks", GitFile::Hook),
    ("commondir", GitFile::Common),
    ("gitdir", GitFile::Back),
    ("objects/info/alternates", GitFile::Alternates),
    ("objects/info/http-alternates", GitFile::Remote),
    ("remotes", GitFile::Remote),
    ("branches", GitFile::Remote),
    ("rebase-merge/git-rebase-todo", GitFile::Todo),
    ("rebase-merge/git-rebase-todo.backup", GitFile::Todo),
    ("sequencer/todo", GitFile::Todo),
    ("rebase-merge/strategy", GitFile::Strategy),
    ("sequencer/opts", GitFile::Strategy),
];
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
const BY_LINK: &str = "a link here leads a protected path somewhere that is not checked";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GitFile {
    /// A work tree's `.git`.
    Entry,
    Config,
    Hook,
    Common,
    /// From a git directory to its linked work tree.
    Back,
    Alternates,
    /// The old way to define a remote.
    Remote,
    Todo,
    Strategy,
    Other,
}

impl GitFile {
    pub(crate) fn at(git_dir: &Path, path: &Path) -> Self {
        let below = path.strip_prefix(git_dir).unwrap_or(path).as_os_str().to_ascii_lowercase();
        FILES
            .iter()
            .find(|(name, _)| Path::new(&below).starts_with(name))
            .map_or(Self::Other, |(_, file)| *file)
    }

    pub(crate) fn paths_in(git_dir: &Path) -> impl Iterator<Item = PathBuf> {
        FILES.iter().map(|(name, _)| git_dir.join(name))
    }

    /// Whether git itself changes it in the course of ordinary work.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Todo | Self::Strategy | Self::Other)
    }

    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::Config => "git's config can name programs to run",
            Self::Hook => "git runs it as a hook",
            Self::Entry | Self::Common | Self::Back => {
                "it points git to a directory whose config and hooks git then obeys"
            }
            Self::Alternates => "it gives git the objects of another repository",
            Self::Remote => "it tells git where to fetch and push, and with which program",
            Self::Todo => "`git rebase --continue` runs its exec lines",
            Self::Strategy => "git runs the merge strategy that it names",
            Self::Other => "git would write through this link",
        }
    }
}

/// The lines of a rebase's plan that run a command.
pub(crate) fn is_exec(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"x") || line.starts_with(b"exec")
}

impl Rules {
    /// Why an entry that a run made must not be in the project, if there is a reason.
    pub(crate) fn objection(&self, files: Files<'_>, path: &Path, kind: Kind) -> Result<Option<String>> {
        Ok(match self.role(path) {
            Role::Protected { why, .. } => Some(why),
            Role::OnTheWay { .. } if kind == Kind::Link => Some(BY_LINK.into()),
            Role::Git(file, top) => {
                (!self.is_harmless(files, file, &top, path, kind)?).then(|| file.why().into())
            }
            _ if kind == Kind::Link => {
                files.follow(path).and_then(|way| self.unchecked(files, path, &way.end)).map(str::to_owned)
            }
            _ => None,
        })
    }

    /// Why a link must not lead to `end`: protected names would then appear below it unseen.
    fn unchecked(&self, files: Files<'_>, link: &Path, end: &Path) -> Option<&'static str> {
        if end.starts_with(&self.scope.state) {
            return Some("it leads into Caisson's state, where a run's files are not checked");
        }
        let may_be_directory = || !files.kind(end).is_ok_and(|kind| kind == Some(Kind::File));
        (self.is_in_dependencies(end) && !self.is_in_dependencies(link) && may_be_directory())
            .then_some("it leads to a directory among the dependencies, whose files are not checked")
    }

    fn is_harmless(
        &self,
        files: Files<'_>,
        file: GitFile,
        git_dir: &Path,
        path: &Path,
        kind: Kind,
    ) -> Result<bool> {
        if kind != Kind::File {
            // `git init` tries a link out under a name like this, and git's file-system monitor keeps a socket here.
            let is_trial = path.parent() == Some(git_dir)
                && path.file_name().is_some_and(|name| name.len() == 7 && name.as_bytes().starts_with(b"t"));
            return Ok(
                kind == Kind::Directory || (file == GitFile::Other && (kind == Kind::Special || is_trial))
            );
        }
        let every_line = |is_fine: &dyn Fn(&[u8]) -> bool| -> Result<bool> {
            Ok(files
                .read(path, MAX_CONFIG)?
                .is_some_and(|text| text.split(|byte| *byte == b'\n').all(is_fine)))
        };
        let is_strategy =
            |name: &[u8]| name.is_empty() || STRATEGIES.iter().any(|known| known.as_bytes() == name);
        Ok(match file {
            GitFile::Common | GitFile::Back if self.layout.users.contains(git_dir) => false,
            GitFile::Entry | GitFile::Common => self.leads_safely(files, path)?,
            GitFile::Back => pointed_to(files, path).is_some_and(|entry| {
                // The user may be adding a work tree, whose directory git makes first.
                let is_new = |work_tree| {
                    Disk::Polite.list(work_tree).is_ok_and(|entries| {
                        entries.iter().all(|it| it.name == ".git" && it.kind == Kind::File)
                    })
                };
                entry.starts_with(&self.scope.project)
                    || pointed_to(files, &entry).as_deref() == Some(git_dir)
                    || entry.parent().is_some_and(is_new)
            }),
            GitFile::Config => Config::read(files, path)?
                .is_some_and(|config| self.active_edits(files, path, &Config::default(), &config).is_empty()),
            GitFile::Hook => path.extension().is_some_and(|extension| extension == "sample"),
            GitFile::Alternates => every_line(&|line| {
                let store = OsStr::from_bytes(line).as_ref();
                line.is_empty()
                    || (!line.starts_with(b"\"")
                        && self.reach_directly(files, &git_dir.join("objects"), store).is_some())
            })?,
            GitFile::Remote => false,
            GitFile::Todo => every_line(&|line| !is_exec(line))?,
            GitFile::Strategy if path.ends_with("opts") => {
                Config::read(files, path)?.is_some_and(|options| {
                    options.paths("options", "strategy").all(|name| is_strategy(name.as_os_str().as_bytes()))
                })
            }
            GitFile::Strategy => every_line(&is_strategy)?,
            GitFile::Other => true,
        })
    }

    /// The edits between two versions of the config at `path` that are not inert.
    pub(crate) fn active_edits(
        &self,
        files: Files<'_>,
        path: &Path,
        before: &Config,
        after: &Config,
    ) -> Vec<Edit> {
        Edit::between(before, after).into_iter().filter(|edit| !self.is_inert(files, path, edit)).collect()
    }

    pub(crate) fn is_inert(&self, files: Files<'_>, config: &Path, edit: &Edit) -> bool {
        let git_dir = config.parent().unwrap_or(config);
        let is_work_tree = |path: &[u8]| {
            let work_tree = self.reach_directly(files, git_dir, OsStr::from_bytes(path).as_ref());
            let is_below_project = work_tree
                .is_some_and(|it| it.parent().is_some_and(|above| above.starts_with(&self.scope.project)));
            is_below_project && !self.layout.users.contains(git_dir)
        };
        match self.role(config) {
            Role::Protected { .. } => false,
            _ => self.is_unprotected(config) || edit.is_inert(is_work_tree),
        }
    }

    /// Whether a pointer leads to a git directory whose files are checked.
    pub(crate) fn leads_safely(&self, files: Files<'_>, file: &Path) -> Result<bool> {
        let written =
            pointer(files, file).filter(|_| files.kind(file).is_ok_and(|kind| kind == Some(Kind::File)));
        let Some(git_dir) = written.and_then(|path| self.reach_directly(files, file.parent()?, &path)) else {
            return Ok(false);
        };
        // Under a stage, only what the run changed is checked, and not what was there.
        let is_checked = if files.layers.is_empty() { &self.layout.git_dirs } else { &self.layout.users };
        Ok(is_checked.contains(&git_dir) || !self.is_armed(Files::on(files.disk), &git_dir)?)
    }

    /// Whether git would find something to run here, if this were a git directory.
    pub(crate) fn is_armed(&self, files: Files<'_>, directory: &Path) -> Result<bool> {
        let mut waiting: Vec<_> = GitFile::paths_in(directory).collect();
        while let Some(path) = waiting.pop() {
            let is_harmless = match (files.kind(&path)?, GitFile::at(directory, &path)) {
                (None, _) => true,
                (Some(Kind::Directory), _) => {
                    waiting.extend(files.disk.list(&path)?.into_iter().map(|entry| path.join(entry.name)));
                    true
                }
                (Some(Kind::File), GitFile::Common) => {
                    pointed_to(files, &path).is_some_and(|common| self.layout.users.contains(&common))
                        || directory.parent().and_then(Path::parent).is_some_and(|it| {
                            Some(it.to_owned()) == pointed_to(files, &path)
                                && self.layout.git_dirs.contains(it)
                        })
                }
                (Some(kind), file) => self.is_harmless(files, file, directory, &path, kind)?,
            };
            if !is_harmless {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Where `path` leads from `start`, if that is in the project and no link has a say in it.
    fn reach_directly(&self, files: Files<'_>, start: &Path, path: &Path) -> Option<PathBuf> {
        let way = files.follow(&start.join(path)).filter(|way| is_direct(path) && way.links.is_empty())?;
        (self.scope.area_of(&way.end).is_some() && !self.is_hidden(&way.end)).then_some(way.end)
    }
}
