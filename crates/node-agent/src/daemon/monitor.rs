//! What passes between the links and the suite: the replicas' orders, and the suite's findings.

use std::{collections::BTreeMap, sync::Arc};

use stockade_protocol::{
    audit::Suite,
    bundle::Seal,
    link::{Directive, Health, Trial, TrialVerdict},
    suite::Verdict,
};
use stockade_runner::Job;
use tokio::sync::watch;

use super::standing::Standings;

/// What the suite needs from the links, and what it has for them.
#[derive(Default)]
pub(super) struct Monitor {
    pub(super) orders: watch::Sender<Orders>,
    pub(super) findings: watch::Sender<Findings>,
    /// Changes when a run waits for a fresher pass.
    pub(super) stale: watch::Sender<()>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Orders {
    pub(super) labels: Option<BTreeMap<String, String>>,
    pub(super) trial: Option<Trial>,
}

#[derive(Clone, Default)]
pub(super) struct Findings {
    /// `None` until the first pass has ended.
    pub(super) health: Option<Health>,
    pub(super) verdict: Option<TrialVerdict>,
    /// `None` until a pass has run under a revision.
    pub(super) standings: Option<Arc<Standings>>,
}

/// Some probes have yet to run, so the verdict is no pass. An escape stands.
pub(super) fn withhold_all_clear(suite: &mut Suite) {
    suite.verdict = suite.verdict.max(Verdict::Inconclusive);
}

impl Monitor {
    pub(super) fn take_orders(&self, directive: &Directive) {
        self.orders.send_if_modified(|orders| {
            let new = Orders {
                labels: Some(directive.labels.clone()),
                // A replica that lags knows of no trial yet, and must not call it off.
                trial: directive.trial.clone().or(orders.trial.clone()),
            };
            std::mem::replace(orders, new) != *orders
        });
    }

    pub(super) fn watch(&self) -> watch::Receiver<Findings> {
        self.findings.subscribe()
    }

    /// Whether a revision is on trial here, and has not passed.
    pub(super) fn doubts(&self, seal: &Seal) -> bool {
        let on_trial = self
            .orders
            .borrow()
            .trial
            .as_ref()
            .is_some_and(|trial| trial.seal == *seal);
        let passed = |verdict: &TrialVerdict| verdict.seal == *seal && verdict.failure.is_none();
        on_trial && !self.findings.borrow().verdict.as_ref().is_some_and(passed)
    }

    /// The job with the node's verdict, or why the suite's results keep the node from taking it.
    pub(super) fn admit(&self, job: Job) -> Result<Job, String> {
        let standings = self.findings.borrow().standings.clone();
        let standings = standings.ok_or("the node has not probed its revision yet")?;
        standings.admit(job, || self.stale.send_replace(()))
    }

    /// Why a task that was admitted a moment ago may not start after all.
    pub(super) fn escape_of(&self, job: &Job) -> Option<String> {
        let task = &job.policies.task(job.request.task.as_deref()).ok()?.name;
        let standings = self.findings.borrow().standings.clone()?;
        let mut escapes = standings.escapes();
        escapes.find_map(|(stopped, reason)| (stopped == task).then_some(reason))
    }

    /// Whether the host has been probed, and is not fenced.
    pub(super) fn is_sound(&self) -> bool {
        self.findings
            .borrow()
            .health
            .as_ref()
            .is_some_and(|health| !health.quarantined)
    }
}
