//! Files at a sandbox's boundary: uploads and `path` parameters on the way in, and scanned outputs
//! on the way out.

pub(crate) mod baseline;
pub(crate) mod collector;
pub(crate) mod excluded;
pub(crate) mod operations;
pub(crate) mod parameters;
mod quarantine;
pub(crate) mod release;
pub(crate) mod room;
pub(crate) mod upload;
pub(crate) mod uploaded;

pub use quarantine::Quarantine;

use crate::isolation::{Command, Program};

/// The command that runs a built-in and leaves its sandbox open.
pub(crate) fn builtin(name: &str, args: Vec<String>) -> Command {
    Command {
        program: Program::Builtin(name.to_owned()),
        args,
        env: Default::default(),
        cwd: "/".into(),
        terminal: None,
        joins_streams: false,
        ends_sandbox: false,
        user: None,
    }
}
