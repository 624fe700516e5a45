//! The order to stop, on macOS and Windows.

use std::io;

/// The numbers that these signals have on Linux, where the task runs.
const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

/// Waits for the next Ctrl-C, SIGTERM or Ctrl-Break, and gives the signal that a task should get.
pub(crate) struct Interruptions {
    interrupt: system::Interrupt,
    terminate: system::Terminate,
}

impl Interruptions {
    /// Call this inside the runtime.
    pub(crate) fn listen() -> io::Result<Self> {
        let (interrupt, terminate) = system::listen()?;
        Ok(Self {
            interrupt,
            terminate,
        })
    }

    pub(crate) async fn next(&mut self) -> Option<i32> {
        tokio::select! {
            arrived = self.interrupt.recv() => arrived.map(|()| SIGINT),
            arrived = self.terminate.recv() => arrived.map(|()| SIGTERM),
        }
    }
}

/// A future that ends at the first interruption.
pub(crate) fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut interruptions = Interruptions::listen()?;
    Ok(async move { _ = interruptions.next().await })
}

#[cfg(unix)]
mod system {
    pub(super) use tokio::signal::unix::{Signal as Interrupt, Signal as Terminate};
    use tokio::signal::unix::{SignalKind, signal};

    pub(super) fn listen() -> std::io::Result<(Interrupt, Terminate)> {
        Ok((
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ))
    }
}

#[cfg(windows)]
mod system {
    pub(super) use tokio::signal::windows::{CtrlBreak as Terminate, CtrlC as Interrupt};
    use tokio::signal::windows::{ctrl_break, ctrl_c};

    pub(super) fn listen() -> std::io::Result<(Interrupt, Terminate)> {
        Ok((ctrl_c()?, ctrl_break()?))
    }
}
