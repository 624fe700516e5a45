//! The header: a version, one *stanza* for each recipient, and a MAC over both.

use std::io::{self, BufRead};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use ring::{
    aead::{Aad, LessSafeKey, Nonce},
    hmac,
};

use super::{
    FileKey, cipher, damaged, derive,
    keys::{Identity, Recipient, agree},
};

const VERSION: &str = "age-encryption.org/v1";
const KIND: &str = "X25519";
/// A stanza's body ends with its first line that is shorter than this.
const COLUMNS: usize = 64;
const MAX_BYTES: u64 = 1 << 20;

/// The file's key, encrypted for one X25519 recipient.
struct Stanza {
    share: [u8; 32],
    body: [u8; 32],
}

pub(super) fn write(key: &FileKey, recipients: &[Recipient]) -> io::Result<String> {
    let mut header = format!("{VERSION}\n");
    for recipient in recipients {
        let ephemeral = Identity(rand::random());
        let share = ephemeral.recipient().0;
        let mut body = key.to_vec();
        stanza_cipher(agree(ephemeral.0, recipient.0), &share, recipient)?
            .seal_in_place_append_tag(zero_nonce(), Aad::empty(), &mut body)
            .map_err(|_| io::Error::other("cannot encrypt the file's key"))?;
        let (share, body) = (BASE64.encode(share), BASE64.encode(body));
        header += &format!("-> {KIND} {share}\n{body}\n");
    }
    header += "---";
    let mac = hmac::sign(&mac_key(key)?, header.as_bytes());
    Ok(format!("{header} {}\n", BASE64.encode(mac)))
}

/// Reads up to the payload. The key is given only if the header is unaltered.
pub(super) fn read(file: impl BufRead, identities: &[Identity]) -> io::Result<Option<FileKey>> {
    let mut lines = Lines {
        file: file.take(MAX_BYTES),
        so_far: Vec::new(),
    };
    if lines.next_line()? != VERSION {
        return Err(io::Error::other("it is not in version 1 of the age format"));
    }
    let mut stanzas = Vec::new();
    let mac = loop {
        let line = lines.next_line()?;
        if let Some(mac) = line.strip_prefix("--- ") {
            lines.so_far.truncate(lines.so_far.len() - mac.len() - 2);
            break decode_32(mac)?;
        }
        let arguments = line.strip_prefix("-> ").ok_or_else(damaged)?;
        let body = lines.body()?;
        let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_graphic());
        match Vec::from_iter(arguments.split(' ')).as_slice() {
            [KIND, share] => stanzas.push(Stanza {
                share: decode_32(share)?,
                body: body.try_into().map_err(|_| damaged())?,
            }),
            [KIND, ..] => return Err(damaged()),
            // Another kind of recipient.
            words if words.iter().all(is_word) => {}
            _ => return Err(damaged()),
        }
    };
    for identity in identities {
        for stanza in &stanzas {
            if let Some(key) = stanza.open(identity)? {
                hmac::verify(&mac_key(&key)?, &lines.so_far, &mac).map_err(|_| damaged())?;
                return Ok(Some(key));
            }
        }
    }
    Ok(None)
}

impl Stanza {
    fn open(&self, identity: &Identity) -> io::Result<Option<FileKey>> {
        let (shared, mut body) = (agree(identity.0, self.share), self.body);
        let cipher = stanza_cipher(shared, &self.share, &identity.recipient())?;
        let opened = cipher.open_in_place(zero_nonce(), Aad::empty(), &mut body);
        Ok(opened.ok().and_then(|key| FileKey::try_from(&*key).ok()))
    }
}

struct Lines<R> {
    file: R,
    so_far: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    fn next_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.file.read_until(b'\n', &mut line)?;
        self.so_far.extend(&line);
        let whole = line.pop().filter(|last| *last == b'\n');
        whole.and(String::from_utf8(line).ok()).ok_or_else(damaged)
    }

    fn body(&mut self) -> io::Result<Vec<u8>> {
        let mut text = String::new();
        loop {
            let line = self.next_line()?;
            text += &line;
            match line.len() {
                COLUMNS => {}
                ..COLUMNS => return BASE64.decode(text).map_err(|_| damaged()),
                _ => return Err(damaged()),
            }
        }
    }
}

fn stanza_cipher(
    shared: Option<[u8; 32]>,
    share: &[u8; 32],
    recipient: &Recipient,
) -> io::Result<LessSafeKey> {
    let (shared, salt) = (shared.ok_or_else(damaged)?, [*share, recipient.0].concat());
    cipher(&shared, &salt, "age-encryption.org/v1/X25519")
}

/// Each stanza has a key of its own, which is used once.
fn zero_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn mac_key(key: &FileKey) -> io::Result<hmac::Key> {
    derive(key, &[], "header", hmac::HMAC_SHA256)
}

fn decode_32(text: &str) -> io::Result<[u8; 32]> {
    let bytes = BASE64.decode(text).map_err(|_| damaged())?;
    bytes.try_into().map_err(|_| damaged())
}
