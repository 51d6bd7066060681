//! The changes that still wait, and which of them are protected.
//!
//! That is decided anew each time, against the project as it is by then.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::record::{Print, Record, What, are_alike};
use super::{Changes, DISCARDED};
use crate::Edit;
use crate::disk::{Disk, Kind, MAX_PATH, Stat};
use crate::error::Result;
use crate::files::Files;
use crate::git::config::Config;
use crate::git::layout::has_shape;
use crate::git::own_files::GitFile;
use crate::git::refs::{HEAD, PACKED};
use crate::git::settings::Fit;
use crate::rules::{Role, Rules};
use crate::text::StoredPath;

const DISK: Disk = Disk::Insistent;
const SCRATCH: &str = include_str!("../../data/git-scratch.txt");
const AWAKENS: &str = "it would have git obey config or hooks that are already there";

/// What a run did to one path.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Change {
    pub path: PathBuf,
    /// What the project has now.
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// For git's config, the edits stand in place of an entry.
    pub settings: Vec<Edit>,
    /// Why it needs the user's approval.
    pub protection: Option<String>,
    /// What the user did that it would overwrite.
    pub conflict: Option<String>,
    /// Why it can never be applied.
    pub obstacle: Option<&'static str>,
    pub is_in_git: bool,
    pub is_instructions: bool,
    /// A directory that comes or goes with the changes in it.
    pub is_only_a_parent: bool,
    /// Where the different versions are kept that were held before this one.
    pub earlier: Vec<PathBuf>,
    pub(super) source: Option<PathBuf>,
    pub(super) nature: Nature,
    pub(super) records: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// What a file is to a repository that goes on existing. They are written in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Nature {
    /// Never replaced or removed, since the user's commits may need it.
    Object,
    Plain,
    /// Git's notes to itself, of which the user's win.
    Scratch,
    /// With the length of its ids.
    Index(usize),
    /// A ref or a config, which is written under git's own lock.
    Locked,
}

impl Change {
    /// Objects, logs and the like, which say nothing to a reader.
    pub fn is_bookkeeping(&self) -> bool {
        self.is_in_git
            && self.protection.is_none()
            && self.conflict.is_none()
            && self.settings.is_empty()
            && !self.moves_ref()
    }

    pub fn moves_ref(&self) -> bool {
        self.nature == Nature::Locked && self.settings.is_empty() && !self.path.ends_with(PACKED)
    }

    /// A file's content or a link's target. `None` for anything else, and past `limit` bytes.
    pub fn content(&self, side: Side, limit: u64) -> Result<Option<Vec<u8>>> {
        let (place, entry) = match side {
            Side::Before => (Some(&self.path), self.before),
            Side::After => (self.source.as_ref(), self.after),
        };
        place
            .filter(|_| entry.is_some_and(|it| it.size <= limit))
            .map_or(Ok(None), |place| DISK.bytes(place, limit))
    }

    fn new(path: &Path) -> Self {
        let (before, after, settings, protection, conflict, obstacle, earlier, source, records) =
            Default::default();
        let (path, nature, is_in_git, is_instructions, is_only_a_parent) =
            (path.to_owned(), Nature::Plain, false, false, false);
        Self {
            path,
            before,
            after,
            settings,
            protection,
            conflict,
            obstacle,
            is_in_git,
            is_instructions,
            is_only_a_parent,
            earlier,
            source,
            nature,
            records,
        }
    }

    pub(super) fn is_directory(&self, side: Side) -> bool {
        (if side == Side::Before { self.before } else { self.after })
            .is_some_and(|entry| entry.kind == Kind::Directory)
    }
}

impl From<Stat> for Entry {
    fn from(Stat { kind, mode, size, .. }: Stat) -> Self {
        Self { kind, mode, size }
    }
}

impl Changes {
    /// In the order of their paths.
    pub fn pending(&self) -> Result<Vec<Change>> {
        Ok(self.pending_with_rules()?.0)
    }

    pub(super) fn pending_with_rules(&self) -> Result<(Vec<Change>, Rules)> {
        let applied: HashSet<usize> =
            self.journals()?.into_iter().flat_map(|journal| journal.into_records()).collect();
        let mut records: Vec<_> = self.records()?.into_iter().enumerate().collect();
        let is_discarded = DISK.stat(&self.directory.join(DISCARDED))?.is_some();
        records.retain(|(number, _)| !is_discarded && !applied.contains(number));
        let layers = self.layers();
        let files = Files { disk: DISK, layers: &layers };
        let (rules, awakened) = self.rules_for(files, &records)?;

        let (mut entries, mut settings) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (number, Record { path, what }) in &records {
            match what {
                What::Setting(edit) => settings.entry(path).or_default().push((*number, edit)),
                What::Entry { .. } => entries.entry(path).or_default().push((*number, what)),
            }
        }
        let mut changes = Vec::new();
        for (path, versions) in entries {
            if let Some((mut change, expected, is_disturbed)) = self.entry_change(path, &versions)? {
                classify(&rules, files, &awakened, &mut change)?;
                changes.extend(self.check(change, expected, is_disturbed)?);
            }
        }
        self.check_git(&mut changes);
        relate(&rules, &mut changes);
        for (path, edits) in settings {
            changes.extend(setting_changes(&rules, path, &edits)?);
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok((changes, rules))
    }

    /// Also returns what would make git obey files that it ignores now.
    fn rules_for(&self, files: Files<'_>, records: &[(usize, Record)]) -> Result<(Rules, BTreeSet<PathBuf>)> {
        let (mut rules, disk) = (Rules::new(self.scope().clone())?, Files::on(DISK));
        rules.named = self.manifest.named.iter().map(|(path, why)| (path.0.clone(), why.clone())).collect();
        for StoredPath(git_dir) in &self.manifest.git_dirs {
            rules.add_git_dir(disk, git_dir, &|_, _| true)?;
        }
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

    /// The last version counts. `None` if it was never moved here.
    fn entry_change(
        &self,
        path: &Path,
        versions: &[(usize, &What)],
    ) -> Result<Option<(Change, Option<Print>, bool)>> {
        let mut change = Change { records: versions.iter().map(|it| it.0).collect(), ..Change::new(path) };
        let mut last = None;
        for (_, what) in versions {
            let What::Entry { before, source, is_disturbed, why } = what else { continue };
            let source = source.as_ref().map(|source| self.directory.join(&source.0));
            let after = source.as_ref().map(|source| DISK.stat(source)).transpose()?;
            if after == Some(None) {
                continue;
            }
            if let Some((old, new)) = change.source.take().zip(source.as_ref())
                && !are_alike(&old, new)?
            {
                change.earlier.push(old);
            }
            (change.source, change.after, change.protection) =
                (source, after.flatten().map(Entry::from), why.clone());
            last = Some((before.clone(), *is_disturbed));
        }
        change.before = DISK.stat(path)?.map(Entry::from);
        let is_held_whole = self.is_live() && change.is_directory(Side::After);
        change.obstacle = match change.after {
            Some(Entry { kind: Kind::Special, .. }) => Some("it is a FIFO, a socket or a device"),
            _ if is_held_whole || path.as_os_str().len() > MAX_PATH => {
                Some("it is too deep, or could not be checked")
            }
            _ => None,
        };
        Ok(last.map(|(before, is_disturbed)| (change, before, is_disturbed)))
    }
}

fn classify(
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
    change.is_in_git = git_dir.is_some();
    if let Some(git_dir) =
        git_dir.filter(|it| has_shape(Files::on(DISK), it) && !is_removed(it) && change.protection.is_none())
    {
        change.nature = nature(rules, git_dir, change);
    } else if git_dir.is_some() && path.ends_with("index") {
        change.nature = Nature::Index(id_length(rules, path));
    }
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
fn relate(rules: &Rules, changes: &mut [Change]) {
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

/// At most one ordinary change, and one that is protected.
fn setting_changes(rules: &Rules, path: &Path, edits: &[(usize, &Edit)]) -> Result<Vec<Change>> {
    let files = Files::on(DISK);
    let config = Config::read(files, path)?;
    let before = DISK.stat(path)?.map(Entry::from);
    let blank =
        Change { before, after: before, is_in_git: true, nature: Nature::Locked, ..Change::new(path) };
    let mut changes = [blank.clone(), Change { protection: Some(GitFile::Config.why().into()), ..blank }];
    for (number, edit) in edits {
        let last = edits.iter().rfind(|other| other.1.key() == edit.key()).map_or(*edit, |other| other.1);
        let fit = config.as_ref().map_or(Fit::Conflicts, |config| last.fit(config));
        let change =
            &mut changes[usize::from(fit == Fit::LosesCredential || !rules.is_inert(files, path, last))];
        change.records.push(*number);
        if fit != Fit::Done && !change.settings.contains(last) {
            change.settings.push(last.clone());
        }
        if fit == Fit::Conflicts {
            change.conflict = Some(format!("you changed {} too", last.key()));
        }
        change.obstacle = config.is_none().then_some("the config is gone, or git cannot read it");
    }
    Ok(changes.into_iter().filter(|change| !change.settings.is_empty()).collect())
}
