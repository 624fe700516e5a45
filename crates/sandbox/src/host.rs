//! Checks of what this host can enforce, one guard at a time.

use nix::sched::CloneFlags;

use crate::cgroup::{CgroupVersion, Group, Hierarchy};
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::identity::{self, Identity};
use crate::platform::Facts;
use crate::spec::Limits;
use crate::{landlock_abi, landlock_ruleset, root_inside, seccomp, sys};

/// The distribution, what it runs on, and the kernel's release.
pub fn describe() -> String {
    Facts::gather().describe()
}

/// The kernel's Landlock ABI version, if it is new enough.
pub fn check_landlock() -> Result<u32> {
    landlock_abi::abi()
}

/// Has the kernel make a task's Landlock ruleset. Returns a sentence for each scope that it rejects.
pub fn check_landlock_ruleset() -> Result<Vec<String>> {
    let left_out = landlock_ruleset::create()?.left_out.iter();
    let sentences = left_out.map(|overlap| {
        format!(
            "It rejects the scope for {}, which the {} namespace covers",
            overlap.subject, overlap.namespace
        )
    });
    Ok(sentences.collect())
}

/// Creates and removes a cgroup with these limits.
pub fn check_cgroups(limits: &Limits) -> Result<CgroupVersion> {
    let hierarchy = Hierarchy::discover()?;
    Group::create(&hierarchy)?.limit(limits, false, &hierarchy)?;
    Ok(hierarchy.version())
}

/// Takes on a task's identity, in a child process. The caller must have one thread.
pub fn check_namespaces() -> Result<()> {
    let identity = Identity::for_this_keeper();
    in_a_child(identity.first_namespaces(false), Cause::Namespaces, || {
        identity.begin(false)?;
        identity.drop_privileges()
    })
    .map_err(|error| match error.hint {
        Some(_) => error,
        None => identity::with_namespace_hint(error),
    })
}

/// Becomes root inside, in a child process. The caller must have one thread.
pub fn check_root_inside() -> Result<()> {
    in_a_child(CloneFlags::empty(), Cause::Namespaces, || {
        let mut ids = root_inside::Ids::default();
        let identity = ids.for_task(Identity::for_this_keeper())?;
        identity.begin(true)?;
        root_inside::become_root(identity)
    })
}

/// Installs the system call filter, in a child process. The caller must have one thread.
pub fn check_seccomp() -> Result<()> {
    in_a_child(CloneFlags::empty(), Cause::Seccomp, || {
        seccomp::enforce(true)
    })
}

fn in_a_child(flags: CloneFlags, cause: Cause, check: impl FnOnce() -> Result<()>) -> Result<()> {
    require_one_thread()?;
    let (near, far) = Channel::<(), Result<()>>::pair().step(cause, "make a channel")?;
    let keep = [std::os::fd::AsRawFd::as_raw_fd(&far)];
    let child = sys::fork(flags, &keep, move || {
        i32::from(far.send(&check(), &[]).is_err())
    })
    .step(cause, "start a process for the check")?;
    let answer = near.receive();
    let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    answer.step(cause, "hear from the check")?.0
}

pub(crate) fn require_one_thread() -> Result<()> {
    // The folder has two links of its own, and one for each thread.
    let threads = rustix::fs::stat("/proc/self/task").step(Cause::Launcher, "read /proc")?;
    if threads.st_nlink > 3 {
        return Err(Cause::Launcher.error("it must start before any thread does"));
    }
    Ok(())
}
