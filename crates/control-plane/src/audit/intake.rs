//! Takes a node's events into the log.

use std::{convert::Infallible, time::Duration};

use quinn::Connection;
use stockade_protocol::{
    audit::{Batch, Event, Kind, Spooled, Stored},
    link::Call,
    quic::Channel,
};

use super::{
    append::{Entry, SOURCE},
    keys::ordinal,
    log::Log,
};
use crate::error::{Error, Result};

const PAUSE: Duration = Duration::from_secs(1);
/// More than a node ever sends at once.
const MAX_BATCH: usize = 1024;

/// Asks for a node's events for as long as it is connected. What fails here stays in its spool.
pub(crate) async fn collect(log: &Log, node: &str, connection: &Connection) -> Infallible {
    loop {
        let Err(error) = receive(log, node, connection).await;
        if connection.close_reason().is_none() {
            tracing::warn!(node, %error, "a node's audit events were not stored");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn receive(log: &Log, node: &str, connection: &Connection) -> Result<Infallible> {
    let mut channel = Channel::open(connection, Call::Audit).await?;
    loop {
        log.take(node, channel.reader.expect().await?).await?;
        channel.send(Stored).await?;
    }
}

impl Log {
    /// A node speaks for itself only, and never for an administrator.
    pub(super) async fn take(&self, node: &str, Batch(batch): Batch) -> Result<()> {
        let oversteps = |spooled: &Spooled| spooled.event.what.kind() == Kind::Admin;
        if batch.len() > MAX_BATCH || batch.iter().any(oversteps) {
            return Err(Error::invalid(
                "the batch is too long, or claims an administrative action",
            ));
        }
        let entry = |Spooled {
                         boot,
                         number,
                         event,
                     }| Entry {
            origin: Some((format!("{SOURCE}/{node}/{}", ordinal(boot)), number)),
            event: Event {
                node: Some(node.to_owned()),
                source: None,
                ..event
            },
        };
        self.submit(batch.into_iter().map(entry).collect()).await
    }
}
