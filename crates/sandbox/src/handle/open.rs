//! What the caller can do with a sandbox that is [open](crate::Spec::is_open).

use std::time::Duration;

use super::{Held, Sandbox};
use crate::cgroup;
use crate::error::{Cause, Result, Step};
use crate::process::messages::{ToInit, ToKeeper};
use crate::spec::Command;

// A message fails only if the sandbox has ended, and its news then say so.
impl Sandbox {
    /// Prepares a process, so that the caller can do something else meanwhile that must come first.
    pub fn hold(&self, command: Command) -> Result<Held> {
        let request = self.init.ask(&ToInit::Hold(command), &[]);
        request.map(Held).step(Cause::Launcher, "send the command")
    }

    /// Raises its wall time, which counts from its first use.
    pub fn extend(&self, wall_time: Duration) {
        let _ = self.keeper.channel.send(&ToKeeper::Extend(wall_time), &[]);
    }

    /// Ends the task. An open sandbox [expires](crate::News::Expired), and any other is killed.
    pub fn expire(&self) {
        match self.memory_events {
            Some(_) => drop(self.keeper.channel.send(&ToKeeper::Expire, &[])),
            None => self.kill(),
        }
    }

    /// Kills every process of the task, and leaves the sandbox open.
    pub fn kill_processes(&self) {
        let _ = self.init.ask::<(), ()>(&ToInit::KillAll, &[]);
    }

    /// How many of its processes the kernel has killed for lack of memory.
    pub fn memory_kills(&self) -> Result<u64> {
        self.memory_events
            .as_ref()
            .map_or(Ok(0), cgroup::memory_kills)
    }
}
