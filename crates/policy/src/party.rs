//! Who asks for a run, and where it happens.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Whoever asks for a run: `Caller::"name"`, a member of each `Group::"..."`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    /// The Unix user, token name or `ISSUER_ALIAS:NAME`.
    pub name: String,
    /// The groups that the caller belongs to.
    #[serde(default)]
    pub groups: Vec<String>,
}

/// The host that runs a task: `Node::"name"`, with its labels as tags.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    /// The node's id, or `local`.
    pub name: String,
    /// The labels from the node's invitation.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

impl Node {
    /// This host, in a run without a control plane.
    pub fn local() -> Self {
        Self {
            name: "local".into(),
            labels: BTreeMap::new(),
        }
    }
}
