//! What a replica does unasked. Every replica does all of it; each step is safe to repeat.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    auth::token,
    error::{Error, Result},
    events, nodes,
    plane::Plane,
    runs,
};

/// The longest that a change made through another replica takes to reach this one's nodes.
const POLL: Duration = Duration::from_millis(200);
const SWEEP: Duration = Duration::from_secs(2);
const PRUNE: Duration = Duration::from_secs(600);

/// Returns only when the store has failed for good.
pub(crate) async fn run(plane: &Plane) -> Error {
    let started = Timestamp::now();
    tokio::select! {
        failure = every(plane, POLL, || follow_state(plane)) => failure,
        failure = every(plane, SWEEP, || runs::sweep(plane, started)) => failure,
        failure = every(plane, PRUNE, || prune(plane)) => failure,
    }
}

async fn every<F: Future<Output = Result<()>>>(
    plane: &Plane,
    period: Duration,
    step: impl Fn() -> F,
) -> Error {
    let mut failing = false;
    loop {
        tokio::time::sleep(period).await;
        let outcome = step().await;
        if let Some(failure) = plane.store.failure() {
            return failure;
        }
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(%error, "upkeep failed, and will be tried again");
        }
        failing = outcome.is_err();
    }
}

async fn follow_state(plane: &Plane) -> Result<()> {
    if plane.refresh().await?.state.canary().is_some() {
        plane
            .update(|state, _| state.expire(Timestamp::now()))
            .await?;
    }
    Ok(())
}

async fn prune(plane: &Plane) -> Result<()> {
    let ago = |time: Duration| {
        Timestamp::now()
            .checked_sub(time)
            .unwrap_or(Timestamp::UNIX_EPOCH)
    };
    let config = &plane.config;
    let cutoff = ago(config.retention);
    while runs::prune(plane, cutoff).await? | events::prune(plane, cutoff).await? {
        tokio::task::yield_now().await;
    }
    token::remove(&plane.store, |token| token.expires < cutoff).await?;
    nodes::prune_invitations(plane, cutoff).await?;
    nodes::prune(
        plane,
        ago(config.retention.max(config.certificate_lifetime)),
    )
    .await
}
