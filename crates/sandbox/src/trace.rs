//! Reports the paths that a command tries to use.
//!
//! This only reports. Every call goes on unchanged, and meets the same guards as without it. A task
//! can change a path after it was read here, so nothing may be decided by what a trace says.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2, readlinkat};

use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::{seccomp, sys};

/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// What a call wants of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Intent {
    /// To learn whether it exists, and what it is.
    Look,
    /// To open it for reading.
    Read,
    /// To open it for writing, perhaps creating it.
    Write,
    /// To make a folder there.
    MakeFolder,
    /// To remove or rename it.
    Remove,
    /// To run it.
    Execute,
}

/// One call's use of a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Attempt {
    /// What the call wants.
    pub intent: Intent,
    /// The absolute path, with the links that the task can see resolved.
    pub path: PathBuf,
    /// How many names at its end the task cannot see.
    pub missing: usize,
}

/// A call, its intent, and the index of its path argument. One past 0 follows a folder descriptor.
const CALLS: &[(c_long, Intent, usize)] = &[
    (SYS_openat, Intent::Read, 1),
    (SYS_execve, Intent::Execute, 0),
    (SYS_execveat, Intent::Execute, 1),
    (SYS_newfstatat, Intent::Look, 1),
    (SYS_statx, Intent::Look, 1),
    (SYS_faccessat, Intent::Look, 1),
    (SYS_faccessat2, Intent::Look, 1),
    (SYS_chdir, Intent::Look, 0),
    (SYS_mkdirat, Intent::MakeFolder, 1),
    (SYS_unlinkat, Intent::Remove, 1),
    (SYS_renameat2, Intent::Remove, 1),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, Intent, usize)] = &[
    (SYS_open, Intent::Read, 0),
    (SYS_creat, Intent::Write, 0),
    (SYS_stat, Intent::Look, 0),
    (SYS_lstat, Intent::Look, 0),
    (SYS_access, Intent::Look, 0),
    (SYS_mkdir, Intent::MakeFolder, 0),
    (SYS_rmdir, Intent::Remove, 0),
    (SYS_unlink, Intent::Remove, 0),
    (SYS_rename, Intent::Remove, 0),
    (SYS_renameat, Intent::Remove, 1),
];
/// `renameat`, which the C library's `rename` makes, and its bindings do not name here.
#[cfg(target_arch = "aarch64")]
const OLDER_CALLS: &[(c_long, Intent, usize)] = &[(38, Intent::Remove, 1)];

/// Hears of the paths that a [`Program::Traced`](crate::Program::Traced) and its children try.
#[derive(Debug)]
pub struct Tracer(Channel<(), ()>);

impl Tracer {
    /// A tracer, and the descriptor to spawn the program with.
    pub fn new() -> Result<(Self, impl AsFd)> {
        let (near, far) = Channel::<(), ()>::pair().step(Cause::Launcher, "make a channel")?;
        Ok((Self(near), far))
    }

    /// Blocks until the traced processes are gone. They stall unless this is called.
    pub fn watch(self, mut report: impl FnMut(Attempt)) {
        let Some(listener) = self.0.receive().ok().and_then(|((), mut sent)| sent.pop()) else {
            return;
        };
        loop {
            let mut ready = [PollFd::new(&listener, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| poll(&mut ready, None));
            if polled.is_err() || ready.iter().any(|fd| fd.revents().contains(PollFlags::HUP)) {
                return;
            }
            let Ok(call) = sys::stopped_call(listener.as_fd()) else {
                continue;
            };
            let attempt = attempt(&call);
            // Success also shows that the process id still meant this process when it was read.
            if sys::resume_call(listener.as_fd(), call.id).is_ok() {
                attempt.into_iter().for_each(&mut report);
            }
        }
    }
}

/// In the command's process, before its program starts: hands the tracer its listener.
pub(crate) fn begin(mut descriptors: Vec<OwnedFd>) -> Result<()> {
    let mut hand_over = || {
        let tracer = Channel::<(), ()>::from(descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?);
        let calls: Vec<_> = CALLS
            .iter()
            .chain(OLDER_CALLS)
            .map(|(call, ..)| *call)
            .collect();
        let listener = sys::listen_to_filter(&seccomp::notifying(&calls))?;
        tracer.send(&(), &[listener.as_fd()])
    };
    hand_over().step(Cause::Seccomp, "start the trace")
}

fn attempt(call: &seccomp_notif) -> Option<Attempt> {
    let number = c_long::from(call.data.nr);
    let &(_, intent, at) = CALLS
        .iter()
        .chain(OLDER_CALLS)
        .find(|(known, ..)| *known == number)?;
    let process = PathBuf::from(format!("/proc/{}", call.pid));
    let written = read_path(&process, *call.data.args.get(at)?)?;
    let start = match at
        .checked_sub(1)
        .and_then(|before| call.data.args.get(before))
        .map(|fd| *fd as c_int)
    {
        _ if written.is_absolute() => PathBuf::new(),
        None | Some(AT_FDCWD) => fs::read_link(process.join("cwd")).ok()?,
        Some(folder) => fs::read_link(process.join(format!("fd/{folder}"))).ok()?,
    };
    let flags = *call.data.args.get(at + 1)? as c_int;
    let intent = match intent {
        Intent::Read if flags & O_PATH != 0 => Intent::Look,
        Intent::Read if flags & (O_WRONLY | O_RDWR | O_TRUNC | O_CREAT) != 0 => Intent::Write,
        other => other,
    };
    let root = rustix::fs::open(
        process.join("root"),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()?;
    resolve(&root, &start.join(written), intent)
}

fn read_path(process: &Path, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; PATH_MAX as usize];
    let length = File::open(process.join("mem"))
        .ok()?
        .read_at(&mut bytes, address)
        .ok()?;
    let path = std::ffi::CStr::from_bytes_until_nul(bytes.get(..length)?).ok()?;
    (!path.is_empty()).then(|| OsStr::from_bytes(path.to_bytes()).into())
}

/// Follows `path` in the task's root, as far as it exists there.
fn resolve(root: &OwnedFd, path: &Path, intent: Intent) -> Option<Attempt> {
    let mut pending: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let mut found = Attempt {
        intent,
        path: "/".into(),
        missing: 0,
    };
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == ".." {
            found.path.pop();
            found.missing = found.missing.saturating_sub(1);
            continue;
        }
        found.path.extend((name != ".").then_some(name));
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(entry) = openat2(root, &found.path, flags, Mode::empty(), confined) else {
            found.missing += 1;
            continue;
        };
        let is_subject = pending.is_empty() && intent == Intent::Remove;
        if let Some(target) = readlinkat(&entry, c"", Vec::new())
            .ok()
            .filter(|_| !is_subject)
        {
            links += 1;
            found.path.pop();
            pending.extend(
                Path::new(OsStr::from_bytes(target.as_bytes()))
                    .iter()
                    .rev()
                    .map(Into::into),
            );
        }
        if links > MAX_LINKS {
            return None;
        }
    }
    Some(found)
}
