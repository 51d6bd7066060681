//! Resolving and dialling. Only an approved destination gets this far.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use caisson_policy::{Approved, Destination, Dialable, Host, Name};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::context::Context;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The head start that each of a name's addresses has over the next.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

#[derive(Debug)]
pub(crate) struct Upstream {
    pub target: Target,
    pub stream: TcpStream,
}

/// A destination, with the one address at which this connection reaches it.
#[derive(Debug)]
pub(crate) struct Target {
    approved: Approved,
    address: Dialable,
}

/// A denial or failure has been reported when this returns `None`.
pub(crate) async fn open(context: &Context, approved: Approved) -> Option<Upstream> {
    let (network, destination) = (&context.settings.network, approved.destination());
    let found = match &destination.host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => match network.pinned(name) {
            Some(address) => vec![address],
            None => resolve(name.clone())
                .await
                .map_err(|error| context.report_unreachable(destination, error))
                .ok()?,
        },
    };
    let verdicts: Vec<_> = found.into_iter().map(|address| network.dial(&approved, address)).collect();
    let permitted: Vec<Dialable> = verdicts.iter().flatten().copied().take(MAX_ADDRESSES).collect();
    if let (true, Some(Err(denial))) = (permitted.is_empty(), verdicts.first()) {
        context.report_denial(&destination.host, Some(destination.port), denial);
        return None;
    }
    let (address, stream) =
        dial_any(permitted).await.map_err(|error| context.report_unreachable(destination, error)).ok()?;
    Some(Upstream { target: Target { approved, address }, stream })
}

impl Target {
    pub(crate) fn destination(&self) -> &Destination {
        self.approved.destination()
    }

    /// Dials the same address again, with no new lookup.
    pub(crate) async fn redial(&self) -> io::Result<TcpStream> {
        dial(self.address).await
    }
}

/// Asks for the absolute name, so that no search domain turns it into one that nobody judged. The
/// C library does not match that form in the hosts file, which is therefore read here.
async fn resolve(name: Name) -> io::Result<Vec<IpAddr>> {
    let lookup = move || {
        let listed =
            in_hosts_file(&String::from_utf8_lossy(&std::fs::read("/etc/hosts").unwrap_or_default()), &name);
        if !listed.is_empty() {
            return Ok(listed);
        }
        let found = std::net::ToSocketAddrs::to_socket_addrs(&(format!("{name}."), 0))?;
        Ok(found.map(|address| address.ip()).collect())
    };
    tokio::task::spawn_blocking(lookup).await?
}

fn in_hosts_file(hosts: &str, name: &Name) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?;
        words.find(|word| word.trim_end_matches('.').eq_ignore_ascii_case(name.as_str()))?;
        address.parse().ok()
    };
    hosts.lines().filter_map(address).collect()
}

async fn dial_any(addresses: Vec<Dialable>) -> io::Result<(Dialable, TcpStream)> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(async move { dial(address).await.map(|stream| (address, stream)) });
        }
        match tokio::time::timeout(STAGGER, attempts.join_next()).await {
            Ok(Some(outcome)) => match outcome? {
                Ok(connected) => return Ok(connected),
                Err(error) => failure = error,
            },
            Ok(None) => return Err(failure),
            Err(_still_trying) => {}
        }
    }
}

async fn dial(address: Dialable) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address.address())).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
