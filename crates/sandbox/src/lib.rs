//! Confines a process with namespaces, Landlock, seccomp and cgroups.
//!
//! Start a [`Launcher`] while the program has one thread. Give it a [`Spec`] to get a [`Sandbox`],
//! and give that a [`Command`] to get a [`Process`]. Every call blocks, and every handle exposes a
//! descriptor that turns readable when its next answer is ready, so an event loop can drive it.
//!
//! The order in which a sandbox is set up is in `process/init.rs`.

mod cgroup;
mod channel;
mod error;
mod folders;
mod handle;
pub mod host;
mod identity;
mod landlock;
mod landlock_abi;
mod landlock_ruleset;
mod mounts;
mod network;
mod platform;
pub mod probe;
mod process;
mod released;
mod root_inside;
mod seccomp;
mod spec;
mod sys;
mod trace;

pub use cgroup::{CgroupVersion, prepare as prepare_cgroups};
pub use channel::is_hang_up;
pub use error::{Cause, Error};
pub use folders::Folders;
pub use handle::{
    Asking, Checking, DecoyNetwork, Held, Launcher, Network, Pending, Process, Programs, Root,
    Sandbox, Starting, Streams,
};
pub use mounts::disk_footprint;
pub use released::Range;
pub use spec::{
    Access, Builtin, COLLECTION_TIME, Call, Command, Config, Cover, DISK_FOLDER, Exit,
    GeneratedFile, HOME, Image, Kept, KeptPath, Limit, Limits, Memory, News, OUTPUT, Program,
    ProgramStart, Region, Report, Source, Spec, TerminalSize, VAR_TMP, WORKSPACE,
};
pub use stockade_switches as switches;
pub use trace::{Attempt, Intent, Tracer};
