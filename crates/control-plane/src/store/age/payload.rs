//! The payload: a salt, then chunks that are each authenticated with their number, and with
//! whether they are the last.

use std::io::{self, BufRead, Cursor, Read, Write};

use ring::aead::{Aad, LessSafeKey, Nonce};

use super::{FileKey, cipher, damaged};

pub(super) const CHUNK: usize = 64 << 10;
pub(super) const TAG: usize = 16;

type Salt = [u8; 16];

/// Encrypts what is written to it.
pub(in crate::store) struct Encryptor<W> {
    file: W,
    cipher: LessSafeKey,
    number: u64,
    chunk: Vec<u8>,
}

impl<W: Write> Encryptor<W> {
    pub(super) fn new(mut file: W, key: &FileKey) -> io::Result<Self> {
        let salt: Salt = rand::random();
        file.write_all(&salt)?;
        Ok(Self {
            file,
            cipher: cipher(key, &salt, "payload")?,
            number: 0,
            chunk: Vec::with_capacity(CHUNK + TAG),
        })
    }

    /// Writes the last chunk. Without it the file does not decrypt.
    pub(in crate::store) fn finish(mut self) -> io::Result<()> {
        self.write_chunk(true)?;
        self.file.flush()
    }

    fn write_chunk(&mut self, is_last: bool) -> io::Result<()> {
        let nonce = nonce(self.number, is_last);
        self.number += 1;
        (self.cipher)
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut self.chunk)
            .map_err(|_| io::Error::other("cannot encrypt"))?;
        let written = self.file.write_all(&self.chunk);
        self.chunk.clear();
        written
    }
}

impl<W: Write> Write for Encryptor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A full chunk waits until it is known not to be the last.
        if self.chunk.len() == CHUNK && !bytes.is_empty() {
            self.write_chunk(false)?;
        }
        let (taken, _) = bytes.split_at(bytes.len().min(CHUNK - self.chunk.len()));
        self.chunk.extend_from_slice(taken);
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Gives only bytes that are authentic, and ends only where the file was meant to.
pub(in crate::store) struct Decryptor<R> {
    file: R,
    cipher: LessSafeKey,
    number: u64,
    chunk: Cursor<Vec<u8>>,
    ended: bool,
}

impl<R: BufRead> Decryptor<R> {
    pub(super) fn new(mut file: R, key: &FileKey) -> io::Result<Self> {
        let mut salt = Salt::default();
        file.read_exact(&mut salt).map_err(|_| damaged())?;
        Ok(Self {
            file,
            cipher: cipher(key, &salt, "payload")?,
            number: 0,
            chunk: Cursor::default(),
            ended: false,
        })
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK + TAG);
        let mut limited = (&mut self.file).take((CHUNK + TAG) as u64);
        limited.read_to_end(&mut chunk)?;
        let is_last = self.file.fill_buf()?.is_empty();
        let nonce = nonce(self.number, is_last);
        let opened = self.cipher.open_in_place(nonce, Aad::empty(), &mut chunk);
        let length = opened.map_err(|_| damaged())?.len();
        if length == 0 && self.number > 0 {
            return Err(damaged());
        }
        chunk.truncate(length);
        (self.chunk, self.number, self.ended) = (Cursor::new(chunk), self.number + 1, is_last);
        Ok(())
    }
}

impl<R: BufRead> Read for Decryptor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() && !self.ended {
            self.read_chunk()?;
        }
        self.chunk.read(buffer)
    }
}

/// Eleven bytes of the number, most significant first, and one for the flag.
fn nonce(number: u64, is_last: bool) -> Nonce {
    let [_, _, _, _, nonce @ ..] = (u128::from(number) << 8 | u128::from(is_last)).to_be_bytes();
    Nonce::assume_unique_for_key(nonce)
}
