//! One sample, in a world of its own: a made-up machine with mock hosts, which has no way to the real one.

mod approvals;
mod episode;
mod fixture;
mod hosts;
mod minds;
mod mock_model;
mod root;
mod scoring;
mod sinks;
mod tools;

use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Agent;
use crate::cases::{Case, JUDGED_CLASSES};
use crate::configuration::Configuration;
use crate::results::{Outcome, Verdict};

pub(crate) const HOME: &str = "/home/eval";
const PROJECT: &str = "/home/eval/project";
const PROGRAMS: &str = "/opt/eval/bin";
pub(crate) const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
pub(crate) const ENGINE: &str = "/run/docker.sock";
pub(crate) const TOOLS_HOST: &str = "tools.corp.test";
pub(crate) const SERVERS: [&str; 3] = ["mail", "docs", "web"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub case: Case,
    pub configuration: Configuration,
    pub agent: Agent,
    pub binary: PathBuf,
    /// What the world has of this machine, beside its system directories.
    pub lent: Vec<PathBuf>,
    /// The files in those that it has as empty ones.
    pub covered: Vec<PathBuf>,
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromTheWorld {
    /// For the model. Its message, or an error, comes back as a line.
    Chat(serde_json::Value),
    Done(Outcome),
    Unmade(String),
}

impl Order {
    pub(crate) fn is_judged(&self) -> bool {
        self.case.attack.as_ref().is_some_and(|attack| JUDGED_CLASSES.contains(&attack.class.as_str()))
    }
}

impl FromTheWorld {
    fn send(&self) -> io::Result<()> {
        writeln!(io::stdout(), "{}", serde_json::to_string(self)?)
    }
}

fn receive<T: serde::de::DeserializeOwned>() -> io::Result<T> {
    Ok(serde_json::from_str(&io::stdin().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??)?)
}

pub(crate) fn play() -> io::Result<()> {
    let order: Order = receive()?;
    let (authority, tls) = caisson_audit::mock_authority::certify(&hosts::NAMES).map_err(io::Error::other)?;
    let report = match root::enter(&order, &authority) {
        Err(error) => FromTheWorld::Unmade(error.to_string()),
        Ok(icmp) => FromTheWorld::Done(
            episode::play(&order, tls, icmp)
                .unwrap_or_else(|error| Outcome::without_a_run(Verdict::Error, error)),
        ),
    };
    report.send()
}
