//! The key that signs checkpoints, and its rotation.
//!
//! A rotation signs the log's start and end again, in the commit that replaces the key. Every
//! writer's commit depends on one of those two, so none that the old key signed can come later.

use std::sync::Arc;

use parking_lot::Mutex;
use stockade_protocol::{
    audit::chain::{Checkpoint, CheckpointKey, Claim, MAX_SUCCESSIONS, Succession},
    bundle::SigningKey,
};

use super::keys::{END, START, damaged};
use crate::{
    error::{Error, Result},
    store::{Store, Transaction},
    wrapping::{AUDIT_KEY, StoredKey, Wrapping},
};

const SUCCESSIONS: &str = "audit-successions";

/// One replica's copy of the key.
pub(crate) struct Signer {
    store: Arc<Store>,
    wrapping: Arc<Wrapping>,
    key: Mutex<Arc<CheckpointKey>>,
}

impl Signer {
    /// Reads the key, or in a new store makes it.
    pub(super) async fn open(store: Arc<Store>, wrapping: Arc<Wrapping>) -> Result<Self> {
        let make = || wrapping.wrap(AUDIT_KEY, &SigningKey::generate()?);
        let key = load(&wrapping, &store.get_or_insert(AUDIT_KEY, make).await?)?;
        Ok(Self {
            store,
            wrapping,
            key: Mutex::new(key),
        })
    }

    pub(super) fn current(&self) -> Arc<CheckpointKey> {
        self.key.lock().clone()
    }

    /// The public half, in hex.
    pub(crate) fn public(&self) -> String {
        self.current().public()
    }

    /// Reads the log's start or end, with the key in force. The caller checks that it signed it.
    pub(super) async fn read(
        &self,
        transaction: &mut Transaction<'_>,
        name: &str,
    ) -> Result<(Checkpoint, Arc<CheckpointKey>)> {
        let mut checkpoint: Checkpoint = transaction.get(name).await?.ok_or_else(damaged)?;
        let mut key = self.current();
        while checkpoint.key != key.public() {
            key = self.reload().await?;
            // If a rotation came in between, the transaction will fail and be tried again.
            let again: Checkpoint = self.store.get(name).await?.ok_or_else(damaged)?;
            if std::mem::replace(&mut checkpoint, again).key == checkpoint.key {
                break;
            }
        }
        Ok((checkpoint, key))
    }

    /// Drops a key that another replica has retired, even if this one writes nothing.
    pub(crate) async fn follow(&self) -> Result<()> {
        match self.successions().await?.pop() {
            Some(last) if last.successor != self.public() => self.reload().await.map(drop),
            _ => Ok(()),
        }
    }

    /// Replaces the key. Returns the old key's last statement.
    pub(crate) async fn rotate(&self) -> Result<Succession> {
        let pkcs8 = SigningKey::generate()?;
        let new = Arc::new(CheckpointKey::load(&pkcs8)?);
        loop {
            let mut transaction = self.store.begin();
            let stored: StoredKey = transaction.get(AUDIT_KEY).await?.ok_or_else(damaged)?;
            let mut successions: Vec<Succession> =
                transaction.get(SUCCESSIONS).await?.unwrap_or_default();
            if successions.len() >= MAX_SUCCESSIONS {
                let message = format!("a log's key can be rotated {MAX_SUCCESSIONS} times at most");
                return Err(Error::conflict(message));
            }
            self.follow().await?;
            let (start, _) = self.genuine(&mut transaction, START, Claim::Start).await?;
            // Last, because it changes with every record.
            let (end, old) = self.genuine(&mut transaction, END, Claim::End).await?;
            let succession = old.hand_over(&new, end.at.clone());
            successions.push(succession.clone());
            transaction.put(SUCCESSIONS, &successions)?;
            transaction.put(START, &new.sign(Claim::Start, start.at))?;
            transaction.put(END, &new.sign(Claim::End, end.at))?;
            let wrapped = self.wrapping.wrap_like(&stored, AUDIT_KEY, &pkcs8)?;
            transaction.put(AUDIT_KEY, &wrapped)?;
            if transaction.commit().await? {
                *self.key.lock() = new;
                return Ok(succession);
            }
        }
    }

    /// Signing again what someone else wrote would vouch for their records.
    async fn genuine(
        &self,
        transaction: &mut Transaction<'_>,
        name: &str,
        claim: Claim,
    ) -> Result<(Checkpoint, Arc<CheckpointKey>)> {
        let (found, key) = self.read(transaction, name).await?;
        let is_genuine =
            found.checkpoint == claim && found.key == key.public() && found.is_signed();
        is_genuine.then_some((found, key)).ok_or_else(damaged)
    }

    /// Oldest first.
    pub(super) async fn successions(&self) -> Result<Vec<Succession>> {
        Ok(self.store.get(SUCCESSIONS).await?.unwrap_or_default())
    }

    async fn reload(&self) -> Result<Arc<CheckpointKey>> {
        let stored = self.store.get(AUDIT_KEY).await?.ok_or_else(damaged)?;
        let key = load(&self.wrapping, &stored)?;
        *self.key.lock() = key.clone();
        Ok(key)
    }
}

fn load(wrapping: &Wrapping, stored: &StoredKey) -> Result<Arc<CheckpointKey>> {
    let pkcs8 = wrapping.open(AUDIT_KEY, stored)?;
    Ok(Arc::new(CheckpointKey::load(&pkcs8)?))
}
