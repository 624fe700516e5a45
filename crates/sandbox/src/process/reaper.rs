//! PID 1, second half: fully confined, it starts commands, passes signals on, and reaps.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal as NixSignal, kill};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, WaitOptions};

use super::command::{self, Caller};
use super::messages::{Expire, FromProcess, ToInit, ToProcess, ToSupervisor};
use super::supervisors::Supervisors;
use super::{deaths, poll};
use crate::channel::Channel;
use crate::spec::{Command, Config, GeneratedFile, Program};
use crate::{network, sys};

/// What PID 1 of an open sandbox has besides.
pub(super) struct Open {
    pub(super) supervisors: Supervisors,
    pub(super) keeper: Channel<Expire, Expire>,
}

struct Reaper<'a> {
    config: &'a Config,
    running: Vec<Running>,
    open: Option<Open>,
    is_expired: bool,
}

/// A child of PID 1 that has not ended yet.
struct Running {
    pid: Pid,
    /// `None` once the caller has dropped its handle.
    caller: Option<Caller>,
    ends_sandbox: bool,
    reaped: bool,
}

/// Returns when the sandbox should end. The kernel then kills everything else in it.
pub(super) fn serve(
    commands: &Channel<(), ToInit>,
    config: &Config,
    open: Option<Open>,
) -> io::Result<()> {
    // A signal sent to a new process waits until that process has unblocked it for its program.
    SigSet::all().thread_block()?;
    let deaths = deaths()?;
    let mut this = Reaper {
        config,
        running: Vec::new(),
        open,
        is_expired: false,
    };
    loop {
        let callers = this
            .running
            .iter()
            .filter_map(|process| process.caller.as_ref());
        let keeper = this.open.iter().map(|open| open.keeper.as_fd());
        let supervisors = this
            .open
            .iter()
            .flat_map(|open| open.supervisors.channels());
        let mut events: Vec<PollFd<'_>> = [deaths.as_fd(), commands.as_fd()]
            .into_iter()
            .chain(callers.map(AsFd::as_fd))
            .chain(keeper.chain(supervisors))
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            .collect();
        poll(&mut events, None)?;
        let ready = Vec::from_iter(events.iter().map(|event| !event.revents().is_empty()));
        let [death, request, rest @ ..] = ready.as_slice() else {
            continue;
        };

        let mut rest = rest.iter().copied();
        for process in &mut this.running {
            if process.caller.is_some() && rest.next() == Some(true) {
                process.pass_signal_on();
            }
        }
        if rest.next() == Some(true) {
            this.expire()?;
        }
        if rest.any(|ready| ready) {
            this.listen_to_supervisors();
        }
        if *request {
            let (request, descriptors) = commands.receive()?;
            this.answer(request, descriptors);
        }
        if *death {
            deaths.read_signal()?;
            if this.reap() {
                return Ok(());
            }
        }
    }
}

impl Reaper<'_> {
    fn answer(&mut self, request: ToInit, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(reply) = descriptors.next() else {
            return;
        };
        match request {
            ToInit::Spawn(command) => self.spawn(command, reply.into(), descriptors.collect()),
            ToInit::Hold(command) => self.supervise(command, true, reply.into(), &[]),
            ToInit::Bind(protocol, address) => {
                let caller = Channel::<i32, ()>::from(reply);
                drop(match network::bind(protocol, address) {
                    Ok(socket) => caller.send(&0, &[socket.as_fd()]),
                    Err(error) => caller.send(&error.raw_os_error().unwrap_or(libc::EIO), &[]),
                });
            }
            // The policy may forbid the place, or the limit leave no room. The task then does without.
            ToInit::Write(file) => _ = write_as_the_task(&file),
            ToInit::KillAll => _ = signal_all(NixSignal::SIGKILL),
        }
    }

    fn spawn(&mut self, command: Command, caller: Caller, descriptors: Vec<OwnedFd>) {
        let config = self.config;
        let fork = |caller, descriptors| {
            let streams = command::hand_over_streams(&command, caller)?;
            let spawned = command::spawn_without_fork(&command, &streams);
            spawned.map_or_else(
                || command::fork(&command, streams, descriptors, caller, config),
                Ok,
            )
        };
        let forked = match (&mut self.open, &command.program) {
            (None, _) => fork(&caller, descriptors),
            (Some(open), Program::Builtin(_)) => {
                open.supervisors.as_the_task(|| fork(&caller, descriptors))
            }
            (Some(_), _) => return self.supervise(command, false, caller, &descriptors),
        };
        match forked {
            Ok(pid) => self
                .running
                .push(Running::new(pid, caller, command.ends_sandbox)),
            Err(error) => drop(caller.send(&FromProcess::Failed(error), &[])),
        }
    }

    fn supervise(
        &mut self,
        command: Command,
        is_held: bool,
        caller: Caller,
        descriptors: &[OwnedFd],
    ) {
        // Otherwise the caller's channel closes, which it takes for the sandbox's end.
        if let Some(open) = self.open.as_mut().filter(|_| !self.is_expired) {
            let order = ToSupervisor { command, is_held };
            open.supervisors
                .start(&order, caller, descriptors, self.config);
        }
    }

    /// Kills the task's processes, and starts none from now on. A failure ends the sandbox.
    fn expire(&mut self) -> io::Result<()> {
        let Some(open) = &mut self.open else {
            return Ok(());
        };
        open.keeper.receive()?;
        self.is_expired = true;
        if !signal_all(NixSignal::SIGKILL) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        open.supervisors.abandon();
        open.keeper.send(&Expire, &[])
    }

    fn listen_to_supervisors(&mut self) {
        let orphans = self
            .open
            .iter_mut()
            .flat_map(|open| open.supervisors.listen());
        let orphans = orphans.map(|(pid, caller)| Running::new(pid, caller, false));
        self.running.extend(orphans);
    }

    /// Collects every dead child, and says whether the sandbox should end.
    fn reap(&mut self) -> bool {
        while let Ok(Some((pid, status))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if status.stopped() {
                self.open
                    .iter()
                    .for_each(|open| open.supervisors.resume(pid));
                continue;
            }
            // It may be the command of a supervisor that has only just died.
            self.listen_to_supervisors();
            let Some(index) = self.running.iter().position(|process| process.pid == pid) else {
                continue;
            };
            let mut process = self.running.swap_remove(index);
            process.reaped = true;
            if let Some(caller) = &process.caller {
                let _ = caller.send(&FromProcess::Exited(command::exit_of(status)), &[]);
            }
            if process.ends_sandbox {
                return true;
            }
        }
        false
    }
}

/// Replaces what has that name, which may come from an image or a snapshot.
fn write_as_the_task(file: &GeneratedFile) -> io::Result<()> {
    file.path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _ = fs::remove_file(&file.path);
    File::create_new(&file.path)?.write_all(&file.contents)
}

/// Signals every other process of the sandbox, and says whether this process is one that can.
fn signal_all(signal: NixSignal) -> bool {
    // Only for the first process of a PID namespace does "every process" mean the sandbox's.
    let is_init = process::getpid().is_init();
    if is_init {
        let _ = kill(nix::unistd::Pid::from_raw(-1), signal);
    }
    is_init
}

impl Drop for Running {
    // Outside a PID namespace, in a decoy network, nothing else would end the process.
    fn drop(&mut self) {
        if !self.reaped {
            sys::signal_group(self.pid, libc::SIGKILL);
        }
    }
}

impl Running {
    fn new(pid: Pid, caller: Caller, ends_sandbox: bool) -> Self {
        Self {
            pid,
            caller: Some(caller),
            ends_sandbox,
            reaped: false,
        }
    }

    fn pass_signal_on(&mut self) {
        match self.caller.as_ref().map(Channel::receive) {
            Some(Ok((ToProcess::Signal(signal), _))) => self.signal(signal),
            _ => self.caller = None,
        }
    }

    /// A pause reaches every process, also one that ignores `SIGTSTP` or has left the group.
    fn signal(&self, signal: i32) {
        let for_all = match signal {
            libc::SIGTSTP => Some(NixSignal::SIGSTOP),
            libc::SIGCONT => Some(NixSignal::SIGCONT),
            _ => None,
        };
        if !for_all.is_some_and(|signal| self.ends_sandbox && signal_all(signal)) {
            sys::signal_group(self.pid, signal);
        }
    }
}
