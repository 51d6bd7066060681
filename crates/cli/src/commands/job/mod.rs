//! `caisson job`.

mod export;
mod list;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use caisson_jobs::Jobs;
use caisson_supervisor::{Error, Flags};

use crate::grants::Enforcing;
use crate::render;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Arguments {
    /// Run a job of the policy, unattended
    Run(run::Arguments),
    /// List the jobs, with their last results and the grants that they have not used
    List(list::Arguments),
    /// Print the files with which a scheduler runs the jobs
    #[command(subcommand, subcommand_value_name = "systemd|kubernetes")]
    Export(export::Arguments),
}

#[derive(Debug, clap::Args)]
struct Source {
    /// Look for the policy from this directory, and not the current one
    #[arg(long, value_name = "DIRECTORY")]
    project: Option<PathBuf>,
    /// Apply a policy file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    enforcing: Enforcing,
}

pub(crate) fn execute(arguments: Arguments) -> Result<ExitCode, Error> {
    super::run::keep_memory_private()?;
    match arguments {
        Arguments::Run(arguments) => run::execute(arguments),
        Arguments::List(arguments) => list::execute(arguments),
        Arguments::Export(arguments) => export::execute(arguments),
    }
}

impl Source {
    fn read(self) -> Result<Jobs, Error> {
        let mut flags = Flags::default();
        self.enforcing.add_to(&mut flags);
        Jobs::read(self.project.as_deref().unwrap_or(".".as_ref()), self.policy.as_deref(), flags)
    }

    /// For the commands that take every job.
    fn read_all(self) -> Result<Jobs, Error> {
        let jobs = self.read()?;
        if jobs.has_untrusted() {
            render::say(
                "caisson.toml is not trusted as it is now, so its jobs are left out; review it with `caisson trust`",
            );
        }
        Ok(jobs)
    }
}
