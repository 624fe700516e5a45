//! The launcher: forks a keeper for every channel that it is handed.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;

use nix::sched::CloneFlags;
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::messages::ToLauncher;
use super::{keeper, range};
use crate::cgroup::Hierarchy;
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::spec::Config;
use crate::sys;

/// A range answers once, when it is ready. The launcher itself never does.
pub(super) type Caller = Channel<Result<()>, ToLauncher>;

pub(crate) fn start(caller: Caller, config: Config, hierarchy: Hierarchy) -> Result<Pid> {
    let keep = [caller.as_raw_fd()];
    let main = move || {
        if detach().is_err() {
            return 1;
        }
        serve(&caller, &config, &hierarchy, || {
            hierarchy.remove_abandoned_groups()
        });
        0
    };
    sys::fork(CloneFlags::empty(), &keep, main).step(Cause::Launcher, "start the launcher")
}

/// `tidy` runs once, when the first request is under way or there will be none.
pub(super) fn serve(caller: &Caller, config: &Config, hierarchy: &Hierarchy, tidy: impl Fn()) {
    let tidied = LazyCell::new(tidy);
    sys::reap_children_automatically(true);
    while let Ok((request, descriptors)) = caller.receive() {
        let keep: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let mut channels = descriptors.into_iter();
        if let ToLauncher::LastKeeper = request
            && let Some(last) = channels.next()
        {
            // Later requests fail, and do not wait.
            let _ = caller.hang_up(Shutdown::Both);
            sys::reap_children_automatically(false);
            keeper::serve(&last.into(), config, hierarchy, || *tidied);
            break;
        }
        // If the fork fails, the channels close, and the caller reports that.
        let _ = sys::fork(CloneFlags::empty(), &keep, || {
            sys::reap_children_automatically(false);
            match (request, channels.next(), channels.next()) {
                (ToLauncher::Keeper, Some(caller), None) => {
                    keeper::serve(&caller.into(), config, hierarchy, || ())
                }
                (ToLauncher::Range { addresses, hidden }, Some(caller), Some(outside)) => {
                    let mut config = config.clone();
                    config.hidden.push(hidden);
                    range::serve(
                        &caller.into(),
                        outside.into(),
                        &addresses,
                        &config,
                        hierarchy,
                    );
                }
                _ => {}
            }
            0
        });
        LazyCell::force(&tidied);
    }
    LazyCell::force(&tidied);
    // With children reaped automatically, this returns when the last one has gone.
    let _ = rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty()));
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
