//! SHA-256, the only digest that an image may use here.

use std::io::{self, Read};

use ring::digest::{Context, SHA256};
use stockade_policy::ImageDigest;
use stockade_switches::{Guard, is_on};

use crate::error::{Result, quote, refused};

/// A digest as a manifest writes it.
pub(crate) fn parse(text: &str) -> Result<ImageDigest> {
    let invalid = |_| refused(format_args!("{} is not a SHA-256 digest", quote(text)));
    text.parse().map_err(invalid)
}

pub(crate) fn of(bytes: &[u8]) -> Result<ImageDigest> {
    from_raw(ring::digest::digest(&SHA256, bytes).as_ref())
}

pub(crate) fn from_raw(hash: &[u8]) -> Result<ImageDigest> {
    parse(&format!("sha256:{}", hex::encode(hash)))
}

pub(crate) fn check(found: &ImageDigest, wanted: &ImageDigest) -> Result<()> {
    if found == wanted || !is_on(Guard::LayerDigests) {
        return Ok(());
    }
    Err(refused(format_args!(
        "the content does not match its digest: it should be {wanted}, and is {found}"
    ))
    .hint("The image is damaged or has been tampered with."))
}

/// A file name that stands for these texts together.
pub(crate) fn key<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&part.as_ref().len().to_le_bytes());
        hash.update(part.as_ref().as_bytes());
    }
    hex::encode(hash.finish())
}

/// Hashes what is read through it.
pub(crate) struct Hashing<R> {
    inner: R,
    hash: Context,
}

impl<R> Hashing<R> {
    pub(crate) fn new(inner: R) -> Self {
        let hash = Context::new(&SHA256);
        Self { inner, hash }
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        self.hash.finish().as_ref().to_vec()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hash.update(buffer.get(..count).unwrap_or_default());
        Ok(count)
    }
}
