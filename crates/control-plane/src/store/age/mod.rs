//! Files in the age format, for X25519 keys.

#![expect(
    deprecated,
    reason = "the `age-keygen` of common distributions makes no other kind of key"
)]

#[cfg(test)]
mod tests;

use std::{
    fmt,
    io::{self, BufRead, ErrorKind, Read, Write},
    str::FromStr,
};

use ::age::{
    DecryptError,
    stream::{StreamReader, StreamWriter},
    x25519,
};
use ring::{agreement, rand::SystemRandom};

use crate::error::{Error, Result};

/// How every such file starts.
pub(super) const MAGIC: &[u8] = b"age-encryption.org/";

/// A public key, `age1…`, for which a backup is encrypted.
#[derive(Clone)]
pub struct Recipient(x25519::Recipient);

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
        let key = x25519::Recipient::from_str(text).ok();
        key.filter(|_| is_usable(text)).map(Self).ok_or_else(|| {
            Error::invalid("a recipient is not an X25519 public key of age").hint(
                "`age-keygen -y KEY_FILE` prints one, which starts with `age1`; \
                 keys of SSH and of plugins do not work",
            )
        })
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// The crate parses a point of low order, and then panics when it encrypts for it.
fn is_usable(recipient: &str) -> bool {
    let own = agreement::EphemeralPrivateKey::generate(&agreement::X25519, &SystemRandom::new());
    let (Ok(own), Ok((_, point))) = (own, bech32::decode(recipient)) else {
        return false;
    };
    let point = agreement::UnparsedPublicKey::new(&agreement::X25519, point);
    agreement::agree_ephemeral(own, &point, |_| ()).is_ok()
}

/// A private key.
pub(super) struct Identity(x25519::Identity);

impl Identity {
    /// The keys of an identity file. `None` if it has none, or a line that is no key or comment.
    pub(super) fn parse_all(file: &str) -> Option<Vec<Self>> {
        let lines = file.lines().map(str::trim);
        let keys = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let all: Option<Vec<_>> = keys.map(|line| line.parse().ok().map(Self)).collect();
        all.filter(|all| !all.is_empty())
    }
}

pub(super) type Encryptor<W> = StreamWriter<W>;

/// Writes a header. The file is whole only after `finish`.
pub(super) fn encrypt<W: Write>(file: W, to: &[Recipient]) -> io::Result<Encryptor<W>> {
    let recipients = to.iter().map(|each| &each.0 as &dyn ::age::Recipient);
    let encryptor = ::age::Encryptor::with_recipients(recipients);
    let encryptor = encryptor.map_err(|error| io::Error::other(error.to_string()))?;
    encryptor.wrap_output(file)
}

/// Gives only bytes that are authentic, and ends only where the file was meant to.
pub(super) struct Decryptor<R>(StreamReader<R>);

/// Reads a header. `None` if the file is for none of the identities.
pub(super) fn decrypt<R: BufRead>(
    file: R,
    identities: &[Identity],
) -> io::Result<Option<Decryptor<R>>> {
    let identities = identities
        .iter()
        .map(|each| &each.0 as &dyn ::age::Identity);
    match ::age::Decryptor::new_buffered(file).and_then(|header| header.decrypt(identities)) {
        Ok(plain) => Ok(Some(Decryptor(plain))),
        Err(DecryptError::NoMatchingKeys) => Ok(None),
        Err(DecryptError::UnknownFormat) => {
            Err(io::Error::other("it is not in version 1 of the age format"))
        }
        Err(DecryptError::Io(error)) => Err(reworded(error)),
        Err(_) => Err(reworded(ErrorKind::InvalidData.into())),
    }
}

impl<R: Read> Read for Decryptor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(reworded)
    }
}

fn reworded(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ (ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            io::Error::new(kind, "the encrypted file was cut short or altered")
        }
        _ => error,
    }
}
