//! Holds the control plane's own events while the store refuses them, as a node's spool does.

use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::append::{Entry, Submission};

const PAUSE: Duration = Duration::from_secs(2);
/// With the pause, this is at least a day.
const ATTEMPTS: usize = 43_200;
/// How many actions may wait.
static ROOM: Semaphore = Semaphore::const_new(4096);

/// Offers events to the writer until it stores them. They are lost if the process ends first.
pub(super) async fn offer(writer: mpsc::WeakSender<Submission>, entries: Vec<Entry>) {
    let Ok(_room) = ROOM.try_acquire() else {
        return tracing::error!("an audit event was dropped, because too many wait for the store");
    };
    for _ in 0..ATTEMPTS {
        tokio::time::sleep(PAUSE).await;
        let Some(writer) = writer.upgrade() else {
            break;
        };
        let (entries, (done, outcome)) = (entries.clone(), oneshot::channel());
        writer.send(Submission { entries, done }).await.ok();
        if let Ok(Ok(())) = outcome.await {
            return;
        }
    }
    tracing::error!("an audit event was dropped, because the store never took it");
}
