//! The upstream half of an inspected connection, and the only place where a secret is filled in.

use std::io;

use caisson_policy::Destination;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Stream, Transport};
use crate::context::Context;
use crate::tls;
use crate::upstream::{Target, Upstream};

#[derive(Debug)]
pub(super) struct Sender {
    target: Target,
    transport: Transport,
    /// Dialled before the protocol was known, and used for the first request.
    dialled: Option<TcpStream>,
    connection: Option<Connection>,
}

#[derive(Debug)]
pub(super) enum Connection {
    Plain(SendRequest<Incoming>),
    /// The server has proved that it is the destination.
    Verified(SendRequest<Incoming>),
}

impl Sender {
    pub(super) fn new(upstream: Upstream, transport: Transport) -> Self {
        Self { target: upstream.target, transport, dialled: Some(upstream.stream), connection: None }
    }

    pub(super) fn destination(&self) -> &Destination {
        self.target.destination()
    }

    /// A connection that can take a request: the last one, unless the server has closed it.
    pub(super) async fn ready(&mut self, context: &Context) -> io::Result<&mut Connection> {
        if let Some(mut connection) = self.connection.take()
            && connection.requests().ready().await.is_ok()
        {
            return Ok(self.connection.insert(connection));
        }
        let stream = match self.dialled.take() {
            Some(stream) => stream,
            None => self.target.redial().await?,
        };
        let connection = match self.transport {
            Transport::Plain => Connection::Plain(handshake(stream).await?),
            Transport::Tls => {
                let name = ServerName::try_from(tls::bare_name(&self.destination().host))
                    .map_err(io::Error::other)?;
                let connector = TlsConnector::from(context.upstream_tls().map_err(io::Error::other)?);
                Connection::Verified(
                    handshake(connector.connect(name, stream).await.map_err(tls::explain)?).await?,
                )
            }
        };
        Ok(self.connection.insert(connection))
    }
}

impl Connection {
    pub(super) async fn send(
        &mut self,
        context: &Context,
        destination: &Destination,
        mut request: Request<Incoming>,
    ) -> hyper::Result<Response<Incoming>> {
        // The answer to TRACE is the request itself.
        if matches!(self, Self::Verified(_))
            && !request.method().as_str().eq_ignore_ascii_case(Method::TRACE.as_str())
        {
            for (name, value) in request.headers_mut() {
                let filled = context.settings.vault.fill(destination, name.as_str(), value.as_bytes());
                if let Some(real) = filled.and_then(|filled| HeaderValue::from_str(&filled).ok()) {
                    *value = real;
                    value.set_sensitive(true);
                }
            }
        }
        self.requests().send_request(request).await
    }

    fn requests(&mut self) -> &mut SendRequest<Incoming> {
        let (Self::Plain(requests) | Self::Verified(requests)) = self;
        requests
    }
}

async fn handshake(stream: impl Stream) -> io::Result<SendRequest<Incoming>> {
    let handshake = Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream));
    let (requests, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(requests)
}
