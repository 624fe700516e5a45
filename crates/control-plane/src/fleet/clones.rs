//! Admits one holder of each node's key, and shuts the node out when there are two.
//!
//! Two processes are known to have run at the same time if each answers after the other has
//! connected. A process that has crashed never does, so no restart is taken for a copy. A copy cannot
//! talk its way out either: it is not admitted unless it answers, and it does not know the random
//! name that the real process gave itself.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::quic::Dismissal;

use super::{
    holders::{Finding, Holders},
    links::{Link, Links},
};
use crate::{
    audit::{Action, Log},
    error::{Error, Result},
    names::AUTOMATIC,
    state::SharedState,
    store::{Range, Store, persist},
    webhook::Webhook,
    wire::Cloned,
};

const CLONE: &str = "clone";
/// How often a link looks for other holders without having been asked to.
const ROUND: Duration = Duration::from_secs(60);

/// The record that a node's key has had two holders.
#[derive(Deserialize, Serialize)]
struct Record {
    cloned: Cloned,
    was_drained: bool,
}

pub(super) fn clone_key(id: &str) -> String {
    format!("{CLONE}/{id}")
}

/// What is known of each node that is shut out, under its [`clone_key`].
pub(super) async fn all(store: &Store) -> Result<BTreeMap<String, Cloned>> {
    let records = store.scan::<Record>(&Range::of(CLONE)).await?.into_iter();
    Ok(records.map(|(key, record)| (key, record.cloned)).collect())
}

/// Keeps a node that is shut out drained when it is readmitted.
pub(super) async fn keep_drained(store: &Store, id: &str) -> Result<()> {
    loop {
        let mut transaction = store.begin();
        let Some(mut record) = transaction.get::<Record>(&clone_key(id)).await? else {
            return Ok(());
        };
        record.was_drained = true;
        transaction.put(&clone_key(id), &record)?;
        if transaction.commit().await? {
            return Ok(());
        }
    }
}

/// Decides which connections become links.
pub(crate) struct Clones {
    pub(crate) store: Arc<Store>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) links: Arc<Links>,
    pub(crate) audit: Arc<Log>,
    pub(crate) webhook: Arc<Webhook>,
    pub(crate) holders: Holders,
}

impl Clones {
    /// Why a node is turned away, if its key has had two holders.
    pub(crate) async fn bar(&self, id: &str) -> Result<Option<Dismissal>> {
        let record = self.store.get_text(&clone_key(id)).await?;
        Ok(record.map(|_| shut_out()))
    }

    /// Makes a new connection its node's link, or else says why not.
    pub(crate) async fn admit(self: &Arc<Self>, link: &Arc<Link>) -> Result<Option<Dismissal>> {
        let outcome = self.contest(link).await;
        if !matches!(outcome, Ok(None)) {
            self.holders.leave(link).await;
        }
        outcome
    }

    async fn contest(self: &Arc<Self>, link: &Arc<Link>) -> Result<Option<Dismissal>> {
        loop {
            if let Some(dismissal) = self.bar(&link.node.name).await? {
                return Ok(Some(dismissal));
            }
            let older = self.links.get(&link.node.name);
            if let Some(older) = &older
                && let Some(dismissal) = self.meet(older, link).await
            {
                return Ok(Some(dismissal));
            }
            if let Some(dismissal) = self.look_elsewhere(link).await? {
                return Ok(Some(dismissal));
            }
            // The others may have gone because they were shut out.
            if let Some(dismissal) = self.bar(&link.node.name).await? {
                return Ok(Some(dismissal));
            }
            if self.links.insert(link, older.as_ref()) {
                return Ok(None);
            }
        }
    }

    /// Settles two connections to this replica. Unless it turns the newer away, it closes the older.
    async fn meet(self: &Arc<Self>, older: &Link, newer: &Link) -> Option<Dismissal> {
        let pass = older.last_pass();
        if !older.liveness.challenge(&older.connection).await {
            Dismissal::Refused("the same node has connected again".into()).close(&older.connection);
            return None;
        }
        // A node of an earlier version has no name for its process. The time of its last pass of the
        // suite is the nearest thing.
        let is_one_process = older.process == newer.process
            && (older.names_its_process || [pass, older.last_pass()].contains(&newer.last_pass()));
        if is_one_process {
            return Some(Dismissal::Refused(format!(
                "the node at {} is connected already, from {}; give it each replica only once",
                newer.address(),
                older.address()
            )));
        }
        if !newer.liveness.challenge(&newer.connection).await {
            return Some(silent());
        }
        Some(self.raise(newer, older.address()).await)
    }

    async fn look_elsewhere(self: &Arc<Self>, link: &Link) -> Result<Option<Dismissal>> {
        Ok(match self.holders.settle(link).await? {
            Finding::Alone => None,
            Finding::Silent => Some(silent()),
            Finding::Rival(address) => Some(self.raise(link, address).await),
        })
    }

    /// Answers for a link when its key turns up at another replica. No failure of the store ends it.
    pub(crate) async fn watch(self: &Arc<Self>, link: &Link) -> Dismissal {
        let mut summons = link.summons.subscribe();
        summons.mark_changed();
        loop {
            tokio::time::timeout(ROUND, summons.changed()).await.ok();
            let look = || self.look_elsewhere(link);
            if let Some(dismissal) = persist("looking for a copy of a node", look).await {
                return dismissal;
            }
        }
    }

    /// Shuts a node out on every replica. Its links end only once that is stored: until then their
    /// records must stay, or the other holder would find itself alone.
    async fn raise(self: &Arc<Self>, link: &Link, other_address: String) -> Dismissal {
        let id = link.node.name.clone();
        let cloned = Cloned {
            time: Timestamp::now(),
            addresses: vec![other_address, link.address()],
        };
        // A task of its own, so that the end of the connection never interrupts it.
        let clones = Arc::clone(self);
        let alert = tokio::spawn(async move { clones.alert_once(&id, &cloned).await });
        alert.await.ok();
        shut_out()
    }

    async fn alert_once(&self, id: &str, cloned: &Cloned) {
        if persist("recording a copy of a node", || self.record(id, cloned)).await {
            let detail = format!("{id} at {}", cloned.addresses.join(" and "));
            tracing::error!(detail, "two processes hold one node's key");
            self.audit
                .record(Action::NodeCloned, AUTOMATIC, detail)
                .await;
        }
    }

    /// False if it was on record already.
    async fn record(&self, id: &str, cloned: &Cloned) -> Result<bool> {
        loop {
            let revocations = self.state.refresh().await?.state.revocations;
            if self.bar(id).await?.is_some() {
                return Ok(false);
            }
            let recorded = self.state.update(|state, transaction| {
                if state.revocations != revocations {
                    return Ok(false);
                }
                state.revocations += 1;
                let record = Record {
                    cloned: cloned.clone(),
                    // A replica of an earlier version knows no other way to give a node no runs.
                    was_drained: !state.drained.insert(id.to_owned()),
                };
                transaction.put(&clone_key(id), &record)?;
                let event = serde_json::json!({"node": id, "addresses": cloned.addresses});
                self.webhook.enqueue(transaction, "node.cloned", &event)?;
                Ok(true)
            });
            if recorded.await? {
                return Ok(true);
            }
        }
    }

    /// Lets a node that was shut out connect again.
    pub(crate) async fn readmit(&self, id: &str) -> Result<()> {
        let record = self.store.get::<Record>(&clone_key(id)).await?;
        let record = record.ok_or_else(|| {
            Error::not_found("no node with this id is cloned").hint("see `stockade fleet list`")
        })?;
        let readmitted = self.state.update(|state, transaction| {
            transaction.delete(&clone_key(id));
            if !record.was_drained {
                state.drained.remove(id);
            }
            Ok(())
        });
        readmitted.await
    }
}

fn shut_out() -> Dismissal {
    Dismissal::Refused(
        "two processes have held this node's key at once; an administrator must revoke or readmit it"
            .into(),
    )
}

fn silent() -> Dismissal {
    Dismissal::Refused("the node has another connection, and this one gave no sign of life".into())
}
