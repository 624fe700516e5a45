//! What the connections of one task share: its gate, its meter and its quotas.

use std::sync::Arc;

use stockade_policy::{Action, Denial};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::denial::built_in_denial;
use crate::gate::Gate;
use crate::meter::Meter;
use crate::outside::Outside;
use crate::traffic::Traffic;

pub(crate) struct Task {
    pub(crate) gate: Gate,
    pub(crate) outside: Arc<Outside>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) traffic: Traffic,
    /// Cancelled when the task's network ends.
    pub(crate) closed: CancellationToken,
    pub(crate) connections: Quota,
    pub(crate) upstream_connections: Quota,
    pub(crate) requests: Quota,
    pub(crate) lookups: Arc<Semaphore>,
    pub(crate) pipes: Semaphore,
}

impl Task {
    pub(crate) fn new(gate: Gate, network_bytes: u64, outside: Arc<Outside>) -> Self {
        let meter = Arc::new(Meter::new(network_bytes));
        Self {
            gate,
            outside,
            closed: meter.exceeded().child_token(),
            meter,
            traffic: Traffic::default(),
            connections: Quota::new("open connections", 256),
            upstream_connections: Quota::new("connections to the outside", 320),
            requests: Quota::new("requests in flight", 512),
            lookups: Arc::new(Semaphore::new(8)),
            pipes: Semaphore::new(8),
        }
    }

    /// Runs `work` until it is done or the task's network ends.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work));
    }
}

/// How many of something a task may have at once.
pub(crate) struct Quota {
    what: &'static str,
    most: usize,
    free: Arc<Semaphore>,
}

impl Quota {
    fn new(what: &'static str, most: usize) -> Self {
        Self {
            what,
            most,
            free: Arc::new(Semaphore::new(most)),
        }
    }

    pub(crate) fn take(&self) -> Result<OwnedSemaphorePermit, Denial> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            let reason = format!("a task may have {} {} at once", self.most, self.what);
            built_in_denial(
                Action::Connect,
                "(any host)",
                reason,
                "Use fewer at a time.",
            )
        })
    }
}
