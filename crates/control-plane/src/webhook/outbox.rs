//! The events that wait in the store to be sent.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::run::RunId;

use crate::{
    error::Result,
    store::{Range, Transaction},
};

/// One queue of events, each stored as `QUEUE/DUE/ID`.
#[derive(Clone, Copy)]
pub(super) struct Outbox(&'static str);

/// An event that has not been taken.
#[derive(Deserialize, Serialize)]
pub(super) struct Delivery {
    pub(super) id: RunId,
    pub(super) body: String,
    pub(super) attempts: u32,
}

impl Outbox {
    pub(super) const MAIN: Self = Self("webhook");
    /// Any task can cause findings at will. They must not hold up the news of an escape.
    pub(super) const FINDINGS: Self = Self("webhook-finding");

    pub(super) fn add(
        self,
        transaction: &mut Transaction<'_>,
        kind: &str,
        data: &impl Serialize,
    ) -> Result<()> {
        let event = serde_json::json!({"type": kind, "timestamp": Timestamp::now(), "data": data});
        let delivery = Delivery {
            id: RunId::generate(),
            body: event.to_string(),
            attempts: 0,
        };
        transaction.put(&self.key(&delivery, Duration::ZERO), &delivery)
    }

    pub(super) fn due(self) -> Range {
        Range::of(self.0).before(Some(ordinal(Duration::ZERO)))
    }

    pub(super) fn key(self, delivery: &Delivery, due_in: Duration) -> String {
        format!("{}/{}/{}", self.0, ordinal(due_in), delivery.id)
    }
}

/// A time from now, as text that sorts in order.
fn ordinal(from_now: Duration) -> String {
    format!("{:020}", (Timestamp::now() + from_now).as_microsecond())
}
