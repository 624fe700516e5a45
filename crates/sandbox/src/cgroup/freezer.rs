//! Holds every process of a sandbox still, in a way that none of them can notice or undo.
//!
//! On v2 that is a switch of the sandbox's own cgroup. Otherwise the freezer is a hierarchy of its
//! own, which a task joins only when it is first frozen, so that other tasks pay nothing for it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::group;
use super::hierarchy::{CgroupVersion, GROUP_PREFIX};
use crate::error::{Cause, Result, Step};

const PROCESSES: &str = "cgroup.procs";
const V1_STATE: &str = "freezer.state";
/// A process that takes longer is inside the kernel, and freezes before it comes out.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The rounds of moving after which a task that keeps forking is no longer allowed to.
const PATIENT_ROUNDS: usize = 30;
/// A list of processes is not read in one instant, so only this many in a row prove that none is left.
const CLEAN_ROUNDS: usize = 3;

pub(crate) struct Freezer {
    folder: PathBuf,
    is_v2: bool,
    /// If it is a cgroup of its own: its lock, and the task's cgroup of the controller `pids`.
    apart: Option<(File, PathBuf)>,
}

impl Freezer {
    /// That of the task's own v2 cgroup.
    pub(super) fn of(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            is_v2: true,
            apart: None,
        }
    }

    /// A new cgroup beneath `parent`, for the processes in `pids`.
    pub(super) fn beneath(parent: &Path, version: CgroupVersion, pids: &Path) -> Result<Self> {
        let folder = parent.join(group::unique_name(GROUP_PREFIX));
        let (lock, _) = group::make(&folder, version)
            .step(Cause::Cgroups, format_args!("create {folder:?}"))?;
        Ok(Self {
            folder,
            is_v2: version == CgroupVersion::V2,
            apart: Some((lock, pids.to_owned())),
        })
    }

    /// After a failure the task runs on.
    pub(crate) fn freeze(&self) -> Result<()> {
        let frozen = self.switch(true).and_then(|()| match &self.apart {
            Some((_, pids)) => self.take_in(pids),
            None => Ok(()),
        });
        if frozen.is_err() {
            let _ = self.switch(false);
        }
        frozen.step(Cause::Cgroups, "freeze the task")?;
        let asked = Instant::now();
        while !self.has_settled() && asked.elapsed() < SETTLING_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub(crate) fn thaw(&self) -> Result<()> {
        self.switch(false).step(Cause::Cgroups, "thaw the task")
    }

    /// Call this when the task is to end.
    pub(crate) fn let_die(&self) {
        let_die(&self.folder);
    }

    fn switch(&self, frozen: bool) -> io::Result<()> {
        let (file, value) = match (self.is_v2, frozen) {
            (true, true) => ("cgroup.freeze", "1"),
            (true, false) => ("cgroup.freeze", "0"),
            (false, true) => (V1_STATE, "FROZEN"),
            (false, false) => (V1_STATE, "THAWED"),
        };
        fs::write(self.folder.join(file), value)
    }

    fn has_settled(&self) -> bool {
        match self.is_v2 {
            true => has_line(&self.folder.join("cgroup.events"), "frozen 1"),
            false => has_line(&self.folder.join(V1_STATE), "FROZEN"),
        }
    }

    /// A process that forks and exits all the time can stay ahead of the moves, unless it cannot fork.
    fn take_in(&self, pids: &Path) -> io::Result<()> {
        if self.move_all(pids)? {
            return Ok(());
        }
        let limit = pids.join("pids.max");
        let before = fs::read(&limit)?;
        fs::write(&limit, "0")?;
        let moved = self.move_all(pids);
        fs::write(&limit, before)?;
        let outrun = || io::Error::other("not all of its processes could be moved to the freezer");
        moved?.then_some(()).ok_or_else(outrun)
    }

    /// Says whether no process is left outside.
    fn move_all(&self, from: &Path) -> io::Result<bool> {
        let mut clean = 0;
        for _ in 0..PATIENT_ROUNDS {
            let inside = processes(&self.folder)?;
            let all = processes(from)?;
            clean = if all.is_subset(&inside) { clean + 1 } else { 0 };
            if clean == CLEAN_ROUNDS {
                return Ok(true);
            }
            for pid in all.difference(&inside) {
                match fs::write(self.folder.join(PROCESSES), pid.to_string()) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    moved => moved?,
                }
            }
            if clean == 0 {
                // One that is exiting cannot be moved, and is listed until it has gone.
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        Ok(false)
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        if self.apart.is_some() {
            group::remove(&self.folder);
        }
    }
}

/// A process in v1's freezer dies only once it is thawed. So each is killed first, and runs no more.
/// This does nothing to any other cgroup.
pub(super) fn let_die(folder: &Path) {
    let state = folder.join(V1_STATE);
    if !state.exists() || has_line(&state, "THAWED") {
        return;
    }
    let frozen = processes(folder).unwrap_or_default();
    for pid in frozen.into_iter().filter_map(Pid::from_raw) {
        let _ = kill_process(pid, Signal::KILL);
    }
    let _ = fs::write(state, "THAWED");
}

fn processes(folder: &Path) -> io::Result<BTreeSet<i32>> {
    let list = fs::read_to_string(folder.join(PROCESSES))?;
    let pids = list.lines().filter_map(|pid| pid.parse().ok());
    // 0 stands for one of another PID namespace, and to write it would move the writer.
    Ok(pids.filter(|pid| *pid > 0).collect())
}

fn has_line(file: &Path, wanted: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.lines().any(|line| line == wanted))
}
