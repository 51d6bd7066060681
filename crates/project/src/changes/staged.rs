//! Reading an overlay's upper layer as a list of changes. The cost follows the change, not the tree.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Changes;
use super::record::{Print, Record, What, are_alike};
use crate::disk::{Disk, Kind, MAX_PATH, Stat};
use crate::error::Result;
use crate::files::Files;
use crate::git::history::History;
use crate::git::index;
use crate::text::StoredPath;

const DISK: Disk = Disk::Insistent;

impl Changes {
    pub(super) fn staged_records(&self) -> Result<Vec<Record>> {
        let (records, waiting, copied_up, history) = Default::default();
        let mut reader = Reader { changes: self, records, waiting, copied_up, history };
        for (directory, upper) in self.layers() {
            reader.waiting.push(Layered { directory, upper, is_opaque: false, is_stirred: false });
            while let Some(next) = reader.waiting.pop() {
                reader.read_directory(next)?;
            }
        }
        // A file that the run renamed was copied up too, and left a deletion behind.
        let mut records = reader.records;
        if !records.iter().any(|record| matches!(record.what, What::Entry { source: None, .. })) {
            for number in reader.copied_up {
                if let What::Entry { is_disturbed, .. } = &mut records[number].what {
                    *is_disturbed = true;
                }
            }
        }
        records.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(records)
    }
}

struct Reader<'a> {
    changes: &'a Changes,
    records: Vec<Record>,
    waiting: Vec<Layered>,
    /// The records of files that began as one of the project's, at a path where the project has none now.
    copied_up: Vec<usize>,
    history: Option<History>,
}

/// A directory, and its upper layer.
struct Layered {
    directory: PathBuf,
    upper: PathBuf,
    /// The upper layer hides all that the project has there.
    is_opaque: bool,
    /// The user has added or removed something in the directory above it.
    is_stirred: bool,
}

impl Reader<'_> {
    fn read_directory(&mut self, Layered { directory, upper, is_opaque, is_stirred }: Layered) -> Result<()> {
        let (directory, upper) = (&*directory, &*upper);
        let entries = DISK.list(upper)?;
        if is_opaque {
            let kept: HashSet<_> = entries.iter().map(|entry| &entry.name).collect();
            for gone in DISK.list(directory)?.iter().filter(|entry| !kept.contains(&entry.name)) {
                self.remove(directory.join(&gone.name))?;
            }
        }
        let is_stirred = DISK.stat(directory)?.map_or(is_stirred, |stat| self.is_disturbed(stat));
        for entry in entries {
            let (path, source) = (directory.join(&entry.name), upper.join(&entry.name));
            let (Some(new), old) = (DISK.stat(&source)?, DISK.stat(&path)?) else { continue };
            if new.is_whiteout {
                self.remove(path)?;
                continue;
            }
            if new.kind == Kind::Directory && path.as_os_str().len() <= MAX_PATH {
                let hides_all = is_opaque
                    || DISK.attribute(&source, "user.overlay.opaque").is_some_and(|value| value == b"y");
                self.waiting.push(Layered {
                    directory: path.clone(),
                    upper: source.clone(),
                    is_opaque: hides_all,
                    is_stirred,
                });
            }
            if old.is_some() && (are_alike(&path, &source)? || self.only_refreshes_index(&path, &source)) {
                continue;
            }
            if new.kind != Kind::Directory {
                DISK.list(&path)?.into_iter().try_for_each(|below| self.remove(path.join(below.name)))?;
            }
            let is_disturbed = match old {
                Some(old) => {
                    self.is_disturbed(old) && (old.kind != Kind::Directory || new.kind == Kind::Directory)
                }
                None if is_stirred && new.kind != Kind::Directory => {
                    self.copied_up
                        .extend(DISK.attribute(&source, "user.overlay.origin").map(|_| self.records.len()));
                    self.is_committed(&path)
                }
                None => false,
            };
            let before = old.map(|old| Print::with_digest(&path, old)).transpose()?;
            let source =
                source.strip_prefix(&self.changes.directory).ok().map(|source| StoredPath(source.to_owned()));
            self.records.push(Record { path, what: What::Entry { before, source, is_disturbed, why: None } });
        }
        Ok(())
    }

    fn remove(&mut self, top: PathBuf) -> Result<()> {
        let mut waiting = vec![top];
        while let Some(path) = waiting.pop() {
            let Some(old) = DISK.stat(&path)?.filter(|_| path.as_os_str().len() <= MAX_PATH) else {
                continue;
            };
            if old.kind == Kind::Directory {
                waiting.extend(DISK.list(&path)?.into_iter().map(|entry| path.join(entry.name)));
            }
            let is_disturbed = old.kind != Kind::Directory && self.is_disturbed(old);
            let what = What::Entry { before: Some(Print::of(old)), source: None, is_disturbed, why: None };
            self.records.push(Record { path, what });
        }
        Ok(())
    }

    fn is_disturbed(&self, stat: Stat) -> bool {
        stat.changed > self.changes.manifest.began
    }

    fn is_committed(&mut self, path: &Path) -> bool {
        let Some(snapshot) = self.changes.manifest.snapshots.first() else { return false };
        let history = self
            .history
            .get_or_insert_with(|| History::new(snapshot.objects(Files::on(DISK)), &snapshot.refs.parse()));
        path.strip_prefix(&snapshot.work_tree).is_ok_and(|below| history.head_has(below))
    }

    /// `git status` writes the index, with nothing new but file times.
    fn only_refreshes_index(&self, path: &Path, source: &Path) -> bool {
        self.changes.manifest.snapshots.iter().any(|snapshot| {
            snapshot.index.is_some()
                && snapshot.index_file() == path
                && index::digest(DISK, source, snapshot.repository.id_length) == snapshot.index
        })
    }
}
