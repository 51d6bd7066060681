//! A policy that says what another sandbox's settings say, as far as Caisson's own meaning allows.

mod claude;
mod codex;
mod paths;

use std::path::Path;

use caisson_policy::{Layer, LayerName, Layers};
use caisson_secrets::settings::{Document, Format};
use caisson_supervisor::{Error, Workspace};

use self::paths::Paths;
use crate::Remark;
use crate::credentials::Credentials;
use crate::draft::Draft;
use crate::hosts::{Hosts, List};
use crate::reader::Reader;
use crate::srt::{Known, locate};

const NO_COUNTERPART: &str = "has no counterpart";

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Source {
    Srt,
    Claude,
    Codex,
}

#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Import {
    pub source: Source,
    /// The text of a policy file.
    pub policy: String,
    pub not_carried: Vec<Remark>,
}

/// Without a `source`, the file's shape tells.
pub fn import(workspace: &Workspace, file: &Path, source: Option<Source>) -> Result<Import, Error> {
    let text = caisson_supervisor::read_given(file)?;
    let format = match source {
        Some(Source::Codex) => Format::Toml,
        Some(_) => Format::Json,
        None => Format::of(file).unwrap_or(if Format::Toml.parse(&text).is_ok() {
            Format::Toml
        } else {
            Format::Json
        }),
    };
    let document = crate::parse(file, format, &text)?;
    let source = source.map_or_else(|| recognise(&document), Ok)?;
    let (reader, mut draft) = (Reader::new(&document), Draft::default());
    match source {
        Source::Srt => from_srt(&reader, workspace, &mut draft),
        Source::Claude => claude::read(&reader, workspace, &mut draft),
        Source::Codex => codex::read(&reader, workspace, &mut draft),
    }?;
    let policy = draft.to_string();
    let policy_file = Some(Layer::parse(LayerName::PolicyFile, "the imported policy", policy.as_bytes())?);
    Layers { policy_file, ..Layers::default() }.merge()?;
    let unstated = |setting: &str, why: &str| Remark {
        setting: setting.into(),
        place: file.display().to_string(),
        why: why.into(),
    };
    let mut not_carried = [reader.repeated_keys(), reader.unmet.take()].concat();
    not_carried
        .push(unstated("reading whatever is not denied", "is not carried: add what is needed to files.read"));
    not_carried.push(unstated("inheriting variables", "is not carried: add what is needed to env.pass"));
    Ok(Import { source, policy, not_carried })
}

fn recognise(document: &Document) -> Result<Source, Error> {
    let has = |keys: [&str; 2]| keys.iter().any(|key| document.get(key).is_some());
    match document.format {
        Format::Toml => Ok(Source::Codex),
        Format::Json if has(["/sandbox", "/permissions"]) => Ok(Source::Claude),
        Format::Json if has(["/network", "/filesystem"]) => Ok(Source::Srt),
        Format::Json => Err(Error::refused(
            format!("{} has no sandbox settings of srt, Claude Code or Codex", document.path.display()),
            "check the file, or name its kind with --from",
        )),
    }
}

fn from_srt(reader: &Reader<'_>, workspace: &Workspace, draft: &mut Draft) -> Result<(), Error> {
    let mut hosts = Hosts::read(reader, "/network")?;
    hosts.read_srt_requests(reader, List::Ask)?;
    let mut paths = Paths::new(workspace);
    read_common(reader, "", &mut hosts, &mut paths, workspace.directory(), draft)?;
    for (_, range) in reader.texts("/network/deniedResolvedAddresses")? {
        draft.add(&["network"], "deny_resolved", range);
    }
    reader.cannot_if_set("/network/allowUnixSockets", "does nothing on Linux: see network.sockets");
    Known::load()?.read_the_rest(reader);
    paths.write(reader, draft);
    leave_the_rest(reader, &["", "/network", "/network/tlsTerminate", "/filesystem", "/credentials"]);
    Ok(())
}

/// What Claude Code has in the same shape as srt, in the table at `sandbox`. A relative path starts at `base`.
fn read_common(
    reader: &Reader<'_>,
    sandbox: &str,
    hosts: &mut Hosts,
    paths: &mut Paths<'_>,
    base: &Path,
    draft: &mut Draft,
) -> Result<(), Error> {
    let workspace = paths.workspace;
    let place = |path: &str| locate(workspace, base, path);
    hosts.write(draft);
    for (at, _) in reader
        .texts(&format!("{sandbox}/network/allowedDomains"))?
        .iter()
        .filter(|it| it.1.starts_with("localhost"))
    {
        reader.cannot(at, "became rules that take a run's own localhost too: network.host_ports is narrower");
    }
    for (_, root) in reader.texts(&format!("{sandbox}/network/tlsTerminate/extraCaCertPaths"))? {
        draft.add(&["network"], "extra_roots", paths.spell(&place(root)));
    }
    let credentials =
        Credentials::read(reader, sandbox, hosts, &|path| paths.spell(&place(path)).into(), draft)?;
    paths.hide.extend(credentials.denied_files.iter().map(|(at, path)| (at.clone(), place(path))));
    for (key, list) in [
        ("denyRead", &mut paths.hide),
        ("allowRead", &mut paths.read),
        ("allowWrite", &mut paths.write),
        ("denyWrite", &mut paths.protect),
    ] {
        for at in reader.items(&format!("{sandbox}/filesystem/{key}"))? {
            list.push((at.clone(), place(path_in(reader, &at)?)));
        }
    }
    Ok(())
}

/// An entry is a path, or a table that has one.
fn path_in<'a>(reader: &Reader<'a>, at: &str) -> Result<&'a str, Error> {
    let path = reader.text(&format!("{at}/path"))?.map_or_else(|| reader.text(at), |path| Ok(Some(path)))?;
    path.ok_or_else(|| reader.invalid(at, "must be a path"))
}

fn leave_the_rest(reader: &Reader<'_>, tables: &[&str]) {
    tables
        .iter()
        .flat_map(|table| reader.unread(table))
        .for_each(|at| reader.cannot_if_set(&at, NO_COUNTERPART));
}
