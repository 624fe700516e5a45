//! The fleet's CA, and its rotation.
//!
//! A rotation is one commit. The old key signs a *bridge* to the new CA and is then gone from the
//! store. Replicas show the bridges, so whoever trusts only an earlier CA can still connect.
//! `nodes` moves each node to the new CA.

mod nodes;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    Blob,
    pki::{Authority, Credential},
};
use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    state::SharedState,
    store::{Store, Transaction},
    wrapping::{AUTHORITY, StoredKey, Wrapping},
};

/// TLS libraries limit the length of a chain.
const MAX_EARLIER: usize = 4;

/// The document. The previous version reads its first two fields.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct StoredCa {
    certificate: Blob,
    pub(crate) key: StoredKey,
    #[serde(default)]
    lineage: Lineage,
}

impl StoredCa {
    /// Stores a change outside [`Authorities`]. A rotation that read the document earlier then fails.
    pub(crate) async fn save(mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        self.lineage.edition = SharedState::count_authority_change(transaction).await?;
        transaction.put(AUTHORITY, &self)
    }
}

/// What came before the CA.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Lineage {
    /// Rises with each change. The fleet's state repeats it, so that replicas need not poll the key.
    edition: u64,
    /// The number of rotations so far.
    pub(crate) generation: u32,
    /// The time of the last.
    pub(crate) rotated: Option<Timestamp>,
    /// The SHA-256 of the fleet's first CA certificate, once that has been replaced.
    pub(crate) founder: Option<Blob>,
    /// The CAs from which a node or a caller can still reach this one, newest first.
    pub(crate) earlier: Vec<Earlier>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Earlier {
    generation: u32,
    pub(crate) certificate: Blob,
    /// Its certificate for the CA that replaced it.
    pub(crate) bridge: Blob,
}

/// The CA at one moment.
pub(crate) struct Ca {
    pub(crate) authority: Authority,
    pub(crate) lineage: Lineage,
}

impl Ca {
    /// The certificate, as callers keep it.
    pub(crate) fn pem(&self) -> String {
        let lines = self.authority.certificate().0.chunks(48);
        let lines = Vec::from_iter(lines.map(|line| BASE64_STANDARD.encode(line)));
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        )
    }

    /// The SHA-256 of the certificate, in hex.
    pub(crate) fn fingerprint(&self) -> String {
        Blob::sha256(&self.authority.certificate().0).hex()
    }

    fn load(stored: StoredCa, wrapping: &Wrapping) -> Result<Arc<Self>> {
        let credential = Credential {
            key: wrapping.open(AUTHORITY, &stored.key)?,
            certificate: stored.certificate,
        };
        Ok(Arc::new(Self {
            authority: Authority::load(&credential)?,
            lineage: stored.lineage,
        }))
    }
}

/// One replica's access to the CA.
pub(crate) struct Authorities {
    store: Arc<Store>,
    state: Arc<SharedState>,
    wrapping: Arc<Wrapping>,
    current: watch::Sender<Arc<Ca>>,
}

impl Authorities {
    /// Reads the CA, or in a new store makes it.
    pub(crate) async fn open(
        store: Arc<Store>,
        state: Arc<SharedState>,
        wrapping: Arc<Wrapping>,
    ) -> Result<Self> {
        let found = || {
            let Credential { certificate, key } = Authority::generate()?;
            Ok(StoredCa {
                certificate,
                key: wrapping.wrap(AUTHORITY, &key)?,
                lineage: Lineage::default(),
            })
        };
        let current = Ca::load(store.get_or_insert(AUTHORITY, found).await?, &wrapping)?;
        Ok(Self {
            store,
            state,
            wrapping,
            current: watch::Sender::new(current),
        })
    }

    /// The CA as last read. Another replica may have rotated it a moment ago.
    pub(crate) fn current(&self) -> Arc<Ca> {
        self.current.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Ca>> {
        self.current.subscribe()
    }

    /// The CA with every change that any replica has acknowledged.
    pub(crate) async fn refresh(&self) -> Result<Arc<Ca>> {
        self.state.refresh().await?;
        self.follow().await
    }

    /// The CA that goes with the fleet's state as last read.
    pub(crate) async fn follow(&self) -> Result<Arc<Ca>> {
        if self.state.snapshot().state.authority_edition > self.current().lineage.edition {
            let loaded = Ca::load(self.stored().await?, &self.wrapping)?;
            self.current.send_if_modified(|known| {
                let is_newer = loaded.lineage.edition > known.lineage.edition;
                if is_newer {
                    *known = loaded;
                }
                is_newer
            });
        }
        Ok(self.current())
    }

    /// Replaces the CA.
    pub(crate) async fn rotate(&self) -> Result<Arc<Ca>> {
        let mut stored = self.stored().await?;
        if stored.lineage.earlier.len() >= MAX_EARLIER {
            let message = format!("{MAX_EARLIER} rotations of the CA are unfinished already");
            return Err(Error::conflict(message).hint("run `stockade fleet rotate-ca --finish`"));
        }
        let (old, new) = (
            Ca::load(stored.clone(), &self.wrapping)?,
            Authority::generate()?,
        );
        let lineage = &mut stored.lineage;
        let earlier = Earlier {
            generation: lineage.generation,
            certificate: stored.certificate.clone(),
            bridge: old.authority.bridge_to(&Authority::load(&new)?)?,
        };
        (lineage.founder).get_or_insert_with(|| Blob::sha256(&earlier.certificate.0));
        lineage.earlier.insert(0, earlier);
        (lineage.generation, lineage.rotated) = (lineage.generation + 1, Some(Timestamp::now()));
        stored.key = self.wrapping.wrap_like(&stored.key, AUTHORITY, &new.key)?;
        stored.certificate = new.certificate;
        self.replace(stored).await
    }

    /// Stops showing the bridges to the CA of `generation`, and admitting what earlier ones issued.
    pub(crate) async fn drop_earlier(&self, generation: u32) -> Result<Arc<Ca>> {
        let mut stored = self.stored().await?;
        if stored.lineage.generation != generation {
            return Err(overtaken());
        }
        stored.lineage.earlier.clear();
        self.replace(stored).await
    }

    /// Stores a changed document, unless another change came first.
    async fn replace(&self, mut stored: StoredCa) -> Result<Arc<Ca>> {
        stored.lineage.edition += 1;
        let replaced = self.state.update(|state, transaction| {
            state.authority_edition += 1;
            match state.authority_edition == stored.lineage.edition {
                true => transaction.put(AUTHORITY, &stored),
                false => Err(overtaken()),
            }
        });
        replaced.await?;
        self.follow().await
    }

    async fn stored(&self) -> Result<StoredCa> {
        let lost = || Error::unavailable("the store has lost the fleet's CA");
        self.store.get(AUTHORITY).await?.ok_or_else(lost)
    }
}

fn overtaken() -> Error {
    Error::conflict("the CA has just been changed by someone else")
        .hint("see `stockade fleet keys`, and try again if need be")
}
