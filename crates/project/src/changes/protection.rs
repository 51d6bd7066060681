//! Which changes are protected. That is decided anew each time, against the project as it is by then.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::Changes;
use super::change::{Change, Entry, Nature, Side};
use super::record::Record;
use crate::disk::{Disk, Kind};
use crate::error::Result;
use crate::files::Files;
use crate::git::layout::has_shape;
use crate::git::own_files::GitFile;
use crate::git::refs::{HEAD, PACKED};
use crate::rules::{Role, Rules};
use crate::text::StoredPath;

const DISK: Disk = Disk::Insistent;
const SCRATCH: &str = include_str!("../../data/git-scratch.txt");
const AWAKENS: &str = "it would have git obey config or hooks that are already there";

impl Changes {
    pub(super) fn rules_at_start(&self) -> Result<Rules> {
        let mut rules = Rules::new(self.scope().clone())?;
        rules.named = self.manifest.named.iter().map(|(path, why)| (path.0.clone(), why.clone())).collect();
        for StoredPath(git_dir) in &self.manifest.git_dirs {
            rules.add_git_dir(Files::on(DISK), git_dir, &|_, _| true)?;
        }
        Ok(rules)
    }

    /// Also returns what would make git obey files that it ignores now.
    pub(super) fn rules_for(
        &self,
        files: Files<'_>,
        records: &[(usize, Record)],
    ) -> Result<(Rules, BTreeSet<PathBuf>)> {
        let (mut rules, disk) = (self.rules_at_start()?, Files::on(DISK));
        let mut directories = BTreeSet::new();
        for (_, record) in records {
            let above =
                record.path.ancestors().skip(1).take_while(|above| self.scope().area_of(above).is_some());
            above.take_while(|above| directories.insert(*above)).for_each(drop);
        }
        let is_users = |rules: &Rules, path: &Path| rules.is_armed(disk, path).unwrap_or(true);
        directories.iter().try_for_each(|directory| rules.discover(disk, directory, &is_users))?;
        let mut awakened = BTreeSet::new();
        // A pointer may lead to a directory that comes later.
        for directory in directories.iter().chain(&directories).filter(|_| self.manifest.is_staged) {
            let (named, git_dirs) = (rules.named.len(), rules.layout.git_dirs.len());
            rules.news.clear();
            rules.discover(files, directory, &|_, _| false)?;
            let is_there = |path: &PathBuf| {
                rules.named.contains_key(path) && DISK.stat(path).is_ok_and(|it| it.is_some())
            };
            let is_new = rules.layout.git_dirs.len() > git_dirs && rules.layout.git_dirs.contains(*directory);
            if (rules.named.len() > named && rules.news.iter().any(is_there))
                || (is_new && rules.is_armed(disk, directory)?)
            {
                awakened.extend(
                    [".git", HEAD, "objects", "refs", "commondir", "config"].map(|name| directory.join(name)),
                );
            }
        }
        Ok((rules, awakened))
    }
}

pub(super) fn classify(
    rules: &Rules,
    files: Files<'_>,
    awakened: &BTreeSet<PathBuf>,
    change: &mut Change,
) -> Result<()> {
    let (path, role) = (&change.path, rules.role(&change.path));
    let git_dir = path
        .ancestors()
        .take_while(|it| *it != rules.scope.project)
        .find(|it| rules.layout.git_dirs.contains(*it));
    let is_removed = |git_dir: &Path| {
        let staged = [git_dir.join(HEAD), git_dir.to_owned()]
            .map(|path| files.staged_at(&path).and_then(|it| DISK.stat(&it).ok()?));
        staged.iter().flatten().any(|stat| stat.is_whiteout)
            || (staged[0].is_none() && staged[1].is_none() && change.after.is_none())
    };
    let is_users = git_dir.is_some_and(|git_dir| rules.layout.users.contains(git_dir));
    let replaces = change.before.filter(|before| before.kind != Kind::Directory);
    let by_loss = match (&role, replaces) {
        _ if is_users && git_dir.is_some_and(is_removed) => Some("it removes a repository"),
        _ if path.ancestors().any(|above| awakened.contains(above)) => Some(AWAKENS),
        (Role::OnTheWay { .. }, Some(Entry { kind: Kind::Link, .. })) => Some("it leads to a protected path"),
        (Role::Git(GitFile::Entry, top), Some(_)) => {
            let git_dir =
                crate::git::layout::pointed_to(Files::on(DISK), path).unwrap_or_else(|| top.clone());
            (rules.layout.users.contains(&git_dir) || *top == rules.scope.project)
                .then(|| GitFile::Entry.why())
        }
        (Role::Git(file, git_dir), Some(_))
            if !file.is_transient() && rules.layout.users.contains(git_dir) =>
        {
            Some(file.why())
        }
        _ => None,
    };
    let by_content = match (change.after, &role) {
        (Some(after), _) if !files.layers.is_empty() => rules.objection(files, path, after.kind)?,
        (None, Role::Protected { why, .. }) => Some(why.clone()),
        _ => None,
    };
    change.protection = change.protection.take().or(by_content).or(by_loss.map(str::to_owned));
    change.is_instructions =
        role == Role::Instructions && !change.is_directory(Side::After) && !change.is_directory(Side::Before);
    let git_dir = git_dir.filter(|git_dir| rules.scope.is_gits_own(git_dir));
    change.is_in_git = git_dir.is_some();
    if let Some(git_dir) =
        git_dir.filter(|it| has_shape(Files::on(DISK), it) && !is_removed(it) && change.protection.is_none())
    {
        change.nature = nature(rules, git_dir, change);
    } else if git_dir.is_some() && path.ends_with("index") {
        change.nature = Nature::Index(id_length(rules, path));
    }
    // Where the refs were noted at the start, this gives way to what really moves.
    let is_head = git_dir.is_some_and(|git_dir| *path == git_dir.join(HEAD));
    change.moves.extend(match (change.before, change.after) {
        (None, _) if is_head => Some("a new repository or work tree".to_owned()),
        (_, None) if is_head => Some("a repository or work tree is removed".to_owned()),
        _ => (change.nature == Nature::Locked
            || (change.is_in_git && path.ends_with("reftable/tables.list")))
        .then(|| "refs change".to_owned()),
    });
    Ok(())
}

fn nature(rules: &Rules, git_dir: &Path, change: &Change) -> Nature {
    let below = change.path.strip_prefix(git_dir).unwrap_or(&change.path);
    let is_directory = change.is_directory(Side::Before) || change.is_directory(Side::After);
    if below.starts_with("objects") {
        Nature::Object
    } else if is_directory {
        Nature::Plain
    } else if SCRATCH.split_whitespace().any(|name| below.starts_with(name)) {
        Nature::Scratch
    } else if below == "index" {
        Nature::Index(id_length(rules, &change.path))
    } else if below.starts_with("refs") || below == HEAD || below == PACKED {
        Nature::Locked
    } else {
        Nature::Plain
    }
}

fn id_length(rules: &Rules, index: &Path) -> usize {
    let mut repositories = rules.layout.work_trees.values();
    repositories.find(|it| Some(&*it.git_dir) == index.parent()).map_or(20, |it| it.id_length)
}

/// What a change means for those above and below it.
pub(super) fn relate(rules: &Rules, changes: &mut [Change]) {
    let numbers: BTreeMap<PathBuf, usize> =
        changes.iter().zip(0..).map(|(change, number)| (change.path.clone(), number)).collect();
    let parents: Vec<_> = changes.iter().map(|change| numbers.get(change.path.parent()?).copied()).collect();
    let (mut checked, mut inherits) = (HashSet::new(), vec![false; changes.len()]);
    for (number, parent) in parents.iter().enumerate() {
        // What takes the place of a protected file or link is protected with it.
        let replaces_protected =
            |it: &Change| it.protection.is_some() && it.before.is_some() && !it.is_directory(Side::Before);
        inherits[number] =
            parent.is_some_and(|parent| inherits[parent] || replaces_protected(&changes[parent]));
        let change = &mut changes[number];
        if inherits[number] {
            change.protection.get_or_insert_with(|| "it takes the place of a protected entry".into());
        }
        let Some(directory) = change
            .path
            .parent()
            .filter(|it| parent.is_none() && change.after.is_some() && !checked.contains(*it))
        else {
            continue;
        };
        let mut above = directory.ancestors().take_while(|above| rules.scope.area_of(above).is_some());
        match above.find_map(|above| DISK.kind(above).ok()?) {
            Some(Kind::Directory) => drop(checked.insert(directory.to_owned())),
            _ => change.obstacle = Some("its directory is gone, or has become something else"),
        }
    }
    for (number, parent) in parents.iter().enumerate().rev() {
        let Some(parent) = *parent else { continue };
        let is_plain = |side, other: Option<Entry>| changes[parent].is_directory(side) && other.is_none();
        if is_plain(Side::After, changes[parent].before) || is_plain(Side::Before, changes[parent].after) {
            (changes[parent].is_only_a_parent, changes[parent].protection) = (true, None);
        }
        let Some(why) = changes[number].protection.clone() else { continue };
        let mut above = std::iter::successors(Some(parent), |above| parents[*above]);
        if let Some(replaced) = above.find(|it| {
            changes[*it].is_directory(Side::Before)
                && changes[*it].after.is_some()
                && !changes[*it].is_directory(Side::After)
        }) {
            changes[replaced].protection.get_or_insert(why);
        }
    }
}
