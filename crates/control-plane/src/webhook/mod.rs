//! Sends events to the operator's URL: signed, and again until they are taken.
//!
//! An event is stored in an `outbox` by the transaction that causes it, so no crash loses one. Any
//! replica may send it. A receiver can get it twice, and knows it by its `webhook-id`.

mod alerts;
mod endpoint;
mod outbox;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::Serialize;

use self::{
    endpoint::{Endpoint, TIMEOUT},
    outbox::{Delivery, Outbox},
};
use crate::{
    audit::{Action, Log},
    config::WebhookSettings,
    error::Result,
    names::AUTOMATIC,
    store::{Store, Transaction},
};

/// The events that one replica sends at a time.
const BATCH: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// With those pauses, about five hours.
const MOST_ATTEMPTS: u32 = 68;
/// Behind a receiver that hangs, events can come faster than their attempts are used up.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// The fleet's webhook. Without a URL it does nothing.
pub(crate) struct Webhook {
    store: Arc<Store>,
    audit: Arc<Log>,
    endpoint: Option<Endpoint>,
}

impl Webhook {
    pub(crate) fn new(
        store: Arc<Store>,
        audit: Arc<Log>,
        settings: Option<&WebhookSettings>,
    ) -> Result<Self> {
        if settings.is_some() {
            audit.watch(alerts::enqueue);
        }
        Ok(Self {
            store,
            audit,
            endpoint: settings.map(Endpoint::new).transpose()?,
        })
    }

    /// Has an event of this `kind` sent, if the transaction commits.
    pub(crate) fn enqueue(
        &self,
        transaction: &mut Transaction<'_>,
        kind: &str,
        data: &impl Serialize,
    ) -> Result<()> {
        if self.endpoint.is_none() {
            return Ok(());
        }
        Outbox::MAIN.add(transaction, kind, data)
    }

    /// Sends some of the events that are due, apart from findings.
    pub(crate) async fn send_due(&self) -> Result<()> {
        self.send_from(Outbox::MAIN).await
    }

    pub(crate) async fn send_due_findings(&self) -> Result<()> {
        self.send_from(Outbox::FINDINGS).await
    }

    async fn send_from(&self, outbox: Outbox) -> Result<()> {
        let Some(endpoint) = &self.endpoint else {
            return Ok(());
        };
        let due = self.store.scan_text(&outbox.due().first(BATCH)).await?;
        let attempts = due
            .iter()
            .map(|(key, _)| self.attempt(endpoint, outbox, key));
        join_all(attempts).await.into_iter().collect()
    }

    async fn attempt(&self, endpoint: &Endpoint, outbox: Outbox, key: &str) -> Result<()> {
        // Putting it off keeps other replicas away, and brings it back if this one dies.
        let mut claim = self.store.begin().lazily();
        let Some(mut delivery) = claim.get::<Delivery>(key).await? else {
            return Ok(());
        };
        delivery.attempts += 1;
        let claimed = outbox.key(&delivery, 2 * TIMEOUT);
        claim.delete(key);
        claim.put(&claimed, &delivery)?;
        if !claim.commit().await? {
            return Ok(());
        }
        let id = format!("msg_{}", delivery.id);
        let age = delivery.id.created().elapsed().unwrap_or_default();
        let mut outcome = self.store.begin().lazily();
        outcome.delete(&claimed);
        match endpoint.post(&id, &delivery.body).await {
            Ok(()) => {}
            Err(error) if delivery.attempts >= MOST_ATTEMPTS || age > LONGEST_WAIT => {
                let detail = format!("{id} after {} attempts: {error}", delivery.attempts);
                (self.audit.record(Action::WebhookDropped, AUTOMATIC, detail)).await;
            }
            Err(error) => {
                tracing::warn!(id, %error, "the webhook failed, and will be tried again");
                let doubled =
                    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(delivery.attempts - 1));
                outcome.put(
                    &outbox.key(&delivery, doubled.min(LONGEST_PAUSE)),
                    &delivery,
                )?;
            }
        }
        outcome.commit().await.map(drop)
    }
}
