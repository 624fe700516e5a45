//! Searching for runs, and for the whole of a short id.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;
use utoipa::{IntoParams, ToSchema};

/// Which runs to list. A run must meet every condition.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, PartialEq, Serialize)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    /// Only these states, separated by commas: `running`, or the `status` of a result.
    pub state: Option<String>,
    /// Only the runs for this caller, or that it asked for on another's behalf.
    pub caller: Option<String>,
    /// Only this node's. A short id will do.
    pub node: Option<String>,
    /// Only this task's.
    pub task: Option<String>,
    /// Only those of this team's tasks.
    pub team: Option<String>,
    /// Only those whose id starts or ends with these characters, at least 4.
    pub id: Option<String>,
}

/// What a short id names.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdKind {
    /// A run, which may be an open sandbox.
    Runs,
    /// A request for approval.
    Approvals,
    /// A snapshot.
    Snapshots,
    /// An archive of a run's files.
    Kept,
    /// A node.
    Nodes,
}

impl std::fmt::Display for IdKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The id that a short one stands for.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct WholeId {
    /// The id.
    pub id: String,
}

/// Parses a moment, a day's start in UTC, or a time before now. The error says what to write.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let ago = || {
        let TimeSpan(milliseconds) = text.parse().ok()?;
        let span = SignedDuration::from_millis(milliseconds.try_into().ok()?);
        Timestamp::now().checked_sub(span).ok()
    };
    let absolute = text
        .parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse());
    (absolute.ok().or_else(ago))
        .ok_or("write 2027-01-31T12:00:00Z, 2027-01-31, or a time before now such as 90m or 7d")
}
