//! The address of a registry or an API.

use std::net::ToSocketAddrs;

use caisson_policy::{AddressClass, Host};
use caisson_secrets::settings;

#[derive(Debug, Clone)]
pub(super) struct Address {
    /// Without its user, its password and its query.
    pub url: String,
    pub host: Host,
    pub port: u16,
    /// Where it has a password too.
    pub user: Option<String>,
}

impl Address {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().trim_start_matches("sparse+").split_once("://")?;
        let usual_port = [("https", 443), ("http", 80)].into_iter().find(|it| it.0 == scheme)?.1;
        let (authority, path) = settings::authority_and_path(rest);
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)?),
            None => (authority, usual_port),
        };
        let user = settings::user_in(text).filter(|it| !it.1.is_empty()).map(|it| it.0.to_owned());
        Some(Self { url: format!("{scheme}://{authority}{path}"), host: Host::parse(host).ok()?, port, user })
    }

    pub(super) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub(super) fn rule_to_read(&self) -> String {
        format!("GET,HEAD {}", self.authority())
    }

    pub(super) fn is_local(&self) -> bool {
        match &self.host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => address.is_loopback(),
        }
    }

    /// Whether it is a name for a private address, as a company's mirror often is. This looks it up.
    pub(super) fn is_private(&self) -> bool {
        let is_private =
            |address: std::net::SocketAddr| AddressClass::of(address.ip()) == AddressClass::Private;
        matches!(self.host, Host::Name(_))
            && self.authority().to_socket_addrs().is_ok_and(|mut all| all.any(is_private))
    }
}
