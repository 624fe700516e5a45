//! What the filter refuses, and why. A known call that no rule refuses is allowed.

use std::ops::RangeInclusive;

use libc::*;

use Test::{AnyBit, NoneOf, OneOf};

/// The calls that have been reviewed, up to `mseal`. Any other gets ENOSYS, on which programs
/// fall back to an older call. That covers the x32 ABI too.
#[cfg(target_arch = "x86_64")]
pub(super) const KNOWN: [RangeInclusive<u32>; 2] = [0..=334, 424..=462];
#[cfg(target_arch = "aarch64")]
pub(super) const KNOWN: [RangeInclusive<u32>; 2] = [0..=294, 424..=462];

/// The `AUDIT_ARCH_*` value of the only calling convention that is answered.
#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_00b7;

/// Answers `call` with `errno` when all of `when` hold.
pub(super) struct Rule {
    pub(super) call: c_long,
    pub(super) errno: c_int,
    pub(super) when: &'static [Test],
}

/// A test of the low 32 bits of an argument, which is all that the kernel reads of these.
pub(super) enum Test {
    AnyBit(u32, c_int),
    OneOf(u32, &'static [c_int]),
    NoneOf(u32, &'static [c_int]),
}

const NAMESPACES: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

// Numbered alike on every architecture, and not yet named by the C library's bindings.
const SYS_STATMOUNT: c_long = 457;
const SYS_LISTMOUNT: c_long = 458;
const SYS_LSM_SET_SELF_ATTR: c_long = 460;

#[rustfmt::skip]
pub(super) fn always() -> Vec<Rule> {
    table(&[
        // A new user namespace would give back capabilities, and with them most of the kernel.
        (&[SYS_clone], EPERM, &[AnyBit(0, NAMESPACES)]),
        (&[SYS_unshare], EPERM, &[AnyBit(0, NAMESPACES | CLONE_NEWTIME)]),
        (&[SYS_setns], EPERM, &[]),
        // Its flags are in memory, where a filter cannot read them. Callers fall back to clone.
        (&[SYS_clone3], ENOSYS, &[]),
        // The mounts are the grant.
        (&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount], EPERM, &[]),
        (&[SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr], EPERM, &[]),
        (&[SYS_STATMOUNT, SYS_LISTMOUNT], ENOSYS, &[]),
        // A handle reaches a file without a path.
        (&[SYS_open_by_handle_at], EPERM, &[]),
        // Large kernel interfaces with a record of exploits. io_uring also bypasses this filter.
        (&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init], EPERM, &[]),
        (&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], EPERM, &[]),
        // No namespace separates keyrings, and they hold the caller's credentials.
        (&[SYS_add_key, SYS_request_key, SYS_keyctl], EPERM, &[]),
        // Its pages cannot be reclaimed, and it stops the host from hibernating.
        (&[SYS_memfd_secret], ENOSYS, &[]),
        // Running the machine. These need a capability too; the filter is the second wall.
        (&[SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load], EPERM, &[]),
        (&[SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd], EPERM, &[]),
        (&[SYS_settimeofday, SYS_clock_settime, SYS_syslog, SYS_vhangup, SYS_LSM_SET_SELF_ATTR], EPERM, &[]),
        // Port I/O, segment tables, and an old way to load a library.
        #[cfg(target_arch = "x86_64")]
        (&[SYS_iopl, SYS_ioperm, SYS_modify_ldt, SYS_uselib], EPERM, &[]),
        // PID 1 shares the task's user, and lower limits would end it in a way that blames the host.
        (&[SYS_prlimit64], EPERM, &[OneOf(0, &[1])]),
        // Typing into a terminal, and loading line disciplines.
        (&[SYS_ioctl], EPERM, &[OneOf(1, &[TIOCSTI as c_int, TIOCLINUX as c_int, TIOCSETD as c_int])]),
        // Other families and protocols load seldom-used kernel code; AF_VSOCK ignores namespaces.
        (&[SYS_socket], EAFNOSUPPORT, &[NoneOf(0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK])]),
        (&[SYS_socketpair], EAFNOSUPPORT, &[NoneOf(0, &[AF_UNIX])]),
        (&[SYS_socket], EPROTONOSUPPORT, &[OneOf(0, &[AF_NETLINK]), NoneOf(2, &[NETLINK_ROUTE])]),
        (&[SYS_socket], EPROTONOSUPPORT, &[
            OneOf(0, &[AF_INET, AF_INET6]),
            NoneOf(2, &[IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6]),
        ]),
    ])
}

/// A file written to the host belongs to the folder's owner, who may be root. It must not come to
/// carry that owner's rights. File capabilities need a capability to set, which no task has.
#[rustfmt::skip]
pub(super) fn with_writable_host_grant() -> Vec<Rule> {
    const SET_ID: c_int = (S_ISUID | S_ISGID) as c_int;
    const CREATES: c_int = O_CREAT | (O_TMPFILE & !O_DIRECTORY);
    table(&[
        (&[SYS_fchmod], EPERM, &[AnyBit(1, SET_ID)]),
        (&[SYS_fchmodat, SYS_fchmodat2, SYS_mknodat], EPERM, &[AnyBit(2, SET_ID)]),
        (&[SYS_openat], EPERM, &[AnyBit(2, CREATES), AnyBit(3, SET_ID)]),
        #[cfg(target_arch = "x86_64")]
        (&[SYS_chmod, SYS_creat, SYS_mknod], EPERM, &[AnyBit(1, SET_ID)]),
        #[cfg(target_arch = "x86_64")]
        (&[SYS_open], EPERM, &[AnyBit(1, CREATES), AnyBit(2, SET_ID)]),
        // Its mode is in memory, where a filter cannot read it.
        (&[SYS_openat2], ENOSYS, &[]),
    ])
}

fn table(rows: &[(&[c_long], c_int, &'static [Test])]) -> Vec<Rule> {
    let rules = rows.iter().flat_map(|&(calls, errno, when)| {
        calls.iter().map(move |&call| Rule { call, errno, when })
    });
    rules.collect()
}
