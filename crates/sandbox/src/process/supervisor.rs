//! A supervisor: stays above one command of an open sandbox, so that all of it can be ended.
//!
//! The kernel gives the command's orphans to its supervisor and not to PID 1. So whatever the
//! command has started is beneath that one process, even in a session of its own.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::command::{self, Caller};
use super::messages::{FromProcess, FromSupervisor, ToProcess, ToSupervisor};
use super::{deaths, poll};
use crate::channel::Channel;
use crate::spec::{Config, Exit};
use crate::sys;

type Init = Channel<FromSupervisor, ToSupervisor>;

/// One command, for as long as any of its processes lives.
struct Supervised {
    /// Its own process, until that is reaped.
    pid: Option<Pid>,
    /// How that ended, until the caller is told.
    exit: Option<Exit>,
    /// `None` once the caller has dropped its handle.
    caller: Option<Caller>,
}

/// Supervises the commands that PID 1 sends, one after the other.
pub(super) fn serve(init: &Init, config: &Config) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let deaths = deaths()?;
    loop {
        let (order, descriptors) = init.receive()?;
        if let Some((pid, caller)) = start(&order, descriptors, config) {
            init.send(&FromSupervisor::Started(pid.as_raw_nonzero().get()), &[])?;
            let command = Supervised {
                pid: Some(pid),
                exit: None,
                caller: Some(caller),
            };
            command.follow(init, &deaths)?;
        }
        init.send(&FromSupervisor::Idle, &[])?;
    }
}

fn start(
    order: &ToSupervisor,
    descriptors: Vec<OwnedFd>,
    config: &Config,
) -> Option<(Pid, Caller)> {
    let mut descriptors = descriptors.into_iter();
    let (command, caller) = (&order.command, Caller::from(descriptors.next()?));
    let report = |error| caller.send(&FromProcess::Failed(error), &[]);
    let streams = command::hand_over_streams(command, &caller)
        .map_err(report)
        .ok()?;
    if order.is_held && !matches!(caller.receive(), Ok((ToProcess::Release, _))) {
        return None;
    }
    let pid = match command::spawn_without_fork(command, &streams) {
        Some(pid) => Ok(pid),
        None => command::fork(command, streams, descriptors.collect(), &caller, config),
    };
    Some((pid.map_err(report).ok()?, caller))
}

impl Supervised {
    fn follow(mut self, init: &Init, deaths: &SignalFd) -> io::Result<()> {
        loop {
            let watched = [Some(deaths.as_fd()), self.caller.as_ref().map(AsFd::as_fd)];
            let watched = watched.into_iter().flatten();
            let mut events =
                Vec::from_iter(watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            poll(&mut events, None)?;
            let has_message = events
                .get(1)
                .is_some_and(|event| !event.revents().is_empty());
            if has_message {
                self.pass_signal_on();
            }
            deaths.read_signal()?;
            let has_children = self.reap(WaitOptions::NOHANG);
            let exit = self.exit.take();
            if let (Some(exit), Some(caller)) = (exit.clone(), &self.caller) {
                let _ = caller.send(&FromProcess::Exited(exit), &[]);
            }
            if !has_children {
                return Ok(());
            }
            if exit.is_some() {
                init.send(&FromSupervisor::Reported, &[])?;
            }
        }
    }

    fn pass_signal_on(&mut self) {
        match self.caller.as_ref().map(Channel::receive) {
            Some(Ok((ToProcess::Signal(signal), _))) => {
                self.pid.inspect(|pid| sys::signal_group(*pid, signal));
                if signal == libc::SIGKILL {
                    self.kill_all();
                }
            }
            _ => self.caller = None,
        }
    }

    /// Kills its children until it has none. Each death brings that child's own children here.
    fn kill_all(&mut self) {
        let own_group = process::getpgrp();
        loop {
            let children = children();
            if children.is_empty() {
                return;
            }
            for child in children {
                // A signal to a group cannot be outrun by forking.
                if let Some(group) = process::getpgid(Some(child))
                    .ok()
                    .filter(|group| *group != own_group)
                {
                    let _ = process::kill_process_group(group, Signal::KILL);
                }
                let _ = process::kill_process(child, Signal::KILL);
            }
            self.reap(WaitOptions::empty());
        }
    }

    /// Collects every dead child, the first one with `first`. Says whether any child is left.
    fn reap(&mut self, first: WaitOptions) -> bool {
        let mut options = first;
        loop {
            match process::wait(options) {
                Ok(Some((pid, status))) => {
                    if self.pid.take_if(|own| *own == pid).is_some() {
                        self.exit = Some(command::exit_of(status));
                    }
                }
                Ok(None) => return true,
                Err(_) => return false,
            }
            options = WaitOptions::NOHANG;
        }
    }
}

/// A kernel without `CONFIG_PROC_CHILDREN` lists none. Only the command's group is killed there.
fn children() -> Vec<Pid> {
    let listing = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let numbers = listing.split_whitespace().flat_map(str::parse);
    numbers.filter_map(Pid::from_raw).collect()
}
