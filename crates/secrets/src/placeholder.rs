//! What a run holds in place of a secret.

use ring::digest::{SHA256, digest};

const PREFIXES: &str = include_str!("../data/token-prefixes.txt");

/// Made from the secret's name, so it is the same in every run and says nothing about the value.
pub(crate) fn placeholder(name: &str, value: &str) -> String {
    let prefix =
        crate::entries(PREFIXES).filter(|prefix| value.starts_with(prefix)).max_by_key(|prefix| prefix.len());
    let tail: String =
        digest(&SHA256, name.as_bytes()).as_ref().iter().take(12).map(|byte| format!("{byte:02x}")).collect();
    format!("{}CaissonPlaceholder{tail}", prefix.unwrap_or_default())
}
