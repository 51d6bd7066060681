//! The only way out of a run.
//!
//! [`Gateway`] is the supervisor's end, under `outside`. All that reads the run's bytes is in a process of its
//! own, which confines itself first. There a connection passes these stages, each in the module of its name:
//!
//! 1. `dns` answers an allowed name with a synthetic address, which `names` remembers.
//! 2. `connection` learns the destination back from that address, or `explicit` is told it. `decision` has it judged.
//! 3. `opening` reads the client's first bytes, for the name that TLS asks for.
//! 4. `upstream` resolves the name once, has the address judged, and dials it or a company's proxy.
//! 5. `relay` tunnels the rest untouched; or `http` judges each request, fills secrets in and scrubs the
//!    answer; or `postgres` logs in. `outgoing` looks at what the run sends, for decoys and the flow rule.

mod agent;
mod allowance;
mod authority;
mod caller;
mod chain;
mod confinement;
mod connection;
mod context;
mod decision;
mod dns;
mod error;
mod explicit;
#[cfg(test)]
mod fuzzing;
mod handovers;
mod head;
mod http;
mod messages;
mod names;
mod notes;
mod opening;
mod outbound;
mod outgoing;
mod outside;
mod postgres;
mod process;
mod publish;
mod read_ahead;
mod refusals;
mod relay;
mod renewal;
mod server;
mod standing;
mod supervisor;
mod tls;
mod trust;
mod upstream;
mod watched;

pub use authority::Authority;
pub use chain::{Proxies, Proxy};
pub use error::Error;
pub use messages::{Role, Ruling, Settings, Suspicion, Waiting};
pub use outside::{Gateway, Services, Steward, Ticket, probe};
pub use process::serve_if_helper;
pub use tls::certificates_in;
pub use trust::Store;

/// A panic ends the process, so nothing half changed is ever used.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
