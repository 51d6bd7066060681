//! The `caisson` command: arguments and rendering. The work is in `caisson-supervisor`.

mod changes;
mod commands;
#[cfg(test)]
mod docs;
mod events;
mod findings;
mod grants;
mod log_stream;
mod proposal;
mod render;
mod runs;
mod watch;

use std::process::ExitCode;

use caisson_supervisor::{Control, Error};
use clap::{CommandFactory, Parser, Subcommand};

/// Caisson refused or failed.
const REFUSED: u8 = 125;

/// Run an AI coding agent, with all of its tools, inside a boundary that the kernel enforces.
#[derive(Debug, Parser)]
#[command(name = "caisson", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a command inside the boundary
    Run(commands::run::Arguments),
    /// Run, list and export unattended jobs
    #[command(subcommand)]
    Job(commands::job::Arguments),
    /// Propose a caisson.toml for this project
    Init(commands::init::Arguments),
    /// Run one MCP server in a boundary of its own, and judge its tools' calls
    Mcp(commands::mcp::Arguments),
    /// Be an agent's pre-tool hook: outside a run it denies every call
    Hook,
    /// List the agents' profiles, or print one
    #[command(subcommand)]
    Profile(commands::profile::Arguments),
    /// Forget a login that an agent made inside a run
    Logout(commands::profile::Logout),
    /// List the runs that are going, and their questions
    Ps(commands::ps::Arguments),
    /// Show, follow or verify a run's journal
    Log(commands::log::Arguments),
    /// Explain what the policy makes of a path, host or URL; it works inside a run too
    Why(commands::why::Arguments),
    /// See all runs and their traffic, and answer their questions
    Watch,
    /// Answer a run's question
    Answer(commands::steer::Answer),
    /// Let a run reach one thing more, without a restart
    Allow(commands::steer::Allow),
    /// Take back a grant or a lasting answer
    Revoke(commands::steer::Grant),
    /// Cut a run's network and hold its processes
    Freeze(changes::Which),
    /// Let a frozen run go on
    Thaw(changes::Which),
    /// End a run and every process in it
    Kill(changes::Which),
    /// Show the changes that a run staged, or that were held
    Diff(commands::diff::Arguments),
    /// Write a run's changes to the project
    Apply(commands::apply::Arguments),
    /// Drop a run's unapplied changes
    Discard(changes::Which),
    /// Take back a run's last apply
    Undo(commands::undo::Arguments),
    /// Free old runs and homes
    Clean(commands::clean::Arguments),
    /// Try what this machine can enforce, and give the fix for what it cannot
    Doctor(commands::doctor::Arguments),
    /// Report what this process can reach, what your agents' own sandboxes leave open, or how sandboxes compare
    Audit(commands::audit::Arguments),
    /// Tighten the settings of your agents' own sandboxes
    Harden(commands::harden::Arguments),
    /// Measure what a policy stops and what it costs
    #[command(subcommand)]
    Eval(commands::eval::Arguments),
    /// Run a command with srt's flags and settings
    #[command(disable_help_flag = true)]
    Srt {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<std::ffi::OsString>,
    },
    /// Accept the project's caisson.toml as it is now
    Trust(commands::trust::Arguments),
    /// Show or check the policy, suggest a change to it, or print its schema
    #[command(subcommand)]
    Policy(commands::policy::Arguments),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    Manual { directory: std::path::PathBuf },
}

#[derive(Debug, Parser)]
enum OnlyRun {
    Run(commands::run::Arguments),
}

fn main() -> ExitCode {
    caisson_supervisor::serve_if_helper();
    caisson_sys::process::share_one_heap();
    if let Some(outcome) = under_another_name() {
        return exit_code(outcome);
    }
    let is_a_run = std::env::args_os().nth(1).as_deref() == Some("run".as_ref());
    let head_start = is_a_run.then(commands::run::head_start).flatten();
    // Describing every other command first would slow each start.
    let only_a_run = is_a_run.then(OnlyRun::try_parse);
    let arguments = match only_a_run {
        Some(Ok(OnlyRun::Run(arguments))) => Ok(Arguments { command: Command::Run(arguments) }),
        _ => Arguments::try_parse(),
    };
    let arguments = match arguments {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            let first = std::env::args_os().nth(1).unwrap_or_default();
            if caisson_policy::BUILT_IN_PROFILES.iter().any(|(name, _)| first == *name) {
                render::say(&format!("to start that agent: caisson run {}", first.display()));
            }
            let is_a_hook = first == "hook";
            let refused = if is_a_hook { commands::hook::DENIED } else { REFUSED };
            return if error.use_stderr() { ExitCode::from(refused) } else { ExitCode::SUCCESS };
        }
    };
    let is_for_outside = matches!(
        arguments.command,
        Command::Ps(_)
            | Command::Log(_)
            | Command::Watch
            | Command::Answer(_)
            | Command::Allow(_)
            | Command::Revoke(_)
            | Command::Freeze(_)
            | Command::Thaw(_)
            | Command::Kill(_)
            | Command::Logout(_)
    );
    let outcome = match arguments.command {
        // Only for its words: the state is out of a run's reach in any case.
        _ if is_for_outside && std::env::var_os("CAISSON_RUN").is_some() => Err(Error::refused(
            "this works only from outside a run",
            "ask the user; `caisson why TARGET` works here",
        )),
        Command::Run(arguments) => commands::run::execute(arguments, head_start),
        Command::Job(arguments) => commands::job::execute(arguments),
        Command::Init(arguments) => commands::init::execute(&arguments),
        Command::Mcp(arguments) => commands::mcp::execute(arguments),
        Command::Hook => Ok(commands::hook::execute()),
        Command::Profile(arguments) => commands::profile::execute(&arguments),
        Command::Logout(arguments) => commands::profile::logout(&arguments),
        Command::Ps(arguments) => commands::ps::execute(&arguments),
        Command::Log(arguments) => commands::log::execute(&arguments),
        Command::Why(arguments) => commands::why::execute(arguments),
        Command::Watch => watch::execute(),
        Command::Answer(arguments) => commands::steer::answer(&arguments),
        Command::Allow(arguments) => commands::steer::allow(&arguments),
        Command::Revoke(arguments) => commands::steer::revoke(&arguments),
        Command::Freeze(which) => {
            commands::steer::order(&which, Control::freeze, "is frozen; `caisson thaw` lets it go on")
        }
        Command::Thaw(which) => commands::steer::order(&which, Control::thaw, "goes on"),
        Command::Kill(which) => commands::steer::order(&which, Control::kill, "is killed"),
        Command::Diff(arguments) => commands::diff::execute(&arguments),
        Command::Apply(arguments) => commands::apply::execute(&arguments),
        Command::Discard(which) => commands::discard::execute(&which),
        Command::Undo(arguments) => commands::undo::execute(&arguments),
        Command::Clean(arguments) => commands::clean::execute(&arguments),
        Command::Doctor(arguments) => commands::doctor::execute(&arguments),
        Command::Audit(arguments) => commands::audit::execute(arguments),
        Command::Harden(arguments) => commands::harden::execute(&arguments),
        Command::Eval(arguments) => commands::eval::execute(arguments),
        Command::Srt { words } => commands::srt::execute(words),
        Command::Trust(arguments) => commands::trust::execute(&arguments),
        Command::Policy(arguments) => commands::policy::execute(arguments),
        Command::Completions { shell } => Ok(commands::manual::completions(shell, Arguments::command())),
        Command::Manual { directory } => commands::manual::pages(&directory, Arguments::command()),
    };
    exit_code(outcome)
}

/// srt's command line is not clap's to read, since it gives `--` a meaning of its own.
fn under_another_name() -> Option<Result<ExitCode, Error>> {
    let mut words = std::env::args_os();
    let program = std::path::PathBuf::from(words.next()?);
    if program.ends_with(caisson_audit::compare::PROBE_NAME) {
        return Some(Ok(render::print(
            &caisson_audit::compare::probe(words.next()?.as_ref()),
            ExitCode::SUCCESS,
        )));
    }
    if program.ends_with(caisson_eval::HELPER_NAME) {
        let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
        return Some(caisson_eval::serve(&words).map(|()| ExitCode::SUCCESS));
    }
    (program.ends_with("srt") || words.next()? == "srt").then(|| commands::srt::execute(words))
}

fn exit_code(outcome: Result<ExitCode, Error>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        render::error(&error);
        ExitCode::from(error.exit_code())
    })
}
