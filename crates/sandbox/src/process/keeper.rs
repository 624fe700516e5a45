//! The keeper: stays outside one sandbox, starts it, holds it to its limits, and cleans up.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::messages::{FromKeeper, Orders, ToKeeper};
use super::watch::Watch;
use super::{init, poll};
use crate::cgroup::{Group, Hierarchy};
use crate::channel::Channel;
use crate::error::{Cause, Error, Result, Step};
use crate::handle::Folders;
use crate::identity::{self, Identity};
use crate::spec::{Config, Limits, Report, Spec};
use crate::sys;

/// Set-up may copy an input, or meet a network file system that has stalled.
const LONGEST_SET_UP: std::time::Duration = std::time::Duration::from_secs(300);

type Caller = Channel<FromKeeper, ToKeeper>;

/// Runs the sandboxes that one caller asks for, one after the other, under one identity.
/// `idle` runs while a PID 1 sets up.
pub(super) fn serve(caller: &Caller, config: &Config, hierarchy: &Hierarchy, idle: impl Fn()) {
    let identity = Identity::for_this_keeper();
    let begin = || Shell::begin(config, hierarchy, identity);
    // The first request may still be in the making.
    let mut first = Some(begin());
    while let Ok((request, descriptors)) = caller.receive() {
        let (spec, identity) = match (request, descriptors.get(1)) {
            (ToKeeper::Create(spec), None) => (spec, Ok(identity)),
            (ToKeeper::Inspect(limits), Some(_)) => (Spec::empty(limits), Ok(identity)),
            (ToKeeper::InspectBeside(limits), Some(folder)) => {
                (Spec::empty(limits), identity.of_owner(folder))
            }
            (ToKeeper::Begin | ToKeeper::Kill, _) => continue,
            _ => return,
        };
        let mut shell = first.take().unwrap_or_else(begin);
        let outcome = shell
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(|shell| {
                let limits = spec.limits;
                shell.group.limit(&limits, hierarchy)?;
                shell.order(spec, identity?, descriptors)?;
                idle();
                let folders = shell.folders(caller)?;
                shell.keep(caller, limits, &folders)
            });
        let _ = caller.send(
            &outcome.map_or_else(FromKeeper::Failed, FromKeeper::Ended),
            &[],
        );
    }
}

/// A sandbox, from before its spec is known. Dropping it ends and removes all of it.
struct Shell {
    pid_one: PidOne,
    /// PID 1 hangs up when it has no more to do.
    line: Channel<Orders, Result<()>>,
    group: Group,
}

impl Shell {
    /// PID 1 makes its namespaces while the keeper makes the cgroups.
    fn begin(config: &Config, hierarchy: &Hierarchy, identity: Identity) -> Result<Self> {
        let (line, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let pid = sys::fork(identity.first_namespaces(), &[far.as_raw_fd()], move || {
            init::main(far, config, identity)
        })
        .step(Cause::Namespaces, "create the namespaces")
        .map_err(identity::with_namespace_hint)?;
        Ok(Self {
            pid_one: PidOne(Some(pid)),
            line,
            group: Group::create(hierarchy)?,
        })
    }

    /// `passed` is what came with the caller's request.
    fn order(&self, spec: Spec, identity: Identity, passed: Vec<OwnedFd>) -> Result<()> {
        let entrances = self.group.entrances();
        let orders = Orders {
            spec,
            identity,
            entrances: entrances.len(),
        };
        let descriptors: Vec<_> = entrances.chain(passed.iter().map(AsFd::as_fd)).collect();
        self.line.send(&orders, &descriptors).map_err(died)
    }

    /// Waits until every guard is in place.
    fn folders(&self, caller: &Caller) -> Result<Folders> {
        let mut events = [
            PollFd::new(&self.line, PollFlags::IN),
            PollFd::new(caller, PollFlags::RDHUP),
        ];
        poll(&mut events, Some(LONGEST_SET_UP)).step(Cause::Launcher, "wait for the sandbox")?;
        if events.first().is_some_and(|line| line.revents().is_empty()) {
            return Err(Cause::Launcher
                .error("setting the sandbox up took more than 5 minutes")
                .hint("A granted or input folder may be on a file system that does not answer."));
        }
        let (outcome, descriptors) = self.line.receive().map_err(died)?;
        outcome?;
        Folders::from_descriptors(descriptors)
            .ok_or_else(|| Cause::Launcher.error("the sandbox's folders did not arrive"))
    }

    /// Returns once every process of the task is dead.
    fn keep(&mut self, caller: &Caller, limits: Limits, folders: &Folders) -> Result<Report> {
        caller
            .send(&FromKeeper::Ready, &folders.descriptors())
            .step(Cause::Launcher, "answer")?;
        // A sandbox that was prepared ahead waits here. Nothing runs in it yet.
        if !matches!(caller.receive(), Ok((ToKeeper::Begin, _))) {
            return Err(Cause::Launcher.error("the sandbox was never used"));
        }

        let mut watch = Watch::new(limits, &self.group, folders.output.as_fd());
        let watched = watch_until_over(&mut watch, &self.line, caller);
        self.pid_one.kill();
        // PID 1 takes a while to die, since its mounts go with it. Alone, it need not be waited for.
        if !self.group.processes().is_ok_and(|count| count <= 1) {
            self.pid_one.wait();
        }
        watched.and_then(|()| watch.finish())
    }
}

fn died(_: std::io::Error) -> Error {
    Cause::Launcher
        .error("the sandbox died while it was being set up")
        .hint("Its memory limit may be too low for any process.")
}

/// Returns at a limit, when PID 1 has hung up, or when the caller asks for the end or goes away.
fn watch_until_over(watch: &mut Watch<'_>, line: &impl AsFd, caller: &Caller) -> Result<()> {
    while let Some(pause) = watch.next_pause() {
        let mut events = [
            PollFd::new(line, PollFlags::IN),
            PollFd::new(caller, PollFlags::IN),
        ];
        poll(&mut events, Some(pause)).step(Cause::Launcher, "watch the sandbox")?;
        if events.iter().any(|event| !event.revents().is_empty()) {
            break;
        }
        watch.check()?;
    }
    Ok(())
}

/// A sandbox's PID 1, until it is reaped. Dropping it returns once the whole sandbox is dead.
struct PidOne(Option<Pid>);

impl PidOne {
    /// From here on it can start no process.
    fn kill(&self) {
        if let Some(pid) = self.0 {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }

    fn wait(&mut self) {
        if let Some(pid) = self.0.take() {
            let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

impl Drop for PidOne {
    fn drop(&mut self) {
        self.kill();
        self.wait();
    }
}
