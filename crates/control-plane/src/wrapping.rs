//! The form that the fleet's private keys have in the store: plain, or wrapped by a key outside it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;

use crate::{
    error::{Error, Result},
    key_file::{Ciphertext, Key, fingerprint},
};

/// The documents that hold a private key. In the first, it is the field `key`.
pub(crate) const AUTHORITY: &str = "authority";
pub(crate) const AUDIT_KEY: &str = "audit-key";
pub(crate) const SIGNING_KEY: &str = "signing-key";

const MAX_KEYS: usize = 8;

/// A private key in the store. The plain form is the one that the previous version reads.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum StoredKey {
    Plain(Blob),
    Wrapped(Ciphertext),
}

impl StoredKey {
    /// The digest of the key that wraps it.
    pub(crate) fn wrapper(&self) -> Option<&Blob> {
        match self {
            Self::Plain(_) => None,
            Self::Wrapped(sealed) => Some(&sealed.key),
        }
    }
}

/// This replica's wrapping keys. It prefers the first, and can unwrap with any.
#[derive(Default)]
pub(crate) struct Wrapping(Vec<Key>);

impl Wrapping {
    pub(crate) fn read(files: &[PathBuf]) -> Result<Self> {
        if files.len() > MAX_KEYS {
            let message = format!("a server takes at most {MAX_KEYS} wrapping keys");
            return Err(Error::invalid(message));
        }
        let read = |file: &PathBuf| {
            Key::read(file)?.ok_or_else(|| {
                Error::not_found(format_args!("there is no wrapping key {}", file.display()))
                    .hint("for a new one, write the output of `head -c 32 /dev/urandom | base64`")
            })
        };
        files.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The digest of the preferred key.
    pub(crate) fn preferred(&self) -> Option<&Blob> {
        self.0.first().map(|key| &key.digest)
    }

    /// Wraps the key of the document `name` with the preferred key, if there is one.
    pub(crate) fn wrap(&self, name: &str, key: &Blob) -> Result<StoredKey> {
        self.wrap_by(self.preferred(), name, key)
    }

    /// Wraps a key as the one that it replaces was, so that every replica can still read it.
    pub(crate) fn wrap_like(&self, old: &StoredKey, name: &str, key: &Blob) -> Result<StoredKey> {
        self.wrap_by(old.wrapper(), name, key)
    }

    pub(crate) fn open(&self, name: &str, stored: &StoredKey) -> Result<Blob> {
        match stored {
            StoredKey::Plain(key) => Ok(key.clone()),
            StoredKey::Wrapped(sealed) => {
                self.find(&sealed.key)?.open(name, sealed).ok_or_else(|| {
                    Error::unavailable(format_args!("the stored key `{name}` is damaged"))
                        .hint("restore the store from a backup")
                })
            }
        }
    }

    fn wrap_by(&self, wrapper: Option<&Blob>, name: &str, key: &Blob) -> Result<StoredKey> {
        Ok(match wrapper {
            None => StoredKey::Plain(key.clone()),
            Some(digest) => StoredKey::Wrapped(self.find(digest)?.seal(name, &key.0)?),
        })
    }

    fn find(&self, digest: &Blob) -> Result<&Key> {
        let found = self.0.iter().find(|key| key.digest == *digest);
        found.ok_or_else(|| {
            let wanted = fingerprint(digest);
            Error::unavailable(format_args!(
                "the store's keys are wrapped by the key {wanted}, which this server was not given"
            ))
            .hint("name its file with --wrapping-key")
        })
    }
}
