//! A policy folder as it is stored, and its validation.

use std::sync::Arc;

use bytes::Bytes;
use stockade_policy::{Command, Mistakes, PolicyFolder, PolicySet, Proposal, TestReport};
use stockade_protocol::Blob;

use crate::{
    error::{Error, Result},
    store::{Store, Transaction},
};

/// A policy folder in the form that is stored and signed.
pub(crate) struct Content {
    pub(crate) digest: Blob,
    text: String,
}

impl Content {
    pub(crate) fn of(folder: &PolicyFolder) -> Result<Self> {
        let text = serde_json::to_string(folder)?;
        let digest = Blob::sha256(text.as_bytes());
        Ok(Self { digest, text })
    }

    pub(crate) async fn load(store: &Store, hex_digest: &str) -> Result<Self> {
        let text = store
            .get_text(&format!("content/{hex_digest}"))
            .await?
            .unwrap_or_default();
        let digest = Blob::sha256(text.as_bytes());
        if digest.hex() != hex_digest {
            let message = format!("the stored policy folder {hex_digest} is missing or damaged");
            return Err(Error::unavailable(message).hint("restore the store from a backup"));
        }
        Ok(Self { digest, text })
    }

    pub(crate) fn save(&self, transaction: &mut Transaction<'_>) {
        transaction.put_text(&format!("content/{}", self.digest.hex()), self.text.clone());
    }

    pub(crate) fn folder(&self) -> Result<PolicyFolder> {
        Ok(serde_json::from_str(&self.text)?)
    }

    pub(crate) async fn compile(&self) -> Result<Arc<PolicySet>> {
        let folder = self.folder()?;
        tokio::task::spawn_blocking(move || compile(&folder).map(Arc::new)).await?
    }

    /// Validates the folder that a server starts with, and runs its tests. An earlier version may
    /// have accepted it, so an unsafe command costs only its own task.
    pub(crate) async fn vet(&self) -> Result<Arc<PolicySet>> {
        let folder = self.folder()?;
        let vet = move || {
            let policies = compile(&folder)?;
            passed(policies.test_at_any_time(&folder))?;
            Ok(Arc::new(policies))
        };
        tokio::task::spawn_blocking(vet).await?
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.text.into()
    }
}

fn compile(folder: &PolicyFolder) -> Result<PolicySet> {
    let policies = PolicySet::compile_stored(folder).map_err(rejected)?;
    for task in policies.tasks() {
        if let Some(reason) = task.command.as_ref().and_then(Command::refusal) {
            tracing::warn!(task = task.name, %reason, "every run of this task is refused");
        }
    }
    Ok(policies)
}

/// Validates what is being pushed, runs its tests and proves its invariants.
pub(crate) async fn vet_proposal(proposal: Proposal) -> Result<(Proposal, Arc<PolicySet>)> {
    let vet = move || {
        let policies = proposal.compile().map_err(rejected)?;
        passed(proposal.test(&policies))?;
        Ok((proposal, Arc::new(policies)))
    };
    tokio::task::spawn_blocking(vet).await?
}

fn passed(outcome: std::result::Result<TestReport, Mistakes>) -> Result<()> {
    let report = outcome.and_then(TestReport::into_result);
    report.map(drop).map_err(rejected)
}

pub(crate) fn rejected(mistakes: Mistakes) -> Error {
    Error {
        mistakes: mistakes.list(),
        ..Error::invalid(&mistakes)
            .hint("`stockade policy check` and `test` show each mistake in place")
    }
}
