//! The nodes that are connected to this replica, and their free room.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use quinn::Connection;
use stockade_policy::Node;
use stockade_protocol::{
    link::{NodeFacts, NodeStatus},
    quic::Dismissal,
    run::RunId,
};
use tokio::sync::Notify;

use super::liveness::Liveness;
use crate::{
    plane::Snapshot,
    wire::{NodeReport, NodeState},
};

#[derive(Default)]
pub(crate) struct Links {
    by_node: Mutex<BTreeMap<String, Arc<Link>>>,
    changed: Arc<Notify>,
}

impl Links {
    pub(crate) fn get(&self, node: &str) -> Option<Arc<Link>> {
        self.by_node.lock().get(node).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Link>> {
        self.by_node.lock().values().cloned().collect()
    }

    /// Asks `check` now and after each change of a link or of the fleet's state, until it answers.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = check() {
                return answer;
            }
            changed.await;
        }
    }

    pub(crate) fn announce_change(&self) {
        self.changed.notify_waiters();
    }

    /// Takes room for one run on a node, if it has any.
    pub(crate) fn reserve(&self, link: &Arc<Link>, id: RunId) -> Option<Slot> {
        let mut work = link.work.lock();
        (work.load() < link.facts.capacity as usize).then(|| {
            work.own_runs.insert(id);
            Slot {
                link: Arc::clone(link),
                id,
                changed: Arc::clone(&self.changed),
            }
        })
    }

    pub(super) fn insert(&self, link: &Arc<Link>) {
        if let Some(older) = self
            .by_node
            .lock()
            .insert(link.node.name.clone(), Arc::clone(link))
        {
            Dismissal::Refused("the same node has connected again".into()).close(&older.connection);
        }
        self.announce_change();
    }

    pub(super) fn remove(&self, link: &Arc<Link>) {
        let mut by_node = self.by_node.lock();
        if by_node
            .get(&link.node.name)
            .is_some_and(|current| Arc::ptr_eq(current, link))
        {
            by_node.remove(&link.node.name);
        }
        self.announce_change();
    }
}

/// One connected node.
pub(crate) struct Link {
    pub(crate) node: Node,
    pub(crate) connection: Connection,
    pub(crate) liveness: Liveness,
    facts: NodeFacts,
    work: Mutex<Work>,
}

struct Work {
    status: NodeStatus,
    own_runs: BTreeSet<RunId>,
}

impl Work {
    fn load(&self) -> usize {
        self.own_runs.len() + self.status.other_runs.len()
    }
}

impl Link {
    pub(super) fn new(
        node: Node,
        connection: Connection,
        facts: NodeFacts,
        status: NodeStatus,
    ) -> Self {
        let own_runs = BTreeSet::new();
        Self {
            node,
            connection,
            liveness: Liveness::default(),
            facts,
            work: Mutex::new(Work { status, own_runs }),
        }
    }

    pub(super) fn set_status(&self, status: NodeStatus) {
        self.work.lock().status = status;
    }

    pub(crate) fn state(&self, snapshot: &Snapshot) -> NodeState {
        let (id, state) = (&self.node.name, &snapshot.state);
        let quarantined = self
            .work
            .lock()
            .status
            .health
            .as_ref()
            .map(|health| health.quarantined);
        if self.connection.close_reason().is_some() {
            NodeState::Offline
        } else if quarantined == Some(true) {
            NodeState::Quarantined
        } else if self.liveness.is_stalled() {
            NodeState::Stalled
        } else if self.work.lock().status.spool_full {
            NodeState::Backlogged
        } else if state.drained.contains(id) {
            NodeState::Drained
        } else if self.edition() == 0
            || self.work.lock().status.seal.as_ref() != Some(state.target(id))
        {
            NodeState::Syncing
        } else if quarantined.is_none() || state.trial(id).is_some() {
            NodeState::Verifying
        } else {
            NodeState::Ready
        }
    }

    pub(crate) fn revision(&self) -> Option<u64> {
        self.work
            .lock()
            .status
            .seal
            .as_ref()
            .map(|seal| seal.revision)
    }

    pub(super) fn edition(&self) -> u64 {
        self.work.lock().status.edition
    }

    pub(crate) fn load(&self) -> usize {
        self.work.lock().load()
    }

    /// The part of its capacity that is in use, in millionths.
    pub(crate) fn pressure(&self) -> usize {
        self.load() * 1_000_000 / (self.facts.capacity as usize).max(1)
    }

    pub(crate) fn has_run(&self, id: RunId) -> bool {
        let work = self.work.lock();
        work.own_runs.contains(&id) || work.status.other_runs.contains(&id)
    }

    pub(super) fn report(&self) -> NodeReport {
        let suite = self.work.lock().status.health.clone();
        NodeReport {
            suite,
            seen: Timestamp::now(),
            facts: self.facts.clone(),
            revision: self.revision(),
        }
    }
}

/// Room for one run on a node, until it is dropped.
pub(crate) struct Slot {
    pub(crate) link: Arc<Link>,
    id: RunId,
    changed: Arc<Notify>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.link.work.lock().own_runs.remove(&self.id);
        self.changed.notify_waiters();
    }
}
