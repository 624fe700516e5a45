//! One sandbox's cgroup: its limits, and its accounts.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cgroups_rs::fs::MaxValue;
use cgroups_rs::fs::cpu::CpuController;
use cgroups_rs::fs::memory::MemController;
use cgroups_rs::fs::pid::PidController;

use super::freezer::Freezer;
use super::hierarchy::{CgroupVersion, GROUP_PREFIX, Hierarchy};
use crate::error::{Cause, Error, Result, Step};
use crate::mounts::OwnCgroups;
use crate::spec::Limits;
use crate::switches::{Guard, is_on};

/// The kernel's default period of CPU bandwidth control, and its smallest quota, in microseconds.
const CPU_PERIOD: u64 = 100_000;
const MINIMUM_CPU_QUOTA: u64 = 1000;
/// The kernel's largest pid.
const MAXIMUM_PIDS: u64 = 1 << 22;

/// Removed when dropped.
pub(crate) struct Group {
    folders: Hierarchy,
    /// The open `tasks` or `cgroup.procs` of each folder.
    entrances: Vec<File>,
    /// Held so that no other Stockade takes the folders for abandoned.
    locks: Vec<File>,
}

impl Group {
    /// A group that has no limits yet.
    pub(crate) fn create(parent: &Hierarchy) -> Result<Self> {
        let folders = parent.child(&unique_name(GROUP_PREFIX));
        let mut group = Self {
            folders: folders.clone(),
            entrances: Vec::new(),
            locks: Vec::new(),
        };
        for folder in folders.folders() {
            let (lock, entrance) = make(folder, folders.version())
                .step(Cause::Cgroups, format_args!("create {folder:?}"))?;
            // The task reads its limits here. Now that it is locked, no other user can take the lock.
            lock.set_permissions(Permissions::from_mode(0o755))
                .step(Cause::Cgroups, format_args!("make {folder:?} readable"))?;
            group.locks.push(lock);
            group.entrances.push(entrance);
        }
        Ok(group)
    }

    /// An open sandbox outlives a process that runs out of memory, and has a supervisor.
    pub(crate) fn limit(&self, limits: &Limits, is_open: bool, parent: &Hierarchy) -> Result<()> {
        if is_on(Guard::Memory) {
            self.limit_memory(limits.memory_bytes, !is_open)?;
        }
        if is_on(Guard::Processes) {
            self.limit_processes(limits.processes.saturating_add(is_open.into()))?;
        }
        if is_on(Guard::Cpus) {
            self.limit_cpus(limits.millicpus, parent)?;
        }
        Ok(())
    }

    /// The descriptors that [`join`] needs.
    pub(crate) fn entrances(&self) -> impl ExactSizeIterator<Item = BorrowedFd<'_>> {
        self.entrances.iter().map(File::as_fd)
    }

    /// Makes the freezer of its processes.
    pub(crate) fn freezer(&self) -> Result<Freezer> {
        match &self.folders.freezer {
            _ if self.is_v2() => Ok(Freezer::of(&self.folders.pids)),
            Some((parent, version)) => Freezer::beneath(parent, *version, &self.folders.pids),
            None => Err(Cause::Cgroups
                .error("this user may create no cgroup that has a freezer")
                .hint("Mount the v1 controller `freezer`, and run as root or in a cgroup there that belongs to this user.")),
        }
    }

    /// What the task's `/sys` shows.
    pub(crate) fn view(&self) -> OwnCgroups {
        self.folders.view()
    }

    /// How many processes and threads it has, with those that are not reaped yet.
    pub(crate) fn processes(&self) -> Result<u64> {
        counter(&self.folders.pids.join("pids.current"), "")
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        if self.is_v2() {
            counter(&self.folders.cpu.join("cpu.stat"), "usage_usec ").map(Duration::from_micros)
        } else {
            counter(&self.folders.cpuacct.join("cpuacct.usage"), "").map(Duration::from_nanos)
        }
    }

    pub(crate) fn peak_memory_bytes(&self) -> Result<u64> {
        counter(
            &self.memory_file("memory.max_usage_in_bytes", "memory.peak"),
            "",
        )
    }

    pub(crate) fn ran_out_of_memory(&self) -> Result<bool> {
        Ok(memory_kills(&self.memory_events()?)? > 0)
    }

    /// The file for [`memory_kills`].
    pub(crate) fn memory_events(&self) -> Result<File> {
        let file = self.memory_file("memory.oom_control", "memory.events");
        File::open(&file).step(Cause::Cgroups, format_args!("open {file:?}"))
    }

    pub(crate) fn refused_a_process(&self) -> Result<bool> {
        Ok(self
            .pids()
            .get_pid_events()
            .map_err(failed("read pids.events"))?
            > 0)
    }

    pub(crate) fn was_throttled(&self) -> Result<bool> {
        Ok(counter(&self.folders.cpu.join("cpu.stat"), "nr_throttled ")? > 0)
    }

    fn limit_memory(&self, bytes: u64, dies_together: bool) -> Result<()> {
        let folder = &self.folders.memory;
        limit_memory(folder, self.folders.version(), bytes)?;
        if self.is_v2() && dies_together {
            fs::write(folder.join("memory.oom.group"), "1")
                .step(Cause::Cgroups, "set memory.oom.group")?;
        }
        Ok(())
    }

    fn limit_processes(&self, processes: u64) -> Result<()> {
        // PID 1 is Stockade's, not the task's.
        let limit = processes.saturating_add(1).min(MAXIMUM_PIDS);
        self.pids()
            .set_pid_max(MaxValue::Value(limit as i64))
            .map_err(failed("limit processes"))?;
        confirm(&self.folders.pids.join("pids.max"), limit)
    }

    fn limit_cpus(&self, millicpus: u64, parent: &Hierarchy) -> Result<()> {
        let mut quota = (millicpus.saturating_mul(CPU_PERIOD) / 1000).min(u64::from(u32::MAX));
        if !self.is_v2() {
            // v1 refuses a share that is larger than an ancestor's.
            quota = parent
                .cpu
                .ancestors()
                .filter_map(v1_cpu_quota)
                .fold(quota, u64::min);
        }
        let quota = quota.max(MINIMUM_CPU_QUOTA);
        let folder = &self.folders.cpu;
        CpuController::new(folder.clone(), folder.clone(), self.is_v2())
            .set_cfs_quota(quota as i64)
            .map_err(failed("limit processors"))?;
        confirm(
            &folder.join(if self.is_v2() {
                "cpu.max"
            } else {
                "cpu.cfs_quota_us"
            }),
            quota,
        )
    }

    fn pids(&self) -> PidController {
        PidController::new(
            self.folders.pids.clone(),
            self.folders.pids.clone(),
            self.is_v2(),
        )
    }

    fn memory_file(&self, v1: &str, v2: &str) -> PathBuf {
        self.folders.memory.join(if self.is_v2() { v2 } else { v1 })
    }

    fn is_v2(&self) -> bool {
        self.folders.version() == CgroupVersion::V2
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.folders.folders().into_iter().for_each(remove);
    }
}

/// Moves the calling process in. That is far quicker than being moved by another.
pub(crate) fn join(entrances: Vec<OwnedFd>) -> Result<()> {
    let joined = entrances
        .into_iter()
        .try_for_each(|entrance| File::from(entrance).write_all(b"0"));
    joined.step(Cause::Cgroups, "join the task's cgroup")
}

/// How many of a cgroup's processes the kernel has killed for lack of memory.
pub(crate) fn memory_kills(events: &File) -> Result<u64> {
    let mut text = [0; 512];
    let read = events.read_at(&mut text, 0);
    read.step(Cause::Cgroups, "read the memory events")?;
    number(&String::from_utf8_lossy(&text), "oom_kill ")
        .ok_or_else(|| Cause::Cgroups.error("the memory events lack the number \"oom_kill\""))
}

pub(super) fn unique_name(prefix: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{prefix}{}-{:x}", std::process::id(), now.subsec_nanos())
}

/// Creates a cgroup. Returns the lock that marks it as in use, and the file by which to join it.
pub(super) fn make(folder: &Path, version: CgroupVersion) -> io::Result<(File, File)> {
    // Writing to `tasks` moves one thread, which spares v1 a system-wide lock.
    let entrance = folder.join(if version == CgroupVersion::V2 {
        "cgroup.procs"
    } else {
        "tasks"
    });
    let attempt = || -> io::Result<(File, File)> {
        DirBuilder::new().mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        lock.lock()?;
        Ok((lock, File::options().write(true).open(&entrance)?))
    };
    // Until it is locked, another Stockade that is starting may remove the folder.
    let vanished = |outcome: &io::Result<_>| {
        outcome
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let outcome = std::iter::repeat_with(attempt)
        .take(16)
        .find(|outcome| !vanished(outcome));
    outcome.unwrap_or_else(attempt)
}

/// Limits a cgroup's memory, and allows it no swap.
pub(super) fn limit_memory(folder: &Path, version: CgroupVersion, bytes: u64) -> Result<()> {
    let is_v2 = version == CgroupVersion::V2;
    let file = |v1, v2| folder.join(if is_v2 { v2 } else { v1 });
    let memory = MemController::new(folder.into(), folder.into(), is_v2);
    let limit = i64::try_from(bytes).unwrap_or(i64::MAX);
    memory.set_limit(limit).map_err(failed("limit memory"))?;
    confirm(&file("memory.limit_in_bytes", "memory.max"), bytes)?;

    // v1 limits memory and swap together; v2 limits swap alone.
    let swap_file = file("memory.memsw.limit_in_bytes", "memory.swap.max");
    let swap = if is_v2 { 0 } else { limit };
    if swap_file.exists() {
        memory
            .set_memswap_limit(swap)
            .map_err(failed("turn off swap"))?;
        confirm(&swap_file, swap.unsigned_abs())?;
    } else if fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1) {
        return Err(Cause::Cgroups
            .error("this host has swap, and does not account for it")
            .hint("Boot with `swapaccount=1`, or run `sudo swapoff -a`."));
    }
    Ok(())
}

/// Removes a cgroup. The kernel may still be tearing down its last processes.
pub(super) fn remove(folder: &Path) {
    for _ in 0..500 {
        match fs::remove_dir(folder) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                std::thread::sleep(Duration::from_millis(2));
            }
            _ => return,
        }
    }
}

/// A v1 group's quota, scaled to [`CPU_PERIOD`], if it has one.
fn v1_cpu_quota(folder: &Path) -> Option<u64> {
    let quota = counter(&folder.join("cpu.cfs_quota_us"), "").ok()?;
    let period = counter(&folder.join("cpu.cfs_period_us"), "").ok()?;
    quota.saturating_mul(CPU_PERIOD).checked_div(period)
}

/// Reads a limit back. The kernel may round it down, but it must be there.
fn confirm(file: &Path, limit: u64) -> Result<()> {
    match counter(file, "")? {
        found if found <= limit => Ok(()),
        found => Err(Cause::Cgroups.error(format_args!("{file:?} holds {found}, not {limit}"))),
    }
}

/// The first number on the first line that starts with `key`.
pub(super) fn counter(file: &Path, key: &str) -> Result<u64> {
    let text = fs::read_to_string(file).step(Cause::Cgroups, format_args!("read {file:?}"))?;
    number(&text, key)
        .ok_or_else(|| Cause::Cgroups.error(format_args!("{file:?} lacks the number {key:?}")))
}

fn number(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn failed(action: &str) -> impl Fn(cgroups_rs::fs::error::Error) -> Error {
    move |error| Cause::Cgroups.error(format_args!("cannot {action}: {error}"))
}
