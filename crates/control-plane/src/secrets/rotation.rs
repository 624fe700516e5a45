//! Which key seals the secrets, and its replacement.

use stockade_protocol::Blob;

use super::{
    KIND, Sealed, Secrets,
    key_files::{HISTORY, History, wrong_key},
};
use crate::{
    error::{Error, Result},
    key_file::Key,
    store::{Range, Transaction},
};

const PLACE_NEXT: &str = "write the same new text, such as from `head -c 32 /dev/urandom | base64`, \
                          to secrets.key.new in every replica's data folder";

impl Secrets {
    /// The digests of the keys in this replica's files.
    pub(crate) fn held_keys(&self) -> Vec<Blob> {
        self.files.digests()
    }

    /// The digest of the key in force, once the fleet has one.
    pub(crate) async fn key_digest(&self) -> Result<Option<Blob>> {
        Ok(match self.any_secret().await? {
            Some(sealed) => Some(sealed.value.key),
            None => {
                let key = self.key_in_force(&self.history().await?).await;
                key.ok().flatten().map(|key| key.digest)
            }
        })
    }

    /// The key in `secrets.key.new`. With `may_make`, that file is made if need be.
    pub(crate) async fn next_key(&self, may_make: bool) -> Result<Key> {
        // If this fails, the file's key is refused as one that is in use.
        self.rename_files().await.ok();
        let _turn = self.files.turn().await;
        match self.files.next()? {
            Some(key) => self.files.sync_next().map(|()| key),
            None if may_make => self.files.make_next(),
            None => Err(Error::conflict("this server has no secrets.key.new").hint(PLACE_NEXT)),
        }
    }

    /// Seals every secret with `new`, in one commit. Returns their number.
    pub(crate) async fn rotate(&self, new: &Key) -> Result<usize> {
        loop {
            let _turn = self.files.turn().await;
            let mut transaction = self.store.begin();
            let mut history: History = transaction.get(HISTORY).await?.unwrap_or_default();
            let old = self.key_in_force(&history).await?;
            if history.has_retired(new) || old.as_ref().is_some_and(|old| old.digest == new.digest)
            {
                let message = "secrets.key.new holds a key that is or was in use";
                return Err(Error::conflict(message).hint(PLACE_NEXT));
            }
            let mut count = 0;
            for (key, _) in self.store.scan_text(&Range::of(KIND)).await? {
                if let Some(Sealed { about, value }) = transaction.get(&key).await? {
                    let value = new.seal(&about.name, &self.open(&about.name, &value).await?.0)?;
                    transaction.put(&key, &Sealed { about, value })?;
                    count += 1;
                }
            }
            history.rotate(old.as_ref(), new)?;
            transaction.put(HISTORY, &history)?;
            if transaction.commit().await? {
                return Ok(count);
            }
        }
    }

    /// Once `secrets.key.new` is in force, gives it the name `secrets.key`.
    pub(crate) async fn rename_files(&self) -> Result<()> {
        let _turn = self.files.turn().await;
        match self.files.next() {
            Ok(Some(next)) if self.history().await?.current.as_ref() == Some(&next.digest) => {
                self.files.advance()
            }
            _ => Ok(()),
        }
    }

    /// The key in force, made now if the fleet has none. A rotation undoes the transaction.
    pub(super) async fn key_for_sealing(&self, transaction: &mut Transaction<'_>) -> Result<Key> {
        let _turn = self.files.turn().await;
        let mut history: History = transaction.get(HISTORY).await?.unwrap_or_default();
        history.writes += 1;
        transaction.put(HISTORY, &history)?;
        let key = self.key_in_force(&history).await?;
        key.map_or_else(|| self.files.make_present(), Ok)
    }

    /// The key with this digest, whether it is in force or retired. It is only for opening.
    pub(super) async fn key_with(&self, digest: &Blob) -> Result<Key> {
        let key = match self.files.find(digest)? {
            None => self.history().await?.recover(digest, &self.files)?,
            found => found,
        };
        key.ok_or_else(wrong_key)
    }

    /// `None` if there is neither a secret nor a key.
    async fn key_in_force(&self, history: &History) -> Result<Option<Key>> {
        if let Some(sealed) = self.any_secret().await? {
            let key = self.files.find(&sealed.value.key)?;
            return key.ok_or_else(wrong_key).map(Some);
        }
        if let Some(current) = &history.current
            && let Some(key) = self.files.find(current)?
        {
            return Ok(Some(key));
        }
        match self.files.present()? {
            Some(key) if history.has_retired(&key) => Err(wrong_key()
                .hint("its secrets.key has been retired; copy the present one from another replica, or if that is lost, remove the file")),
            key => Ok(key),
        }
    }

    async fn any_secret(&self) -> Result<Option<Sealed>> {
        Ok(self.store.list(&Range::of(KIND).first(1)).await?.pop())
    }

    async fn history(&self) -> Result<History> {
        Ok(self.store.get(HISTORY).await?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use super::*;
    use crate::store::{Location, Store};

    #[tokio::test(flavor = "multi_thread")]
    async fn every_value_and_snapshot_key_outlasts_rotations_that_stop_at_any_step() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Folder(folder.path().into())).await;
        let secrets = Secrets::new(Arc::new(store.unwrap()), folder.path());
        secrets.set("A", "the value", "admin").await.unwrap();
        let (derived, source) = secrets.new_key().await.unwrap();
        let present = folder.path().join("secrets.key");
        let first = fs::read(&present).unwrap();
        let all_open = async || {
            assert_eq!(secrets.value("A").await.unwrap().unwrap().0, b"the value");
            assert_eq!(secrets.key_from(&source).await.unwrap(), derived);
        };
        for round in 0..2 {
            let new = secrets.next_key(true).await.unwrap();
            all_open().await;
            // A secret that is set meanwhile must not stay under the old key.
            let name = format!("B{round}");
            let (set, rotated) =
                tokio::join!(secrets.set(&name, "b", "admin"), secrets.rotate(&new));
            set.and(rotated).unwrap();
            let all: Vec<Sealed> = secrets.store.list(&Range::of(KIND)).await.unwrap();
            assert!(all.iter().all(|sealed| sealed.value.key == new.digest));
            all_open().await;
            fs::remove_file(&present).unwrap();
            all_open().await;
            secrets.rename_files().await.unwrap();
            assert_eq!(secrets.held_keys(), [new.digest]);
            all_open().await;
        }

        fs::write(folder.path().join("secrets.key.new"), &first).unwrap();
        let retired = secrets.next_key(true).await.unwrap();
        assert!(secrets.rotate(&retired).await.is_err());
        fs::write(&present, first).unwrap();
        assert!(secrets.value("A").await.is_err());
        for name in ["A", "B0", "B1"] {
            secrets.remove(name).await.unwrap();
        }
        assert!(secrets.set("A", "new", "admin").await.is_err());
        fs::remove_file(&present).unwrap();
        secrets.set("A", "new", "admin").await.unwrap();
    }
}
