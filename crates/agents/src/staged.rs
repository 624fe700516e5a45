//! Files that a caller holds in memory or streams, put in a folder so that they can be an input.

use std::io;
use std::path::Path;

use bytes::Bytes;
use stockade_protocol::transfer::{FileHeader, Folder, Links, Piece, RelativePath, Unpacker};
use tempfile::TempDir;

/// A private folder that is removed when dropped.
pub(crate) struct Staged {
    unpacker: Unpacker,
    folder: TempDir,
}

impl Staged {
    pub(crate) fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("stockade-input-")
            .tempdir()?;
        rustix::fs::chmod(folder.path(), rustix::fs::Mode::RWXU)?;
        let unpacker = Unpacker::new(Folder::open(folder.path())?, Links::Refused);
        Ok(Self { unpacker, folder })
    }

    pub(crate) fn accept(&mut self, piece: Piece) -> io::Result<()> {
        self.unpacker.accept(piece)
    }

    pub(crate) fn add(&mut self, path: &str, data: Bytes) -> io::Result<()> {
        let header = FileHeader {
            path: RelativePath::new(path)?,
            bytes: data.len() as u64,
            executable: false,
            modified: None,
        };
        self.accept(Piece::File { header, data })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}
