//! Inspects what a task made: bytes in, findings out.
//!
//! Everything here reads hostile bytes in bounded memory, and does no I/O of its own.

mod printable;
mod redactor;
mod secret;
mod terminal;
#[cfg(test)]
mod testing;

pub use printable::printable;
pub use redactor::Redactor;
pub use secret::Secrets;
pub use terminal::TerminalFilter;
