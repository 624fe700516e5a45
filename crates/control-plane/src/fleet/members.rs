//! The nodes' records, and what administrators do to them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::Node;
use stockade_protocol::{
    link::NodeFacts,
    pki::{NodeCertificate, NodeKey},
    quic::Dismissal,
};

use super::{
    clones::{self, clone_key},
    links::{Link, Links},
};
use crate::{
    authority::Authorities,
    error::{Error, Result},
    state::SharedState,
    store::{Range, Store},
    wire::{NodeReport, NodeState, NodeSummary},
};

pub(super) const NODE: &str = "node";
/// Apart from the node's record, since it is rewritten often and need not be durable.
const REPORT: &str = "report";

/// A node's record in the store.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Enrolled {
    pub(crate) node: Node,
    pub(super) key: NodeKey,
    pub(super) enrolled: Timestamp,
    pub(crate) revoked: bool,
    /// It is revoked, and no longer listed. The record stays, so that its key cannot come back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) removed: bool,
}

pub(super) fn node_key(id: &str) -> String {
    format!("{NODE}/{id}")
}

pub(super) fn unknown_node() -> Error {
    Error::not_found("there is no node with this id").hint("see `stockade fleet list`")
}

fn report_key(id: &str) -> String {
    format!("{REPORT}/{id}")
}

/// The enrolled nodes, connected or not.
pub(crate) struct Fleet {
    pub(super) store: Arc<Store>,
    pub(super) state: Arc<SharedState>,
    pub(crate) links: Arc<Links>,
}

impl Fleet {
    pub(crate) fn new(store: Arc<Store>, state: Arc<SharedState>) -> Self {
        let links = Arc::new(Links::new(state.watch()));
        Self {
            store,
            state,
            links,
        }
    }

    /// The record of the node that holds this certificate's key.
    pub(crate) async fn enrolment(
        &self,
        certificate: &NodeCertificate,
    ) -> Result<Option<Enrolled>> {
        let key = node_key(&certificate.key.node_id());
        let record = self.store.get::<Enrolled>(&key).await?;
        Ok(record.filter(|record| record.key == certificate.key))
    }

    /// Stores what a connected node last said of itself, for other replicas and for later.
    pub(crate) async fn save_report(&self, link: &Link) {
        let key = report_key(&link.node.name);
        let mut report = link.report();
        // The list is long, and the report is written every few seconds.
        report.images.clear();
        if let Err(error) = self.store.put_lazily(&key, &report).await {
            tracing::warn!(%error, "a node's report was not stored");
        }
    }

    async fn find(&self, id: &str) -> Result<Enrolled> {
        let record = self.store.get::<Enrolled>(&node_key(id)).await?;
        record.filter(|it| !it.removed).ok_or_else(unknown_node)
    }

    /// Every node that has not been revoked, connected or not.
    pub(crate) async fn members(&self) -> Result<Vec<Node>> {
        let records = self.store.list::<Enrolled>(&Range::of(NODE)).await?;
        Ok(records
            .into_iter()
            .filter(|record| !record.revoked)
            .map(|record| record.node)
            .collect())
    }

    /// What a node last said of its host, unless it has never connected.
    pub(crate) async fn facts(&self, id: &str) -> Result<Option<NodeFacts>> {
        if let Some(link) = self.links.get(id) {
            return Ok(Some(link.facts.clone()));
        }
        let report = self.store.get::<NodeReport>(&report_key(id)).await?;
        Ok(report.map(|report| report.facts))
    }

    /// When any replica last heard from a node.
    pub(crate) async fn last_seen(&self, id: &str) -> Result<Option<Timestamp>> {
        Ok(self
            .store
            .get::<NodeReport>(&report_key(id))
            .await?
            .map(|report| report.seen))
    }

    pub(crate) async fn list(&self) -> Result<Vec<NodeSummary>> {
        let snapshot = self.state.refresh().await?;
        let mut reports = BTreeMap::from_iter(self.store.scan(&Range::of(REPORT)).await?);
        let mut records = self.store.list::<Enrolled>(&Range::of(NODE)).await?;
        records.retain(|record| !record.removed);
        let mut clones = clones::all(&self.store).await?;
        let summaries = records.into_iter().map(|Enrolled { node, revoked, .. }| {
            let cloned = clones.remove(&clone_key(&node.name)).filter(|_| !revoked);
            let (state, running, report) = match self.links.get(&node.name) {
                Some(link) if !revoked && cloned.is_none() => {
                    (link.state(&snapshot), link.load(), Some(link.report()))
                }
                _ => {
                    let state = if revoked {
                        NodeState::Revoked
                    } else if cloned.is_some() {
                        // A client of an earlier version fails on a state that it does not know.
                        NodeState::Quarantined
                    } else {
                        NodeState::Offline
                    };
                    (state, 0, reports.remove(&report_key(&node.name)))
                }
            };
            NodeSummary {
                id: node.name,
                labels: node.labels,
                state,
                running,
                report,
                cloned,
            }
        });
        Ok(summaries.collect())
    }

    pub(crate) async fn set_drained(&self, id: &str, drained: bool) -> Result<()> {
        self.find(id).await?;
        if !drained && self.store.get_text(&clone_key(id)).await?.is_some() {
            return Err(
                Error::conflict("two processes have held this node's key at once")
                    .hint("revoke it, or once the copy is destroyed, run `stockade fleet readmit`"),
            );
        }
        if drained {
            super::clones::keep_drained(&self.store, id).await?;
        }
        let changed = self.state.update(|state, _| match drained {
            true => Ok(state.drained.insert(id.to_owned())),
            false => Ok(state.drained.remove(id)),
        });
        changed.await.map(drop)
    }

    pub(crate) async fn revoke(&self, id: &str) -> Result<()> {
        self.cut_off(id, false).await
    }

    /// Revokes a node that is not connected, and takes it off the list.
    pub(crate) async fn remove(&self, id: &str) -> Result<()> {
        if !self.find(id).await?.revoked && self.links.get(id).is_some() {
            return Err(Error::conflict(format_args!("{id} is connected"))
                .hint("stop it, or run `stockade fleet revoke` first"));
        }
        self.cut_off(id, true).await
    }

    async fn cut_off(&self, id: &str, removed: bool) -> Result<()> {
        let record = Enrolled {
            revoked: true,
            removed,
            ..self.find(id).await?
        };
        let revoked = self.state.update(|state, transaction| {
            state.revocations += 1;
            state.drained.remove(id);
            transaction.delete(&clone_key(id));
            transaction.put(&node_key(id), &record)
        });
        revoked.await?;
        if let Some(link) = self.links.get(id) {
            Dismissal::Revoked.close(&link.connection);
        }
        Ok(())
    }

    /// Forgets the nodes that have not been heard since `cutoff`, by when their certificates have expired.
    /// Adds their ids to `gone`.
    pub(crate) async fn prune(&self, cutoff: Timestamp, gone: &mut Vec<String>) -> Result<()> {
        for (key, record) in self.store.scan::<Enrolled>(&Range::of(NODE)).await? {
            let id = &record.node.name;
            if self.last_seen(id).await?.max(Some(record.enrolled)) < Some(cutoff) {
                let forgotten = self.state.update(|state, transaction| {
                    transaction.delete(&key);
                    transaction.delete(&report_key(id));
                    transaction.delete(&clone_key(id));
                    Authorities::forget_node(transaction, id);
                    Ok(state.drained.remove(id))
                });
                forgotten.await?;
                gone.push(id.clone());
            }
        }
        Ok(())
    }
}
