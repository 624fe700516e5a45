//! What the runner and its reader say to each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stockade_protocol::frame::Message;
use stockade_protocol::suspect::KeptEntry;

/// A member of an archive has a header of this size, and is filled up to a multiple of it.
pub(super) const BLOCK_BYTES: u64 = 512;

/// The reader's only argument.
#[derive(Deserialize, Serialize)]
pub(super) struct Orders {
    /// Each path at which the choice changes.
    pub(super) regions: BTreeMap<PathBuf, Choice>,
    /// When the sandbox was ready, in milliseconds since 1970.
    pub(super) begun_ms: i64,
    pub(super) room: Room,
}

/// What is kept of a part of the file system.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Choice {
    All,
    /// What the task has made or changed in its image.
    Changes,
    Nothing,
}

/// The bytes that are left for one archive.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Room {
    pub(super) content: u64,
    pub(super) listing: u64,
}

/// What the reader says.
#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    /// An entry, and how many bytes of its content follow, if any is kept.
    Entry(KeptEntry, Option<u64>),
    More(#[serde(skip)] Bytes),
    /// Why the last entry's content ends in zeros.
    Flaw(String),
    /// With the number of entries that the listing had no room for.
    Done(u64),
}

impl Message for Report {
    fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::More(data) => Some(data),
            _ => None,
        }
    }
}

impl Room {
    /// Pays for an entry, or says that it does not fit.
    pub(super) fn take(&mut self, entry: &KeptEntry, content: Option<u64>) -> Option<()> {
        // Enough for the other fields, the hash and a note.
        const FIXED_BYTES: usize = 400;
        // JSON may double a text.
        let texts = 2 * (entry.path.len() + entry.target.as_ref().map_or(0, String::len));
        let member = match content {
            Some(bytes) => bytes
                .checked_next_multiple_of(BLOCK_BYTES)?
                .checked_add(BLOCK_BYTES)?,
            None => 0,
        };
        *self = Self {
            content: self.content.checked_sub(member)?,
            listing: self.listing.checked_sub((FIXED_BYTES + texts) as u64)?,
        };
        Some(())
    }
}
