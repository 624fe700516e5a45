//! What the file operations of an open sandbox take and give.

use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;
use utoipa::ToSchema;

/// Where the files of a transfer go.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The folder, which is made if need be.
    pub path: String,
    /// Lets `diff` show the files. Otherwise they count as part of what the workspace began with.
    #[serde(default)]
    pub as_change: bool,
}

/// What to watch.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// The folder or file.
    pub path: String,
    /// Also watches the folders beneath it.
    #[serde(default)]
    pub recursive: bool,
    /// Ends the watch after this time. Without it, the watch lasts until its caller leaves.
    #[serde(default)]
    #[schema(value_type = Option<String>, example = "30s")]
    pub timeout: Option<TimeSpan>,
}

/// One line of a watch's output.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Change {
    /// What happened.
    pub kind: ChangeKind,
    /// The path beneath the watched one, or `.` for that itself.
    pub path: String,
    /// Whether it is a folder's.
    pub folder: bool,
}

/// What a [`Change`] reports.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// The first line: every later change will be reported.
    Ready,
    /// The name has appeared, or something was moved there.
    Created,
    /// The content or the attributes have changed.
    Changed,
    /// The name was removed or moved away.
    Removed,
    /// The kernel had no room for some changes, which are lost.
    Overflow,
}
