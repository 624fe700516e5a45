//! The recorder: stays outside one sandbox, and reports each program that starts in it.
//!
//! A filter that no process can shed stops every `execve`. The call's arguments are in the task's
//! memory, where another thread could still change them, and the call may fail. So the recorder
//! traces the caller for the length of the call, and reads what the kernel has loaded.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use libc::{SYS_execve, SYS_execveat, c_long, seccomp_notif};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal as NixSignal};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{deaths, poll};
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::spec::ProgramStart;
use crate::sys::{self, ptrace};

const MOST_ARGUMENTS: usize = 64;
const LONGEST_ARGUMENT: usize = 8 << 10;
/// The kernel's own limit on all arguments together.
const LONGEST_COMMAND: u64 = 6 << 20;

type Caller = Channel<ProgramStart, ()>;

/// The keeper's handle. Dropping it ends the recorder.
pub(super) struct Recorder {
    pid: Pid,
    /// While this is open, the task can install no listener of its own, even if the recorder dies.
    _listener: OwnedFd,
}

/// In PID 1: from now on no program starts in the sandbox until the returned listener lets it.
pub(super) fn listen() -> Result<OwnedFd> {
    sys::listen_to_filter(&crate::seccomp::notifying(&[SYS_execve, SYS_execveat]))
        .step(Cause::Seccomp, "record the task's programs")
}

impl Recorder {
    /// Also returns the caller's end of the reports.
    pub(super) fn start(listener: OwnedFd) -> Result<(Self, Channel<(), ProgramStart>)> {
        let (reports, caller) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let keep = [listener.as_raw_fd(), caller.as_raw_fd()];
        let main = || i32::from(serve(listener.as_fd(), &caller).is_err());
        let pid = sys::fork(CloneFlags::empty(), &keep, main)
            .step(Cause::Launcher, "start the recorder of programs")?;
        let recorder = Self {
            pid,
            _listener: listener,
        };
        Ok((recorder, reports))
    }

    /// Continues it if it was stopped, and fails if it has died before the sandbox.
    pub(super) fn check(&self) -> Result<()> {
        let _ = process::kill_process(self.pid, Signal::CONT);
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match process::waitid(WaitId::Pid(self.pid), look) {
            Ok(Some(status)) if status.exit_status() != Some(0) => {
                Err(Cause::Audit
                    .error("the recorder of programs has died, and the task ended with it"))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
        let _ =
            rustix::io::retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Returns once the sandbox has no process left.
fn serve(listener: BorrowedFd<'_>, caller: &Caller) -> io::Result<()> {
    SigSet::from(NixSignal::SIGCHLD).thread_block()?;
    let stops = deaths()?;
    let own = command_line(std::process::id());
    loop {
        let mut events = [
            PollFd::new(&stops, PollFlags::IN),
            PollFd::new(&listener, PollFlags::IN),
        ];
        poll(&mut events, None)?;
        let [_, calls] = events.map(|event| event.revents());
        stops.read_signal()?;
        while let Some(stop) = ptrace::next_stop() {
            if stop.has_new_program {
                report_loaded(stop.thread, caller)?;
            }
            stop.release();
        }
        if calls.contains(PollFlags::HUP) {
            return Ok(());
        }
        if calls.contains(PollFlags::IN)
            && let Ok(call) = sys::stopped_call(listener)
        {
            admit(listener, &call, &own, caller)?;
        }
    }
}

/// Lets a call go on, and sees to it that its outcome is reported. `own` is Stockade's command line.
fn admit(
    listener: BorrowedFd<'_>,
    call: &seccomp_notif,
    own: &[u8],
    caller: &Caller,
) -> io::Result<()> {
    // It may still be traced since a call that failed.
    if ptrace::seize(call.pid).is_ok() || ptrace::interrupt(call.pid).is_ok() {
        let _ = sys::resume_call(listener, call.id);
        // If the call fails, this is the stop at which the thread is let go.
        let _ = ptrace::interrupt(call.pid);
        return Ok(());
    }
    let asked = asked_for(call);
    // An ordinary user may not look into the fork of PID 1 that starts the caller's own command.
    // No process of the task can close itself like that: its user namespace is this user's.
    let is_closed = fs::read_link(format!("/proc/{}/exe", call.pid)).is_err();
    let is_own = is_closed && !own.is_empty() && command_line(call.pid) == own;
    // Success also shows that the process id still meant this process when it was read.
    match sys::resume_call(listener, call.id) {
        Ok(()) if !is_own => caller.send(&asked.unwrap_or_default(), &[]),
        _ => Ok(()),
    }
}

/// A program of which the caller cannot be told never runs.
fn report_loaded(pid: u32, caller: &Caller) -> io::Result<()> {
    let line = command_line(pid);
    let mut arguments = (line.strip_suffix(b"\0").unwrap_or(&line)).split(|byte| *byte == 0);
    let cut = |argument: &[u8]| argument.iter().take(LONGEST_ARGUMENT).copied().collect();
    let file = fs::read_link(format!("/proc/{pid}/exe"));
    let start = ProgramStart {
        is_confirmed: true,
        file: file.ok().map(|file| file.into_os_string().into_vec()),
        arguments: arguments.by_ref().take(MOST_ARGUMENTS).map(cut).collect(),
        has_more: arguments.next().is_some(),
    };
    caller.send(&start, &[]).inspect_err(|_| {
        if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    })
}

fn command_line(pid: u32) -> Vec<u8> {
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{pid}/cmdline"));
    let _ = file.and_then(|file| file.take(LONGEST_COMMAND).read_to_end(&mut line));
    line
}

/// What a call that cannot be traced asks for, if its memory can be read.
fn asked_for(call: &seccomp_notif) -> Option<ProgramStart> {
    let memory = File::open(format!("/proc/{}/mem", call.pid)).ok()?;
    let text = |address: u64| {
        let mut bytes = vec![0; LONGEST_ARGUMENT];
        let read = memory.read_at(&mut bytes, address).unwrap_or(0);
        let bytes = bytes.into_iter().take(read);
        Vec::from_iter(bytes.take_while(|byte| *byte != 0))
    };
    let [first, second, third, ..] = call.data.args;
    let (path, list) = match c_long::from(call.data.nr) == SYS_execveat {
        true => (second, third),
        false => (first, second),
    };
    let mut addresses = (0_u64..).map_while(|index| {
        let mut pointer = [0; 8];
        let place = list.checked_add(index * 8)?;
        memory.read_exact_at(&mut pointer, place).ok()?;
        Some(u64::from_ne_bytes(pointer)).filter(|address| *address != 0)
    });
    let arguments = Vec::from_iter(addresses.by_ref().take(MOST_ARGUMENTS).map(&text));
    Some(ProgramStart {
        is_confirmed: false,
        file: Some(text(path)),
        has_more: arguments.len() == MOST_ARGUMENTS && addresses.next().is_some(),
        arguments,
    })
}
