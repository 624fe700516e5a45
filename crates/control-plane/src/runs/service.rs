//! What starting, following and ending runs needs.

use std::{sync::Arc, time::Duration};

use stockade_protocol::run::Status;

use super::{admission::Admission, quota::StreamQuota, record::Records};
use crate::{
    audit::Log,
    config::ServerLimits,
    error::{Error, Result},
    fleet::{Fleet, Link},
    secrets::Secrets,
    snapshots::Snapshots,
    state::SharedState,
    store::Store,
    wire::Run,
};

/// Starts, follows and ends runs.
pub(crate) struct Runs {
    pub(crate) records: Records,
    pub(super) state: Arc<SharedState>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) secrets: Arc<Secrets>,
    pub(super) snapshots: Arc<Snapshots>,
    pub(super) audit: Arc<Log>,
    pub(super) admission: Admission,
    pub(super) streams: StreamQuota,
    /// How long a run may wait for a node.
    pub(super) queue_time: Duration,
}

impl Runs {
    pub(crate) fn new(
        store: Arc<Store>,
        state: Arc<SharedState>,
        fleet: Arc<Fleet>,
        secrets: Arc<Secrets>,
        snapshots: Arc<Snapshots>,
        audit: Arc<Log>,
        limits: &ServerLimits,
    ) -> Self {
        Self {
            records: Records::new(store),
            admission: Admission::new(limits, Arc::clone(&fleet.links)),
            state,
            fleet,
            secrets,
            snapshots,
            audit,
            streams: StreamQuota::default(),
            queue_time: limits.queue_time,
        }
    }

    /// The link to a run's node. `None` when the run is over and its node is away.
    pub(super) fn link_of(&self, run: &Run) -> Result<Option<Arc<Link>>> {
        let unknown_end = run
            .result
            .as_ref()
            .is_none_or(|result| result.status == Status::Lost);
        match self.fleet.links.get(&run.node) {
            None if unknown_end => Err(Error::unavailable(format_args!(
                "{} is not connected",
                run.node
            ))),
            link => Ok(link),
        }
    }
}
