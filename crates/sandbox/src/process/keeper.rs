//! The keeper: stays outside one sandbox, starts it, holds it to its limits, and cleans up.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::init::Init;
use super::messages::{FromKeeper, ToKeeper};
use super::poll;
use super::watch::Watch;
use crate::cgroup::{Group, Hierarchy};
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::handle::Folders;
use crate::identity::{self, Identity};
use crate::spec::{Config, Report, Spec};
use crate::sys;

/// Set-up may copy an input, or meet a network file system that has stalled.
const LONGEST_SET_UP: std::time::Duration = std::time::Duration::from_secs(300);

type Caller = Channel<FromKeeper, ToKeeper>;

/// Runs the sandboxes that one caller asks for, one after the other, under one identity.
pub(super) fn serve(caller: &Caller, config: &Config, hierarchy: &Hierarchy) {
    let identity = Identity::for_this_keeper();
    while let Ok((request, descriptors)) = caller.receive() {
        let mut descriptors = descriptors.into_iter();
        let Some(commands) = descriptors.next() else {
            continue;
        };
        let is_guest = matches!(request, ToKeeper::InspectBeside(_));
        let (spec, readable) = match request {
            ToKeeper::Create(spec) => (spec, Vec::new()),
            ToKeeper::Inspect(limits) | ToKeeper::InspectBeside(limits) => {
                (Spec::empty(limits), descriptors.collect())
            }
            ToKeeper::Begin | ToKeeper::Kill => continue,
        };
        let outcome = Group::create(hierarchy, &spec.limits).and_then(|group| {
            let commands = commands.into();
            let identity = match readable.first() {
                Some(folder) if is_guest => identity.of_owner(folder)?,
                _ => identity,
            };
            let init = Init {
                spec: &spec,
                config,
                identity,
                group: &group,
                commands,
                readable,
            };
            keep(caller, init)
        });
        let _ = caller.send(
            &outcome.map_or_else(FromKeeper::Failed, FromKeeper::Ended),
            &[],
        );
    }
}

fn keep(caller: &Caller, init: Init<'_>) -> Result<Report> {
    let (limits, group) = (init.spec.limits, init.group);
    let (pid_one, folders) = start(caller, init)?;
    caller
        .send(&FromKeeper::Ready, &folders.descriptors())
        .step(Cause::Launcher, "answer")?;
    // A sandbox that was prepared ahead waits here. Nothing runs in it yet.
    if !matches!(caller.receive(), Ok((ToKeeper::Begin, _))) {
        return Err(Cause::Launcher.error("the sandbox was never used"));
    }

    let mut watch = Watch::new(limits, group, folders.output.as_fd());
    while let Some(pause) = watch.next_pause() {
        let mut events = [
            PollFd::new(&pid_one.pidfd, PollFlags::IN),
            PollFd::new(caller, PollFlags::IN),
        ];
        poll(&mut events, Some(pause)).step(Cause::Launcher, "watch the sandbox")?;
        // Whether PID 1 ended, or the caller asked for the end or went away: it is over.
        if events.iter().any(|event| !event.revents().is_empty()) {
            break;
        }
        watch.check()?;
    }
    drop(pid_one);
    watch.finish()
}

fn start(caller: &Caller, init: Init<'_>) -> Result<(PidOne, Folders)> {
    let (setup, far) = Channel::<(), Result<()>>::pair().step(Cause::Launcher, "make a channel")?;
    let keep: Vec<RawFd> = init.descriptors().chain([far.as_raw_fd()]).collect();
    let pid = sys::fork(init.identity.first_namespaces(), &keep, move || {
        init.main(far)
    })
    .step(Cause::Namespaces, "create the namespaces")
    .map_err(identity::with_namespace_hint)?;
    let pid_one = PidOne::adopt(pid)?;

    let mut events = [
        PollFd::new(&setup, PollFlags::IN),
        PollFd::new(caller, PollFlags::RDHUP),
    ];
    poll(&mut events, Some(LONGEST_SET_UP)).step(Cause::Launcher, "wait for the sandbox")?;
    if events
        .first()
        .is_some_and(|setup| setup.revents().is_empty())
    {
        return Err(Cause::Launcher
            .error("setting the sandbox up took more than 5 minutes")
            .hint("A granted or input folder may be on a file system that does not answer."));
    }
    let (outcome, descriptors) = setup.receive().map_err(|_| {
        Cause::Launcher
            .error("the sandbox died while it was being set up")
            .hint("Its memory limit may be too low for any process.")
    })?;
    outcome?;
    let folders = Folders::from_descriptors(descriptors)
        .ok_or_else(|| Cause::Launcher.error("the sandbox's folders did not arrive"))?;
    Ok((pid_one, folders))
}

/// A sandbox's PID 1. Dropping it returns once every process in the sandbox is dead.
struct PidOne {
    pid: Pid,
    pidfd: OwnedFd,
}

impl PidOne {
    fn adopt(pid: Pid) -> Result<Self> {
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).inspect_err(|_| end(pid));
        Ok(Self {
            pid,
            pidfd: pidfd.step(Cause::Launcher, "watch PID 1")?,
        })
    }
}

impl Drop for PidOne {
    fn drop(&mut self) {
        end(self.pid);
    }
}

fn end(child: Pid) {
    let _ = process::kill_process(child, Signal::KILL);
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
}
