//! Every rustls configuration, with the one crypto provider.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use caisson_policy::{Destination, Host};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::context::Context;
use crate::head::HEAD_TIMEOUT;
use crate::locked;
use crate::read_ahead::{self, ReadAhead};
use crate::relay::Stream;

pub(crate) const HTTP_1_1: &[u8] = b"http/1.1";
pub(crate) const HTTP_2: &[u8] = b"h2";

/// Checks servers' certificates.
#[derive(Debug)]
pub(crate) struct Verifier {
    roots: String,
    /// Made on first use, which most runs never reach.
    config: Mutex<Option<Arc<ClientConfig>>>,
}

impl Verifier {
    pub(crate) fn new(roots: String) -> Self {
        Self { roots, config: Mutex::default() }
    }

    /// Returns once the server has proved that it is `host`.
    pub(crate) async fn connect<S: Stream>(
        &self,
        host: &Host,
        server: S,
        protocols: &[&[u8]],
    ) -> io::Result<client::TlsStream<ReadAhead<S>>> {
        let name = ServerName::try_from(bare_name(host)).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.config().map_err(io::Error::other)?);
        let connector = connector.with_alpn(protocols.iter().map(|it| it.to_vec()).collect());
        timeout(HEAD_TIMEOUT, connector.connect(name, ReadAhead::new(server))).await?.map_err(explain)
    }

    fn config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut made = locked(&self.config);
        if let Some(config) = &*made {
            return Ok(Arc::clone(config));
        }
        let mut store = RootCertStore::empty();
        // A root that cannot be parsed is one less to trust.
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(self.roots.as_bytes()).flatten());
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::clone(made.insert(Arc::new(builder.with_root_certificates(store).with_no_client_auth()))))
    }
}

/// Many servers just close when they are done. HTTP's own framing shows whether an answer is whole.
pub(crate) fn forgiving_an_abrupt_end(stream: impl Stream) -> impl Stream {
    struct Forgiving<R>(R);
    impl<R: AsyncRead + Unpin> AsyncRead for Forgiving<R> {
        fn poll_read(
            mut self: Pin<&mut Self>,
            task: &mut task::Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let forgive = |error: io::Error| {
                if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) }
            };
            Pin::new(&mut self.0).poll_read(task, buffer).map(|read| read.or_else(forgive))
        }
    }
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(Forgiving(reader), writer)
}

/// Answers a client as `destination`. A failure that the user can mend is reported.
pub(crate) async fn terminate<S: Stream>(
    context: &Context,
    destination: &Destination,
    client: S,
) -> Option<server::TlsStream<ReadAhead<S>>> {
    let config = context.authority.as_ref()?.server_config(&destination.host);
    let acceptor = TlsAcceptor::from(config.map_err(|error| context.unreachable(destination, error)).ok()?);
    let handshake = acceptor
        .accept_with(ReadAhead::new(client), |session| session.set_buffer_limit(Some(read_ahead::MOST)));
    let explain = |error: io::Error| {
        let why = "it has a secret or a request rule, so its TLS ends at the gateway, and the client did not accept that";
        context.unreachable(
            destination,
            format!("{why} ({error}); have the client trust the authorities in $SSL_CERT_FILE"),
        )
    };
    timeout(HEAD_TIMEOUT, handshake).await.ok()?.map_err(explain).ok()
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc's first key costs several launches"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn server_config(
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    config.alpn_protocols =
        vec![HTTP_2.to_vec(), HTTP_1_1.to_vec(), b"http/1.0".to_vec(), b"postgresql".to_vec()];
    Ok(config)
}

/// Adds the remedy to a server certificate's rejection.
fn explain(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "if you trust its authority, list that in `extra_roots`"
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(_))) => {
            "where TLS ends at the gateway, a host needs a certificate that is not itself an authority's, as a self-signed one often is"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {remedy}"))
}

/// A host as certificates spell it, where an IPv6 address has no brackets.
pub(crate) fn bare_name(host: &Host) -> String {
    match host {
        Host::Name(name) => name.to_string(),
        Host::Address(address) => address.to_string(),
    }
}

/// The certificates in a PEM file, and nothing else of it: such a file may hold a private key too.
/// `None` if there is none, or one is damaged.
pub fn certificates_in(pem: &str) -> Option<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = String::new();
    for rest in pem.split(BEGIN).skip(1) {
        let lines: Vec<&str> = rest.split_once(END)?.0.split_whitespace().collect();
        let certificate = format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"));
        RootCertStore::empty().add(CertificateDer::from_pem_slice(certificate.as_bytes()).ok()?).ok()?;
        certificates += &certificate;
    }
    (!certificates.is_empty()).then_some(certificates)
}
