//! Forking, and the process-wide state that a fork inherits.
//!
//! Every function here requires that the process has one thread. `Launcher::start` checks that
//! before the first fork, and no process of this crate starts another.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use rustix::process::Pid;

use crate::switches;

/// Runs `main` in a child, in new `namespaces`, with only descriptors 0 to 2 and `keep` open.
/// `main` must use and drop no other descriptor.
pub(crate) fn fork(
    namespaces: CloneFlags,
    keep: &[RawFd],
    main: impl FnOnce() -> i32,
) -> io::Result<Pid> {
    let switches = switches::open();
    // SAFETY: with one thread no lock is held, so the child may run any code. With no stack given
    // and no sharing flag, clone behaves as fork does.
    let pid = unsafe {
        if namespaces.is_empty() {
            libc::fork()
        } else {
            let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
            libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) as libc::pid_t
        }
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(child) = Pid::from_raw(pid) {
        return Ok(child);
    }
    close_all_but(&[keep, switches.as_slice()].concat());
    let code = catch_unwind(AssertUnwindSafe(main)).unwrap_or(125);
    // SAFETY: leaving without unwinding keeps the parent's destructors from running twice.
    unsafe { libc::_exit(code) }
}

/// Closes every descriptor above 2 that is not in `keep`. Only a forked child may call this, and
/// it must not use or drop the others afterwards.
pub(crate) fn close_all_but(keep: &[RawFd]) {
    let mut keep: Vec<u32> = keep
        .iter()
        .filter_map(|&fd| u32::try_from(fd).ok())
        .collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        // SAFETY: the owners of these descriptors are in frames that a forked child never
        // returns to.
        if kept > first && unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) } != 0
        {
            std::process::abort();
        }
        first = first.max(kept.saturating_add(1));
    }
}

/// Overwrites every variable's bytes, so that no copy of this process holds the caller's secrets.
pub(crate) fn erase_environment() {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    // SAFETY: `environ` is null or a null-terminated list of writable C strings, and with one
    // thread nothing reads it meanwhile.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            std::ptr::write_bytes(*entry, 0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

pub(crate) fn set_environment(variables: &BTreeMap<String, String>) {
    for (name, value) in variables {
        // SAFETY: there is one thread.
        unsafe { std::env::set_var(name, value) };
    }
}

/// Gives every signal its default action, and blocks none.
pub(crate) fn reset_signals() {
    // The kernel's `struct sigaction` for SIG_DFL is all zeros. The C library's wrapper would
    // refuse the two signals that it reserves, which a parent may still have ignored.
    let default = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: `default` is at least as large as the structure, and installs no handler.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const default,
                0_usize,
                8,
            )
        };
    }
    unblock_signals();
}

/// Every signal, with the two that the C library reserves and leaves out of a full set.
pub(crate) fn every_signal() -> SigSet {
    let mut set = std::mem::MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: the set is an array of integers, and each of its bytes is written first.
    unsafe {
        set.as_mut_ptr().write_bytes(u8::MAX, 1);
        SigSet::from_sigset_t_unchecked(set.assume_init())
    }
}

pub(crate) fn unblock_signals() {
    // This fails only for an invalid argument.
    let _ = SigSet::empty().thread_set_mask();
}

pub(crate) fn reap_children_automatically(automatic: bool) {
    // SAFETY: neither action is a handler.
    unsafe {
        libc::signal(
            libc::SIGCHLD,
            if automatic {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

/// Signals the group that `leader` leads, or `leader` alone if it leads none yet.
pub(crate) fn signal_group(leader: Pid, signal: i32) {
    let pid = leader.as_raw_nonzero().get();
    // SAFETY: kill touches no memory. A child's pid is above 1, so neither call is a broadcast.
    unsafe {
        if libc::kill(-pid, signal) != 0 {
            libc::kill(pid, signal);
        }
    }
}
