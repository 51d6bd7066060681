//! Starting the command, as init's child.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use caisson_sys::process::{Forked, Namespaces, SingleThreaded, exit_now};
use rustix::process::{Pid, setpgid};
use rustix::thread::CapabilitySet;

use super::identity;
use super::terminal::Terminal;
use crate::channel::Channel;
use crate::failure::During;
use crate::{Failure, Program, Step};

#[derive(Debug)]
pub(super) struct Streams {
    /// Standard input, output and error. `None` is the terminal.
    pub streams: [Option<OwnedFd>; 3],
    /// Whether the run has a terminal, which it may have with no stream on it.
    pub terminal: bool,
}

/// Returns once the command has been executed. Init keeps none of its streams.
pub(super) fn start(
    process: &SingleThreaded,
    program: &Program,
    streams: Streams,
    terminal: Option<&Terminal>,
) -> Result<Pid, Failure> {
    // A successful exec closes the child's end without a word.
    let (ours, theirs) = Channel::pair().during(Step::Supervise)?;
    let Forked::Parent(command) = process.fork(Namespaces::empty()).during(Step::Supervise)? else {
        let failure = match prepare(program, streams, terminal) {
            Ok(mut command) => Failure::new(Step::Execute, command.exec()),
            Err(failure) => failure,
        };
        let _ = theirs.send(&failure, &[]);
        exit_now(1)
    };
    drop((theirs, streams));
    match ours.receive() {
        Ok((failure, _)) => Err(failure),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(command),
        Err(error) => Err(Failure::new(Step::Supervise, error)),
    }
}

fn prepare(program: &Program, streams: Streams, terminal: Option<&Terminal>) -> Result<Command, Failure> {
    identity::keep_only(CapabilitySet::empty()).during(Step::Capabilities)?;
    setpgid(None, None).during(Step::Supervise)?;
    terminal.map_or(Ok(()), Terminal::take_foreground).during(Step::Terminal)?;
    // Apart from the exec, so that a missing directory is not taken for a missing program.
    std::env::set_current_dir(&program.directory)
        .during(Step::Mount(program.directory.display().to_string()))?;

    let [input, output, error] = streams.streams.map(|stream| match (stream, terminal) {
        (Some(descriptor), _) => Ok(descriptor),
        (None, Some(terminal)) => terminal.stream().during(Step::Terminal),
        (None, None) => Err(Failure::new(Step::Communicate, rustix::io::Errno::BADF)),
    });
    let mut command = Command::new(&program.name);
    command
        .args(&program.arguments)
        .env_clear()
        .envs(&program.environment)
        .stdin(input?)
        .stdout(output?)
        .stderr(error?);
    Ok(command)
}
