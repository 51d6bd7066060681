//! The changes that still wait.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::change::{Change, Entry, Nature, Side};
use super::protection::{classify, relate};
use super::record::{Print, Record, What, are_alike};
use super::{Changes, DISCARDED};
use crate::Edit;
use crate::disk::{Disk, Kind, MAX_PATH};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::git::config::Config;
use crate::git::own_files::GitFile;
use crate::git::settings::Fit;
use crate::rules::Rules;

const DISK: Disk = Disk::Insistent;

impl Changes {
    /// In the order of their paths.
    pub fn pending(&self) -> Result<Vec<Change>> {
        let applied: HashSet<usize> =
            self.journals()?.into_iter().flat_map(|journal| journal.into_records()).collect();
        let mut records: Vec<_> = self.records()?.into_iter().enumerate().collect();
        let is_discarded = DISK.stat(&self.directory.join(DISCARDED))?.is_some();
        records.retain(|(number, _)| !is_discarded && !applied.contains(number));
        if let Some(area) = self.scope().areas().find(|area| !records.is_empty() && !area.exists()) {
            return Err(Error::Gone(area.to_owned()));
        }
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
        Ok(changes)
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
