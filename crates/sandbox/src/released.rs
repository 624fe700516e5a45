//! Names that version 0.1 exported, and that have plainer ones now.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::error::Result;
pub use crate::handle::DecoyNetwork as Range;
use crate::handle::Launcher;
use crate::sys;

impl Launcher {
    /// The earlier name of [`Launcher::decoy_network`].
    pub fn range(&self, addresses: &[Ipv4Addr], hidden: PathBuf) -> Result<Range> {
        self.decoy_network(addresses, hidden, None)
    }
}

/// The earlier name of [`probe_syscall`](crate::probe::probe_syscall).
pub fn knock(name: &str) -> io::Result<()> {
    sys::probe_syscall(name)
}
