//! What an evidence report needs of the log: its extent, its records in bulk, and its key.

use std::sync::Arc;

use jiff::Timestamp;
use stockade_protocol::audit::chain::{CheckpointKey, Record, Succession};

use super::{
    keys::{START, damaged},
    log::Log,
};
use crate::{
    error::Result,
    wire::{AuditQuery, Order},
};

impl Log {
    /// The time before which retention has removed records, if it has removed any.
    pub(crate) async fn retained_from(&self) -> Result<Option<Timestamp>> {
        let oldest = AuditQuery {
            order: Some(Order::Oldest),
            limit: Some(1),
            ..AuditQuery::default()
        };
        let first = self.query(&oldest).await?.records.pop();
        let has_expired = self.checkpoint(START).await?.at.seq > 0;
        Ok(has_expired.then(|| first.map_or_else(Timestamp::now, |first| first.logged)))
    }

    /// Gives `take` the records that match, oldest first, a page at a time.
    pub(crate) async fn for_each_page(
        &self,
        mut query: AuditQuery,
        mut take: impl FnMut(Vec<Record>) -> Result<()>,
    ) -> Result<()> {
        (query.order, query.limit) = (Some(Order::Oldest), Some(u32::MAX));
        loop {
            let page = self.query(&query).await?;
            take(page.records)?;
            query.after = page.next;
            if query.after.is_none() {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }

    /// The key in force, with the rotations that lead to it.
    pub(crate) async fn key_and_rotations(&self) -> Result<(Arc<CheckpointKey>, Vec<Succession>)> {
        // Only a rotation at this very moment makes the two differ.
        for _ in 0..3 {
            self.signer().follow().await?;
            let (key, rotations) = (self.signer().current(), self.signer().successions().await?);
            if (rotations.last()).is_none_or(|last| last.successor == key.public()) {
                return Ok((key, rotations));
            }
        }
        Err(damaged())
    }
}
