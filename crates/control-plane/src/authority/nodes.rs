//! Moves nodes to the fleet's present CA, and keeps a record of which CA each one trusts.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use quinn::Connection;
use stockade_protocol::{
    Blob,
    handover::{Binding, Followed, Handover},
    link::{Call, Feature, NodeFacts},
    pki::NodeKey,
    quic::{self, Channel},
};

use super::{Authorities, Ca};
use crate::{
    error::{Error, Result},
    store::{Range, Transaction},
    wire::{Lag, LaggingNode, NodeState, NodeSummary},
};

/// Holds the generation of the CA that a node trusts. Without it, that is the fleet's first.
const TRUSTED: &str = "node-ca";
const PAUSE: Duration = Duration::from_millis(500);

impl Authorities {
    /// Notes that a node which enrols in this transaction trusts `ca`.
    pub(crate) fn note_enrolment(
        transaction: &mut Transaction<'_>,
        node: &str,
        ca: &Ca,
    ) -> Result<()> {
        transaction.put(&key(node), &ca.lineage.generation)
    }

    pub(crate) fn forget_node(transaction: &mut Transaction<'_>, node: &str) {
        transaction.delete(&key(node));
    }

    /// Whether an enrolled node's certificate counts. One from an earlier CA does so only until the
    /// node has moved on from that CA.
    pub(crate) async fn admits(&self, node: &str, connection: &Connection) -> Result<bool> {
        let ca = self.follow().await?;
        let is_by = |authority| quic::peer_is_certified_by(connection, authority);
        if ca.lineage.generation == 0 || is_by(ca.authority.certificate()) {
            return Ok(true);
        }
        let trusted: u32 = self.store.get(&key(node)).await?.unwrap_or_default();
        let mut earlier = ca.lineage.earlier.iter();
        Ok(earlier.any(|earlier| earlier.generation >= trusted && is_by(&earlier.certificate)))
    }

    /// Gives a connected node each new CA, if its version can follow.
    pub(crate) async fn keep_current(
        &self,
        (node, facts): (&NodeKey, &NodeFacts),
        connection: &Connection,
        lifetime: Duration,
    ) -> Infallible {
        let (mut changes, mut given) = (self.watch(), 0);
        while facts.has(Feature::Rotation) {
            drop(changes.wait_for(|ca| ca.lineage.generation != given).await);
            let ca = self.current();
            match self.hand_over(&ca, node, connection, lifetime).await {
                Ok(()) => given = ca.lineage.generation,
                // A node declines while it is ahead of this replica.
                Err(error) => {
                    tracing::debug!(node = node.node_id(), %error, "a node did not take the CA");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
        pending().await
    }

    /// Those of `nodes` that are not known to trust `ca` alone.
    pub(crate) async fn behind(
        &self,
        ca: &Ca,
        nodes: Vec<NodeSummary>,
    ) -> Result<Vec<LaggingNode>> {
        let records = BTreeMap::from_iter(self.store.scan::<u32>(&Range::of(TRUSTED)).await?);
        let lag = |node: NodeSummary| {
            let trusted = records.get(&key(&node.id)).copied().unwrap_or_default();
            if trusted >= ca.lineage.generation || node.state == NodeState::Revoked {
                return None;
            }
            let facts = node.report.map(|report| report.facts);
            let is_bridged = (ca.lineage.earlier.iter()).any(|old| old.generation == trusted);
            let reason = match &facts {
                _ if !is_bridged => Lag::LockedOut,
                Some(facts) if !facts.has(Feature::Rotation) => Lag::TooOld,
                _ if node.state == NodeState::Offline => Lag::Offline,
                _ => Lag::Moving,
            };
            Some(LaggingNode {
                id: node.id,
                hostname: facts.map(|facts| facts.hostname),
                reason,
            })
        };
        Ok(nodes.into_iter().filter_map(lag).collect())
    }

    async fn hand_over(
        &self,
        ca: &Ca,
        node: &NodeKey,
        connection: &Connection,
        lifetime: Duration,
    ) -> Result<()> {
        let binding = Binding::of(connection);
        let binding = binding.ok_or_else(|| Error::internal("the connection has no keys"))?;
        let certificate = ca.authority.issue_node(node, lifetime)?;
        let mut handover = Handover::new(&ca.authority, certificate, &binding)?;
        let earlier = ca.lineage.earlier.iter();
        handover.replaced = Vec::from_iter(earlier.map(|old| Blob::sha256(&old.certificate.0)));
        let mut channel = Channel::open(connection, Call::Handover(Box::new(handover))).await?;
        channel.reader.expect::<Followed>().await?;
        let key = key(&node.node_id());
        loop {
            let mut transaction = self.store.begin();
            if transaction.get::<u32>(&key).await? < Some(ca.lineage.generation) {
                transaction.put(&key, &ca.lineage.generation)?;
            }
            if transaction.commit().await? {
                return Ok(());
            }
        }
    }
}

fn key(node: &str) -> String {
    format!("{TRUSTED}/{node}")
}
