//! Where the log's documents are in the store.

use crate::{
    error::{Context, Error, Result},
    store::AUDIT_RECORD,
};

pub(super) const RECORD: &str = AUDIT_RECORD;
pub(super) const CHECKPOINT: &str = "audit-checkpoint";
pub(super) const START: &str = "audit-start";
pub(super) const END: &str = "audit-end";
/// The records between two checkpoints, and in one block of the index.
pub(super) const BLOCK: u64 = 1024;

/// A number in a form that sorts as text.
pub(super) fn ordinal(number: u64) -> String {
    format!("{number:016x}")
}

pub(super) fn numbered(kind: &str, number: u64) -> String {
    format!("{kind}/{}", ordinal(number))
}

/// The number at the end of a key.
pub(super) fn number_of(key: &str) -> Result<u64> {
    let digits = key.rsplit('/').next().unwrap_or_default();
    u64::from_str_radix(digits, 16).context(format_args!("the key `{key}` is damaged"))
}

pub(super) fn damaged() -> Error {
    Error::unavailable("the audit log's start or end is missing or has been altered")
        .hint("keep a copy of the store as evidence, then restore it from a backup")
}
