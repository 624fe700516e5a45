//! The files of suspect runs, kept on their node for an administrator.
//!
//! The `reader` goes through a task's files from a sandbox of its own. `archive` writes down what
//! it reports, in the `store`.

mod archive;
mod messages;
pub(crate) mod reader;
mod store;

pub(crate) use self::archive::Keeping;
pub use self::store::KeptStore;
