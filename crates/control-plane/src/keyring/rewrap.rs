//! Brings the stored keys into the form that the replicas were started for.

use stockade_protocol::Blob;

use super::{Keyring, Owners};
use crate::{
    audit::Action,
    authority::StoredCa,
    error::{Error, Result},
    key_file::fingerprint,
    names::AUTOMATIC,
    store::Store,
    wrapping::{AUDIT_KEY, AUTHORITY, SIGNING_KEY, StoredKey},
};

impl Keyring {
    /// False while another replica stands in the way.
    pub(super) async fn settle(&self) -> Result<bool> {
        let Owners { store, state, .. } = &self.of;
        if !store.released_have_gone().await? {
            return Ok(false);
        }
        state.set_signing_key_apart().await?;
        let Some(wanted) = self.of.wrapping.preferred() else {
            return Ok(true);
        };
        if common_wrapper(store).await?.as_ref() == Some(wanted) {
            return Ok(true);
        }
        let others = (self.holders).lacking(|holder| holder.wrapping.as_ref() == Some(wanted));
        if !others.await?.is_empty() || !self.rewrap().await? {
            return Ok(false);
        }
        let detail = format!("by the key {}", fingerprint(wanted));
        (self.record(Action::KeysWrapped, AUTOMATIC, detail).await).map(|()| true)
    }

    /// Wraps all keys with the preferred one, in one commit. False if another writer came first.
    async fn rewrap(&self) -> Result<bool> {
        let (wrapping, mut transaction) = (&self.of.wrapping, self.of.store.begin());
        let again = |name, stored: &StoredKey| wrapping.wrap(name, &wrapping.open(name, stored)?);
        let lost = |name| Error::unavailable(format_args!("the store has lost the key `{name}`"));
        let ca: Option<StoredCa> = transaction.get(AUTHORITY).await?;
        let mut ca = ca.ok_or_else(|| lost(AUTHORITY))?;
        ca.key = again(AUTHORITY, &ca.key)?;
        ca.save(&mut transaction).await?;
        for name in [AUDIT_KEY, SIGNING_KEY] {
            let stored: StoredKey = transaction.get(name).await?.ok_or_else(|| lost(name))?;
            transaction.put(name, &again(name, &stored)?)?;
        }
        transaction.commit().await
    }
}

/// The digest of the key that wraps every stored key, if one does.
pub(super) async fn common_wrapper(store: &Store) -> Result<Option<Blob>> {
    let ca = store.get::<StoredCa>(AUTHORITY).await?;
    let mut wrapper = ca.and_then(|ca| ca.key.wrapper().cloned());
    for name in [AUDIT_KEY, SIGNING_KEY] {
        let stored = store.get::<StoredKey>(name).await?;
        wrapper = wrapper.filter(|same| stored.is_some_and(|key| key.wrapper() == Some(same)));
    }
    Ok(wrapper)
}
