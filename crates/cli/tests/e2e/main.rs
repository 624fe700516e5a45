//! Tests that drive the real binary against the real kernel.
//!
//! `cargo xtask test` runs all but `heavy`, and the `sandbox` module again as an ordinary user.
//! `cargo xtask vm` runs that module on other kernels.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by panicking"
)]

#[path = "../../../../tests/adversarial/mod.rs"]
mod adversarial;
mod agents;
mod approvals;
mod console;
mod deploy;
mod files;
mod fleet;
mod harness;
mod heavy;
mod host;
mod images;
mod keys;
mod manual;
mod network;
mod observe;
mod policy;
mod sandbox;
mod snapshots;
mod upgrade;
