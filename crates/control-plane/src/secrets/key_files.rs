//! `secrets.key` in a replica's data folder, and the keys before and after it.
//!
//! The store says which key is in force, so a rotation takes effect in one commit. Renaming the
//! files afterwards only tidies up, and a replica works the same before and after it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use stockade_protocol::{Blob, Code};
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    data_folder,
    error::{Context, Error, Result},
    key_file::{Ciphertext, Key, fingerprint},
};

/// The document that holds the [`History`].
pub(super) const HISTORY: &str = "secrets-key";
const PRESENT: &str = "secrets.key";
const NEXT: &str = "secrets.key.new";

/// What the store knows of the key's rotations.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct History {
    /// Rises with each secret that is set, so that a rotation cannot miss one.
    pub(super) writes: u64,
    /// The digest of the key that the last rotation brought.
    pub(super) current: Option<Blob>,
    /// Earlier keys by their digests, each sealed by a later one. Older snapshots need them.
    retired: BTreeMap<String, Ciphertext>,
}

impl History {
    pub(super) fn has_retired(&self, key: &Key) -> bool {
        self.retired.contains_key(&key.digest.hex())
    }

    pub(super) fn rotate(&mut self, old: Option<&Key>, new: &Key) -> Result<()> {
        if let Some(old) = old {
            for (name, sealed) in &mut self.retired {
                if let Some(secret) = old.open(name, sealed) {
                    *sealed = new.seal(name, &secret.0)?;
                }
            }
            let name = old.digest.hex();
            let sealed = new.seal(&name, &old.secret().0)?;
            self.retired.insert(name, sealed);
        }
        self.current = Some(new.digest.clone());
        Ok(())
    }

    /// An earlier key, if one of `files` opens it.
    pub(super) fn recover(&self, digest: &Blob, files: &KeyFiles) -> Result<Option<Key>> {
        let name = digest.hex();
        let Some(sealed) = self.retired.get(&name) else {
            return Ok(None);
        };
        let later = files.find(&sealed.key)?;
        let secret = later.and_then(|later| later.open(&name, sealed));
        secret.map(Key::of).transpose()
    }
}

/// The files of one replica.
pub(super) struct KeyFiles {
    folder: PathBuf,
    turn: Mutex<()>,
}

impl KeyFiles {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            turn: Mutex::new(()),
        }
    }

    /// Held by whoever may make or rename a file.
    pub(super) async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    pub(super) fn present(&self) -> Result<Option<Key>> {
        Key::read(&self.folder.join(PRESENT))
    }

    pub(super) fn next(&self) -> Result<Option<Key>> {
        Key::read(&self.folder.join(NEXT))
    }

    /// The key with this digest, in either file.
    pub(super) fn find(&self, digest: &Blob) -> Result<Option<Key>> {
        // In this order, a key that is being renamed is seen under one of its names.
        match self.next() {
            Ok(Some(key)) if key.digest == *digest => Ok(Some(key)),
            _ => Ok(self.present()?.filter(|key| key.digest == *digest)),
        }
    }

    pub(super) fn digests(&self) -> Vec<Blob> {
        let keys = [self.next(), self.present()].into_iter().flatten();
        keys.flatten().map(|key| key.digest).collect()
    }

    pub(super) fn make_present(&self) -> Result<Key> {
        self.make(PRESENT)
    }

    pub(super) fn make_next(&self) -> Result<Key> {
        self.make(NEXT)
    }

    /// Makes the next key the present one. The one before stays, for older backups.
    pub(super) fn advance(&self) -> Result<()> {
        let rename = |from: &str, to: &str| {
            let renamed = fs::rename(self.folder.join(from), self.folder.join(to));
            renamed.context(format_args!("cannot rename {from} to {to}"))
        };
        if let Some(old) = self.present()? {
            rename(PRESENT, &format!("{PRESENT}.{}", fingerprint(&old.digest)))?;
        }
        rename(NEXT, PRESENT)
    }

    /// Puts the next key on the disk, before the store comes to depend on it.
    pub(super) fn sync_next(&self) -> Result<()> {
        self.sync(NEXT)
    }

    fn make(&self, name: &str) -> Result<Key> {
        let file = self.folder.join(name);
        let text = String::from(Blob(rand::random::<[u8; 32]>().into()));
        data_folder::write(&file, &text)?;
        self.sync(name)?;
        Key::read(&file)?.ok_or_else(wrong_key)
    }

    fn sync(&self, name: &str) -> Result<()> {
        for path in [&self.folder.join(name), &self.folder] {
            let synced = File::open(path).and_then(|file| file.sync_all());
            synced.context(format_args!("cannot sync {}", path.display()))?;
        }
        Ok(())
    }
}

pub(super) fn wrong_key() -> Error {
    Error::conflict("this server lacks the key that the fleet's secrets are encrypted with").with_code(Code::Unavailable).hint(
        "copy secrets.key into every replica's data folder; if it is lost, remove all secrets and set them again",
    )
}
