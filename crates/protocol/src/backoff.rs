//! How long a node waits before it dials again.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Pauses that double, with jitter so that a fleet does not return all at once.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Backoff {
    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.mul_f64(rand::random_range(0.5..1.0))).await;
        self.0 = (self.0 * 2).min(LONGEST_PAUSE);
    }

    /// Starts again from the first pause, if a connection has outlasted the longest.
    pub fn connection_lasted(&mut self, time: Duration) {
        if time > LONGEST_PAUSE {
            *self = Self::default();
        }
    }
}
