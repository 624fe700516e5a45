//! A process in an open sandbox, or in one beside it.

use rustix::process::Signal;

use crate::isolation::{Command, Endpoint, Error, Process, Sandbox, Streams, failed};

pub(super) const KILL: i32 = Signal::KILL.as_raw();

/// A process, and the runner's ends of its pipes.
pub(super) struct Child {
    pub(super) process: Process,
    pub(super) stdin: Option<Endpoint>,
    pub(super) stdout: Endpoint,
    /// A terminal has none, and its `stdin` and `stdout` are the same.
    pub(super) stderr: Option<Endpoint>,
}

impl Child {
    pub(super) async fn spawn(sandbox: &Sandbox, command: Command) -> Result<Self, Error> {
        Self::of(sandbox.spawn(command, &[]).await?)
    }

    pub(super) fn of((process, streams): (Process, Streams)) -> Result<Self, Error> {
        let (stdin, stdout, stderr) = match streams {
            Streams::Pipes {
                stdin,
                stdout,
                stderr,
            } => (stdin, stdout, Some(stderr)),
            Streams::Terminal(master) => (master.try_clone().map_err(failed)?, master, None),
        };
        let open = |descriptor| Endpoint::new(descriptor).map_err(failed);
        Ok(Self {
            process,
            stdin: Some(open(stdin)?),
            stdout: open(stdout)?,
            stderr: stderr.map(open).transpose()?,
        })
    }
}
