//! `caisson undo`.

use std::path::PathBuf;
use std::process::ExitCode;

use caisson_supervisor::Error;

use crate::changes::{Which, extent, progress, report_conflicts};
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Give up what you have changed at and below PATH since the apply
    #[arg(long, value_name = "PATH")]
    overwrite: Vec<PathBuf>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    let found = arguments.which.find()?;
    let changes = found.changes.as_ref().ok_or(caisson_project::Error::NothingToUndo)?;
    let overwrite =
        found.paths(&arguments.overwrite, &changes.scope().project, |path| path.symlink_metadata().is_ok());
    let undone = changes.undo(&overwrite, &mut progress("undoing"));
    match undone {
        Ok(outcome) => {
            render::say(&format!("put back {}", extent(&outcome)));
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => report_conflicts(
            changes,
            error,
            "--overwrite PATH goes on regardless, and what you changed there is then lost",
        ),
    }
}
