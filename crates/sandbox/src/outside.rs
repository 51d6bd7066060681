//! The supervisor's end of a sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};

use crate::channel::Channel;
use crate::failure::During;
use crate::foundation::Foundation;
use crate::messages::{HELPER_NAME, Loan, Order, Report, Request, VERSION};
use crate::placement::Processors;
use crate::{Census, Failure, Identity, Mechanism, Mount, Plan, Route, Step, Usage, Warden};

/// A sandbox, from its launch to its end. Dropping it ends every process in it.
///
/// The kernel kills init when the *thread* that made this ends, so keep it on that thread.
#[derive(Debug)]
pub struct Sandbox {
    helper: PathBuf,
    channel: Arc<Channel>,
    launcher: Child,
    processors: Processors,
    /// `None` where the helper takes none.
    foundation: Option<Foundation>,
    is_killed: Arc<AtomicBool>,
    init: Option<OwnedFd>,
    init_id: Option<Pid>,
    /// Init's end of the line for handovers. While it is open, the gateway does not take init's end for traffic.
    handovers: Option<OwnedFd>,
}

/// What one of the command's standard streams is.
#[derive(Debug)]
pub enum Stream {
    Descriptor(OwnedFd),
    /// The run's private terminal.
    Terminal,
}

/// What was made inside the run, to be served from outside.
#[derive(Debug)]
pub enum Endpoints {
    Sockets {
        dns_datagrams: OwnedFd,
        dns_streams: OwnedFd,
        /// A raw socket that gets a copy of the reset with which the kernel refuses an address.
        refusals: OwnedFd,
        listeners: Vec<OwnedFd>,
        has_nftables: bool,
    },
    /// The line on which [`Handover`](crate::Handover)s come.
    Handovers(OwnedFd),
}

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Stopped,
    /// With how many processes could not be held, and were killed.
    Frozen {
        killed: usize,
    },
    Ended(ExitStatus),
}

/// Reaches into a sandbox, from any thread.
#[derive(Debug, Clone)]
pub struct Orders(Arc<Channel>, Arc<AtomicBool>);

impl Sandbox {
    /// Starts `helper`, which makes the namespaces and then waits for a plan.
    pub fn new(helper: &Path, identity: Identity) -> Result<Self, Failure> {
        let mut sandbox = Self::ask(helper, &Request::Launch(identity), &[])?.apart();
        sandbox.foundation = Some(Foundation::default());
        Ok(sandbox)
    }

    /// For a plan that has a [room](crate::Room).
    pub fn without_namespaces(helper: &Path) -> Result<Self, Failure> {
        Self::ask(helper, &Request::LaunchBrokered, &[]).map(Self::apart)
    }

    fn apart(mut self) -> Self {
        self.processors = Processors::keep_apart(Pid::from_child(&self.launcher));
        self
    }

    pub(crate) fn ask(
        helper: &Path,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Self, Failure> {
        let (ours, theirs) = Channel::pair().during(Step::StartHelper)?;
        ours.send(request, descriptors).during(Step::StartHelper)?;
        // A fresh exec, not a fork: a fork would carry this process's environment and memory inside.
        let launcher = Command::new(helper)
            .arg0(HELPER_NAME)
            .arg(VERSION)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .during(Step::StartHelper)?;
        Ok(Self {
            helper: helper.to_owned(),
            channel: Arc::new(ours),
            launcher,
            processors: Processors::default(),
            foundation: None,
            is_killed: Arc::default(),
            init: None,
            init_id: None,
            handovers: None,
        })
    }

    /// Has init begin on the mounts that the plan is likely to have. Call it at most once, and then ask
    /// [`can_build`](Self::can_build).
    pub fn begin_with(&mut self, likely: Vec<Mount>) {
        if let Some(foundation) = &mut self.foundation {
            *foundation = Foundation::among(likely);
            // If the helper has failed, the next step hears why.
            let _ = self.channel.send(&Order::Lay(foundation.0.clone()), &[]);
        }
    }

    /// For a run without namespaces: names a file, out of every run's reach, in which its helper may keep what makes
    /// the next start quicker. Call it at most once.
    pub fn recall(&self, file: PathBuf) {
        if self.foundation.is_none() {
            // If the helper has failed, the next step hears why.
            let _ = self.channel.send(&Order::Recall(file), &[]);
        }
    }

    pub fn can_build(&self, plan: &Plan) -> bool {
        self.foundation.as_ref().is_none_or(|foundation| foundation.rest_of(plan).is_some())
    }

    /// Has the boundary built. The caller is free to work meanwhile, and then calls
    /// [`late_files`](Self::late_files), if the plan has any, and [`network`](Self::network).
    pub fn build(
        &mut self,
        plan: Plan,
        streams: [Stream; 3],
        terminal: bool,
        cgroups: &[BorrowedFd<'_>],
    ) -> Result<Warden, Failure> {
        let (line, inits_end) = Channel::pair().during(Step::Communicate)?;
        let on_terminal = streams.each_ref().map(|stream| matches!(stream, Stream::Terminal));
        let passed = streams.iter().filter_map(|stream| match stream {
            Stream::Descriptor(descriptor) => Some(descriptor.as_fd()),
            Stream::Terminal => None,
        });
        let descriptors: Vec<_> =
            [inits_end.as_fd()].into_iter().chain(passed).chain(cgroups.iter().copied()).collect();
        let has_namespaces = plan.room.is_none();
        let processors = std::mem::take(&mut self.processors);
        if self.foundation.is_some() {
            processors.bring_over(Pid::from_child(&self.launcher));
        }
        let order = Order::Build { plan: Box::new(plan), terminal, on_terminal, processors };
        let sent = self.channel.send(&order, &descriptors);
        self.explain(sent).map(|()| Warden::new(&self.helper, line, has_namespaces))
    }

    /// Waits for the gateway's sockets.
    pub fn network(&mut self) -> Result<Endpoints, Failure> {
        let mut listeners = Vec::new();
        loop {
            match self.receive()? {
                (Report::Listeners, more) => listeners.extend(more),
                (report @ Report::Network { has_nftables }, mut sockets) if sockets.len() >= 3 => {
                    listeners.extend(sockets.split_off(3));
                    let [dns_datagrams, dns_streams, refusals] =
                        sockets.try_into().map_err(|_| unexpected(&report))?;
                    return Ok(Endpoints::Sockets {
                        dns_datagrams,
                        dns_streams,
                        refusals,
                        listeners,
                        has_nftables,
                    });
                }
                (report @ Report::Handovers, mut ends) => {
                    self.handovers = ends.pop();
                    return ends.pop().map(Endpoints::Handovers).ok_or_else(|| unexpected(&report));
                }
                (other, _) => return Err(unexpected(&other)),
            }
        }
    }

    /// For a plan with namespaces that bounds its temporary files: waits for their file system.
    pub fn scratch(&mut self) -> Result<OwnedFd, Failure> {
        self.expect(&Report::Scratch)?.pop().ok_or_else(|| unexpected(&Report::Scratch))
    }

    /// Call it once the network has come.
    pub fn usage(&self) -> Usage {
        match self.init_id {
            Some(init) => Usage::below(init, false),
            None => Usage::below(Pid::from_child(&self.launcher), true),
        }
    }

    /// For a plan that has late files: waits for them, in the plan's order. They come before the network.
    pub fn late_files(&mut self) -> Result<Vec<OwnedFd>, Failure> {
        self.expect(&Report::LateFiles)
    }

    /// For a run that has a terminal: waits for its master.
    pub fn terminal(&mut self) -> Result<OwnedFd, Failure> {
        self.expect(&Report::Terminal)?.pop().ok_or_else(|| unexpected(&Report::Terminal))
    }

    /// Waits for the next of the plan's sockets. They come after the terminal.
    pub fn socket(&mut self) -> Result<OwnedFd, Failure> {
        self.expect(&Report::Socket)?.pop().ok_or_else(|| unexpected(&Report::Socket))
    }

    /// Lets init start the command once the boundary stands, and returns when it has been executed.
    pub fn start(&mut self) -> Result<(), Failure> {
        let sent = self.channel.send(&Order::Start, &[]);
        self.explain(sent)?;
        self.expect(&Report::Running)?;
        // It has done its work, and would otherwise be a zombie for the whole run.
        let _ = self.launcher.try_wait();
        Ok(())
    }

    /// Blocks until the command stops, is frozen or ends. The sandbox is readable when that would be at once.
    pub fn next_change(&mut self) -> Result<Change, Failure> {
        match self.receive()?.0 {
            Report::Stopped => Ok(Change::Stopped),
            Report::Frozen { killed } => Ok(Change::Frozen { killed }),
            Report::Ended(status) => Ok(Change::Ended(ExitStatus::from_raw(status))),
            other => Err(unexpected(&other)),
        }
    }

    /// Has other addresses and ports lead to the gateway. Returns the listeners that this has added.
    pub fn reroute(&self, routes: Vec<Route>, ports: Vec<u16>) -> Result<Vec<OwnedFd>, Failure> {
        if self.handovers.is_some() {
            return self.orders().borrow(Loan::Routes(routes)).during(Step::Communicate);
        }
        let namespaces = self.orders().borrow(Loan::Namespaces).during(Step::Communicate)?;
        let namespaces: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
        let mut helper = Self::ask(&self.helper, &Request::Reroute { routes, ports }, &namespaces)?;
        let mut listeners = Vec::new();
        loop {
            match helper.receive()? {
                (Report::Listeners, more) => listeners.extend(more),
                (Report::Works, _) => return Ok(listeners),
                (other, _) => return Err(unexpected(&other)),
            }
        }
    }

    /// The failure that init has reported, if it has.
    pub fn last_words(&mut self) -> Option<Failure> {
        while rustix::io::ioctl_fionread(&*self.channel).is_ok_and(|waiting| waiting > 0) {
            if let Err(failure) = self.receive() {
                return Some(failure);
            }
        }
        None
    }

    pub fn orders(&self) -> Orders {
        Orders(Arc::clone(&self.channel), Arc::clone(&self.is_killed))
    }

    pub(crate) fn expect(&mut self, expected: &Report) -> Result<Vec<OwnedFd>, Failure> {
        let (report, descriptors) = self.receive()?;
        if report == *expected { Ok(descriptors) } else { Err(unexpected(&report)) }
    }

    fn receive(&mut self) -> Result<(Report, Vec<OwnedFd>), Failure> {
        loop {
            match self.channel.receive().during(Step::Communicate)? {
                (Report::Failed(failure), _) => return Err(failure),
                (Report::Forked { pid }, _) => {
                    let pid = Pid::from_raw(pid).ok_or_else(|| unexpected(&Report::Forked { pid }))?;
                    self.init_id = Some(pid);
                    self.init = Some(pidfd_open(pid, PidfdFlags::empty()).during(Step::Supervise)?);
                }
                report => return Ok(report),
            }
        }
    }

    /// When the other end has hung up, what it said last is the real cause.
    fn explain(&mut self, sent: io::Result<()>) -> Result<(), Failure> {
        match sent {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
            {
                loop {
                    self.receive()?;
                }
            }
            sent => sent.during(Step::Communicate),
        }
    }
}

impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Both helpers end when they can read no more, and the launcher first says which pid init has.
        let _ = rustix::net::shutdown(&*self.channel, rustix::net::Shutdown::Write);
        while self.init.is_none()
            && self.receive().err().is_none_or(|failure| failure.step != Step::Communicate)
        {}
        if let Some(init) = &self.init {
            let _ = pidfd_send_signal(init, Signal::KILL);
            let _ = retry_on_intr(|| waitid(WaitId::PidFd(init.as_fd()), WaitIdOptions::EXITED));
        }
        let _ = self.launcher.wait();
    }
}

impl Orders {
    /// Signals the command, or with `whole_job` its foreground process group. Does nothing once the
    /// run is over.
    pub fn signal(&self, signal: Signal, whole_job: bool) {
        self.1.fetch_or(signal == Signal::KILL, Ordering::SeqCst);
        let _ = self.0.send(&Order::Signal { number: signal.as_raw(), whole_job }, &[]);
    }

    /// Whether any holder of these orders has sent SIGKILL.
    pub fn has_killed(&self) -> bool {
        self.1.load(Ordering::SeqCst)
    }

    /// [`Change::Frozen`] follows, unless the run ends first.
    pub fn freeze(&self) {
        let _ = self.0.send(&Order::Freeze, &[]);
    }

    pub fn thaw(&self) {
        let _ = self.0.send(&Order::Thaw, &[]);
    }

    /// A TCP socket that is, or can be, connected to a server inside.
    pub fn open_socket(&self, is_ipv6: bool, port: u16) -> io::Result<OwnedFd> {
        self.borrow(Loan::TcpSocket { is_ipv6, port })?.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    pub fn census(&self) -> io::Result<Census> {
        let mut lent = self.borrow(Loan::Census)?.into_iter();
        Ok(Census::new(lent.next().ok_or(io::ErrorKind::InvalidData)?, lent.next()))
    }

    fn borrow(&self, loan: Loan) -> io::Result<Vec<OwnedFd>> {
        let (ours, theirs) = Channel::pair()?;
        self.0.send(&Order::Lend(loan), &[theirs.as_fd()])?;
        drop(theirs);
        Ok(ours.receive::<()>()?.1)
    }
}

/// Tries one mechanism for real, in a process of its own.
pub fn probe(helper: &Path, mechanism: Mechanism, identity: Identity) -> Result<(), Failure> {
    Sandbox::ask(helper, &Request::Probe(mechanism, identity), &[])?.expect(&Report::Works).map(drop)
}

fn unexpected(report: &Report) -> Failure {
    Failure::new(Step::Communicate, io::Error::other(format!("unexpected report {report:?}")))
}
