//! The launcher: forks a keeper for every channel that it is handed.

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sched::CloneFlags;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::messages::ToLauncher;
use super::spare::{Duties, Spare};
use super::watchdog::{TICK, Watchdog};
use super::{decoy_network, keeper};
use crate::cgroup::{Hierarchy, Pool};
use crate::channel::{Channel, Received};
use crate::error::{Cause, Result, Step};
use crate::mounts::admit_decoys;
use crate::spec::Config;
use crate::sys;

/// A decoy network's launcher replies once, to say that it is ready. The main launcher sends nothing.
pub(super) type Caller = Channel<Result<()>, ToLauncher>;

pub(crate) fn start(
    caller: Caller,
    config: Config,
    hierarchy: Hierarchy,
    memory_cap: Option<u64>,
) -> Result<Pid> {
    let keep = [caller.as_raw_fd()];
    let main = move || {
        let (Ok(()), Ok(watchdog)) = (detach(), Watchdog::start()) else {
            return 1;
        };
        serve(&caller, &config, &hierarchy, memory_cap, &watchdog);
        0
    };
    sys::fork(CloneFlags::empty(), &keep, main).step(Cause::Launcher, "start the launcher")
}

/// A caller that needs one sandbox gets neither a pool nor a spare, which would slow its start.
fn serve(
    caller: &Caller,
    config: &Config,
    own: &Hierarchy,
    memory_cap: Option<u64>,
    watchdog: &Watchdog,
) {
    // This runs once, when the first request is under way or there will be none.
    let tidied = LazyCell::new(|| own.remove_abandoned_groups());
    match watchdog.receive(caller) {
        Ok((ToLauncher::LastKeeper, channels)) if memory_cap.is_none() => {
            become_keeper(caller, channels, config, Ok(own), watchdog, || *tidied);
        }
        Ok(first) => {
            let pool = Pool::create(own, memory_cap);
            let service = Service {
                caller,
                config,
                parent: pool.as_ref().map(Pool::hierarchy).map_err(Clone::clone),
                pool: pool.as_ref().ok(),
            };
            service.run(Some(first), watchdog, &|| *tidied);
        }
        Err(_) => {}
    }
    LazyCell::force(&tidied);
}

/// Serves a decoy network's caller. Its sandboxes go beneath `parent`, and it has no spare.
fn serve_range(caller: &Caller, config: &Config, parent: &Hierarchy, watchdog: &Watchdog) {
    let service = Service {
        caller,
        config,
        parent: Ok(parent),
        pool: None,
    };
    service.run(None, watchdog, &|| ());
}

/// A launcher for any number of sandboxes.
struct Service<'a> {
    caller: &'a Caller,
    config: &'a Config,
    /// Where the sandboxes' cgroups go, or why every request fails.
    parent: Result<&'a Hierarchy>,
    /// Set for the launcher that made the pool, and for its spares.
    pool: Option<&'a Pool>,
}

impl Service<'_> {
    /// `idle` runs after each request has been passed on.
    fn run(&self, mut first: Option<Received<ToLauncher>>, watchdog: &Watchdog, idle: &dyn Fn()) {
        sys::reap_children_automatically(true);
        let mut spare = None;
        let last = loop {
            match first
                .take()
                .map_or_else(|| self.next(&mut spare, watchdog), Ok)
            {
                Ok((ToLauncher::LastKeeper, channels)) => break Some(channels),
                Ok((ToLauncher::Check, channels)) => self.answer_check(channels),
                Ok((request, channels)) => self.fork_for(request, channels),
                Err(_) => break None,
            }
            idle();
        };
        if let Some(spare) = spare {
            spare.dismiss();
        }
        if let Some(channels) = last {
            let parent = self.parent.clone();
            become_keeper(self.caller, channels, self.config, parent, watchdog, || ());
        }
        while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
        if let Some(pool) = self.pool {
            pool.remove();
        }
    }

    /// Waits for a request. Meanwhile it answers its spare, and replaces one that has died.
    fn next(
        &self,
        spare: &mut Option<Spare>,
        watchdog: &Watchdog,
    ) -> io::Result<Received<ToLauncher>> {
        let mut may_fork = true;
        loop {
            if may_fork && spare.is_none() && self.pool.is_some() {
                *spare = Spare::start(self).ok();
            }
            let mut events = vec![PollFd::new(self.caller, PollFlags::IN)];
            events.extend(spare.iter().map(|line| PollFd::new(line, PollFlags::IN)));
            // A spare that dies at once must not turn this into a loop of forks.
            may_fork = !watchdog.poll(&mut events, TICK)?;
            let is_ready = |index| {
                events
                    .get(index)
                    .is_some_and(|event: &PollFd<'_>| !event.revents().is_empty())
            };
            let (has_request, has_question) = (is_ready(0), is_ready(1));
            spare.take_if(|spare| has_question && !spare.answer());
            if has_request {
                return self.caller.receive();
            }
        }
    }

    fn answer_check(&self, channels: Vec<OwnedFd>) {
        let memory = self.parent.clone().and_then(|_| {
            let none = || Cause::Launcher.error("a range's launcher measures no memory");
            self.pool.ok_or_else(none)?.memory()
        });
        let answer = memory.map(|memory| (std::process::id(), memory));
        for channel in channels {
            let _ = Channel::<_, ()>::from(channel).send(&answer, &[]);
        }
    }

    /// If the fork fails, the channels close, and the caller reports that.
    fn fork_for(&self, request: ToLauncher, channels: Vec<OwnedFd>) {
        let keep: Vec<_> = channels.iter().map(AsRawFd::as_raw_fd).collect();
        let mut channels = channels.into_iter();
        let _ = sys::fork(CloneFlags::empty(), &keep, || {
            sys::reap_children_automatically(false);
            let ready = self
                .parent
                .clone()
                .and_then(|parent| Ok((parent, Watchdog::start()?)));
            match (request, channels.next(), channels.next(), ready) {
                (ToLauncher::Keeper, Some(caller), None, Ok((parent, watchdog))) => {
                    keeper::serve(&caller.into(), self.config, parent, &watchdog, || ());
                }
                (ToLauncher::Keeper, Some(caller), None, Err(error)) => {
                    keeper::refuse(&caller.into(), error);
                }
                (
                    ToLauncher::DecoyNetwork {
                        addresses,
                        hidden,
                        decoys,
                    },
                    Some(caller),
                    Some(outside),
                    ready,
                ) => {
                    let mut config = self.config.clone();
                    config.hidden.push(hidden);
                    config.decoys = decoys.and_then(|folder| admit_decoys(folder, self.config));
                    let caller = Caller::from(caller);
                    match ready {
                        Ok((parent, watchdog)) => {
                            if decoy_network::prepare(&caller, outside.into(), &addresses, &config)
                            {
                                serve_range(&caller, &config, parent, &watchdog);
                            }
                        }
                        Err(error) => drop(caller.send(&Err(error), &[])),
                    }
                }
                _ => {}
            }
            0
        });
    }
}

impl Duties for Service<'_> {
    fn descriptors(&self) -> Vec<RawFd> {
        let pool = self.pool.map(Pool::as_raw_fd);
        pool.into_iter().chain([self.caller.as_raw_fd()]).collect()
    }

    fn tidy(&self) {
        if let Ok(parent) = self.parent {
            parent.remove_abandoned_groups();
        }
    }

    fn take_over(&self, watchdog: &Watchdog) {
        self.run(None, watchdog, &|| ());
    }
}

fn become_keeper(
    caller: &Caller,
    channels: Vec<OwnedFd>,
    config: &Config,
    parent: Result<&Hierarchy>,
    watchdog: &Watchdog,
    idle: impl Fn(),
) {
    // Later requests fail, and do not wait.
    let _ = caller.hang_up(Shutdown::Both);
    sys::reap_children_automatically(false);
    match (channels.into_iter().next(), parent) {
        (Some(last), Ok(parent)) => keeper::serve(&last.into(), config, parent, watchdog, idle),
        (Some(last), Err(error)) => keeper::refuse(&last.into(), error),
        (None, _) => {}
    }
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
