//! Refuses a forward on macOS and Windows.
//!
//! A forwarded port serves only its own user, whom it finds in Linux's table of sockets. Without
//! that check, every user of the host could reach the sandbox with the caller's rights.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;

use stockade_client::Backend;
use stockade_protocol::Problem;
use stockade_protocol::run::{RunId, RunResult};

/// A port in a sandbox.
pub struct Forward {
    /// Where the sandbox is.
    pub fleet: Option<Backend>,
    /// The sandbox.
    pub sandbox: RunId,
    /// The port inside.
    pub port: NonZeroU16,
    /// Hears of each connection that fails.
    pub complain: fn(&Problem),
}

impl Forward {
    /// Fails, and listens on nothing.
    pub async fn serve(self, _: u16, _: impl FnOnce(SocketAddr)) -> io::Result<RunResult> {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "forwarding a port needs Linux, where this host's other users can be kept out of it",
        ))
    }
}
