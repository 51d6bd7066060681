//! The certificate authority that lives for one run. Its key is never written anywhere.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use caisson_policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use time::{Duration, OffsetDateTime};

use crate::{Error, tls};

/// A secret for a wildcard can need any number of certificates.
const MAX_CACHED: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    made: OffsetDateTime,
    configs: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn generate(run: &str) -> Result<Self, Error> {
        let made = OffsetDateTime::now_utc();
        let mut params = params(Vec::new(), &format!("Caisson run {run}"), made)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, new_key()?)?,
            made,
            configs: Mutex::default(),
        })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    pub(crate) fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, Error> {
        let mut configs = self.configs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = configs.get(host) {
            return Ok(Arc::clone(config));
        }
        if configs.len() == MAX_CACHED {
            configs.clear();
        }
        let config = Arc::new(self.issue(host)?);
        configs.insert(host.clone(), Arc::clone(&config));
        Ok(config)
    }

    /// With the key identifiers and usages that strict verifiers demand.
    fn issue(&self, host: &Host) -> Result<ServerConfig, Error> {
        let mut params = params(vec![tls::bare_name(host)], "Caisson gateway", self.made)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        Ok(tls::server_config(certificate.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into()))?)
    }
}

/// The default curve, P-384, takes longer than the rest of a launch can hide.
fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(names: Vec<String>, subject: &str, made: OffsetDateTime) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = made.saturating_sub(Duration::days(1));
    params.not_after = made.saturating_add(Duration::days(365));
    Ok(params)
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}
