//! A connection from outside to a server of the task's own. It is metered like those that leave.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rustix::net::Shutdown;
use stockade_switches::{Guard, is_on};
use tokio::net::{TcpSocket, TcpStream};

use crate::meter::Meter;
use crate::proxy::Proxy;
use crate::stand_ins::Listed;
use crate::traffic::{Exchange, FORWARDED};

const CHUNK_BYTES: usize = 64 << 10;

/// A connection to a server inside the task's network namespace.
pub struct Visit {
    stream: TcpStream,
    meter: Arc<Meter>,
    exchange: Arc<Exchange>,
    _listed: Listed,
}

/// Why there is no [`Visit`].
#[derive(Debug, thiserror::Error)]
pub enum VisitError {
    /// The listener there is the proxy's, which leads out of the sandbox with the task's secrets.
    #[error("Stockade's own proxy listens there")]
    Proxy,
    /// The connection could not be made.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Visit {
    pub(crate) async fn open(
        proxy: &Proxy,
        socket: OwnedFd,
        to: SocketAddr,
    ) -> Result<Self, VisitError> {
        let is_the_proxys = || proxy.stand_ins.listens_at(to) && is_on(Guard::PortOfProxy);
        if is_the_proxys() {
            return Err(VisitError::Proxy);
        }
        rustix::io::ioctl_fionbio(&socket, true).map_err(io::Error::from)?;
        let socket = TcpSocket::from_std_stream(socket.into());
        // The proxy may begin to listen there at any time, so it learns the source beforehand.
        socket.bind(SocketAddr::new(to.ip(), 0))?;
        let from = socket.local_addr()?;
        if from == to {
            // The port was free, and the socket would connect to itself.
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let listed = proxy.stand_ins.list_visitor(from);
        let stream = socket.connect(to).await?;
        if is_the_proxys() {
            return Err(VisitError::Proxy);
        }
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            meter: proxy.task.meter.clone(),
            exchange: proxy.task.traffic.with(FORWARDED),
            _listed: listed,
        })
    }

    /// The server's next bytes, or none at their end. Dropping the future loses nothing.
    pub async fn read(&self) -> io::Result<Bytes> {
        loop {
            self.stream.readable().await?;
            let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
            match self.stream.try_read_buf(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => {
                    self.meter.charge(read?)?;
                    self.exchange.sent.add(chunk.len());
                    return Ok(chunk.freeze());
                }
            }
        }
    }

    /// Sends bytes, as fast as the server takes them.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        self.meter.charge(bytes.len())?;
        self.exchange.received.add(bytes.len());
        while !bytes.is_empty() {
            self.stream.writable().await?;
            match self.stream.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => bytes = bytes.get(written?..).unwrap_or_default(),
            }
        }
        Ok(())
    }

    /// Tells the server that nothing more comes. It may still answer.
    pub fn close_write(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(&self.stream, Shutdown::Write)?)
    }

    /// Ends the connection so that the server cannot take what it has for complete.
    pub fn reset(self) {
        let _ = self.stream.set_zero_linger();
    }
}
