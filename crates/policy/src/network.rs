//! Network decisions. Each passed check yields the value that the next stage needs, so nothing can
//! be dialled that was not judged.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::address::behind_nat64;
use crate::rule::WEB_PORTS;
use crate::{
    AddressClass, CEILING_FILE, Destination, Host, HostPattern, Key, Layer, Name, Ports, Rule, Ruled,
};

#[derive(Debug, Clone)]
pub struct Network {
    pub(crate) allow: Vec<Rule>,
    pub(crate) deny: Vec<Ruled<Rule>>,
    private: Vec<Rule>,
    resolve: BTreeMap<Name, IpAddr>,
    ceiling: Option<Vec<Rule>>,
}

/// A destination that the policy allows.
#[derive(Debug, Clone)]
pub struct Approved(Destination);

/// An address that may be dialled for an [`Approved`] destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialable(SocketAddr);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    /// No rule allows it. This one would.
    NotAllowed(Rule),
    Denied(Box<Ruled<Rule>>),
    AboveCeiling,
    /// The name is allowed, and the address that it resolved to is not.
    NotPublic {
        name: Name,
        address: SocketAddr,
    },
}

impl Network {
    pub(crate) fn new(rules: &Layer, ceiling: Option<&Layer>) -> Self {
        let values = |rules: &[Ruled<Rule>]| rules.iter().map(|rule| rule.value.clone()).collect();
        Self {
            allow: values(&rules.allow),
            deny: rules.deny.clone(),
            private: values(&rules.private),
            resolve: rules.resolve.iter().map(|(name, pin)| (name.clone(), pin.value)).collect(),
            ceiling: ceiling
                .filter(|layer| layer.stated.contains(&Key::Allow))
                .map(|layer| values(&layer.allow)),
        }
    }

    /// A name gets an answer if it can be reached on some port.
    pub fn lookup(&self, name: &Name) -> Result<(), Denial> {
        let host = Host::Name(name.clone());
        let denials = self.deny.iter().filter(|rule| rule.value.host.matches(&host));
        let denied: HashSet<Ports> = denials.map(|rule| rule.value.ports).collect();
        let is_open = |port: u16| {
            !denied.contains(&Ports::One(port))
                && (!denied.contains(&Ports::Web) || !Ports::Web.contains(port))
        };
        let has_open_port = |rule: Rule| match rule.ports {
            Ports::Web => WEB_PORTS.into_iter().any(is_open),
            Ports::One(port) => is_open(port),
            Ports::Any => (1..=u16::MAX).any(is_open),
        };
        let allowances = self
            .allow
            .iter()
            .filter(|rule| rule.host.matches(&host))
            .flat_map(|rule| self.within_ceiling(rule));
        if !denied.contains(&Ports::Any)
            && allowances.filter(|rule| rule.host.matches(&host)).any(has_open_port)
        {
            return Ok(());
        }
        self.connect(Destination { host, port: WEB_PORTS[0] }).map(drop)
    }

    pub fn connect(&self, destination: Destination) -> Result<Approved, Denial> {
        self.check_denials(&destination)?;
        let listed = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(&destination));
        if self.ceiling.as_deref().is_some_and(|ceiling| !listed(ceiling)) {
            Err(Denial::AboveCeiling)
        } else if listed(&self.allow) {
            Ok(Approved(destination))
        } else {
            Err(Denial::NotAllowed(Rule::for_destination(&destination)))
        }
    }

    /// The address that `resolve` gives a name, which then needs no lookup.
    pub fn pinned(&self, name: &Name) -> Option<IpAddr> {
        self.resolve.get(name).copied()
    }

    /// Judges an address that was found for `approved`.
    pub fn dial(&self, approved: &Approved, address: IpAddr) -> Result<Dialable, Denial> {
        let Destination { host, port } = &approved.0;
        let by_address = |address: IpAddr| Destination { host: Host::Address(address), port: *port };
        let target = SocketAddr::new(address, *port);
        self.check_denials(&by_address(behind_nat64(address.to_canonical())))?;
        self.check_denials(&by_address(address))?;
        let Host::Name(name) = host else {
            return self.connect(by_address(address)).map(|_| Dialable(target));
        };
        let permitted = match AddressClass::of(address) {
            AddressClass::Public => true,
            _ if self.pinned(name) == Some(address) || self.connect(by_address(address)).is_ok() => true,
            AddressClass::Private | AddressClass::Loopback => {
                self.private.iter().any(|rule| rule.matches(&approved.0))
            }
            AddressClass::LinkLocal | AddressClass::Special => false,
        };
        if permitted {
            Ok(Dialable(target))
        } else {
            Err(Denial::NotPublic { name: name.clone(), address: target })
        }
    }

    fn check_denials(&self, destination: &Destination) -> Result<(), Denial> {
        // In a denial `*` is everything, private addresses too.
        let denies = |rule: &Rule| {
            rule.matches(destination)
                || (rule.host == HostPattern::Any && rule.ports.contains(destination.port))
        };
        self.deny
            .iter()
            .find(|rule| denies(&rule.value))
            .map_or(Ok(()), |rule| Err(Denial::Denied(Box::new(rule.clone()))))
    }

    /// The parts of `rule` that the ceiling leaves.
    pub(crate) fn within_ceiling(&self, rule: &Rule) -> Vec<Rule> {
        match &self.ceiling {
            Some(bounds) => bounds.iter().filter_map(|bound| rule.intersection(bound)).collect(),
            None => vec![rule.clone()],
        }
    }
}

impl Approved {
    pub fn destination(&self) -> &Destination {
        &self.0
    }
}

impl Dialable {
    pub fn address(self) -> SocketAddr {
        self.0
    }
}

impl Denial {
    /// The flag that would allow it, quoted for a shell. No flag lifts a `deny` or the ceiling.
    pub fn flag(&self) -> Option<String> {
        let allow = |rule: String| {
            if rule.contains('[') { format!("--allow '{rule}'") } else { format!("--allow {rule}") }
        };
        match self {
            Self::NotAllowed(rule) => Some(allow(rule.to_string())),
            Self::NotPublic { name, address } => match AddressClass::of(address.ip()) {
                AddressClass::Private | AddressClass::Loopback => Some(format!("--private {name}")),
                AddressClass::LinkLocal => Some(allow(address.to_string())),
                _ => None,
            },
            Self::Denied(_) | Self::AboveCeiling => None,
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAllowed(_) => f.write_str("no rule allows it"),
            Self::Denied(rule) => write!(f, "`deny` has {} ({})", rule.value, rule.origin),
            Self::AboveCeiling => write!(f, "it is outside the ceiling in {CEILING_FILE}"),
            Self::NotPublic { address, .. } => match AddressClass::of(address.ip()) {
                class @ (AddressClass::Private | AddressClass::Loopback) => {
                    write!(
                        f,
                        "it resolves to the {class} address {}, and `private` does not list it",
                        address.ip()
                    )
                }
                class => write!(f, "it resolves to the {class} address {}", address.ip()),
            },
        }
    }
}
