//! `caisson diff`.

use std::io::{self, IsTerminal, Write};
use std::process::{ExitCode, Stdio};

use caisson_supervisor::{Change, Changes, Error};
use serde_json::json;

use crate::changes::patch::{self, Paint};
use crate::changes::{Which, summary};
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Show the summary alone
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Use no pager
    #[arg(long)]
    no_pager: bool,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    let found = arguments.which.find()?;
    let mut pending = found.changes.as_ref().map(Changes::pending).transpose()?.unwrap_or_default();
    if let Some(changes) = found.changes.as_ref().filter(|_| !arguments.stat) {
        // Before they are read: what changes in between then counts as unseen.
        pending
            .iter()
            .filter(|change| change.protection.is_some())
            .try_for_each(|change| changes.note_review(change))?;
    }
    if arguments.json {
        pending.sort_by_key(|change| change.protection.is_none());
        let listed = |changes: &Changes| {
            pending
                .iter()
                .filter(|it| !it.is_only_a_parent)
                .map(|it| summary::json(changes.scope(), it))
                .collect()
        };
        let listed: Vec<_> = found.changes.as_ref().map(listed).unwrap_or_default();
        let value = json!({"version": 1, "run": found.run.as_str(), "changes": listed});
        return Ok(render::print(&render::json(&value), ExitCode::SUCCESS));
    }
    let Some(changes) = found.changes.as_ref().filter(|_| !pending.is_empty()) else {
        return found.say_nothing_waits();
    };
    if changes.is_unfinished()? {
        render::say(
            "an apply or undo stopped part of the way: `caisson apply` finishes it, and `caisson undo` rolls it back",
        );
    }
    let is_terminal = io::stdout().is_terminal();
    let show =
        |output: &mut dyn Write| write(output, changes, &pending, arguments.stat, Paint::when(is_terminal));
    let pager = (is_terminal && !arguments.no_pager).then(|| found.workspace.pager()).flatten();
    let written = match pager.and_then(|mut pager| pager.stdin(Stdio::piped()).spawn().ok()) {
        Some(mut pager) => {
            // Ctrl-C is the pager's, and it must not be left behind on the terminal.
            let _interrupts = caisson_sys::signal::Catcher::install(&[caisson_sys::signal::Signal::INT]);
            let written = pager.stdin.take().map_or(Ok(()), |mut input| show(&mut input));
            pager.wait().and(written)
        }
        None => show(&mut io::stdout().lock()),
    };
    Ok(render::written(written, ExitCode::SUCCESS))
}

fn write(
    output: &mut dyn Write,
    changes: &Changes,
    pending: &[Change],
    only_summary: bool,
    paint: Paint,
) -> io::Result<()> {
    output.write_all(summary::text(changes.scope(), pending, paint).as_bytes())?;
    let has_patch = |change: &&Change| {
        !only_summary && (!change.is_in_git || change.protection.is_some() || !change.settings.is_empty())
    };
    for (number, change) in summary::worth_showing(pending).into_iter().filter(has_patch).enumerate() {
        output.write_all(
            [if number == 0 { "\n" } else { "" }, &patch::text(changes.scope(), change, paint)]
                .concat()
                .as_bytes(),
        )?;
    }
    output.flush()
}
