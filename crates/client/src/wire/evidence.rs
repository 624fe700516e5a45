//! Passes of the suite on demand, and evidence reports.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::evidence::SignedPass;
use utoipa::{IntoParams, ToSchema};

/// Asks nodes to probe their hosts and every task now.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verification {
    /// At most 1,000 ids. With none, every node that has not been revoked is asked.
    pub nodes: Vec<String>,
    /// How long to wait for a node; 300 by default.
    #[schema(minimum = 1, maximum = 3600)]
    pub timeout_seconds: Option<u32>,
}

/// What came of asking one node for a pass.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NodeVerdict {
    /// The node.
    pub node: String,
    /// Only `contained` is a pass.
    pub outcome: VerifyOutcome,
    /// The revision and the counts, or why there are none.
    pub detail: String,
    /// What the node signed, if it answered.
    #[schema(value_type = Option<Object>)]
    pub pass: Option<SignedPass>,
}

/// How asking a node for a pass ended.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerifyOutcome {
    /// Every probe ran, and none failed.
    Contained,
    /// A probe reached its decoy.
    Escaped,
    /// A probe did not run as it should, or was left out.
    Inconclusive,
    /// The node is connected to no replica.
    Offline,
    /// Its version cannot run a pass on demand.
    TooOld,
    /// It was asked, and gave no signed pass in time. An outcome that is not known reads as this.
    #[serde(other)]
    NoAnswer,
}

impl std::fmt::Display for VerifyOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Which evidence report to make.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, Serialize)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EvidenceQuery {
    /// From this time; by default 90 days before `until`.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// Up to this time; by default, and at the latest, now.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// Only these nodes, separated by commas. The report then says so.
    pub nodes: Option<String>,
    /// The longest that one pass counts for; 3600 by default.
    #[param(minimum = 1, maximum = 604800)]
    pub max_age_seconds: Option<u32>,
    /// `json`, which is the default, or `html`.
    #[param(inline)]
    pub format: Option<EvidenceFormat>,
}

/// The form of an evidence report.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceFormat {
    /// The report and its signature.
    #[default]
    Json,
    /// A page that shows that JSON, and holds it.
    Html,
}
