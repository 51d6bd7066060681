//! What `diff`, `apply`, `undo` and `discard` share: finding a run's changes, and showing them.

pub(crate) mod patch;
pub(crate) mod summary;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use caisson_project::Error as ProjectError;
use caisson_supervisor::{Changes, Error, Event, RunId, Workspace};

use crate::render;

/// The user's own work is in the way.
const CONFLICT: u8 = 1;
const MAX_LISTED_CONFLICTS: usize = 50;
/// Shorter work shows no progress.
const QUIET_START: Duration = Duration::from_millis(500);
const BETWEEN_FRAMES: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Which {
    /// A run's id or name, or `last` for this project's newest
    #[arg(value_name = "RUN", default_value = "last")]
    pub run: String,
}

#[derive(Debug)]
pub(crate) struct Found {
    pub workspace: Workspace,
    pub run: RunId,
    pub changes: Option<Changes>,
}

impl Which {
    pub(crate) fn find(&self) -> Result<Found, Error> {
        let workspace = Workspace::current()?;
        let run = workspace.find_run(&self.run)?;
        let changes = workspace.changes_of(&run)?;
        if let Some(project) =
            changes.as_ref().map(|changes| &changes.scope().project).filter(|it| *it != workspace.project())
        {
            render::say(&format!("run {run} belongs to {}", render::path(project)));
        }
        if let Some(Event::Ended { alarms: 1.., .. }) =
            workspace.store().last(&run).map(|record| record.event)
        {
            render::say(&format!(
                "run {run} raised the alarm, so its changes may be an attacker's; `caisson log {run}` shows why"
            ));
        }
        Ok(Found { workspace, run, changes })
    }
}

impl Found {
    /// Points to another run, since `last` may not be the one that the user has in mind.
    pub(crate) fn say_nothing_waits(&self) -> Result<ExitCode, Error> {
        let others: Vec<_> = self.workspace.runs_with_changes()?.take(3).map(|run| run.to_string()).collect();
        let others = if others.is_empty() {
            "; what a live run writes is in the project at once".into()
        } else {
            format!(
                "; these runs here do: {}; name one, as in `caisson diff {}`",
                others.join(", "),
                others[0]
            )
        };
        render::say(&format!("run {} has no changes waiting{others}", self.run));
        Ok(ExitCode::SUCCESS)
    }

    /// A path starts where the user is. Where that names nothing, it starts at the project, as in notices.
    pub(crate) fn paths(
        &self,
        typed: &[PathBuf],
        project: &Path,
        is_known: impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let from = |start: &Path, path: &Path| caisson_project::without_ways_up(&start.join(path));
        let here = Some(self.workspace.directory()).filter(|here| here.starts_with(project));
        let choose = |path: &PathBuf| {
            here.map(|here| from(here, path)).filter(|it| is_known(it)).unwrap_or_else(|| from(project, path))
        };
        typed.iter().map(choose).collect()
    }
}

/// Lists the conflicts of a failed apply or undo. Any other error is passed on.
pub(crate) fn report_conflicts(changes: &Changes, error: ProjectError, fix: &str) -> Result<ExitCode, Error> {
    let ProjectError::Conflicts(conflicts) = &error else { return Err(error.into()) };
    for conflict in conflicts.iter().take(MAX_LISTED_CONFLICTS) {
        render::say(&format!(
            "conflict: {}: {}",
            render::path(changes.scope().shorten(&conflict.path)),
            conflict.reason
        ));
    }
    if conflicts.len() > MAX_LISTED_CONFLICTS {
        render::say(&format!("and {} more", conflicts.len() - MAX_LISTED_CONFLICTS));
    }
    render::say(&format!("{error}; {fix}"));
    Ok(ExitCode::from(CONFLICT))
}

/// A bar on a terminal, and a line now and then anywhere else.
pub(crate) fn progress(verb: &'static str) -> impl FnMut(usize, usize) {
    let (mut next, mut bar) = (Instant::now() + QUIET_START, None);
    move |done, total| match Instant::now() {
        now if now < next => {}
        now if std::io::stderr().is_terminal() => {
            bar.get_or_insert_with(|| Bar).draw(verb, done, total);
            next = now + BETWEEN_FRAMES;
        }
        now => {
            render::say(&format!("{verb}: {done} of {total}"));
            next = now + BETWEEN_LINES;
        }
    }
}

/// Drawn here, since a library for it would have every run load the maths library.
struct Bar;

impl Bar {
    fn draw(&self, verb: &str, done: usize, total: usize) {
        let filled = "#".repeat(30 * done.min(total) / total.max(1));
        let _ = write!(std::io::stderr(), "\rcaisson: {verb} [{filled:<30}] {done} of {total}\x1b[K");
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "3 files and git's state", or whichever of them it was.
pub(crate) fn extent(outcome: &caisson_project::Outcome) -> String {
    match (outcome.files, outcome.has_touched_git) {
        (0, true) => "git's own files".into(),
        (files, true) => format!("{} and git's own", count(files, "file")),
        (files, false) => count(files, "file"),
    }
}
