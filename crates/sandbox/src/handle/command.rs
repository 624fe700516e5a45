//! The caller's handles to one command in a sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::channel::{Channel, is_hang_up, out_of_turn};
use crate::error::{Cause, Result, Step};
use crate::process::messages::{FromProcess, ToProcess};
use crate::spec::Exit;

/// A process that is prepared and has run nothing. If this is dropped, it never does.
#[derive(Debug)]
pub struct Held(pub(super) Channel<ToProcess, FromProcess>);

impl Held {
    /// Lets its program start.
    pub fn release(self) -> Starting {
        // If this fails, `Starting::wait` says why.
        let _ = self.0.send(&ToProcess::Release, &[]);
        Starting(self.0)
    }
}

/// A process that is being started. Its descriptor turns readable when [`Starting::wait`] can return.
#[derive(Debug)]
pub struct Starting(pub(super) Channel<ToProcess, FromProcess>);

impl Starting {
    /// Whether the process, or its sandbox, has ended already.
    pub fn is_dead(&self) -> bool {
        self.0.is_closed()
    }

    /// Waits for the process and the caller's ends of its streams. If a limit has ended the sandbox
    /// first, the process is one that has ended with it.
    pub fn wait(self) -> Result<(Process, Streams)> {
        let (message, descriptors) = match self.0.receive() {
            Err(error) if is_hang_up(&error) => {
                let streams = Streams::closed().step(Cause::Launcher, "make pipes")?;
                return Ok((Process(self.0), streams));
            }
            received => received.step(Cause::Launcher, "start the command")?,
        };
        if let FromProcess::Failed(error) = message {
            return Err(error);
        }
        let streams = match <[OwnedFd; 3]>::try_from(descriptors) {
            Ok([stdin, stdout, stderr]) => Streams::Pipes {
                stdin,
                stdout,
                stderr,
            },
            Err(mut one) => Streams::Terminal(one.pop().ok_or_else(out_of_turn)?),
        };
        Ok((Process(self.0), streams))
    }
}

/// The caller's ends of a process's standard streams.
#[derive(Debug)]
pub enum Streams {
    /// Three pipes.
    Pipes {
        /// To write to.
        stdin: OwnedFd,
        /// To read from.
        stdout: OwnedFd,
        /// To read from.
        stderr: OwnedFd,
    },
    /// The master side of a terminal that belongs to the sandbox.
    Terminal(OwnedFd),
}

impl Streams {
    fn closed() -> io::Result<Self> {
        let (stdin, stdout, stderr) = (io::pipe()?.1, io::pipe()?.0, io::pipe()?.0);
        Ok(Self::Pipes {
            stdin: stdin.into(),
            stdout: stdout.into(),
            stderr: stderr.into(),
        })
    }
}

/// A confined process. Its descriptor turns readable when [`Process::wait`] can return.
#[derive(Debug)]
pub struct Process(Channel<ToProcess, FromProcess>);

impl Process {
    /// Signals the process and its process group. Does nothing once it has ended.
    ///
    /// In an open sandbox, `SIGKILL` reaches all that the process has started, even after its end.
    pub fn signal(&self, signal: i32) {
        let _ = self.0.send(&ToProcess::Signal(signal), &[]);
    }

    /// Waits until the process has ended. In an open sandbox, a second call waits for all that it started.
    pub fn wait(&self) -> Result<Exit> {
        match self.0.receive() {
            Ok((FromProcess::Exited(exit), _)) => Ok(exit),
            Ok((FromProcess::Failed(error), _)) => Err(error),
            Ok((FromProcess::Started, _)) => Err(out_of_turn()),
            Err(_) => Ok(Exit::SandboxEnded),
        }
    }
}

impl AsFd for Starting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
