//! QUIC's packets over a TCP connection, for networks that drop UDP.
//!
//! The node sends [`PREFACE`], and then each side sends packets, each after its length in two bytes.
//! The tunnel is trusted no more than a network is: TLS is inside the packets.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use quinn::{
    AsyncUdpSocket, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::mpsc,
    time::sleep,
};

/// Neither TLS nor HTTP starts with a zero, so the first byte tells a node from a caller.
pub(crate) const PREFACE: &[u8; 16] = b"\0stockade quic 1";

/// The largest packet that a QUIC endpoint accepts by default.
const MAX_PACKET: usize = 1472;
const PACKETS_IN: usize = 64;
/// More than these are dropped, as by a router, and QUIC then slows down.
const PACKETS_OUT: usize = 1024;
const BUFFER: usize = 32 << 10;
/// The time to pass on the last packets, which can hold either side's reason for closing.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// A QUIC endpoint for one connection, over a stream whose preface has been sent or read.
pub(crate) struct Tunnel {
    pub(crate) endpoint: Endpoint,
    stream: TcpStream,
    received: mpsc::Sender<Vec<u8>>,
    to_send: mpsc::Receiver<Vec<u8>>,
}

impl Tunnel {
    pub(crate) fn new(stream: TcpStream, server: Option<ServerConfig>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (outgoing, to_send) = mpsc::channel(PACKETS_OUT);
        let (received, incoming) = mpsc::channel(PACKETS_IN);
        let socket = Arc::new(Socket {
            local: stream.local_addr()?,
            peer: stream.peer_addr()?,
            outgoing,
            incoming: Mutex::new(incoming),
        });
        let (options, runtime) = (EndpointConfig::default(), Arc::new(TokioRuntime));
        Ok(Self {
            endpoint: Endpoint::new_with_abstract_socket(options, server, socket, runtime)?,
            stream,
            received,
            to_send,
        })
    }

    /// Carries packets until the peer hangs up or `done` comes, and then closes the endpoint.
    pub(crate) async fn carry(mut self, done: impl Future) {
        let (reader, writer) = self.stream.split();
        let receiving = async {
            tokio::select! {
                _ = receive(reader, self.received) => {}
                _ = done => {}
            }
            sleep(LAST_WORDS).await;
        };
        // After a failed write there may still be packets to read.
        let sending = async {
            send(writer, self.to_send).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            () = receiving => {}
            () = sending => {}
        }
        self.endpoint.close(0u32.into(), b"");
    }
}

async fn receive(reader: ReadHalf<'_>, received: mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER, reader);
    loop {
        let length = usize::from(reader.read_u16().await?);
        if !(1..=MAX_PACKET).contains(&length) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut packet = vec![0; length];
        reader.read_exact(&mut packet).await?;
        received.send(packet).await.map_err(io::Error::other)?;
    }
}

async fn send(writer: WriteHalf<'_>, mut to_send: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER, writer);
    while let Some(packet) = to_send.recv().await {
        let length = u16::try_from(packet.len()).map_err(io::Error::other)?;
        writer.write_u16(length).await?;
        writer.write_all(&packet).await?;
        if to_send.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}

/// What QUIC takes for its UDP socket.
#[derive(Debug)]
struct Socket {
    local: SocketAddr,
    peer: SocketAddr,
    outgoing: mpsc::Sender<Vec<u8>>,
    incoming: Mutex<mpsc::Receiver<Vec<u8>>>,
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.outgoing.try_send(transmit.contents.into()).ok();
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        facts: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut incoming = self.incoming.lock().unwrap_or_else(PoisonError::into_inner);
        // An error here would end the connection ahead of its last packets.
        let Some(packet) = ready!(incoming.poll_recv(context)) else {
            return Poll::Pending;
        };
        let len = packet.len();
        let room = buffers.first_mut().and_then(|buffer| buffer.get_mut(..len));
        let Some((room, facts)) = room.zip(facts.first_mut()) else {
            return Poll::Ready(Ok(0));
        };
        room.copy_from_slice(&packet);
        (facts.addr, facts.len, facts.stride) = (self.peer, len, len);
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    fn may_fragment(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
