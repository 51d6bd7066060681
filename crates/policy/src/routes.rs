//! The decision about bare addresses as a table, so that a kernel can refuse them at `connect()`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::address::NOT_PUBLIC;
use crate::{Destination, Host, Network};

/// One row. The first row that matches counts, and what no row matches is not allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddressRoute {
    pub addresses: IpNet,
    /// `None` is every port.
    pub port: Option<u16>,
    pub allowed: bool,
}

impl Network {
    pub fn address_routes(&self) -> Vec<AddressRoute> {
        let named: BTreeSet<IpAddr> = self.rules().filter_map(|rule| rule.host.address()).collect();
        let mut routes: Vec<_> =
            named.iter().flat_map(|&address| self.routes_for(address.into(), address)).collect();

        // Any public address that no rule names stands for all of them.
        let first_v4 = Ipv4Addr::new(1, 0, 0, 0).to_bits();
        let first_v6 = Ipv6Addr::new(0x2600, 0, 0, 0, 0, 0, 0, 0).to_bits();
        let unnamed = |address: &IpAddr| !named.contains(address);
        let families = [
            (
                IpNet::V4(Ipv4Net::default()),
                (first_v4..).map(|n| Ipv4Addr::from_bits(n).into()).find(unnamed),
            ),
            (
                IpNet::V6(Ipv6Net::default()),
                (first_v6..).map(|n| Ipv6Addr::from_bits(n).into()).find(unnamed),
            ),
        ];
        for (everything, sample) in families {
            let public = sample.map(|sample| self.routes_for(everything, sample)).unwrap_or_default();
            if public.iter().any(|route| route.allowed) {
                let not_public =
                    NOT_PUBLIC.iter().map(|(range, _)| *range).filter(|range| everything.contains(range));
                routes.extend(not_public.map(|addresses| AddressRoute {
                    addresses,
                    port: None,
                    allowed: false,
                }));
                routes.extend(public);
            }
        }
        routes
    }

    fn routes_for(&self, addresses: IpNet, sample: IpAddr) -> Vec<AddressRoute> {
        let host = Host::Address(sample);
        let allowed = |port| self.connect(Destination { host: host.clone(), port }).is_ok();
        let (named, other) = self.telling_ports(&host);
        let otherwise = other.is_some_and(allowed);
        let exceptions = named.into_iter().filter(|port| allowed(*port) != otherwise);
        exceptions
            .map(|port| AddressRoute { addresses, port: Some(port), allowed: !otherwise })
            .chain([AddressRoute { addresses, port: None, allowed: otherwise }])
            .collect()
    }
}
