//! What the user has done since a run began, and a change would overwrite.

use std::collections::BTreeSet;
use std::path::Path;

use super::Changes;
use super::change::{Change, Nature, Side};
use super::record::{Print, are_alike};
use crate::disk::Disk;
use crate::error::Result;
use crate::git::commits::Snapshot;
use crate::git::index;
use crate::git::refs::{self, HEAD, PACKED, RefFiles};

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
    pub(super) fn check_git(&self, changes: &mut Vec<Change>) {
        for snapshot in &self.manifest.snapshots {
            let is_its_own = |change: &Change| match change.nature {
                Nature::Locked => ref_name(snapshot, &change.path).is_some(),
                Nature::Index(_) => change.path == snapshot.index_file(),
                _ => false,
            };
            // Work trees share their refs, and the first to come has dealt with them.
            let is_first = |it: &&Snapshot| it.repository.common == snapshot.repository.common;
            let has_shared = self
                .manifest
                .snapshots
                .iter()
                .find(is_first)
                .is_some_and(|first| std::ptr::eq(first, snapshot));
            let is_private = |change: &Change| {
                change.path.parent() == Some(&snapshot.repository.git_dir) && !change.path.ends_with(PACKED)
            };
            let mut own: Vec<_> = changes
                .extract_if(.., |change| is_its_own(change) && (has_shared || is_private(change)))
                .collect();
            if !own.is_empty() {
                check_repository(snapshot, &mut own);
                changes.append(&mut own);
            }
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
    }
}

fn check_repository(snapshot: &Snapshot, changes: &mut Vec<Change>) {
    let mut runs = snapshot.refs.clone();
    for change in changes.iter() {
        match (ref_name(snapshot, &change.path), change.source.as_deref()) {
            (Some(PACKED), source) => runs.packed = source.map(RefFiles::packed).unwrap_or_default().packed,
            (Some(name), Some(source)) => {
                runs.loose.extend(refs::loose(source).map(|value| (name.to_owned(), value)))
            }
            (Some(name), None) => drop(runs.loose.remove(name)),
            (None, _) => {}
        }
    }
    let (before, runs, now) =
        (snapshot.refs.parse(), runs.parse(), RefFiles::read(&snapshot.repository).parse());
    let all = before.0.keys().chain(runs.0.keys()).filter(|name| !name.starts_with("refs/remotes/"));
    let moved: BTreeSet<&str> =
        all.filter(|name| before.0.get(*name) != runs.0.get(*name)).map(String::as_str).collect();
    let has_user_moved =
        |name: &str| now.0.get(name) != before.0.get(name) && now.0.get(name) != runs.0.get(name);
    // The run only packed these, so the user's own file stays.
    changes.retain(|change| {
        ref_name(snapshot, &change.path).is_none_or(|name| moved.contains(name) || !has_user_moved(name))
    });

    let with_file: BTreeSet<_> =
        changes.iter().filter_map(|change| ref_name(snapshot, &change.path)).map(str::to_owned).collect();
    let branch = before.0.get(HEAD).and_then(|head| head.strip_prefix("ref: "));
    let has_head_moved = before.0.get(HEAD) != now.0.get(HEAD) || before.resolve(HEAD) != now.resolve(HEAD);
    for change in changes {
        let name = ref_name(snapshot, &change.path);
        let is_here = |other: &&&str| {
            if name == Some(PACKED) { !with_file.contains(**other) } else { name == Some(**other) }
        };
        let here: Vec<&str> = moved.iter().filter(is_here).copied().collect();
        let describe = |name: &&str| {
            format!("{}: {} -> {}", title(name), brief(before.0.get(*name)), brief(runs.0.get(*name)))
        };
        let collision = here.iter().find(|name| has_user_moved(name)).map(|name| {
            format!(
                "{} has moved since the run began; the run has it at {}",
                title(name),
                brief(runs.0.get(*name))
            )
        });
        change.moves = here.iter().map(describe).collect();
        change.conflict = match name {
            Some(PACKED) => collision.or(change.conflict.take()),
            Some(_) => collision,
            None if snapshot.index.is_none() => change.conflict.take(),
            None => (index::digest(DISK, &change.path, snapshot.repository.id_length) != snapshot.index)
                .then(|| "you staged or committed something since the run began".into()),
        };
        if has_head_moved
            && (name.is_none() || here.iter().any(|name| Some(*name) == branch || *name == HEAD))
        {
            change.conflict.get_or_insert_with(|| "HEAD has moved since the run began".into());
        }
    }
}

fn ref_name<'a>(snapshot: &Snapshot, path: &'a Path) -> Option<&'a str> {
    let repository = &snapshot.repository;
    let shared =
        path.strip_prefix(&repository.common).ok().filter(|name| name.starts_with("refs") || *name == PACKED);
    shared.and_then(Path::to_str).or((path == repository.git_dir.join(HEAD)).then_some(HEAD))
}

fn title(name: &str) -> String {
    name.strip_prefix("refs/heads/").map_or_else(|| name.to_owned(), |branch| format!("branch {branch}"))
}

fn brief(value: Option<&String>) -> String {
    value.map_or("nothing".into(), |value| {
        value.strip_prefix("ref: ").map_or_else(|| value.chars().take(12).collect(), str::to_owned)
    })
}
