//! One sandbox as its keeper holds it, from before its spec is known until it is removed.

use std::cell::OnceCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::init;
use super::messages::{Errand, Expire, FromKeeper, Orders, Outline, ToKeeper};
use super::recorder::Recorder;
use super::watch::Watch;
use super::watchdog::Watchdog;
use crate::cgroup::{Freezer, Group, Hierarchy};
use crate::channel::{Channel, Received};
use crate::error::{Cause, Error, Result, Step};
use crate::folders::Folders;
use crate::identity::{self, Identity};
use crate::spec::{COLLECTION_TIME, Config, Limit, Report, Spec};
use crate::sys;

/// Set-up may copy an input, or meet a network file system that has stalled.
const LONGEST_SET_UP: Duration = Duration::from_secs(300);
/// The time in which PID 1 must have killed the task when its sandbox expires.
const LONGEST_EXPIRY: Duration = Duration::from_secs(2);

pub(super) type Caller = Channel<FromKeeper, ToKeeper>;

/// Dropping it ends and removes all of the sandbox.
pub(super) struct Shell {
    pid_one: PidOne,
    /// PID 1 hangs up when it has no more to do.
    line: Channel<Orders, Result<()>>,
    /// The task's `/`, once it has one.
    root: Option<OwnedFd>,
    recorder: Option<Recorder>,
    /// Made when the task is first frozen.
    freezer: OnceCell<Freezer>,
    group: Group,
}

impl Shell {
    /// PID 1 makes its namespaces while the keeper makes the cgroups.
    pub(super) fn begin(
        config: &Config,
        hierarchy: &Hierarchy,
        identity: Identity,
        as_root: bool,
    ) -> Result<Self> {
        let (line, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let pid = sys::fork(
            identity.first_namespaces(as_root),
            &[far.as_raw_fd()],
            move || init::main(far, config, identity, as_root),
        )
        .step(Cause::Namespaces, "create the namespaces")
        .map_err(identity::with_namespace_hint)?;
        Ok(Self {
            pid_one: PidOne(Some(pid)),
            line,
            root: None,
            recorder: None,
            freezer: OnceCell::new(),
            group: Group::create(hierarchy)?,
        })
    }

    /// Call this before [`Shell::order`].
    pub(super) fn limit(&self, outline: Outline, hierarchy: &Hierarchy) -> Result<()> {
        self.group
            .limit(&outline.limits, outline.is_open, hierarchy)
    }

    /// `passed` is PID 1's end of the caller's channel, and then any folders to inspect.
    pub(super) fn order(
        &self,
        spec: Spec,
        identity: Identity,
        passed: &[BorrowedFd<'_>],
    ) -> Result<()> {
        let entrances = self.group.entrances();
        let orders = Orders {
            // Only an inspection comes with more than the caller's channel.
            cgroups: (passed.len() == 1).then(|| self.group.view()),
            spec,
            identity,
            entrances: entrances.len(),
        };
        let descriptors: Vec<_> = entrances.chain(passed.iter().copied()).collect();
        self.line.send(&orders, &descriptors).map_err(died)
    }

    /// Waits until every guard is in place. Returns what PID 1 then hands over.
    fn await_guards(&self, caller: &Caller, watchdog: &Watchdog) -> Result<Vec<OwnedFd>> {
        let mut events = [
            PollFd::new(&self.line, PollFlags::IN),
            PollFd::new(caller, PollFlags::RDHUP),
        ];
        watchdog
            .wait(&mut events, LONGEST_SET_UP, || self.pid_one.resume())
            .step(Cause::Launcher, "wait for the sandbox")?;
        if events.first().is_some_and(|line| line.revents().is_empty()) {
            return Err(Cause::Launcher
                .error("setting the sandbox up took more than 5 minutes")
                .hint("A granted or input folder may be on a file system that does not answer."));
        }
        let (outcome, descriptors) = self.line.receive().map_err(died)?;
        outcome.map(|()| descriptors)
    }

    /// Tells the caller once the sandbox is ready.
    pub(super) fn announce(
        &mut self,
        caller: &Caller,
        outline: Outline,
        watchdog: &Watchdog,
    ) -> Result<Folders> {
        let mut handed = self.await_guards(caller, watchdog)?.into_iter();
        self.root = handed.next();
        let listener = outline.is_recorded.then(|| handed.next()).flatten();
        let blanks = Vec::from_iter(handed.by_ref().take(outline.blanks));
        let folders = Folders::from_descriptors(handed.collect())
            .ok_or_else(|| Cause::Launcher.error("the sandbox's folders did not arrive"))?;
        let (recorder, reports) = listener.map(Recorder::start).transpose()?.unzip();
        self.recorder = recorder;
        let pidfd = self.pid_one.pidfd()?;
        let events = outline
            .is_open
            .then(|| self.group.memory_events())
            .transpose()?;
        let own = [pidfd.as_fd()]
            .into_iter()
            .chain(events.as_ref().map(AsFd::as_fd))
            .chain(reports.as_ref().map(AsFd::as_fd))
            .chain(blanks.iter().map(AsFd::as_fd));
        let ready = FromKeeper::Ready(outline);
        caller
            .send(&ready, &Vec::from_iter(own.chain(folders.descriptors())))
            .step(Cause::Launcher, "answer")?;
        Ok(folders)
    }

    /// Returns once every process of the task is dead.
    pub(super) fn keep(
        &mut self,
        caller: &Caller,
        Outline {
            limits, is_open, ..
        }: Outline,
        folders: &Folders,
        watchdog: &Watchdog,
    ) -> Result<Report> {
        // A sandbox that was prepared ahead waits here. No task runs in it yet.
        let mut events = [PollFd::new(caller, PollFlags::IN)];
        watchdog
            .wait(&mut events, Duration::MAX, || self.pid_one.resume())
            .step(Cause::Launcher, "wait for the caller")?;
        if !matches!(caller.receive(), Ok((ToKeeper::Begin, _))) {
            return Err(Cause::Launcher.error("the sandbox was never used"));
        }

        let mut watch = Watch::new(limits, is_open, &self.group, folders.output.as_fd());
        let watched = self.watch_until_over(&mut watch, caller, watchdog);
        if is_open && matches!(watched, Ok(Over::Expired)) {
            // Whatever fails here, the sandbox ends next.
            let _ = self.await_collection(watch.stop(), caller, watchdog);
        }
        self.kill();
        // PID 1 takes a while to die, since its mounts go with it. Alone, it need not be waited for.
        if !self.group.processes().is_ok_and(|count| count <= 1) {
            self.pid_one.wait();
        }
        watched.and_then(|_| watch.finish())
    }

    /// Returns at a limit, when PID 1 has hung up, or when the caller asks for the end or goes away.
    fn watch_until_over(
        &self,
        watch: &mut Watch<'_>,
        caller: &Caller,
        watchdog: &Watchdog,
    ) -> Result<Over> {
        while let Some(pause) = watch.next_pause() {
            let heard = self.hear(caller, watchdog, pause);
            match heard.step(Cause::Launcher, "watch the sandbox")? {
                None => {}
                Some((ToKeeper::Extend(wall_time), _)) => watch.extend(wall_time),
                Some((ToKeeper::Errand(errand), reply)) => {
                    self.answer(errand, reply, Some(&mut *watch))
                }
                Some((ToKeeper::Expire, _)) => return Ok(Over::Expired),
                Some(_) => return Ok(Over::Ended),
            }
            self.pid_one.resume();
            self.recorder.iter().try_for_each(Recorder::check)?;
            watch.check()?;
        }
        Ok(Over::Expired)
    }

    /// Has PID 1 kill the task, and then leaves it to serve built-ins for a while.
    fn await_collection(
        &self,
        limit: Option<Limit>,
        caller: &Caller,
        watchdog: &Watchdog,
    ) -> std::io::Result<()> {
        let line = self.line.next_stage::<Expire, Expire>()?;
        line.send(&Expire, &[])?;
        let mut events = [PollFd::new(&line, PollFlags::IN)];
        if !watchdog.wait(&mut events, LONGEST_EXPIRY, || self.pid_one.resume())? {
            return Ok(());
        }
        line.receive()?;
        caller.send(&FromKeeper::Expired(limit), &[])?;
        let expired = Instant::now();
        while let Some(left) = COLLECTION_TIME.checked_sub(expired.elapsed()) {
            match self.hear(caller, watchdog, left)? {
                None | Some((ToKeeper::Extend(_) | ToKeeper::Expire, _)) => {}
                Some((ToKeeper::Errand(errand), reply)) => self.answer(errand, reply, None),
                Some(_) => break,
            }
            self.pid_one.resume();
        }
        Ok(())
    }

    /// There is no `watch` once the task has expired, and so nothing to freeze.
    fn answer(&self, errand: Errand, mut reply: Vec<OwnedFd>, watch: Option<&mut Watch<'_>>) {
        let outcome = match (errand, watch) {
            (Errand::ShowRoot, _) => Ok(()),
            (Errand::Freeze, Some(watch)) => self.freeze().map(|()| watch.set_frozen(true)),
            (Errand::Thaw, Some(watch)) => {
                let thawed = self.freezer.get().map_or(Ok(()), Freezer::thaw);
                thawed.map(|()| watch.set_frozen(false))
            }
            (Errand::Freeze | Errand::Thaw, None) => return,
        };
        let root = (self.root.as_ref()).filter(|_| matches!(errand, Errand::ShowRoot));
        if let Some(reply) = reply.pop().map(Channel::<Result<()>, ()>::from) {
            let _ = reply.send(&outcome, root.map(AsFd::as_fd).as_slice());
        }
    }

    fn freeze(&self) -> Result<()> {
        if let Some(freezer) = self.freezer.get() {
            return freezer.freeze();
        }
        let freezer = self.group.freezer()?;
        self.freezer.get_or_init(|| freezer).freeze()
    }

    /// From here on no process of the task runs its own code for long, and a frozen one not at all.
    fn kill(&self) {
        self.pid_one.kill();
        self.freezer.get().inspect(|freezer| freezer.let_die());
    }

    /// The caller's next request, if one comes soon. If the caller or PID 1 has hung up, that is `Kill`.
    fn hear(
        &self,
        caller: &Caller,
        watchdog: &Watchdog,
        timeout: Duration,
    ) -> std::io::Result<Option<Received<ToKeeper>>> {
        let mut events = [
            PollFd::new(&self.line, PollFlags::IN),
            PollFd::new(caller, PollFlags::IN),
        ];
        if !watchdog.poll(&mut events, timeout)? {
            return Ok(None);
        }
        let [line, _] = events;
        let request = line.revents().is_empty().then(|| caller.receive().ok());
        Ok(Some(
            request.flatten().unwrap_or((ToKeeper::Kill, Vec::new())),
        ))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Why the keeper has stopped watching a task.
enum Over {
    /// It has reached a limit, or was told to expire.
    Expired,
    /// PID 1 or the caller has ended it.
    Ended,
}

fn died(_: std::io::Error) -> Error {
    Cause::Launcher
        .error("the sandbox died while it was being set up")
        .hint("Its memory limit may be too low for any process.")
}

/// A sandbox's PID 1, until it is reaped. Dropping it returns once the whole sandbox is dead.
struct PidOne(Option<Pid>);

impl PidOne {
    /// From here on it can start no process.
    fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Does nothing unless it is stopped. Then it would start no command and report no exit.
    fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.0 {
            let _ = process::kill_process(pid, signal);
        }
    }

    /// Turns readable when it has died, which it does after every other process of the sandbox.
    fn pidfd(&self) -> Result<OwnedFd> {
        let pid = self.0.ok_or(rustix::io::Errno::SRCH);
        pid.and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()))
            .step(Cause::Launcher, "open a pidfd")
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
