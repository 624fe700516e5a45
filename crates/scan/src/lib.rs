//! Inspects what a task made: bytes in, findings out.
//!
//! [`Scanner`] judges files, [`Redactor`] removes secrets from streams, and [`TerminalFilter`] and
//! [`printable`] protect a terminal. All read hostile bytes in bounded memory and do no I/O of
//! their own.

mod container;
mod content;
mod detect;
mod finding;
mod mask;
mod name;
mod page;
mod printable;
mod redactor;
mod scanner;
mod secret;
mod terminal;
#[cfg(test)]
mod testing;
mod utf16;

pub use container::for_each_tar_member;
pub use finding::{Finding, Kind};
pub use mask::{CredentialWatch, Masked, mask_arguments, mask_credentials, mask_words};
pub use page::keeps_scripts;
pub use printable::printable;
pub use redactor::Redactor;
pub use scanner::Scanner;
pub use secret::Secrets;
pub use terminal::TerminalFilter;
