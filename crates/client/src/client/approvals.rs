//! The client's calls about approvals.

use stockade_protocol::run::RunId;

use super::connection::Client;
use crate::{
    error::Result,
    wire::{Agreement, Approval, ApprovalQuery, Objection, Page},
};

impl Client {
    /// The requests for approval that the caller may see, newest first and without their content.
    pub async fn approvals(&self, query: &ApprovalQuery, page: &Page) -> Result<Vec<Approval>> {
        self.json(self.get(&["approvals"]).query(query).query(page))
            .await
    }

    /// One request, whole.
    pub async fn approval(&self, id: RunId) -> Result<Approval> {
        self.json(self.get(&["approvals", &id.to_string()])).await
    }

    /// Agrees to a request.
    pub async fn approve(&self, id: RunId, agreement: &Agreement) -> Result<Approval> {
        let request = self.post(&["approvals", &id.to_string(), "approve"]);
        self.json(request.json(agreement)).await
    }

    /// Refuses a request, or takes back an agreement that was for a time.
    pub async fn deny(&self, id: RunId, objection: &Objection) -> Result<Approval> {
        let request = self.post(&["approvals", &id.to_string(), "deny"]);
        self.json(request.json(objection)).await
    }
}
