//! How tasks are isolated. This is the only module that talks to the `sandbox` crate, so a second
//! kind of isolation would go here.
//!
//! [`Isolation`] makes a `Sandbox` from a `Spec`, and that runs a [`Command`] as a [`Process`].
//! These handles are awaited, and hide the blocking ones beneath. Plain data, and what code inside
//! a sandbox needs, is re-exported as it is.

mod endpoint;
mod forbidden;
mod host;
mod inquest;
mod range;
mod sandbox;
mod standby;
mod stillness;
mod wait;

pub use stockade_sandbox::{
    Access, Builtin, Call, Cause, Command, Error, Exit, HOME, Kept, KeptPath, Memory, OUTPUT,
    Program, ProgramStart, Region, Source, Streams, WORKSPACE, prepare_cgroups, probe,
};
pub(crate) use stockade_sandbox::{
    Attempt, COLLECTION_TIME, Config, Cover, DISK_FOLDER, Folders, GeneratedFile, Image, Intent,
    Limit, Limits, News, Report, Spec, TerminalSize, Tracer, VAR_TMP, disk_footprint,
    host as guards, is_hang_up,
    switches::{Guard, is_on},
};

pub use self::endpoint::Endpoint;
pub use self::host::Isolation;
pub use self::range::Range;
pub use self::sandbox::Process;
pub(crate) use self::sandbox::{Inspector, Pending, Sandbox};
pub(crate) use self::stillness::Motion;
pub(crate) use self::wait::failed;
