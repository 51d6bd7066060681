//! `caisson policy`.

use std::path::PathBuf;
use std::process::ExitCode;

use caisson_jobs::Jobs;
use caisson_policy::{Key, Layer, LayerName};
use caisson_supervisor::{Entry, Error, Policy, Workspace};
use serde_json::{Value, json};

use crate::grants::Grants;
use crate::render;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Arguments {
    /// List the rules in force here, each with the layer that it came from
    Show {
        #[command(flatten)]
        grants: Grants,
        /// List those of a run of this job
        #[arg(long, value_name = "NAME")]
        job: Option<String>,
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Make every check that a run would, short of reading secrets
    Check {
        /// The same as --policy FILE
        #[arg(conflicts_with = "policy")]
        file: Option<PathBuf>,
        #[command(flatten)]
        grants: Grants,
    },
    /// Turn a run's denials into a change to the policy, for you to review
    Suggest(super::suggest::Arguments),
    /// Print a policy that says what settings of srt, Claude Code or Codex say, and list what it cannot
    Import(super::import::Arguments),
    /// Print the JSON schema of a policy file
    Schema,
}

pub(crate) fn execute(arguments: Arguments) -> Result<ExitCode, Error> {
    let text = match arguments {
        Arguments::Show { grants, job, json } => {
            let (file, flags) = grants.split();
            let policy = match job {
                Some(job) => Jobs::read(".".as_ref(), file.as_deref(), flags)?.find(&job)?.policy,
                None => Workspace::current()?.policy(file.as_deref(), &flags)?,
            };
            if json { render::json(&to_json(&policy)) } else { to_text(&policy) }
        }
        Arguments::Check { file, grants } => {
            let (named, flags) = grants.split();
            let file = file.or(named);
            let workspace = Workspace::current()?;
            let notices = workspace.check(file.as_deref(), &flags)?;
            // As it would be once it is trusted, too.
            let waiting = workspace.project_policy().ok().filter(|it| file.is_none() && !it.is_trusted());
            for file in [file].into_iter().chain(waiting.map(|it| Some(it.path().to_owned()))) {
                let jobs = Jobs::read(".".as_ref(), file.as_deref(), flags.clone())?;
                jobs.names().try_for_each(|name| jobs.find(name).map(drop))?;
            }
            notices.iter().filter_map(crate::events::notice).for_each(|line| render::say(&line));
            "The policy is valid.\n".to_owned()
        }
        Arguments::Suggest(arguments) => return super::suggest::execute(&arguments),
        Arguments::Import(arguments) => return super::import::execute(&arguments),
        Arguments::Schema => render::json(&caisson_policy::schema()),
    };
    Ok(render::print(&text, ExitCode::SUCCESS))
}

fn to_text(policy: &Policy) -> String {
    // The built-in variables would push the user's own rules off the screen.
    let is_routine = |entry: &Entry| entry.key == Key::Pass && entry.origin.layer == LayerName::Defaults;
    let (routine, rules): (Vec<_>, Vec<_>) = policy.rules.entries().into_iter().partition(is_routine);
    let names: Vec<&str> = routine.iter().map(|entry| entry.value.as_str()).collect();
    let names: String = names.chunks(6).map(|line| format!("  {}\n", line.join(" "))).collect();
    let mut sections = vec![render::rules("", &rules), format!("env.pass, built-in:\n{names}")];
    if let Some(ceiling) = &policy.ceiling {
        sections.push(format!(
            "The ceiling, which bounds each key that it lists:\n{}",
            render::rules("  ", &bounds(ceiling))
        ));
    }
    if !policy.withheld.is_empty() {
        sections
            .push(format!("Not in force until `caisson trust`:\n{}", render::rules("  ", &policy.withheld)));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn to_json(policy: &Policy) -> Value {
    let entry = |Entry { key, value, origin }: &Entry| {
        let (file, line) = origin.place.as_ref().map(|place| (&*place.file, place.line())).unzip();
        json!({ "key": key.to_string(), "value": value, "layer": origin.layer.to_string(), "file": file, "line": line })
    };
    let list = |entries: &[Entry]| entries.iter().map(entry).collect::<Vec<_>>();
    json!({
        "rules": list(&policy.rules.entries()),
        "ceiling": policy.ceiling.as_ref().map(|ceiling| list(&bounds(ceiling))),
        "withheld": list(&policy.withheld),
    })
}

/// A ceiling's entries, and an entry for each of its empty lists, which allow nothing.
fn bounds(ceiling: &Layer) -> Vec<Entry> {
    let mut entries = ceiling.entries();
    let is_bound = |key: &&Key| {
        !matches!(
            key,
            Key::Deny | Key::DenyResolved | Key::Set | Key::Ask | Key::Untrusted | Key::Consequential
        )
    };
    let empty: Vec<Key> = ceiling
        .stated
        .iter()
        .filter(is_bound)
        .filter(|key| entries.iter().all(|it| it.key != **key))
        .copied()
        .collect();
    entries.extend(empty.into_iter().map(|key| Entry {
        key,
        value: "(nothing)".to_owned(),
        origin: LayerName::Ceiling.into(),
    }));
    entries
}
