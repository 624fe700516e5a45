//! The caller's standard output and standard error, on macOS and Windows.

pub(super) use std::io::Write as Target;
use std::io::{self, IsTerminal};

/// Whether standard output and standard error both lead to the terminal. Anything else is kept
/// apart, which at worst changes their order: Windows cannot tell whether two pipes are one.
pub(crate) fn are_one() -> bool {
    io::stdout().is_terminal() && io::stderr().is_terminal()
}

pub(super) fn write_all(target: &mut impl Target, bytes: &[u8]) -> io::Result<()> {
    target.write_all(bytes)?;
    target.flush()
}
