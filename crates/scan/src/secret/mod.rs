//! Recognises the secret values that Stockade holds, however they are encoded.

mod escape;
mod forms;
mod held;
mod sieve;
mod spelling;
#[cfg(test)]
mod tests;

pub use held::Secrets;
pub(crate) use held::{Hit, Search};
