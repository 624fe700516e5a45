//! The caller's handle to a range: the place where the adversarial suite keeps its decoys.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::error::Result;
use crate::handle::{Launcher, Network, Starting};
use crate::process::messages::Protocol;
use crate::spec::Command;

/// Network, IPC and UTS namespaces with no route out, which stand in for the host's.
///
/// A sandbox made here is like any other. But if its guards fail, it reaches only the range.
#[derive(Debug, Clone)]
pub struct Range {
    outside: Network,
    launcher: Launcher,
}

impl Range {
    /// The range's host name.
    pub const HOST_NAME: &str = "stockade-range";

    pub(crate) fn new(outside: Network, launcher: Launcher) -> Self {
        Self { outside, launcher }
    }

    /// Creates sandboxes in the range.
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// Makes listening sockets in the range.
    pub fn network(&self) -> &Network {
        &self.outside
    }

    /// A TCP socket in the range that can be connected to `address`.
    pub fn tcp_client(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.outside.bind(Protocol::TcpClient, address)
    }

    /// Starts a process in the range and in no sandbox, with the rights of the launcher's caller.
    pub fn spawn_unconfined(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Starting> {
        self.outside.spawn(command, descriptors)
    }
}
