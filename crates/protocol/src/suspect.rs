//! How an administrator looks at a suspect run on its node, freezes it, and keeps its files.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::audit::Traffic;
use crate::frame::Message;
use crate::problem::Problem;
use crate::run::RunId;

/// What a replica asks of a node.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Something about a run that is under way.
    Run(RunId, Measure),
    /// Which runs are frozen.
    Frozen,
    /// What it has kept.
    Kept,
    /// The entries of one archive.
    Entries(RunId),
    /// One archive.
    Fetch(RunId),
    /// Removes one archive.
    Remove(RunId),
}

/// What can be done about a run that is under way. The text names the administrator.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Only says how it stands.
    Look,
    /// Holds it still.
    Freeze(String),
    /// Lets it go on.
    Thaw,
    /// Copies its files into an archive on the node.
    Keep(String),
}

/// A node's answer.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// To [`Order::Frozen`], and with one run to every [`Measure`] but `Keep`.
    Runs(Vec<LiveRun>),
    /// To [`Order::Kept`]. With one archive, to `Keep`, `Remove` and `Fetch`; after the last of
    /// these, [`Reply::More`] follows until the archive is whole.
    Kept(Vec<Kept>),
    /// To [`Order::Entries`].
    Entries(Box<KeptListing>),
    /// The next bytes of an archive.
    More(#[serde(skip)] Bytes),
    /// It was not done.
    Failed(Problem),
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

/// How a run stands at this moment, by its node's word.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct LiveRun {
    /// The run's id.
    pub run: RunId,
    /// Null unless it is frozen.
    pub frozen: Option<Frozen>,
    /// How often it has been denied something, repeats included.
    pub denials: u64,
    /// The bytes that it has exchanged with each host.
    pub traffic: Vec<Traffic>,
}

/// Who froze a run, and when.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Frozen {
    /// The administrator.
    pub by: String,
    /// The time.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
}

/// The frozen runs of a fleet.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct FrozenSurvey {
    /// Oldest first.
    pub runs: Vec<LiveRun>,
    /// The nodes that could not be asked, each with the reason. They may have more.
    pub unanswered: BTreeMap<String, String>,
}

/// An archive of a run's files, which its node holds until an administrator removes it.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Kept {
    /// The archive's id.
    pub id: RunId,
    /// The run's.
    pub run: RunId,
    /// The run's task.
    pub task: String,
    /// The run's caller.
    pub caller: String,
    /// The node.
    pub node: String,
    /// The administrator who asked for it, or who had frozen a run that was then stopped.
    pub by: String,
    /// When it was made.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Whether the task stood still meanwhile.
    pub frozen: bool,
    /// How many files, folders and links it lists.
    pub entries: u64,
    /// How many were cut short, could not be read, or found no room in the list.
    pub incomplete: u64,
    /// The archive's size.
    pub bytes: u64,
    /// The archive's SHA-256, in hex.
    pub sha256: String,
}

/// The archives of a fleet.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct KeptSurvey {
    /// Oldest first.
    pub kept: Vec<Kept>,
    /// The nodes that could not be asked, each with the reason. They may have more.
    pub unanswered: BTreeMap<String, String>,
}

/// An archive, with all that it lists.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct KeptListing {
    /// The archive.
    pub kept: Kept,
    /// The same as its `manifest.json`.
    pub entries: Vec<KeptEntry>,
}

/// Something that a task had in its file system.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct KeptEntry {
    /// As the task saw it, with escapes for what cannot be printed.
    pub path: String,
    /// `file`, `folder`, `link` or `other`.
    pub kind: String,
    /// Its permission bits.
    pub mode: u32,
    /// Its size.
    pub bytes: u64,
    /// When it last changed, in seconds since 1970. A task can set that.
    pub modified: i64,
    /// The name of its content in the archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The SHA-256 of that member, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Where a link leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Why not all of it was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}
