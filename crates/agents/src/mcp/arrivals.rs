//! Takes the released files of one call: writes them to the `--out` folder, and holds those that
//! can become resources.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use stockade_protocol::transfer::{Delivery, FileHeader, Piece, RelativePath};

use super::resources::{LARGEST_BYTES, MOST_BYTES};

/// The most files that a call's answer names.
pub(super) const MOST_FILES: usize = 50;

#[derive(Default)]
pub(super) struct Arrivals {
    out: Option<(PathBuf, Delivery)>,
    /// In the order in which they came.
    files: Vec<Arrival>,
    held_bytes: u64,
}

pub(super) struct Arrival {
    pub(super) path: String,
    /// `None` if there was no room for it.
    pub(super) content: Option<Vec<u8>>,
    bytes: u64,
}

impl Arrivals {
    pub(super) fn new(out: Option<&Path>) -> io::Result<Self> {
        let open = |folder: &Path| {
            Ok::<_, io::Error>((folder.to_owned(), Delivery::prepare(Some(folder), None)?))
        };
        Ok(Self {
            out: out.map(open).transpose()?,
            ..Self::default()
        })
    }

    pub(super) fn has_folder(&self) -> bool {
        self.out.is_some()
    }

    pub(super) fn take(&mut self, piece: Piece) {
        if let Piece::File { header, .. } = &piece {
            let is_held = header.bytes <= LARGEST_BYTES
                && self.files.len() < MOST_FILES
                && self.held_bytes + header.bytes <= MOST_BYTES as u64;
            self.held_bytes += if is_held { header.bytes } else { 0 };
            self.files.push(Arrival {
                path: header.path.as_path().display().to_string(),
                content: is_held.then(Vec::new),
                bytes: header.bytes,
            });
        }
        if let Piece::File { data, .. } | Piece::More(data) = &piece
            && let Some(content) = self.files.last_mut().and_then(|file| file.content.as_mut())
        {
            content.extend_from_slice(data);
        }
        if let Some((_, delivery)) = &mut self.out {
            delivery.output(piece);
        }
    }

    pub(super) fn take_whole(&mut self, path: RelativePath, data: Bytes) {
        let header = FileHeader {
            path,
            bytes: data.len() as u64,
            executable: false,
            modified: None,
        };
        self.take(Piece::File { header, data });
    }

    /// The files, and what the model should know about the `--out` folder.
    pub(super) fn finish(mut self) -> (Vec<Arrival>, Option<String>) {
        for file in &mut self.files {
            file.content
                .take_if(|content| content.len() as u64 != file.bytes);
        }
        let note = self
            .out
            .and_then(|(folder, delivery)| match delivery.finish() {
                Ok(()) if self.files.is_empty() => None,
                Ok(()) => Some(format!(
                    "The released files are saved for the user in {folder:?}."
                )),
                Err(error) => Some(format!(
                    "Not all files could be saved in {folder:?}: {error}"
                )),
            });
        (self.files, note)
    }
}
