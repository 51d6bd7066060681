//! Secrets: their sources, their placeholders, and where one is swapped for the other.
//!
//! This is the only code that reads a secret's value.

mod placeholder;
mod source;
mod vault;

pub use source::{Error, Fault, Source};
pub use vault::{Secret, Vault};

/// The entries of a data file: one a line, with `#` comments.
fn entries(data: &'static str) -> impl Iterator<Item = &'static str> {
    data.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}
