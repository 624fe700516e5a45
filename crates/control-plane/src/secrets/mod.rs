//! Secret values: encrypted in the store, and opened only for a run that may use them.
//!
//! The key is a file in the data folder and never enters the store, so neither the database nor a
//! backup reveals a value.

mod key_files;
mod rotation;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use stockade_egress::{SecretName, SecretValue};
use stockade_policy::{ImageRef, Node, PolicySet};
use stockade_protocol::{Blob, Code, link::Assignment, secrets::Versioned};

use self::key_files::KeyFiles;
use crate::{
    error::{Error, Result},
    key_file::Ciphertext,
    secret_versions,
    store::{Range, Store},
    wire::Secret,
};

const KIND: &str = "secret";

/// One secret in the store.
#[derive(Deserialize, Serialize)]
struct Sealed {
    about: Secret,
    #[serde(flatten)]
    value: Ciphertext,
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
    files: KeyFiles,
}

impl Secrets {
    /// `data` is this replica's data folder, which holds the key.
    pub(crate) fn new(store: Arc<Store>, data: &Path) -> Self {
        Self {
            store,
            files: KeyFiles::new(data),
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
            let key = self.key_for_sealing(&mut transaction).await?;
            let sealed = Sealed {
                value: key.seal(&about.name, value.expose().as_bytes())?,
                about: about.clone(),
            };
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
        self.open(name, &sealed.value).await.map(Some)
    }

    /// A new key of 32 bytes, and the way to derive it again.
    pub(crate) async fn new_key(&self) -> Result<(Blob, KeySource)> {
        // Nothing is committed: if a rotation comes first, the key is among the retired ones.
        let key = self.key_for_sealing(&mut self.store.begin()).await?;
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
    pub(crate) async fn key_from(&self, source: &KeySource) -> Result<Blob> {
        Ok(self.key_with(&source.key).await?.derive(&source.salt))
    }

    async fn open(&self, name: &str, value: &Ciphertext) -> Result<Blob> {
        let key = self.key_with(&value.key).await?;
        key.open(name, value).ok_or_else(|| {
            Error::conflict(format_args!("the stored secret {name} is damaged"))
                .with_code(Code::Unavailable)
                .hint("set it again")
        })
    }
}

fn store_key(name: &str) -> String {
    format!("{KIND}/{name}")
}
