//! The fleet's images and teams.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An image that a task of the live revision names, or that a connected node holds.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct FleetImage {
    /// `NAME@DIGEST`, or `NAME:TAG` for a task whose tag is resolved at each run.
    pub reference: String,
    /// The tags by which tasks name it.
    pub tags: Vec<String>,
    /// The tasks that name it.
    pub tasks: Vec<String>,
    /// The connected nodes that hold it.
    pub nodes: Vec<String>,
}

/// A team of the live revision, and what it uses now.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct TeamSummary {
    /// Its name.
    pub name: String,
    /// The groups that may replace its files.
    pub authors: Vec<String>,
    /// The groups that may see its runs, log and files.
    pub viewers: Vec<String>,
    /// The full names of its tasks.
    pub tasks: Vec<String>,
    /// Its runs under way, open sandboxes included.
    pub runs: u64,
    /// The most that it may have.
    pub max_runs: Option<u64>,
    /// The sum of those runs' memory limits.
    pub memory_bytes: u64,
    /// The most that this may be.
    pub max_memory_bytes: Option<u64>,
}
