//! The ways to start a command.

use std::process::{ExitStatus, Output};

use caisson_policy::Backend;

use crate::command::this_program;
use crate::session::Session;
use crate::{Command, Error, HeadStart, Prepared, Run, Stdio};

impl Command {
    /// Reads the policy and the secrets and makes the plan. Nothing is written or started.
    #[doc(hidden)]
    pub fn prepare(&self) -> Result<Prepared, Error> {
        let helper = self.helper.clone().map_or_else(this_program, Ok);
        let obstacle = helper.ok().and_then(|helper| crate::backends::obstacle(&helper, self.flags.backend));
        let mut prepared = Prepared::new(self, obstacle.as_ref(), None)?;
        if prepared.facts.choice.backend == Backend::Landlock {
            prepared.unmount(0)?;
        }
        Ok(prepared)
    }

    /// Returns once the boundary stands and the command has been executed in it.
    pub fn spawn(&self) -> Result<Run, Error> {
        Run::start(self.clone())
    }

    /// Like [`spawn`](Self::spawn), on any async runtime.
    pub async fn spawn_async(&self) -> Result<Run, Error> {
        Run::start_async(self.clone()).await
    }

    pub fn status(&self) -> Result<ExitStatus, Error> {
        self.spawn()?.wait()
    }

    /// Like [`status`](Self::status), on this very thread, which saves most of a millisecond. `then` hears the
    /// outcome before the kernel has taken the run's namespaces down, and may end the process.
    #[doc(hidden)]
    pub fn status_then<T>(&self, then: impl FnOnce(Result<ExitStatus, Error>) -> T) -> T {
        self.status_after(None, then)
    }

    #[doc(hidden)]
    pub fn status_after<T>(
        &self,
        guess: Option<HeadStart>,
        then: impl FnOnce(Result<ExitStatus, Error>) -> T,
    ) -> T {
        match Session::start(self.clone(), guess) {
            Ok((session, mut pipes)) => {
                drop(pipes.input.take());
                session.finish(then)
            }
            Err(error) => then(Err(error)),
        }
    }

    /// Unless they were set, input is empty and both outputs are collected.
    pub fn output(&self) -> Result<Output, Error> {
        let mut command = self.clone();
        for (stream, default) in
            command.streams.iter_mut().zip([Stdio::null(), Stdio::piped(), Stdio::piped()])
        {
            stream.get_or_insert(default);
        }
        Run::start(command)?.wait_with_output()
    }
}
