//! The tools of a server as the user approved them. The first list that it ever gives counts as approved.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use caisson_supervisor::{Error, Referee, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::{failed, replace};

const VERSION: u32 = 1;
const MAX_TOOLS: usize = 2000;
const MAX_TOOL_BYTES: usize = 256 << 10;
const SCRIPTS: [&str; 6] = ["js", "mjs", "cjs", "ts", "py", "sh"];

#[derive(Debug)]
pub(crate) struct Pins {
    path: PathBuf,
    server: String,
    is_in_first_list: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    server: String,
    /// Each tool's whole definition, by its name.
    approved: Map<String, Json>,
    offered: Map<String, Json>,
}

/// A tool that is new or has changed, and is withheld.
#[derive(Debug)]
#[non_exhaustive]
pub struct Offer {
    pub server: String,
    pub tool: String,
    pub approved: Option<Json>,
    pub offered: Json,
    path: PathBuf,
}

impl Pins {
    /// Another command is another server, and so is one whose files are the project's. Nothing on disk decides that,
    /// since a run could then shed the pins.
    pub(crate) fn of(own: &Referee, server: &str) -> Result<Self, Error> {
        let (workspace, command) = (own.workspace(), own.command());
        let is_a_script =
            |word: &Path| word.extension().is_some_and(|it| SCRIPTS.iter().any(|known| it == *known));
        let is_local = command
            .iter()
            .map(Path::new)
            .any(|word| word.starts_with(".") || (word.is_relative() && is_a_script(word)));
        let place = is_local.then(|| workspace.project().as_os_str());
        let words: Vec<_> =
            command.iter().map(OsString::as_os_str).chain(place).map(|it| it.as_encoded_bytes()).collect();
        let name = format!("{server}-{}.json", &caisson_project::sha256(&words.join(&0))[..32]);
        Ok(Self {
            path: directory(workspace)?.join(name),
            server: server.to_owned(),
            is_in_first_list: false,
        })
    }

    /// Returns which of one page of a list are as they were approved, and whether that is by being the first.
    pub(crate) fn screen(
        &mut self,
        tools: &[Json],
        [is_first_page, is_last_page]: [bool; 2],
    ) -> Result<(Vec<bool>, bool), Error> {
        change(&self.path, |record| {
            // An empty list is a first one too.
            let is_first = record.server.is_empty() || (self.is_in_first_list && !is_first_page);
            record.server.clone_from(&self.server);
            let mut passes = |tool: &Json| {
                let (mut tool, name) = (tool.clone(), tool["name"].as_str()?.to_owned());
                tool.as_object_mut()?.shift_remove("_meta");
                let is_full = record.approved.len() + record.offered.len() >= MAX_TOOLS
                    || tool.to_string().len() > MAX_TOOL_BYTES;
                if is_first && !is_full {
                    record.approved.entry(&name).or_insert_with(|| tool.clone());
                }
                let is_approved = record.approved.get(&name) == Some(&tool);
                if is_approved {
                    record.offered.shift_remove(&name);
                } else if !is_full {
                    record.offered.insert(name, tool);
                }
                Some(is_approved)
            };
            let verdicts = tools.iter().map(|tool| passes(tool) == Some(true)).collect();
            self.is_in_first_list = is_first && !is_last_page;
            (verdicts, is_first)
        })
    }
}

impl Offer {
    /// Those of one server, or of all.
    pub fn waiting(workspace: &Workspace, server: Option<&str>) -> Result<Vec<Self>, Error> {
        let (directory, mut offers) = (directory(workspace)?, Vec::new());
        for entry in std::fs::read_dir(&directory).map_err(failed(&directory))? {
            let path = entry.map_err(failed(&directory))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".json")
                && server.is_none_or(|server| name.rsplit_once('-').is_some_and(|it| it.0 == server))
            {
                let Record { server, approved, offered, .. } = read(&path)?;
                offers.extend(offered.into_iter().map(|(tool, offered)| Self {
                    server: server.clone(),
                    approved: approved.get(&tool).cloned(),
                    path: path.clone(),
                    tool,
                    offered,
                }));
            }
        }
        Ok(offers)
    }

    /// Approves the definition that was read, even if the server has offered another since.
    pub fn approve(&self) -> Result<(), Error> {
        change(&self.path, |record| {
            record.offered.shift_remove(&self.tool);
            record.approved.insert(self.tool.clone(), self.offered.clone());
        })
    }
}

fn directory(workspace: &Workspace) -> Result<PathBuf, Error> {
    workspace.mcp_directory("pins")
}

fn read(path: &Path) -> Result<Record, Error> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(Record { version: VERSION, ..Record::default() })
        }
        bytes => serde_json::from_slice(&bytes.map_err(failed(path))?)
            .ok()
            .filter(|record: &Record| record.version == VERSION)
            .ok_or_else(|| {
                Error::malformed(path, "it is no record of approved tools that this Caisson can read".into())
            }),
    }
}

fn change<T>(path: &Path, work: impl FnOnce(&mut Record) -> T) -> Result<T, Error> {
    let _lock = File::open(path.with_file_name(""))
        .and_then(|lock| lock.lock().map(|()| lock))
        .map_err(failed(path))?;
    let before = read(path)?;
    let mut record = before.clone();
    let outcome = work(&mut record);
    if record != before {
        serde_json::to_vec_pretty(&record)
            .map_err(Into::into)
            .and_then(|text| replace(path, &text))
            .map_err(failed(path))?;
    }
    Ok(outcome)
}
