//! Opens the log, and hands events to its writer.

use std::sync::Arc;

use stockade_protocol::audit::{
    Event,
    chain::{Checkpoint, Claim, Position},
};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    append::{self, Chain, Entry, Submission},
    keys::{END, START, damaged},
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
        });
        let (submissions, waiting) = mpsc::channel(WAITING_SUBMISSIONS);
        tokio::spawn(append::write(Arc::clone(&chain), waiting));
        Ok(Self {
            chain,
            submissions,
            refusals: Refusals::default(),
        })
    }

    /// Returns once the control plane's own events are on disk.
    pub(crate) async fn append(&self, events: Vec<Event>) -> Result<()> {
        let entries = events.into_iter().map(|event| Entry {
            origin: None,
            event,
        });
        self.submit(entries.collect()).await
    }

    /// Keeps trying in the background to append the control plane's own events.
    pub(super) fn append_later(&self, events: Vec<Event>) {
        tokio::spawn(super::backlog::offer(self.submissions.downgrade(), events));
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
