//! Names as text: in stored records, and in commands for the user to paste.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use ring::digest::{SHA256, digest};

/// Takes each `..` by its spelling, whatever links there are.
pub fn without_ways_up(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(step);
        }
    }
    plain
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Writes `%` and every byte that is not UTF-8 as `%XX`, so that JSON can hold any name.
pub fn percent_escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('%', "%25"));
        for byte in chunk.invalid() {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}

fn percent_unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(bytes)
}

/// One word for a shell. It is ASCII, so escaping it for a terminal leaves it as it is.
pub fn shell_word(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let dot = if bytes.starts_with(b"-") { "./" } else { "" };
    if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-/+@,".contains(byte)) {
        format!("{dot}{}", path.display())
    } else if bytes.iter().all(|byte| (b' '..=b'~').contains(byte) && !b"'\\".contains(byte)) {
        format!("'{dot}{}'", path.display())
    } else {
        format!("$'{dot}{}'", bytes.escape_ascii())
    }
}

pub(crate) fn listing(scope: &crate::Scope, paths: &[std::path::PathBuf]) -> String {
    few(paths.iter().map(|path| scope.shorten(path).display().to_string()))
}

/// The first few for a sentence, and how many more there are.
pub(crate) fn few(mut names: impl ExactSizeIterator<Item = String>) -> String {
    let shown = names.by_ref().take(5).collect::<Vec<_>>().join(", ");
    if names.len() == 0 { shown } else { format!("{shown} and {} more", names.len()) }
}

/// For serde's `with`, on a path or an `OsString`.
pub(crate) mod escaped {
    use std::ffi::OsStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::*;

    pub(crate) fn serialize<S: Serializer>(name: impl AsRef<OsStr>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&percent_escape(name.as_ref().as_bytes()))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(from: D) -> Result<T, D::Error> {
        let bytes =
            percent_unescape(&String::deserialize(from)?).ok_or_else(|| Error::custom("bad escape"))?;
        Ok(OsString::from_vec(bytes).into())
    }
}

/// A path inside a stored collection.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct StoredPath(#[serde(with = "escaped")] pub std::path::PathBuf);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_name_survives_a_record(bytes: Vec<u8>) {
            prop_assert_eq!(percent_unescape(&percent_escape(&bytes)), Some(bytes));
        }
    }

    #[test]
    fn a_shell_reads_a_word_back_as_the_name() {
        for name in [&b"plain/a.txt"[..], b"a b$(x)`y`", b"it's\n\\\xff\x1b\"", "é!".as_bytes()] {
            let script = format!("printf %s {}", shell_word(std::ffi::OsStr::from_bytes(name).as_ref()));
            assert_eq!(
                std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout,
                name
            );
        }
    }
}
