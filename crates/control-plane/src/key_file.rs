//! A symmetric key that is kept in a file, outside the store and its backups.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde::{Deserialize, Serialize};
use stockade_protocol::{Blob, Code};

use crate::error::{Context, Error, Result};

const MIN_BYTES: usize = 32;
const MAX_BYTES: usize = 1 << 20;

/// Bytes that one key has encrypted.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Ciphertext {
    /// The digest of that key.
    pub(crate) key: Blob,
    nonce: [u8; NONCE_LEN],
    ciphertext: Blob,
}

pub(crate) struct Key {
    /// The SHA-256 of the file's text.
    secret: Blob,
    cipher: LessSafeKey,
    /// Names the key in the store.
    pub(crate) digest: Blob,
}

impl Key {
    /// `None` if there is no such file. Any long text will do, so that an operator can make the
    /// file for several replicas.
    pub(crate) fn read(file: &Path) -> Result<Option<Self>> {
        let read = |file: File| io::read_to_string(file.take(MAX_BYTES as u64 + 1));
        let text = match File::open(file).and_then(read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.context(format_args!("cannot read {}", file.display()))?,
        };
        let flaw = match (text.trim().len(), text.len()) {
            (..MIN_BYTES, _) => "is too short",
            (_, ..=MAX_BYTES) => return Self::of(Blob::sha256(text.trim().as_bytes())).map(Some),
            _ => "is longer than 1 MiB",
        };
        Err(Error::conflict(format_args!("{} {flaw}", file.display()))
            .with_code(Code::Unavailable)
            .hint("make it with `head -c 32 /dev/urandom | base64`"))
    }

    /// The key that has this [`Key::secret`].
    pub(crate) fn of(secret: Blob) -> Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret.0);
        Ok(Self {
            cipher: LessSafeKey::new(key.map_err(|_| Error::internal("a key is damaged"))?),
            digest: Blob::sha256(&secret.0),
            secret,
        })
    }

    pub(crate) fn secret(&self) -> &Blob {
        &self.secret
    }

    /// Another key of 32 bytes, which differs with `salt`.
    pub(crate) fn derive(&self, salt: &Blob) -> Blob {
        let deriver = Blob::sha256(&[b"derive ".as_slice(), &self.secret.0].concat());
        let deriver = hmac::Key::new(hmac::HMAC_SHA256, &deriver.0);
        Blob(hmac::sign(&deriver, &salt.0).as_ref().into())
    }

    /// The name is authenticated, so that whoever can write the store cannot move a value to
    /// another name.
    pub(crate) fn seal(&self, name: &str, value: &[u8]) -> Result<Ciphertext> {
        let (nonce, mut bytes) = (rand::random(), value.to_vec());
        let unique = Nonce::assume_unique_for_key(nonce);
        (self.cipher)
            .seal_in_place_append_tag(unique, Aad::from(name), &mut bytes)
            .map_err(|_| Error::internal("cannot encrypt"))?;
        Ok(Ciphertext {
            key: self.digest.clone(),
            nonce,
            ciphertext: Blob(bytes),
        })
    }

    /// `None` unless this key sealed it, under this name.
    pub(crate) fn open(&self, name: &str, sealed: &Ciphertext) -> Option<Blob> {
        let nonce = Nonce::assume_unique_for_key(sealed.nonce);
        let mut bytes = sealed.ciphertext.0.clone();
        let value = (self.cipher).open_in_place(nonce, Aad::from(name), &mut bytes);
        value.ok().map(|value| Blob(value.into()))
    }
}

/// A digest, short enough for people to compare.
pub(crate) fn fingerprint(digest: &Blob) -> String {
    format!("{:.16}", digest.hex())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_under_its_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            Key::read(file.path())
        };
        let [key, other] = ["a", "b"].map(|text| read(&text.repeat(32)).unwrap().unwrap());
        let seal = || key.seal("A", b"the value").unwrap();
        assert_eq!(key.open("A", &seal()).unwrap().0, b"the value");
        assert!(key.open("B", &seal()).is_none());
        assert!(other.open("A", &seal()).is_none());
        assert_ne!(seal().ciphertext, seal().ciphertext);
        assert!(read("short").is_err() && read(&"a".repeat(MAX_BYTES + 1)).is_err());
    }
}
