//! What the runner and its collector say to each other.

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stockade_protocol::frame::Message;
use stockade_protocol::transfer::RelativePath;
use stockade_scan::{Finding, Kind};

/// What the runner wants.
#[derive(Deserialize, Serialize)]
pub(crate) struct Orders {
    /// Names and values to look for.
    pub(crate) secrets: Vec<(String, String)>,
    /// What is left of the `output` limit.
    pub(crate) room: u64,
    /// Whether the caller wants the patch.
    pub(crate) patch: bool,
    /// Whether the task still runs. Then only the patch is made, and no mode is changed.
    pub(crate) live: bool,
    /// Whether the caller wants the content of outputs.
    pub(crate) deliver: bool,
    /// Paths in the workspace that the task could not read, and that stay out of the patch.
    pub(crate) hidden: Vec<PathBuf>,
    /// Patterns for the paths that the caller leaves out of the patch.
    pub(crate) exclude: Vec<String>,
    /// Whether the task could write to an input on the host, which is then not the caller's alone.
    pub(crate) inputs_are_writable: bool,
}

/// What the collector says. The patch, if there is one, comes before the outputs.
#[derive(Deserialize, Serialize)]
pub(crate) enum Report {
    /// A file and its first bytes. The content is left out if nobody can want it.
    File {
        item: Item,
        executable: bool,
        sha256: String,
        findings: Vec<Finding>,

        #[serde(skip)]
        data: Bytes,
    },
    More(#[serde(skip)] Bytes),
    EmptyFolder(RelativePath),
    /// Something that can never be delivered, and why.
    Unfit(Item, String),
    /// A file for which the `output` limit has no room.
    TooLarge(Item),
    PatchDone,
    /// The size of all outputs.
    Total(u64),
    Done,
    Failed(String),
}

/// An output, or one file's part of the patch.
#[derive(Deserialize, Serialize)]
pub(crate) struct Item {
    pub(crate) path: RelativePath,
    pub(crate) patch: bool,
    pub(crate) bytes: u64,
    /// Whether it changes a page of the caller's own, and neither adds nor alters a script.
    pub(crate) keeps_scripts: bool,
}

impl Item {
    /// Whether the task brought about its findings of this kind.
    pub(crate) fn introduces(&self, kind: Kind) -> bool {
        !(self.patch && self.keeps_scripts && kind == Kind::Script)
    }

    pub(crate) fn new(path: RelativePath, patch: bool, bytes: u64) -> Self {
        Self {
            path,
            patch,
            bytes,
            keeps_scripts: false,
        }
    }
}

impl Message for Report {
    fn data(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::File { data, .. } | Self::More(data) => Some(data),
            _ => None,
        }
    }
}
