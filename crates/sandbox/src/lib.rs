//! The boundary: a [`Plan`] that says what a run can see, and the processes that build it.
//!
//! [`Sandbox`] is the supervisor's end. Everything under `inside` runs in a fresh, single-threaded
//! copy of the binary, which has no environment, no async runtime and no secret.

mod census;
mod channel;
mod diagnosis;
mod failure;
mod foundation;
pub mod guest;
mod handover;
mod inside;
mod messages;
mod outside;
mod placement;
mod plan;
mod usage;
mod warden;

pub use census::Census;
pub use channel::Channel;
pub use diagnosis::{Diagnosis, namespaces_are_in_doubt};
pub use failure::{Failure, Step};
pub use guest::guest_failure;
pub use handover::Handover;
pub use inside::members::is_descendant;
pub use inside::{generated_directory, make_every_address_local, serve_if_helper};
pub use messages::Mechanism;
pub use outside::{Change, Endpoints, Orders, Sandbox, Stream, probe};
pub use plan::{
    Access, Bounds, HostSockets, Identity, Kind, Landlock, Mount, Owner, Plan, Program, Room, Route,
    addresses, layers,
};
pub use usage::Usage;
pub use warden::Warden;

/// A run without namespaces cannot read these, so every resolver asks 127.0.0.1 for every name.
pub const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
