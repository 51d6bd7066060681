//! Host rules: `HOST[:PORT]`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::host::parse_address;
use crate::{AddressClass, Destination, Host, Name, NameError};

pub(crate) const WEB_PORTS: [u16; 2] = [443, 80];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub host: HostPattern,
    pub ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostPattern {
    /// `*`: every name and every public address.
    Any,
    /// `*.x`: every name below `x`, and not `x`.
    Below(Name),
    Exact(Host),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ports {
    /// 443 and 80.
    Web,
    Any,
    One(u16),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the port must be a number from 1 to 65535, or *")]
    Port,
    #[error("`*` stands alone or as the whole first label")]
    Wildcard,
    #[error("this version has no rules about methods")]
    SeveralWords,
    #[error("a rule names one host")]
    SeveralHosts,
    #[error("this version has no rules about paths or address ranges")]
    Path,
    #[error("only http:// and https:// addresses can be pasted as rules")]
    Scheme,
    #[error("a rule cannot carry a user name or password")]
    UserInfo,
    #[error("inside a run, localhost is the run itself")]
    Localhost,
}

impl RuleError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Wildcard => "write *.example.com for every name below example.com",
            Self::SeveralWords | Self::Path => "name one whole host in each rule, such as api.example.com",
            Self::SeveralHosts => "give each host a flag or a list entry of its own",
            Self::Localhost => "to reach a server on this machine, write 127.0.0.1 in place of localhost",
            _ => "a rule is HOST[:PORT], such as docs.example.com, *.example.com or db.example.com:5432",
        }
    }
}

impl Rule {
    /// Parses a rule. One that names no port gets `default_ports`.
    pub fn parse(text: &str, default_ports: Ports) -> Result<Self, RuleError> {
        let authority = authority(text.trim())?;
        let (host, ports) = match authority.rsplit_once(':') {
            _ if authority.parse::<Ipv6Addr>().is_ok() => (format!("[{authority}]"), default_ports),
            Some((host, port)) if !authority.ends_with(']') => (host.to_owned(), Ports::parse(port)?),
            _ => (authority.to_owned(), default_ports),
        };
        Ok(Self { host: HostPattern::parse(&host)?, ports })
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        self.host.matches(&destination.host) && self.ports.contains(destination.port)
    }

    /// Whether everything that `other` matches, this matches too.
    pub fn covers(&self, other: &Self) -> bool {
        self.host.covers(&other.host) && self.ports.covers(other.ports)
    }

    /// What matches both, if anything does.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let pairs = [(self, other), (other, self)];
        let (_, narrower_host) = pairs.into_iter().find(|(a, b)| a.host.covers(&b.host))?;
        let (_, narrower_ports) = pairs.into_iter().find(|(a, b)| a.ports.covers(b.ports))?;
        Some(Self { host: narrower_host.host.clone(), ports: narrower_ports.ports })
    }

    /// The shortest rule that allows `destination`.
    pub fn for_destination(destination: &Destination) -> Self {
        let ports =
            if Ports::Web.contains(destination.port) { Ports::Web } else { Ports::One(destination.port) };
        Self { host: HostPattern::Exact(destination.host.clone()), ports }
    }
}

/// Takes off what a pasted URL has around its host and port.
fn authority(text: &str) -> Result<&str, RuleError> {
    let rest = match text.split_once("://") {
        _ if text.contains('@') => return Err(RuleError::UserInfo),
        _ if text.split(',').filter(|part| part.contains('.')).count() > 1 => {
            return Err(RuleError::SeveralHosts);
        }
        _ if text.contains(char::is_whitespace) => return Err(RuleError::SeveralWords),
        Some((scheme, rest)) if ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
            rest
        }
        Some(_) => return Err(RuleError::Scheme),
        None => text,
    };
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    if rest.contains(['/', '?', '#']) { Err(RuleError::Path) } else { Ok(rest) }
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, RuleError> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Some(address) = parse_address(text) {
            return Ok(Self::Exact(Host::Address(address)));
        }
        let below = text.strip_prefix("*.");
        let name = below.unwrap_or(text);
        if name.contains('*') || (name.len() > 1 && name.starts_with('.')) {
            return Err(RuleError::Wildcard);
        }
        let name = Name::parse_typed(name)?;
        if name.is_localhost() {
            return Err(RuleError::Localhost);
        }
        Ok(if below.is_some() { Self::Below(name) } else { Self::Exact(Host::Name(name)) })
    }

    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, Host::Name(_)) => true,
            (Self::Any, Host::Address(address)) => AddressClass::of(*address) == AddressClass::Public,
            (Self::Below(parent), Host::Name(name)) => name.is_below(parent),
            (Self::Below(_), Host::Address(_)) => false,
            (Self::Exact(exact), host) => exact == host,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Exact(host)) => self.matches(host),
            (Self::Any, _) => true,
            (Self::Below(parent), Self::Below(name)) => name == parent || name.is_below(parent),
            _ => false,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Exact(Host::Address(address)) => Some(*address),
            _ => None,
        }
    }
}

impl Ports {
    fn parse(text: &str) -> Result<Self, RuleError> {
        match text.parse() {
            _ if text == "*" => Ok(Self::Any),
            Ok(port) if port != 0 && !text.starts_with('+') => Ok(Self::One(port)),
            _ => Err(RuleError::Port),
        }
    }

    pub fn contains(self, port: u16) -> bool {
        match self {
            Self::Web => WEB_PORTS.contains(&port),
            Self::Any => true,
            Self::One(only) => only == port,
        }
    }

    fn covers(self, other: Self) -> bool {
        match other {
            Self::One(port) => self.contains(port),
            _ => self == other || self == Self::Any,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Exact(host) => host.fmt(f),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            Ports::Web => self.host.fmt(f),
            Ports::Any => write!(f, "{}:*", self.host),
            Ports::One(port) => write!(f, "{}:{port}", self.host),
        }
    }
}
