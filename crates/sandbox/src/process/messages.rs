//! What the processes say to each other. A comment names the descriptors that travel with a message.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::identity::Identity;
use crate::mounts::OwnCgroups;
use crate::network::Protocol;
use crate::spec::{Command, Exit, Limits, Report, Spec};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToLauncher {
    /// With the keeper's end of a channel.
    Keeper,
    /// The same, for a caller that needs no other: the launcher itself becomes the keeper.
    LastKeeper,
    /// With a channel, on which the launcher sends its pid and the pool's memory.
    Check,
    /// With the ends of a channel to the decoy network's launcher, and of one to its
    /// unconfined process.
    DecoyNetwork {
        addresses: Vec<Ipv4Addr>,
        hidden: PathBuf,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    /// With PID 1's end of the caller's channel.
    Create(Box<Spec>),
    /// With PID 1's end of the caller's channel, then the folders to read. The flag says whether
    /// they are those of root inside.
    Inspect(Limits, bool),
    /// The same, for the folders of another keeper's sandbox.
    InspectBeside(Limits, bool),
    /// The same, with the right to write to the folder for what the caller adds.
    AddBeside(Limits, bool),
    /// The sandbox is taken into use, and its time starts to count.
    Begin,
    Kill,
}

impl ToKeeper {
    pub(crate) fn is_for_root(&self) -> bool {
        match self {
            Self::Create(spec) => spec.as_root,
            Self::Inspect(_, as_root)
            | Self::InspectBeside(_, as_root)
            | Self::AddBeside(_, as_root) => *as_root,
            Self::Begin | Self::Kill => false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromKeeper {
    /// With a pidfd of PID 1, then the sandbox's folders.
    Ready,
    Failed(Error),
    Ended(Report),
}

/// From the keeper to PID 1. With the cgroups' entrances, then what came with the caller's request.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) spec: Spec,
    pub(crate) identity: Identity,
    /// The cgroups to show in `/sys`. A sandbox that only inspects folders has none.
    pub(crate) cgroups: Option<OwnCgroups>,
    /// How many entrances there are.
    pub(crate) entrances: usize,
}

/// Each comes with a channel for its answers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToInit {
    /// Also with the descriptors for a built-in.
    Spawn(Command),
    /// Answered with a socket, or with an `errno` alone.
    Bind(Protocol, SocketAddr),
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
