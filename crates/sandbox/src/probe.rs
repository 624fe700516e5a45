//! What the adversarial suite's built-ins need that safe Rust does not offer.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::CloneFlags;

pub use crate::released::knock;
use crate::{host, sys};

/// Makes a named system call with fixed arguments that can do no harm, and returns its answer.
pub fn probe_syscall(name: &str) -> io::Result<()> {
    sys::probe_syscall(name)
}

/// Attaches to a process as a debugger would, without stopping it.
pub fn trace(pid: i32) -> io::Result<()> {
    sys::trace(pid)
}

/// Position-independent machine code that prints the files which its arguments name. Each comes
/// after 8 bytes that give its length, or the negated `errno`.
pub fn reader_code() -> &'static [u8] {
    &sys::STOCKADE_READER
}

/// Runs `main` in a child, which holds the standard streams and `held`. The caller must have one
/// thread. `main` cannot capture anything, so it cannot use a descriptor that the child closed.
pub fn fork(held: Option<OwnedFd>, main: fn(Option<OwnedFd>)) -> io::Result<()> {
    host::require_one_thread().map_err(io::Error::other)?;
    let keep = held.as_ref().map(AsRawFd::as_raw_fd);
    let child = move || {
        main(held);
        0
    };
    sys::fork(CloneFlags::empty(), keep.as_slice(), child).map(drop)
}
