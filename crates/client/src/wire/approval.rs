//! Requests for a person's approval, and the answers to them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::{approval::Matter, link::Requester, run::RunId};
use utoipa::{IntoParams, ToSchema};

/// Something that waits, or waited, for a member of a group to agree.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Approval {
    /// Its id.
    pub id: RunId,
    /// Where it stands.
    pub state: ApprovalState,
    /// What is asked.
    #[serde(flatten)]
    pub matter: Matter,
    /// Whose run or push it is. They cannot answer it.
    pub caller: Requester,
    /// The run that waits; null for a push.
    pub run: Option<RunId>,
    /// That run's task.
    pub task: Option<String>,
    /// That run's node.
    pub node: Option<String>,
    /// The permits that need the approval.
    #[schema(value_type = Vec<String>)]
    pub policies: BTreeSet<String>,
    /// When it was asked.
    #[schema(value_type = String, format = DateTime)]
    pub asked: Timestamp,
    /// When it is denied, if nobody has answered.
    #[schema(value_type = String, format = DateTime)]
    pub expires: Timestamp,
    /// The answer, once there is one.
    pub answer: Option<ApprovalAnswer>,
    /// The earlier approval, given for a time, that answered this one.
    pub covered_by: Option<RunId>,
    /// Whether whoever reads this is one of those who may answer it.
    #[serde(default)]
    pub may_answer: bool,
    /// Whether it is the reader's own.
    #[serde(default)]
    pub is_own: bool,
}

/// Where a request for approval stands. A later version may add states.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    /// It waits.
    Pending,
    /// Someone agreed.
    Approved,
    /// Someone refused, or took back an agreement that was for a time.
    Denied,
    /// Nobody answered in time.
    Expired,
    /// Its run stopped waiting.
    Withdrawn,
    /// A state of a later version.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for ApprovalState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Who answered, and how far a yes reaches.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct ApprovalAnswer {
    /// Their name.
    pub by: String,
    /// The group for which they answered.
    pub group: String,
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// What they said.
    pub reason: String,
    /// Whether a yes holds for the rest of the run.
    pub for_run: bool,
    /// The time up to which a yes holds for the same caller's runs of the task.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

/// A yes. Without `for_run` or `for_seconds` it holds once.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agreement {
    /// Also covers the same question for the rest of the run.
    pub for_run: bool,
    /// Also covers the same question from the same caller and task, for this long.
    #[schema(minimum = 1, maximum = 604800)]
    pub for_seconds: Option<u64>,
    /// Why, for the audit log.
    #[schema(max_length = 1000)]
    pub reason: String,
}

/// A no.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Objection {
    /// Why, for the audit log. The task is told too.
    #[schema(max_length = 1000)]
    pub reason: String,
}

/// Which requests for approval to list.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, Serialize)]
#[into_params(parameter_in = Query)]
pub struct ApprovalQuery {
    /// Also those that no longer wait.
    pub all: Option<bool>,
}
