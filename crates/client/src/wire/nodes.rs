//! Changes to a node's labels, and the list of invitations.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Changes some of a node's labels.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Relabelling {
    /// The labels to add or replace.
    pub set: BTreeMap<String, String>,
    /// The names of the labels to remove.
    pub remove: Vec<String>,
}

/// An invitation, without its join token.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct InvitationSummary {
    /// Names the invitation when it is withdrawn.
    pub id: String,
    /// `open`, or why no node can join with it: `used`, `expired`, `outdated` if it is older than the
    /// CA, or `suspended` if its maker is. A later version may add others.
    pub state: String,
    /// The labels of the nodes that join with it.
    pub labels: BTreeMap<String, String>,
    /// Whether more than one node may join with it.
    pub reusable: bool,
    /// When it stops working.
    #[schema(value_type = String, format = DateTime)]
    pub expires: Timestamp,
    /// The node that has joined with it, unless it is reusable.
    pub used_by: Option<String>,
    /// Who made it. Version 0.1.0 did not record that.
    pub made_by: Option<String>,
}
