//! The little of ptrace that it takes to see a program between its loading and its first instruction.

use std::io;

use libc::{c_int, c_long};

use super::kernel::check;

/// A traced thread that has stopped.
pub(crate) struct Stop {
    pub(crate) thread: u32,
    /// Whether the kernel has just loaded a new program into it.
    pub(crate) has_new_program: bool,
    /// The signal that it was about to get, or 0.
    signal: c_int,
}

/// Traces a thread without stopping it. It stops by itself once `execve` has succeeded.
pub(crate) fn seize(thread: u32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEEXEC;
    request(libc::PTRACE_SEIZE.into(), thread, options)
}

/// Makes a thread stop before it next runs its own code. It fails unless this process traces it.
pub(crate) fn interrupt(thread: u32) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT.into(), thread, 0)
}

/// The next traced thread that has stopped, if there is one now. Dead ones go back to their parents.
pub(crate) fn next_stop() -> Option<Stop> {
    loop {
        let mut status = 0;
        // SAFETY: the call writes one integer, which outlives it.
        let thread = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
        let thread = u32::try_from(thread).ok().filter(|thread| *thread > 0)?;
        if libc::WIFSTOPPED(status) {
            let event = status >> 16;
            return Some(Stop {
                thread,
                has_new_program: event == libc::PTRACE_EVENT_EXEC,
                signal: if event == 0 {
                    libc::WSTOPSIG(status)
                } else {
                    0
                },
            });
        }
    }
}

impl Stop {
    /// Lets the thread go on, no longer traced. It fails only if the thread has been killed.
    pub(crate) fn release(self) {
        let _ = request(libc::PTRACE_DETACH.into(), self.thread, self.signal);
    }
}

fn request(request: c_long, thread: u32, data: c_int) -> io::Result<()> {
    let (thread, data) = (c_long::from(thread), c_long::from(data));
    // SAFETY: none of this module's requests takes a pointer.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0_usize, data) })
}
