//! srt's command line and settings file, with srt's meaning, on Caisson's engine.

mod arguments;
mod environment;
mod files;
mod glob;
mod network;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use caisson_secrets::settings::{Document, Format};
use caisson_supervisor::{Command, Error, Standalone, StandaloneRules, Workspace};
use serde::Deserialize;

pub use self::arguments::{Arguments, Wish};
use self::files::Files;
use crate::Remark;
use crate::credentials::Credentials;
use crate::draft::Draft;
use crate::hosts::List;
use crate::reader::Reader;

/// The release whose behaviour this follows.
pub const VERSION: &str = "0.0.84";
const DEFAULTS: &str = r#"{"network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}"#;
const REQUIRED: [&str; 5] = [
    "/network/allowedDomains",
    "/network/deniedDomains",
    "/filesystem/denyRead",
    "/filesystem/allowWrite",
    "/filesystem/denyWrite",
];

/// `data/srt.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Known {
    settings: String,
    temporary: PathBuf,
    temporary_variables: Vec<String>,
    writable: Vec<String>,
    unwritable: Vec<PathBuf>,
    search_depth: u64,
    unsearched: Vec<String>,
    never_resolved: Vec<String>,
    proxy_variables: Vec<String>,
    dropped_variables: Vec<String>,
    no_proxy: String,
    without_effect: Vec<String>,
    impossible: BTreeMap<String, String>,
}

/// A command that is ready to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Translation {
    pub command: Command,
    pub warnings: Vec<Remark>,
}

/// What a line on the control descriptor comes to.
#[derive(Debug)]
pub enum Update {
    Rules(StandaloneRules),
    /// srt would not take it either, and keeps the rules that it had.
    Invalid(Error),
    Impossible(Error),
}

impl Known {
    pub(crate) fn load() -> Result<Self, Error> {
        toml::from_str(include_str!("../../data/srt.toml"))
            .map_err(|error| Error::Supervise(std::io::Error::other(error)))
    }

    /// Goes through the keys that need no translation.
    pub(crate) fn read_the_rest(&self, reader: &Reader<'_>) {
        self.without_effect.iter().for_each(|at| _ = reader.get(at));
        self.impossible.iter().for_each(|(at, why)| reader.cannot_if_set(at, why));
    }
}

/// `~` is the home, and a relative path starts at `base`. `..` goes by the spelling, as it does for srt.
pub(crate) fn locate(workspace: &Workspace, base: &Path, path: &str) -> PathBuf {
    let whole = Path::new(path)
        .strip_prefix("~")
        .map_or_else(|_| base.join(path), |below| workspace.home().join(below));
    caisson_project::without_ways_up(&whole)
}

/// `script` is for a shell.
pub fn translate(settings: Option<&Path>, script: &OsStr) -> Result<Translation, Error> {
    let (workspace, known) = (Workspace::anywhere()?, Known::load()?);
    let here = |path: &str| locate(&workspace, workspace.directory(), path);
    let path = settings.map_or_else(|| here(&known.settings), |path| workspace.directory().join(path));
    let is_absent = settings.is_none()
        && path.symlink_metadata().is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound);
    let text = if is_absent { DEFAULTS.to_owned() } else { caisson_supervisor::read_given(&path)? };
    let document = crate::parse(&path, Format::Json, &text)?;

    let (reader, mut draft, mut standalone) =
        (Reader::new(&document), Draft::default(), Standalone::default());
    REQUIRED.iter().try_for_each(|at| reader.require(at))?;
    let hosts = network::read(&reader, &known, &mut draft, &mut standalone.rules)?;
    let credentials = Credentials::read(&reader, "", &hosts, &here, &mut draft)?;
    reader.refuse_unread("/credentials")?;
    if credentials.has_masks
        && reader.get("/network/tlsTerminate").is_none()
        && reader.flag("/credentials/allowPlaintextInject")? != Some(true)
    {
        return Err(reader.invalid("/credentials", "has a mask, which needs network.tlsTerminate"));
    }
    let reads_requests =
        credentials.has_masks || hosts.allow.iter().chain(&hosts.deny).any(|rule| !rule.requests.is_all());
    let more_roots = workspace
        .variable("NODE_EXTRA_CA_CERTS")
        .and_then(OsStr::to_str)
        .filter(|it| reads_requests && Path::new(it).is_file());
    for root in
        reader.texts("/network/tlsTerminate/extraCaCertPaths")?.iter().map(|it| it.1).chain(more_roots)
    {
        draft.add(&["network"], "extra_roots", here(root).display());
    }
    standalone.reaches_every_socket = reader.flag("/network/allowAllUnixSockets")? == Some(true);

    let mut command = Command::new("bash");
    command.arg("-c").arg(script).outer_environment(environment::outside(&reader)?);
    standalone.inherited =
        environment::inside(&reader, &known, &workspace, &credentials.withheld, &mut command)?;
    let mut warnings = Vec::new();
    let files = Files::read(&reader, &known, &workspace, &credentials, &mut warnings)?;
    known.read_the_rest(&reader);
    refuse_unmet(&reader)?;
    files.grant(&workspace, &mut command, &mut standalone)?;
    // Or a command could choose the rules of the next.
    standalone.unwritable.extend(path.is_file().then_some(path.clone()));
    standalone.masked = credentials.masked_files;
    (standalone.rules.name, standalone.rules.policy) =
        (format!("from {}", path.display()), draft.to_string());
    command.standalone(standalone);

    let entries = [reader.items("/credentials/envVars")?, reader.items("/credentials/files")?].concat();
    let tables = ["", "/network", "/network/tlsTerminate", "/filesystem"]
        .into_iter()
        .chain(entries.iter().map(String::as_str));
    let unknown = tables.flat_map(|table| reader.unread(table));
    warnings.extend(unknown.map(|at| reader.remark(&at, "is not a setting of srt's, and does nothing")));
    Ok(Translation { command, warnings })
}

/// Of a whole settings file on one line, only what it says of hosts changes during a run.
pub fn update(line: &str) -> Update {
    let (mut draft, mut rules) = (Draft::default(), StandaloneRules::default());
    let mut read = |document: &Document| {
        let (reader, known) = (Reader::new(document), Known::load()?);
        REQUIRED.iter().try_for_each(|at| reader.require(at))?;
        network::read(&reader, &known, &mut draft, &mut rules)?;
        known.read_the_rest(&reader);
        Ok(refuse_unmet(&reader))
    };
    match crate::parse("the control descriptor".as_ref(), Format::Json, line)
        .and_then(|document| read(&document))
    {
        Err(error) => Update::Invalid(error),
        Ok(Err(error)) => Update::Impossible(error),
        Ok(Ok(())) => {
            (rules.name, rules.policy) = ("from the control descriptor".into(), draft.to_string());
            Update::Rules(rules)
        }
    }
}

fn refuse_unmet(reader: &Reader<'_>) -> Result<(), Error> {
    let unmet: Vec<String> = reader.unmet.borrow().iter().map(Remark::to_string).collect();
    match unmet.is_empty() {
        true => Ok(()),
        false => Err(Error::refused(
            format!("a setting cannot be honoured: {}", unmet.join("; ")),
            "take it out, or keep srt for this command",
        )),
    }
}

/// Nobody answers srt's questions on its command line.
const ASKS: List = List::Deny;
