//! The caller's way to a sandbox's PID 1.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::command::Starting;
use crate::channel::{Channel, is_hang_up};
use crate::error::{Cause, Result, Step};
use crate::network::Protocol;
use crate::process::messages::ToInit;
use crate::spec::Command;

/// Makes sockets in a sandbox's network namespace, which has only a loopback interface.
///
/// Each call waits for the sandbox's PID 1, which shares the task's processor limit.
#[derive(Debug, Clone)]
pub struct Network(pub(super) Arc<Mutex<Channel<ToInit, ()>>>);

impl Network {
    /// Listens on any port of any loopback address.
    pub fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.bind(Protocol::Tcp, address).map(TcpListener::from)
    }

    /// Binds to any port of any loopback address.
    pub fn bind_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.bind(Protocol::Udp, address).map(UdpSocket::from)
    }

    /// A TCP socket that can be connected to `address`.
    pub fn tcp_client(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.bind(Protocol::TcpClient, address)
    }

    /// A raw socket that receives every IPv4 packet with the SYN flag. A connection that waits in one of
    /// [`Spec::held_networks`] is accepted or refused once its packet is sent on this socket.
    ///
    /// Call it once, and only if the spec holds a network.
    pub fn connection_attempts(&self) -> io::Result<Option<OwnedFd>> {
        locked(&self.0)
            .receive()
            .map(|((), mut sockets)| sockets.pop())
    }

    pub(super) fn new(init: Channel<ToInit, ()>) -> Self {
        Self(Arc::new(Mutex::new(init)))
    }

    pub(super) fn is_closed(&self) -> bool {
        locked(&self.0).is_closed()
    }

    pub(crate) fn spawn(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Starting> {
        let request = self.ask(&ToInit::Spawn(command), descriptors);
        request
            .map(Starting)
            .step(Cause::Launcher, "send the command")
    }

    pub(crate) fn bind(&self, protocol: Protocol, address: SocketAddr) -> io::Result<OwnedFd> {
        let reply: Channel<(), i32> = self.ask(&ToInit::Bind(protocol, address), &[])?;
        let (errno, mut sockets) = reply.receive()?;
        sockets
            .pop()
            .ok_or_else(|| io::Error::from_raw_os_error(errno))
    }

    /// Sends a request to PID 1, with a channel of its own for the answers.
    pub(super) fn ask<Out: serde::Serialize, In: serde::de::DeserializeOwned>(
        &self,
        request: &ToInit,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<Channel<Out, In>> {
        let (reply, far) = Channel::pair()?;
        let init = locked(&self.0);
        match init.send(request, &[&[far.as_fd()], descriptors].concat()) {
            // If the sandbox has ended, the answer's channel says so too.
            Err(error) if !is_hang_up(&error) => Err(error),
            _ => Ok(reply),
        }
    }
}

pub(super) fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
