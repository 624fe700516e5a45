//! A connection to the outside whose bytes count against the task's `network` limit.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::dial::Dialled;
use crate::meter::Meter;

/// An upstream connection that is metered, and that fails once its lease has ended.
pub(crate) struct Metered {
    dialled: Dialled,
    meter: Arc<Meter>,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Metered {
    pub(crate) fn new(dialled: Dialled, meter: Arc<Meter>) -> Self {
        let ended = Box::pin(dialled.lease.token().clone().cancelled_owned());
        Self {
            dialled,
            meter,
            ended,
        }
    }

    fn stream(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if self.ended.as_mut().poll(cx).is_ready() {
            return Err(io::Error::other("the connection is no longer permitted"));
        }
        Ok(Pin::new(&mut self.dialled.stream))
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(self.stream(cx)?.poll_read(cx, buf))?;
        let read = buf.filled().len() - before;
        let paid = self.meter.charge(read);
        let paid = paid.map(|()| self.dialled.exchange.received.add(read));
        Poll::Ready(paid.inspect_err(|_| buf.set_filled(before)))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.stream(cx)?.poll_write_ready(cx))?;
        self.meter.charge(buf.len())?;
        let outcome = Pin::new(&mut self.dialled.stream).poll_write(cx, buf);
        let written = if let Poll::Ready(Ok(written)) = outcome {
            written
        } else {
            0
        };
        self.meter.refund(buf.len() - written);
        self.dialled.exchange.sent.add(written);
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(cx)?.poll_shutdown(cx)
    }
}
