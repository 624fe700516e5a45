//! The two halves of a key, as `age-keygen` writes them.

use std::{fmt, str::FromStr};

use bech32::{Bech32, Hrp, primitives::decode::CheckedHrpstring};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::error::{Error, Result};

const PUBLIC: Hrp = Hrp::parse_unchecked("age");
const SECRET: Hrp = Hrp::parse_unchecked("age-secret-key-");

/// A public key, `age1…`, for which a backup is encrypted.
#[derive(Clone)]
pub struct Recipient(pub(super) [u8; 32]);

impl Recipient {
    /// The most for one backup.
    pub const MOST: usize = 64;

    /// Parses one to [`Recipient::MOST`] of them.
    pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<Self>> {
        let all: Vec<Self> = texts.into_iter().map(str::parse).collect::<Result<_>>()?;
        if !(1..=Self::MOST).contains(&all.len()) {
            let (most, count) = (Self::MOST, all.len());
            let message = format!("an encrypted backup needs 1 to {most} recipients, not {count}");
            return Err(Error::invalid(message));
        }
        Ok(all)
    }
}

impl FromStr for Recipient {
    type Err = Error;

    /// The error never repeats the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self> {
        let key = decode(text, PUBLIC).filter(|key| agree([1; 32], *key).is_some());
        key.map(Self).ok_or_else(|| {
            Error::invalid("a recipient is not an X25519 public key of age").hint(
                "`age-keygen -y KEY_FILE` prints one, which starts with `age1`; \
                 keys of SSH and of plugins do not work",
            )
        })
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bech32::encode_to_fmt::<Bech32, _>(f, PUBLIC, &self.0).or(Err(fmt::Error))
    }
}

/// A private key.
pub(in crate::store) struct Identity(pub(super) [u8; 32]);

impl Identity {
    /// The keys of an identity file. `None` if it has none, or a line that is no key or comment.
    pub(in crate::store) fn parse_all(file: &str) -> Option<Vec<Self>> {
        let lines = file.lines().map(str::trim);
        let keys = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let all: Option<Vec<_>> = keys.map(|line| decode(line, SECRET).map(Self)).collect();
        all.filter(|all| !all.is_empty())
    }

    pub(super) fn recipient(&self) -> Recipient {
        Recipient(x25519(self.0, X25519_BASEPOINT_BYTES))
    }
}

/// The shared secret, unless `public` is a point that would make it known to all.
pub(super) fn agree(secret: [u8; 32], public: [u8; 32]) -> Option<[u8; 32]> {
    let shared = x25519(secret, public);
    (shared.iter().fold(0, |any, byte| any | byte) != 0).then_some(shared)
}

fn decode(text: &str, kind: Hrp) -> Option<[u8; 32]> {
    let decoded = CheckedHrpstring::new::<Bech32>(text).ok()?;
    let bytes = (decoded.hrp() == kind).then(|| Vec::from_iter(decoded.byte_iter()));
    bytes?.try_into().ok()
}
