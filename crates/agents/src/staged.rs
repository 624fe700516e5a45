//! Files that a caller holds in memory or streams, put in a folder so that they can be an input.

use std::io;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use stockade_client::not_started;
use stockade_protocol::Code;
use stockade_protocol::run::{RunInput, RunRequest, RunResult, Status};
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
        // On Windows, each user has a temporary folder of their own.
        #[cfg(unix)]
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o700))?;
        let unpacker = Unpacker::new(Folder::open(folder.path())?, Links::Allowed);
        Ok(Self { unpacker, folder })
    }

    /// The upload that `request` announces, if it does. The request then no longer announces it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "for local runs"))]
    pub(crate) async fn receive(
        request: &mut RunRequest,
        mut next: impl AsyncFnMut() -> Option<RunInput>,
    ) -> Result<Option<Self>, Box<RunResult>> {
        if !std::mem::take(&mut request.files.upload) {
            return Ok(None);
        }
        let refuse = |error: io::Error| {
            let problem = Code::Invalid.problem(format!("cannot take the files: {error}"));
            Box::new(not_started(Status::Invalid, problem))
        };
        let mut staged = Self::new().map_err(refuse)?;
        loop {
            match next().await {
                Some(RunInput::File(Piece::End)) => {
                    staged.accept(Piece::End).map_err(refuse)?;
                    return Ok(Some(staged));
                }
                Some(RunInput::File(piece)) => staged.accept(piece).map_err(refuse)?,
                _ => return Err(refuse(io::ErrorKind::UnexpectedEof.into())),
            }
        }
    }

    fn accept(&mut self, piece: Piece) -> io::Result<()> {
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
