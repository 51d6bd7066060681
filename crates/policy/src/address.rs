//! Which addresses are public.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressClass {
    Public,
    Loopback,
    Private,
    /// Link-local addresses, and the other addresses at which clouds serve instance credentials.
    LinkLocal,
    /// Unspecified, multicast, reserved, and IPv6 forms that wrap an IPv4 address.
    Special,
}

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix))
}

const fn v6(first: u16, second: u16, last: u16, prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, last), prefix))
}

/// The first match counts.
pub(crate) const NOT_PUBLIC: [(IpNet, AddressClass); 22] = [
    (v4(127, 0, 0, 0, 8), AddressClass::Loopback),
    (v4(169, 254, 0, 0, 16), AddressClass::LinkLocal),
    (v4(100, 100, 100, 200, 32), AddressClass::LinkLocal), // Alibaba Cloud's metadata service
    (v4(168, 63, 129, 16, 32), AddressClass::LinkLocal),   // Azure's platform address
    (v4(10, 0, 0, 0, 8), AddressClass::Private),
    (v4(100, 64, 0, 0, 10), AddressClass::Private),
    (v4(172, 16, 0, 0, 12), AddressClass::Private),
    (v4(192, 168, 0, 0, 16), AddressClass::Private),
    (v4(198, 18, 0, 0, 15), AddressClass::Private),
    (v4(0, 0, 0, 0, 8), AddressClass::Special),
    (v4(192, 0, 0, 0, 24), AddressClass::Special),
    (v4(224, 0, 0, 0, 3), AddressClass::Special),
    (v6(0, 0, 1, 128), AddressClass::Loopback),
    (v6(0xfe80, 0, 0, 10), AddressClass::LinkLocal),
    (v6(0xfd00, 0xec2, 0, 32), AddressClass::LinkLocal), // AWS's instance services
    (v6(0xfd20, 0xce, 0x254, 128), AddressClass::LinkLocal), // Google Cloud's metadata service
    (v6(0xfc00, 0, 0, 7), AddressClass::Private),
    (v6(0x2001, 0, 0, 32), AddressClass::Special), // Teredo
    (v6(0x2002, 0, 0, 16), AddressClass::Special), // 6to4
    // Everything outside 2000::/3.
    (v6(0, 0, 0, 3), AddressClass::Special),
    (v6(0x4000, 0, 0, 2), AddressClass::Special),
    (v6(0x8000, 0, 0, 1), AddressClass::Special),
];

const NAT64: IpNet = v6(0x64, 0xff9b, 0, 96);

impl AddressClass {
    pub fn of(address: IpAddr) -> Self {
        let address = behind_nat64(address);
        NOT_PUBLIC
            .iter()
            .find(|(range, _)| range.contains(&address))
            .map_or(Self::Public, |&(_, class)| class)
    }
}

/// On an IPv6-only network, names resolve to a translator's prefix with the real address at its end.
pub(crate) fn behind_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(wrapped) if NAT64.contains(&address) => {
            Ipv4Addr::from_bits(wrapped.to_bits() as u32).into()
        }
        other => other,
    }
}

impl fmt::Display for AddressClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "public",
            Self::Loopback => "loopback",
            Self::Private => "private",
            Self::LinkLocal => "link-local or metadata",
            Self::Special => "reserved",
        })
    }
}
