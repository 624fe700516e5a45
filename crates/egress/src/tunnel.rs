//! Copies bytes between the task and a host that it may `connect` to.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::destination::Destination;
use crate::dial::{Dialled, dial};
use crate::gate::{Lease, Private};
use crate::rejection::Rejection;
use crate::task::Task;
use crate::traffic::{Count, Exchange};

/// The first byte of a TLS connection.
pub(crate) const TLS_HANDSHAKE: u8 = 0x16;
pub(crate) const BUFFER: usize = 16 * 1024;
const PIPE: usize = 1024 * 1024;

/// A connection to the outside that is waiting for its client.
pub(crate) struct Tunnel {
    task: Arc<Task>,
    to: Destination,
    upstream: Dialled,
    permit: Lease,
}

impl Tunnel {
    /// Connects to `to`, unless its requests have to be read.
    pub(crate) async fn open(
        task: &Arc<Task>,
        to: &Destination,
    ) -> Result<Option<Self>, Rejection> {
        let permit = task.gate.admit_tunnel(to, task.closed.child_token()).await;
        let Some(permit) = permit? else {
            return Ok(None);
        };
        let upstream = dial(task, to, Private::NeedsPermit).await?;
        Ok(Some(Self {
            task: task.clone(),
            to: to.clone(),
            upstream,
            permit,
        }))
    }

    /// Copies until both sides have closed. `early` is what the client has sent already.
    pub(crate) async fn run(mut self, mut client: TcpStream, early: Bytes) {
        let (task, to) = (&self.task, &self.to);
        let (mut from_client, to_client) = client.split();
        let (from_server, mut to_server) = self.upstream.stream.split();
        let Exchange { sent, received } = &*self.upstream.exchange;
        let outward = async {
            let opening = checked_opening(task, to, &mut from_client, early.into()).await?;
            task.meter.charge(opening.len())?;
            sent.add(opening.len());
            to_server.write_all(&opening).await?;
            drop(opening);
            copy(task, sent, from_client, to_server).await
        };
        let complete = tokio::select! {
            biased;
            () = self.permit.token().cancelled() => false,
            () = self.upstream.lease.token().cancelled() => false,
            copied = async { tokio::try_join!(outward, copy(task, received, from_server, to_client)) } => copied.is_ok(),
        };
        if !complete {
            // A reset, so that the client does not take a cut stream for a whole one.
            let _ = client.set_zero_linger();
        }
    }
}

/// The client's first bytes. If they start TLS, they must not name another host: a server that
/// hosts many names would hand the connection to that one.
async fn checked_opening(
    task: &Task,
    to: &Destination,
    client: &mut ReadHalf<'_>,
    mut opening: Vec<u8>,
) -> io::Result<Vec<u8>> {
    let mut acceptor = Acceptor::default();
    let mut parsed = 0;
    let named = loop {
        let is_tls = starts_tls(&opening);
        if is_tls == Some(false) {
            return Ok(opening);
        }
        let mut unparsed = opening.split_at(parsed).1;
        if unparsed.is_empty() || is_tls.is_none() {
            opening.reserve(2048);
            if client.read_buf(&mut opening).await? == 0 {
                return Ok(Vec::new());
            }
            continue;
        }
        parsed += acceptor.read_tls(&mut unparsed)?;
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => match accepted.client_hello().server_name() {
                Some(name) if !name.parse().is_ok_and(|name| to.goes_by(&name)) => {
                    break name.to_owned();
                }
                _ => return Ok(opening),
            },
            Err(_) => break "a host that cannot be read".into(),
        }
    };
    task.gate.record(to.mismatch("the TLS handshake", named));
    Err(io::ErrorKind::PermissionDenied.into())
}

/// Whether some server would take these bytes for TLS; `None` until more have come. Go's also
/// takes a first record of a made-up version, and a warning before the hello.
fn starts_tls(opening: &[u8]) -> Option<bool> {
    const ALERT: u8 = 0x15;
    const HELLO_OR_WARNING: u8 = 1;
    match opening {
        [TLS_HANDSHAKE, 3, ..] => Some(true),
        [ALERT | TLS_HANDSHAKE, ..0x10, _, _, _, first, ..] => Some(*first == HELLO_OR_WARNING),
        [] | [ALERT | TLS_HANDSHAKE] | [ALERT | TLS_HANDSHAKE, ..0x10, ..] => None,
        _ => Some(false),
    }
}

/// Copies one direction. Once it carries bulk, the kernel moves the bytes if a pipe is free.
async fn copy(
    task: &Task,
    count: &Count,
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        task.meter.charge(buffer.len())?;
        count.add(buffer.len());
        to.write_all(&buffer).await?;
        if buffer.len() == BUFFER
            && let Ok(_slot) = task.pipes.try_acquire()
        {
            splice_to_end(task, count, from.as_ref(), to.as_ref()).await?;
            break;
        }
        buffer.clear();
    }
    to.shutdown().await
}

async fn splice_to_end(
    task: &Task,
    count: &Count,
    from: &TcpStream,
    to: &TcpStream,
) -> io::Result<()> {
    let (out, into) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // A user's pipe pages are rationed, and a small pipe is only slower.
    let _ = fcntl_setpipe_size(&into, PIPE);
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    loop {
        let fill = || Ok(splice(from, None, &into, None, PIPE, flags)?);
        let mut held = from.async_io(Interest::READABLE, fill).await?;
        if held == 0 {
            return Ok(());
        }
        task.meter.charge(held)?;
        count.add(held);
        while held > 0 {
            let drain = || Ok(splice(&out, None, to, None, held, flags)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
}
