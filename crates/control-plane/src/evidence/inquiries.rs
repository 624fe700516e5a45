//! Asks nodes a question, whichever replica they are connected to.
//!
//! For nodes that it has no link to, a replica stores `inquiry/ID`. A replica that has such a link
//! claims `inquiry-reply/ID/NODE`, asks the node, and stores its reply there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use stockade_protocol::{
    evidence::{Answer, Ask},
    link::{Call, Feature},
    quic::Channel,
    run::RunId,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    error::Result,
    fleet::{Link, Links},
    store::{Range, Store},
};

const INQUIRY: &str = "inquiry";
const REPLY: &str = "inquiry-reply";
const POLL: Duration = Duration::from_millis(250);
/// A node that no replica has claimed in this time is connected to none.
const CLAIM: Duration = Duration::from_secs(5);
/// Longer than any inquiry lasts.
const ABANDONED: Duration = Duration::from_secs(2 * 3600);

/// What came of asking one node.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Answered(Answer),
    /// It is connected to no replica.
    Offline,
    /// Its version does not know the question.
    TooOld,
    /// Its connection ended before it answered.
    Lost,
    /// It did not answer in time.
    Late,
    /// Another replica is asking it.
    Claimed,
}

#[derive(Deserialize, Serialize)]
struct Inquiry {
    ask: Ask,
    patience: Duration,
    nodes: BTreeSet<String>,
}

/// One replica's part in all inquiries.
pub(crate) struct Inquiries {
    store: Arc<Store>,
    links: Arc<Links>,
    /// False for a store that only one replica can open.
    is_shared: bool,
    /// The keys of the stored inquiries that this replica has looked at.
    seen: Mutex<BTreeSet<String>>,
}

impl Inquiries {
    pub(super) fn new(store: Arc<Store>, links: Arc<Links>, is_shared: bool) -> Self {
        Self {
            store,
            links,
            is_shared,
            seen: Mutex::default(),
        }
    }

    /// A reply for each of the nodes.
    pub(super) async fn ask(
        &self,
        mut nodes: BTreeSet<String>,
        ask: Ask,
        patience: Duration,
    ) -> Result<BTreeMap<String, Reply>> {
        let here: Vec<_> = nodes.iter().filter_map(|id| self.link(id)).collect();
        for link in &here {
            nodes.remove(&link.node.name);
        }
        let asking = here.into_iter().map(|link| async move {
            let reply = call(&link, ask, patience).await;
            (link.node.name.clone(), reply)
        });
        let inquiry = Inquiry {
            ask,
            patience,
            nodes,
        };
        let (direct, relayed) = tokio::join!(join_all(asking), self.relay(&inquiry));
        let offline = inquiry.nodes.into_iter().map(|id| (id, Reply::Offline));
        let mut replies = BTreeMap::from_iter(offline);
        replies.extend(direct.into_iter().chain(relayed?));
        Ok(replies)
    }

    fn link(&self, node: &str) -> Option<Arc<Link>> {
        let link = self.links.get(node);
        link.filter(|link| link.connection.close_reason().is_none())
    }

    /// The replies that other replicas get.
    async fn relay(&self, inquiry: &Inquiry) -> Result<Vec<(String, Reply)>> {
        if !self.is_shared || inquiry.nodes.is_empty() {
            return Ok(Vec::new());
        }
        let id = RunId::generate();
        let (key, folder) = (format!("{INQUIRY}/{id}"), format!("{REPLY}/{id}"));
        self.store.put_lazily(&key, inquiry).await?;
        let started = Instant::now();
        let replies = loop {
            sleep(POLL).await;
            let waited = started.elapsed();
            let replies = self.store.scan::<Reply>(&Range::of(&folder)).await?;
            let is_claimed = |(_, reply): &(String, Reply)| matches!(reply, Reply::Claimed);
            let awaits_claims = replies.len() < inquiry.nodes.len() && waited < CLAIM;
            let awaits_nodes = replies.iter().any(is_claimed) && waited < inquiry.patience + CLAIM;
            if !awaits_claims && !awaits_nodes {
                break replies;
            }
        };
        let keys = Vec::from_iter(replies.iter().map(|(key, _)| key.clone()).chain([key]));
        // What is left behind is pruned.
        self.store.delete_lazily(&keys).await.ok();
        let by_node = replies.into_iter();
        let by_node = by_node.filter_map(|(key, reply)| Some((last_part(&key)?.to_owned(), reply)));
        Ok(by_node.collect())
    }

    /// Puts other replicas' new inquiries to the nodes that are connected here.
    pub(crate) async fn take_up(&self) -> Result<()> {
        if !self.is_shared {
            return Ok(());
        }
        let stored = self.store.scan::<Inquiry>(&Range::of(INQUIRY)).await?;
        let keys = stored.iter().map(|(key, _)| key.clone()).collect();
        let seen = std::mem::replace(&mut *self.seen.lock(), keys);
        for (key, inquiry) in stored.iter().filter(|(key, _)| !seen.contains(key)) {
            for link in inquiry.nodes.iter().filter_map(|id| self.link(id)) {
                let id = last_part(key).unwrap_or_default();
                let key = format!("{REPLY}/{id}/{}", link.node.name);
                let (store, ask, patience) = (self.store.clone(), inquiry.ask, inquiry.patience);
                tokio::spawn(async move {
                    if let Err(error) = reply(&store, &key, call(&link, ask, patience)).await {
                        tracing::warn!(%error, "a node's reply was not passed to another replica");
                    }
                });
            }
        }
        Ok(())
    }

    /// Removes what a replica left behind when it stopped.
    pub(crate) async fn prune(&self) -> Result<()> {
        let is_abandoned = |key: &String| {
            let id = key.split('/').nth(1).and_then(|id| id.parse().ok());
            id.is_none_or(|id: RunId| id.created().elapsed().is_ok_and(|age| age > ABANDONED))
        };
        for kind in [INQUIRY, REPLY] {
            let stored = self.store.scan::<IgnoredAny>(&Range::of(kind)).await?;
            let keys = stored.into_iter().map(|(key, _)| key);
            let keys = Vec::from_iter(keys.filter(is_abandoned));
            self.store.delete_lazily(&keys).await?;
        }
        Ok(())
    }
}

fn last_part(key: &str) -> Option<&str> {
    key.rsplit('/').next()
}

/// Stores what comes of `asking`, unless another replica has claimed the node.
async fn reply(store: &Store, key: &str, asking: impl Future<Output = Reply>) -> Result<()> {
    let mut claim = store.begin().lazily();
    if claim.get::<IgnoredAny>(key).await?.is_some() {
        return Ok(());
    }
    claim.put(key, &Reply::Claimed)?;
    match claim.commit().await? {
        true => store.put_lazily(key, &asking.await).await,
        false => Ok(()),
    }
}

async fn call(link: &Link, ask: Ask, patience: Duration) -> Reply {
    if !link.facts.has(Feature::Evidence) {
        return Reply::TooOld;
    }
    let exchange = async {
        let mut channel = Channel::open(&link.connection, Call::Evidence(ask)).await?;
        channel.reader.expect().await
    };
    match timeout(patience, exchange).await {
        Ok(answer) => answer.map_or(Reply::Lost, Reply::Answered),
        Err(_) => Reply::Late,
    }
}
