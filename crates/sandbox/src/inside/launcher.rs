//! The launcher: enters the user namespace, forks init, builds the network and exits.
//!
//! The network is the slowest namespace to make, so it is built here while init builds the root.

use std::os::fd::AsFd;

use caisson_sys::process::{Forked, Namespaces, SingleThreaded};

use super::command::Streams;
use super::sources::Sources;
use super::{finish, identity, init, network};
use crate::channel::Channel;
use crate::failure::During;
use crate::messages::Report;
use crate::{Failure, Plan, Step};

pub(super) const INIT_NAMESPACES: Namespaces = Namespaces::NEWNS
    .union(Namespaces::NEWPID)
    .union(Namespaces::NEWIPC)
    .union(Namespaces::NEWUTS)
    .union(Namespaces::NEWCGROUP);

pub(super) fn launch(
    process: &SingleThreaded,
    supervisor: &Channel,
    plan: &Plan,
    streams: Streams,
) -> Result<(), Failure> {
    // Only root can map a mount's owners, so its paths are opened before it stops being root.
    let sources =
        plan.identity.stand_in.map(|stand_in| Sources::open_as_root(process, plan, stand_in)).transpose()?;
    identity::enter_user_namespace(plan.identity)?;

    let (to_init, from_launcher) = Channel::pair().during(Step::Communicate)?;
    // As the supervisor's own child, init outlives this process and dies with the supervisor.
    match process.fork_sibling(INIT_NAMESPACES).during(Step::Namespaces)? {
        Forked::Child => {
            drop(to_init);
            finish(supervisor, init::run(process, supervisor, from_launcher, plan, sources, streams))
        }
        Forked::Parent(init) => {
            drop((from_launcher, sources, streams));
            supervisor.send(&Report::Forked { pid: init.as_raw_pid() }, &[]).during(Step::Communicate)?;
            // A failure is reported while `to_init` is open, so that it arrives before init's own.
            finish(supervisor, hand_over_network(supervisor, &to_init, plan))
        }
    }
}

fn hand_over_network(supervisor: &Channel, init: &Channel, plan: &Plan) -> Result<(), Failure> {
    let network = network::create(&plan.routes)?;
    let sockets: Vec<_> = network.gateway_sockets.iter().map(AsFd::as_fd).collect();
    supervisor.send(&Report::Network, &sockets).during(Step::Communicate)?;
    init.send(&(), &[network.namespace.as_fd()]).during(Step::Communicate)
}
