//! What the log says of a run beyond its decisions: its inputs, its programs and its traffic.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The files of one upload or write.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HashedInputs {
    /// The first of them, in the order in which they came.
    pub files: Vec<HashedInput>,
    /// How many more there are.
    pub omitted: u64,
    /// The SHA-256 of what `sha256sum --zero` prints for all of them, in that order.
    pub sha256: String,
}

/// A file that a caller gave to a task.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HashedInput {
    /// Its path within the upload, or the path that was written.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// The SHA-256 of its content, in hex.
    pub sha256: String,
}

/// How many programs a task with `record_programs` has started.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct ProgramCount {
    /// All of them.
    pub started: u64,
    /// Those that have no record of their own.
    pub omitted: u64,
}

/// The bytes that the proxy has exchanged with one host for a task, with those of TLS and HTTP.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Traffic {
    /// `HOST:PORT`, `(forwarded)` for the task's own servers, or `(others)` beyond the first 200.
    pub host: String,
    /// From the task.
    pub sent_bytes: u64,
    /// To the task.
    pub received_bytes: u64,
}
