//! Events. Their text may have been chosen by the run: escape it before showing it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The boundary stands, and the command is about to start.
    #[non_exhaustive]
    Started { name: Option<String>, project: String, command: Vec<String> },
    /// Something about this run that the user should know.
    #[non_exhaustive]
    Notice { message: String, hint: Option<String> },
    /// The policy refused a lookup, which has no port, or a connection or request.
    #[non_exhaustive]
    Denied { host: String, port: Option<u16>, reason: String, flag: Option<String> },
    /// The policy allowed a host, and reaching it failed.
    #[non_exhaustive]
    Unreachable { host: String, port: u16, reason: String },
    /// A change to a protected path was taken out of the project. `command` puts it back.
    #[non_exhaustive]
    Held { path: String, reason: String, command: String },
    #[non_exhaustive]
    Ended { ending: Ending },
}

/// How the command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    Code(i32),
    Signal(i32),
    /// It could not be executed, or the run broke.
    Failed,
}

impl Event {
    pub fn started(name: Option<String>, project: String, command: Vec<String>) -> Self {
        Self::Started { name, project, command }
    }

    pub fn notice(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Notice { message: message.into(), hint: Some(hint.into()) }
    }

    pub fn denied(host: String, port: Option<u16>, reason: String, flag: Option<String>) -> Self {
        Self::Denied { host, port, reason, flag }
    }

    pub fn unreachable(host: String, port: u16, reason: String) -> Self {
        Self::Unreachable { host, port, reason }
    }

    pub fn held(path: String, reason: String, command: String) -> Self {
        Self::Held { path, reason, command }
    }

    pub fn ended(ending: Ending) -> Self {
        Self::Ended { ending }
    }
}
