//! A throwaway authority, and a server's certificate from it, for mock hosts.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Returns the authority as PEM.
#[expect(deprecated, reason = "ring is the one provider in this build")]
pub fn certify(names: &[&str]) -> Result<(String, Arc<ServerConfig>), Failure> {
    let (mut own, mut leaf) = (
        CertificateParams::default(),
        CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string())))?,
    );
    own.distinguished_name.push(DnType::CommonName, "Mock authority");
    (own.is_ca, own.key_usages, leaf.use_authority_key_identifier_extension) =
        (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign], true);
    let (authority, key) = (CertifiedIssuer::self_signed(own, KeyPair::generate()?)?, KeyPair::generate()?);
    let chain = vec![leaf.signed_by(&key, &authority)?.into()];
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    Ok((authority.pem(), config.into()))
}
