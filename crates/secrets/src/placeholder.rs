//! What a run holds in place of a secret.
//!
//! It is as long as the secret, so that swapping one for the other in a response breaks no length or frame.

use ring::digest::{SHA256, digest};

const PREFIXES: &str = include_str!("../data/token-prefixes.txt");
const MARKS: [&str; 2] = ["CaissonPlaceholder", "Caisson"];
/// How much of the name's digest is kept before there is room for a mark.
const DISTINCT: usize = 6;
/// A shorter value turns up in ordinary text by chance.
pub(crate) const SHORTEST_RECOGNISED: usize = 8;
/// For a value that is too short to be looked for, or not known yet.
const USUAL_LENGTH: usize = 42;

/// Made from the secret's name, so it is the same in every run, and tells only the value's length and prefix.
pub(crate) fn placeholder(name: &str, value: &str) -> String {
    let length = if value.len() < SHORTEST_RECOGNISED { USUAL_LENGTH } else { value.len() };
    let prefix = known_prefix(value).or(crate::jwt::has_its_shape(value).then_some(crate::jwt::LASTING));
    let prefix = prefix.filter(|prefix| prefix.len() + DISTINCT <= length).unwrap_or_default();
    let mark = MARKS.into_iter().find(|mark| prefix.len() + mark.len() + DISTINCT <= length);
    let tail = hex_digest(name);
    prefix.chars().chain(mark.unwrap_or_default().chars()).chain(tail.chars().cycle()).take(length).collect()
}

/// Whether `value` is what a run holds for the secret `name`.
pub fn is_placeholder(name: &str, value: &str) -> bool {
    let is_a_digest =
        |tail: &str| tail.len() >= DISTINCT && tail.bytes().all(|byte| byte.is_ascii_hexdigit());
    has_placeholder_mark(value)
        || value.split_once(MARKS[1]).is_some_and(|it| is_a_digest(it.1))
        || value == placeholder(name, value)
}

pub fn has_placeholder_mark(text: &str) -> bool {
    text.contains(MARKS[0]) || text.contains(crate::aws::PLACEHOLDER_ID)
}

/// For a value whose length must not be told, and that no response repeats.
pub(crate) fn unsized_placeholder(name: &str) -> String {
    placeholder(name, "")
}

/// A placeholder cut or padded to stand for a value of another length.
pub(crate) fn fitted(placeholder: &str, length: usize) -> String {
    placeholder.chars().chain(std::iter::repeat('0')).take(length).collect()
}

pub(crate) fn known_prefix(value: &str) -> Option<&'static str> {
    crate::entries(PREFIXES).filter(|prefix| value.starts_with(prefix)).max_by_key(|prefix| prefix.len())
}

pub(crate) fn hex_digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_prefix_and_the_length_and_nothing_else() {
        let value = format!("sk-ant-api03-{}", "made-up".repeat(12));
        let held = placeholder("KEY", &value);
        assert!(held.starts_with("sk-ant-api03-CaissonPlaceholder"));
        assert_eq!(held, placeholder("KEY", &value.replace("made", "MADE")));
        for length in SHORTEST_RECOGNISED..=value.len() {
            let [one, other] = ["KEY", "OTHER"].map(|name| placeholder(name, &value[..length]));
            assert_eq!(one.len(), length);
            assert_ne!(one, other);
        }
    }
}
