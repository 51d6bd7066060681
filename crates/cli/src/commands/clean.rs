//! `caisson clean`.

use std::process::ExitCode;
use std::time::Duration;

use caisson_supervisor::{Cleaning, Error, RunId, Workspace};
use serde_json::json;

use crate::changes::count;
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Free what has not been used for this many days
    #[arg(long, value_name = "DAYS", default_value = "14", conflicts_with = "all")]
    older_than: u32,
    /// Free runs and homes of any age
    #[arg(long)]
    all: bool,
    /// Also free runs whose changes were never applied
    #[arg(long)]
    unapplied: bool,
    /// Say what would be freed, and free nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    let mut cleaning = Cleaning::default();
    cleaning.older_than =
        Duration::from_hours(if arguments.all { 0 } else { u64::from(arguments.older_than) * 24 });
    (cleaning.unapplied, cleaning.dry_run) = (arguments.unapplied, arguments.dry_run);
    let cleaned = Workspace::current()?.clean(cleaning)?;
    if arguments.json {
        let ids = |runs: &[RunId]| runs.iter().map(RunId::to_string).collect::<Vec<_>>();
        let homes: Vec<_> = cleaned.homes.iter().map(|home| home.to_string_lossy()).collect();
        let value =
            json!({"version": 1, "runs": ids(&cleaned.runs), "homes": homes, "kept": ids(&cleaned.kept)});
        return Ok(render::print(&render::json(&value), ExitCode::SUCCESS));
    }
    let verb = if arguments.dry_run { "would free" } else { "freed" };
    render::say(&format!(
        "{verb} {} and {}",
        count(cleaned.runs.len(), "run"),
        count(cleaned.homes.len(), "home")
    ));
    for run in &cleaned.kept {
        render::say(&format!(
            "kept run {run}, which has unapplied changes; `caisson discard {run}` drops them"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
