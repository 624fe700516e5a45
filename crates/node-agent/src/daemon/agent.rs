//! The state of a running node, and of each of its connections.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use stockade_egress::Outside;
use stockade_protocol::{
    Blob,
    link::{Directive, NodeFacts},
};
use stockade_runner::{KeptStore, Runner};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    approvals::Approvals, enrol::Identity, memory::Admission, monitor::Monitor, policy::Policy,
    readiness::Readiness, runs::Runs, secrets::RunSecrets, store::Store, trust::Trust,
    witness::Witness,
};
use crate::audit::Spool;

/// What the parts of a running node share.
pub(super) struct Agent {
    pub(super) id: String,
    /// Tells this process from any other that holds the same key. Only replicas hear it.
    pub(super) process: Blob,
    pub(super) facts: NodeFacts,
    pub(super) runner: Runner,
    pub(super) outside: Arc<Outside>,
    pub(super) store: Store,
    pub(super) identity: watch::Sender<Identity>,
    pub(super) policy: Policy,
    pub(super) runs: Runs,
    pub(super) kept: KeptStore,
    pub(super) secrets: RunSecrets,
    pub(super) approvals: Approvals,
    pub(super) readiness: Readiness,
    pub(super) admission: Admission,
    pub(super) spool: Arc<Spool>,
    pub(super) monitor: Monitor,
    pub(super) witness: Witness,
    /// The images that it tells replicas of.
    pub(super) images: watch::Sender<BTreeSet<String>>,
    /// The number of replicas that are in contact.
    pub(super) contacts: watch::Sender<usize>,
    /// Fires when the links are to close.
    pub(super) stopped: CancellationToken,
}

/// One connection's state.
pub(super) struct Link {
    /// Differs from that of every other connection of this process.
    pub(super) serial: u64,
    /// `None` until the replica has sent its first.
    pub(super) directive: watch::Sender<Option<Directive>>,
    pub(super) trust: Trust,
}

impl Agent {
    /// Takes no more runs, and waits until a replica has the result of each, or for `patience`.
    pub(super) async fn drain(&self, patience: impl Future<Output = ()>) {
        self.runs.stop_admitting();
        tokio::select! {
            biased;
            () = patience => {}
            () = async {
                tracing::info!("taking no more tasks, and stopping once the last has ended");
                self.runs.all_recorded().await;
            } => {}
        }
    }

    /// A node that cannot hear of a block or a revision must not run its tasks for ever.
    pub(super) async fn limit_time_offline(&self, limit: Duration) -> std::convert::Infallible {
        let mut contacts = self.contacts.subscribe();
        loop {
            contacts.wait_for(|count| *count == 0).await.ok();
            while timeout(limit, contacts.wait_for(|count| *count > 0))
                .await
                .is_err()
            {
                tracing::warn!(
                    "no replica has answered within the offline limit; ending all tasks"
                );
                self.runs.forget_output();
                self.runs
                    .end_all("its node was out of contact for longer than its offline limit");
            }
        }
    }
}
