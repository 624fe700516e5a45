//! TLS for outgoing connections: to the API and, from the server, to its database and identity
//! providers.

use std::path::Path;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use stockade_protocol::quic::crypto_provider;

use crate::error::{Context, Error, Result};

const SETTING_UP: &str = "cannot set up TLS";

/// Settings that trust only `roots`.
pub fn client(roots: RootCertStore) -> Result<ClientConfig> {
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .context(SETTING_UP)?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

fn is_loopback(url: &reqwest::Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Refuses any address but an `https` one, or an `http` one on loopback.
pub fn check_scheme(url: &reqwest::Url) -> Result<()> {
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_loopback(url) => Ok(()),
        _ => Err(
            Error::invalid(format_args!("{url} is not an https:// address"))
                .hint("plain http:// is for loopback only"),
        ),
    }
}

/// An HTTP client for `url` that follows no redirect, and speaks plain HTTP to loopback only.
pub fn http_client(url: &reqwest::Url, ca: Option<&Path>) -> Result<reqwest::Client> {
    check_scheme(url)?;
    let loopback = is_loopback(url);
    let mut roots = RootCertStore::empty();
    match (url.scheme(), ca) {
        ("https", Some(ca)) => drop(roots.add_parsable_certificates(read_certificates(ca)?)),
        ("https", None) => roots = system_roots(),
        _ => {}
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
pub fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// The certificates in a PEM file. There is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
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
