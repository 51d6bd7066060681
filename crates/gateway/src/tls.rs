//! Every rustls configuration, with the one crypto provider.

use std::io;
use std::path::Path;
use std::sync::Arc;

use caisson_policy::Host;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};

const HTTP_1_1: &[u8] = b"http/1.1";

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc's first key costs several launches"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn client_config(
    system_roots: Option<&Path>,
    extra_roots: &str,
) -> Result<ClientConfig, rustls::Error> {
    let mut store = RootCertStore::empty();
    // A root that cannot be read or parsed is one less to trust.
    let system = system_roots.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    for pem in [&system, extra_roots.as_bytes()] {
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(store).with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1_1.to_vec()];
    Ok(config)
}

pub(crate) fn server_config(
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![HTTP_1_1.to_vec(), b"http/1.0".to_vec()];
    Ok(config)
}

/// Adds the remedy to a server certificate's rejection.
pub(crate) fn explain(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "if you trust its authority, list that in `extra_roots`"
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(_))) => {
            "a secret's host needs a certificate that is not itself an authority's, as a self-signed one often is"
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
