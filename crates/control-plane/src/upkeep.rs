//! What a replica does unasked. Every replica does all of it; each step is safe to repeat.

use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    audit::Action,
    error::{Error, Result},
    names::AUTOMATIC,
    plane::Plane,
};

/// The longest that a change made through another replica takes to reach this one's nodes.
const POLL: Duration = Duration::from_millis(200);
const SWEEP: Duration = Duration::from_secs(2);
const COUNT: Duration = Duration::from_secs(10);
const PRUNE: Duration = Duration::from_secs(600);
/// Nodes get this long to connect before any is forgotten. A store that was restored from an old
/// backup has not heard from any of them.
const RECONNECT: Duration = Duration::from_secs(30);

/// Returns only when the store has failed for good.
pub(crate) async fn run(plane: &Plane) -> Error {
    let started = Timestamp::now();
    let expiry = (plane.config.audit_retention / 10).clamp(POLL, PRUNE);
    tokio::select! {
        // The other jobs may be waiting for the very write that has failed.
        failure = every(plane, POLL, || async { Ok(()) }) => failure,
        failure = every(plane, POLL, || follow_state(plane)) => failure,
        failure = every(plane, SWEEP, || sweep_runs(plane, started)) => failure,
        failure = every(plane, POLL, || plane.clones.holders.pass_summons(&plane.fleet.links)) => failure,
        failure = every(plane, SWEEP, || plane.secret_changes.refresh().map(|read| read.map(drop))) => failure,
        failure = every(plane, POLL, || plane.evidence.inquiries.take_up()) => failure,
        failure = every(plane, POLL, || plane.suspensions.follow()) => failure,
        failure = every(plane, SWEEP, || plane.blocks.enforce()) => failure,
        failure = every(plane, SWEEP, || plane.approvals.sweep()) => failure,
        failure = every(plane, SWEEP, || plane.keyring.keep_up()) => failure,
        failure = every(plane, POLL, || plane.webhook.send_due()) => failure,
        failure = every(plane, POLL, || plane.webhook.send_due_findings()) => failure,
        failure = every(plane, PRUNE, || prune(plane)) => failure,
        failure = sleep(RECONNECT).then(|()| every(plane, PRUNE, || forget_nodes(plane))) => failure,
        failure = every(plane, SWEEP, || plane.store.migrate()) => failure,
        failure = every(plane, SWEEP, || plane.audit.extend_index()) => failure,
        failure = every(plane, COUNT, || plane.runs.records.extend_index()) => failure,
        failure = every(plane, COUNT, || plane.audit.record_restore()) => failure,
        failure = every(plane, expiry, || plane.audit.expire(ago(plane.config.audit_retention))) => failure,
        failure = every(plane, COUNT, || plane.snapshots.sweep()) => failure,
        failure = every(plane, COUNT, || plane.measure()) => failure,
        failure = every(plane, COUNT, || plane.audit.record_counted_refusals().map(Ok)) => failure,
    }
}

/// Starts with the step, so that it is done however often the server restarts.
async fn every<F: Future<Output = Result<()>>>(
    plane: &Plane,
    period: Duration,
    step: impl Fn() -> F,
) -> Error {
    let mut failing = false;
    loop {
        let outcome = step().await;
        if let Some(failure) = plane.store.failure() {
            return failure;
        }
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(%error, "upkeep failed, and will be tried again");
        }
        failing = outcome.is_err();
        sleep(period).await;
    }
}

async fn follow_state(plane: &Plane) -> Result<()> {
    let snapshot = plane.state.refresh().await?;
    plane.authorities.follow().await?;
    if snapshot.state.overdue(Timestamp::now()).is_some() {
        plane
            .state
            .update(|state, _| state.expire(Timestamp::now()))
            .await?;
    }
    Ok(())
}

/// While the store is out, other replicas cannot note that they hear their nodes. So a node's
/// silence counts only from the end of the outage.
async fn sweep_runs(plane: &Plane, started: Timestamp) -> Result<()> {
    let since = plane.store.last_outage().unwrap_or(started);
    plane.runs.sweep(since).await
}

async fn prune(plane: &Plane) -> Result<()> {
    let config = &plane.config;
    let cutoff = ago(config.retention);
    while plane.runs.records.prune(cutoff).await? {
        tokio::task::yield_now().await;
    }
    plane.tokens.remove(|token| token.expires < cutoff).await?;
    (plane.tokens.forget_former(ago(config.audit_retention))).await?;
    plane.sandbox_tokens.prune().await?;
    plane.approvals.prune(cutoff).await?;
    plane.evidence.inquiries.prune().await?;
    plane.clones.holders.prune().await?;
    plane.invitations.prune(cutoff).await
}

async fn forget_nodes(plane: &Plane) -> Result<()> {
    let config = &plane.config;
    let cutoff = ago(config.retention.max(config.certificate_lifetime));
    let mut gone = Vec::new();
    let outcome = plane.fleet.prune(cutoff, &mut gone).await;
    for id in gone {
        plane
            .audit
            .record(Action::NodeForgotten, AUTOMATIC, id)
            .await;
    }
    outcome
}

fn ago(time: Duration) -> Timestamp {
    Timestamp::now()
        .checked_sub(time)
        .unwrap_or(Timestamp::UNIX_EPOCH)
}
