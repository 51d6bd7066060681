//! A run without namespaces. Landlock holds its files, and init carries out the calls that Landlock cannot judge.
//!
//! No kernel ends such a run by itself. Init does when the supervisor hangs up, and the launcher stays to do it
//! if init dies.

mod addresses;
mod broker;
mod caller;
mod filter;
mod grants;
mod layout;
mod listing;
mod metadata;
mod processes;
mod root_only;
mod sockets;
mod tcp;
mod terminals;
mod unix;

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use caisson_sys::notify::Listener;
use caisson_sys::process::{Forked, Namespaces, SingleThreaded, exit_now};
use caisson_sys::signal::{self, Catcher, Signal};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, socketpair};
use rustix::process::{
    DumpableBehavior, Pid, Resource, Rlimit, WaitOptions, geteuid, getpid, getppid, getrlimit,
    set_child_subreaper, set_dumpable_behavior, set_parent_process_death_signal, setrlimit, setsid,
    test_kill_process, waitpid,
};
use rustix::thread::CapabilitySet;

use self::broker::Broker;
use self::grants::Grants;
use super::init::{Given, out_of_turn, plan_in, receive_plan, wait_for_start};
use super::members::Members;
use super::reaper::Reaper;
use super::terminal::Terminal;
use super::{bounds, command, finish, identity};
use crate::channel::Channel;
use crate::failure::During;
use crate::messages::{Order, Report};
use crate::{Failure, Kind, Landlock, Mount, Step};

/// A terminal sends these to whichever group the run puts in its foreground. Init is not PID 1, and would obey.
const WITHSTOOD: [Signal; 6] =
    [Signal::CHILD, Signal::INT, Signal::QUIT, Signal::TSTP, Signal::HUP, Signal::TERM];
/// No kernel has this family of sockets. Init answers it with the directory of generated files.
const GENERATED_FAMILY: u16 = 0x7a15;

/// In a run without namespaces, its directory of generated files. No variable is needed to find it.
pub fn generated_directory() -> Option<OwnedFd> {
    socket_with(AddressFamily::from_raw(GENERATED_FAMILY), SocketType::RAW, SocketFlags::CLOEXEC, None).ok()
}

pub(super) fn launch(process: &SingleThreaded, supervisor: &Channel) -> Result<(), Failure> {
    let landlock = available()?;
    drop_privileges()?;
    let members = adopt_orphans(landlock)?;
    let Forked::Parent(init) = process.fork(Namespaces::empty()).during(Step::Supervise)? else {
        let outcome = adopt_orphans(landlock).and_then(|members| {
            serve(process, supervisor, landlock, members).inspect_err(|_| drop(members.end()))
        });
        finish(supervisor, outcome)
    };
    let _withstood = Catcher::install(&WITHSTOOD);
    let _ = retry_on_intr(|| waitpid(Some(init), WaitOptions::empty()));
    members.end().during(Step::Supervise)
}

fn available() -> Result<Landlock, Failure> {
    Landlock::available().and_then(|it| it.ok_or_else(|| Errno::NOSYS.into())).during(Step::Landlock)
}

/// With `no_new_privs`, not even root gets a capability back from an exec.
fn drop_privileges() -> Result<(), Failure> {
    rustix::thread::set_no_new_privs(true).during(Step::Capabilities)?;
    identity::keep_only(CapabilitySet::empty()).during(Step::Capabilities)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Step::Capabilities)
}

fn adopt_orphans(landlock: Landlock) -> Result<Members, Failure> {
    signal::reset(Signal::CHILD).during(Step::Supervise)?;
    set_child_subreaper(Some(getpid())).during(Step::Supervise)?;
    if landlock.covers_signals() {
        grants::scope_signals().during(Step::Landlock)?;
        // Unscoped, `kill(-1)` would end every process of the user's.
        if getppid().is_none_or(|parent| test_kill_process(parent) != Err(Errno::PERM)) {
            return Err(Failure::new(Step::Landlock, io::Error::other("it lets signals through")));
        }
    }
    Ok(Members::Descendants { is_scoped: landlock.covers_signals() })
}

fn serve(
    process: &SingleThreaded,
    supervisor: &Channel,
    landlock: Landlock,
    members: Members,
) -> Result<(), Failure> {
    setsid().during(Step::Terminal)?;
    let filter = filter::compile(landlock).during(Step::Seccomp)?;
    let (Given { plan, warden, streams, cgroups, processors }, mut grants) =
        await_plan(supervisor, landlock)?;
    let room = plan.room.as_ref().ok_or_else(out_of_turn)?;
    let (master, terminal) =
        streams.terminal.then(Terminal::open).transpose().during(Step::Terminal)?.unzip();
    let children = Catcher::install(&WITHSTOOD).during(Step::Supervise)?;

    // The command's process loads its filter while init makes the room. The two share the rules, which it takes on last.
    processors.take_back().during(Step::Supervise)?;
    let confine = |init: &Channel| {
        bounds::take_on(plan.bounds, &cgroups).during(Step::Limits)?;
        confine(init, &grants, &filter)
    };
    let command = command::start(process, &plan.program, streams, terminal.as_ref(), confine)?;

    let report = |report, all: &[OwnedFd]| {
        supervisor.send(&report, &all.iter().map(AsFd::as_fd).collect::<Vec<_>>()).during(Step::Communicate)
    };
    let late_files = layout::make(room, &plan.mounts)?;
    let ends = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
    let ends = <[OwnedFd; 2]>::from(ends.during(Step::GatewaySockets)?);
    if !late_files.is_empty() {
        report(Report::LateFiles, &late_files)?;
    }
    report(Report::Handovers, &ends)?;
    let [_, handovers] = ends;
    master.map_or(Ok(()), |master| report(Report::Terminal, &[master]))?;
    grants.add_plan(&plan.mounts, terminal.as_ref())?;
    for path in &plan.sockets {
        let name = path.file_name().ok_or_else(out_of_turn)?;
        let directory = room.root.join(".caisson");
        // The whole path may be too long for an address.
        let listener = std::env::set_current_dir(&directory).and_then(|()| UnixListener::bind(name));
        report(Report::Socket, &[listener.during(Step::GatewaySockets)?.into()])?;
        grants.add_socket(&directory.join(name), path).during(Step::GatewaySockets)?;
    }

    let listener = take_listener(&command.line, command.pid)?;
    wait_for_start(supervisor)?;
    let command = command.release()?;

    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let broker =
        Broker::new(grants, handovers.into(), plan.routes.clone(), room).and_then(|it| it.start(listener));
    Reaper::new(supervisor, Some(ManuallyDrop::into_inner(warden)), children, command, terminal.as_ref())
        .without_namespaces(members, broker.during(Step::Broker)?)
        .see_through()
}

/// Begins on the rules for `/etc` meanwhile.
fn await_plan(supervisor: &Channel, landlock: Landlock) -> Result<(Given, Grants), Failure> {
    let (listings, given) = match supervisor.receive().during(Step::Communicate)? {
        (Order::Recall(listings), _) => (Some(listings), None),
        order => (None, Some(plan_in(order)?)),
    };
    let root_only =
        if geteuid().is_root() { root_only::search(listings.as_deref()) } else { Default::default() };
    let hide = |path: &PathBuf| Mount {
        path: path.clone(),
        kind: Kind::Hide,
        on_private: false,
        reason: String::new(),
    };
    let hidden: Vec<_> = root_only.paths.iter().map(hide).collect();
    let usual_etc = Grants::of_usual_etc(landlock, root_only);
    let mut given = given.map_or_else(|| receive_plan(supervisor), Ok)?;
    given.plan.mounts.extend(hidden);
    Grants::base_for(landlock, &given.plan.mounts, usual_etc).map(|grants| (given, grants))
}

/// In the command's process. It goes on when init says so.
fn confine(init: &Channel, grants: &Grants, filter: &[libc::sock_filter]) -> Result<(), Failure> {
    set_parent_process_death_signal(Some(Signal::KILL)).during(Step::Supervise)?;
    set_dumpable_behavior(DumpableBehavior::Dumpable).during(Step::Broker)?;
    let listener = Listener::load(filter).during(Step::Seccomp)?;
    init.send(&None::<Failure>, &[listener.as_fd()]).during(Step::Communicate)?;
    command::wait_for_release(init)?;
    grants.rules.enforce().during(Step::Landlock)
}

fn take_listener(line: &Channel, child: Pid) -> Result<Listener, Failure> {
    let (failure, mut descriptors) = line.receive::<Option<Failure>>().during(Step::Communicate)?;
    let listener = descriptors.pop().ok_or_else(|| failure.unwrap_or_else(out_of_turn))?;
    File::open(format!("/proc/{}/mem", child.as_raw_pid())).during(Step::Broker).map(|_| listener.into())
}

/// Confines a child as a command is, and sees one of its calls arrive.
pub(super) fn try_out(process: &SingleThreaded) -> Result<(), Failure> {
    let landlock = available()?;
    drop_privileges()?;
    let (grants, filter) =
        (Grants::base_for(landlock, &[], None)?, filter::compile(landlock).during(Step::Seccomp)?);
    let (ours, theirs) = Channel::pair().during(Step::Communicate)?;
    let Forked::Parent(child) = process.fork(Namespaces::empty()).during(Step::Supervise)? else {
        drop(ours);
        // The wait for its call would not hear of a later failure.
        match grants.rules.enforce().during(Step::Landlock).and_then(|()| confine(&theirs, &grants, &filter))
        {
            Ok(()) => drop(generated_directory()),
            Err(failure) => drop(theirs.send(&Some(failure), &[])),
        }
        exit_now(0)
    };
    drop(theirs);
    let arrived = take_listener(&ours, child)
        .and_then(|listener| ours.send(&(), &[]).and_then(|()| listener.receive()).during(Step::Broker));
    drop(ours);
    let _ = waitpid(Some(child), WaitOptions::empty());
    arrived.map(drop)
}
