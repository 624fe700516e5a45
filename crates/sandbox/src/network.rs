//! The task's network: a loopback interface, and nothing else.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use crate::error::{Cause, Result, Step};
use crate::process::messages::Protocol;
use crate::switches::{Guard, is_on};
use crate::sys;

pub(crate) fn raise_loopback() -> Result<()> {
    if !is_on(Guard::NetworkNamespace) {
        return Ok(());
    }
    UnixDatagram::unbound()
        .and_then(|socket| sys::raise_interface(socket.as_fd(), "lo"))
        .step(Cause::Network, "bring up the loopback interface")?;
    // The namespace is the task's own, so no port in it needs a privilege.
    std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .step(Cause::Network, "open the low ports")
}

pub(crate) fn bind(protocol: Protocol, address: SocketAddr) -> io::Result<OwnedFd> {
    match protocol {
        Protocol::Tcp => TcpListener::bind(address).map(OwnedFd::from),
        Protocol::Udp => UdpSocket::bind(address).map(OwnedFd::from),
    }
}
