//! The bodies of the API's requests and responses.

mod approval;
mod audit;
mod block;
mod evidence;
mod incident;
mod inventory;
mod keys;
mod nodes;
mod quarantine;
mod review;
mod search;
mod sign_in;
mod suspension;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::PolicyFolder;
use stockade_protocol::{
    link::{Health, NodeFacts, Requester},
    run::{RunId, RunResult},
};
use utoipa::{IntoParams, ToSchema};

pub use self::approval::{
    Agreement, Approval, ApprovalAnswer, ApprovalQuery, ApprovalState, Objection,
};
pub use self::audit::{AuditPage, AuditQuery, Order, Point, SummaryQuery};
pub use self::block::{BlockOutcome, BlockTarget, Reach};
pub use self::evidence::{EvidenceFormat, EvidenceQuery, NodeVerdict, Verification, VerifyOutcome};
pub use self::incident::{Cloned, SecretEnded};
pub use self::inventory::{FleetImage, TeamSummary};
pub use self::keys::{FleetCa, Keys, Lag, LaggingNode};
pub use self::nodes::{InvitationSummary, Relabelling};
pub use self::quarantine::QuarantineSurvey;
pub use self::review::{Draft, Merge, Merged, Review, TextChanges};
pub use self::search::{IdKind, RunQuery, WholeId, parse_time};
pub use self::sign_in::{Identity, Session, SignInPage, SignInProof, SignOut};
pub use self::suspension::{NewSuspension, Reinstatement, Suspension, SuspensionOutcome};

/// The media type of a body that is a stream of frames.
pub const FRAMES: &str = "application/vnd.stockade.frames";
/// The media type of a backup in the age format.
pub const ENCRYPTED_BACKUP: &str = "application/octet-stream";
/// The protocol to which a request for a sandbox's channel upgrades its connection.
pub const CHANNEL: &str = "stockade-frames";
/// The header that sets a run's `join_streams`. A server that would refuse that field ignores it.
pub const JOIN_STREAMS: &str = "stockade-join-streams";
/// The header that makes a repeated request start no second run.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// What a caller may ask of the API. No role includes another.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Manages nodes, tokens, blocks, keys and backups.
    Admin,
    /// Pushes and rolls back policies.
    Author,
    /// Runs tasks, and sees its own runs.
    Run,
    /// Sees the fleet, the policies and the record of every run, but no run's output.
    View,
    /// Runs tasks on behalf of its users.
    Delegate,
    /// Reads `/metrics`.
    Monitor,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Role {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// A caller whose credentials have been checked.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Principal {
    /// The token's name, or `ISSUER_ALIAS:NAME`.
    pub name: String,
    /// The groups that Cedar sees.
    pub groups: Vec<String>,
    /// What it may ask of the API.
    pub roles: BTreeSet<Role>,
}

/// Asks for an API token.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// The caller's name. Several tokens may share one.
    #[schema(min_length = 1, max_length = 256)]
    pub name: String,
    /// The caller's groups.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The caller's roles.
    #[schema(value_type = Vec<Role>)]
    pub roles: BTreeSet<Role>,
    /// Seconds until it expires.
    #[schema(minimum = 1, maximum = 315360000)]
    pub lifetime_seconds: u64,
}

/// Asks for a token for one sandbox.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSandboxToken {
    /// Seconds until it expires. It never outlasts its sandbox, or the credentials that asked for it.
    #[schema(minimum = 1, maximum = 315360000)]
    pub lifetime_seconds: Option<u64>,
}

/// A secret, without its value.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Secret {
    /// Its name in policies.
    pub name: String,
    /// Who last set it.
    pub set_by: String,
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub set_at: Timestamp,
}

/// A secret's new value.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    /// One line of at most 8 KiB.
    pub value: String,
}

/// An API token, without its secret.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Token {
    /// Names the token when it is revoked.
    pub id: String,
    /// Whom it stands for.
    pub principal: Principal,
    /// When it stops working.
    #[schema(value_type = String, format = DateTime)]
    pub expires: Timestamp,
}

/// A new API token or join token. The secret is shown this once.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Issued {
    /// Names the token when it is revoked.
    pub id: String,
    /// The secret.
    pub token: String,
    /// When it stops working.
    #[schema(value_type = String, format = DateTime)]
    pub expires: Timestamp,
}

/// Asks for a join token.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    /// The labels of the nodes that join with it.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Whether more than one node may join with it.
    #[serde(default)]
    pub reusable: bool,
    /// Seconds until it expires.
    #[schema(minimum = 1, maximum = 315360000)]
    pub lifetime_seconds: u64,
}

/// An enrolled node.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NodeSummary {
    /// Its name in Cedar and in results.
    pub id: String,
    /// The labels of its invitation, with any later changes.
    pub labels: BTreeMap<String, String>,
    /// Whether it takes tasks, or why not.
    pub state: NodeState,
    /// The tasks that it is running.
    pub running: usize,
    /// What it last reported; null if it never connected.
    pub report: Option<NodeReport>,
    /// Set while it is shut out because its key has had two holders. Its state is then `quarantined`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloned: Option<Cloned>,
}

/// What a node last said of itself.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NodeReport {
    /// When it was last heard.
    #[schema(value_type = String, format = DateTime)]
    pub seen: Timestamp,
    /// Its host.
    pub facts: NodeFacts,
    /// Its active revision.
    pub revision: Option<u64>,
    /// What the adversarial suite has found on it; null until its first pass.
    pub suite: Option<Health>,
    /// The images that it has used last, by digest and by tag. Only a connected node has this.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schema(value_type = Vec<String>, required = false)]
    pub images: BTreeSet<String>,
    /// What carries its connection: `udp` or `tcp`. A server of an earlier version does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<String>,
}

/// Whether a node takes tasks, or why not.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    /// It takes tasks.
    Ready,
    /// It does not hold its target revision yet.
    Syncing,
    /// It is running its first pass of the suite, or trying a revision as a canary.
    Verifying,
    /// A probe has escaped from its sandbox, or its key has had two holders.
    // The name is sent and exported. Elsewhere the code says "fenced".
    Quarantined,
    /// Its audit spool is full.
    Backlogged,
    /// It is connected, and late with an answer.
    Stalled,
    /// It finishes its tasks and gets no new ones.
    Drained,
    /// It is not connected to this replica.
    Offline,
    /// It has been cut off for good.
    Revoked,
}

impl std::fmt::Display for NodeState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Asks for a new revision.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// Each file's path in the policy folder, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub folder: PolicyFolder,
    /// The revision that this one replaces. If another has come since, the push is refused, unless
    /// the fleet has teams and the files that this push replaces have not changed.
    #[serde(default)]
    pub base: Option<u64>,
    /// Tries the revision on this percentage of the nodes first.
    #[serde(default)]
    pub canary: Option<u8>,
    /// Why.
    #[serde(default)]
    pub message: String,
    /// The git commit that the folder is from.
    #[serde(default)]
    pub commit: Option<String>,
}

/// Asks for a new revision with an earlier one's content.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// The revision to return to. By default, the last content that the whole fleet had before.
    #[serde(default)]
    pub to: Option<u64>,
}

/// One entry of the policy's history.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Revision {
    /// Its number.
    pub revision: u64,
    /// The SHA-256 of its content, in hex.
    pub digest: String,
    /// The caller who made it, or `(stockade)`.
    pub author: String,
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Why.
    pub message: String,
    /// The git commit that the folder is from.
    pub commit: Option<String>,
    /// The team whose files alone it replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// How far it got.
    pub stage: Stage,
    /// Why it was stopped at its canaries.
    pub failure: Option<String>,
    /// In the answer to a push: the connected nodes that are too old to load it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub too_old: Vec<String>,
    /// In the history: whether it is the one that the fleet has now, apart from any canaries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub in_force: bool,
}

/// How far a revision got.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It is being tried on some nodes.
    Canary,
    /// It went to the whole fleet.
    // The name is stored and exported. Elsewhere the code says "live".
    Released,
    /// It was stopped at its canaries.
    RolledBack,
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A revision's way to the nodes.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Progress {
    /// The revision.
    pub revision: Revision,
    /// The canaries that have passed it; after that stage, the connected nodes that have it or a
    /// later one.
    pub done: usize,
    /// The nodes that are still awaited.
    pub waiting_for: Vec<String>,
}

/// A run, without its output.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Run {
    /// Its id.
    pub id: RunId,
    /// Whom it is for.
    pub caller: Requester,
    /// Its task.
    pub task: String,
    /// Its node; empty when none was chosen.
    pub node: String,
    /// When it left the queue.
    #[schema(value_type = String, format = DateTime)]
    pub started: Timestamp,
    /// Whether it is a sandbox that stays open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub open: bool,
    /// How it ended, with at most 1,000 outputs and denials; null while it runs.
    pub result: Option<RunResult>,
}

/// How `POST /v1/runs` answers.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunMode {
    /// With the result, once the run has ended.
    #[default]
    Wait,
    /// With frames, as the run goes on. Its input is sent separately.
    Stream,
    /// With the run's record, once it has started.
    Background,
}

/// A part of a list that has its newest entry first.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, Serialize)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// Only entries before the one with this id or number.
    pub before: Option<String>,
    /// The most entries: 50 by default, and never more than 1,000.
    #[param(format = Int64, maximum = 4294967295u32)]
    pub limit: Option<u32>,
}

impl Page {
    /// The most entries to list.
    pub fn size(&self) -> usize {
        self.limit.unwrap_or(50).min(1000) as usize
    }
}
