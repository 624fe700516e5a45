//! How an administrator asks a node for the files that it withheld.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::frame::Message;
use crate::run::{Output, RunId};

/// A question about a quarantine.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Inquiry {
    /// Which runs have files in it.
    Runs,
    /// Which files one run has.
    Files(RunId),
    /// The content of one.
    Fetch(RunId, WithheldFile),
}

/// Names a file of a run.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct WithheldFile {
    /// Its `path` in the run's result.
    pub path: String,
    /// Whether it is a part of the patch, and not an output.
    #[serde(default)]
    pub patch: bool,
}

/// A node's answer.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// To [`Inquiry::Runs`].
    Runs(Vec<QuarantinedRun>),
    /// To [`Inquiry::Files`].
    Files(Vec<Output>),
    /// To [`Inquiry::Fetch`]: the file's size. [`Reply::More`] follows until it is whole.
    Found(u64),
    /// The next bytes of the file.
    More(#[serde(skip)] Bytes),
    /// The quarantine has no such file.
    Absent,
    /// The quarantine could not be read.
    Failed(String),
}

impl Message for Reply {
    const MAX_BYTES: usize = 64 << 20;

    fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::More(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// What a quarantine holds of one run.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct QuarantinedRun {
    /// The run's id.
    pub run: RunId,
    /// How many files.
    pub files: u64,
    /// Their sizes together.
    pub bytes: u64,
}
