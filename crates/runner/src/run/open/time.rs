//! An open sandbox's time: what is left, how it is extended, and what follows its end.

use std::time::Instant;

use stockade_policy::{Grant, TimeSpan};
use stockade_protocol::Problem;
use stockade_protocol::open::{self, SandboxStatus};
use stockade_protocol::run::{Limit, RunEvent, RunResult};
use tokio::sync::mpsc;

use super::sandbox::OpenSandbox;
use crate::isolation::COLLECTION_TIME;
use crate::job::Job;
use crate::run::in_force::InForce;
use crate::run::outcome;

impl OpenSandbox {
    pub(super) async fn status(&self, events: &mpsc::Sender<RunEvent>) -> RunResult {
        let (wall_ms, idle_time) = (self.clock.wall_ms(), self.idle_time());
        let left = |since: Instant, ms: u64| ms.saturating_sub(since.elapsed().as_millis() as u64);
        let has_chosen = self
            .run
            .job
            .request
            .open
            .is_some_and(|open| open.idle_time.is_some());
        let status = SandboxStatus {
            ended: self.reason_for_expiry().map(|(_, problem)| problem.message),
            user: self.run.grant.user.to_string(),
            wall_ms,
            left_ms: match self.clock.expiry.get() {
                Some((when, _)) => left(*when, COLLECTION_TIME.as_millis() as u64),
                None => left(self.clock.opened + self.run.sandbox.time_held(), wall_ms),
            },
            idle_ms: idle_time.0,
            output_left_bytes: self.allowance.left(),
            warning: (has_chosen && idle_time.0 > wall_ms).then(|| {
                format!(
                    "the idle time of {idle_time} is longer than the sandbox's wall_time of {}, which ends it first",
                    TimeSpan(wall_ms)
                )
            }),
            commands: self.history.lock().running().iter().map(|record| record.describe()).collect(),
        };
        let json = serde_json::to_vec(&status).unwrap_or_default();
        drop(events.send(RunEvent::Stdout(json.into())).await);
        self.success(self.run.job.id)
    }

    /// The newest revision must allow a sandbox that had asked for the whole time at its start.
    pub(super) async fn extend(&self, by: TimeSpan, events: &mpsc::Sender<RunEvent>) -> RunResult {
        if let Err(ended) = self.require_time() {
            return *ended;
        }
        let wall_ms = self.clock.wall_ms().saturating_add(by.0);
        if let Err(mut refused) = self.allow_wall_time(wall_ms) {
            if let Some(witness) = self.run.job.observer.witness() {
                refused
                    .denials
                    .iter()
                    .for_each(|denial| witness.denied(denial));
            }
            if let Some(problem) = refused.problem.take() {
                let context = format!("cannot extend the sandbox to {}", TimeSpan(wall_ms));
                refused.set_problem(outcome::in_context(&context, problem));
            }
            return *refused;
        }
        self.clock.set_wall_ms(wall_ms);
        self.run
            .sandbox
            .extend(std::time::Duration::from_millis(wall_ms));
        self.status(events).await
    }

    /// Waits until the policy no longer allows the time to which the sandbox was extended.
    pub(super) async fn extension_lost(&self) -> String {
        let mut in_force = InForce::new(&self.run.job);
        loop {
            in_force.changed().await;
            let wall_ms = self.clock.wall_ms();
            if wall_ms > self.run.grant.limits.wall_ms && self.allow_wall_time(wall_ms).is_err() {
                return format!(
                    "the policy no longer allows its wall_time of {}",
                    TimeSpan(wall_ms)
                );
            }
        }
    }

    /// An approval of the run does not count, since its approver agreed to the limits that it had.
    fn allow_wall_time(&self, wall_ms: u64) -> Result<(), Box<RunResult>> {
        let job = &self.run.job;
        let mut request = job.request.task_request(job.limit_rule);
        request.limits.wall_time = Some(TimeSpan(wall_ms));
        let decider = InForce::new(job).decider();
        let decider = decider.map_err(|invalid| job.refused(invalid.into()))?;
        let granted = decider.with_verdict(job.verdict.clone()).grant(&request);
        granted.map(drop).map_err(|refusal| job.refused(refusal))
    }

    /// Refuses a command once the sandbox has expired.
    pub(super) fn require_time(&self) -> Result<(), Box<RunResult>> {
        let Job { id, node, .. } = &self.run.job;
        match self.reason_for_expiry() {
            Some((_, reason)) => Err(open::not_open_because(*id, &node.name, Some(&reason)).into()),
            None => Ok(()),
        }
    }

    /// Waits until the sandbox has expired, or returns `None` once it has ended altogether.
    pub(super) async fn expiry(&self) -> Option<(Limit, Problem)> {
        self.dead
            .run_until_cancelled(self.clock.expired.cancelled())
            .await?;
        self.reason_for_expiry()
    }

    fn reason_for_expiry(&self) -> Option<(Limit, Problem)> {
        let &(_, limit) = self.clock.expiry.get()?;
        let mut problem =
            outcome::at_limit("was ended by", limit, &self.run.job, &self.extended_grant());
        problem.message += &format!(
            "; its files and its diff can be collected for up to {}",
            TimeSpan(COLLECTION_TIME.as_millis() as u64)
        );
        Some((limit, problem))
    }

    pub(super) fn extended_grant(&self) -> Grant {
        let mut grant = self.run.grant.clone();
        grant.limits.wall_ms = self.clock.wall_ms();
        grant
    }

    pub(super) fn idle_time(&self) -> TimeSpan {
        self.run.job.request.open.unwrap_or_default().idle_time()
    }
}
