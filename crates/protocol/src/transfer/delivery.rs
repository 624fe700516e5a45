//! The caller's end of what a run sends back.

use std::io::{self, Write};
use std::path::Path;

use super::{Folder, Links, PendingFile, Piece, Unpacker};

/// Writes a run's outputs into a folder, and its patch into a file.
///
/// A file that cannot be written does not stop the others. [`Delivery::finish`] reports it.
#[derive(Debug, Default)]
pub struct Delivery {
    outputs: Option<Unpacker>,
    patch: Option<PendingFile>,
    failure: Option<io::Error>,
}

impl Delivery {
    /// Opens both places before the run, so that a wrong one costs no work and no task can swap it.
    pub fn prepare(outputs: Option<&Path>, patch: Option<&Path>) -> io::Result<Self> {
        let outputs = outputs
            .map(|path| {
                open_outputs(path).map_err(|error| blame(&format!("outputs to {path:?}"), &error))
            })
            .transpose()?;
        let patch = patch
            .map(|path| {
                PendingFile::replacing(path)
                    .map_err(|error| blame(&format!("the patch to {path:?}"), &error))
            })
            .transpose()?;
        Ok(Self {
            outputs,
            patch,
            failure: None,
        })
    }

    /// Takes the piece of a [`RunEvent::Output`](crate::run::RunEvent::Output).
    pub fn output(&mut self, piece: Piece) {
        if let Some(Err(error)) = self.outputs.as_mut().map(|unpacker| unpacker.accept(piece)) {
            self.failure.get_or_insert(blame("an output", &error));
        }
    }

    /// Takes the piece of a [`RunEvent::Patch`](crate::run::RunEvent::Patch).
    pub fn patch(&mut self, piece: Piece) {
        let written = match (self.patch.take(), piece) {
            (Some(patch), Piece::More(data)) => patch
                .file()
                .write_all(&data)
                .map(|()| self.patch = Some(patch)),
            (Some(patch), Piece::End) => patch.finish(),
            _ => Ok(()),
        };
        if let Err(error) = written {
            self.failure.get_or_insert(blame("the patch", &error));
        }
    }

    /// Discards whatever is not whole, and returns the first failure.
    pub fn finish(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

fn open_outputs(path: &Path) -> io::Result<Unpacker> {
    std::fs::create_dir_all(path)?;
    Ok(Unpacker::new(Folder::open_to_write(path)?, Links::Refused))
}

fn blame(what: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {what}: {error}"))
}
