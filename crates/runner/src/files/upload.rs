//! Receives a caller's files on a node.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_policy::Limits;
use stockade_protocol::run::{RunId, RunInput};
use stockade_protocol::transfer::{Folder, Links, Piece, Unpacker};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::room::{Claim, Space};
use super::uploaded::Uploaded;
use crate::observe::Observer;

/// How many pieces may wait for the disk.
const PIECES_AHEAD: usize = 16;

/// Each file, folder and link counts as whole blocks of this size, and as at least one.
const BLOCK_BYTES: u64 = 4096;

/// The longest wait for the next piece.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// The longest time for a whole upload, during which the run holds its place on the node.
const TOTAL_TIME: Duration = Duration::from_secs(3600);

/// One run's uploaded workspace. Dropping it removes the files.
pub struct Upload {
    folder: PathBuf,
}

/// Why an upload is not whole.
pub(crate) enum Broken {
    /// It is larger than the `disk` limit.
    TooLarge,
    Cancelled(String),
    Failed(io::Error),
}

impl Upload {
    /// Unpacks pieces from `input` into a new folder beneath `inputs`, until the last.
    /// `earlier` is the store of uploaded files, with the name of the run's caller.
    pub(crate) async fn receive(
        inputs: &Path,
        run: RunId,
        limits: &Limits,
        earlier: Option<(&Uploaded, &str)>,
        input: &mut mpsc::Receiver<RunInput>,
        observer: &Observer,
    ) -> Result<Self, Broken> {
        let folder = inputs.join(run.to_string());
        let mut claim = Claim::on(inputs);
        claim.spend(entries(1), || DirBuilder::new().mode(0o700).create(&folder))?;
        let upload = Self { folder };
        let mut unpacker = Unpacker::new(Folder::open(&upload.folder)?, Links::Allowed);
        let (pieces, mut unwritten) = mpsc::channel(PIECES_AHEAD);
        let mut session = earlier.map(|(store, caller)| store.session(caller));
        let mut hashes = observer.input_hashes();
        // The writer owns the folder, so it is removed only after the last write.
        let writer = tokio::task::spawn_blocking(move || {
            let mut write = |piece: Piece| {
                hashes.take(&piece);
                unpack(piece, &mut unpacker, &mut claim)
            };
            std::iter::from_fn(|| unwritten.blocking_recv()).try_for_each(|piece| {
                match &mut session {
                    Some(session) => session.pass(piece, &mut write),
                    None => write(piece),
                }
            })?;
            io::Result::Ok((upload, hashes))
        });
        let passed = pass_pieces(input, limits, pieces).await;
        let (upload, hashes) = writer.await.map_err(io::Error::from)??;
        if let Err(broken) = passed {
            upload.remove().await;
            return Err(broken);
        }
        observer.note_inputs(hashes);
        Ok(upload)
    }

    /// Makes the folder `inputs`, or empties it of what a node that was killed left there.
    pub fn clear_all(inputs: &Path) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(inputs)?;
        fs::read_dir(inputs)?.try_for_each(|left| fs::remove_dir_all(left?.path()))
    }

    /// Removes the files without holding up the runtime.
    pub(crate) async fn remove(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            tracing::warn!(folder = ?self.folder, %error, "an upload could not be removed");
        }
    }
}

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// Writes a piece, if the node has room for it.
///
/// A size that is announced is claimed at once. So of two uploads that do not fit together, the
/// later is refused and the earlier goes on.
fn unpack(piece: Piece, unpacker: &mut Unpacker, claim: &mut Claim) -> io::Result<()> {
    let (path, announced) = match &piece {
        Piece::Total(bytes) => (None, *bytes),
        Piece::File { header, .. } | Piece::Held { header, .. } => {
            (Some(&header.path), header.bytes)
        }
        Piece::Folder(path) | Piece::Link(path, _) => (Some(path), 0),
        Piece::More(_) | Piece::End => (None, 0),
    };
    if announced > 0 {
        claim.hold(Space::of_bytes(announced))?;
    }
    // Each name in a path may be new.
    let mut space = entries(path.map_or(0, |path| path.as_path().iter().count() as u64));
    space.bytes += piece.content_bytes();
    claim.spend(space, || unpacker.accept(piece))
}

fn entries(count: u64) -> Space {
    Space {
        bytes: count * BLOCK_BYTES,
        entries: count,
    }
}

/// Passes pieces on up to the last, or until the writer has failed.
async fn pass_pieces(
    input: &mut mpsc::Receiver<RunInput>,
    limits: &Limits,
    writer: mpsc::Sender<Piece>,
) -> Result<(), Broken> {
    let mut meter = Meter {
        blocks_left: limits.disk_bytes.div_ceil(BLOCK_BYTES),
        folder: PathBuf::new(),
    };
    let deadline = Instant::now() + TOTAL_TIME;
    loop {
        let piece = tokio::select! {
            piece = next_piece(input, deadline) => piece?,
            () = writer.closed() => return Ok(()),
        };
        let is_last = piece == Piece::End;
        meter.charge(&piece).ok_or(Broken::TooLarge)?;
        if writer.send(piece).await.is_err() || is_last {
            return Ok(());
        }
    }
}

async fn next_piece(
    input: &mut mpsc::Receiver<RunInput>,
    deadline: Instant,
) -> Result<Piece, Broken> {
    let deadline = deadline.min(Instant::now() + IDLE_TIME);
    loop {
        return match timeout_at(deadline, input.recv()).await {
            Ok(Some(RunInput::File(piece))) => Ok(piece),
            Ok(Some(RunInput::Resize(_))) => continue,
            Ok(Some(input)) if input.is_job_control() => continue,
            Ok(Some(RunInput::Cancel { reason })) => Err(Broken::Cancelled(reason)),
            Ok(Some(RunInput::Signal(_))) => Err(Broken::Cancelled(
                "interrupted before the task started".into(),
            )),
            Ok(_) => Err(io::Error::other("it ended before its last piece").into()),
            Err(_) => Err(io::Error::other("it took too long").into()),
        };
    }
}

/// Counts what pieces take on disk, before they are written.
struct Meter {
    blocks_left: u64,
    /// A folder that has been counted, as have those above it.
    folder: PathBuf,
}

impl Meter {
    fn charge(&mut self, piece: &Piece) -> Option<()> {
        let (folder, blocks) = match piece {
            Piece::Folder(path) => (path.as_path(), 0),
            Piece::Link(path, _) => (path.as_path().parent()?, 1),
            Piece::File { header, .. } | Piece::Held { header, .. } => (
                header.path.as_path().parent()?,
                header.bytes.div_ceil(BLOCK_BYTES).max(1),
            ),
            Piece::Total(bytes) => return (bytes / BLOCK_BYTES <= self.blocks_left).then_some(()),
            Piece::More(_) | Piece::End => return Some(()),
        };
        let counted = folder
            .iter()
            .zip(&self.folder)
            .take_while(|(new, old)| new == old)
            .count();
        self.blocks_left = self
            .blocks_left
            .checked_sub(blocks + folder.iter().skip(counted).count() as u64)?;
        self.folder = folder.to_owned();
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use stockade_protocol::transfer::{FileHeader, RelativePath};

    use super::*;

    async fn receive(inputs: &Path, pieces: Vec<Piece>) -> Result<Upload, Broken> {
        let (sender, mut input) = mpsc::channel(16);
        pieces
            .into_iter()
            .for_each(|piece| sender.try_send(RunInput::File(piece)).unwrap());
        drop(sender);
        let limits = Limits {
            disk_bytes: 4 * BLOCK_BYTES,
            ..Limits::default()
        };
        Upload::receive(
            inputs,
            RunId::generate(),
            &limits,
            None,
            &mut input,
            &Observer::default(),
        )
        .await
    }

    fn file(path: &str, bytes: u64) -> Piece {
        let header = FileHeader {
            path: RelativePath::new(path).unwrap(),
            bytes,
            executable: false,
            modified: None,
        };
        Piece::File {
            header,
            data: "x".into(),
        }
    }

    #[tokio::test]
    async fn an_upload_is_whole_and_within_the_limit_or_leaves_nothing() {
        let inputs = tempfile::tempdir().unwrap();
        let inputs = inputs.path();
        let upload = receive(
            inputs,
            vec![file("a/b/one", 1), file("a/two", 1), Piece::End],
        )
        .await
        .ok()
        .unwrap();
        assert_eq!(fs::read(upload.folder.join("a/b/one")).unwrap(), b"x");
        upload.remove().await;
        assert!(matches!(
            receive(inputs, vec![file("a/b/c/d/one", 1)]).await,
            Err(Broken::TooLarge)
        ));
        assert!(matches!(
            receive(inputs, vec![Piece::Total(1), file("a", u64::MAX)]).await,
            Err(Broken::TooLarge)
        ));
        assert!(matches!(
            receive(inputs, vec![file("a", 1)]).await,
            Err(Broken::Failed(_))
        ));
        assert_eq!(fs::read_dir(inputs).unwrap().count(), 0);
    }
}
