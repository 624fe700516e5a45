//! What the processes say to each other. A comment names the descriptors that travel with a message.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::identity::Identity;
use crate::mounts::OwnCgroups;
use crate::network::Protocol;
use crate::spec::{Command, Exit, GeneratedFile, Limit, Limits, Report, Spec};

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
        decoys: Option<PathBuf>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    /// With PID 1's end of the caller's channel. With limits, the keeper also sets up the sandbox
    /// that will inspect this one, and its PID 1's end comes second.
    Create(Box<Spec>, Option<Limits>),
    /// Asks for that second sandbox, once the first has ended.
    InspectAsPrepared,
    /// With PID 1's end of the caller's channel, then the folders to read. The flag says whether
    /// they are those of root inside.
    Inspect(Limits, bool),
    /// The same, for the folders of another keeper's sandbox.
    InspectBeside(Limits, bool),
    /// The same, with the right to write to the folder for what the caller adds.
    AddBeside(Limits, bool),
    /// The sandbox is taken into use, and its time starts to count.
    Begin,
    /// The new wall time of an open sandbox.
    Extend(Duration),
    /// An open sandbox expires now. Any other ends.
    Expire,
    /// With a channel for the outcome. It closes with none once the task is over.
    Errand(Errand),
    Kill,
}

/// What a keeper does for its caller while the task runs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Errand {
    Freeze,
    Thaw,
    /// Answered with the task's `/`.
    ShowRoot,
}

impl ToKeeper {
    pub(crate) fn is_for_root(&self) -> bool {
        match self {
            Self::Create(spec, _) => spec.as_root,
            Self::Inspect(_, as_root)
            | Self::InspectBeside(_, as_root)
            | Self::AddBeside(_, as_root) => *as_root,
            _ => false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromKeeper {
    /// With a pidfd of PID 1, the memory events of an open sandbox, the reports of a recorder, the
    /// blanks, and then the sandbox's folders.
    Ready(Outline),
    Failed(Error),
    Expired(Option<Limit>),
    Ended(Report),
}

/// What the keeper and its caller still need of a spec once PID 1 has it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(crate) limits: Limits,
    pub(crate) is_open: bool,
    pub(crate) is_recorded: bool,
    pub(crate) blanks: usize,
}

impl From<&Spec> for Outline {
    fn from(spec: &Spec) -> Self {
        Self {
            limits: spec.limits,
            is_open: spec.is_open,
            is_recorded: spec.records_programs,
            blanks: spec.blanks.len(),
        }
    }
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

/// From the keeper to PID 1 of an open sandbox, which sends it back once it has killed all others.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Expire;

/// Each comes with a channel for its answers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToInit {
    /// Also with the descriptors for a built-in.
    Spawn(Command),
    /// For an open sandbox: the same, but the program waits for [`ToProcess::Release`].
    Hold(Command),
    /// Answered with a socket, or with an `errno` alone.
    Bind(Protocol, SocketAddr),
    /// Makes a file of the task's own. It has no answer.
    Write(GeneratedFile),
    /// Kills every other process. It has no answer.
    KillAll,
}

/// From PID 1, with the descriptors of its [`ToInit::Spawn`] or [`ToInit::Hold`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ToSupervisor {
    pub(crate) command: Command,
    pub(crate) is_held: bool,
}

/// The answers to a [`ToSupervisor`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    /// With the command's pid.
    Started(i32),
    /// The caller has heard of the command's end, and some of its processes are left.
    Reported,
    /// None of the command's processes is left.
    Idle,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToProcess {
    Release,
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromProcess {
    /// With three pipes or one terminal.
    Started,
    Failed(Error),
    Exited(Exit),
}
