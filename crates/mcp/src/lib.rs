//! MCP servers that speak over their standard streams. Each gets a run of its own, and a relay that judges
//! every call.

mod calls;
mod flow;
mod inside;
mod lists;
mod message;
mod pins;
mod relay;
mod serve;
pub mod wrap;

use std::io;
use std::path::Path;

use caisson_supervisor::{Error, PathProblem, replace_file as replace};
pub use inside::connect;
pub use pins::Offer;
pub use serve::{name_for, serve, serve_for_run};

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| PathProblem::Io(error).at(path, None)
}
