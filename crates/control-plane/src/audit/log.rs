//! Opens the log, and hands events to its writer.

use std::sync::Arc;

use parking_lot::Mutex;
use stockade_protocol::audit::{
    Event,
    chain::{Checkpoint, Claim, Position},
};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    append::{self, Chain, Entry, Submission, Watcher},
    backlog,
    keys::{END, START, damaged},
    numbering::Series,
    refusals::Refusals,
    signer::Signer,
};
use crate::{
    error::{Context, Result},
    store::Store,
    wrapping::Wrapping,
};

const WAITING_SUBMISSIONS: usize = 256;

/// A replica's access to the log.
pub(crate) struct Log {
    pub(super) chain: Arc<Chain>,
    submissions: mpsc::Sender<Submission>,
    pub(super) refusals: Refusals,
    idle_series: Mutex<Vec<Series>>,
}

impl Log {
    #[cfg(test)]
    pub(crate) async fn open(store: Arc<Store>) -> Result<Self> {
        Self::open_with(store, Arc::default()).await
    }

    /// Starts this replica's writer, and in a new store the chain.
    pub(crate) async fn open_with(store: Arc<Store>, wrapping: Arc<Wrapping>) -> Result<Self> {
        let signer = Signer::open(store.clone(), wrapping).await?;
        let key = signer.current();
        // Only a log that never existed gets a new start: one that was deleted must not verify.
        let mut founding = store.begin();
        if founding.get::<bool>("audit-founded").await?.is_none() {
            founding.put("audit-founded", &true)?;
            founding.put(START, &key.sign(Claim::Start, Position::default()))?;
            founding.put(END, &key.sign(Claim::End, Position::default()))?;
            founding.commit().await?;
        }
        let chain = Arc::new(Chain {
            store,
            key: signer,
            grown: Notify::new(),
            watcher: Default::default(),
        });
        let (submissions, waiting) = mpsc::channel(WAITING_SUBMISSIONS);
        tokio::spawn(append::write(Arc::clone(&chain), waiting));
        Ok(Self {
            chain,
            submissions,
            refusals: Refusals::default(),
            idle_series: Mutex::default(),
        })
    }

    /// Returns once the events are on disk.
    #[cfg(test)]
    pub(crate) async fn append(&self, events: Vec<Event>) -> Result<()> {
        let entries = events.into_iter().map(|event| Entry {
            origin: None,
            event,
        });
        self.submit(entries.collect()).await
    }

    /// Appends the control plane's own events. What has happened cannot be undone, so they wait in
    /// the background for a store that fails.
    pub(super) async fn write_down(&self, events: Vec<Event>) {
        let idle = self.idle_series.lock().pop();
        let mut series = idle.unwrap_or_else(Series::new);
        let entries = series.number(events);
        match self.submit(entries.clone()).await {
            Ok(()) => self.idle_series.lock().push(series),
            Err(error) => {
                tracing::error!(%error, "an audit event was not stored, and will be tried again");
                tokio::spawn(backlog::offer(self.submissions.downgrade(), entries));
            }
        }
    }

    /// Has `watcher` see every event that this replica stores from now on. Only the first counts.
    pub(crate) fn watch(&self, watcher: Watcher) {
        self.chain.watcher.get_or_init(|| watcher);
    }

    pub(super) async fn submit(&self, entries: Vec<Entry>) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        // If the writer has gone, so has `done`.
        self.submissions
            .send(Submission { entries, done })
            .await
            .ok();
        outcome.await.context("the server is stopping")?
    }

    /// The signed end of the log.
    pub(crate) async fn end(&self) -> Result<Checkpoint> {
        self.checkpoint(END).await
    }

    pub(super) async fn checkpoint(&self, key: &str) -> Result<Checkpoint> {
        self.store().get(key).await?.ok_or_else(damaged)
    }

    pub(crate) fn signer(&self) -> &Signer {
        &self.chain.key
    }

    pub(super) fn store(&self) -> &Store {
        &self.chain.store
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{audit::Action, error::Error, store::Location, wire::AuditQuery};

    #[tokio::test]
    async fn an_action_is_stored_once_whatever_became_of_a_commit_that_seemed_to_fail() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Folder(folder.path().into())).await;
        let real = Log::open(Arc::new(store.unwrap())).await.unwrap();
        let (submissions, mut waiting) = mpsc::channel(1);
        let log = Log {
            chain: Arc::clone(&real.chain),
            submissions,
            refusals: Refusals::default(),
            idle_series: Mutex::default(),
        };
        let writer = async {
            // The last two are the first two again.
            let fates = [(true, false), (false, false), (true, true)];
            for (is_stored, says_so) in fates.into_iter().chain([(true, true); 2]) {
                let Submission { entries, done } = waiting.recv().await.unwrap();
                if is_stored {
                    real.submit(entries).await.unwrap();
                }
                let outcome = says_so.then_some(()).ok_or(Error::unavailable("no answer"));
                done.send(outcome).unwrap();
            }
        };
        let acts = async {
            for detail in ["stored", "lost", "plain"] {
                log.record(Action::BackupTaken, "ann", detail).await;
            }
        };
        tokio::join!(writer, acts);
        let records = real.query(&AuditQuery::default()).await.unwrap().records;
        let mut found = Vec::from_iter(records.iter().map(|record| record.event.what.to_string()));
        found.sort();
        let expected = ["lost", "plain", "stored"].map(|detail| format!("backup_taken {detail}"));
        assert_eq!(found, expected);
    }
}
