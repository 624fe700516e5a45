//! Recognises secrets: the values that Stockade holds, and credentials by their format.

mod formats;
mod held;
mod spelling;

pub(crate) use formats::CredentialFormats;
pub use held::Secrets;
pub(crate) use held::{Hit, Search};
