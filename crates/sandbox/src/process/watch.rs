//! The keeper's view of a running sandbox: which limits it has met, and when to look again.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crate::cgroup::Group;
use crate::error::{Cause, Result, Step};
use crate::spec::{Limit, Limits, Report};
use crate::switches::{Guard, is_on};

/// How often a busy sandbox is looked at. An idle one is looked at less and less.
const BUSY_PAUSE: Duration = Duration::from_millis(20);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// ext4 reserves up to this much at a time, so a write can fail while that much is free.
const LARGEST_WRITE_UNIT: u64 = 2 << 20;

pub(super) struct Watch<'a> {
    limits: Limits,
    is_open: bool,
    group: &'a Group,
    scratch: BorrowedFd<'a>,
    started: Instant,
    /// Set while the task is frozen. That time does not count.
    frozen_at: Option<Instant>,
    /// How long the task ran, once it has been stopped.
    ran_for: Option<Duration>,
    pause: Duration,
    cpu_time: Duration,
    hit: BTreeSet<Limit>,
    ended_by: Option<Limit>,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        mut limits: Limits,
        is_open: bool,
        group: &'a Group,
        scratch: BorrowedFd<'a>,
    ) -> Self {
        if !is_on(Guard::WallTime) {
            limits.wall_time = Duration::MAX;
        }
        if !is_on(Guard::CpuTime) {
            limits.cpu_time = Duration::MAX;
        }
        Self {
            limits,
            is_open,
            frozen_at: None,
            ran_for: None,
            group,
            scratch,
            started: Instant::now(),
            pause: BUSY_PAUSE,
            cpu_time: Duration::ZERO,
            hit: BTreeSet::new(),
            ended_by: None,
        }
    }

    /// How long the sandbox may run before the next check, or `None` if it must end now.
    pub(super) fn next_pause(&self) -> Option<Duration> {
        let wall_left = match self.frozen_at {
            Some(_) => IDLE_PAUSE,
            None => self.limits.wall_time.saturating_sub(self.elapsed()),
        };
        let cpus = u32::try_from(self.limits.millicpus.div_ceil(1000))
            .unwrap_or(u32::MAX)
            .max(1);
        let cpu_left = self.limits.cpu_time.saturating_sub(self.cpu_time) / cpus;
        let pause = self.pause.min(cpu_left.max(BUSY_PAUSE)).min(wall_left);
        self.ended_by.is_none().then_some(pause)
    }

    /// Only an open sandbox can be given more time.
    pub(super) fn extend(&mut self, wall_time: Duration) {
        if self.is_open {
            self.limits.wall_time = self.limits.wall_time.max(wall_time);
        }
    }

    /// Holds the clock, or lets it go on.
    pub(super) fn set_frozen(&mut self, is_frozen: bool) {
        if is_frozen {
            self.frozen_at.get_or_insert_with(Instant::now);
        } else if let Some(frozen_at) = self.frozen_at.take() {
            self.started += frozen_at.elapsed();
        }
    }

    /// Stops the clock. Returns the limit that ended the task, if one did.
    pub(super) fn stop(&mut self) -> Option<Limit> {
        self.ran_for = Some(self.elapsed());
        self.ended_by
    }

    pub(super) fn check(&mut self) -> Result<()> {
        let cpu_time = self.group.cpu_time()?;
        if cpu_time == self.cpu_time {
            self.pause = IDLE_PAUSE.min(self.pause * 2);
        } else {
            self.pause = BUSY_PAUSE;
            self.cpu_time = cpu_time;
            self.check_space()?;
        }
        if cpu_time >= self.limits.cpu_time {
            self.end(Limit::CpuTime);
        }
        if self.elapsed() >= self.limits.wall_time {
            self.end(Limit::WallTime);
        }
        Ok(())
    }

    /// Call this once every process is dead.
    pub(super) fn finish(mut self) -> Result<Report> {
        let wall_time = self.ran_for.unwrap_or_else(|| self.elapsed());
        self.check_space()?;
        if self.group.refused_a_process()? {
            self.hit.insert(Limit::Processes);
        }
        if self.group.was_throttled()? {
            self.hit.insert(Limit::Cpus);
        }
        Ok(Report {
            ended_by: self.ended_by,
            limits_hit: self.hit.into_iter().collect(),
            wall_time,
            cpu_time: self.group.cpu_time()?,
            peak_memory_bytes: self.group.peak_memory_bytes()?,
        })
    }

    fn elapsed(&self) -> Duration {
        self.frozen_at.unwrap_or_else(Instant::now) - self.started
    }

    fn check_space(&mut self) -> Result<()> {
        if self.group.ran_out_of_memory()? {
            self.hit.insert(Limit::Memory);
            self.ended_by = self.ended_by.or((!self.is_open).then_some(Limit::Memory));
        }
        let space = rustix::fs::fstatfs(self.scratch).step(Cause::Mounts, "measure the scratch")?;
        let unusable = match space.f_type {
            libc::EXT4_SUPER_MAGIC => LARGEST_WRITE_UNIT.min(self.limits.disk_bytes / 8),
            _ => 0,
        };
        if space.f_bavail * space.f_bsize.unsigned_abs() <= unusable || space.f_ffree == 0 {
            self.hit.insert(Limit::Disk);
        }
        Ok(())
    }

    fn end(&mut self, limit: Limit) {
        self.hit.insert(limit);
        self.ended_by.get_or_insert(limit);
    }
}
