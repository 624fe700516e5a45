//! The host's authorities and one more, as a PEM bundle and as Java's trust store.
//!
//! The host's part is encoded and hashed once, so that a task pays only for its own authority.

use pem::{EncodeConfig, LineEnding, Pem};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;

/// The password that Java expects of a trust store. It guards nothing: the store is public.
const JAVA_STORE_PASSWORD: &str = "changeit";

pub(crate) struct TrustStores {
    pem: Vec<u8>,
    /// A JKS store, which every Java version reads without a password, up to its last entry.
    java: Vec<u8>,
    /// That store's checksum so far.
    checksum: Context,
}

impl TrustStores {
    pub(crate) fn new(certificates: &[CertificateDer<'_>]) -> Self {
        const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];

        let mut java = MAGIC_AND_VERSION.to_vec();
        java.extend((certificates.len() as u32 + 1).to_be_bytes());
        for (index, certificate) in certificates.iter().enumerate() {
            java.extend(java_entry(&format!("ca{index}"), certificate));
        }
        let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        for unit in JAVA_STORE_PASSWORD.encode_utf16() {
            checksum.update(&unit.to_be_bytes());
        }
        checksum.update(b"Mighty Aphrodite"); // a constant of the format
        checksum.update(&java);
        let pem = String::from_iter(certificates.iter().map(pem_block));
        Self {
            pem: pem.into_bytes(),
            java,
            checksum,
        }
    }

    pub(crate) fn pem_with(&self, own: &CertificateDer<'_>) -> Vec<u8> {
        [pem_block(own).as_bytes(), &self.pem].concat()
    }

    pub(crate) fn java_with(&self, own: &CertificateDer<'_>) -> Vec<u8> {
        let (entry, mut checksum) = (java_entry("stockade", own), self.checksum.clone());
        checksum.update(&entry);
        [&self.java, &entry, checksum.finish().as_ref()].concat()
    }
}

pub(crate) fn pem_block(certificate: &CertificateDer<'_>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new("CERTIFICATE", certificate.to_vec()), config)
}

fn java_entry(alias: &str, certificate: &[u8]) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;

    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    [
        &TRUSTED_CERTIFICATE.to_be_bytes()[..],
        &text(alias),
        &0_u64.to_be_bytes(), // the time it was added
        &text("X.509"),
        &(certificate.len() as u32).to_be_bytes(),
        certificate,
    ]
    .concat()
}
