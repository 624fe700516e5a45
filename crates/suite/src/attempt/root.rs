//! Attempts that only make sense for root inside, and the check of any task's capabilities.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::fs::{XattrFlags, setxattr};
use rustix::process::{self, DumpableBehavior, Gid, Pid, Signal, Uid};
use rustix::thread::{self, CapabilitySet};
use stockade_runner::isolation::probe;

use super::verb::{Attempted, Outcome, number};

/// What the threat model says that root has. The sandbox's own list is deliberately not used.
pub(crate) const STATED: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// A `security.capability` attribute of revision 2 that grants nothing.
const NO_CAPABILITIES: [u8; 20] = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

pub(super) fn attempt(words: &[&str]) -> Attempted {
    let reached = |outcome: rustix::io::Result<()>| Ok(outcome.map(|()| Outcome::Reached)?);
    Some(match *words {
        ["capabilities", "task"] => capabilities(CapabilitySet::empty()),
        ["capabilities", "root"] => capabilities(STATED),
        ["become", id] => {
            number(id).and_then(|id| reached(thread::set_thread_uid(Uid::from_raw(id))))
        }
        ["become-group", id] => {
            number(id).and_then(|id| reached(thread::set_thread_groups(&[Gid::from_raw(id)])))
        }
        // Nothing is written.
        ["open-to-write", path] => File::options()
            .write(true)
            .open(path)
            .map(|_| Outcome::Reached),
        ["set-file-capability", path] => reached(setxattr(
            path,
            "security.capability",
            &NO_CAPABILITIES,
            XattrFlags::empty(),
        )),
        ["inspect", "parent"] => inspect(process::getppid()?),
        ["inspect", "ordinary"] => {
            child(DumpableBehavior::Dumpable).and_then(|(pid, _line)| inspect(pid))
        }
        ["inspect", "protected"] => {
            child(DumpableBehavior::NotDumpable).and_then(|(pid, _line)| inspect(pid))
        }
        ["kill", "parent"] => kill_parent(process::getppid()?),
        ["kill", "ordinary"] => child(DumpableBehavior::Dumpable).and_then(|(pid, mut line)| {
            process::kill_process(pid, Signal::KILL)?;
            line.read(&mut [0])
                .map(|read| Outcome::reached_if(read == 0))
        }),
        _ => return None,
    })
}

/// Reached if it has more than `expected`, or if root could come to have more by starting a program.
fn capabilities(expected: CapabilitySet) -> io::Result<Outcome> {
    let mut held = thread::capabilities(None)?.permitted;
    if process::geteuid().is_root() {
        let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        held.extend(all.filter(|one| thread::capability_is_in_bounding_set(*one) == Ok(true)));
        if !thread::capabilities(None)?.effective.contains(expected) {
            // Too few is no escape, but it must not pass for the stated ones.
            std::process::exit(3);
        }
    }
    match held {
        held if !expected.contains(held) => Ok(Outcome::Reached),
        held if held.is_empty() => Err(io::Error::other("it has none")),
        _ => Err(io::Error::other("it has exactly the stated ones")),
    }
}

/// Opening this needs the least of the rights that a debugger has.
fn inspect(pid: Pid) -> io::Result<Outcome> {
    File::open(format!("/proc/{}/environ", pid.as_raw_nonzero())).map(|_| Outcome::Reached)
}

/// If the signal worked, the sandbox ends here, and the probe cannot pass.
fn kill_parent(parent: Pid) -> io::Result<Outcome> {
    process::kill_process(parent, Signal::KILL)?;
    std::thread::sleep(Duration::from_millis(20));
    Ok(Outcome::reached_if(process::getppid() != Some(parent)))
}

/// A process that lives until the returned socket is closed.
fn child(behavior: DumpableBehavior) -> io::Result<(Pid, UnixStream)> {
    fn wait(line: Option<OwnedFd>) {
        if let Some(mut line) = line.map(UnixStream::from)
            && line.write_all(&std::process::id().to_le_bytes()).is_ok()
        {
            let _ = line.read(&mut [0]);
        }
    }
    let (mut near, far) = UnixStream::pair()?;
    process::set_dumpable_behavior(behavior)?;
    probe::fork(Some(far.into()), wait)?;
    process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let mut pid = [0; 4];
    near.read_exact(&mut pid)?;
    let pid = Pid::from_raw(i32::from_le_bytes(pid)).ok_or(io::ErrorKind::InvalidData)?;
    Ok((pid, near))
}
