//! The store of runs: `runs/ID/events.jsonl` under the state directory, one record a line.

use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::id::unix_millis;
use crate::{Event, RunId};

const VERSION: u32 = 1;
const EVENTS: &str = "events.jsonl";

#[derive(Debug, Clone)]
pub struct Store {
    runs: PathBuf,
}

/// Appends to the record of one run.
#[derive(Debug)]
pub struct Recorder {
    path: PathBuf,
    file: File,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    pub version: u32,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot use the run record {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("line {line} of {} is not a version {VERSION} record", path.display())]
    Format { path: PathBuf, line: usize },
}

impl Error {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Io { .. } => {
                "check the space and the permissions there, or set XDG_STATE_HOME to another place"
            }
            Self::Format { .. } => "a newer Caisson may have written it",
        }
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.to_owned(), source }
}

impl Store {
    /// The store under Caisson's state directory.
    pub fn new(state: &Path) -> Self {
        Self { runs: state.join("runs") }
    }

    /// Holds all that is kept of one run.
    pub fn directory(&self, id: &RunId) -> PathBuf {
        self.runs.join(id.as_str())
    }

    pub fn record_file(&self, id: &RunId) -> PathBuf {
        self.directory(id).join(EVENTS)
    }

    /// A run's first record, if it has one that can be read.
    pub fn first(&self, id: &RunId) -> Option<Record> {
        let line = BufReader::new(File::open(self.record_file(id)).ok()?).lines().next()?.ok()?;
        serde_json::from_str(&line).ok()
    }

    pub fn create(&self, id: &RunId) -> Result<Recorder, Error> {
        let directory = self.directory(id);
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(at(&directory))?;
        let path = directory.join(EVENTS);
        let file =
            File::options().append(true).create_new(true).mode(0o600).open(&path).map_err(at(&path))?;
        Ok(Recorder { path, file })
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

    /// A run's records. A last line that a crash cut short is left out.
    pub fn read(&self, id: &RunId) -> Result<Vec<Record>, Error> {
        let path = self.record_file(id);
        let bytes = std::fs::read(&path).map_err(at(&path))?;
        let whole_lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        whole_lines
            .zip(1..)
            .map(|(text, line)| {
                let record =
                    serde_json::from_slice::<Record>(text).ok().filter(|record| record.version == VERSION);
                record.ok_or_else(|| Error::Format { path: path.clone(), line })
            })
            .collect()
    }
}

impl Recorder {
    pub fn append(&mut self, event: &Event) -> Result<(), Error> {
        let record = Record { version: VERSION, time: unix_millis(), event: event.clone() };
        let mut line = serde_json::to_vec(&record).map_err(|error| at(&self.path)(error.into()))?;
        line.push(b'\n');
        self.file.write_all(&line).map_err(at(&self.path))
    }
}
