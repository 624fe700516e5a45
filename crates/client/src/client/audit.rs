//! Reading the audit log.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use stockade_protocol::audit::chain::Checkpoint;
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;

use super::connection::Client;
use crate::{
    error::Result,
    wire::{AuditPage, AuditQuery, Order},
};

impl Client {
    /// One page of the log. `query` then asks for the next: see [`AuditPage::next`].
    pub async fn audit(&self, query: &mut AuditQuery) -> Result<AuditPage> {
        let page: AuditPage = self.json(self.get(&["audit"]).query(query)).await?;
        match query.order.unwrap_or_default() {
            Order::Newest => query.before = page.next.or(Some(0)),
            Order::Oldest => query.after = page.next.or(query.after.max(Some(page.end))),
        }
        Ok(page)
    }

    /// The signed end of the log.
    pub async fn audit_checkpoint(&self) -> Result<Checkpoint> {
        self.json(self.get(&["audit", "checkpoint"])).await
    }

    /// The whole log with its checkpoints, as JSON Lines.
    pub async fn export_audit(&self) -> Result<impl AsyncBufRead + Unpin + use<>> {
        let request = self.get(&["audit", "export"]);
        let response = self.send(request.query(&[("successions", true)])).await?;
        let body: std::pin::Pin<Box<dyn Stream<Item = std::io::Result<Bytes>> + Send>> =
            Box::pin(response.bytes_stream().map_err(std::io::Error::other));
        Ok(StreamReader::new(body))
    }
}
