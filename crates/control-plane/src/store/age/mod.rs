//! Files in the age format, version 1 (<https://c2sp.org/age>), for X25519 keys.
//!
//! A header holds the file's key once for each recipient. The payload follows in chunks.

mod header;
mod keys;
mod payload;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Write};

use ring::{
    aead::{CHACHA20_POLY1305, LessSafeKey, UnboundKey},
    hkdf,
};

pub use self::keys::Recipient;
pub(super) use self::{
    keys::Identity,
    payload::{Decryptor, Encryptor},
};

/// How every such file starts.
pub(super) const MAGIC: &[u8] = b"age-encryption.org/";

type FileKey = [u8; 16];

/// Writes a header. The file is whole only after [`Encryptor::finish`].
pub(super) fn encrypt<W: Write>(mut file: W, to: &[Recipient]) -> io::Result<Encryptor<W>> {
    let key: FileKey = rand::random();
    file.write_all(header::write(&key, to)?.as_bytes())?;
    Encryptor::new(file, &key)
}

/// Reads a header. `None` if the file is for none of the identities.
pub(super) fn decrypt<R: BufRead>(
    mut file: R,
    identities: &[Identity],
) -> io::Result<Option<Decryptor<R>>> {
    let key = header::read(&mut file, identities)?;
    key.map(|key| Decryptor::new(file, &key)).transpose()
}

/// HKDF with SHA-256.
fn derive<L, K>(secret: &[u8], salt: &[u8], purpose: &str, kind: L) -> io::Result<K>
where
    L: hkdf::KeyType,
    K: for<'a> From<hkdf::Okm<'a, L>>,
{
    let key = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret);
    let derived = key.expand(&[purpose.as_bytes()], kind).map(K::from);
    derived.map_err(|_| io::Error::other("cannot derive a key"))
}

fn cipher(secret: &[u8], salt: &[u8], purpose: &str) -> io::Result<LessSafeKey> {
    derive::<_, UnboundKey>(secret, salt, purpose, &CHACHA20_POLY1305).map(LessSafeKey::new)
}

fn damaged() -> io::Error {
    let message = "the encrypted file was cut short or altered";
    io::Error::new(io::ErrorKind::InvalidData, message)
}
