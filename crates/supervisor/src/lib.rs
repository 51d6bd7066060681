//! Runs a command inside a boundary that the kernel enforces.
//!
//! ```no_run
//! use caisson_supervisor::Command;
//!
//! fn main() -> Result<(), caisson_supervisor::Error> {
//!     // First of all: each run starts a fresh copy of this program as its init and gateway.
//!     caisson_supervisor::serve_if_helper();
//!
//!     let status = Command::new("cargo").arg("test").allow("docs.example.com").status()?;
//!     println!("the tests ended with {status}");
//!     Ok(())
//! }
//! ```
//!
//! Nothing here forks, so it can be called from any thread of a threaded program.
//!
//! | To | Use |
//! |---|---|
//! | Start a command under a policy | [`Command`], with [`spawn`](Command::spawn) or [`spawn_async`](Command::spawn_async) |
//! | Follow it | [`Command::stream_events`], and then [`Run::events`] |
//! | Answer its questions, allow a host, or freeze it | [`Run::control`] |
//! | Wait for it | [`Run::wait`] or [`Run::wait_async`] |
//! | Inspect and apply its changes | [`Control::changes`], [`Changes::pending`] and [`Changes::apply`] |
//!
//! The async calls need no particular runtime. Those of [`Control`] and [`Changes`] block, so a task hands them to
//! its runtime's threads for blocking work. Text in an [`Event`], a [`Change`] or an [`Error`] may have been chosen
//! by the run: pass it through [`escape`] before it is shown.

mod agents;
mod answers;
mod backends;
mod command;
mod command_parts;
mod control;
mod copies;
mod dialog;
mod disk_usage;
mod doctor;
mod edits;
mod environment;
mod error;
mod event_stream;
mod events;
mod explain;
mod exposure;
mod facts;
mod files;
mod head_start;
mod host;
mod host_command;
mod inbox;
mod inside;
mod jobs;
mod known_paths;
mod layers;
mod limits;
mod messenger;
mod network;
mod notify;
mod past_runs;
mod places;
mod prepared;
mod protection;
mod questions;
mod records;
mod referee;
mod relays;
mod reservations;
mod resolve;
mod rewriting;
mod room;
mod run;
mod secrets;
mod sensors;
mod servers;
mod session;
mod standalone;
mod starting;
mod state;
mod steward;
mod streams;
mod suggest;
mod terminal;
mod trust;
mod unattended;
mod view;
mod vm;
mod workspace;

pub use caisson_journal::{
    Choice, Ending, Event, Outcome, PolicyRule, Process, Question, Request, RunId, Topic, Walls, escape,
};
pub use caisson_policy::{Backend, ChangesMode, Limit};
pub use caisson_project::{Change, Changes, Outcome as Applied, Selection, Side};
pub use command::{Command, serve_if_helper};
pub use control::{Condition, Control, RunState};
pub use error::{Error, PathProblem};
pub use event_stream::EventStream;
pub use events::Screen;
pub use run::Run;
pub use streams::Stdio;

/// For Caisson's own commands. None of this is a part of the API.
#[doc(hidden)]
pub use {
    backends::{Shortfall, shortfalls},
    caisson_journal::{Integrity, Reader, Record, Store},
    caisson_policy::{Entry, Flags, Place, Policy},
    caisson_sandbox::addresses::GATEWAY as PROXY_INSIDE,
    disk_usage::bytes_below,
    doctor::{Check, Status},
    explain::{Explanation, Finding, Verdict, explain_inside},
    files::{NOT_TEXT, bytes_given, read_given, replace_file},
    head_start::HeadStart,
    inside::{Inside, is_inside},
    past_runs::{Cleaned, Cleaning},
    prepared::{Prepared, is_run_name},
    referee::Referee,
    servers::{SERVERS_SOCKET, ServerRequest, no_such_server},
    standalone::{Standalone, StandaloneRules},
    suggest::Proposal,
    trust::ProjectPolicy,
    workspace::Workspace,
};

/// What these locks guard is whole between any two statements.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
