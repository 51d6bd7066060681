//! The handle to a run that has started.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::process::{ExitStatus, Output};

use async_channel::{Receiver, RecvError, bounded};
use caisson_journal::RunId;
use caisson_sandbox::Orders;
use caisson_sys::signal::Signal;

use crate::session::Session;
use crate::{Command, Control, Error, EventStream, Referee};

/// A running command. Dropping it kills every process in the run.
#[derive(Debug)]
pub struct Run {
    /// Each is present if that stream was [piped](crate::Stdio::piped).
    pub stdin: Option<PipeWriter>,
    pub stdout: Option<PipeReader>,
    pub stderr: Option<PipeReader>,
    /// Present if they were [asked for](crate::Command::stream_events).
    pub events: Option<EventStream>,
    id: RunId,
    orders: Orders,
    referee: Referee,
    ending: Receiver<Result<ExitStatus, Error>>,
}

impl Run {
    pub(crate) fn start(command: Command) -> Result<Self, Error> {
        Self::begin(command)?.recv_blocking().map_err(lost_thread)?
    }

    pub(crate) async fn start_async(command: Command) -> Result<Self, Error> {
        Self::begin(command)?.recv().await.map_err(lost_thread)?
    }

    /// The run gets a thread of its own, because the kernel ties init's life to the thread that made it.
    fn begin(mut command: Command) -> Result<Receiver<Result<Self, Error>>, Error> {
        let (started, start) = bounded(1);
        let (events, sender) = command.streams_events.then(|| EventStream::of(&mut command)).unzip();
        let supervise = move || match Session::start(command, None) {
            Err(error) => drop(started.try_send(Err(error))),
            Ok((session, pipes)) => {
                let (ended, ending) = bounded(1);
                let (id, orders) = (session.id().clone(), session.orders());
                let _ = started.try_send(Ok(Self {
                    events,
                    stdin: pipes.input,
                    stdout: pipes.output,
                    stderr: pipes.error,
                    id,
                    orders,
                    referee: session.referee(),
                    ending,
                }));
                // A run that nobody has taken goes with the channel, and is killed.
                drop(started);
                session.finish(|outcome| {
                    if let Some(sender) = sender {
                        sender.close();
                    }
                    let _ = ended.try_send(outcome);
                });
            }
        };
        std::thread::Builder::new().name("caisson-run".into()).spawn(supervise).map_err(Error::Supervise)?;
        Ok(start)
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Answers the run's questions, steers it, and has its changes. It outlives this handle.
    pub fn control(&self) -> Control {
        self.referee.workspace().control(&self.id)
    }

    #[doc(hidden)]
    pub fn referee(&self) -> Referee {
        self.referee.clone()
    }

    /// Sends the command SIGTERM.
    pub fn terminate(&self) {
        self.orders.signal(Signal::TERM, false);
    }

    /// Kills the command, and with it every other process in the run.
    pub fn kill(&self) {
        self.orders.signal(Signal::KILL, false);
    }

    /// Waits until the command has ended and no other process of the run is left.
    pub fn wait(mut self) -> Result<ExitStatus, Error> {
        drop(self.stdin.take());
        self.ending.recv_blocking().map_err(lost_thread)?
    }

    /// Like [`wait`](Self::wait), on any async runtime. Cancelling it kills the run.
    pub async fn wait_async(mut self) -> Result<ExitStatus, Error> {
        drop(self.stdin.take());
        self.ending.recv().await.map_err(lost_thread)?
    }

    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        drop(self.stdin.take());
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        let (stdout, stderr) = std::thread::scope(|scope| {
            let errors = std::thread::Builder::new().spawn_scoped(scope, || read_all(stderr))?;
            Ok((read_all(stdout)?, errors.join().map_err(|_| io::Error::other("a reader panicked"))??))
        })
        .map_err(Error::Supervise)?;
        Ok(Output { status: self.wait()?, stdout, stderr })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_all(pipe: Option<PipeReader>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes))?;
    Ok(bytes)
}

fn lost_thread(error: RecvError) -> Error {
    Error::Supervise(io::Error::other(error))
}
