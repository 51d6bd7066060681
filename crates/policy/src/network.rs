//! Network decisions. Each passed check yields the value that the next stage needs, so nothing can
//! be dialled that was not judged.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::address::behind_nat64;
use crate::rule::WEB_PORTS;
use crate::{
    AddressClass, CEILING_FILE, Destination, Host, HostPattern, Key, Layer, Name, Ports, Rule, Ruled,
};

#[derive(Debug, Clone)]
pub struct Network {
    allow: Vec<Rule>,
    deny: Vec<Ruled<Rule>>,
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
        let judge = |port| self.connect(Destination { host: host.clone(), port }).map(drop);
        let (named, other) = self.telling_ports(&host);
        if named.into_iter().chain(other).any(|port| judge(port).is_ok()) {
            Ok(())
        } else {
            judge(WEB_PORTS[0])
        }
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

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.allow.iter().chain(self.deny.iter().map(|rule| &rule.value)).chain(self.ceiling.iter().flatten())
    }

    /// The ports that rules single out for `host`, and one that stands for all the others.
    pub(crate) fn telling_ports(&self, host: &Host) -> (BTreeSet<u16>, Option<u16>) {
        let mut named = BTreeSet::new();
        for rule in self.rules().filter(|rule| rule.host == HostPattern::Any || rule.host.matches(host)) {
            match rule.ports {
                Ports::Web => named.extend(WEB_PORTS),
                Ports::One(port) => named.extend([port]),
                Ports::Any => {}
            }
        }
        let other = (1..=u16::MAX).find(|port| !named.contains(port));
        (named, other)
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
