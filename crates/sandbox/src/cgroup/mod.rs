//! Limits on memory, processes and processors, always beneath the cgroup Stockade was started in.

mod delegation;
mod freezer;
mod group;
mod hierarchy;
mod pool;

pub(crate) use freezer::Freezer;
pub(crate) use group::{Group, join, memory_kills};
pub use hierarchy::CgroupVersion;
pub(crate) use hierarchy::Hierarchy;
pub(crate) use pool::Pool;

/// Makes this process's cgroup ready to hold sandboxes. [`Launcher::start`](crate::Launcher::start)
/// does so too; call this first if the process will have other children, which would be in the way.
pub fn prepare() -> Result<CgroupVersion, crate::error::Error> {
    Hierarchy::discover().map(|hierarchy| hierarchy.version())
}
