//! What the store holds of a run, and the documents that list it where there are no tables.

use serde::{Deserialize, Serialize};
use stockade_policy::team_in_name;
use stockade_protocol::{Blob, run::RunId};

use crate::{error::Result, wire::Run};

pub(crate) const RUN: &str = "run";
/// The runs without a result, by owner.
pub(crate) const ACTIVE: &str = "active";
/// All runs, by whoever showed credentials for them.
pub(crate) const OWNED: &str = "owned";
/// All runs by the team of their task, and those without a result with their memory.
pub(crate) const OF_TEAM: &str = "team-run";
pub(crate) const ACTIVE_OF_TEAM: &str = "team-active";

#[derive(Deserialize, Serialize)]
pub(crate) struct RunRecord {
    pub(crate) run: Run,
    pub(crate) revision: u64,
    pub(crate) idempotency: Option<Idempotency>,
    /// What it counts against its team's quota.
    #[serde(default)]
    pub(crate) memory_bytes: u64,
}

/// A caller's key for a request, both as digests. The key names a document in every layout.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Idempotency {
    pub(crate) key: String,
    pub(crate) request: String,
}

impl RunRecord {
    pub(crate) fn key(id: RunId) -> String {
        format!("{RUN}/{id}")
    }

    /// The record, and its entry in each list that it belongs in.
    pub(crate) fn documents(&self) -> Result<Vec<(String, String)>> {
        let Self { run, .. } = self;
        let mut documents = vec![(Self::key(run.id), serde_json::to_string(self)?)];
        for key in self.lasting_entries() {
            documents.push((key, serde_json::to_string(&run.id)?));
        }
        if run.result.is_none() {
            let key = self.entry(ACTIVE, run.caller.owner());
            documents.push((key, serde_json::to_string(run)?));
            if let Some(key) = self.team_entry(ACTIVE_OF_TEAM) {
                documents.push((key, serde_json::to_string(&(run.id, self.memory_bytes))?));
            }
        }
        Ok(documents)
    }

    /// The keys that list it for as long as it is kept.
    pub(crate) fn lasting_entries(&self) -> impl Iterator<Item = String> {
        let owned = self.entry(OWNED, self.run.caller.owner());
        [owned].into_iter().chain(self.team_entry(OF_TEAM))
    }

    /// The keys that may list it until it has a result.
    pub(crate) fn active_entries(&self) -> impl Iterator<Item = String> {
        let caller = &self.run.caller;
        // Version 0.1.0 files a delegated run under its user's name.
        let by_user = caller
            .via
            .as_ref()
            .map(|_| self.entry(ACTIVE, &caller.name));
        let others = self.team_entry(ACTIVE_OF_TEAM).into_iter().chain(by_user);
        others.chain([self.entry(ACTIVE, caller.owner())])
    }

    fn team_entry(&self, kind: &str) -> Option<String> {
        Some(self.entry(kind, team_in_name(&self.run.task)?))
    }

    fn entry(&self, kind: &str, name: &str) -> String {
        format!("{}/{}", list_of(kind, name), self.run.id)
    }
}

/// The key of one owner's or team's list of this kind.
pub(crate) fn list_of(kind: &str, name: &str) -> String {
    format!("{kind}/{}", key_part(name))
}

/// Stands for any text in a key: of one length, and without a `/`.
pub(crate) fn key_part(text: &str) -> String {
    Blob::sha256(text.as_bytes()).hex()
}
