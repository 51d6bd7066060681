//! Steering a run from outside.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use caisson_journal::{Choice, Event, RunId};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, Signal, kill_process};

use super::{Condition, Reply, Request, RunState, at_socket};
use crate::explain::{Explanation, Target};
use crate::state::State;
use crate::{Changes, Error, Workspace};

const FOR_A_LOOK: Duration = Duration::from_secs(2);
/// Longer than a run can put off being frozen.
const FOR_AN_ORDER: Duration = Duration::from_secs(30);

/// Steers one run, from any process of the user's that is outside it. Each call blocks for a moment.
#[derive(Debug, Clone)]
pub struct Control {
    run: RunId,
    state: State,
    /// A supervisor that was found stopped. It takes no connection, so its queue must not be filled with them.
    suspended: Option<Pid>,
}

impl Workspace {
    pub fn control(&self, run: &RunId) -> Control {
        Control { run: run.clone(), state: self.state.clone(), suspended: None }
    }

    /// The runs of every project that are going or have crashed, the oldest first.
    pub fn unfinished_runs(&self) -> Vec<RunId> {
        let entries = std::fs::read_dir(self.state.live()).into_iter().flatten().flatten();
        let mut runs: Vec<_> =
            entries.filter_map(|entry| RunId::parse(entry.file_name().to_str()?)).collect();
        runs.sort();
        runs
    }

    /// Like [`find_run`](Self::find_run), among the runs that are going.
    pub fn find_live_run(&self, run: &str) -> Result<Control, Error> {
        match self.choose_run(run, self.live_runs()) {
            Some(id) => Ok(self.control(&id)),
            None => Err(Error::NotRunning(self.find_run(run)?.to_string())),
        }
    }

    pub(crate) fn live_runs(&self) -> Vec<RunId> {
        self.unfinished_runs().into_iter().filter(|id| self.control(id).is_live()).collect()
    }

    /// A run's name, project and command.
    pub fn introduction(&self, run: &RunId) -> Option<(Option<String>, String, Vec<String>)> {
        match self.store().first(run)?.event {
            Event::Started { name, project, command, .. } => Some((name, project, command)),
            _ => None,
        }
    }
}

impl Control {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// What the run has staged, or had held. It works once the run is over too. `None` if nothing waits.
    pub fn changes(&self) -> Result<Option<Changes>, Error> {
        self.state.changes_of(&self.run)
    }

    pub fn is_live(&self) -> bool {
        self.connect().map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
    }

    /// `None` once the run is over.
    pub fn state(&mut self) -> Option<RunState> {
        let only = |condition| Some(RunState { condition, ..RunState::default() });
        if self.suspended.is_some_and(is_stopped) {
            return only(Condition::Suspended);
        }
        let supervisor = self.connect();
        self.suspended = supervisor.as_ref().ok().and_then(stopped_peer);
        if self.suspended.is_some() {
            return only(Condition::Suspended);
        }
        match supervisor.and_then(|supervisor| exchange(supervisor, &Request::State, FOR_A_LOOK)) {
            Ok(Reply::State(state)) => Some(state),
            _ if self.is_live() => only(Condition::Busy),
            _ => None,
        }
    }

    /// Returns once the run can reach what `rule` names. With `private`, that may have a private address.
    pub fn allow(&self, rule: &str, private: bool) -> Result<(), Error> {
        self.order(&Request::Allow { rule: rule.to_owned(), private }).map(drop)
    }

    /// Takes back a grant or a lasting answer, and cuts the connections that depend on it.
    pub fn revoke(&self, rule: &str) -> Result<(), Error> {
        self.order(&Request::Revoke { rule: rule.to_owned() }).map(drop)
    }

    /// For a [standalone](crate::Standalone) run: puts other rules about hosts in force, for new connections.
    #[doc(hidden)]
    pub fn replace_rules(&self, rules: &crate::StandaloneRules) -> Result<(), Error> {
        self.order(&Request::Replace(rules.clone())).map(drop)
    }

    pub fn answer(&self, question: u64, choice: Choice) -> Result<(), Error> {
        self.order(&Request::Answer { question, choice }).map(drop)
    }

    /// Returns once the run can neither send a byte nor execute an instruction.
    pub fn freeze(&self) -> Result<(), Error> {
        self.order(&Request::Freeze).map(drop)
    }

    pub fn thaw(&self) -> Result<(), Error> {
        self.order(&Request::Thaw).map(drop)
    }

    /// Returns once the run is over.
    pub fn kill(&self) -> Result<(), Error> {
        self.order(&Request::Kill)?;
        let start = Instant::now();
        while self.state.live().join(self.run.as_str()).exists() && start.elapsed() < FOR_AN_ORDER {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// What this run's policy and grants make of a path, host or URL. A path starts at `directory`.
    #[doc(hidden)]
    pub fn explain(&self, target: &str, directory: &Path) -> Result<Explanation, Error> {
        match self.order(&Request::Explain(Target::parse(target, directory)?))? {
            Reply::Explanation(explanation) => Ok(explanation),
            _ => Err(Error::NoAnswer(self.run.to_string())),
        }
    }

    fn order(&self, request: &Request) -> Result<Reply, Error> {
        let reply = self.connect().and_then(|supervisor| {
            // A run on a terminal can stop its own supervisor, and must not escape a freeze that way.
            stopped_peer(&supervisor).map_or(Ok(()), |process| kill_process(process, Signal::CONT))?;
            exchange(supervisor, request, FOR_AN_ORDER)
        });
        match reply {
            Ok(Reply::Refused { message, hint }) => Err(Error::Refused { message, hint }),
            Ok(reply) => Ok(reply),
            Err(_) if self.is_live() => Err(Error::NoAnswer(self.run.to_string())),
            Err(_) => Err(Error::NotRunning(self.run.to_string())),
        }
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let socket = socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        at_socket(&self.state.live(), &self.run, |path| Ok(connect(&socket, &SocketAddrUnix::new(path)?)?))?;
        Ok(socket.into())
    }
}

fn exchange(mut supervisor: UnixStream, request: &Request, patience: Duration) -> io::Result<Reply> {
    supervisor.set_nonblocking(false)?;
    supervisor.set_read_timeout(Some(patience))?;
    supervisor.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(supervisor).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn stopped_peer(supervisor: &UnixStream) -> Option<Pid> {
    caisson_sys::socket::peer(std::os::fd::AsFd::as_fd(supervisor)).filter(|process| is_stopped(*process))
}

fn is_stopped(process: Pid) -> bool {
    let status = std::fs::read(format!("/proc/{}/status", process.as_raw_pid()));
    status.is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nState:\tT"))
}
