//! The nodes that are connected to this replica, and their free room.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use quinn::Connection;
use stockade_policy::{ImageRef, Node};
use stockade_protocol::{
    Blob,
    link::{Block, Directive, Health, NodeFacts, NodeStatus},
    quic::Transport,
    run::RunId,
    suite::Verdict,
};
use tokio::sync::{broadcast, watch};

use super::{
    failed_starts::FailedStarts,
    live_node::{Labels, LiveNode},
    liveness::Liveness,
};
use crate::{
    state::Snapshot,
    wire::{NodeReport, NodeState},
};

/// A waiter that falls further behind than this looks at every link again.
const CHANGES_AHEAD: usize = 1024;

pub(crate) struct Links {
    by_node: Mutex<BTreeMap<String, Arc<Link>>>,
    /// Carries the name of each node whose link has changed.
    changes: broadcast::Sender<String>,
    /// A change of the fleet's state may concern every link.
    snapshots: watch::Receiver<Arc<Snapshot>>,
    stopping: AtomicBool,
}

/// Lasts for as long as this replica serves callers and nodes.
pub(crate) struct Serving<'a>(&'a Links);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.stopping.store(true, Ordering::SeqCst);
    }
}

impl Links {
    pub(super) fn new(snapshots: watch::Receiver<Arc<Snapshot>>) -> Self {
        Self {
            by_node: Mutex::default(),
            changes: broadcast::Sender::new(CHANGES_AHEAD),
            snapshots,
            stopping: AtomicBool::new(false),
        }
    }

    pub(crate) fn serving(&self) -> Serving<'_> {
        Serving(self)
    }

    /// Whether the connections are ending because this replica is, which says nothing of their peers.
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub(crate) fn get(&self, node: &str) -> Option<Arc<Link>> {
        self.by_node.lock().get(node).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Link>> {
        self.by_node.lock().values().cloned().collect()
    }

    /// Asks `check` about all links, and after each change about those that it concerns, until it
    /// answers. A change of one node thus costs a waiter the same in a fleet of any size.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(Vec<Arc<Link>>) -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        let mut snapshots = self.snapshots.clone();
        snapshots.mark_unchanged();
        let mut links = self.all();
        loop {
            if let Some(answer) = check(links) {
                return answer;
            }
            let one_node = tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => None,
                node = changes.recv() => node.ok(),
            };
            links = match one_node {
                Some(node) => Vec::from_iter(self.get(&node)),
                None => {
                    changes = changes.resubscribe();
                    self.all()
                }
            };
        }
    }

    pub(crate) fn announce_change(&self, link: &Link) {
        self.changes.send(link.node.name.clone()).ok();
    }

    /// Takes room for one run on a node, if it has any.
    pub(crate) fn reserve(&self, link: &Arc<Link>, id: RunId) -> Option<Slot> {
        let mut work = link.work.lock();
        (work.load() < link.facts.capacity as usize).then(|| {
            work.own_runs.insert(id);
            Slot {
                link: Arc::clone(link),
                id,
                changes: self.changes.clone(),
            }
        })
    }

    /// Makes `link` its node's. False if the node has a link other than `older` by now.
    pub(super) fn insert(&self, link: &Arc<Link>, older: Option<&Arc<Link>>) -> bool {
        let mut by_node = self.by_node.lock();
        let is_free = (by_node.get(&link.node.name))
            .is_none_or(|current| older.is_some_and(|older| Arc::ptr_eq(current, older)));
        if is_free {
            by_node.insert(link.node.name.clone(), Arc::clone(link));
            self.announce_change(link);
        }
        is_free
    }

    pub(crate) fn remove(&self, link: &Arc<Link>) {
        let mut by_node = self.by_node.lock();
        if by_node
            .get(&link.node.name)
            .is_some_and(|current| Arc::ptr_eq(current, link))
        {
            by_node.remove(&link.node.name);
        }
        self.announce_change(link);
    }
}

/// One connected node.
pub(crate) struct Link {
    pub(crate) node: LiveNode,
    pub(crate) connection: Connection,
    pub(crate) liveness: Liveness,
    pub(crate) failed_starts: FailedStarts,
    transport: Transport,
    pub(crate) facts: NodeFacts,
    /// Differs from that of every other link, on any replica.
    pub(super) id: RunId,
    /// The digest of the name that the node's process gave itself, or else of the node's facts. It
    /// is the same for all links of one process.
    pub(super) process: Blob,
    /// False for a node of an earlier version.
    pub(super) names_its_process: bool,
    /// The time of the last call to look for other holders of the node's key.
    pub(super) summons: watch::Sender<Option<Timestamp>>,
    work: Mutex<Work>,
}

struct Work {
    status: NodeStatus,
    own_runs: BTreeSet<RunId>,
    /// The last that was sent.
    directive: Option<Directive>,
    /// The edition from which directives have the node's present labels.
    labelled: u64,
    /// The time of a pass of the suite that came before the node's present revision.
    outdated_pass: Option<Timestamp>,
    /// The number of the last catalog of secrets that the node has confirmed.
    applied_secrets: Option<u64>,
}

impl Work {
    fn load(&self) -> usize {
        self.own_runs.len() + self.status.other_runs.len()
    }
}

impl Link {
    pub(crate) fn new(
        node: Node,
        (connection, transport): (Connection, Transport),
        facts: NodeFacts,
        status: NodeStatus,
    ) -> Self {
        let names_its_process = status.process.is_some();
        let process = match &status.process {
            Some(name) => Blob::sha256(format!("name {}", name.hex()).as_bytes()),
            None => {
                let NodeFacts {
                    hostname,
                    version,
                    kernel,
                    capacity,
                    ..
                } = &facts;
                Blob::sha256(format!("facts {hostname} {version} {kernel} {capacity}").as_bytes())
            }
        };
        let work = Work {
            status,
            own_runs: BTreeSet::new(),
            directive: None,
            labelled: 1,
            outdated_pass: None,
            applied_secrets: None,
        };
        Self {
            node: LiveNode::new(node),
            connection,
            transport,
            liveness: Liveness::default(),
            failed_starts: FailedStarts::default(),
            facts,
            id: RunId::generate(),
            process,
            names_its_process,
            summons: watch::Sender::default(),
            work: Mutex::new(work),
        }
    }

    /// Where the node's packets come from now.
    pub(super) fn address(&self) -> String {
        let address = self.connection.remote_address();
        SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
    }

    /// When the node's last pass of the suite ended.
    pub(super) fn last_pass(&self) -> Option<Timestamp> {
        let work = self.work.lock();
        work.status.health.as_ref().map(|health| health.time)
    }

    /// What `judge` makes of the node's last pass, if that ran under this revision.
    pub(crate) fn judge_pass<T>(
        &self,
        revision: u64,
        judge: impl FnOnce(&Health) -> Option<T>,
    ) -> Option<T> {
        let work = self.work.lock();
        let health = work.status.health.as_ref();
        judge(health.filter(|health| health.revision == Some(revision))?)
    }

    pub(crate) fn note_applied_secrets(&self, catalog: u64) {
        self.work.lock().applied_secrets = Some(catalog);
    }

    /// Whether the node has confirmed this catalog of secrets, or a later one.
    pub(crate) fn has_applied_secrets(&self, catalog: u64) -> bool {
        self.work.lock().applied_secrets >= Some(catalog)
    }

    pub(crate) fn set_status(&self, mut status: NodeStatus) {
        let mut work = self.work.lock();
        if work.status.seal != status.seal {
            work.outdated_pass = work.status.health.as_ref().map(|health| health.time);
        }
        // A node may report a new revision together with its verdict on the old one.
        if let Some(health) = &mut status.health
            && Some(health.time) == work.outdated_pass
        {
            health.suite.verdict = health.suite.verdict.max(Verdict::Inconclusive);
        }
        work.status = status;
    }

    /// Takes new labels. The node gets no run until it has confirmed a directive of this edition.
    pub(crate) fn relabel(&self, labels: Labels, edition: u64) {
        if self.node.now().labels != labels {
            self.work.lock().labelled = edition;
            self.node.set_labels(labels);
        }
    }

    /// Whether a directive orders anything that the last did not. If so, it becomes the last.
    pub(crate) fn is_news(&self, directive: &Directive) -> bool {
        let last = &mut self.work.lock().directive;
        let repeats = last.as_ref().is_some_and(|last| {
            let edition = last.edition;
            *last
                == Directive {
                    edition,
                    ..directive.clone()
                }
        });
        if !repeats {
            *last = Some(directive.clone());
        }
        !repeats
    }

    /// Whether the node has confirmed a directive with this block.
    pub(crate) fn applies(&self, block: &Block) -> bool {
        let Work {
            status, directive, ..
        } = &*self.work.lock();
        (directive.as_ref())
            .is_some_and(|last| last.blocks.contains(block) && status.edition >= last.edition)
    }

    pub(crate) fn state(&self, snapshot: &Snapshot) -> NodeState {
        let (id, state) = (&self.node.name, &snapshot.state);
        let work = self.work.lock();
        let status = &work.status;
        // The protocol and the API call a fenced node `quarantined`.
        let fenced = status.health.as_ref().map(|health| health.quarantined);
        if self.connection.close_reason().is_some() {
            NodeState::Offline
        } else if fenced == Some(true) {
            NodeState::Quarantined
        } else if self.liveness.is_stalled() {
            NodeState::Stalled
        } else if status.spool_full {
            NodeState::Backlogged
        } else if status.stopping || state.drained.contains(id) {
            NodeState::Drained
        } else if status.edition < work.labelled || status.seal.as_ref() != Some(state.target(id)) {
            NodeState::Syncing
        } else if fenced.is_none() || state.trial(id).is_some() {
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

    /// Whether the node has this revision active, and knows its labels.
    pub(crate) fn holds(&self, revision: u64) -> bool {
        self.revision() == Some(revision) && self.work.lock().status.edition > 0
    }

    /// Whether the node says that it holds this image.
    pub(crate) fn has_image(&self, image: &ImageRef) -> bool {
        let reference = match image.digest() {
            Some(digest) => format!("{}@{digest}", image.name()),
            None => image.to_string(),
        };
        self.work.lock().status.images.contains(&reference)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.load() < self.facts.capacity as usize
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

    /// The runs that the node says it has, besides those that this connection carries.
    pub(crate) fn other_runs(&self) -> BTreeSet<RunId> {
        match self.connection.close_reason() {
            None => self.work.lock().status.other_runs.clone(),
            Some(_) => BTreeSet::new(),
        }
    }

    pub(super) fn report(&self) -> NodeReport {
        let suite = self.work.lock().status.health.clone();
        let images = self.work.lock().status.images.clone();
        NodeReport {
            suite,
            images,
            transport: Some(self.transport.as_str().into()),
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
    changes: broadcast::Sender<String>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.link.work.lock().own_runs.remove(&self.id);
        self.changes.send(self.link.node.name.clone()).ok();
    }
}
