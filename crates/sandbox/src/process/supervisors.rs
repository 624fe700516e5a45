//! PID 1's supervisors, in an open sandbox: one for each command, and one that waits for the next.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::sched::CloneFlags;
use rustix::process::{self, Pid, Signal};

use super::command::{self, Caller};
use super::messages::{FromProcess, FromSupervisor, ToSupervisor};
use super::supervisor;
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::spec::Config;
use crate::sys;

/// The out-of-memory score of every process of a task, and the highest that there is.
pub(super) const TASK_SCORE: &str = "1000";
/// That of PID 1 in an open sandbox. The kernel then kills any command first, and any daemon later.
const INIT_SCORE: &str = "500";

pub(super) struct Supervisors {
    /// PID 1's own `oom_score_adj`.
    score: File,
    all: Vec<Supervisor>,
}

struct Supervisor {
    pid: Pid,
    channel: Channel<ToSupervisor, FromSupervisor>,
    is_idle: bool,
    /// Its command's caller, until that has heard how the command ended.
    caller: Option<Caller>,
    command: Option<Pid>,
}

impl Supervisors {
    /// Call this in the new root, while PID 1 may still lower its score.
    pub(super) fn prepare() -> Result<Self> {
        let score = File::options().write(true).open("/proc/self/oom_score_adj");
        let this = Self {
            score: score.step(Cause::Launcher, "open the out-of-memory score")?,
            all: Vec::new(),
        };
        this.set_score(INIT_SCORE);
        Ok(this)
    }

    /// The descriptor that PID 1 must keep.
    pub(super) fn score(&self) -> BorrowedFd<'_> {
        self.score.as_fd()
    }

    /// A process that `fork` makes inherits the score of a task.
    pub(super) fn as_the_task<T>(&self, fork: impl FnOnce() -> T) -> T {
        self.set_score(TASK_SCORE);
        let forked = fork();
        self.set_score(INIT_SCORE);
        forked
    }

    /// Raising cannot fail. Lowering does where a container forbids it, and the score then stays.
    fn set_score(&self, score: &str) {
        let _ = self.score.write_at(score.as_bytes(), 0);
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all.iter().map(|supervisor| supervisor.channel.as_fd())
    }

    /// Hands a command to a supervisor, which answers `caller` from then on.
    pub(super) fn start(
        &mut self,
        order: &ToSupervisor,
        caller: Caller,
        descriptors: &[OwnedFd],
        config: &Config,
    ) {
        let passed = [caller.as_fd()].into_iter();
        let passed = Vec::from_iter(passed.chain(descriptors.iter().map(AsFd::as_fd)));
        let idle = self.all.extract_if(.., |one| one.is_idle).next();
        let taken = match idle.filter(|idle| idle.channel.send(order, &passed).is_ok()) {
            Some(idle) => Ok(idle),
            None => self
                .as_the_task(|| Supervisor::fork(config))
                .and_then(|new| {
                    let sent = new.channel.send(order, &passed);
                    sent.step(Cause::Launcher, "pass the command on")
                        .map(|()| new)
                }),
        };
        match taken {
            Ok(supervisor) => self.all.push(Supervisor {
                is_idle: false,
                caller: Some(caller),
                command: None,
                ..supervisor
            }),
            Err(error) => drop(caller.send(&FromProcess::Failed(error), &[])),
        }
    }

    /// Takes what the supervisors have said. Returns the commands of those that were killed, which
    /// are now PID 1's children.
    pub(super) fn listen(&mut self) -> Vec<(Pid, Caller)> {
        let mut orphans = Vec::new();
        let mut has_idle = false;
        self.all.retain_mut(|supervisor| {
            if supervisor.listen().is_ok() {
                // One that is dropped exits.
                return !supervisor.is_idle || !std::mem::replace(&mut has_idle, true);
            }
            match (supervisor.command, supervisor.caller.take()) {
                (Some(command), Some(caller)) => orphans.push((command, caller)),
                (None, Some(caller)) => {
                    let error = Cause::Launcher
                        .error("the command's supervisor was killed as it started, and the command may still run")
                        .hint("`stockade sandbox kill ID --all` ends every process.");
                    let _ = caller.send(&FromProcess::Failed(error), &[]);
                }
                (_, None) => {}
            }
            false
        });
        orphans
    }

    /// A command may stop any process of its user, and a supervisor must not stay stopped.
    pub(super) fn resume(&self, stopped: Pid) {
        if self.all.iter().any(|supervisor| supervisor.pid == stopped) {
            let _ = process::kill_process(stopped, Signal::CONT);
        }
    }

    /// Lets go of every command. Once the supervisors are dead, its caller sees the sandbox's end.
    pub(super) fn abandon(&mut self) {
        self.all.clear();
    }
}

impl Supervisor {
    fn fork(config: &Config) -> Result<Self> {
        let (channel, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let keep = [far.as_raw_fd()];
        let main = move || i32::from(supervisor::serve(&far, config).is_err());
        Ok(Self {
            pid: sys::fork(CloneFlags::empty(), &keep, main).map_err(command::cannot_fork)?,
            channel,
            is_idle: true,
            caller: None,
            command: None,
        })
    }

    /// Fails once the supervisor is dead.
    fn listen(&mut self) -> io::Result<()> {
        while self.channel.is_ready() {
            match self.channel.receive()?.0 {
                FromSupervisor::Started(pid) => self.command = Pid::from_raw(pid),
                FromSupervisor::Reported => self.caller = None,
                FromSupervisor::Idle => (self.is_idle, self.caller) = (true, None),
            }
        }
        Ok(())
    }
}
