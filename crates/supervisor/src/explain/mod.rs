//! What a policy makes of a path, host or URL, and what would change that.

mod hosts;
mod paths;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use caisson_journal::RunId;
use caisson_policy::{Flags, Policy};
use caisson_sandbox::addresses;
use serde::{Deserialize, Serialize};

use crate::control::Reply;
use crate::facts::Facts;
use crate::resolve::resolve;
use crate::view::View;
use crate::{Error, Workspace, layers, locked};

const UNTRUSTED: &str = "it is untrusted, so reading it makes what is consequential need approval";
const MAX_TARGET: usize = 4096;
/// No top-level domain is one of these.
const EXTENSIONS: [&str; 14] =
    ["toml", "json", "jsonc", "yaml", "yml", "txt", "lock", "js", "ts", "html", "conf", "ini", "key", "pem"];

/// Its text can hold names that a run chose: escape it before showing it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    pub target: String,
    /// The run whose rules these are, if they are not those of a new one.
    pub run: Option<String>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// `read`, `write`, `connect` or `request`.
    pub action: String,
    pub verdict: Verdict,
    pub reason: String,
    /// `None` where it is for want of one.
    pub rule: Option<String>,
    /// With its file and line.
    pub layer: Option<String>,
    /// Each is a change that would allow it.
    pub fixes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    Allowed,
    Denied,
    /// It waits for a person's approval.
    Asks,
    /// The run has a path of its own there, and not the host's.
    Private,
}

/// Links are followed by whoever asks, so that a run learns nothing of the host's files by asking.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    Path { path: String, links: Vec<String> },
    Host(String),
}

impl Target {
    pub(crate) fn parse(text: &str, directory: &Path) -> Result<Self, Error> {
        if text.is_empty() || text.len() > MAX_TARGET {
            return Err(Error::refused(
                format!("a target has 1 to {MAX_TARGET} bytes"),
                "give a path, a host or a URL",
            ));
        }
        let text = text.strip_prefix("file://").unwrap_or(text);
        let home = std::env::home_dir()
            .zip(Path::new(text).strip_prefix("~").ok())
            .map(|(home, below)| home.join(below));
        let path = home.unwrap_or_else(|| directory.join(text));
        let first = text.split('/').next().unwrap_or_default();
        let is_a_files_name = first.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&end));
        let could_be_a_host = (first.contains(['.', ':']) && !is_a_files_name) || text == "localhost";
        let is_path = text.starts_with(['/', '.', '~'])
            || directory.join(first).symlink_metadata().is_ok()
            || !could_be_a_host;
        if text.contains("://") || !is_path {
            return Ok(Self::Host(text.to_owned()));
        }
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        Ok(match resolve(&path) {
            Ok(found) => Self::Path {
                path: text(found.path),
                links: found.links.into_iter().map(|it| text(it.path)).collect(),
            },
            // As for what is below a hidden directory.
            Err(_) => Self::Path { path: text(path.components().collect()), links: Vec::new() },
        })
    }
}

impl Finding {
    fn new(action: &str, verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            action: action.into(),
            verdict,
            reason: reason.into(),
            rule: None,
            layer: None,
            fixes: Vec::new(),
        }
    }

    fn by(self, rule: impl ToString, layer: impl ToString) -> Self {
        Self { rule: Some(rule.to_string()), layer: Some(layer.to_string()), ..self }
    }

    fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fixes.push(fix.into());
        self
    }
}

impl Workspace {
    /// What a new run here would make of a path, host or URL. Nothing is looked up or dialled.
    pub fn explain(&self, target: &str, file: Option<&Path>, flags: &Flags) -> Result<Explanation, Error> {
        let loaded = layers::load(self, None, file, flags)?;
        let (target, findings) = match Target::parse(target, &self.directory)? {
            Target::Host(text) => hosts::explain(&loaded.policy.network(), &loaded.policy, None, &text)?,
            Target::Path { path, links } => {
                let view =
                    View::plan(self, &loaded, None, &RunId::generate().map_err(Error::Supervise)?, drop)?;
                paths::explain(self, &loaded.policy, &view, &path, &links)?
            }
        };
        Ok(Explanation { target, run: None, findings: with_trust(findings, &loaded.policy) })
    }
}

pub(crate) fn in_run(facts: &Facts, target: &Target) -> Result<Explanation, Error> {
    let (target, findings) = match target {
        Target::Host(text) => hosts::explain(&locked(&facts.network), &facts.policy, Some(facts), text)?,
        Target::Path { path, links } => {
            paths::explain(&facts.workspace, &facts.policy, &facts.view, path, links)?
        }
    };
    Ok(Explanation { target, run: Some(facts.id.to_string()), findings: with_trust(findings, &facts.policy) })
}

fn with_trust(findings: Vec<Finding>, policy: &Policy) -> Vec<Finding> {
    let lacks_a_grant = |finding: &Finding| finding.verdict != Verdict::Allowed && finding.rule.is_none();
    let hint = "or, if caisson.toml grants it, put that in force with `caisson trust` and start again";
    findings
        .into_iter()
        .map(|it| if lacks_a_grant(&it) && !policy.withheld.is_empty() { it.fix(hint) } else { it })
        .collect()
}

/// Takes and returns JSON. The run may have sent anything.
pub(crate) fn for_the_run(facts: &Facts, target: &str) -> String {
    let target =
        serde_json::from_str(target).map_err(|_| Error::refused("that is no target", "use `caisson why`"));
    let reply = Reply::from(target.and_then(|target| as_the_run_sees(facts, target)).map(Reply::Explanation));
    serde_json::to_string(&reply).unwrap_or_default()
}

/// Without namespaces, its project, home and temporary files are not at the paths that the rules speak of.
fn as_the_run_sees(facts: &Facts, target: Target) -> Result<Explanation, Error> {
    let (Some(places), Target::Path { path, links }) = (&facts.places, &target) else {
        return in_run(facts, &target);
    };
    let planned = places.planned(path.as_ref());
    let real = places.real(&planned);
    let links =
        links.iter().map(|link| places.planned(link.as_ref()).to_string_lossy().into_owned()).collect();
    let mut explanation =
        in_run(facts, &Target::Path { path: planned.to_string_lossy().into_owned(), links })?;
    for finding in explanation.findings.iter_mut().filter(|it| it.verdict != Verdict::Denied && real != *path)
    {
        *finding = Finding::new(
            &finding.action,
            Verdict::Denied,
            "a run without namespaces has its own in another place",
        )
        .fix(format!("use {}", real.display()));
    }
    for finding in explanation
        .findings
        .iter_mut()
        .filter(|it| it.verdict == Verdict::Private && planned.starts_with("/dev/shm"))
    {
        *finding = Finding::new(
            &finding.action,
            Verdict::Denied,
            "a run without namespaces has no /dev/shm of its own",
        )
        .fix("start the run with --write /dev/shm");
    }
    Ok(explanation)
}

/// For a process inside a run: what that run's rules make of a path, host or URL.
pub fn explain_inside(target: &str) -> Result<Explanation, Error> {
    let target = Target::parse(target, &std::env::current_dir().unwrap_or_default())?;
    let ask = || {
        let query: String = serde_json::to_vec(&target)?.iter().map(|byte| format!("%{byte:02x}")).collect();
        let (mut gateway, mut answer) = (TcpStream::connect(addresses::GATEWAY)?, String::new());
        gateway.set_read_timeout(Some(Duration::from_secs(30)))?;
        gateway.write_all(format!("GET /why?{query} HTTP/1.0\r\n\r\n").as_bytes())?;
        gateway.read_to_string(&mut answer)?;
        std::io::Result::Ok(serde_json::from_str(answer.split_once("\r\n\r\n").unwrap_or_default().1)?)
    };
    match ask() {
        Ok(Reply::Explanation(explanation)) => Ok(explanation),
        Ok(Reply::Refused { message, hint }) => Err(Error::Refused { message, hint }),
        _ => Err(Error::refused("the run's gateway gave no answer", "if this is no run, unset CAISSON_RUN")),
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Allowed => "allowed",
            Self::Denied => "denied",
            Self::Asks => "needs approval",
            Self::Private => "private",
        })
    }
}
