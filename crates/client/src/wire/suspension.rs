//! Suspensions, which close every route to a caller.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::BlockOutcome;

/// Asks for a suspension.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSuspension {
    /// The name of its tokens, or `ISSUER_ALIAS:NAME`.
    #[schema(min_length = 1, max_length = 256)]
    pub caller: String,
    /// Why. Administrators see it, and the caller does not.
    #[serde(default)]
    #[schema(max_length = 1000)]
    pub reason: String,
}

/// A suspension in force.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Suspension {
    /// Who is suspended.
    pub caller: String,
    /// The administrator who ordered it.
    pub by: String,
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Why.
    pub reason: String,
    /// The other names on the tokens that the caller had made.
    #[schema(value_type = Vec<String>)]
    pub holders: BTreeSet<String>,
}

/// What a suspension has closed.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct SuspensionOutcome {
    /// What became of the runs.
    #[serde(flatten)]
    pub runs: BlockOutcome,
    /// The ids of the caller's API tokens, and of those that it made.
    pub tokens: Vec<String>,
    /// The number of other tokens whose maker is not on record. They still work.
    pub unattributed: usize,
}

/// Lifts a suspension.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reinstatement {
    /// Who is suspended.
    pub caller: String,
    /// First revokes its tokens and JWTs, and the tokens and invitations that it made.
    #[serde(default)]
    pub revoke: bool,
}
