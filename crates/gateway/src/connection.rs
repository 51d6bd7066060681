//! One connection from the run, through every stage.

use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::sync::Arc;

use caisson_policy::{Destination, Host};
use rustix::net::sockopt::{ip_original_dst, ipv6_original_dst};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::context::Context;
use crate::http::{self, Transport};
use crate::opening::{self, Opening, Protocol};
use crate::relay;
use crate::upstream::{self, Upstream};

/// Held while bytes from the run may still be on their way out. Nothing is ever sent on it.
pub(crate) type Unsent = tokio::sync::mpsc::Sender<std::convert::Infallible>;

enum Treatment {
    Tunnel,
    Inspect(Transport),
}

pub(crate) async fn serve(context: Arc<Context>, mut client: TcpStream, unsent: Unsent) {
    let Some((upstream, opening, treatment)) = admit(&context, &mut client).await else {
        return relay::abort(&client);
    };
    match treatment {
        Treatment::Tunnel => relay::tunnel(client, upstream.stream, &opening.held_back, unsent).await,
        Treatment::Inspect(Transport::Plain) => {
            http::serve(context, replay(opening.held_back, client), upstream, Transport::Plain).await;
        }
        Treatment::Inspect(Transport::Tls) => {
            terminate(context, replay(opening.held_back, client), upstream).await
        }
    }
}

/// Every check that comes before a byte of the client's is passed on. A refusal has been reported.
async fn admit(context: &Context, client: &mut TcpStream) -> Option<(Upstream, Opening, Treatment)> {
    let asked = original_destination(client).ok()?;
    client.set_nodelay(true).ok()?;
    let destination = Destination { host: context.names.host_at(asked.ip())?, port: asked.port() };
    let verdict = context.settings.network.connect(destination.clone());
    let approved = verdict
        .map_err(|denial| context.report_denial(&destination.host, Some(destination.port), &denial))
        .ok()?;

    // Dialled before the client has spoken, since some servers speak first.
    let mut upstream = upstream::open(context, approved).await?;
    let opening = opening::read(client, &mut upstream.stream, destination.port).await.ok()?;
    let treatment = match &opening.protocol {
        Protocol::Opaque => Treatment::Tunnel,
        Protocol::Http => Treatment::Inspect(Transport::Plain),
        Protocol::Tls { server_name: None } if matches!(destination.host, Host::Name(_)) => {
            context.report_misuse(&destination, "its TLS hello names no server");
            return None;
        }
        Protocol::Tls { server_name } => {
            if let Some(claimed) = server_name {
                context.check_claim(&destination, "its TLS hello", claimed).ok()?;
            }
            let has_secret = context.settings.vault.has_secret_for(&destination);
            if has_secret { Treatment::Inspect(Transport::Tls) } else { Treatment::Tunnel }
        }
        Protocol::Unacceptable(reason) => {
            context.report_misuse(&destination, reason);
            return None;
        }
    };
    Some((upstream, opening, treatment))
}

async fn terminate(context: Arc<Context>, client: impl http::Stream, upstream: Upstream) {
    let destination = upstream.target.destination();
    let Some(authority) = &context.settings.authority else { return };
    let config = match authority.server_config(&destination.host) {
        Ok(config) => config,
        Err(error) => return context.report_unreachable(destination, error),
    };
    match TlsAcceptor::from(config).accept(client).await {
        Ok(client) => http::serve(context, client, upstream, Transport::Tls).await,
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            let reason =
                format!("the client must accept HTTP/1.1 and the authorities in $SSL_CERT_FILE ({error})");
            context.report_unreachable(destination, reason);
        }
        Err(_) => {}
    }
}

/// Where the client connected, before nftables brought it here.
fn original_destination(client: &TcpStream) -> io::Result<SocketAddr> {
    Ok(if client.local_addr()?.is_ipv4() {
        ip_original_dst(client)?.into()
    } else {
        ipv6_original_dst(client)?.into()
    })
}

/// The client's stream, from its start.
fn replay(already_read: Vec<u8>, client: TcpStream) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let (reader, writer) = client.into_split();
    tokio::io::join(Cursor::new(already_read).chain(reader), writer)
}
