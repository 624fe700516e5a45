//! The state that all replicas share: the revisions in force, blocks and drained nodes.
//!
//! `rollout` has the rules for changing it, and `shared` reads and writes it in the store.

mod content;
mod offers;
mod rollout;
mod shared;
mod snapshot;

pub(crate) use self::{
    content::{Content, rejected, vet_proposal},
    rollout::{CanaryPlan, Origin},
    shared::{REVISION, SharedState, revision_key},
    snapshot::Snapshot,
};
