//! Why a secret cannot be used. No error here holds any part of one.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::source::{MAX_BYTES, PATIENCE};

#[derive(Debug, thiserror::Error)]
#[error("the secret {name} has no usable value: {fault}")]
pub struct Error {
    pub name: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {} KiB", MAX_BYTES / 1024)]
    TooLong,
    #[error("it is not one line of printable ASCII")]
    NotOneLine,
    #[error("it is not text")]
    NotText,
    #[error("it has no refresh token")]
    NoLogin,
    #[error("its file has no {0}")]
    NoField(String),
    #[error("it would be the whole of {}, which holds NAME=VALUE lines", .0.display())]
    WholeFile(PathBuf),
    #[error("{0}")]
    Unclear(String),
    /// It is not what its kind needs.
    #[error("{problem}")]
    Shape { problem: String, hint: &'static str },
    #[error("cannot read {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot run its command: {0}")]
    Run(io::Error),
    #[error("its command failed ({0})")]
    Failed(ExitStatus),
    #[error("its command did not finish in {} seconds", PATIENCE.as_secs())]
    Hung,
}

impl Fault {
    pub(crate) fn shape(problem: impl Into<String>, hint: &'static str) -> Self {
        Self::Shape { problem: problem.into(), hint }
    }
}

impl Error {
    pub fn hint(&self) -> String {
        match &self.fault {
            Fault::Unset(variable) => {
                format!("export {variable} before starting Caisson, or name its file with `from` in a policy")
            }
            Fault::Empty | Fault::TooLong | Fault::NotOneLine | Fault::NotText => {
                "its source must hold the credential and nothing else".into()
            }
            Fault::WholeFile(path) => {
                format!("name the line, as in from.field = \"{}#{}\"", path.display(), self.name)
            }
            Fault::Shape { hint, .. } => (*hint).into(),
            Fault::Unclear(_) => {
                "write the value itself there, in single quotes if it has a $ or a \\; or have a command print it: from.command = [...]".into()
            }
            Fault::NoLogin => crate::login::HINT.into(),
            Fault::NoField(_) => "add it, or correct what follows the # in `from`".into(),
            Fault::File { .. } => "check the path in `from`".into(),
            Fault::Run(_) | Fault::Failed(_) | Fault::Hung => {
                "check that the command in `from` works by itself".into()
            }
        }
    }

    /// Whether there simply is no such secret, as opposed to a broken one.
    pub fn is_absent(&self) -> bool {
        matches!(self.fault, Fault::Unset(_) | Fault::Empty | Fault::NoLogin | Fault::NoField(_))
    }
}
