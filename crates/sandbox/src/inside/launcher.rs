//! The launcher: forks init into new namespaces, does the slow steps for it, and exits.
//!
//! While init waits for the plan, it makes the network namespace or, for root, opens the paths to mount. It
//! detaches the host's root while init confines itself.

use std::fs::File;
use std::os::fd::AsFd;

use caisson_sys::process::{Namespaces, SingleThreaded};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::identity::{self, Side};
use super::network::Network;
use super::sources::{Mappings, Sources};
use super::{finish, init, root};
use crate::channel::Channel;
use crate::failure::During;
use crate::{Failure, Identity, Step};

/// Beside its user namespace.
pub(super) const INIT_NAMESPACES: Namespaces = Namespaces::NEWNS
    .union(Namespaces::NEWPID)
    .union(Namespaces::NEWIPC)
    .union(Namespaces::NEWUTS)
    .union(Namespaces::NEWCGROUP);

pub(super) fn launch(
    process: &SingleThreaded,
    supervisor: &Channel,
    identity: Identity,
) -> Result<(), Failure> {
    // Each side reports a failure before it hangs up, so the cause arrives before the other's complaint.
    match identity::fork(process, supervisor, identity, INIT_NAMESPACES, Step::Namespaces)? {
        Side::Inside { launcher } => finish(supervisor, init::run(process, supervisor, &launcher, identity)),
        Side::Outside { init, user_namespace } => {
            finish(supervisor, assist(process, &init, &user_namespace, identity))
        }
    }
}

fn assist(
    process: &SingleThreaded,
    init: &Channel,
    user_namespace: &File,
    identity: Identity,
) -> Result<(), Failure> {
    match identity.stand_in {
        Some(stand_in) => {
            // Only root can map a mount's owners, so the plan's paths are opened before this stops being root.
            Sources::serve(init, Mappings::new(process, stand_in)?)?;
            identity::join(user_namespace)?;
        }
        None => {
            identity::join(user_namespace)?;
            Network::create()?.send(init).during(Step::Communicate)?;
        }
    }

    let ((), namespace) = init.receive().during(Step::Communicate)?;
    let namespace = namespace.first().ok_or_else(init::out_of_turn)?;
    // This leads to the topmost root, which is the host's.
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)).during(Step::PivotRoot)?;
    root::detach_hosts()?;
    init.send(&(), &[]).during(Step::Communicate)
}
