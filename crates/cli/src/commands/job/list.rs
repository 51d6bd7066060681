//! `caisson job list`.

use std::process::ExitCode;

use caisson_jobs::{Job, Status};
use caisson_supervisor::{Ending, Error};
use serde_json::{Value, json};

use super::Source;
use crate::changes::count;
use crate::{events, render, runs};

const HEADINGS: [&str; 6] = ["JOB", "RESULT", "STARTED", "NEXT", "DENIALS", "HELD"];
const MAX_WAITING: usize = 3;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Found = Result<(Job, Status), Error>;

/// A job that is broken hides no other.
pub(super) fn execute(arguments: Arguments) -> Result<ExitCode, Error> {
    let jobs = arguments.source.read_all()?;
    let look = |name| jobs.find(name).and_then(|job| job.status().map(|status| (job, status)));
    let all: Vec<(&str, Found)> = jobs.names().map(|name| (name, look(name))).collect();
    let code = if all.iter().all(|it| it.1.is_ok()) { ExitCode::SUCCESS } else { crate::REFUSED.into() };
    if arguments.json {
        let jobs: Vec<_> = all.iter().map(|(name, found)| to_json(name, found)).collect();
        return Ok(render::print(&render::json(&json!({"version": 1, "jobs": jobs})), code));
    }
    if all.is_empty() {
        if !jobs.has_untrusted() {
            render::say("there is no job here; add a [jobs.NAME] table with a `command` to your policy");
        }
        return Ok(code);
    }
    let rows = all.iter().map(|(name, found)| row(name, found));
    let table = render::table("", [HEADINGS.map(String::from)].into_iter().chain(rows));
    Ok(render::print(&render::with_details(&table, all.iter().map(|it| details(&it.1))), code))
}

fn result(status: &Status) -> String {
    match &status.last {
        _ if status.is_running => "running".into(),
        None => "never run".into(),
        Some(last) if last.run.is_none() => "refused".into(),
        Some(last) if last.ending == Some(Ending::Code(0)) => "ok".into(),
        Some(last) => last.ending.map_or("unfinished".into(), events::ending),
    }
}

fn row(name: &str, found: &Found) -> [String; 6] {
    let Ok((_, status)) = found else { return [name, "invalid", "-", "-", "-", "-"].map(String::from) };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    [
        name.into(),
        result(status),
        or_dash(status.last.as_ref().map(|it| runs::date(it.started))),
        or_dash(status.next.as_ref().map(|it| it.strftime("%F %R %Z").to_string())),
        or_dash(status.last.as_ref().filter(|it| it.ending.is_some()).map(|it| it.denials.to_string())),
        status.waiting.iter().map(|it| it.changes).sum::<usize>().to_string(),
    ]
}

fn details(found: &Found) -> Vec<String> {
    let status = match found {
        Ok((_, status)) => status,
        Err(error) => {
            let place = error.place().map(|it| format!("{}:{}: ", it.file, it.line())).unwrap_or_default();
            return [format!("{place}{error}")]
                .into_iter()
                .chain(error.hint().map(|it| format!("fix: {it}")))
                .collect();
        }
    };
    let mut lines: Vec<_> = status.last.iter().filter_map(|it| it.reason.clone()).collect();
    for last in status.last.iter().filter(|it| !it.denied.is_empty()) {
        let targets: Vec<_> = last.denied.iter().map(|it| it.target.as_str()).collect();
        lines.push(format!(
            "denied: {}; `caisson log {}` says more",
            targets.join(", "),
            last.run.clone().unwrap_or_default()
        ));
    }
    for waiting in status.waiting.iter().take(MAX_WAITING) {
        lines.push(format!("held: {}; caisson diff {}", count(waiting.changes, "change"), waiting.run));
    }
    if let more @ 1.. = status.waiting.len().saturating_sub(MAX_WAITING) {
        lines.push(format!("held: those of {} too, which --json lists", count(more, "older run")));
    }
    for unused in &status.unused {
        let span = if unused.last_used.is_some() { "the last " } else { "" };
        lines.push(format!(
            "unused in {span}{}: {} {}",
            count(unused.runs as usize, "run"),
            unused.key,
            unused.value
        ));
    }
    lines
}

fn to_json(name: &str, found: &Found) -> Value {
    match found {
        Err(error) => json!({"name": name, "result": "invalid", "error": error.to_string()}),
        Ok((job, status)) => json!({
            "name": name, "result": result(status), "project": job.workspace.project().to_string_lossy(),
            "schedule": job.table.schedule.as_ref().map(ToString::to_string),
            "next": status.next.as_ref().map(|it| it.timestamp().as_millisecond()),
            "last": status.last, "held": status.waiting, "unused": status.unused,
        }),
    }
}
