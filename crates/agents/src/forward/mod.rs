//! The local end of a forward: a port of this host's loopback that leads to one in a sandbox.
//!
//! One `expose` operation lasts as long as the forward does. Each connection is a `forward`
//! operation of its own, which the node decides anew.

mod peer;

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use stockade_client::Backend;
use stockade_protocol::open::Operation;
use stockade_protocol::port::MOST_CONNECTIONS;
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult};
use stockade_protocol::{Code, Problem};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::holder;

const CHUNK_BYTES: usize = 64 << 10;
/// How long a server that is busy or away is asked again, and the pause between two tries.
const RETRY_TIME: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A port in a sandbox.
pub struct Forward {
    /// Where the sandbox is. `None` is this host.
    pub fleet: Option<Backend>,
    /// The sandbox.
    pub sandbox: RunId,
    /// The port inside.
    pub port: NonZeroU16,
    /// Hears of each connection that fails.
    pub complain: fn(&Problem),
}

impl Forward {
    /// Serves this user's connections to `local_port` of 127.0.0.1, or for 0 to a free port.
    /// `ready` gets the address once policy has agreed. The result says why the forward ended.
    pub async fn serve(
        self,
        local_port: u16,
        ready: impl FnOnce(SocketAddr),
    ) -> io::Result<RunResult> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await?;
        let (address, forward, exposed) = (listener.local_addr()?, Arc::new(self), Notify::new());
        let accept = async {
            exposed.notified().await;
            ready(address);
            forward.accept(listener).await
        };
        tokio::select! {
            result = forward.expose(&exposed) => Ok(result),
            never = accept => match never {},
        }
    }

    /// Once the port has been exposed, this outlasts a replica's restart.
    async fn expose(&self, exposed: &Notify) -> RunResult {
        let mut deadline = Instant::now();
        loop {
            let (events, mut received) = mpsc::channel(1);
            let operation = Operation::Expose(self.port.into());
            let (result, was_exposed) =
                tokio::join!(self.operate(operation, mpsc::channel(1).1, events), async {
                    received
                        .recv()
                        .await
                        .inspect(|_| exposed.notify_one())
                        .is_some()
                });
            if was_exposed {
                deadline = Instant::now() + RETRY_TIME;
            }
            let is_passing = matches!(
                code(&result),
                Some(Code::Unavailable | Code::Lost | Code::Busy)
            );
            if !is_passing || deadline <= Instant::now() {
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            // Further ones wait in the listener's queue.
            if connections.len() >= MOST_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((stream, _)) = listener.accept().await else {
                // It is out of descriptors until a connection ends.
                sleep(RETRY_PAUSE).await;
                continue;
            };
            // Unless it ends well, a connection is reset: half an answer must not look complete.
            let _ = stream.set_zero_linger();
            let forward = self.clone();
            connections.spawn(async move {
                if let Err(problem) = forward.connection(stream).await {
                    (forward.complain)(&problem);
                }
            });
        }
    }

    async fn connection(&self, mut stream: TcpStream) -> Result<(), Problem> {
        if !is_own(&stream).await {
            let message = "refused a connection that is another user's, or was closed at once";
            return Err(Code::Forbidden.problem(message));
        }
        let _ = stream.set_nodelay(true);
        let deadline = Instant::now() + RETRY_TIME;
        // An error is the client's own doing, as when it has seen enough.
        while let Ok(result) = self.carry(&mut stream).await {
            if code(&result) != Some(Code::Busy) || deadline <= Instant::now() {
                return result.problem.map_or(Ok(()), Err);
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Nothing is taken from the client until the server has the connection, so a try that found
    /// no room can be repeated.
    async fn carry(&self, stream: &mut TcpStream) -> io::Result<RunResult> {
        let (reader, mut writer) = stream.split();
        let ((input, unsent), (events, mut received)) = (mpsc::channel(2), mpsc::channel(2));
        let opened = Notify::new();
        let pass_out = async {
            while let Some(event) = received.recv().await {
                match event {
                    RunEvent::Opened(_) => opened.notify_one(),
                    RunEvent::Stdout(bytes) if bytes.is_empty() => {
                        rustix::net::sockopt::set_socket_linger(writer.as_ref(), None)?;
                        writer.shutdown().await?;
                    }
                    RunEvent::Stdout(bytes) => writer.write_all(&bytes).await?,
                    _ => {}
                }
            }
            Ok(())
        };
        let operation = Operation::Forward(self.port.into());
        let operate = async { Ok::<_, io::Error>(self.operate(operation, unsent, events).await) };
        let both = pin!(async { tokio::try_join!(operate, pass_out) });
        tokio::select! {
            both = both => both.map(|(result, ())| result),
            error = pass_in(reader, &opened, &input) => Err(error),
        }
    }

    async fn operate(
        &self,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        match &self.fleet {
            Some(fleet) => fleet.operate(self.sandbox, operation, input, events).await,
            None => holder::operate(self.sandbox, operation, input, events).await,
        }
    }
}

/// Passes the client's bytes on. It returns only if the client's connection fails.
async fn pass_in(
    mut from: ReadHalf<'_>,
    opened: &Notify,
    to: &mpsc::Sender<RunInput>,
) -> io::Error {
    opened.notified().await;
    loop {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        let (message, is_last) = match from.read_buf(&mut chunk).await {
            Ok(0) => (RunInput::StdinClosed, true),
            Ok(_) => (RunInput::Stdin(chunk.freeze()), false),
            Err(error) => return error,
        };
        if to.send(message).await.is_err() || is_last {
            return pending().await;
        }
    }
}

async fn is_own(stream: &TcpStream) -> bool {
    let (Ok(from), Ok(to)) = (stream.peer_addr(), stream.local_addr()) else {
        return false;
    };
    let user = tokio::task::spawn_blocking(move || peer::user(from, to)).await;
    matches!(user, Ok(Ok(Some(user))) if user == rustix::process::geteuid().as_raw())
}

fn code(result: &RunResult) -> Option<Code> {
    result.problem.as_ref().map(|problem| problem.code)
}
