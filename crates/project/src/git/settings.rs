//! Which git settings are secret, which are inert, and what a run did to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

use super::config::{Config, Key, Value, split};
use crate::text::escaped;

const INERT: &str = include_str!("../../data/git-inert.txt");
/// Parts of the sections and names of keys that hold a credential.
const CREDENTIALS: &str = include_str!("../../data/git-credentials.txt");
const TRANSPORTS: [&str; 5] = ["https", "http", "ssh", "git", "file"];
/// A run can write to its home and its stage, where nothing checks a repository's hooks. Every path to one
/// has both of these names.
const UNWATCHED: [[&str; 2]; 2] = [["homes", "v1"], ["runs", "changes"]];

/// What a run did to one key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    key: Text,
    before: Vec<Option<Text>>,
    after: Vec<Option<Text>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Text(#[serde(with = "escaped")] OsString);

/// How an edit fits a config as it is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Done,
    Applies,
    /// It would drop a credential that the run never saw.
    LosesCredential,
    /// The user changed the key too.
    Conflicts,
}

impl Edit {
    pub(crate) fn between(before: &Config, after: &Config) -> Vec<Self> {
        let (before, after) = (before.by_key(), after.by_key());
        let texts = |values: Option<&Vec<Value>>| {
            values.into_iter().flatten().map(|value| value.clone().map(Text::from)).collect()
        };
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        keys.into_iter()
            .filter(|key| before.get(*key) != after.get(*key))
            .map(|key| Self {
                key: Text::from((*key).clone()),
                before: texts(before.get(key)),
                after: texts(after.get(key)),
            })
            .collect()
    }

    pub fn key(&self) -> String {
        self.key.0.to_string_lossy().into_owned()
    }

    pub fn before(&self) -> Vec<String> {
        shown(&self.before)
    }

    pub fn after(&self) -> Vec<String> {
        shown(&self.after)
    }

    pub(crate) fn reversed(&self) -> Self {
        Self { key: self.key.clone(), before: self.after.clone(), after: self.before.clone() }
    }

    /// `is_work_tree` judges a value of `core.worktree`.
    pub(crate) fn is_inert(&self, is_work_tree: impl Fn(&[u8]) -> bool) -> bool {
        let (section, subsection, name) = split(self.key.0.as_encoded_bytes());
        let listed = [section, if subsection.is_some() { b".*." } else { b"." }, name].concat();
        let mut lines = INERT.lines().filter_map(|line| line.split_once(' '));
        let Some((_, form)) = lines.find(|(key, _)| key.as_bytes() == listed) else { return false };
        if subsection.is_some_and(|name| name.starts_with(b"-")) || (form == "tree" && self.after.is_empty())
        {
            return false;
        }
        values(&self.after).iter().all(|value| match (form, value) {
            (_, None) => form == "word",
            ("text", _) => true,
            ("word", Some(word)) => {
                !word.starts_with(b"-")
                    && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-,:=".contains(byte))
            }
            ("remote", Some(address)) => std::str::from_utf8(address).is_ok_and(is_plain_remote),
            ("tree", Some(path)) => is_work_tree(path),
            (choices, Some(word)) => choices.split('|').any(|choice| choice.as_bytes() == word),
        })
    }

    /// The notice for an edit that sends an existing remote's fetches or pushes elsewhere.
    pub(crate) fn redirection(&self) -> Option<caisson_journal::Event> {
        let (section, _, name) = split(self.key.0.as_encoded_bytes());
        let is_existing = name == b"pushurl" || (name == b"url" && !self.before.is_empty());
        let message = format!("the run set {} to {}", self.key(), self.after().join(", "));
        (section == b"remote" && is_existing && !self.after.is_empty())
            .then(|| caisson_journal::Event::notice(message, "your next push or fetch goes there"))
    }

    /// The first few, for a sentence.
    pub(crate) fn keys(edits: &[Self]) -> String {
        crate::text::few(edits.iter().map(Self::key))
    }

    pub(crate) fn fit(&self, config: &Config) -> Fit {
        let key = self.key.0.as_encoded_bytes();
        let real: Vec<Value> = config.settings().filter(|it| it.0 == key).map(|it| it.1.clone()).collect();
        let seen: Vec<Value> = real.iter().filter_map(|value| without_credential(key, value)).collect();
        match (values(&self.before), values(&self.after)) {
            (_, after) if real == after => Fit::Done,
            (before, _) if real == before => Fit::Applies,
            (before, _) if seen == before => Fit::LosesCredential,
            _ => Fit::Conflicts,
        }
    }
}

impl Config {
    pub(crate) fn edited<'a>(&self, edits: impl IntoIterator<Item = &'a Edit>) -> Self {
        let wanted: BTreeMap<Key, _> =
            edits.into_iter().map(|edit| (edit.key.0.clone().into_vec(), values(&edit.after))).collect();
        self.with(&wanted)
    }

    /// Comments go too: an old address is often kept in one.
    pub(crate) fn without_credentials(&self) -> Self {
        Self::from_settings(
            self.settings().filter_map(|(key, value)| Some((key.clone(), without_credential(key, value)?))),
        )
    }

    pub(crate) fn has_credentials(&self) -> bool {
        without_logins(self.text()) != self.text()
            || self.settings().any(|(key, value)| without_credential(key, value).as_ref() != Some(value))
    }
}

/// `None` if nothing of the setting can be shown.
fn without_credential(key: &[u8], value: &Value) -> Option<Value> {
    let (section, _, name) = split(key);
    let name = format!("{}.{}", section.escape_ascii(), name.escape_ascii());
    let is_secret = CREDENTIALS.split_whitespace().any(|word| name.contains(word));
    // A proxy's address needs no scheme.
    let clean = |value: &[u8]| match without_logins(value) {
        bare if name.ends_with("proxy") => {
            bare.rsplit(|byte| *byte == b'@').next().unwrap_or_default().to_vec()
        }
        clean => clean,
    };
    (!is_secret && without_logins(key) == key).then(|| value.as_deref().map(clean))
}

/// Takes the login out of each URL. A token may stand as the user's name, so only ssh keeps that.
fn without_logins(mut text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some(scheme_end) = text.windows(3).position(|window| window == b"://") {
        let (before, after) = text.split_at(scheme_end + 3);
        kept.extend(before);
        let authority = after.split(|byte| b"/ \t\n\"".contains(byte)).next().unwrap_or_default();
        let keeps_login = before.ends_with(b"ssh://")
            && !authority.split(|byte| *byte == b'@').next().is_some_and(|it| it.contains(&b':'));
        let login = authority.iter().rposition(|byte| *byte == b'@').filter(|_| !keeps_login);
        text = &after[login.map_or(0, |at| at + 1)..];
    }
    [&kept, text].concat()
}

/// Any other `NAME://` or `NAME::` has git run the program `git-remote-NAME`.
fn is_plain_remote(address: &str) -> bool {
    let (transport, rest) = address.split_once("://").unwrap_or(("ssh", address));
    let has_name = |name: &&str| rest.split(['/', ':']).any(|part| part.eq_ignore_ascii_case(name));
    let is_on_the_web = transport.starts_with("http");
    TRANSPORTS.contains(&transport)
        && !rest.starts_with('-')
        && !rest.contains("@-")
        && !address.split(['[', '/']).next().is_some_and(|start| start.contains("::"))
        && !address.contains(char::is_control)
        && (is_on_the_web
            || !(rest.contains(['%', '`', '$', ';'])
                || UNWATCHED.iter().any(|names| names.iter().all(has_name))))
}

fn values(texts: &[Option<Text>]) -> Vec<Value> {
    texts.iter().map(|text| text.clone().map(|text| text.0.into_vec())).collect()
}

fn shown(texts: &[Option<Text>]) -> Vec<String> {
    texts
        .iter()
        .map(|text| text.as_ref().map_or("true".into(), |text| text.0.to_string_lossy().into_owned()))
        .collect()
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(OsString::from_vec(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_inert(text: &str) -> bool {
        let config = Config::parse(text.into()).unwrap();
        Edit::between(&Config::default(), &config).iter().all(|edit| edit.is_inert(|_| false))
    }

    #[test]
    fn only_listed_keys_with_harmless_values_are_inert() {
        let url = |address: &str| format!("[remote \"o\"]\nurl = \"{address}\"");
        for address in [
            "https://a.test/x%20y.git",
            "git@a.test:x/y.git",
            "ssh://git@[2001:db8::1]/x",
            "../x.git",
            "/srv/x",
        ] {
            assert!(is_inert(&url(address)), "{address}");
        }
        for address in [
            "ext::sh -c x",
            "x://y",
            "fd::1",
            "-oProxyCommand=x:y",
            "ssh://u@-oX/y",
            "file:///a/%68omes",
            "/s/homes/./v1/k",
        ] {
            assert!(!is_inert(&url(address)), "{address}");
        }
        for text in [
            "[core]fsmonitor=x",
            "[core \"x\"]bare=true",
            "[submodule \"a\"]update=!x",
            "[include]path=x",
            "[core]worktree=/",
        ] {
            assert!(!is_inert(text), "{text}");
        }
        assert!(is_inert("[USER]Name=A $(b)\n[branch \"a.b\"]remote=origin\nmerge=refs/heads/a.b"));
    }

    #[test]
    fn credentials_are_left_out_wherever_they_stand() {
        let text = "# url = https://SECRET@a.test\n[remote \"o\"]\nurl = https://u:SECRET@x@a.test/p@q\npushurl = ssh://git@a.test/p\n\
                    [http \"https://a.test\"]\nextraHeader = SECRET\n[url \"https://SECRET@a.test/\"]\ninsteadOf = x\n\
                    [credential]\nhelper = !echo SECRET\n[github]\ntoken = SECRET\n[http]\nproxy = u:SECRET@p.test:1\n";
        let config = Config::parse(text.into()).unwrap();
        let clean = config.without_credentials();
        assert_eq!(
            clean.text(),
            b"[remote \"o\"]\n\turl = https://a.test/p@q\n\tpushurl = ssh://git@a.test/p\n[http]\n\tproxy = p.test:1\n"
        );
        assert!(config.has_credentials() && !clean.has_credentials());
    }

    #[test]
    fn fuzz_git_remotes() {
        let samples = [
            "https://u:p@a.test/x.git",
            "git@a.test:x",
            "ssh://git@[::1]/x",
            "ext::sh -c x",
            "x://y",
            "../x",
        ];
        caisson_testkit::fuzz_text(&samples, |address| {
            // As git tells the name of a remote helper.
            let is_in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
            let (scheme, rest) =
                address.split_at(address.find(|c| !is_in_scheme(c)).unwrap_or(address.len()));
            let names_a_helper =
                rest.starts_with("::") || (rest.starts_with("://") && !TRANSPORTS.contains(&scheme));
            assert!(!(is_plain_remote(address) && (names_a_helper || address.starts_with('-'))));
        });
    }
}
