//! The node's revision: verified, stored and then active.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use stockade_protocol::{
    bundle::{BundleError, PublicKey, Seal, SignedBundle, VerifiedBundle},
    sync::{ActivePolicy, PolicySync},
};
use tokio::sync::watch;

use super::{enrol::Identity, error::Result, store::Store};

const KEY: &str = "policy";

pub(super) struct Policy {
    sync: Mutex<PolicySync>,
    active: watch::Sender<Option<ActivePolicy>>,
    epoch: u32,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    signer: PublicKey,
    bundle: SignedBundle,
    content: String,
    /// That of the node's identity when the bundle was stored.
    #[serde(default)]
    epoch: u32,
}

impl Policy {
    /// Verifies the stored revision again, and activates it.
    pub(super) fn resume(store: &Store, identity: &Identity) -> Result<Self> {
        let (stored, epoch) = (store.get::<Stored>(KEY)?, identity.epoch);
        let (sync, active) = match stored.filter(|stored| stored.epoch == epoch) {
            None => (PolicySync::new(identity.signing_key.clone()), None),
            Some(Stored {
                signer,
                mut bundle,
                content,
                ..
            }) => {
                bundle.content = content.into();
                let (sync, active) = PolicySync::resume(signer, bundle);
                let active = active
                    .inspect(|active| {
                        tracing::info!(
                            revision = active.seal.revision,
                            "resumed the stored revision"
                        )
                    })
                    .inspect_err(
                        |error| tracing::error!(%error, "the stored revision is not used"),
                    );
                (sync, active.ok())
            }
        };
        Ok(Self {
            sync: Mutex::new(sync),
            active: watch::Sender::new(active),
            epoch,
        })
    }

    /// The active revision, now and as it changes. It is `None` only before the first.
    pub(super) fn watch(&self) -> watch::Receiver<Option<ActivePolicy>> {
        self.active.subscribe()
    }

    pub(super) fn seal(&self) -> Option<Seal> {
        self.active
            .borrow()
            .as_ref()
            .map(|active| active.seal.clone())
    }

    /// Blocks while it verifies, validates, stores and activates a bundle.
    pub(super) fn offer(&self, store: &Store, bundle: SignedBundle) -> Result<(), BundleError> {
        let mut sync = self.sync.lock().unwrap_or_else(PoisonError::into_inner);
        let active = sync.offer(bundle, |verified| save(store, verified, self.epoch))?;
        if self.seal().as_ref() != Some(&active.seal) {
            tracing::info!(revision = active.seal.revision, "activated a revision");
            self.active.send_replace(Some(active));
        }
        Ok(())
    }
}

fn save(store: &Store, verified: &VerifiedBundle, epoch: u32) -> Result<(), String> {
    let stored = Stored {
        signer: verified.signer().clone(),
        bundle: verified.signed().clone(),
        content: String::from_utf8_lossy(&verified.signed().content).into(),
        epoch,
    };
    store.put(KEY, &stored).map_err(|error| error.to_string())
}
