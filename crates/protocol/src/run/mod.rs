//! A run as its caller sees it: the request, what flows while it lasts, and the result.

mod id;
pub(crate) mod interaction;
pub(crate) mod request;
mod result;
mod saved;
mod stream;

pub use id::{InvalidRunId, RunId};
pub use request::{Delegate, Files, RunRequest, TerminalSize};
pub use result::{Enforcement, Finding, Limit, Output, RunResult, Status, Usage};
pub use saved::Snapshot;
pub use stream::{RunEvent, RunInput, StdinWindow};
