//! Turns a folder into the frames of a transfer, and those into a folder.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use rustix::fs::FileType;
use stockade_protocol::frame::{self, Reader};
use stockade_protocol::run::RunInput;
use stockade_protocol::transfer::{Entry, Folder, Links, Piece, RelativePath, Unpacker};
use tokio::io::{AsyncRead, ReadBuf};

use super::content::{not_regular, refuse_proc};
use super::stdout;
use crate::files::excluded::Excluded;

/// Prints the folder or file at `path` as a transfer, in which it has the path `name`.
pub(super) fn pack(path: &Path, name: &Path, exclude: &[String]) -> io::Result<()> {
    let (path, excluded) = (path.canonicalize()?, Excluded::new(exclude)?);
    let is_folder = path.is_dir();
    let mut output = BufWriter::new(stdout()?);
    let mut print = |piece: Piece| {
        let named = |own: &RelativePath| {
            let whole = if is_folder {
                name.join(own.as_path())
            } else {
                name.into()
            };
            RelativePath::new(whole.as_os_str().as_bytes()).ok()
        };
        let piece = piece.moved(named);
        let piece = piece.ok_or_else(|| io::Error::other("a path in it is too long"))?;
        output.write_all(&frame::encode(RunInput::File(piece)).map_err(io::Error::other)?)
    };
    let mut visit = |entry: &Entry<'_>| -> io::Result<bool> {
        if excluded.matches(entry.path.as_path(), entry.kind() == FileType::Directory) {
            return Ok(false);
        }
        refuse_proc(entry.parent)?;
        entry.send(&mut print).map(|()| true)
    };
    match (path.parent(), path.file_name()) {
        _ if is_folder => Folder::open(&path)?.walk(&mut visit)?,
        (Some(parent), Some(own)) if path.is_file() => {
            visit(&Folder::open(parent)?.entry(RelativePath::join(None, own)?)?)?;
        }
        _ => return Err(not_regular()),
    }
    print(Piece::End)?;
    output.flush()
}

/// Puts the transfer on standard input in `folder`. No link beneath that folder is followed.
pub(super) fn unpack(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut unpacker = Unpacker::new(Folder::open(folder)?, Links::Allowed);
    let mut frames = Reader::new(Blocking(io::stdin().lock()));
    loop {
        match frames.next().now_or_never() {
            Some(Ok(Some(RunInput::File(Piece::End)))) => return unpacker.accept(Piece::End),
            Some(Ok(Some(RunInput::File(piece)))) => unpacker.accept(piece)?,
            _ => return Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Lets a process with no runtime read frames. It waits in each read, so it is never pending.
struct Blocking<R>(R);

impl<R: Read + Unpin> AsyncRead for Blocking<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        const PIPE_BYTES: usize = 64 << 10;
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(PIPE_BYTES));
        let read = self.0.read(room);
        Poll::Ready(read.map(|length| buffer.advance(length)))
    }
}
