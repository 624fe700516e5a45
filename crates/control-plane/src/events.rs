//! The record of administrative actions, and of refused callers, nodes and bundles.

use std::{
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;

use crate::{
    auth::RateLimiter,
    error::Result,
    plane::Plane,
    store::Range,
    wire::{Event, Page},
};

const KIND: &str = "event";
const MAX_DETAIL_CHARS: usize = 500;
/// Anyone who can reach the server can be refused, so refusals must not be able to fill the store.
const REFUSALS_PER_SECOND: u32 = 1;
const REFUSAL_BURST: u32 = 100;

pub(crate) struct Events {
    refusals: RateLimiter,
    unrecorded: AtomicU64,
}

impl Default for Events {
    fn default() -> Self {
        Self {
            refusals: RateLimiter::new(REFUSALS_PER_SECOND, REFUSAL_BURST),
            unrecorded: AtomicU64::new(0),
        }
    }
}

impl Plane {
    /// Logs an event, and stores it if the store works.
    pub(crate) async fn record(&self, kind: &str, actor: impl Display, detail: impl Display) {
        let time = Timestamp::now();
        let event = Event {
            id: format!("{}-{:04x}", position(time), rand::random::<u16>()),
            time,
            kind: kind.to_owned(),
            actor: actor.to_string(),
            detail: detail.to_string().chars().take(MAX_DETAIL_CHARS).collect(),
        };
        tracing::info!(actor = event.actor, detail = event.detail, "{kind}");
        if let Err(error) = self
            .store
            .put_lazily(&format!("{KIND}/{}", event.id), &event)
            .await
        {
            tracing::error!(%error, "an event was not stored");
        }
    }

    /// Records a refusal. In a flood of one kind, the next record counts those that were left out.
    pub(crate) async fn record_refusal(
        &self,
        kind: &str,
        actor: impl Display,
        reason: impl Display,
    ) {
        if !self.events.refusals.admit(kind) {
            self.events.unrecorded.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let unrecorded = self.events.unrecorded.swap(0, Ordering::Relaxed);
        if unrecorded > 0 {
            self.record("refusals_counted", "(stockade)", unrecorded)
                .await;
        }
        self.record(kind, actor, reason).await;
    }
}

pub(crate) async fn list(plane: &Plane, page: &Page) -> Result<Vec<Event>> {
    let range = Range::of(KIND)
        .before(page.before.as_ref())
        .last(page.size());
    plane.store.list(&range).await
}

/// Removes some events from before `cutoff`, and says whether there were any.
pub(crate) async fn prune(plane: &Plane, cutoff: Timestamp) -> Result<bool> {
    let range = Range::of(KIND).before(Some(position(cutoff))).first(200);
    let old = plane.store.scan::<Event>(&range).await?;
    let mut transaction = plane.store.begin().lazily();
    old.iter().for_each(|(key, _)| transaction.delete(key));
    transaction.commit().await?;
    Ok(!old.is_empty())
}

fn position(time: Timestamp) -> String {
    format!("{:020}", time.as_nanosecond())
}
