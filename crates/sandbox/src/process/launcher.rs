//! The launcher: forks a keeper for every channel that it is handed. It parses nothing else.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::sched::CloneFlags;
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::keeper;
use crate::cgroup::Hierarchy;
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::spec::Config;
use crate::sys;

pub(crate) fn start(caller: Channel<(), ()>, config: Config, hierarchy: Hierarchy) -> Result<Pid> {
    let keep = [caller.as_raw_fd()];
    let main = move || i32::from(serve(&caller, &config, &hierarchy).is_err());
    sys::fork(CloneFlags::empty(), &keep, main).step(Cause::Launcher, "start the launcher")
}

fn serve(caller: &Channel<(), ()>, config: &Config, hierarchy: &Hierarchy) -> io::Result<()> {
    detach()?;
    hierarchy.remove_abandoned_groups();
    sys::reap_children_automatically(true);

    while let Ok(((), mut descriptors)) = caller.receive() {
        let Some(channel) = descriptors.pop() else {
            continue;
        };
        let keep = [channel.as_raw_fd()];
        // If the fork fails, the channel closes, and the caller reports that.
        let _ = sys::fork(CloneFlags::empty(), &keep, || {
            sys::reap_children_automatically(false);
            keeper::serve(&channel.into(), config, hierarchy);
            0
        });
    }
    // With children reaped automatically, this returns when the last keeper has gone.
    let _ = rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty()));
    Ok(())
}

/// Sheds what the caller had and no task should inherit. A session of its own also lets the
/// launcher outlive a signal to the caller's process group, and clean up.
fn detach() -> io::Result<()> {
    process::setsid()?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::umask(rustix::fs::Mode::empty());
    process::chdir("/")?;
    sys::erase_environment();
    sys::reset_signals();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(())
}
