//! Hashes a caller's files on their way into a sandbox.

use stockade_protocol::audit::{HashedInput, HashedInputs};
use stockade_protocol::transfer::{Digester, Piece};

const MOST_LISTED: usize = 200;

/// The hashes of one upload or write.
pub(crate) struct InputHashes {
    /// Without an audit log, nothing is hashed.
    is_wanted: bool,
    listed: Vec<HashedInput>,
    omitted: u64,
    of_all: Digester,
    /// The path, size and hash of the file that is under way.
    open: Option<(Vec<u8>, u64, Digester)>,
}

impl InputHashes {
    pub(super) fn new(is_wanted: bool) -> Self {
        Self {
            is_wanted,
            listed: Vec::new(),
            omitted: 0,
            of_all: Digester::default(),
            open: None,
        }
    }

    pub(crate) fn take(&mut self, piece: &Piece) {
        match piece {
            Piece::File { header, data } => {
                self.begin(header.path.as_bytes());
                self.add(data);
            }
            Piece::More(data) => self.add(data),
            _ => {}
        }
    }

    /// Starts the next file.
    pub(crate) fn begin(&mut self, path: &[u8]) {
        self.close();
        self.open = self
            .is_wanted
            .then(|| (path.to_vec(), 0, Digester::default()));
    }

    pub(crate) fn add(&mut self, data: &[u8]) {
        if let Some((_, bytes, digester)) = &mut self.open {
            *bytes += data.len() as u64;
            digester.add(data);
        }
    }

    /// `None` if there was no file.
    pub(super) fn finish(mut self) -> Option<HashedInputs> {
        self.close();
        (!self.listed.is_empty()).then(|| HashedInputs {
            files: self.listed,
            omitted: self.omitted,
            sha256: self.of_all.finish().into(),
        })
    }

    fn close(&mut self) {
        let Some((path, bytes, digester)) = self.open.take() else {
            return;
        };
        let sha256 = String::from(digester.finish());
        for part in [sha256.as_bytes(), b"  ", path.as_slice(), b"\0"] {
            self.of_all.add(part);
        }
        if self.listed.len() == MOST_LISTED {
            self.omitted += 1;
            return;
        }
        self.listed.push(HashedInput {
            path: String::from_utf8_lossy(&path).into_owned(),
            bytes,
            sha256,
        });
    }
}
