//! Adding guards to a run that has started. Init has given up the right to, so another helper does.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space, set_thread_res_gid, set_thread_res_uid};

use super::root::Root;
use crate::channel::Channel;
use crate::failure::During;
use crate::messages::Report;
use crate::{Failure, Mount, Step};

pub(super) fn add(supervisor: &Channel, namespaces: &[OwnedFd], mounts: &[Mount]) -> Result<(), Failure> {
    let [user, mount] = namespaces else { return Err(Failure::new(Step::Communicate, Errno::BADF)) };
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))
        .and_then(|()| move_into_link_name_space(mount.as_fd(), Some(LinkNameSpaceType::Mount)))
        .during(Step::Namespaces)?;
    // Root's own ids mean nothing in there, and could own no mount point.
    let owner = rustix::fs::stat("/").during(Step::NewRoot)?;
    let (uid, gid) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
    set_thread_res_gid(None, gid, None)
        .and_then(|()| set_thread_res_uid(None, uid, None))
        .during(Step::LeaveRoot)?;
    let root = Root::current()?;
    mounts.iter().try_for_each(|mount| root.add(mount, Vec::new()))?;
    supervisor.send(&Report::Works, &[]).during(Step::Communicate)
}
