//! `caisson allow`, `revoke`, `answer`, `freeze`, `thaw` and `kill`.

use std::process::ExitCode;

use caisson_policy::{Rule, quoted};
use caisson_supervisor::{Choice, Control, Error, Workspace};

use crate::changes::Which;
use crate::render;

#[derive(Debug, clap::Args)]
#[command(allow_missing_positional = true)]
pub(crate) struct Grant {
    #[command(flatten)]
    which: Which,
    /// [METHODS] HOST[:PORT][/PATH]
    rule: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Allow {
    #[command(flatten)]
    grant: Grant,
    /// Let it resolve to a private or loopback address
    #[arg(long)]
    private: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Answer {
    /// A run's id or name, or `last` for this project's newest
    run: String,
    /// The question's number, which `caisson ps` shows
    question: u64,
    answer: Word,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Word {
    /// This one connection, request or change
    #[value(alias = "yes")]
    Once,
    /// For the rest of this run
    Run,
    /// In this project's later runs too
    Always,
    No,
}

pub(crate) fn order(
    which: &Which,
    order: fn(&Control) -> Result<(), Error>,
    outcome: &str,
) -> Result<ExitCode, Error> {
    let control = Workspace::current()?.find_live_run(&which.run)?;
    order(&control)?;
    done(&format!("run {} {outcome}", control.run()))
}

pub(crate) fn allow(Allow { grant, private }: &Allow) -> Result<ExitCode, Error> {
    if grant.rule.starts_with(['/', '~']) || grant.rule.starts_with("./") {
        return Err(Error::refused(
            "a run that is going can be given only hosts",
            "for a path, start it again with --read or --write",
        ));
    }
    let (rule, workspace): (Rule, _) = (grant.rule.parse()?, Workspace::current()?);
    if grant.which.run == "last" && workspace.find_run(&grant.rule).is_ok() {
        return Err(Error::refused(
            format!("{} is a run, and the rule is missing", grant.rule),
            "write: caisson allow [RUN] RULE",
        ));
    }
    let mut control = workspace.find_live_run(&grant.which.run)?;
    control.allow(&grant.rule, *private)?;
    for question in control.state().into_iter().flat_map(|state| state.questions) {
        render::say(&format!("question {} is still open: {}", question.question, question.sentence()));
    }
    let run = control.run();
    done(&format!(
        "run {run} can reach {rule}; `caisson revoke {run} {}` takes that back",
        quoted(&rule.to_string())
    ))
}

/// With no run going, it takes back an "always" for the next.
pub(crate) fn revoke(grant: &Grant) -> Result<ExitCode, Error> {
    let (rule, workspace): (Rule, _) = (grant.rule.parse()?, Workspace::current()?);
    match workspace.find_live_run(&grant.which.run) {
        Ok(control) => control
            .revoke(&grant.rule)
            .and_then(|()| done(&format!("run {} no longer has {rule}", control.run()))),
        Err(_) if workspace.forget_answer(&rule)? => done(&format!("runs here will ask about {rule} again")),
        Err(error) => Err(error),
    }
}

pub(crate) fn answer(arguments: &Answer) -> Result<ExitCode, Error> {
    let choice = match arguments.answer {
        Word::Once => Choice::Once,
        Word::Run => Choice::Run,
        Word::Always => Choice::Always,
        Word::No => Choice::No,
    };
    Workspace::current()?.find_live_run(&arguments.run)?.answer(arguments.question, choice)?;
    done(&format!("answered question {}: {choice}", arguments.question))
}

fn done(words: &str) -> Result<ExitCode, Error> {
    render::say(words);
    Ok(ExitCode::SUCCESS)
}
