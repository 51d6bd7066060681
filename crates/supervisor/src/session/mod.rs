//! One run from start to end, on one thread.

mod asking;
mod start;
mod start_failure;
mod steering;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use caisson_gateway::Gateway;
use caisson_journal::{Ending, Event, RunId};
use caisson_project::Watching;
use caisson_sandbox::{Change, Orders, Program, Sandbox, guest_failure};
use caisson_sys::signal::{self, Catcher, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::start_failure::explain_start;
use crate::control::Server;
use crate::dialog::Dialog;
use crate::events::Events;
use crate::facts::Facts;
use crate::limits::{Cgroups, Gauges};
use crate::questions::Questions;
use crate::relays::Relays;
use crate::reservations::Reservations;
use crate::room::Room;
use crate::servers::Servers;
use crate::steward::Steward;
use crate::terminal::Terminal;
use crate::view::Unmounted;
use crate::{Error, Referee, unattended};

/// What keys on a terminal and job control send. They are meant for the whole foreground job.
const FOR_THE_JOB: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::CONT];
const FOR_THE_COMMAND: [Signal; 5] = [Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2, Signal::ALARM];
/// A frozen command could not act on them, so they kill it.
const FOR_THE_END: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP];

pub(crate) struct Session {
    // First, so that on any early way out the processes die before their gateway is drained.
    sandbox: Sandbox,
    gateway: Gateway,
    terminal: Option<Terminal>,
    signals: Option<Catcher>,
    relays: Relays,
    watching: Watching,
    facts: Arc<Facts>,
    events: Arc<Events>,
    steward: Arc<Steward>,
    /// Readable when the steward has news to read.
    sensors: Vec<OwnedFd>,
    control: Server,
    servers: Option<Servers>,
    /// The run that this one is an MCP server of.
    agent: Option<Arc<Steward>>,
    questions: Questions,
    dialog: Option<Dialog>,
    /// With the reason.
    frozen: Option<String>,
    is_killed: bool,
    /// The signal by which the command was told to end.
    dismissal: Option<Signal>,
    status: Option<ExitStatus>,
    reservations: Reservations,
    gauges: Gauges,
    cgroups: Cgroups,
    room: Option<(Room, Unmounted)>,
    /// Where a virtual machine reports a failure, and the command in it.
    guest: Option<(OwnedFd, Program)>,
}

#[derive(Debug, Clone, Copy)]
struct Ready {
    sandbox: bool,
    control: bool,
    servers: bool,
    inbox: bool,
    sensors: bool,
    /// For a gateway that has not started.
    traffic: bool,
}

impl Session {
    pub(crate) fn id(&self) -> &RunId {
        &self.facts.id
    }

    pub(crate) fn referee(&self) -> Referee {
        Referee(Arc::clone(&self.steward))
    }

    pub(crate) fn orders(&self) -> Orders {
        self.sandbox.orders()
    }

    /// Supervises to the end. `report` hears the outcome before init is reaped, which has to wait for
    /// the kernel to take the namespaces down.
    pub(crate) fn finish<T>(mut self, report: impl FnOnce(Result<ExitStatus, Error>) -> T) -> T {
        let outcome = self.supervise().and_then(|status| {
            let guest = self.guest.as_ref().filter(|_| !self.orders().has_killed());
            let failure = guest.and_then(|(line, program)| Some((guest_failure(line, status)?, program)));
            // A command that leaves in good order when it is told to has not done its job.
            let dismissal = self.dismissal.filter(|_| status.success() && self.facts.policy.is_unattended);
            let status = dismissal.map_or(status, |signal| ExitStatus::from_raw(signal.as_raw()));
            failure.map_or(Ok(status), |(failure, program)| Err(explain_start(failure, program, &self.facts)))
        });
        self.deny_what_is_left();
        let Self {
            sandbox,
            gateway,
            terminal,
            mut signals,
            relays,
            mut watching,
            facts,
            events,
            steward,
            control,
            servers,
            agent,
            reservations,
            gauges,
            cgroups,
            room,
            ..
        } = self;
        // After a failure the processes may still be there, and they go first.
        let sandbox = outcome.is_ok().then_some(sandbox);
        gauges.finish();
        drop(cgroups);
        servers.into_iter().for_each(|servers| servers.finish(&steward));
        agent.into_iter().for_each(|agent| agent.followers.leave(&facts.id));
        watching.stop();
        drop(terminal);
        drop(reservations);
        let delivered = relays.finish().map_err(Error::Output);
        // A signal must not cut the sweep short.
        let swept = watching.finish();
        if let Some((room, unmounted)) = &room {
            unmounted.stray_edits().for_each(|notice| events.note(&notice));
            // What it cannot empty, the next run does.
            let _ = room.empty(&facts.workspace);
        }
        signals.iter_mut().for_each(|signals| signals.keep_only(Signal::XFSZ));
        let outcome = swept.map_err(Error::from).and(outcome).and_then(|status| delivered.map(|()| status));
        let outcome = gateway.finish().map_err(Error::from).and(outcome);
        let cause = steward.finish();
        let mut outcome = events.settle().map_err(Error::from).and(cause.map_or(outcome, Err));
        if facts.policy.is_unattended {
            match outcome.as_ref().is_ok_and(ExitStatus::success) {
                true => outcome = unattended::apply(&facts, &events).and(outcome),
                false => unattended::say_what_waits(&facts, &events),
            }
        }
        events.note(&Event::ended(ending(&outcome)).after_alarms(steward.alarms()));
        drop((control, signals));
        let reported =
            report(outcome.and_then(|status| events.settle().map(|()| status).map_err(Error::from)));
        drop(sandbox);
        reported
    }

    fn supervise(&mut self) -> Result<ExitStatus, Error> {
        let mut stop_was_asked_for = false;
        loop {
            let ready = self.wait().map_err(Error::Supervise)?;
            if ready.traffic {
                self.gateway.launch()?;
            }
            if let Some(terminal) = self.terminal.as_mut().filter(|_| self.frozen.is_none()) {
                terminal.relay();
            }
            while let Some(signal) = self.signals.as_ref().and_then(Catcher::take) {
                stop_was_asked_for |= signal == Signal::TSTP && self.frozen.is_none();
                self.pass_on(signal);
            }
            match ready.sandbox.then(|| self.sandbox.next_change()).transpose()? {
                Some(Change::Ended(status)) => return Ok(status),
                // With nobody at a terminal, a run must not be able to stop its own supervisor.
                Some(Change::Stopped)
                    if self.signals.is_some() && (self.terminal.is_some() || stop_was_asked_for) =>
                {
                    stop_was_asked_for = false;
                    self.suspend()?;
                }
                _ => {}
            }
            if ready.sensors {
                self.steward.read_sensors();
            }
            if ready.inbox {
                self.read_inbox()?;
            }
            if ready.control {
                self.obey()?;
            }
            if let Some(servers) = self.servers.as_mut().filter(|_| ready.servers) {
                servers.accept(&self.steward);
            }
            self.tend_questions();
            if let Some(status) = self.status {
                return Ok(status);
            }
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        self.dismissal = self.dismissal.or(FOR_THE_END.contains(&signal).then_some(signal));
        match (signal, &self.frozen) {
            // The second is caught so that a journal over the size limit is an error like any other.
            (Signal::WINCH | Signal::XFSZ, _) => {}
            (_, None) => self.orders().signal(signal, FOR_THE_JOB.contains(&signal)),
            (Signal::TSTP, Some(_)) => signal::raise_default(signal.as_raw()),
            (_, Some(_)) if FOR_THE_END.contains(&signal) => self.kill(),
            (_, Some(_)) => {}
        }
    }

    fn wait(&self) -> std::io::Result<Ready> {
        let own = [self.sandbox.as_fd(), self.control.as_fd(), self.steward.inbox.as_fd()];
        let mut watched: Vec<_> = own
            .into_iter()
            .chain(self.sensors.iter().map(AsFd::as_fd))
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
            .collect();
        let sensors = own.len()..watched.len();
        watched.extend(self.servers.iter().map(|servers| PollFd::new(servers, PollFlags::IN)));
        let servers = sensors.end..watched.len();
        let terminal = self.terminal.as_ref().filter(|_| self.frozen.is_none());
        watched.extend(self.signals.iter().map(|signals| PollFd::new(signals, PollFlags::IN)));
        watched.extend(terminal.into_iter().flat_map(Terminal::interests));
        let before_gateways = watched.len();
        watched.extend(self.gateway.interests());
        let for_questions = self.questions.patience().and_then(|patience| Timespec::try_from(patience).ok());
        let patience = terminal.map(Terminal::patience).into_iter().chain(for_questions).min();
        rustix::io::retry_on_intr(|| poll(&mut watched, patience.as_ref()))?;
        let any = |range: std::ops::Range<usize>| watched[range].iter().any(|it| !it.revents().is_empty());
        Ok(Ready {
            sandbox: any(0..1),
            control: any(1..2),
            inbox: any(2..3),
            sensors: any(sensors),
            servers: any(servers),
            traffic: any(before_gateways..watched.len()),
        })
    }

    /// Stops this process as the command has stopped, so that the user's shell takes over until `fg`.
    fn suspend(&mut self) -> Result<(), Error> {
        // The gauges stop too, so nothing of the run may go on.
        let is_held = !self.facts.limiting.is_empty();
        if is_held {
            self.orders().freeze();
            if self.await_stillness()?.is_none() {
                return Ok(());
            }
        }
        if let Some(terminal) = &mut self.terminal {
            terminal.hand_back();
        }
        signal::raise_default(Signal::TSTP.as_raw());
        // Whoever woke it with an order is heard before the command can stop again.
        self.obey()?;
        if is_held && self.frozen.is_none() {
            self.orders().thaw();
        }
        self.orders().signal(Signal::CONT, true);
        Ok(())
    }
}

fn ending(outcome: &Result<ExitStatus, Error>) -> Ending {
    match outcome {
        Ok(status) => {
            status.code().map(Ending::Code).or(status.signal().map(Ending::Signal)).unwrap_or(Ending::Failed)
        }
        Err(Error::Alarm { .. }) => Ending::Alarm,
        Err(Error::Limit { .. }) => Ending::Limit,
        Err(_) => Ending::Failed,
    }
}
