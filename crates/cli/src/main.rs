//! The `caisson` command: arguments and rendering. The work is in `caisson-supervisor`.

mod commands;
mod grants;
mod render;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Try what this machine can enforce, and give the fix for what it cannot
    Doctor(commands::doctor::Arguments),
    /// Accept the project's caisson.toml as it is now
    Trust(commands::trust::Arguments),
    /// Show or check the policy, or print its schema
    #[command(subcommand)]
    Policy(commands::policy::Arguments),
}

fn main() -> ExitCode {
    caisson_supervisor::serve_if_helper();
    caisson_sys::process::share_one_heap();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::from(REFUSED) } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match arguments.command {
        Command::Run(arguments) => commands::run::execute(arguments),
        Command::Doctor(arguments) => commands::doctor::execute(&arguments),
        Command::Trust(arguments) => commands::trust::execute(&arguments),
        Command::Policy(arguments) => commands::policy::execute(arguments),
    };
    outcome.unwrap_or_else(|error| {
        render::error(&error);
        ExitCode::from(error.exit_code())
    })
}
