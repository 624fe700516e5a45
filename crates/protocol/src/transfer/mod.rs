//! Files on their way into or out of a run, and the safe handling of both ends.
//!
//! A tree travels as a series of [`Piece`]s. [`Inputs`] reads one and [`Unpacker`] writes one, and
//! neither ever follows a link.

mod delivery;
mod digest;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/folder.rs")]
mod folder;
mod inputs;
mod names;
mod path;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/pending.rs")]
mod pending;
mod unpacker;
mod walk;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use delivery::Delivery;
pub use digest::{Digest, Digester, Digests};
pub use folder::{Entry, Folder};
pub use inputs::{Inputs, split_tag};
#[cfg(not(target_os = "linux"))]
pub use names::check_path;
pub use path::{ByteString, RelativePath};
pub use pending::PendingFile;
pub use unpacker::{Links, Unpacker};

/// The most data that a sender puts in one piece.
pub const CHUNK_BYTES: usize = 256 << 10;

/// One step of a transfer.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    /// About how many bytes will follow. It serves only to show progress.
    Total(u64),
    /// A folder. Those above a file need not be sent.
    Folder(RelativePath),
    /// A regular file, with its first bytes.
    File {
        /// Its name and size.
        #[serde(flatten)]
        header: FileHeader,
        /// Its first bytes.
        #[serde(skip)]
        data: Bytes,
    },
    /// The next bytes of the last file.
    More(#[serde(skip)] Bytes),
    /// A regular file whose content the node has said that it holds. Only uploads have them.
    Held {
        /// Its name and size.
        #[serde(flatten)]
        header: FileHeader,
        /// Its content.
        sha256: Digest,
    },
    /// A symbolic link and its target. Only inputs have them.
    Link(RelativePath, ByteString),
    /// Everything has been sent.
    End,
}

/// What is kept of a file besides its content.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct FileHeader {
    /// Where it goes.
    pub path: RelativePath,
    /// Its size.
    pub bytes: u64,
    /// Whether it may be run. No other part of its mode travels.
    pub executable: bool,
    /// When it last changed, in seconds and nanoseconds since 1970.
    pub modified: Option<(i64, u32)>,
}

impl Piece {
    /// How many bytes of content this piece carries.
    pub fn content_bytes(&self) -> u64 {
        match self {
            Self::File { data: bytes, .. } | Self::More(bytes) => bytes.len() as u64,
            _ => 0,
        }
    }

    /// The same piece at the path that `to` gives for its own, or none if that gives none.
    pub fn moved(mut self, to: impl FnOnce(&RelativePath) -> Option<RelativePath>) -> Option<Self> {
        match &mut self {
            Self::File { header, .. } | Self::Held { header, .. } => {
                header.path = to(&header.path)?
            }
            Self::Folder(path) | Self::Link(path, _) => *path = to(path)?,
            Self::Total(_) | Self::More(_) | Self::End => {}
        }
        Some(self)
    }

    /// The bytes that travel raw, behind the JSON of their frame.
    pub(crate) fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::File { data: bytes, .. } | Self::More(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Reads the next chunk of a file that should have `left` more bytes, and counts it off.
pub fn next_chunk(source: &mut impl std::io::Read, left: &mut u64) -> std::io::Result<Bytes> {
    let mut chunk = vec![0; (*left).min(CHUNK_BYTES as u64) as usize];
    source.read_exact(&mut chunk)?;
    *left -= chunk.len() as u64;
    Ok(chunk.into())
}

#[cfg(test)]
mod tests;
