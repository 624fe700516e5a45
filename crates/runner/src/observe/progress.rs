//! Keeps the audit log abreast of a run that lasts.

use std::convert::Infallible;
use std::time::Duration;

use super::{Observer, Progress};

/// How far the log's counts may lag behind a running task.
const COUNTING_TIME: Duration = Duration::from_secs(2);

impl Observer {
    /// Passes it on to the audit log.
    pub fn progressed(&self, progress: Progress) {
        if let Some((_, journal)) = self.journal() {
            journal.progressed(progress);
        }
    }

    /// Has the audit log bring its counts up to date, for as long as this is polled.
    pub async fn keep_counting(&self) -> Infallible {
        loop {
            tokio::time::sleep(COUNTING_TIME).await;
            self.progressed(Progress::Waited);
        }
    }
}
