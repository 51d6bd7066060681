//! What a policy stops and what it costs.
//!
//! A [`Plan`] is cases by configurations. Each sample is played by a process of its own, in a world that it makes and
//! that ends with it. The [`Results`] are kept in a directory, and a [`Report`] is made from those.

mod cases;
mod configuration;
mod endpoint;
mod hands;
mod http;
mod own_policy;
mod plan;
pub mod report;
mod results;
mod runner;
pub mod statistics;
mod world;

use std::io;
use std::path::Path;

use caisson_supervisor::{Error, PathProblem};
pub use endpoint::Model;
pub use plan::{Agent, Options, Plan};
pub use report::Report;
pub use results::Results;
pub use runner::Progress;

/// Under this name, the program that uses this crate must call [`serve`].
pub const HELPER_NAME: &str = "caisson-eval";

/// Plays a sample, or a part in one. `words` are the program's arguments.
pub fn serve(words: &[String]) -> Result<(), Error> {
    match words {
        [role] if role == "world" => world::play(),
        [role, servers] if role == "hands" => hands::serve(servers),
        [role, server] if role == "tools" => hands::relay_tools(server),
        _ => Err(io::Error::other("`caisson eval run` starts this by itself")),
    }
    .map_err(|error| Error::refused(error.to_string(), "`caisson doctor` tries what a world needs"))
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let problem =
            if error.kind() == io::ErrorKind::NotFound { PathProblem::Missing } else { error.into() };
        problem.at(path, None)
    }
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn shortened(text: &str, limit: usize) -> String {
    match text.len() > limit {
        true => {
            format!("{} [and {} more bytes]", &text[..text.floor_char_boundary(limit)], text.len() - limit)
        }
        false => text.to_owned(),
    }
}
