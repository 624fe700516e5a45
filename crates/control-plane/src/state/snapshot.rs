//! The fleet's state at one moment, with its revisions compiled.

use std::sync::Arc;

use stockade_policy::{Caller, Node, PolicySet};
use stockade_protocol::{
    Blob,
    bundle::{Seal, SignedBundle},
    offer::Offer,
};

use super::{content::Content, offers::OfferCache, rollout::FleetState};
use crate::{error::Result, store::Store};

/// The fleet's state at one moment, with the revisions that it names.
pub(crate) struct Snapshot {
    pub(crate) state: FleetState,
    pub(crate) stable: Arc<LoadedRevision>,
    canary: Option<Arc<LoadedRevision>>,
    /// The state as it is stored, by which a change is noticed.
    pub(super) text: String,
}

/// A revision, ready to be sent and to be asked.
pub(crate) struct LoadedRevision {
    pub(crate) bundle: SignedBundle,
    /// `None` if this version cannot validate it. The server must still run, to take the next push.
    pub(crate) policies: Option<Arc<PolicySet>>,
    offers: Arc<OfferCache>,
}

impl Snapshot {
    /// The revision that a node should hold.
    pub(crate) fn target(&self, node: &str) -> &LoadedRevision {
        let target = self.state.target(node);
        let canary = self
            .canary
            .as_ref()
            .filter(|canary| canary.bundle.seal == *target);
        canary.unwrap_or(&self.stable)
    }

    pub(super) async fn load(
        store: &Store,
        text: String,
        known: Option<&Self>,
    ) -> Result<Arc<Self>> {
        let state: FleetState = serde_json::from_str(&text)?;
        let stable = LoadedRevision::load(store, &state, state.stable(), known).await?;
        let canary = match state.canary() {
            Some(canary) => Some(LoadedRevision::load(store, &state, &canary.seal, known).await?),
            None => None,
        };
        Ok(Arc::new(Self {
            state,
            stable,
            canary,
            text,
        }))
    }

    fn with_digest(&self, digest: &Blob) -> Option<&Arc<LoadedRevision>> {
        let mut loaded = self.canary.iter().chain([&self.stable]);
        loaded.find(|revision| revision.bundle.seal.digest == *digest)
    }
}

impl LoadedRevision {
    /// The tasks that it lets `caller` run on at least one of `nodes`.
    pub(crate) fn offers(&self, caller: &Caller, nodes: &[Node]) -> Vec<Offer> {
        let Some(policies) = &self.policies else {
            return Vec::new();
        };
        let list = || Offer::list(policies, caller, nodes);
        self.offers.expire(|now| policies.next_change(now));
        self.offers.get(caller, nodes, list).to_vec()
    }

    async fn load(
        store: &Store,
        state: &FleetState,
        seal: &Seal,
        known: Option<&Snapshot>,
    ) -> Result<Arc<Self>> {
        let same = known.and_then(|known| known.with_digest(&seal.digest));
        let offers = same
            .map(|same| Arc::clone(&same.offers))
            .unwrap_or_default();
        let (content, policies) = match same {
            Some(same) => (same.bundle.content.clone(), same.policies.clone()),
            None => {
                let content = Content::load(store, &seal.digest.hex()).await?;
                let policies = content.compile().await.inspect_err(|error| {
                    tracing::error!(seal.revision, %error, "this release cannot use the revision");
                });
                (content.into_bytes(), policies.ok())
            }
        };
        let bundle = SignedBundle {
            seal: seal.clone(),
            successions: state.successions().to_vec(),
            content,
        };
        Ok(Arc::new(Self {
            bundle,
            policies,
            offers,
        }))
    }
}
