//! seccomp's user notification: a filter that stops a call until a listener lets it go on.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{seccomp_notif, seccomp_notif_resp, sock_fprog};
use seccompiler::sock_filter;

use super::kernel::check;

/// Adds a filter to this process, and returns the descriptor on which its notifications arrive.
pub(crate) fn listen_to_filter(code: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = sock_fprog {
        len: code.len().try_into().map_err(io::Error::other)?,
        filter: code.as_ptr().cast_mut().cast(),
    };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads `program` and its instructions, which have the C layout.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    };
    check(listener)?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// The next stopped call. It fails if that call was interrupted meanwhile.
pub(crate) fn stopped_call(listener: BorrowedFd<'_>) -> io::Result<seccomp_notif> {
    // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request writes one `seccomp_notif`, which outlives the call.
    let answer = unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut call,
        )
    };
    check(answer.into())?;
    Ok(call)
}

/// Lets a stopped call go on unchanged. It fails if its process has died meanwhile.
pub(crate) fn resume_call(listener: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    let mut answer = seccomp_notif_resp {
        id,
        val: 0,
        error: 0,
        flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
    };
    // SAFETY: the request reads one `seccomp_notif_resp`, which outlives the call.
    let answer = unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &raw mut answer,
        )
    };
    check(answer.into())
}
