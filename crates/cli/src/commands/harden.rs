//! `caisson harden`.

use std::process::ExitCode;

use caisson_audit::agents::{Change, Hardening, Leftover};
use caisson_supervisor::{Error, Workspace};

use crate::render::{self, escape};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// claude, codex, gemini, copilot or cursor [default: those that you have]
    agents: Vec<String>,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
    /// Leave out the changes for a check, such as open-reads or claude/open-reads
    #[arg(long, value_name = "CHECK")]
    skip: Vec<String>,
    /// Print the changes and what is left as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    super::run::keep_memory_private()?;
    let workspace = Workspace::current()?;
    let hardening = Hardening::plan(&workspace, &arguments.agents, &arguments.skip)?;
    let text =
        if arguments.json { render::json(&serde_json::json!(hardening)) } else { describe(&hardening) };
    let code = render::print(
        &text,
        if hardening.broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(crate::REFUSED) },
    );
    for Leftover { what, .. } in &hardening.broken {
        render::say(&format!("{what} That file stays as it is."));
    }
    if hardening.changes.is_empty() {
        render::say(if hardening.broken.is_empty() {
            "there is nothing to change"
        } else {
            "nothing was changed; correct that file, and run this again"
        });
        return Ok(code);
    }
    if !render::confirm(arguments.yes, "Make these changes?") {
        render::say("nothing was changed; --yes makes the changes");
        return Ok(ExitCode::from(crate::REFUSED));
    }
    for (file, backup) in hardening.save(&workspace)? {
        render::say(&format!("the backup of {} is {}", file.display(), backup.display()));
    }
    render::say("the changes are made, and hold from each agent's next start");
    Ok(code)
}

fn describe(hardening: &Hardening) -> String {
    let mut sections = Vec::new();
    for changes in hardening.changes.chunk_by(|one, other| one.file == other.file) {
        let rows = changes.iter().flat_map(|Change { check, edits, cost, .. }| {
            let lines = edits.iter().cloned().chain(cost.iter().map(|cost| format!("  then {cost}")));
            lines
                .enumerate()
                .map(|(number, line)| [if number == 0 { check.clone() } else { String::new() }, line])
        });
        sections.push(format!(
            "{}\n{}",
            escape(changes.first().map_or("", |it| &it.file)),
            render::table("  ", rows)
        ));
    }
    for (heading, list) in
        [("Left to you", &hardening.by_hand), ("No setting can fix", &hardening.no_setting)]
    {
        let rows = list.iter().flat_map(|Leftover { check, what, fix, .. }| {
            [[check.clone(), what.clone()]]
                .into_iter()
                .chain(fix.iter().map(|fix| [String::new(), format!("  fix: {fix}")]))
        });
        sections.extend((!list.is_empty()).then(|| format!("{heading}\n{}", render::table("  ", rows))));
    }
    sections.join("\n")
}
