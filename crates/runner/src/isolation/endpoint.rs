//! The runner's end of a task's pipe or terminal.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rustix::io::Errno;
use rustix::termios::{SpecialCodeIndex, Winsize, tcgetattr, tcsetwinsize};
use stockade_protocol::run::TerminalSize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

/// The capacity of a pipe.
const CHUNK_BYTES: usize = 64 << 10;

/// A descriptor that is read and written without blocking.
pub struct Endpoint(AsyncFd<OwnedFd>);

impl Endpoint {
    /// Takes over a pipe's end or a terminal's master.
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        super::wait::watch(descriptor, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    /// The next bytes, or `None` at the end. Once `dead` fires, only what is already there is read:
    /// the task may have passed its end to a process outside.
    pub async fn read(&self, dead: &CancellationToken) -> io::Result<Option<Bytes>> {
        let read = |descriptor: &OwnedFd| -> io::Result<Option<Bytes>> {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            match rustix::io::read(descriptor, rustix::buffer::spare_capacity(&mut chunk)) {
                // A terminal answers EIO when no one holds its other side.
                Ok(0) | Err(Errno::IO) => Ok(None),
                Err(errno) => Err(errno.into()),
                Ok(_) => {
                    chunk.shrink_to_fit();
                    Ok(Some(chunk.into()))
                }
            }
        };
        tokio::select! {
            biased;
            chunk = self.0.async_io(Interest::READABLE, read) => chunk,
            () = dead.cancelled() => match read(self.0.get_ref()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
                chunk => chunk,
            },
        }
    }

    pub(crate) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = bytes.get(self.write(bytes).await?..).unwrap_or_default();
        }
        Ok(())
    }

    /// Writes some of `bytes`, and says how many. If it is cancelled, it has written none.
    pub(crate) async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let mut ready = self.0.writable().await?;
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|inner| Ok(rustix::io::write(inner, bytes)?)) {
                return written;
            }
        }
    }

    /// Types the end-of-file key. Inside a line, the first press only ends that line.
    pub(crate) async fn type_end_of_file(&self, inside_a_line: bool) -> io::Result<()> {
        let key = tcgetattr(&self.0)?.special_codes[SpecialCodeIndex::VEOF];
        self.write_all(&vec![key; 1 + usize::from(inside_a_line)])
            .await
    }

    pub(crate) fn resize(&self, size: TerminalSize) -> io::Result<()> {
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.cols,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        Ok(tcsetwinsize(&self.0, size)?)
    }
}
