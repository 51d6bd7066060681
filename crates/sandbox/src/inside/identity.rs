//! Who the run is: its user namespace, its stand-in for root, and its lack of capabilities.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use caisson_sys::process::{Forked, Namespaces, SingleThreaded};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, getegid, geteuid, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use super::finish;
use crate::channel::Channel;
use crate::failure::During;
use crate::messages::Report;
use crate::{Failure, Identity, Owner, Step};

#[derive(Debug)]
pub(super) enum Side {
    Inside { launcher: Channel },
    Outside { init: Channel, user_namespace: File },
}

/// Forks a process with the run's identity, in a new user namespace and `others`. After the fork, a
/// failure is reported here, before the other side can notice the hang-up and report that.
pub(super) fn fork(
    process: &SingleThreaded,
    supervisor: &Channel,
    identity: Identity,
    others: Namespaces,
    step: Step,
) -> Result<Side, Failure> {
    let (init, launcher) = Channel::pair().during(Step::Communicate)?;
    // As the supervisor's own child, it outlives this process and can die with the supervisor.
    let Forked::Parent(child) = process.fork_sibling(Namespaces::NEWUSER | others).during(step)? else {
        drop(init);
        launcher.receive::<()>().during(Step::Communicate)?;
        assume(identity).unwrap_or_else(|failure| finish(supervisor, Err(failure)));
        return Ok(Side::Inside { launcher });
    };
    supervisor.send(&Report::Forked { pid: child.as_raw_pid() }, &[]).during(Step::Communicate)?;
    let step = if identity.stand_in.is_some() { Step::LeaveRoot } else { Step::MapIdentity };
    let user_namespace =
        map_run(child, identity).during(step).unwrap_or_else(|failure| finish(supervisor, Err(failure)));
    init.send(&(), &[]).during(Step::Communicate)?;
    Ok(Side::Outside { init, user_namespace })
}

pub(super) fn join(user_namespace: &File) -> Result<(), Failure> {
    thread::move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
        .during(Step::NetworkNamespace)
}

fn map_run(child: Pid, Identity { inside, stand_in }: Identity) -> io::Result<File> {
    let outside = stand_in.unwrap_or(Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() });
    if stand_in.is_none() {
        // The kernel's price for a map without privilege: an ordinary user keeps their groups.
        std::fs::write(format!("/proc/{}/setgroups", child.as_raw_pid()), "deny")?;
    }
    map(child, &format!("{} {} 1", inside.uid, outside.uid), &format!("{} {} 1", inside.gid, outside.gid))
}

/// Gives the user namespace of `child` its maps, and returns it.
fn map(child: Pid, users: &str, groups: &str) -> io::Result<File> {
    let entry = |name: &str| format!("/proc/{}/{name}", child.as_raw_pid());
    std::fs::write(entry("uid_map"), users)?;
    std::fs::write(entry("gid_map"), groups)?;
    File::open(entry("ns/user"))
}

fn assume(Identity { inside, stand_in }: Identity) -> Result<(), Failure> {
    if stand_in.is_some() {
        // A map does not change a process's ids: until now they are root's.
        let (uid, gid) = (Uid::from_raw(inside.uid), Gid::from_raw(inside.gid));
        thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
            .during(Step::LeaveRoot)?;
    }
    // No process of the run may trace init or open its descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Step::MapIdentity)
}

/// A user namespace for an ID-mapped mount, on which `owner`'s files belong to `stand_in`.
pub(super) fn owner_mapping(process: &SingleThreaded, owner: Owner, stand_in: Owner) -> io::Result<OwnedFd> {
    let (users, groups) = (swap_one_id(owner.uid, stand_in.uid), swap_one_id(owner.gid, stand_in.gid));
    process.with_user_namespace(|holder| map(holder, &users, &groups))?.map(Into::into)
}

/// Maps `owner` to `stand_in`, and the other ids below `stand_in` to themselves: a file with an
/// unmapped owner or group cannot be written, whatever its mode.
fn swap_one_id(owner: u32, stand_in: u32) -> String {
    let above = owner.saturating_add(1);
    let rows =
        [(0, 0, owner.min(stand_in)), (owner, stand_in, 1), (above, above, stand_in.saturating_sub(above))];
    rows.iter().filter(|row| row.2 > 0).map(|(from, to, count)| format!("{from} {to} {count}\n")).collect()
}

/// No program that is executed from now on gets a capability. This process keeps those that it has.
pub(super) fn forbid_new_privileges() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) if bit > 0 => break,
            result => result?,
        }
    }
    Ok(thread::set_no_new_privs(true)?)
}

pub(super) fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}
