//! The store of runs: `runs/ID/events.jsonl` under the state directory, one record a line.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::chain::{Chain, create_key, read_key};
use crate::error::at;
use crate::{Error, Integrity, Reader, Record, Recorder, RunId};

const EVENTS: &str = "events.jsonl";
/// A link, whose target is the run's token.
const UNFINISHED: &str = "unfinished";
const DRAFT: &str = "new";
const KEY: &str = "journal-v1.key";

#[derive(Debug, Clone)]
pub struct Store {
    runs: PathBuf,
    key: PathBuf,
}

impl Store {
    /// The store under Caisson's state directory.
    pub fn new(state: &Path) -> Self {
        Self { runs: state.join("runs"), key: state.join(KEY) }
    }

    /// Holds all that is kept of one run.
    pub fn directory(&self, id: &RunId) -> PathBuf {
        self.runs.join(id.as_str())
    }

    pub fn record_file(&self, id: &RunId) -> PathBuf {
        self.directory(id).join(EVENTS)
    }

    pub fn create(&self, id: &RunId) -> Result<Recorder, Error> {
        // A run that is killed here must not look like one whose journal was removed.
        let (directory, draft) = (self.directory(id), self.directory(id).with_extension(DRAFT));
        DirBuilder::new().recursive(true).mode(0o700).create(&draft).map_err(at(&directory))?;
        let begin = || {
            let key = read_key(&self.key)?.map_or_else(|| create_key(&self.key, &draft.join(KEY)), Ok)?;
            let (chain, path) = (Chain::start(key, id), directory.join(EVENTS));
            let file = File::options()
                .append(true)
                .create_new(true)
                .mode(0o600)
                .open(draft.join(EVENTS))
                .map_err(at(&path))?;
            std::os::unix::fs::symlink(chain.token(id), draft.join(UNFINISHED))
                .and_then(|()| std::fs::rename(&draft, &directory))
                .map_err(at(&directory))?;
            Ok(Recorder::new(path, directory.join(UNFINISHED), file, chain))
        };
        begin().inspect_err(|_| drop(std::fs::remove_dir_all(&draft)))
    }

    /// The directories of runs that are just starting, or were killed then.
    pub fn drafts(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(&self.runs).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.extension() == Some(DRAFT.as_ref()))
    }

    /// Every run, the oldest first.
    pub fn list(&self) -> Result<Vec<RunId>, Error> {
        let entries = match std::fs::read_dir(&self.runs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.runs))?,
        };
        let mut ids = Vec::new();
        for entry in entries {
            ids.extend(entry.map_err(at(&self.runs))?.file_name().to_str().and_then(RunId::parse));
        }
        ids.sort();
        Ok(ids)
    }

    pub fn records(&self, id: &RunId) -> Result<Reader, Error> {
        Reader::open(self.record_file(id))
    }

    /// All of a run's records at once. A last line that a crash cut short is left out.
    pub fn read(&self, id: &RunId) -> Result<Vec<Record>, Error> {
        self.records(id)?.collect()
    }

    /// A run's first record, if it has one that can be read.
    pub fn first(&self, id: &RunId) -> Option<Record> {
        self.records(id).ok()?.next()?.ok()
    }

    /// A run's last record, if it is a short one that can be read.
    pub fn last(&self, id: &RunId) -> Option<Record> {
        let mut records = self.records(id).ok()?;
        records.skip_to_last(1024).ok()?;
        records.map_while(Result::ok).last()
    }

    /// A journal that cannot be verified at all is not.
    pub fn is_tampered_with(&self, id: &RunId) -> bool {
        matches!(self.verify(id), Ok(Integrity::Altered { .. } | Integrity::CutOff { .. }))
    }

    pub fn verify(&self, id: &RunId) -> Result<Integrity, Error> {
        let chain = Chain::start(read_key(&self.key)?.ok_or_else(|| Error::Key(self.key.clone()))?, id);
        // First, since a run that is ending writes its last line and then gives its token up.
        let token = self.directory(id).join(UNFINISHED).read_link();
        let has_token = token.is_ok_and(|token| token.as_os_str() == chain.token(id).as_str());
        match self.records(id) {
            Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
                Ok(Integrity::CutOff { records: 0 })
            }
            records => records?.verify(chain, has_token),
        }
    }
}
