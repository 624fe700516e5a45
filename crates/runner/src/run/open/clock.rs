//! How long an open sandbox has run and may run, and whether it has expired.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use stockade_protocol::run::Limit;
use tokio_util::sync::CancellationToken;

/// The runner's copy of the time. The keeper's own is the one that ends the task.
pub(super) struct Clock {
    pub(super) opened: Instant,
    wall_ms: AtomicU64,
    was_used: AtomicBool,
    /// When the task's processes were ended, and by which limit.
    pub(super) expiry: OnceLock<(Instant, Limit)>,
    pub(super) expired: CancellationToken,
}

impl Clock {
    pub(super) fn start(wall_ms: u64) -> Self {
        Self {
            opened: Instant::now(),
            wall_ms: wall_ms.into(),
            was_used: false.into(),
            expiry: OnceLock::new(),
            expired: CancellationToken::new(),
        }
    }

    pub(super) fn wall_ms(&self) -> u64 {
        self.wall_ms.load(Ordering::Relaxed)
    }

    pub(super) fn set_wall_ms(&self, wall_ms: u64) {
        self.wall_ms.store(wall_ms, Ordering::Relaxed);
    }

    pub(super) fn note_use(&self) {
        self.was_used.store(true, Ordering::Relaxed);
    }

    pub(super) fn was_used(&self) -> bool {
        self.was_used.load(Ordering::Relaxed)
    }

    pub(super) fn expire(&self, limit: Limit) {
        self.expiry.get_or_init(|| (Instant::now(), limit));
        self.expired.cancel();
    }
}
