//! What the supervisor and its helper say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::placement::Processors;
use crate::plan::any_path;
use crate::{Failure, Identity, Mount, Plan, Route};

/// The `argv[0]` under which a binary becomes the helper.
pub(crate) const HELPER_NAME: &str = "caisson-init";
/// Its only argument. The messages have no version of their own, so both ends must match.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The supervisor's first message.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Launch(Identity),
    /// Without namespaces.
    LaunchBrokered,
    Probe(Mechanism, Identity),
    /// Comes with a run's user and mount namespaces.
    Cover(Vec<Mount>),
    /// Comes with a run's user and network namespaces. The fields are as in the plan.
    Reroute {
        routes: Vec<Route>,
        ports: Vec<u16>,
    },
}

/// Something that the boundary needs from the kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    UserNamespace,
    Namespaces,
    NewRoot,
    Proc,
    Terminal,
    Network,
    Nftables,
    Seccomp,
    Landlock,
    /// Answering a confined child's system calls.
    Broker,
    /// An ID-mapped mount of this directory.
    MapOwners(#[serde(with = "any_path")] PathBuf),
    /// An overlay, which is the only mount of this plan.
    Overlay(Box<Mount>),
}

/// The supervisor's later messages, to init.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Comes with the warden's line, a descriptor for each standard stream that is not on the terminal, and then
    /// the list of processes of each cgroup that the command is to join.
    Build {
        plan: Box<Plan>,
        terminal: bool,
        on_terminal: [bool; 3],
        processors: Processors,
    },
    /// Before `Build`, at most once.
    Lay(Vec<Mount>),
    /// In place of `Lay`, without namespaces: the file in which root's runs keep the names in `/etc`.
    Recall(#[serde(with = "any_path")] PathBuf),
    Start,
    /// To the command, or, like a key on the terminal, to the whole foreground job.
    Signal {
        number: i32,
        whole_job: bool,
    },
    /// Comes with a channel, down which init sends the descriptors.
    Lend(Loan),
    /// Init reports once the run is held, and nothing but a thaw lets it go on.
    Freeze,
    Thaw,
    /// In a guest, whose terminal has no window. Rows and columns.
    Resize([u16; 2]),
    /// A guest answers [`Report::Works`].
    Ping,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Loan {
    /// Unconnected, in the run's network. Without one, it is connected to the run's server on `port`.
    TcpSocket { is_ipv6: bool, port: u16 },
    /// Nothing, once these are the routes of a run without namespaces.
    Routes(Vec<Route>),
    /// The user and network namespaces.
    Namespaces,
    /// The run's `/proc` and, if the kernel has them, a socket for its socket diagnostics.
    Census,
}

/// What goes down the warden's line. Init speaks first, sending its namespaces and root.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum WardenOrder {
    /// Init answers once the run is held.
    Pause,
    Resume,
    /// Comes with a descriptor.
    Keep,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Init exists, as a child of the supervisor.
    Forked {
        pid: i32,
    },
    /// Comes with some of the gateway's TCP listeners.
    Listeners,
    /// Comes with the gateway's other sockets.
    Network {
        has_nftables: bool,
    },
    /// In place of those two. Comes with both ends of the line for handovers.
    Handovers,
    /// Comes with the one temporary file system of a plan that bounds it.
    Scratch,
    /// Comes with each of the plan's late files, open for writing.
    LateFiles,
    /// Comes with the terminal's master.
    Terminal,
    /// Comes with the listener for one of the plan's sockets.
    Socket,
    Running,
    Stopped,
    /// With how many processes could not be held, and were killed.
    Frozen {
        killed: usize,
    },
    /// The command's wait status. No other process is left.
    Ended(i32),
    /// The answer to a probe, a cover or new routes.
    Works,
    Failed(Failure),
}
