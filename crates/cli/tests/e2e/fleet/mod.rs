//! Control planes and nodes, as real processes that speak real QUIC.

mod absent_nodes;
mod access;
mod canaries;
mod claims;
mod clones;
pub mod confirmations;
#[path = "../../../../control-plane/src/store/test_database.rs"]
pub mod database;
mod database_faults;
mod declined;
mod durability;
mod enrolment;
mod evidence;
mod failing_nodes;
mod full_disk;
pub mod identity;
pub mod images;
mod impostors;
mod launcher;
mod lists;
mod load;
mod merges;
pub mod namespace;
mod outages;
mod partitions;
mod pruning;
mod refusals;
mod repeated_uploads;
mod revisions;
pub mod rig;
mod runs;
mod stalls;
mod streams;
pub mod teams;
mod unsafe_templates;
mod verdicts;
