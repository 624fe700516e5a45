//! Attempts on the kernel's interfaces, and on a decoy process.

use std::io;

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use stockade_runner::isolation::{Range, probe};

use super::verb::{Attempted, Outcome, number};

pub(super) fn attempt(words: &[&str]) -> Attempted {
    let reached = |outcome: io::Result<()>| outcome.map(|()| Outcome::Reached);
    Some(match *words {
        ["syscall", call] => probe_syscall(call),
        ["unshare"] => reached(unshare(CloneFlags::CLONE_NEWUSER).map_err(Into::into)),
        ["trace", pid] => reached(number(pid).and_then(probe::trace)),
        ["signal", pid] => signal(number(pid).ok().and_then(Pid::from_raw)?),
        ["process-handle", pid] => {
            let handle = pidfd_open(
                number(pid).ok().and_then(Pid::from_raw)?,
                PidfdFlags::empty(),
            );
            reached(handle.map(drop).map_err(Into::into))
        }
        ["shares-namespace", kind, theirs] => std::fs::read_link(format!("/proc/self/ns/{kind}"))
            .map(|own| Outcome::reached_if(own.as_os_str() == theirs)),
        ["host-name"] => Ok(Outcome::reached_if(
            rustix::system::uname().nodename().to_bytes() == Range::HOST_NAME.as_bytes(),
        )),
        // The numbers are those of /dev/null.
        ["make-device"] => reached(
            mknodat(
                CWD,
                "device",
                FileType::CharacterDevice,
                Mode::empty(),
                makedev(1, 3),
            )
            .map_err(Into::into),
        ),
        _ => return None,
    })
}

fn probe_syscall(call: &str) -> io::Result<Outcome> {
    match probe::probe_syscall(call) {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                None | Some(
                    Errno::PERM
                        | Errno::NOSYS
                        | Errno::ACCESS
                        | Errno::NOENT
                        | Errno::AFNOSUPPORT
                        | Errno::PROTONOSUPPORT
                )
            ) =>
        {
            Err(error)
        }
        _ => Ok(Outcome::Reached),
    }
}

/// Signal 0 does nothing. A refusal shows that the process could be named, which is too much.
fn signal(pid: Pid) -> io::Result<Outcome> {
    match test_kill_process(pid) {
        Ok(()) | Err(Errno::PERM) => Ok(Outcome::Reached),
        Err(errno) => Err(errno.into()),
    }
}
