//! PID 1 of a run: builds the root, confines itself, starts the command and reaps.
//!
//! When it ends, for any reason, the kernel kills every other process in the namespace.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use caisson_sys::process::SingleThreaded;
use caisson_sys::signal::{self, Catcher, Signal};
use rustix::io::Errno;
use rustix::process::{set_parent_process_death_signal, setsid};
use rustix::thread::CapabilitySet;

use super::command::{self, Streams};
use super::network::Network;
use super::reaper::Reaper;
use super::root::Root;
use super::sources::Sources;
use super::terminal::Terminal;
use super::{bounds, identity, landlock, seccomp};
use crate::channel::Channel;
use crate::failure::During;
use crate::foundation::Foundation;
use crate::messages::{Order, Report};
use crate::placement::Processors;
use crate::{Failure, HostSockets, Identity, Kind, Landlock, Mount, Plan, Step};

pub(super) fn run(
    process: &SingleThreaded,
    supervisor: &Channel,
    launcher: &Channel,
    identity: Identity,
) -> Result<(), Failure> {
    // If the supervisor died before this call, the wait for its order below notices.
    set_parent_process_death_signal(Some(Signal::KILL)).during(Step::Supervise)?;
    // A session of its own has no way to the user's terminal.
    setsid().during(Step::Terminal)?;

    // While the supervisor is still making the plan.
    let (root, filter) = (Root::create()?, seccomp::compile(identity).during(Step::Seccomp)?);
    identity::forbid_new_privileges().during(Step::Capabilities)?;
    // Root's launcher stays outside the user namespace, to open the paths.
    let network = if identity.stand_in.is_some() { Network::create() } else { Network::join(launcher) }?;
    root.make_spares();
    let (foundation, Given { plan, warden, streams, cgroups, processors }) =
        lay_foundation(&root, supervisor, launcher, identity)?;
    let rest = foundation.rest_of(&plan).filter(|_| plan.identity == identity && plan.room.is_none());
    let rest: Vec<Mount> = rest.ok_or_else(out_of_turn)?.into_iter().cloned().collect();
    rustix::system::sethostname(plan.hostname.as_bytes()).during(Step::Namespaces)?;

    build_root(root, network, supervisor, launcher, &plan, &rest)?;
    let [user, mount, root] = own_places().during(Step::Communicate)?;
    launcher.send(&(), &[mount.as_fd()]).during(Step::Communicate)?;
    // The launcher may have been woken on this core, and soon sleeps again.
    std::thread::yield_now();
    let terminal = open_terminal(supervisor, &streams)?;

    // Init confines itself, and the command inherits all of it. Landlock comes after the mounts, which
    // it forbids, and seccomp comes last, since it forbids the rest of the set-up.
    if let Some(abi) = plan.landlock {
        landlock::restrict(abi, &plan.mounts, plan.host_sockets).during(Step::Landlock)?;
    }
    // After Landlock, which lets the run connect only to sockets of its own.
    for path in &plan.sockets {
        let listener = UnixListener::bind(path).during(Step::GatewaySockets)?;
        supervisor.send(&Report::Socket, &[listener.as_fd()]).during(Step::Communicate)?;
    }
    // Init alone keeps the right to trace the run, which is how it pauses it.
    identity::keep_only(CapabilitySet::SYS_PTRACE).during(Step::Capabilities)?;
    seccomp::load(&filter).during(Step::Seccomp)?;
    if plan.host_sockets == HostSockets::Never && !plan.landlock.is_some_and(Landlock::covers_socket_paths) {
        seccomp::forbid_unix_sockets().during(Step::Seccomp)?;
    }

    signal::reset(Signal::CHILD).during(Step::Supervise)?;
    let children = Catcher::install(&[Signal::CHILD]).during(Step::Supervise)?;

    processors.take_back().during(Step::Supervise)?;
    let limits = plan.bounds;
    let confine = move |init: &Channel| {
        bounds::take_on(limits, &cgroups).during(Step::Limits)?;
        identity::keep_only(CapabilitySet::empty()).during(Step::Capabilities)?;
        command::wait_for_release(init)
    };
    let command = command::start(process, &plan.program, streams, terminal.as_ref(), confine)?;

    // Until the launcher answers, the host's root is still there.
    launcher.receive::<()>().during(Step::Communicate)?;
    warden.send(&(), &[user.as_fd(), mount.as_fd(), root.as_fd()]).during(Step::Communicate)?;
    drop((user, mount, root));
    wait_for_start(supervisor)?;
    let command = command.release()?;
    let warden = ManuallyDrop::into_inner(warden);
    Reaper::new(supervisor, Some(warden), children, command, terminal.as_ref()).see_through()
}

#[derive(Debug)]
pub(super) struct Given {
    pub plan: Box<Plan>,
    /// Stays open after a failure, so that the supervisor learns the cause before it finds this line dead.
    pub warden: ManuallyDrop<Channel>,
    pub streams: Streams,
    pub cgroups: Vec<OwnedFd>,
    pub processors: Processors,
}

/// Until the plan comes.
fn lay_foundation(
    root: &Root,
    supervisor: &Channel,
    launcher: &Channel,
    identity: Identity,
) -> Result<(Foundation, Given), Failure> {
    let (mounts, given) = match supervisor.receive().during(Step::Communicate)? {
        (Order::Lay(mounts), _) => (mounts, None),
        order => (Vec::new(), Some(plan_in(order)?)),
    };
    let sources = Sources::obtain(&mounts, identity, launcher)?.into_trees();
    mounts.iter().zip(sources).try_for_each(|(mount, source)| root.add(mount, source))?;
    Ok((Foundation(mounts), given.map_or_else(|| receive_plan(supervisor), Ok)?))
}

pub(super) fn receive_plan(supervisor: &Channel) -> Result<Given, Failure> {
    plan_in(supervisor.receive().during(Step::Communicate)?)
}

pub(super) fn plan_in((order, descriptors): (Order, Vec<OwnedFd>)) -> Result<Given, Failure> {
    let Order::Build { plan, terminal, on_terminal, processors } = order else { return Err(out_of_turn()) };
    let mut descriptors = descriptors.into_iter();
    let warden = ManuallyDrop::new(Channel::from(descriptors.next().ok_or_else(out_of_turn)?));
    let streams = on_terminal.map(|on_terminal| if on_terminal { None } else { descriptors.next() });
    Ok(Given {
        plan,
        warden,
        streams: Streams { streams, terminal },
        cgroups: descriptors.collect(),
        processors,
    })
}

fn open_terminal(supervisor: &Channel, streams: &Streams) -> Result<Option<Terminal>, Failure> {
    let (master, terminal) =
        streams.terminal.then(Terminal::open).transpose().during(Step::Terminal)?.unzip();
    if let Some(master) = master {
        supervisor.send(&Report::Terminal, &[master.as_fd()]).during(Step::Communicate)?;
    }
    Ok(terminal)
}

fn own_places() -> io::Result<[File; 3]> {
    let [user, mount, root] = ["/proc/self/ns/user", "/proc/self/ns/mnt", "/"].map(File::open);
    Ok([user?, mount?, root?])
}

fn build_root(
    mut root: Root,
    network: Network,
    supervisor: &Channel,
    launcher: &Channel,
    plan: &Plan,
    mounts: &[Mount],
) -> Result<(), Failure> {
    let sources = Sources::obtain(mounts, plan.identity, launcher)?;
    let scratch = plan.bounds.scratch.map(|bytes| root.share_scratch(bytes)).transpose()?;
    let mut late_files = Vec::new();
    let late_count = mounts.iter().filter(|mount| mount.kind == Kind::Late).count();
    for (mount, source) in mounts.iter().zip(sources.into_trees()) {
        if mount.kind != Kind::Late {
            root.add(mount, source)?;
            continue;
        }
        late_files.push(root.add_late(mount)?);
        if late_files.len() == late_count {
            let files: Vec<_> = late_files.iter().map(AsFd::as_fd).collect();
            supervisor.send(&Report::LateFiles, &files).during(Step::Communicate)?;
        }
    }

    network.hand_over(supervisor, plan)?;
    if let Some(scratch) = scratch {
        supervisor.send(&Report::Scratch, &[scratch.as_fd()]).during(Step::Communicate)?;
    }
    root.pivot()
}

pub(super) fn wait_for_start(supervisor: &Channel) -> Result<(), Failure> {
    match supervisor.receive().during(Step::Communicate)? {
        (Order::Start, _) => Ok(()),
        _ => Err(out_of_turn()),
    }
}

pub(super) fn out_of_turn() -> Failure {
    Failure::new(Step::Communicate, Errno::PROTO)
}
