//! `caisson job run`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use caisson_supervisor::{Error, Event, Stdio};

use super::Source;
use crate::commands::run::{exit_as, listen, print_plan};
use crate::log_stream::LogStream;
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Take each secret from the file JOB.NAME or NAME in this directory, if there is one
    #[arg(long, value_name = "DIRECTORY")]
    credentials: Option<PathBuf>,
    /// Print the journal and the command's output as lines of JSON, chained under the key in this file
    #[arg(long, value_name = "KEY")]
    log_stream: Option<PathBuf>,
    /// Print the plan and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print no denials or notices
    #[arg(long, short)]
    quiet: bool,
    /// As in [jobs.NAME]
    name: String,
}

pub(super) fn execute(arguments: Arguments) -> Result<ExitCode, Error> {
    let job = arguments.source.read()?.find(&arguments.name)?;
    let mut command = job.command(arguments.credentials)?;
    command.stdin(Stdio::null()).foreground(true).lend_binary(true).host_servers(caisson_mcp::serve_for_run);
    if arguments.dry_run {
        return print_plan(&command, arguments.quiet);
    }
    let stream = arguments.log_stream.map(|key| LogStream::attach(&mut command, &key)).transpose()?;
    let turn = Arc::new(job.take_turn()?);
    let hearing = Arc::clone(&turn);
    let say_the_rest =
        listen(&mut command, arguments.quiet || stream.is_some(), Some(arguments.name), move |event, run| {
            if let Event::Started { .. } = event {
                hearing.begin(run);
            }
        });
    let outcome = command.status();
    // It has the other ends of the stream's pipes.
    drop(command);
    say_the_rest();
    let streamed = stream.map_or(Ok(()), LogStream::finish);
    if let Err(error) = turn.finish(outcome.as_ref().err()) {
        render::say(&format!("this run is not in the job's history: {error}"));
    }
    exit_as(outcome.and_then(|status| streamed.map(|()| status))?)
}
