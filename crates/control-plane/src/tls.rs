//! TLS over TCP: for the API, its client, the database and identity providers.

use std::path::Path;

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use stockade_protocol::quic::crypto_provider;

use crate::error::{Context, Error, Result};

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

pub(crate) fn client(roots: RootCertStore) -> Result<ClientConfig> {
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .context(SETTING_UP)?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

/// An HTTP client for `url` that follows no redirect, and speaks plain HTTP to loopback only.
pub(crate) fn http_client(url: &reqwest::Url, ca: Option<&Path>) -> Result<reqwest::Client> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost"
        || host
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let mut roots = RootCertStore::empty();
    match (url.scheme(), ca) {
        ("https", Some(ca)) => drop(roots.add_parsable_certificates(read_certificates(ca)?)),
        ("https", None) => roots = system_roots(),
        ("http", _) if loopback => {}
        _ => {
            return Err(
                Error::invalid(format_args!("{url} is not an https:// address"))
                    .hint("plain http:// is for loopback only"),
            );
        }
    }
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(client(roots)?)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(std::time::Duration::from_secs(10));
    let builder = if loopback {
        builder.no_proxy()
    } else {
        builder
    };
    builder.build().context(SETTING_UP)
}

/// The host's CAs, or those in `SSL_CERT_FILE`.
pub(crate) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

pub(crate) fn read_identity(certificate: &Path, key: &Path) -> Result<Identity> {
    let reading = format!("cannot read a private key from {}", key.display());
    Ok((
        read_certificates(certificate)?,
        PrivateKeyDer::from_pem_file(key).context(reading)?,
    ))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
    match chain.context(format_args!("cannot read {}", path.display()))? {
        chain if chain.is_empty() => Err(Error::invalid(format_args!(
            "{} holds no PEM certificate",
            path.display()
        ))),
        chain => Ok(chain),
    }
}
