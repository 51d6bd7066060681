//! `caisson discard`.

use std::process::ExitCode;

use caisson_supervisor::Error;

use crate::changes::{Which, count, summary};
use crate::render;

pub(crate) fn execute(which: &Which) -> Result<ExitCode, Error> {
    let found = which.find()?;
    let Some(changes) = &found.changes else { return found.say_nothing_waits() };
    // Changes that cannot be read can still be dropped.
    let waiting = changes.pending().map(|pending| summary::worth_showing(&pending).len());
    changes.discard()?;
    if waiting.as_ref().is_ok_and(|waiting| *waiting == 0) {
        render::say(&format!(
            "run {} had no changes waiting; what was applied stays in the project",
            found.run
        ));
        return Ok(ExitCode::SUCCESS);
    }
    render::say(&format!(
        "dropped {} of run {}",
        waiting.map_or_else(|_| "the changes".into(), |waiting| count(waiting, "change")),
        found.run
    ));
    Ok(ExitCode::SUCCESS)
}
