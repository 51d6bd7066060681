//! What the user has done since a run began, and a change would overwrite.

use std::path::Path;

use super::Changes;
use super::change::{Change, Nature, Side};
use super::record::{Print, are_alike};
use crate::disk::Disk;
use crate::error::Result;
use crate::git::commits::Snapshot;
use crate::git::index;
use crate::git::refs::{self, HEAD, PACKED, RefFiles, Refs};

const DISK: Disk = Disk::Insistent;

impl Changes {
    /// Compares the project's entry with the `expected` one. `None` if there is nothing to do.
    pub(super) fn check(
        &self,
        mut change: Change,
        expected: Option<Print>,
        is_disturbed: bool,
    ) -> Result<Option<Change>> {
        let (path, now) = (&change.path, DISK.stat(&change.path)?);
        let is_stale_lock =
            change.is_in_git && change.after.is_some() && path.extension().is_some_and(|it| it == "lock");
        if (is_stale_lock && !change.is_directory(Side::After))
            || (change.nature == Nature::Object && now.is_some())
        {
            return Ok(None);
        }
        let is_as_expected = match (&expected, now) {
            (Some(expected), Some(now)) => expected.matches(path, now)?,
            (expected, now) => expected.is_none() && now.is_none(),
        };
        if is_as_expected && !is_disturbed {
            return Ok(Some(change));
        }
        let is_done = change.source.as_ref().map_or(Ok(now.is_none()), |source| are_alike(path, source))?;
        let is_made_too =
            expected.is_none() && change.is_directory(Side::Before) && change.is_directory(Side::After);
        if is_done || is_made_too || change.nature == Nature::Scratch {
            return Ok(None);
        }
        let verb = match (&expected, now) {
            (_, None) if change.nature == Nature::Object || change.is_directory(Side::After) => {
                return Ok(Some(change));
            }
            (_, None) => "removed",
            (None, Some(_)) => "created",
            _ => "changed",
        };
        change.conflict = Some(format!("it was {verb} in the project since the run began"));
        Ok(Some(change))
    }

    /// Refs and the index are compared by what they say: git rewrites and packs them without changing that.
    pub(super) fn check_git(&self, changes: &mut [Change]) {
        for snapshot in &self.manifest.snapshots {
            let is_its_own = |change: &&mut Change| {
                ref_name(snapshot, &change.path).is_some() || change.path == snapshot.index_file()
            };
            let mut own = changes
                .iter_mut()
                .filter(|it| matches!(it.nature, Nature::Locked | Nature::Index(_)))
                .filter(is_its_own)
                .peekable();
            if own.peek().is_none() {
                continue;
            }
            let (before, now) = (snapshot.refs.parse(), RefFiles::read(&snapshot.repository).parse());
            let branch = before.0.get(HEAD).and_then(|head| head.strip_prefix("ref: "));
            let has_head_moved =
                before.0.get(HEAD) != now.0.get(HEAD) || before.resolve(HEAD) != now.resolve(HEAD);
            for change in own {
                let name = ref_name(snapshot, &change.path);
                change.conflict = match name {
                    Some(PACKED) => {
                        let packed =
                            change.source.as_deref().map(RefFiles::packed).unwrap_or_default().parse();
                        let mut runs =
                            packed.0.iter().filter(|(name, value)| before.0.get(*name) != Some(value));
                        let was_packed =
                            RefFiles { loose: Default::default(), ..snapshot.refs.clone() }.parse();
                        let mut deleted = was_packed.0.keys().filter(|name| !packed.0.contains_key(*name));
                        runs.find_map(|(name, value)| moved(name, &before, &now, Some(value)))
                            .or_else(|| deleted.find_map(|name| moved(name, &before, &now, None)))
                            .or(change.conflict.take())
                    }
                    Some(name) => {
                        moved(name, &before, &now, change.source.as_deref().and_then(refs::loose).as_ref())
                    }
                    None if snapshot.index.is_none() => change.conflict.take(),
                    None => (index::digest(DISK, &change.path, snapshot.repository.id_length)
                        != snapshot.index)
                        .then(|| "you staged or committed something since the run began".into()),
                };
                if has_head_moved && (name.is_none() || name == branch || name == Some(HEAD)) {
                    change.conflict.get_or_insert_with(|| "HEAD has moved since the run began".into());
                }
            }
        }
    }
}

fn ref_name<'a>(snapshot: &Snapshot, path: &'a Path) -> Option<&'a str> {
    let repository = &snapshot.repository;
    let shared =
        path.strip_prefix(&repository.common).ok().filter(|name| name.starts_with("refs") || *name == PACKED);
    shared.and_then(Path::to_str).or((path == repository.git_dir.join(HEAD)).then_some(HEAD))
}

fn moved(name: &str, before: &Refs, now: &Refs, runs: Option<&String>) -> Option<String> {
    let (before, now) = (before.0.get(name), now.0.get(name));
    let name =
        name.strip_prefix("refs/heads/").map_or_else(|| name.to_owned(), |branch| format!("branch {branch}"));
    let runs_value = runs.map(|value| format!("; the run has it at {value}")).unwrap_or_default();
    (now != before && now != runs).then(|| format!("{name} has moved since the run began{runs_value}"))
}
