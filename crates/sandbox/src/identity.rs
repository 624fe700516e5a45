//! Who a task is: its user namespace, its user on the host, and the loss of every capability.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Gid, Mode, OFlags, Uid, openat};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Result, Step};
use crate::platform::{self, Facts};
use crate::switches::{Guard, is_on};
use crate::sys;

/// The task's user and group id, as it sees them.
pub(crate) const TASK_ID: u32 = 1000;

/// Host ids from here up belong to tasks. The range lies above those that systemd and
/// `/etc/subuid` hand out by default.
pub(crate) const FIRST_HOST_ID: u32 = 0x7000_0000;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Identity {
    /// Root started Stockade, and the task runs as this user and group, which nothing else uses.
    Dedicated(u32),
    /// An ordinary user started Stockade, and the task runs as that user.
    Caller(u32, u32),
}

impl Identity {
    /// A keeper outlives its tasks, so its pid makes an id that no other live task has.
    pub(crate) fn for_this_keeper() -> Self {
        match process::geteuid() {
            user if user.is_root() => Self::Dedicated(FIRST_HOST_ID + std::process::id()),
            user => Self::Caller(user.as_raw(), process::getegid().as_raw()),
        }
    }

    /// The identity of the task that owns `folder`. It is never that of a user of the host.
    pub(crate) fn of_owner(self, folder: &OwnedFd) -> Result<Self> {
        let owner = rustix::fs::fstat(folder).step(Cause::Launcher, "find a folder's owner")?;
        match self {
            Self::Caller(..) => Ok(self),
            Self::Dedicated(_) if owner.st_uid >= FIRST_HOST_ID => {
                Ok(Self::Dedicated(owner.st_uid))
            }
            Self::Dedicated(_) => Err(Cause::Launcher.error("the folder belongs to no task")),
        }
    }

    /// The namespaces that PID 1 is born in. Root builds the file system with its own privileges
    /// and enters the user namespace last; an ordinary user needs that namespace first. For root
    /// inside, an ordinary user's keeper is in one already.
    pub(crate) fn first_namespaces(self, as_root: bool) -> CloneFlags {
        let mut flags = CloneFlags::CLONE_NEWNS;
        flags.set(CloneFlags::CLONE_NEWPID, is_on(Guard::PidNamespace));
        let is_caller = matches!(self, Self::Caller(..));
        flags.set(CloneFlags::CLONE_NEWUSER, is_caller && !as_root);
        flags
    }

    /// PID 1's first step.
    pub(crate) fn begin(self, as_root: bool) -> Result<()> {
        match self {
            Self::Dedicated(_) => Ok(()),
            Self::Caller(..) if as_root => {
                process::set_dumpable_behavior(DumpableBehavior::Dumpable)
                    .step(Cause::Namespaces, "take over the files in /proc/self")
            }
            Self::Caller(user, group) => map_ids((TASK_ID, TASK_ID), (user, group)),
        }
    }

    /// The owner to give a new file so that it is the task's. `None` if it is so already.
    pub(crate) fn owner(self) -> Option<(Uid, Gid)> {
        match self {
            Self::Dedicated(id) => Some((Uid::from_raw(id), Gid::from_raw(id))),
            Self::Caller(..) => None,
        }
    }

    /// Becomes the task's user, with no capabilities and no way to gain any.
    pub(crate) fn drop_privileges(self) -> Result<()> {
        if let Self::Dedicated(id) = self {
            become_user(id)?;
            if is_on(Guard::UserNamespace) {
                unshare(CloneFlags::CLONE_NEWUSER)
                    .step(Cause::Namespaces, "create a user namespace")
                    .map_err(with_namespace_hint)?;
                map_ids((TASK_ID, TASK_ID), (id, id))?;
            }
        }
        drop_capabilities().step(Cause::Namespaces, "drop capabilities")
    }
}

/// Changes user but keeps the capabilities, so that the user namespace made next belongs to the
/// task's user, and counts against that user's quotas and not root's.
pub(crate) fn become_user(id: u32) -> Result<()> {
    switch_user(id)
        .step(Cause::Namespaces, "switch to the task's user")
        .map_err(|error| error.hint("As root, Stockade needs the host's whole range of user ids."))
}

fn switch_user(id: u32) -> rustix::io::Result<()> {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    let held = thread::capabilities(None)?;
    thread::set_capabilities(
        None,
        CapabilitySets {
            effective: held.permitted,
            ..held
        },
    )
}

/// Maps one user and one group into the user namespace that this process has just made.
pub(crate) fn map_ids(
    (inner_user, inner_group): (u32, u32),
    (user, group): (u32, u32),
) -> Result<()> {
    let map = || -> io::Result<()> {
        // A process's own files in /proc are root's unless it is dumpable.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{inner_user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{inner_group} {group} 1"))
    };
    map()
        .step(Cause::Namespaces, "map the task's user")
        .map_err(with_namespace_hint)
}

pub(crate) fn drop_capabilities() -> rustix::io::Result<()> {
    keep_only(CapabilitySet::empty())
}

/// Drops every other capability, and every way to gain one.
pub(crate) fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            other => other?,
        }
    }
    thread::set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    thread::set_no_new_privs(true)?;
    // PID 1 shares the task's user. This keeps the task out of its memory and descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// A user namespace for a mount on which `owner`'s files are the task's and the rest are unchanged.
/// `proc` is a proc file system of this PID namespace.
pub(crate) fn idmap(proc: BorrowedFd<'_>, owner: (u32, u32), task: u32) -> io::Result<OwnedFd> {
    mapped_namespace(proc, [id_map(owner.0, task), id_map(owner.1, task)])
}

/// A new user namespace with these maps of users and of groups.
pub(crate) fn mapped_namespace(proc: BorrowedFd<'_>, maps: [String; 2]) -> io::Result<OwnedFd> {
    new_namespace(proc, |holder| {
        for (name, map) in ["uid_map", "gid_map"].into_iter().zip(maps) {
            let file = open_of(proc, holder, name, OFlags::WRONLY)?;
            fs::File::from(file).write_all(map.as_bytes())?;
        }
        Ok(())
    })
}

/// A new user namespace. `map` gives it ids, through a process that holds it meanwhile.
pub(crate) fn new_namespace(
    proc: BorrowedFd<'_>,
    map: impl FnOnce(Pid) -> io::Result<()>,
) -> io::Result<OwnedFd> {
    let holder = sys::fork(CloneFlags::CLONE_NEWUSER, &[], || {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        nix::unistd::pause();
        0
    })?;
    let namespace = map(holder).and_then(|()| open_of(proc, holder, "ns/user", OFlags::RDONLY));
    process::kill_process(holder, Signal::KILL)?;
    process::waitpid(Some(holder), WaitOptions::empty())?;
    namespace
}

fn open_of(proc: BorrowedFd<'_>, pid: Pid, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
    let path = format!("{}/{name}", pid.as_raw_nonzero());
    Ok(openat(proc, path, flags | OFlags::CLOEXEC, Mode::empty())?)
}

fn id_map(owner: u32, task: u32) -> String {
    let below = owner.min(FIRST_HOST_ID);
    let above = owner.saturating_add(1);
    [
        (0, 0, below),
        (owner, task, 1),
        (above, above, FIRST_HOST_ID.saturating_sub(above)),
    ]
    .into_iter()
    .filter(|(.., count)| *count > 0)
    .map(|(on_disk, seen, count)| format!("{on_disk} {seen} {count}\n"))
    .collect()
}

/// Adds the fix for whichever setting keeps this user from making namespaces.
pub(crate) fn with_namespace_hint(error: Error) -> Error {
    let program = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/stockade".into());
    let facts = Facts::gather_from_the_kernel();
    error.hint(facts.namespace_fix(platform::sysctl, &program.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_map_moves_only_the_owner() {
        let task = FIRST_HOST_ID + 7;
        assert_eq!(
            id_map(0, task),
            format!("0 {task} 1\n1 1 {}\n", FIRST_HOST_ID - 1)
        );
        assert_eq!(
            id_map(5, task),
            format!("0 0 5\n5 {task} 1\n6 6 {}\n", FIRST_HOST_ID - 6)
        );
    }
}
