//! What the processes say to each other. A comment names the descriptors that travel with a message.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::spec::{Command, Exit, Limits, Report, Spec};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToLauncher {
    /// With the keeper's end of a channel.
    Keeper,
    /// With the ends of a channel to the range's launcher, and of one to its unconfined process.
    Range {
        addresses: Vec<Ipv4Addr>,
        hidden: PathBuf,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    /// With PID 1's end of the caller's channel.
    Create(Spec),
    /// With PID 1's end of the caller's channel, then the folders to read.
    Inspect(Limits),
    /// The same, for the folders of another keeper's sandbox.
    InspectBeside(Limits),
    /// The sandbox is taken into use, and its time starts to count.
    Begin,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromKeeper {
    /// With the sandbox's folders.
    Ready,
    Failed(Error),
    Ended(Report),
}

/// Each comes with a channel for its answers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToInit {
    /// Also with the descriptors for a built-in.
    Spawn(Command),
    /// Answered with a socket, or with an `errno` alone.
    Bind(Protocol, SocketAddr),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    /// A TCP socket of the address's family that is neither bound nor connected.
    TcpClient,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToProcess {
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromProcess {
    /// With three pipes or one terminal.
    Started,
    Failed(Error),
    Exited(Exit),
}
