//! The log key's signature on an evidence report.

use ring::signature::{ED25519, UnparsedPublicKey};

use super::CheckpointKey;
use crate::blob::Blob;

impl CheckpointKey {
    /// The signature of a report's exact text, in hex.
    pub fn sign_report(&self, text: &str) -> String {
        hex::encode(self.0.sign(message(text).as_bytes()))
    }
}

/// Whether `key` made this signature of a report's text. Both are in hex.
pub fn is_report_signed(text: &str, key: &str, signature: &str) -> bool {
    let [key, signature] = [key, signature].map(|digits| hex::decode(digits).unwrap_or_default());
    let key = UnparsedPublicKey::new(&ED25519, key);
    key.verify(message(text).as_bytes(), &signature).is_ok()
}

/// It cannot be read as a checkpoint's message, whatever the report holds.
fn message(text: &str) -> String {
    let digest = Blob::sha256(text.as_bytes()).hex();
    format!("stockade evidence 1 {digest}")
}
