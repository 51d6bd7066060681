//! The only way out of a run.
//!
//! A connection passes these stages, each in the module of its name:
//!
//! 1. `dns` answers an allowed name with a synthetic address, which `names` remembers.
//! 2. `connection` learns the destination back from that address, and has the policy judge it.
//! 3. `upstream` resolves the name once, has the address judged, and dials it.
//! 4. `opening` reads the client's first bytes, for the name that TLS asks for.
//! 5. `relay` tunnels the rest untouched, or `http` checks each request and fills secrets in.

mod authority;
mod connection;
mod context;
mod dns;
mod error;
mod http;
mod names;
mod opening;
mod refusals;
mod relay;
mod server;
mod tls;
mod upstream;

pub use authority::Authority;
pub use context::{Reporter, Settings};
pub use error::Error;
pub use server::{Gateway, Sockets};
pub use tls::certificates_in;
