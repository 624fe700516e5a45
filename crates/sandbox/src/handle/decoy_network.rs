//! The caller's handle to a decoy network: the place where the adversarial suite keeps its decoys.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use super::{Launcher, Network, Starting};
use crate::error::Result;
use crate::process::decoy_network;
use crate::spec::Command;

/// Network, IPC and UTS namespaces with no route out, which stand in for the host's.
///
/// A sandbox made here is like any other. If its guards fail, it reaches only the decoys.
#[derive(Debug, Clone)]
pub struct DecoyNetwork {
    outside: Network,
    launcher: Launcher,
}

impl DecoyNetwork {
    /// The decoy network's host name.
    pub const HOST_NAME: &str = decoy_network::HOST_NAME;

    pub(crate) fn new(outside: Network, launcher: Launcher) -> Self {
        Self { outside, launcher }
    }

    /// Creates sandboxes in the decoy network.
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// Makes listening sockets in the decoy network.
    pub fn network(&self) -> &Network {
        &self.outside
    }

    /// A TCP socket in the decoy network that can be connected to `address`.
    pub fn tcp_client(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.outside.tcp_client(address)
    }

    /// Starts a process here and in no sandbox, with the rights of the launcher's caller.
    pub fn spawn_unconfined(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Starting> {
        self.outside.spawn(command, descriptors)
    }
}
