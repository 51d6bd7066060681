//! What every stage shares.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use caisson_journal::Event;
use caisson_policy::{Denial, Destination, Host, Network};
use caisson_secrets::Vault;
use ipnet::Ipv4Net;
use rustls::ClientConfig;

use crate::names::Names;
use crate::{Authority, tls};

/// Called for each denial and failure, before the run hears of it.
pub type Reporter = Arc<dyn Fn(Event) + Send + Sync>;

pub struct Settings {
    pub network: Network,
    pub vault: Vault,
    /// Needed when the vault has a secret.
    pub authority: Option<Authority>,
    /// The authorities that are trusted upstream: a PEM file, and more as PEM text.
    pub system_roots: Option<PathBuf>,
    pub extra_roots: String,
    /// The addresses to give to names.
    pub synthetic: Ipv4Net,
    pub report: Reporter,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub settings: Settings,
    pub names: Names,
    upstream_tls: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Context {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { names: Names::new(settings.synthetic), settings, upstream_tls: OnceLock::new() }
    }

    /// The roots are read on first use, which most runs never reach.
    pub(crate) fn upstream_tls(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let Settings { system_roots, extra_roots, .. } = &self.settings;
        self.upstream_tls
            .get_or_init(|| tls::client_config(system_roots.as_deref(), extra_roots).map(Arc::new))
            .clone()
    }

    pub(crate) fn report_denial(&self, host: &Host, port: Option<u16>, denial: &Denial) {
        (self.settings.report)(Event::denied(host.to_string(), port, denial.to_string(), denial.flag()));
    }

    /// Reports traffic to an allowed destination that breaks a rule which no flag lifts.
    pub(crate) fn report_misuse(&self, destination: &Destination, reason: impl fmt::Display) {
        (self.settings.report)(Event::denied(
            destination.host.to_string(),
            Some(destination.port),
            reason.to_string(),
            None,
        ));
    }

    pub(crate) fn report_unreachable(&self, destination: &Destination, reason: impl fmt::Display) {
        (self.settings.report)(Event::unreachable(
            destination.host.to_string(),
            destination.port,
            reason.to_string(),
        ));
    }

    /// Checks the name that a client asks a server for, in TLS or HTTP, against where it connected.
    /// One address often serves many names, and only the one that was judged may be reached.
    pub(crate) fn check_claim(
        &self,
        destination: &Destination,
        field: &str,
        claimed: &str,
    ) -> Result<(), String> {
        let accepted = match (Host::parse(claimed), &destination.host) {
            (Ok(host), judged) if host == *judged => true,
            (Ok(Host::Name(name)), Host::Address(address)) if name.is_localhost() => address.is_loopback(),
            (Ok(host @ Host::Name(_)), Host::Address(_)) => {
                let port = destination.port;
                return self
                    .settings
                    .network
                    .connect(Destination { host: host.clone(), port })
                    .map(drop)
                    .map_err(|denial| {
                        self.report_denial(&host, Some(port), &denial);
                        format!("{host}: {denial}")
                    });
            }
            _ => false,
        };
        if accepted {
            return Ok(());
        }
        let reason = format!("{field} names another host, {:.255}", claimed.escape_default().to_string());
        self.report_misuse(destination, &reason);
        Err(reason)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("network", &self.network).finish_non_exhaustive()
    }
}
