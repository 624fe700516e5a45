//! The certificate authorities that this host trusts, read when first needed.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::Error;
use crate::trust_stores::TrustStores;

/// Names a PEM file of authorities to trust as well as the system's.
const EXTRA_VARIABLE: &str = "STOCKADE_EXTRA_CA_CERTS";

/// The authorities by which upstream servers are verified.
pub struct Roots {
    system: bool,
    extra: Vec<CertificateDer<'static>>,
    all: OnceLock<Vec<CertificateDer<'static>>>,
    stores: OnceLock<TrustStores>,
    client: OnceLock<Arc<ClientConfig>>,
}

impl Roots {
    /// The system's authorities (`SSL_CERT_FILE`, `SSL_CERT_DIR`) and `STOCKADE_EXTRA_CA_CERTS`.
    pub(crate) fn from_env() -> Result<Self, Error> {
        let Some(path) = env::var_os(EXTRA_VARIABLE).filter(|path| !path.is_empty()) else {
            return Ok(Self::new(true, Vec::new()));
        };
        let invalid = |problem: String| {
            let problem = format!("{}: {problem}", path.display());
            Error::setting(
                EXTRA_VARIABLE,
                problem,
                "name a readable file of PEM certificates",
            )
        };
        let extra = certificates(&fs::read(&path).map_err(|error| invalid(error.to_string()))?);
        if extra.is_empty() {
            return Err(invalid("it holds no certificate".into()));
        }
        Ok(Self::new(true, extra))
    }

    /// Only the authorities in `pem`.
    pub fn only(pem: &[u8]) -> Self {
        Self::new(false, certificates(pem))
    }

    fn new(system: bool, extra: Vec<CertificateDer<'static>>) -> Self {
        Self {
            system,
            extra,
            all: OnceLock::new(),
            stores: OnceLock::new(),
            client: OnceLock::new(),
        }
    }

    /// Those that the operator added to the system's.
    pub(crate) fn extra(&self) -> &[CertificateDer<'static>] {
        &self.extra
    }

    /// All of them, in the formats that a task's programs read.
    pub(crate) fn stores(&self) -> &TrustStores {
        self.stores.get_or_init(|| TrustStores::new(self.all()))
    }

    fn all(&self) -> &[CertificateDer<'static>] {
        self.all.get_or_init(|| {
            let files = if self.system {
                system_files()
            } else {
                Vec::new()
            };
            let texts = files.iter().filter_map(|path| fs::read(path).ok());
            let mut all: Vec<_> = texts.flat_map(|pem| certificates(&pem)).collect();
            all.extend(self.extra.iter().cloned());
            all.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
            all.dedup();
            all
        })
    }

    /// TLS settings that verify servers by these authorities and offer `protocols`.
    pub(crate) fn client_config(&self, protocols: &[&[u8]]) -> Result<ClientConfig, rustls::Error> {
        let shared = match self.client.get() {
            Some(shared) => shared,
            None => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(self.all().iter().cloned());
                let config = ClientConfig::builder_with_provider(crypto_provider())
                    .with_safe_default_protocol_versions()?
                    .with_root_certificates(store)
                    .with_no_client_auth();
                self.client.get_or_init(|| Arc::new(config))
            }
        };
        let mut config = ClientConfig::clone(shared);
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        // Session tickets are not shared: they would let a server link one task to another.
        config.resumption = rustls::client::Resumption::in_memory_sessions(32);
        Ok(config)
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which docs/network.md states"
)]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The system's bundle. Its folder of single certificates is read only where `SSL_CERT_DIR`
/// names it or there is no bundle, as it usually repeats the bundle in hundreds of files.
fn system_files() -> Vec<PathBuf> {
    let found = openssl_probe::probe();
    let folders = match (env::var_os("SSL_CERT_DIR"), &found.cert_file) {
        (Some(named), _) => env::split_paths(&named).collect(),
        (None, None) => found.cert_dir,
        (None, Some(_)) => Vec::new(),
    };
    let entries = folders
        .iter()
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    // Such a folder has several links to each file.
    let mut seen = HashSet::new();
    let is_new = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|it| seen.insert((it.dev(), it.ino())))
    };
    paths.chain(found.cert_file).filter(is_new).collect()
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}
