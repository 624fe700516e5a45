//! Recognises secrets in a stream of bytes.

mod held;
mod spelling;

pub use held::Secrets;
pub(crate) use held::{Hit, Search};
