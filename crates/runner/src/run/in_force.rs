//! The policy that applies to a running task, which a new revision or the passing of time may change.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stockade_policy::{Decider, Denial, Grant, Invalid, PolicySet};
use tokio::sync::watch;

use crate::job::Job;

/// A timer does not notice that the clock was set, or that the host slept.
const LOOK_AT_THE_CLOCK: Duration = Duration::from_millis(250);

pub(super) struct InForce<'a> {
    job: &'a Job,
    revisions: Option<watch::Receiver<Arc<PolicySet>>>,
    /// The newest revision that has been seen.
    pub(super) policies: Arc<PolicySet>,
    /// When it was last looked at.
    since: Timestamp,
}

impl<'a> InForce<'a> {
    pub(super) fn new(job: &'a Job) -> Self {
        let mut this = Self {
            job,
            revisions: job.revisions.clone(),
            policies: Arc::clone(&job.policies),
            since: Timestamp::MIN,
        };
        this.look();
        this
    }

    /// The error is for a task that is no longer defined.
    pub(super) fn decider(&self) -> Result<Decider, Invalid> {
        let Job {
            request,
            caller,
            node,
            ..
        } = self.job;
        self.policies.decider(request.task.as_deref(), caller, node)
    }

    /// Waits until some answer may have changed.
    pub(super) async fn changed(&mut self) {
        let next = self
            .decider()
            .ok()
            .and_then(|it| it.next_change(self.since));
        let revised = async { self.revisions.as_mut()?.changed().await.ok() };
        tokio::select! {
            Some(()) = revised => {}
            () = clock_leaves(self.since, next) => {}
        }
        self.look();
    }

    /// Waits until a rule in time takes away something that a sandbox was built with. Only its own
    /// `grant` can tell: one that is made afresh lacks what has expired.
    pub(super) async fn expired(mut self, grant: &Grant) -> Denial {
        let has_timed_rule = |it: &Decider| it.next_change(Timestamp::UNIX_EPOCH).is_some();
        let mut is_timed = has_timed_rule(&grant.decider);
        loop {
            is_timed |= self.decider().is_ok_and(|it| has_timed_rule(&it));
            if is_timed && let Some(denial) = grant.lost_under(&self.policies) {
                return denial;
            }
            self.changed().await;
        }
    }

    fn look(&mut self) {
        self.since = Timestamp::now();
        if let Some(revisions) = &mut self.revisions {
            self.policies = revisions.borrow_and_update().clone();
        }
    }
}

/// Waits until the clock reaches `end`, or is set back before `start`.
async fn clock_leaves(start: Timestamp, end: Option<Timestamp>) {
    let Some(end) = end else {
        return std::future::pending().await;
    };
    while (start..end).contains(&Timestamp::now()) {
        tokio::time::sleep(LOOK_AT_THE_CLOCK).await;
    }
}
