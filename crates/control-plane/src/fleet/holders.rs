//! Finds out whether a node's key is in use at another replica by another process.
//!
//! Each link has a record in the store, which it writes before it reads the others'. So of two links
//! that arrive together, at least one sees the other. It then *summons* the node's other links to look
//! too. No clock takes part in the finding.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;
use tokio::time::{Instant, sleep};

use super::links::{Link, Links};
use crate::{
    error::Result,
    store::{Range, Store},
};

const HOLDER: &str = "holder";
const SUMMONS: &str = "summons";
/// A record whose link does not answer a summons in this time was left by a replica that has gone.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);
const SUMMONS_LIFETIME: SignedDuration = SignedDuration::from_secs(60);
/// A link writes its record again at this age. At three times the age it is removed.
const REWRITE: SignedDuration = SignedDuration::from_hours(1);

/// The records of all replicas' links.
pub(crate) struct Holders {
    store: Arc<Store>,
    /// False for a store that only one replica can open. Nothing is recorded then.
    is_shared: bool,
}

/// One link's record.
#[derive(Deserialize, Serialize)]
struct Holder {
    process: Blob,
    address: String,
    written: Timestamp,
    /// The keys of other processes' records that were there before this link last answered.
    answered_after: BTreeSet<String>,
}

pub(super) enum Finding {
    Alone,
    /// Another process has a record, and this link's own did not answer.
    Silent,
    /// A process at this address has run at the same time as this link's.
    Rival(String),
}

impl Holders {
    pub(crate) fn new(store: Arc<Store>, is_shared: bool) -> Self {
        Self { store, is_shared }
    }

    /// Records a link, and waits until each other process with its key has answered or gone.
    pub(super) async fn settle(&self, link: &Link) -> Result<Finding> {
        if !self.is_shared {
            return Ok(Finding::Alone);
        }
        let (key, mut deadline) = (holder_key(link), None);
        loop {
            let (mut own, others) = self.read(link).await?;
            if others.is_empty() {
                break;
            }
            if others.keys().any(|key| !own.answered_after.contains(key)) {
                if !link.liveness.challenge(&link.connection).await {
                    return Ok(Finding::Silent);
                }
                own.answered_after = others.keys().cloned().collect();
                self.store.put_lazily(&key, &own).await?;
                let summons = format!("{SUMMONS}/{}", link.node.name);
                self.store.put_lazily(&summons, &Timestamp::now()).await?;
            }
            let mut all = others.values();
            if let Some(rival) = all.find(|other| other.answered_after.contains(&key)) {
                return Ok(Finding::Rival(rival.address.clone()));
            }
            if *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) <= Instant::now() {
                // If such a link lives after all, it writes its record again and finds this one's.
                self.remove(others.into_keys().collect()).await?;
                break;
            }
            sleep(POLL).await;
        }
        Ok(Finding::Alone)
    }

    /// A link's own record, and those of other processes with its key.
    async fn read(&self, link: &Link) -> Result<(Holder, BTreeMap<String, Holder>)> {
        let range = Range::of(&format!("{HOLDER}/{}", link.node.name));
        let key = holder_key(link);
        loop {
            let mut all = BTreeMap::from_iter(self.store.scan::<Holder>(&range).await?);
            if let Some(own) = all.remove(&key).filter(|own| age(own.written) < REWRITE) {
                all.retain(|_, other| other.process != own.process);
                return Ok((own, all));
            }
            let own = Holder {
                process: link.process.clone(),
                address: link.address(),
                written: Timestamp::now(),
                answered_after: BTreeSet::new(),
            };
            self.store.put_lazily(&key, &own).await?;
        }
    }

    /// Removes the record of a link that has ended.
    pub(crate) async fn leave(&self, link: &Link) {
        if self.is_shared
            && let Err(error) = self.remove(vec![holder_key(link)]).await
        {
            tracing::warn!(%error, "the record of a node's connection was not removed");
        }
    }

    /// Passes each new summons to its node's link.
    pub(crate) async fn pass_summons(&self, links: &Links) -> Result<()> {
        if !self.is_shared {
            return Ok(());
        }
        let mut expired = Vec::new();
        for (key, time) in self.store.scan::<Timestamp>(&Range::of(SUMMONS)).await? {
            if let Some(link) = key.rsplit('/').next().and_then(|node| links.get(node)) {
                link.summons
                    .send_if_modified(|last| last.replace(time) != Some(time));
            }
            expired.extend((age(time) > SUMMONS_LIFETIME).then_some(key));
        }
        self.remove(expired).await
    }

    /// Removes the records that replicas left behind when they stopped.
    pub(crate) async fn prune(&self) -> Result<()> {
        let mut all = self.store.scan::<Holder>(&Range::of(HOLDER)).await?;
        all.retain(|(_, holder)| age(holder.written) > REWRITE * 3);
        self.remove(all.into_iter().map(|(key, _)| key).collect())
            .await
    }

    async fn remove(&self, keys: Vec<String>) -> Result<()> {
        self.store.delete_lazily(&keys).await
    }
}

fn holder_key(link: &Link) -> String {
    format!("{HOLDER}/{}/{}", link.node.name, link.id)
}

fn age(time: Timestamp) -> SignedDuration {
    Timestamp::now().duration_since(time)
}
