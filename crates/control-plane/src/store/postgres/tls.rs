//! TLS to the database. Unlike libpq, no mode takes a certificate unchecked.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use stockade_protocol::quic::crypto_provider;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    parameters::{Parameters, reading},
    trust::Trust,
    url::invalid,
};
use crate::{
    error::{Context, Error, Result},
    tls::system_roots,
};

/// `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    pub(super) mode: Mode,
    /// The host's CAs, if they are trusted. They are read when first needed.
    system: Option<OnceLock<RootCertStore>>,
    roots: Option<PathBuf>,
    checks_name: bool,
    revocations: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let mode = parameters.choice("sslmode", &modes)?;
        let (mode, trusts_system, roots) = match parameters.text("sslrootcert").as_deref() {
            Some("system") if mode.is_some_and(|mode| mode != Mode::VerifyFull) => {
                return Err(invalid("`sslrootcert=system` needs `sslmode=verify-full`"));
            }
            Some("system") => (Mode::VerifyFull, true, None),
            Some(file) => (mode.unwrap_or(Mode::Prefer), false, Some(file.into())),
            None => {
                let mode = mode.unwrap_or(Mode::Prefer);
                let usual = parameters.in_home(".postgresql/root.crt");
                (mode, usual.is_none() || mode < Mode::VerifyCa, usual)
            }
        };
        // Anyone can get a certificate from a public CA, so with those the name always counts. A
        // variable may name them too, and must not weaken a URL that version 0.1.0 accepted.
        let may_be_public = trusts_system || (parameters.inherits_roots && mode < Mode::VerifyCa);
        Ok(Self {
            mode,
            checks_name: mode == Mode::VerifyFull || may_be_public,
            system: trusts_system.then(OnceLock::new),
            roots,
            revocations: match trusts_system {
                true => parameters.text("sslcrl").map(PathBuf::from),
                false => parameters.file("sslcrl", ".postgresql/root.crl"),
            },
            identity: identity(parameters)?,
            versions: versions(parameters)?,
            sends_name: parameters.number::<i32>("sslsni")? != Some(0),
        })
    }

    /// Reads the files anew, so that a renewed certificate needs no restart.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let system = self.system.as_ref();
        let system = system.map(|roots| roots.get_or_init(system_roots).clone());
        let trust = Trust::new(
            system.unwrap_or_else(RootCertStore::empty),
            read_all::<CertificateDer>("sslrootcert", self.roots.as_deref())?,
            read_all::<CertificateRevocationListDer>("sslcrl", self.revocations.as_deref())?,
            self.checks_name,
        )?;
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_protocol_versions(&self.versions)
            .context("cannot set up TLS")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let identity = SingleCertAndKey::from(read_identity(certificate, key)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn identity(parameters: &Parameters) -> Result<Option<(PathBuf, PathBuf)>> {
    let certificate = parameters.file("sslcert", ".postgresql/postgresql.crt");
    let is_wanted = parameters.text("sslcertmode").as_deref() != Some("disable");
    let Some(certificate) = certificate.filter(|_| is_wanted) else {
        return Ok(None);
    };
    let key = parameters.file("sslkey", ".postgresql/postgresql.key");
    let key = key.ok_or_else(|| invalid("`sslcert` needs `sslkey`"))?;
    Ok(Some((certificate, key)))
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = parameters.choice("ssl_min_protocol_version", &minors)?;
    let highest = parameters.choice("ssl_max_protocol_version", &minors)?;
    let range = lowest.unwrap_or(2)..=highest.unwrap_or(3);
    let versions: Vec<_> = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(|(minor, version)| range.contains(&minor).then_some(version))
        .collect();
    if versions.is_empty() {
        return Err(invalid(
            "`ssl_max_protocol_version` must be at least TLSv1.2, and at least the minimum",
        ));
    }
    Ok(versions)
}

/// All items of one kind in a PEM file. If a file is given, it must have some.
fn read_all<T: PemObject>(parameter: &str, file: Option<&Path>) -> Result<Vec<T>> {
    let Some(file) = file else {
        return Ok(Vec::new());
    };
    let reading = reading(parameter, file);
    let items =
        T::pem_file_iter(file).and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
    match items.context(&reading)? {
        items if items.is_empty() => Err(Error::invalid(format_args!(
            "{reading}: it has nothing of that kind in PEM form"
        ))),
        items => Ok(items),
    }
}

fn read_identity(certificate: &Path, key: &Path) -> Result<CertifiedKey> {
    let reading = reading("sslkey", key);
    let bytes = std::fs::read(key).context(&reading)?;
    if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") {
        let message = format!("{reading}: it is encrypted, and Stockade cannot use `sslpassword`");
        return Err(Error::invalid(message).hint("decrypt it with `openssl pkey`"));
    }
    let key = PrivateKeyDer::from_pem_slice(&bytes)
        .or_else(|_| PrivateKeyDer::try_from(bytes.clone()))
        .map_err(|_| Error::invalid(format_args!("{reading}: it holds no private key")))?;
    let key = crypto_provider().key_provider.load_private_key(key);
    // `CertifiedKey::from_der` would refuse the version 1 certificates that `openssl x509` makes.
    Ok(CertifiedKey::new(
        read_all("sslcert", Some(certificate))?,
        key.context(&reading)?,
    ))
}
