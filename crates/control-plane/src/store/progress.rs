//! What one replica has seen of its database's migration.

use std::sync::atomic::AtomicBool;

/// Nothing here is ever undone.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) released_seen: AtomicBool,
    pub(super) released_gone: AtomicBool,
    pub(super) in_tables: AtomicBool,
    pub(super) finished: AtomicBool,
}
