//! `caisson discard`.

use std::process::ExitCode;

use caisson_supervisor::Error;

use crate::changes::{Which, count, summary};
use crate::render;

pub(crate) fn execute(which: &Which) -> Result<ExitCode, Error> {
    let found = which.find()?;
    let Some(changes) = &found.changes else { return found.say_nothing_waits() };
    // Changes that cannot be read can still be dropped.
    let dropped = changes.pending().map(|pending| count(summary::worth_showing(&pending).len(), "change"));
    changes.discard()?;
    render::say(&format!(
        "dropped {} of run {}",
        dropped.unwrap_or_else(|_| "the changes".into()),
        found.run
    ));
    Ok(ExitCode::SUCCESS)
}
