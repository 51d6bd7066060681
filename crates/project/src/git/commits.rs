//! A repository as it was when a run began, and what the run has committed or staged since.
//!
//! Git would write that content to its protected path at the next checkout, so the user is told.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use caisson_journal::Event;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::objects::{MAX_OBJECT, Objects, id_of};
use super::refs::{HEAD, RefFiles, Refs};
use super::{Repository, index};
use crate::files::Files;
use crate::rules::{Role, Rules};
use crate::text::{escaped, listing, shell_word};

const MAX_MOVED_REFS: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    #[serde(with = "escaped")]
    pub work_tree: PathBuf,
    pub repository: Repository,
    pub refs: RefFiles,
    /// The digest of the index, for a staged run.
    pub index: Option<String>,
}

impl Snapshot {
    pub(crate) fn index_file(&self) -> PathBuf {
        self.repository.git_dir.join("index")
    }

    pub(crate) fn objects(&self, files: Files<'_>) -> Objects {
        let store = self.repository.common.join("objects");
        Objects::open(files.staged_at(&store).into_iter().chain([store]).collect())
    }

    /// The protected paths that have new content in the commits that `now` leads to, or in `index`.
    pub(crate) fn carried(
        &self,
        rules: &Rules,
        files: Files<'_>,
        now: &Refs,
        index: Option<&Path>,
    ) -> Vec<PathBuf> {
        let before = self.refs.parse();
        let mut history = History::new(self.objects(files), &before);
        let is_protected =
            |path: &Path| matches!(rules.role(&self.work_tree.join(path)), Role::Protected { .. });
        let moved = now.0.keys().filter(|name| !name.starts_with("refs/remotes/"));
        let moved = moved
            .filter_map(|name| Some((before.resolve(name), now.resolve(name)?)))
            .filter(|(old, new)| old.as_ref() != Some(new));
        let mut versions = BTreeSet::new();
        for (old, new) in moved.take(MAX_MOVED_REFS).collect::<BTreeSet<_>>() {
            let changes = history.changes(old.or_else(|| before.resolve(HEAD)).as_ref(), &new).into_iter();
            versions.extend(
                changes
                    .filter(|it| is_protected(&it.0))
                    .filter_map(|(path, version)| Some((path, version?.1))),
            );
        }
        let is_plain = rules.scope.protect.is_empty() && rules.named.is_empty();
        let _ = index.and_then(|file| {
            index::scan(files.disk, file, self.repository.id_length, |entry| {
                let may_matter = !is_plain || entry.path.iter().any(|name| rules.notable.has(name));
                if may_matter && is_protected(entry.path) {
                    versions.insert((entry.path.to_owned(), entry.id.to_vec()));
                }
                ControlFlow::Continue(())
            })
        });
        versions.retain(|(path, id)| {
            !self.has_on_disk(files, path, Some(id)) && !history.had_object(path, id, None)
        });
        versions
            .into_iter()
            .map(|(path, _)| self.work_tree.join(path))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The protected paths that a checkout inside had to leave as they were, and whether `HEAD` has each.
    pub(crate) fn left_behind(&self, rules: &Rules, files: Files<'_>, now: &Refs) -> Vec<(PathBuf, bool)> {
        let before = self.refs.parse();
        let Some(head) = now.resolve(HEAD) else { return Vec::new() };
        let mut history = History::new(self.objects(files), &before);
        let mut changes = history.changes(before.resolve(HEAD).as_ref(), &head);
        changes.retain(|(path, version)| {
            let id = version.as_ref().map(|version| &version.1);
            matches!(rules.role(&self.work_tree.join(path)), Role::Protected { .. })
                && !self.has_on_disk(files, path, id)
                && id.is_none_or(|id| history.had_object(path, id, None))
        });
        changes.into_iter().map(|(path, version)| (self.work_tree.join(path), version.is_some())).collect()
    }

    fn has_on_disk(&self, files: Files<'_>, path: &Path, id: Option<&Vec<u8>>) -> bool {
        let content = files.disk.bytes(&self.work_tree.join(path), MAX_OBJECT).ok().flatten();
        content.map(|content| id_of("blob", &content, self.repository.id_length)).as_ref() == id
    }
}

pub(crate) fn carried_notice(rules: &Rules, paths: &[PathBuf]) -> Option<Event> {
    let first = shell_word(rules.scope.shorten(paths.first()?));
    Some(Event::notice(
        format!(
            "git's commits or index have new content for the protected {}, which a checkout, reset or stash would put in place",
            listing(&rules.scope, paths)
        ),
        format!("read it first: git log --all -p -- {first}; git diff --cached -- {first}"),
    ))
}
