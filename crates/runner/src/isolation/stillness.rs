//! What a sandbox's handle remembers of its freezing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// The signals that wait for a thaw. More would fill the channel to PID 1, and block this thread.
const MOST_WAITING_SIGNALS: usize = 16;

/// Whether a sandbox's processes can run.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Motion {
    #[default]
    Running,
    /// Held for a moment.
    Paused,
    /// Held until an administrator says otherwise.
    Frozen,
}

#[derive(Default)]
pub(super) struct Stillness {
    pub(super) motion: watch::Sender<Motion>,
    pub(super) end_wanted: Notify,
    waiting_signals: AtomicUsize,
    /// How long it was held before, and since when it is held now.
    time: Mutex<(Duration, Option<Instant>)>,
}

impl Stillness {
    /// Leaves the end of a sandbox that is held to whoever holds it, and says whether it did.
    pub(super) fn defers_end(&self) -> bool {
        let is_held = *self.motion.borrow() != Motion::Running;
        if is_held {
            self.end_wanted.notify_one();
        }
        is_held
    }

    pub(super) fn time_held(&self) -> Duration {
        let (before, since) = *self.time.lock();
        before + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn takes_signal(&self) -> bool {
        *self.motion.borrow() == Motion::Running
            || self.waiting_signals.fetch_add(1, Ordering::Relaxed) < MOST_WAITING_SIGNALS
    }

    pub(super) fn set(&self, motion: Motion) {
        let (before, since) = &mut *self.time.lock();
        if motion == Motion::Running {
            *before += since.take().map_or(Duration::ZERO, |since| since.elapsed());
            self.waiting_signals.store(0, Ordering::Relaxed);
        } else {
            since.get_or_insert_with(Instant::now);
        }
        self.motion.send_replace(motion);
    }
}
