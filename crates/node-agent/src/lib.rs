//! Runs tasks on one host: request, grant, sandbox, result.
//!
//! A local run and a fleet run both go through [`Runner::run`].

pub mod daemon;
pub mod doctor;
mod files;
pub mod local;
mod observe;
mod run;
pub mod suite;

pub use files::Quarantine;
pub use observe::Observer;
pub use run::{Job, Runner, RunnerConfig};
pub use stockade_sandbox::{Error as SandboxError, prepare_cgroups};
