//! Runs tasks on one host. Every run, local or on a fleet, goes through [`Runner::run`]: decide,
//! prepare, execute, release.
//!
//! Only [`isolation`] talks to the `sandbox` crate.

mod approvals;
mod custody;
pub mod doctor;
mod files;
mod host_files;
mod images;
pub mod isolation;
mod job;
mod kept;
pub mod local;
mod observe;
mod revisions;
mod rootfs;
mod run;
mod snapshot;
mod stamp;

pub use approvals::Approvals;
pub use custody::Custody;
pub use files::Quarantine;
pub use files::room::{Claim, Disk, Space};
pub use files::upload::Upload;
pub use images::ImageFolder;
pub use isolation::{Error as SandboxError, prepare_cgroups};
pub use job::Job;
pub use kept::KeptStore;
pub use observe::{Activity, AuditLog, Observer, Progress, RunFacts};
pub use revisions::follow_revisions;
pub use rootfs::Rootfs;
pub use run::transcript::{Follower, Transcript};
pub use run::{Runner, RunnerConfig, Staging, StartOptions, sandbox_problem};
