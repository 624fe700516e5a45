//! TLS over TCP: for the API, the database and identity providers.

use std::path::Path;

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use stockade_client::tls::read_certificates;
pub(crate) use stockade_client::tls::{check_scheme, http_client, system_roots};
use stockade_protocol::quic::crypto_provider;

use crate::error::{Context, Result};

const SETTING_UP: &str = "cannot set up TLS";

/// A certificate chain with its key.
pub(crate) type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub(crate) fn server((chain, key): Identity) -> Result<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
        .context(SETTING_UP)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub(crate) fn read_identity(certificate: &Path, key: &Path) -> Result<Identity> {
    let reading = format!("cannot read a private key from {}", key.display());
    Ok((
        read_certificates(certificate)?,
        PrivateKeyDer::from_pem_file(key).context(reading)?,
    ))
}
