//! The secrets of one run, and the fields in which they are filled in.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use caisson_policy::{Destination, Rule};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use crate::placeholder::placeholder;
use crate::{Error, Source};

const KEY_HEADERS: &str = include_str!("../data/key-headers.txt");
/// A shorter value turns up in ordinary text by chance.
const SHORTEST_RECOGNISED: usize = 8;

#[derive(Debug)]
pub struct Secret {
    name: String,
    placeholder: String,
    value: SecretString,
    hosts: Vec<Rule>,
}

#[derive(Debug, Default)]
pub struct Vault {
    secrets: Vec<Secret>,
}

impl Secret {
    pub fn read(name: &str, source: Source, hosts: Vec<Rule>) -> Result<Self, Error> {
        let value = source.read().map_err(|fault| Error { name: name.to_owned(), fault })?;
        Ok(Self {
            name: name.to_owned(),
            placeholder: placeholder(name, value.expose_secret()),
            value,
            hosts,
        })
    }

    fn is_for(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|rule| rule.matches(destination))
    }
}

impl Vault {
    pub fn new(secrets: Vec<Secret>) -> Self {
        Self { secrets }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Each secret's name and placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.secrets.iter().map(|secret| (secret.name.as_str(), secret.placeholder.as_str()))
    }

    pub fn has_secret_for(&self, destination: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(destination))
    }

    /// The name of a secret whose value is somewhere in `text`.
    pub fn find_in(&self, text: &[u8]) -> Option<&str> {
        let occurs = |value: &[u8]| {
            value.len() >= SHORTEST_RECOGNISED && text.windows(value.len()).any(|w| w == value)
        };
        let found = self.secrets.iter().find(|secret| occurs(secret.value.expose_secret().as_bytes()));
        found.map(|secret| secret.name.as_str())
    }

    /// The real value for a request header, if it is an authentication field that presents the
    /// placeholder of one of `destination`'s secrets. `header` is in lower case.
    pub fn fill(&self, destination: &Destination, header: &str, value: &[u8]) -> Option<Zeroizing<String>> {
        let real = |presented: &str| {
            let mut own = self.secrets.iter().filter(|secret| secret.is_for(destination));
            own.find(|secret| secret.placeholder == presented).map(|secret| secret.value.expose_secret())
        };
        let value = str::from_utf8(value).ok()?;
        let filled = match (header, value.split_once(' ')) {
            ("authorization", Some((scheme, encoded))) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()?;
                let (user, password) = pair.split_once(':')?;
                real(user).or(real(password))?;
                let pair = Zeroizing::new(
                    [real(user).unwrap_or(user), real(password).unwrap_or(password)].join(":"),
                );
                format!("{scheme} {}", BASE64.encode(&*pair))
            }
            ("authorization", Some((scheme, token))) => {
                ["bearer", "token"].iter().find(|known| scheme.eq_ignore_ascii_case(known))?;
                format!("{scheme} {}", real(token.trim())?)
            }
            ("authorization", None) => real(value)?.to_owned(),
            _ => crate::entries(KEY_HEADERS)
                .find(|known| *known == header)
                .and_then(|_| real(value))?
                .to_owned(),
        };
        Some(Zeroizing::new(filled))
    }
}

#[cfg(test)]
mod tests {
    use caisson_policy::{Host, Ports};

    use super::*;

    fn vault(value: &str) -> Vault {
        let source = Source::Variable { name: "KEY".into(), value: Some(value.into()) };
        Vault::new(vec![
            Secret::read("KEY", source, vec![Rule::parse("api.test", Ports::Web).unwrap()]).unwrap(),
        ])
    }

    fn placeholder_of(vault: &Vault) -> String {
        vault.placeholders().next().unwrap().1.to_owned()
    }

    #[test]
    fn a_placeholder_keeps_the_prefix_and_nothing_else_of_the_value() {
        let placeholder = placeholder_of(&vault("sk-ant-api03-made-up-one"));
        assert!(placeholder.starts_with("sk-ant-api03-CaissonPlaceholder"));
        assert_eq!(placeholder, placeholder_of(&vault("sk-ant-api03-made-up-two")));
        assert!(placeholder_of(&vault("own-made-up")).starts_with("CaissonPlaceholder"));
    }

    #[test]
    fn only_a_whole_placeholder_for_the_right_host_is_filled() {
        let vault = vault("made-up-value");
        let held = placeholder_of(&vault);
        let fill = |host, port, header, value: &str| {
            let destination = Destination { host: Host::parse(host).unwrap(), port };
            vault.fill(&destination, header, value.as_bytes()).map(|filled| filled.to_string())
        };
        assert_eq!(
            fill("api.test", 443, "authorization", &format!("token {held}")).unwrap(),
            "token made-up-value"
        );
        assert_eq!(fill("api.test", 443, "x-api-key", &held).unwrap(), "made-up-value");
        assert_eq!(fill("api.test", 443, "x-api-key", &format!("{held}x")), None);
        assert_eq!(fill("api.test", 443, "authorization", &format!("Echo {held}")), None);
        assert_eq!(fill("api.test", 443, "user-agent", &held), None);
        assert_eq!(fill("api.test", 8443, "x-api-key", &held), None);
        assert_eq!(fill("other.test", 443, "x-api-key", &held), None);
    }

    #[test]
    fn debug_output_has_no_value() {
        assert!(!format!("{:?}", vault("made-up-value")).contains("made-up-value"));
    }
}
