//! Passes of the suite on demand, and evidence reports. Both can take many minutes.

use bytes::Bytes;

use super::connection::Client;
use crate::{
    error::{Context, Result},
    wire::{EvidenceQuery, NodeVerdict, Verification},
};

impl Client {
    /// Runs the suite on nodes now, and returns a verdict for each, also for those that gave none.
    pub async fn verify_nodes(&self, asked: &Verification) -> Result<Vec<NodeVerdict>> {
        let response = self.send(self.post(&["verify"]).json(asked)).await?;
        (response.json().await).context("cannot read the nodes' verdicts")
    }

    /// A signed report, whose signature covers these exact bytes. `stockade-evidence` reads it.
    pub async fn evidence(&self, query: &EvidenceQuery) -> Result<Bytes> {
        let response = self.send(self.get(&["evidence"]).query(query)).await?;
        response.bytes().await.context("the report is incomplete")
    }
}
