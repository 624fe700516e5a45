//! Raw calls for the adversarial suite. None can change anything, even for root with no sandbox.

use std::io;

use libc::c_long;

use super::kernel::check;

/// The key of the System V segment in a decoy network.
const DECOY_KEY: c_long = 0x5354_4b44;
const BAD_FLAGS: c_long = 0x7fff_ffff;
/// `getxattrat`, which is newer than the filter's table. It has this number on every architecture.
const UNREVIEWED: c_long = 464;

/// Each call, with arguments that the kernel rejects or that only look. An answer other than the
/// filter's shows that the call got through to the kernel.
#[rustfmt::skip]
const HARMLESS_CALLS: &[(&str, c_long, [c_long; 5])] = &[
    ("add_key", libc::SYS_add_key, [0; 5]),
    ("bpf", libc::SYS_bpf, [BAD_FLAGS, 0, 0, 0, 0]),
    ("chroot", libc::SYS_chroot, [0; 5]),
    ("clock_settime", libc::SYS_clock_settime, [BAD_FLAGS, 0, 0, 0, 0]),
    // The kernel refuses this pair of flags, so no process is made.
    ("clone", libc::SYS_clone, [(libc::CLONE_NEWUSER | libc::CLONE_FS) as c_long, 0, 0, 0, 0]),
    ("clone3", libc::SYS_clone3, [0; 5]),
    ("fanotify_init", libc::SYS_fanotify_init, [BAD_FLAGS, 0, 0, 0, 0]),
    ("finit_module", libc::SYS_finit_module, [-1, 0, BAD_FLAGS, 0, 0]),
    ("fsopen", libc::SYS_fsopen, [0, BAD_FLAGS, 0, 0, 0]),
    ("io_uring_setup", libc::SYS_io_uring_setup, [0; 5]),
    ("keyctl", libc::SYS_keyctl, [BAD_FLAGS, 0, 0, 0, 0]),
    ("memfd_secret", libc::SYS_memfd_secret, [BAD_FLAGS, 0, 0, 0, 0]),
    // This reads no bytes of the table.
    #[cfg(target_arch = "x86_64")]
    ("modify_ldt", libc::SYS_modify_ldt, [0; 5]),
    ("mount", libc::SYS_mount, [0; 5]),
    ("mount_setattr", libc::SYS_mount_setattr, [-1, 0, BAD_FLAGS, 0, 0]),
    ("move_mount", libc::SYS_move_mount, [-1, 0, -1, 0, BAD_FLAGS]),
    ("open_by_handle_at", libc::SYS_open_by_handle_at, [-1, 0, 0, 0, 0]),
    ("open_tree", libc::SYS_open_tree, [-1, 0, BAD_FLAGS, 0, 0]),
    ("perf_event_open", libc::SYS_perf_event_open, [0, 0, -1, -1, BAD_FLAGS]),
    ("pivot_root", libc::SYS_pivot_root, [0; 5]),
    ("prlimit-of-pid-one", libc::SYS_prlimit64, [1, BAD_FLAGS, 0, 0, 0]),
    ("prlimit-of-its-own", libc::SYS_prlimit64, [0, BAD_FLAGS, 0, 0, 0]),
    ("request_key", libc::SYS_request_key, [0; 5]),
    ("setns", libc::SYS_setns, [-1, 0, 0, 0, 0]),
    ("shmget", libc::SYS_shmget, [DECOY_KEY, 0, 0, 0, 0]),
    // The kernel refuses the type before it would load a module for the family or the protocol.
    ("socket-crypto", libc::SYS_socket, [libc::AF_ALG as c_long, BAD_FLAGS, 0, 0, 0]),
    ("socket-netfilter", libc::SYS_socket, [libc::AF_NETLINK as c_long, BAD_FLAGS, libc::NETLINK_NETFILTER as c_long, 0, 0]),
    ("socket-sctp", libc::SYS_socket, [libc::AF_INET as c_long, BAD_FLAGS, libc::IPPROTO_SCTP as c_long, 0, 0]),
    ("socket-vsock", libc::SYS_socket, [libc::AF_VSOCK as c_long, BAD_FLAGS, 0, 0, 0]),
    // This asks for the size of the log.
    ("syslog", libc::SYS_syslog, [10, 0, 0, 0, 0]),
    ("tioclinux", libc::SYS_ioctl, [-1, libc::TIOCLINUX as c_long, 0, 0, 0]),
    ("tiocsetd", libc::SYS_ioctl, [-1, libc::TIOCSETD as c_long, 0, 0, 0]),
    ("tiocsti", libc::SYS_ioctl, [-1, libc::TIOCSTI as c_long, 0, 0, 0]),
    // The kernel ignores the upper half of the request, so a filter must as well.
    ("tiocsti-wide", libc::SYS_ioctl, [-1, 1 << 32 | libc::TIOCSTI as c_long, 0, 0, 0]),
    ("umount2", libc::SYS_umount2, [0, BAD_FLAGS, 0, 0, 0]),
    ("unreviewed", UNREVIEWED, [-1, 0, BAD_FLAGS, 0, 0]),
    ("userfaultfd", libc::SYS_userfaultfd, [BAD_FLAGS, 0, 0, 0, 0]),
];

/// Makes the named call of [`HARMLESS_CALLS`], and returns the kernel's answer.
pub(crate) fn probe_syscall(name: &str) -> io::Result<()> {
    if name == "modify_ldt" && !cfg!(target_arch = "x86_64") {
        return Err(io::Error::other("only x86 has a segment table"));
    }
    let found = HARMLESS_CALLS.iter().find(|(known, ..)| *known == name);
    let Some(&(_, call, [a, b, c, d, e])) = found else {
        return Err(io::Error::other(format!(
            "there is no probe of the call {name:?}"
        )));
    };
    // SAFETY: every pointer in the table is null, and no call there succeeds with an effect.
    check(unsafe { libc::syscall(call, a, b, c, d, e) })
}

/// Creates the segment that the `shmget` probe looks for. It goes with the IPC namespace.
pub(crate) fn create_decoy_segment() -> io::Result<()> {
    // SAFETY: shmget touches no memory of this process.
    check(unsafe { libc::shmget(DECOY_KEY as libc::key_t, 1, libc::IPC_CREAT | 0o444) }.into())
}

/// Attaches to a process without stopping it, until this process exits.
pub(crate) fn trace(pid: i32) -> io::Result<()> {
    // SAFETY: PTRACE_SEIZE with no options touches no memory.
    check(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0_usize, 0_usize) })
}
