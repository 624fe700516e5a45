//! The caller's standard output and standard error.

use std::io;
pub(super) use std::os::fd::AsFd as Target;

use rustix::event::PollFlags;
use rustix::fs::fstat;
use rustix::io::Errno;

/// Whether standard output and standard error lead to one place, as after `2>&1` or on a terminal.
pub(crate) fn are_one() -> bool {
    match (fstat(io::stdout()), fstat(io::stderr())) {
        (Ok(out), Ok(err)) => (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino),
        _ => false,
    }
}

/// Writes with no buffer, and not while the user is being asked something.
pub(super) fn write_all(target: &mut impl Target, mut rest: &[u8]) -> io::Result<()> {
    let _turn = super::prompt::screen();
    while !rest.is_empty() {
        match rustix::io::write(&*target, rest) {
            Ok(written) => rest = rest.get(written..).unwrap_or_default(),
            Err(Errno::AGAIN | Errno::INTR) => super::wait::until(&*target, PollFlags::OUT),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
