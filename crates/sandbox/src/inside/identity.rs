//! Who the run is: its user namespace, its stand-in for root, and its lack of capabilities.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use caisson_sys::process::{Forked, Namespaces, SingleThreaded, exit_now, unshare};
use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Gid, Uid, WaitOptions, getegid, geteuid, set_dumpable_behavior, waitpid,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::failure::During;
use crate::{Failure, Identity, Owner, Step};

pub(super) fn enter_user_namespace(identity: Identity) -> Result<(), Failure> {
    if let Some(stand_in) = identity.stand_in {
        become_stand_in(stand_in).during(Step::LeaveRoot)?;
    }
    let outside = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
    unshare(Namespaces::NEWUSER).during(Step::UserNamespace)?;
    map_self(identity.inside, outside).during(Step::MapIdentity)
}

fn become_stand_in(stand_in: Owner) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(stand_in.uid), Gid::from_raw(stand_in.gid));
    // Root's capabilities are kept until the next call, for machines that allow only root a user
    // namespace. Entering one gives them up.
    let capabilities = thread::capabilities(None)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    Ok(thread::set_capabilities(None, capabilities)?)
}

fn map_self(inside: Owner, outside: Owner) -> io::Result<()> {
    // A change of uid leaves these files owned by root until the process is dumpable again.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{} {} 1", inside.uid, outside.uid))?;
    std::fs::write("/proc/self/gid_map", format!("{} {} 1", inside.gid, outside.gid))?;
    // From here on, no process of the run can trace init or open its descriptors.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// A user namespace for an ID-mapped mount, on which `owner`'s files belong to `stand_in`.
pub(super) fn owner_mapping(process: &SingleThreaded, owner: Owner, stand_in: Owner) -> io::Result<OwnedFd> {
    // A namespace can only be made by putting a process in it. This one waits for the pipe to close.
    let (mut hold, release) = io::pipe()?;
    let Forked::Parent(holder) = process.fork(Namespaces::NEWUSER)? else {
        drop(release);
        let _ = hold.read(&mut [0]);
        exit_now(0)
    };
    let entry = |name: &str| format!("/proc/{}/{name}", holder.as_raw_pid());
    let namespace = std::fs::write(entry("uid_map"), swap_one_id(owner.uid, stand_in.uid))
        .and_then(|()| std::fs::write(entry("gid_map"), swap_one_id(owner.gid, stand_in.gid)))
        .and_then(|()| File::open(entry("ns/user")));
    drop(release);
    let _ = waitpid(Some(holder), WaitOptions::empty());
    Ok(namespace?.into())
}

/// Maps `owner` to `stand_in`, and the other ids below `stand_in` to themselves: a file with an
/// unmapped owner or group cannot be written, whatever its mode.
fn swap_one_id(owner: u32, stand_in: u32) -> String {
    let above = owner.saturating_add(1);
    let rows =
        [(0, 0, owner.min(stand_in)), (owner, stand_in, 1), (above, above, stand_in.saturating_sub(above))];
    rows.iter().filter(|row| row.2 > 0).map(|(from, to, count)| format!("{from} {to} {count}\n")).collect()
}

pub(super) fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) if bit > 0 => break,
            result => result?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}
