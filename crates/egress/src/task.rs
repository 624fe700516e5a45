//! What the connections of one task share: its policy, its quotas and its denials.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use stockade_policy::{Decider, Denial, Witness};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast};
use tokio_util::sync::CancellationToken;

use crate::Outside;
use crate::meter::Meter;

/// Distinct denials that are kept for the result.
const MOST_DENIALS: usize = 100;
/// A task chooses the resource of a denial, so its length is capped.
const LONGEST_DENIAL_TEXT: usize = 1024;

pub(crate) struct Task {
    pub(crate) outside: Arc<Outside>,
    pub(crate) meter: Arc<Meter>,
    /// Cancelled when the task's network ends.
    pub(crate) closed: CancellationToken,
    pub(crate) connections: Quota,
    pub(crate) upstream_connections: Quota,
    pub(crate) requests: Quota,
    pub(crate) lookups: Arc<Semaphore>,
    pub(crate) pipes: Semaphore,
    pub(crate) witness: OnceLock<Arc<dyn Witness>>,
    policy: Mutex<Policy>,
    denials: Mutex<Vec<Denial>>,
    /// Every denial as it happens, repeats included.
    pub(crate) news: broadcast::Sender<Denial>,
}

struct Policy {
    decider: Decider,
    leases: HashMap<u64, (CancellationToken, Check)>,
    next_lease: u64,
}

type Check = Arc<dyn Fn(&Decider) -> Result<(), Denial> + Send + Sync>;

impl Task {
    pub(crate) fn new(decider: Decider, network_bytes: u64, outside: Arc<Outside>) -> Self {
        let meter = Arc::new(Meter::new(network_bytes));
        Self {
            outside,
            closed: meter.exceeded().child_token(),
            meter,
            connections: Quota::new("open connections", 256),
            upstream_connections: Quota::new("connections to the outside", 320),
            requests: Quota::new("requests in flight", 512),
            lookups: Arc::new(Semaphore::new(8)),
            pipes: Semaphore::new(8),
            witness: OnceLock::new(),
            policy: Mutex::new(Policy {
                decider,
                leases: HashMap::new(),
                next_lease: 0,
            }),
            denials: Mutex::default(),
            news: broadcast::Sender::new(32),
        }
    }

    pub(crate) fn decider(&self) -> Decider {
        lock(&self.policy).decider.clone()
    }

    /// Runs `check` now, and again for each new revision while the lease lives. A revision that
    /// fails it cancels `token`.
    pub(crate) fn lease(
        self: &Arc<Self>,
        token: CancellationToken,
        check: impl Fn(&Decider) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Result<Lease, Denial> {
        let check: Check = Arc::new(check);
        // Registered before it is checked, so that no revision can slip in between.
        let (id, decider) = {
            let mut policy = lock(&self.policy);
            let id = policy.next_lease;
            policy.next_lease += 1;
            policy.leases.insert(id, (token.clone(), check.clone()));
            (id, policy.decider.clone())
        };
        let lease = Lease {
            task: self.clone(),
            id,
            token,
        };
        // Whatever leaves takes a lease first. Other questions only look ahead.
        check(&decider.witnessed(self.witness.get().cloned())).map(|()| lease)
    }

    pub(crate) fn set_decider(&self, decider: Decider) {
        let leases: Vec<_> = {
            let mut policy = lock(&self.policy);
            policy.decider = decider.clone();
            policy.leases.values().cloned().collect()
        };
        for (token, check) in leases {
            if let Err(denial) = check(&decider) {
                self.record(denial);
                token.cancel();
            }
        }
    }

    /// Runs `work` until it is done or the task's network ends.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work));
    }

    pub(crate) fn record(&self, mut denial: Denial) {
        self.witness
            .get()
            .inspect(|witness| witness.denied(&denial));
        for text in [&mut denial.resource, &mut denial.reason]
            .into_iter()
            .chain(&mut denial.advice)
        {
            text.truncate(text.floor_char_boundary(LONGEST_DENIAL_TEXT));
        }
        drop(self.news.send(denial.clone()));
        let mut denials = lock(&self.denials);
        if denials.len() > MOST_DENIALS || denials.contains(&denial) {
            return;
        }
        if denials.len() == MOST_DENIALS {
            let reason = format!("only the first {MOST_DENIALS} different denials are listed");
            denial = built_in_denial("connect", "(more)", reason, "Resolve those, and run again.");
        }
        denials.push(denial);
    }

    pub(crate) fn denials(&self) -> Vec<Denial> {
        lock(&self.denials).clone()
    }
}

/// Keeps something that is open subject to new revisions.
pub(crate) struct Lease {
    task: Arc<Task>,
    id: u64,
    token: CancellationToken,
}

impl Lease {
    pub(crate) fn token(&self) -> &CancellationToken {
        &self.token
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let entry = lock(&self.task.policy).leases.remove(&self.id);
        // Dropped outside the lock: a check may own anything.
        drop(entry);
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
            built_in_denial("connect", "(any host)", reason, "Use fewer at a time.")
        })
    }
}

/// A denial that follows from Stockade's own rules, whatever the policy says.
pub(crate) fn built_in_denial(
    action: &str,
    resource: impl ToString,
    reason: impl ToString,
    advice: &str,
) -> Denial {
    Denial {
        action: action.into(),
        resource: resource.to_string(),
        policies: Vec::new(),
        reason: reason.to_string(),
        advice: Some(advice.into()),
    }
}

/// Locks state that stays consistent even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
