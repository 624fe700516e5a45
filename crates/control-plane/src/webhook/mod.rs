//! Sends events to the operator's URL: signed, and again until they are taken.
//!
//! An event is stored as `webhook/DUE/ID` by the transaction that causes it, so no crash loses one. Any
//! replica may send it. A receiver can get it twice, and knows it by its `webhook-id`.

mod endpoint;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::run::RunId;

use self::endpoint::{Endpoint, TIMEOUT};
use crate::{
    audit::{Action, Log},
    config::WebhookSettings,
    error::Result,
    names::AUTOMATIC,
    store::{Range, Store, Transaction},
};

const OUTBOX: &str = "webhook";
/// The events that one replica sends at a time.
const BATCH: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// With those pauses, about five hours.
const MOST_ATTEMPTS: u32 = 68;

/// The fleet's webhook. Without a URL it does nothing.
pub(crate) struct Webhook {
    store: Arc<Store>,
    audit: Arc<Log>,
    endpoint: Option<Endpoint>,
}

/// An event that has not been taken. Its key starts with the time at which it is due.
#[derive(Deserialize, Serialize)]
struct Delivery {
    id: RunId,
    body: String,
    attempts: u32,
}

impl Webhook {
    pub(crate) fn new(
        store: Arc<Store>,
        audit: Arc<Log>,
        settings: Option<&WebhookSettings>,
    ) -> Result<Self> {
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
        let event = serde_json::json!({"type": kind, "timestamp": Timestamp::now(), "data": data});
        let delivery = Delivery {
            id: RunId::generate(),
            body: event.to_string(),
            attempts: 0,
        };
        transaction.put(&delivery.key(Duration::ZERO), &delivery)
    }

    /// Sends some of the events that are due.
    pub(crate) async fn send_due(&self) -> Result<()> {
        let Some(endpoint) = &self.endpoint else {
            return Ok(());
        };
        let due = Range::of(OUTBOX).before(Some(ordinal(Duration::ZERO)));
        let due = self.store.scan_text(&due.first(BATCH)).await?;
        let attempts = due.iter().map(|(key, _)| self.attempt(endpoint, key));
        join_all(attempts).await.into_iter().collect()
    }

    async fn attempt(&self, endpoint: &Endpoint, key: &str) -> Result<()> {
        // Putting it off keeps other replicas away, and brings it back if this one dies.
        let mut claim = self.store.begin().lazily();
        let Some(mut delivery) = claim.get::<Delivery>(key).await? else {
            return Ok(());
        };
        delivery.attempts += 1;
        let claimed = delivery.key(2 * TIMEOUT);
        claim.delete(key);
        claim.put(&claimed, &delivery)?;
        if !claim.commit().await? {
            return Ok(());
        }
        let id = format!("msg_{}", delivery.id);
        let mut outcome = self.store.begin().lazily();
        outcome.delete(&claimed);
        match endpoint.post(&id, &delivery.body).await {
            Ok(()) => {}
            Err(error) if delivery.attempts >= MOST_ATTEMPTS => {
                let detail = format!("{id} after {MOST_ATTEMPTS} attempts: {error}");
                (self.audit.record(Action::WebhookDropped, AUTOMATIC, detail)).await;
            }
            Err(error) => {
                tracing::warn!(id, %error, "the webhook failed, and will be tried again");
                let doubled =
                    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(delivery.attempts - 1));
                outcome.put(&delivery.key(doubled.min(LONGEST_PAUSE)), &delivery)?;
            }
        }
        outcome.commit().await.map(drop)
    }
}

impl Delivery {
    fn key(&self, due_in: Duration) -> String {
        format!("{OUTBOX}/{}/{}", ordinal(due_in), self.id)
    }
}

/// A time from now, as text that sorts in order.
fn ordinal(from_now: Duration) -> String {
    format!("{:020}", (Timestamp::now() + from_now).as_microsecond())
}
