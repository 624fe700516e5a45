//! Why a sandbox was refused, in a form that can cross a process boundary.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// A step of set-up that failed. No task has run with that step missing.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{cause}: {message}")]
pub struct Error {
    /// The guard or the part of the request at fault.
    pub cause: Cause,
    /// What went wrong.
    pub message: String,
    /// How to mend it, where that is known.
    pub hint: Option<String>,
}

/// The guard or the part of a request that an [`Error`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Cause {
    /// The namespaces or the task's identity.
    #[error("namespaces")]
    Namespaces,
    /// The task's file system.
    #[error("mounts")]
    Mounts,
    /// The Landlock layer.
    #[error("Landlock")]
    Landlock,
    /// The system call filter.
    #[error("seccomp")]
    Seccomp,
    /// The limits on memory, processes and processors.
    #[error("cgroups")]
    Cgroups,
    /// The task's loopback network.
    #[error("network")]
    Network,
    /// A grant that cannot be enforced exactly.
    #[error("grant")]
    Grant,
    /// An input that cannot be used.
    #[error("input")]
    Input,
    /// The launcher, or the way to it.
    #[error("launcher")]
    Launcher,
    /// The record of the run, without which it does not start.
    #[error("audit log")]
    Audit,
}

impl Cause {
    pub(crate) fn error(self, message: impl Display) -> Error {
        Error {
            cause: self,
            message: message.to_string(),
            hint: None,
        }
    }
}

impl Error {
    /// The error, followed by its hint on a line that starts with `hint: `.
    pub fn with_hint(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{self}\nhint: {hint}"),
            None => self.to_string(),
        }
    }

    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self {
            hint: Some(hint.to_string()),
            ..self
        }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the step that a system error belongs to.
pub(crate) trait Step<T> {
    /// `action` completes the sentence "cannot ...".
    fn step(self, cause: Cause, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, cause: Cause, action: impl Display) -> Result<T> {
        self.map_err(|error| cause.error(format_args!("cannot {action}: {}", error.into())))
    }
}
