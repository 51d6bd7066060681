//! `caisson apply`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use caisson_project::shell_word;
use caisson_supervisor::{Change, Changes, Error, Selection};

use crate::changes::patch::{self, Paint};
use crate::changes::{Found, Which, count, extent, progress, report_conflicts};
use crate::render;

const MAX_LISTED: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Also apply the protected changes at and below PATH
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// Leave the changes at and below PATH waiting
    #[arg(long, value_name = "PATH")]
    exclude: Vec<PathBuf>,
    /// Where you and the run both changed PATH, take the run's; `caisson undo` brings yours back
    #[arg(long, value_name = "PATH")]
    overwrite: Vec<PathBuf>,
    /// Do not ask about the other protected changes
    #[arg(long)]
    no_prompt: bool,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    let found = arguments.which.find()?;
    let Some(changes) = &found.changes else { return nothing_waits(&found, arguments) };
    let (pending, is_unfinished) = (changes.pending()?, changes.is_unfinished()?);
    if pending.is_empty() && !is_unfinished {
        return nothing_waits(&found, arguments);
    }
    let paths = |typed| {
        found.paths(typed, &changes.scope().project, |top| pending.iter().any(|it| it.path.starts_with(top)))
    };
    let mut selection = Selection {
        include: paths(&arguments.include),
        exclude: paths(&arguments.exclude),
        overwrite: paths(&arguments.overwrite),
    };
    let can_ask =
        io::stdin().is_terminal() && io::stderr().is_terminal() && !arguments.no_prompt && !is_unfinished;
    let is_blocked = pending.iter().any(|it| {
        it.conflict.is_some()
            && it.protection.is_none()
            && !is_named(it, [&selection.exclude, &selection.overwrite])
    });
    if can_ask && selection.include.is_empty() && !is_blocked {
        ask(changes, &pending, &mut selection)?;
    }
    let applied = changes.apply(&selection, &mut progress("applying"));
    let outcome = match applied {
        Ok(outcome) => outcome,
        Err(error) if is_unfinished => {
            return report_conflicts(changes, error, "give yours up with --overwrite PATH");
        }
        Err(error) => {
            let fix = error.hint();
            return report_conflicts(changes, error, fix);
        }
    };
    render::say(&match outcome.files == 0 && !outcome.has_touched_git {
        true => "no file was changed".to_owned(),
        false => format!("applied {}; `caisson undo {}` takes that back", extent(&outcome), found.run),
    });
    outcome.notices.iter().filter_map(crate::events::notice).for_each(|line| render::say(&line));
    say_what_is_left(&found, changes, &outcome.left);
    Ok(ExitCode::SUCCESS)
}

fn nothing_waits(found: &Found, arguments: &Arguments) -> Result<ExitCode, Error> {
    found.say_nothing_waits()?;
    // `caisson apply && git commit` must not go on without the work that the user had in mind.
    let is_overlooked = |run| -> Result<bool, Error> {
        let Some(changes) = found.workspace.changes_of(&run)? else { return Ok(false) };
        Ok(changes.pending()?.iter().any(|change| change.protection.is_none()))
    };
    let may_mean_another = arguments.which.run == "last"
        && found.workspace.runs_with_changes()?.any(|run| is_overlooked(run).unwrap_or(true));
    let code = if may_mean_another { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    arguments
        .include
        .first()
        .map_or(Ok(code), |path| Err(caisson_project::Error::NoSuchChange(path.clone()).into()))
}

fn is_named<const N: usize>(change: &Change, lists: [&Vec<PathBuf>; N]) -> bool {
    lists.into_iter().flatten().any(|top| change.path.starts_with(top))
}

fn ask(changes: &Changes, pending: &[Change], selection: &mut Selection) -> Result<(), Error> {
    let is_open = |it: &&Change| {
        it.protection.is_some()
            && it.obstacle.is_none()
            && it.conflict.is_none()
            && !is_named(it, [&selection.exclude])
    };
    let mut agreed = Vec::new();
    for change in pending.iter().filter(is_open) {
        changes.note_review(change)?;
        let _ = io::stderr().write_all(patch::text(changes.scope(), change, Paint::when(true)).as_bytes());
        // Typed before the change was shown, it is no answer.
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        let name = render::path(changes.scope().shorten(&change.path));
        match render::ask(&format!("Apply the protected change to {name}? [y/N/q] ")).as_deref() {
            Some("y" | "yes") => agreed.push(&change.path),
            Some("q") | None => break,
            Some(_) => {}
        }
    }
    // A path takes in all below it, and a yes must not.
    let has_refused_below = |top: &Path| {
        pending
            .iter()
            .any(|it| it.protection.is_some() && it.path.starts_with(top) && !agreed.contains(&&it.path))
    };
    selection
        .include
        .extend(agreed.iter().filter(|path| !has_refused_below(path)).map(|path| (*path).clone()));
    Ok(())
}

fn say_what_is_left(found: &Found, changes: &Changes, left: &[Change]) {
    let left: Vec<_> =
        left.iter().filter(|change| !change.is_only_a_parent && !change.is_bookkeeping()).collect();
    for change in left.iter().take(MAX_LISTED) {
        let path = changes.scope().shorten(&change.path);
        render::say(&match (change.obstacle, &change.protection) {
            (Some(reason), _) => format!("left out {}: {reason}", render::path(path)),
            (_, Some(why)) => format!(
                "left out {}: {why}; to apply it: caisson apply {} --include {}",
                render::path(path),
                found.run,
                shell_word(path)
            ),
            _ => format!("left out {}", render::path(path)),
        });
    }
    if left.len() > MAX_LISTED {
        render::say(&format!(
            "{} in all still wait; `caisson diff {}` shows them",
            count(left.len(), "change"),
            found.run
        ));
    }
}
