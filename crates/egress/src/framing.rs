//! Notices HTTP/1 requests that give both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper refuses the other ambiguous framings itself. This one it repairs, by dropping the length
//! before anyone sees the request, so the heads are read here a second time as they go by.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Longest start of a line that is kept: enough for a length header.
const LINE_START: usize = 64;

/// A client's stream, observed. The connection must end after its first chunked request,
/// because the heads that follow a chunked body are not tracked.
pub(crate) struct Observed<S> {
    pub(crate) stream: S,
    heads: Heads,
}

/// Whether the connection's chunked request has been seen to be unambiguous.
#[derive(Clone, Default)]
pub(crate) struct ChunkedIsSound(Arc<AtomicBool>);

impl ChunkedIsSound {
    pub(crate) fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl<S> Observed<S> {
    pub(crate) fn new(stream: S) -> (Self, ChunkedIsSound) {
        let heads = Heads::default();
        let verdict = heads.verdict.clone();
        (Self { stream, heads }, verdict)
    }
}

#[derive(Default)]
struct Heads {
    line: Vec<u8>,
    length: Option<u64>,
    encoded: bool,
    body_left: u64,
    done: bool,
    verdict: ChunkedIsSound,
}

impl Heads {
    fn observe(&mut self, mut bytes: &[u8]) {
        while !self.done {
            let skipped = self.body_left.min(bytes.len() as u64);
            self.body_left -= skipped;
            let Some((&byte, rest)) = bytes.split_at(skipped as usize).1.split_first() else {
                return;
            };
            bytes = rest;
            match byte {
                b'\n' => self.end_line(),
                b' ' | b'\t' | b'\r' => {}
                _ if self.line.len() < LINE_START => self.line.push(byte.to_ascii_lowercase()),
                _ => {}
            }
        }
    }

    fn end_line(&mut self) {
        if let Some(digits) = self.line.strip_prefix(b"content-length:") {
            self.length = str::from_utf8(digits)
                .ok()
                .and_then(|digits| digits.parse().ok());
            self.done = self.length.is_none() || self.line.len() == LINE_START;
        } else if self.line.starts_with(b"transfer-encoding:") {
            self.encoded = true;
        } else if self.line.is_empty() && self.encoded {
            self.verdict
                .0
                .store(self.length.is_none(), Ordering::Release);
            self.done = true;
        } else if self.line.is_empty() {
            self.body_left = self.length.take().unwrap_or(0);
        }
        self.line.clear();
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Observed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.heads.observe(buf.filled().split_at(before).1);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Observed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_is_the_same_however_the_bytes_are_cut() {
        let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
        let both = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\ncontent-LENGTH:\t3\r\n\r\n";
        let carrying = |body| {
            format!(
                "PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}",
                str::len(body)
            )
        };
        for (text, sound) in [
            (chunked.to_owned(), true),
            (both.to_owned(), false),
            (carrying(both) + chunked, true),
            (carrying(chunked) + both, false),
        ] {
            for size in 1..=text.len() {
                let mut heads = Heads::default();
                text.as_bytes()
                    .chunks(size)
                    .for_each(|piece| heads.observe(piece));
                assert_eq!(heads.verdict.get(), sound, "{text:?} in pieces of {size}");
            }
        }
    }
}
