//! Secrets: their sources, their placeholders, and where one is swapped for the other.
//!
//! This is the only code that reads a secret's value. The supervisor [reads](Secret::read) each one, and
//! sends the [`Vault`] to the gateway, which uses it.

pub mod aws;
pub mod decoys;
mod error;
mod fields;
mod finder;
pub mod first_login;
pub mod google;
mod grant;
mod issued;
mod jwt;
mod lock;
pub mod login;
mod placeholder;
pub mod postgres;
mod scrub;
mod secret;
pub mod settings;
mod source;
pub mod ssh;
mod value;
mod vault;

pub use error::{Error, Fault};
pub use fields::{Filling, Foreign};
pub use grant::{Grant, TokenRequest};
pub use placeholder::{has_placeholder_mark, is_placeholder};
pub use scrub::{Needles, Scrubber};
pub use secret::{Described, Secret, StandIn};
pub use source::Source;
pub use value::Value;
pub use vault::{Renewal, Scope, Vault};

/// The entries of a data file: one a line, with `#` comments.
fn entries(data: &'static str) -> impl Iterator<Item = &'static str> {
    data.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// A panic ends the gateway, so nothing half changed is ever used.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Seconds since 1970.
fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}
