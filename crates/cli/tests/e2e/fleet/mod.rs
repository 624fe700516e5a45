//! Control planes and nodes, as real processes that speak real QUIC.

mod canaries;
#[path = "../../../../control-plane/src/store/test_database.rs"]
mod database;
mod durability;
mod enrolment;
mod namespace;
mod partitions;
mod revisions;
pub mod rig;
mod runs;
mod streams;
