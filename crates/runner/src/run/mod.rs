//! The path of every task. `pipeline.rs` has the steps in order.

mod approval;
mod attend;
mod execute;
mod gather;
mod image;
mod image_upload;
mod in_force;
mod interrupt;
mod network;
mod open;
mod operate;
mod outcome;
mod outflow;
mod pipeline;
mod prepare;
mod restore;
mod runner;
mod snapshots;
mod spec;
mod staged;
mod storage;
mod supervise;
mod trace;
pub(crate) mod transcript;
mod transfer;

pub use outcome::problem as sandbox_problem;
pub use runner::{Runner, RunnerConfig, StartOptions};
pub(crate) use spec::{SYSTEM_PATH, sandbox_limits};
pub use staged::Staging;
