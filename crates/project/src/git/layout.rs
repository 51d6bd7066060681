//! Finding git directories and work trees, and the files that their config names.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Repository;
use super::config::Config;
use super::own_files::{CONFIGS, GitFile};
use crate::disk::{Disk, Kind};
use crate::error::Result;
use crate::files::Files;
use crate::git_entry;
use crate::rules::{Rules, is_named};
use crate::text::escaped;

const HOOKS: &str = include_str!("../../data/git-hooks.txt");
/// Git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_POINTER: u64 = 8192;
const IN_HOOKS_PATH: &str = "git runs it as a hook, by core.hooksPath";
const INCLUDED: &str = "git includes it in its config, which can name programs to run";

#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub git_dirs: BTreeSet<PathBuf>,
    /// Those that were there before any run, or that the user has made their own. Their config is believed.
    pub users: BTreeSet<PathBuf>,
    pub work_trees: BTreeMap<PathBuf, Repository>,
    /// The files that config includes, or is a link to.
    pub included: BTreeSet<PathBuf>,
    hooks_paths: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

/// A git directory outside the project that points back to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideGit {
    /// What has to be granted. It holds the work tree's own git directory.
    #[serde(with = "escaped")]
    pub common: PathBuf,
}

/// `None` unless the project's `.git` leads out of it. The error is a directory that does not point back.
pub fn outside_git(project: &Path) -> Option<std::result::Result<OutsideGit, PathBuf>> {
    let files = Files::on(Disk::Polite);
    let git_dir = git_dir_of(files, project).filter(|git_dir| !git_dir.starts_with(project))?;
    let common = match pointed_to(files, &git_dir.join("commondir")) {
        Some(common) => {
            let is_its_own = git_dir.parent() == Some(&common.join("worktrees"));
            let points_back = pointed_to(files, &git_dir.join("gitdir")) == Some(git_entry(project));
            (is_its_own && points_back).then_some(common)
        }
        None => stated_work_trees(files, &git_dir).contains(&project.to_owned()).then(|| git_dir.clone()),
    };
    Some(common.filter(|common| has_shape(files, common)).map(|common| OutsideGit { common }).ok_or(git_dir))
}

/// Whether git would take it for a git directory, whatever its name.
pub(crate) fn has_shape(files: Files<'_>, directory: &Path) -> bool {
    let has = |name: &str| files.kind(&directory.join(name)).is_ok_and(|kind| kind.is_some());
    has("HEAD") && ((has("objects") && has("refs")) || has("commondir"))
}

/// The path that a pointer file has, as it is written.
pub(crate) fn pointer(files: Files<'_>, file: &Path) -> Option<PathBuf> {
    files.kind(file).ok()??;
    let bytes = files.read(&files.follow(file)?.end, MAX_POINTER).ok()??;
    let mut path = if is_named(file, ".git") { bytes.strip_prefix(b"gitdir: ")? } else { &bytes };
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    (!path.is_empty() && !path.contains(&0)).then(|| OsStr::from_bytes(path).into())
}

pub(crate) fn pointed_to(files: Files<'_>, file: &Path) -> Option<PathBuf> {
    Some(files.follow(&file.parent()?.join(pointer(files, file)?))?.end)
}

fn git_dir_of(files: Files<'_>, work_tree: &Path) -> Option<PathBuf> {
    files.kind(&git_entry(work_tree)).ok()??;
    let entry = files.follow(&git_entry(work_tree))?.end;
    match files.kind(&entry).ok()?? {
        Kind::Directory => Some(entry),
        _ => pointed_to(files, &git_entry(work_tree)),
    }
}

fn stated_work_trees(files: Files<'_>, git_dir: &Path) -> Vec<PathBuf> {
    let configs = CONFIGS.iter().filter_map(|name| Config::read(files, &git_dir.join(name)).ok()?);
    let stated = configs.flat_map(|config| config.paths("core", "worktree").collect::<Vec<_>>());
    stated.filter_map(|path| Some(files.follow(&git_dir.join(path))?.end)).collect()
}

impl Rules {
    /// Takes note of what `directory` is to git. `is_users` says which git directories are to be believed.
    pub(crate) fn discover(
        &mut self,
        files: Files<'_>,
        directory: &Path,
        is_users: &dyn Fn(&Self, &Path) -> bool,
    ) -> Result<()> {
        if !self.layout.users.contains(directory)
            && (is_named(directory, ".git") || has_shape(files, directory))
        {
            self.add_git_dir(files, directory, is_users)?;
        }
        let is_settled = |known: &Repository| {
            known.git_dir == git_entry(directory) && self.layout.users.contains(&known.git_dir)
        };
        if self.layout.work_trees.get(directory).is_some_and(is_settled)
            && files.kind(&git_entry(directory))? == Some(Kind::Directory)
        {
            return Ok(());
        }
        if let Some(git_dir) = git_dir_of(files, directory).filter(|it| self.scope.area_of(it).is_some()) {
            let entry = git_entry(directory);
            if git_dir == entry || is_users(self, &entry) || self.leads_safely(files, &entry)? {
                self.add_git_dir(files, &git_dir, is_users)?;
                self.add_work_tree(files, directory, &git_dir);
            }
        }
        Ok(())
    }

    pub(crate) fn add_git_dir(
        &mut self,
        files: Files<'_>,
        git_dir: &Path,
        is_users: &dyn Fn(&Self, &Path) -> bool,
    ) -> Result<()> {
        let is_new = self.layout.git_dirs.insert(git_dir.to_owned());
        if is_new {
            self.signpost(git_dir);
            GitFile::paths_in(git_dir).for_each(|path| self.announce(&path));
            self.name_hooks(files, git_dir, git_dir, git_dir);
        }
        let is_believed = self.layout.users.contains(git_dir);
        if is_believed && !is_new {
            return Ok(());
        }
        if is_users(self, git_dir) {
            self.layout.users.insert(git_dir.to_owned());
            self.read_config(files, git_dir)?;
        }
        let pointer = git_dir.join("commondir");
        if let Some(common) = pointed_to(files, &pointer).filter(|it| self.scope.area_of(it).is_some()) {
            let is_followed = self.layout.users.contains(git_dir) || self.leads_safely(files, &pointer)?;
            if is_followed && !self.layout.git_dirs.contains(&common) {
                self.add_git_dir(files, &common, is_users)?;
            }
            self.name_hooks(files, git_dir, git_dir, &common);
        }
        for work_tree in stated_work_trees(files, git_dir) {
            if work_tree.starts_with(&self.scope.project) && !self.layout.work_trees.contains_key(&work_tree)
            {
                self.add_work_tree(files, &work_tree, git_dir);
            }
        }
        Ok(())
    }

    fn add_work_tree(&mut self, files: Files<'_>, work_tree: &Path, git_dir: &Path) {
        let common = pointed_to(files, &git_dir.join("commondir")).unwrap_or_else(|| git_dir.to_owned());
        let config = Config::read(files, &common.join("config")).ok().flatten().unwrap_or_default();
        let id_length = if config.paths("extensions", "objectformat").any(|format| format == *"sha256") {
            32
        } else {
            20
        };
        self.name_hooks(files, work_tree, git_dir, &common);
        self.layout
            .work_trees
            .insert(work_tree.to_owned(), Repository { git_dir: git_dir.to_owned(), common, id_length });
    }

    /// Protects what the config of one of the user's git directories names. Every include counts, since a
    /// run can change what its condition depends on.
    pub(crate) fn read_config(&mut self, files: Files<'_>, git_dir: &Path) -> Result<()> {
        let mut waiting: Vec<_> = CONFIGS.iter().map(|name| (git_dir.join(name), 0)).collect();
        let mut seen = BTreeSet::new();
        while let Some((path, depth)) = waiting.pop() {
            let Some(way) = files.follow(&path).filter(|way| seen.insert(way.end.clone())) else { continue };
            if depth > 0 || !way.links.is_empty() {
                self.name(&way, INCLUDED);
                self.layout.included.insert(way.end.clone());
            }
            // One that the user cannot read is nothing to git either.
            let Ok(Some(config)) = Config::read(files, &way.end) else { continue };
            let includes = config.paths("include", "path").chain(config.paths("includeif", "path"));
            let includes = includes
                .map(|included| (path.with_file_name("").join(self.expand_home(&included)), depth + 1));
            waiting.extend(includes.filter(|_| depth < MAX_INCLUDE_DEPTH));
            self.layout
                .hooks_paths
                .entry(git_dir.to_owned())
                .or_default()
                .extend(config.paths("core", "hookspath"));
        }
        // On a push, and in a bare repository, hooks run in the git directory.
        self.name_hooks(files, git_dir, git_dir, git_dir);
        for (work_tree, Repository { git_dir: own, common, .. }) in self.layout.work_trees.clone() {
            if own == git_dir || common == git_dir {
                self.name_hooks(files, &work_tree, &own, &common);
            }
        }
        Ok(())
    }

    fn name_hooks(&mut self, files: Files<'_>, start: &Path, git_dir: &Path, common: &Path) {
        let configured =
            [git_dir, common].into_iter().filter_map(|it| self.layout.hooks_paths.get(it)).flatten();
        let paths = configured.chain([&self.scope.hooks_path]).filter(|path| *path != Path::new(""));
        let ways: Vec<_> =
            paths.filter_map(|path| files.follow(&start.join(self.expand_home(path)))).collect();
        for way in ways {
            if !start.starts_with(&way.end) && !self.scope.project.starts_with(&way.end) {
                self.name(&way, IN_HOOKS_PATH);
                continue;
            }
            // The hooks are among the project's other files.
            for hook in HOOKS.split_whitespace().filter_map(|name| files.follow(&way.end.join(name))) {
                self.name(&hook, IN_HOOKS_PATH);
            }
        }
    }

    fn expand_home(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |below| self.scope.home.join(below))
    }

    /// The nearest work tree around `path`, and the path below it.
    pub(crate) fn work_tree_of<'a>(&self, path: &'a Path) -> Option<(&Repository, &'a Path)> {
        path.ancestors()
            .skip(1)
            .find_map(|top| Some((self.layout.work_trees.get(top)?, path.strip_prefix(top).ok()?)))
    }
}
