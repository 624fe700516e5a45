//! One module for each process, and the messages between them.
//!
//! ```text
//! caller ── launcher ── keeper ── PID 1 ── command
//!           one         one for each sandbox
//! ```
//!
//! Each is forked from the one before, and each has a single thread. For a caller that needs only one
//! sandbox, the launcher is the keeper. For any other, a spare waits beside the launcher.
//! In an open sandbox, a supervisor stands between PID 1 and each command. Where programs are
//! recorded, the keeper has a second child, the recorder.

mod command;
pub(crate) mod decoy_network;
mod init;
mod keeper;
pub(crate) mod launcher;
pub(crate) mod messages;
mod reaper;
mod recorder;
mod shell;
mod spare;
mod supervisor;
mod supervisors;
mod user;
mod watch;
mod watchdog;

use std::io;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, Timespec};

/// Turns readable when a child has died. `SIGCHLD` must be blocked.
fn deaths() -> io::Result<SignalFd> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?)
}

/// Waits until a descriptor is ready or the time has passed.
pub(crate) fn poll(
    descriptors: &mut [PollFd<'_>],
    timeout: Option<std::time::Duration>,
) -> io::Result<()> {
    let timeout = timeout
        .map(Timespec::try_from)
        .transpose()
        .map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| rustix::event::poll(descriptors, timeout.as_ref()))?;
    Ok(())
}
