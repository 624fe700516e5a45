//! Finds the snapshot from which a run starts.

use stockade_protocol::{
    Problem,
    link::Assignment,
    snapshot::{self, Origin, Record, Vault},
};

use super::{records::Stored, service::Snapshots};
use crate::{audit::Rejected, error::Result};

impl Snapshots {
    /// Adds the snapshot that a request names to its assignment, or says why it cannot be had.
    pub(crate) async fn attach(&self, assignment: &mut Assignment) -> Result<Option<Problem>> {
        let id = match assignment.request.from.as_deref().map(snapshot::parse_id) {
            None => return Ok(None),
            Some(Err(problem)) => return Ok(Some(problem)),
            Some(Ok(id)) => id,
        };
        let Some(Stored { record, vault }) = self.records.find(id).await? else {
            return Ok(Some(snapshot::unknown(id)));
        };
        let requester = &assignment.requester;
        if !record.belongs_to(requester) && !self.is_shared(&record, assignment).await? {
            let reason = format!("snapshot {id} is another caller's");
            self.audit
                .record_refusal(Rejected::Caller, &requester.name, reason)
                .await;
            return Ok(Some(snapshot::unknown(id)));
        }
        let vault = match vault {
            None => None,
            Some((repository, source)) => Some(Vault {
                repository: self.repository(&repository).await?,
                key: self.secrets.key_from(&source).await?,
            }),
        };
        assignment.origin = Some(Origin::new(record, vault, &mut assignment.request));
        Ok(None)
    }

    /// Whether some node's policy lets this caller restore it. If none does, the caller must not
    /// learn that it exists. The node that gets the run still decides for itself.
    async fn is_shared(&self, record: &Record, assignment: &Assignment) -> Result<bool> {
        let (state, nodes) = (self.state.refresh().await?, self.fleet.members().await?);
        let (task, caller) = (&assignment.request.task, assignment.requester.caller());
        Ok(nodes.iter().any(|node| {
            let policies = state.target(&node.name).policies.as_ref();
            let decider = policies.and_then(|set| set.decider(task.as_deref(), &caller, node).ok());
            decider.is_some_and(|decider| record.may_restore(&decider).is_ok())
        }))
    }
}
