//! Reads and changes the fleet's state in the store, and tells this replica of each change.

use std::sync::Arc;

use jiff::Timestamp;
use stockade_policy::PolicyFolder;
use stockade_protocol::{
    Blob,
    bundle::{PublicKey, SigningKey},
};
use tokio::sync::{Mutex, watch};

use super::{
    content::Content,
    rollout::{FleetState, Origin},
    snapshot::Snapshot,
};
use crate::{
    audit::{Action, Log},
    error::{Error, Result},
    names::AUTOMATIC,
    store::{Store, Transaction},
    wrapping::{SIGNING_KEY, StoredKey, Wrapping},
};

const STATE_KEY: &str = "fleet";
/// The kind of the history's entries in the store.
pub(crate) const REVISION: &str = "revision";

/// One replica's access to the fleet's state.
pub(crate) struct SharedState {
    store: Arc<Store>,
    audit: Arc<Log>,
    wrapping: Arc<Wrapping>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    loading: Mutex<()>,
    /// Updates take turns. If they raced, each would be tried again for every one that came first.
    updating: Mutex<()>,
}

impl SharedState {
    /// Reads the state. In a new store it founds a fleet, with `first` as revision 1.
    pub(crate) async fn open(
        store: Arc<Store>,
        audit: Arc<Log>,
        wrapping: Arc<Wrapping>,
        first: &PolicyFolder,
    ) -> Result<Self> {
        let mut founding = store.begin();
        if founding.get::<FleetState>(STATE_KEY).await?.is_none() {
            let content = Content::of(first)?;
            let origin = Origin::automatic(Timestamp::now(), "First revision");
            let key = SigningKey::generate()?;
            let mut state = FleetState::new(key.clone(), content.digest.clone(), origin)?;
            if store.released_have_gone().await? {
                state.signing_key = None;
                founding.put(SIGNING_KEY, &wrapping.wrap(SIGNING_KEY, &key)?)?;
            }
            content.save(&mut founding);
            save_state(&mut founding, state)?;
            founding.commit().await?;
        }
        let snapshot = Snapshot::load(&store, state_text(&store).await?, None).await?;

        Ok(Self {
            store,
            audit,
            wrapping,
            snapshot: watch::Sender::new(snapshot),
            loading: Mutex::new(()),
            updating: Mutex::new(()),
        })
    }

    /// The state as last read. Another replica may have changed it a moment ago.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    /// The state with every change that any replica has acknowledged.
    pub(crate) async fn refresh(&self) -> Result<Arc<Snapshot>> {
        let (text, known) = (state_text(&self.store).await?, self.snapshot());
        if text == known.text {
            return Ok(known);
        }
        // Read again under the lock, so that an older state never replaces a newer one.
        let _loading = self.loading.lock().await;
        let (text, known) = (state_text(&self.store).await?, self.snapshot());
        if text != known.text {
            self.snapshot
                .send_replace(Snapshot::load(&self.store, text, Some(&known)).await?);
        }
        Ok(self.snapshot())
    }

    /// Changes the state durably, with whatever else `change` writes. `change` runs again whenever
    /// another writer came first.
    pub(crate) async fn update<T>(
        &self,
        mut change: impl FnMut(&mut FleetState, &mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let _turn = self.updating.lock().await;
        loop {
            let mut transaction = self.store.begin();
            let mut state: FleetState = transaction.get(STATE_KEY).await?.ok_or_else(no_state)?;
            let apart = self.key_apart(&state, &mut transaction).await?;
            if let Some((_, key)) = &apart {
                state.signing_key = Some(key.clone());
            }
            let before = serde_json::to_string(&state)?;
            let on_trial = state.canary().map(|canary| canary.seal.revision);
            let value = change(&mut state, &mut transaction)?;
            let went_live = state.went_live_by_itself(on_trial);
            if serde_json::to_string(&state)? != before {
                state.edition += 1;
                if let Some((stored, lent)) = apart
                    && let Some(key) = state.signing_key.take().filter(|key| *key != lent)
                {
                    let wrapped = self.wrapping.wrap_like(&stored, SIGNING_KEY, &key)?;
                    transaction.put(SIGNING_KEY, &wrapped)?;
                }
                save_state(&mut transaction, state)?;
            }
            if transaction.commit().await? {
                for detail in went_live {
                    self.audit
                        .record(Action::PolicyWentLive, AUTOMATIC, detail)
                        .await;
                }
                // The change has been made, so it must not be reported as failed. Upkeep reads it too.
                self.refresh().await.ok();
                return Ok(value);
            }
        }
    }

    /// The public half of the key that signs bundles.
    pub(crate) async fn signer(&self) -> Result<PublicKey> {
        let state = &self.refresh().await?.state;
        let key = match self.key_apart(state, &mut self.store.begin()).await? {
            Some((_, key)) => SigningKey::load(&key)?,
            None => state.signing_key()?,
        };
        Ok(key.public())
    }

    /// Moves the signing key out of the state, which replicas read five times a second, to a
    /// document of its own. A replica of the previous version cannot read the state afterwards.
    pub(crate) async fn set_signing_key_apart(&self) -> Result<()> {
        while self.refresh().await?.state.signing_key.is_some() {
            let mut transaction = self.store.begin();
            let mut state: FleetState = transaction.get(STATE_KEY).await?.ok_or_else(no_state)?;
            if let Some(key) = state.signing_key.take() {
                transaction.put(SIGNING_KEY, &StoredKey::Plain(key))?;
                transaction.put(STATE_KEY, &state)?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Counts a change that `transaction` makes to the CA's document, and gives its new edition.
    pub(crate) async fn count_authority_change(transaction: &mut Transaction<'_>) -> Result<u64> {
        let mut state: FleetState = transaction.get(STATE_KEY).await?.ok_or_else(no_state)?;
        state.authority_edition += 1;
        transaction.put(STATE_KEY, &state)?;
        Ok(state.authority_edition)
    }

    /// The signing key as it is stored and as it is used, unless `state` holds it.
    async fn key_apart(
        &self,
        state: &FleetState,
        transaction: &mut Transaction<'_>,
    ) -> Result<Option<(StoredKey, Blob)>> {
        if state.signing_key.is_some() {
            return Ok(None);
        }
        let stored = transaction.get(SIGNING_KEY).await?.ok_or_else(no_state)?;
        let key = self.wrapping.open(SIGNING_KEY, &stored)?;
        Ok(Some((stored, key)))
    }
}

pub(crate) fn revision_key(revision: u64) -> String {
    format!("{REVISION}/{revision:020}")
}

fn save_state(transaction: &mut Transaction<'_>, mut state: FleetState) -> Result<()> {
    for entry in state.take_unsaved() {
        transaction.put(&revision_key(entry.revision), &entry)?;
    }
    transaction.put(STATE_KEY, &state)
}

async fn state_text(store: &Store) -> Result<String> {
    store.get_text(STATE_KEY).await?.ok_or_else(no_state)
}

fn no_state() -> Error {
    Error::unavailable("the store has lost the fleet's state").hint("restore it from a backup")
}
