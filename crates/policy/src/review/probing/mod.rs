//! What the adversarial suite needs to make its probes from a policy.
//!
//! `classes` finds the callers and nodes that a task's rules tell apart. For one of them, `paths`
//! and `hosts` list the edges of the grant, each with Cedar's answer.

mod classes;
mod hosts;
mod nodes;
mod paths;
mod residue;

pub use classes::{Class, Classes};
pub use hosts::HostEdge;
pub use paths::PathEdge;
pub use residue::Residue;

/// The edges of a grant, of one kind.
#[derive(Clone, Debug)]
pub struct Edges<T> {
    /// Each edge.
    pub edges: Vec<T>,
    /// Whether there were more than may be listed.
    pub is_cut_short: bool,
}
