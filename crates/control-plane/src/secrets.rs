//! Secret values: encrypted in the store, and opened only for a run that may use them.
//!
//! The key is a file in the data folder and never enters the store, so neither the database nor a
//! backup reveals a value.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde::{Deserialize, Serialize};
use stockade_egress::{SecretName, SecretValue};
use stockade_policy::{ImageRef, Node, PolicySet};
use stockade_protocol::{Blob, Code, link::Assignment, secrets::Versioned};
use tokio::sync::Mutex;

use crate::{
    data_folder,
    error::{Context, Error, Result},
    secret_versions,
    store::{Range, Store},
    wire::Secret,
};

const KIND: &str = "secret";
const KEY_FILE: &str = "secrets.key";

/// One secret in the store.
#[derive(Deserialize, Serialize)]
struct Sealed {
    about: Secret,
    /// The digest of the key that sealed it.
    key: Blob,
    nonce: [u8; NONCE_LEN],
    ciphertext: Blob,
}

/// The way to a key for something else. Without `secrets.key` it gives nothing.
#[derive(Deserialize, Serialize)]
pub(crate) struct KeySource {
    salt: Blob,
    /// The digest of the key that it is derived from.
    key: Blob,
}

/// Keeps secrets' values, and hands them to runs.
pub(crate) struct Secrets {
    store: Arc<Store>,
    key_file: PathBuf,
}

impl Secrets {
    /// `data` is this replica's data folder, which holds the key.
    pub(crate) fn new(store: Arc<Store>, data: &Path) -> Self {
        Self {
            store,
            key_file: data.join(KEY_FILE),
        }
    }

    /// Stores a value, in place of any earlier one.
    pub(crate) async fn set(&self, name: &str, value: &str, by: &str) -> Result<Secret> {
        let invalid = |error: stockade_egress::Error| {
            Error::invalid(&error).hint(error.hint().unwrap_or_default())
        };
        let name: SecretName = name.parse().map_err(invalid)?;
        let value = SecretValue::new(name.as_str(), value).map_err(invalid)?;
        loop {
            let mut transaction = self.store.begin();
            let about = Secret {
                name: name.as_str().into(),
                set_by: by.into(),
                set_at: secret_versions::next(&mut transaction, name.as_str()).await?,
            };
            let sealed = self
                .key_for_sealing()
                .await?
                .seal(about.clone(), value.expose())?;
            transaction.put(&store_key(name.as_str()), &sealed)?;
            if transaction.commit().await? {
                return Ok(about);
            }
        }
    }

    pub(crate) async fn list(&self) -> Result<Vec<Secret>> {
        let all: Vec<Sealed> = self.store.list(&Range::of(KIND)).await?;
        Ok(all.into_iter().map(|sealed| sealed.about).collect())
    }

    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        let absent =
            || Error::not_found("no secret has this name").hint("see `stockade secret list`");
        let key = store_key(name.parse::<SecretName>().map_err(|_| absent())?.as_str());
        self.store.get_text(&key).await?.ok_or_else(absent)?;
        let mut transaction = self.store.begin();
        transaction.delete(&key);
        transaction.commit().await.map(drop)
    }

    /// The values that this run may use on this node, under the node's `policies`.
    pub(crate) async fn for_run(
        &self,
        assignment: &Assignment,
        node: &Node,
        policies: Option<Arc<PolicySet>>,
    ) -> Result<BTreeMap<String, Versioned>> {
        let (task, caller) = (
            assignment.request.task.as_deref(),
            assignment.requester.caller(),
        );
        let decider = policies.and_then(|policies| policies.decider(task, &caller, node).ok());
        let mut values = BTreeMap::new();
        let Some(decider) = decider else {
            return Ok(values);
        };
        let image = assignment
            .request
            .image
            .as_ref()
            .or(decider.task().image.as_ref());
        let image = image
            .map(ImageRef::name)
            .filter(|name| decider.may_use_image(name).is_ok());
        let mut names = decider.needed_secrets();
        names.extend(image.and_then(|name| decider.image_secret(&name).map(String::from)));
        for name in names {
            if let Some(value) = self.current(&name).await? {
                values.insert(name, value);
            }
        }
        Ok(values)
    }

    /// A secret's value with its version. If the value changes meanwhile, the version is the older one's.
    pub(crate) async fn current(&self, name: &str) -> Result<Option<Versioned>> {
        let Some(version) = secret_versions::of(&self.store, name).await? else {
            return Ok(None);
        };
        let value = self.value(name).await?;
        Ok(value.map(|value| Versioned { version, value }))
    }

    /// A secret's value, if it has been set.
    pub(crate) async fn value(&self, name: &str) -> Result<Option<Blob>> {
        let Some(sealed) = self.store.get::<Sealed>(&store_key(name)).await? else {
            return Ok(None);
        };
        let key = Key::read(&self.key_file)?
            .filter(|key| key.digest == sealed.key)
            .ok_or_else(wrong_key)?;
        key.open(name, sealed).map(Some)
    }

    /// A new key of 32 bytes, and the way to derive it again.
    pub(crate) async fn new_key(&self) -> Result<(Blob, KeySource)> {
        let key = self.key_for_sealing().await?;
        let salt = Blob(rand::random::<[u8; 32]>().into());
        Ok((
            key.derive(&salt),
            KeySource {
                salt,
                key: key.digest,
            },
        ))
    }

    /// The key that [`Secrets::new_key`] gave with `source`.
    pub(crate) fn key_from(&self, source: &KeySource) -> Result<Blob> {
        let key = Key::read(&self.key_file)?.filter(|key| key.digest == source.key);
        Ok(key.ok_or_else(wrong_key)?.derive(&source.salt))
    }

    /// This replica's key, made now if the fleet has no secret yet.
    async fn key_for_sealing(&self) -> Result<Key> {
        static MAKING: Mutex<()> = Mutex::const_new(());
        let _making = MAKING.lock().await;
        let existing: Vec<Sealed> = self.store.list(&Range::of(KIND).first(1)).await?;
        match (Key::read(&self.key_file)?, existing.first()) {
            (Some(key), None) => Ok(key),
            (Some(key), Some(sealed)) if key.digest == sealed.key => Ok(key),
            (_, Some(_)) => Err(wrong_key()),
            (None, None) => {
                let text = String::from(Blob(rand::random::<[u8; 32]>().into()));
                data_folder::write(&self.key_file, &text)?;
                Key::parse(&text)
            }
        }
    }
}

fn store_key(name: &str) -> String {
    format!("{KIND}/{name}")
}

fn wrong_key() -> Error {
    Error::conflict("this server lacks the key that the fleet's secrets are encrypted with").with_code(Code::Unavailable).hint(
        "copy secrets.key into every replica's data folder; if it is lost, remove all secrets and set them again",
    )
}

struct Key {
    cipher: LessSafeKey,
    deriver: hmac::Key,
    digest: Blob,
}

impl Key {
    fn read(file: &Path) -> Result<Option<Self>> {
        match fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => Self::parse(&text.context("cannot read secrets.key")?).map(Some),
        }
    }

    /// Any long text will do, so that an operator can make the file for several replicas.
    fn parse(text: &str) -> Result<Self> {
        let damaged = || {
            Error::conflict("secrets.key is too short")
                .with_code(Code::Unavailable)
                .hint("make it with `head -c 32 /dev/urandom | base64`")
        };
        let bytes = Some(text.trim())
            .filter(|text| text.len() >= 32)
            .map(|text| Blob::sha256(text.as_bytes()))
            .ok_or_else(damaged)?;
        let key = UnboundKey::new(&CHACHA20_POLY1305, &bytes.0).map_err(|_| damaged())?;
        Ok(Self {
            cipher: LessSafeKey::new(key),
            deriver: hmac::Key::new(
                hmac::HMAC_SHA256,
                &Blob::sha256(&[b"derive ".as_slice(), &bytes.0].concat()).0,
            ),
            digest: Blob::sha256(&bytes.0),
        })
    }

    fn derive(&self, salt: &Blob) -> Blob {
        Blob(hmac::sign(&self.deriver, &salt.0).as_ref().into())
    }

    /// The name is authenticated, so that whoever can write the store cannot move a value to a
    /// name with other permits.
    fn seal(&self, about: Secret, value: &str) -> Result<Sealed> {
        let (nonce, mut bytes) = (rand::random(), value.as_bytes().to_vec());
        self.cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(&about.name),
                &mut bytes,
            )
            .map_err(|_| Error::internal("cannot encrypt the secret"))?;
        Ok(Sealed {
            about,
            key: self.digest.clone(),
            nonce,
            ciphertext: Blob(bytes),
        })
    }

    fn open(&self, name: &str, mut sealed: Sealed) -> Result<Blob> {
        let nonce = Nonce::assume_unique_for_key(sealed.nonce);
        match self
            .cipher
            .open_in_place(nonce, Aad::from(name), &mut sealed.ciphertext.0)
        {
            Ok(value) => Ok(Blob(value.into())),
            Err(_) => Err(
                Error::conflict(format_args!("the stored secret {name} is damaged"))
                    .with_code(Code::Unavailable)
                    .hint("set it again"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_under_its_name() {
        let [key, other] = ["a", "b"].map(|text| Key::parse(&text.repeat(32)).unwrap());
        let about = Secret {
            name: "A".into(),
            set_by: "admin".into(),
            set_at: jiff::Timestamp::UNIX_EPOCH,
        };
        let seal = || key.seal(about.clone(), "the value").unwrap();
        assert_eq!(key.open("A", seal()).unwrap().0, b"the value");
        assert!(key.open("B", seal()).is_err());
        assert!(other.open("A", seal()).is_err());
        assert_ne!(seal().ciphertext, seal().ciphertext);
        assert!(Key::parse("short").is_err());
    }
}
