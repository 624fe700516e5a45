//! Has a node save an open sandbox, and records the snapshot.

use jiff::Timestamp;
use stockade_protocol::{
    Code, Problem,
    link::{Call, Feature},
    quic::Channel,
    run::{RunResult, Status},
    snapshot::{Errand, NewSnapshot, Record, Saved, Snapshot, Terms, Vault},
};

use super::{
    records::{Leftover, Stored},
    service::Snapshots,
};
use crate::{
    audit::Action,
    error::{Error, Result},
    fleet::Link,
    secrets::KeySource,
    wire::Run,
};

impl Snapshots {
    /// The result of the operation `snapshot` in `run`'s sandbox. It is given up at `abandoned`.
    pub(crate) async fn save(
        &self,
        run: &Run,
        link: &Link,
        wish: NewSnapshot,
        abandoned: impl Future<Output = ()>,
    ) -> RunResult {
        let saving = async {
            if !link.facts.has(Feature::Snapshots) {
                let message = format!("{} cannot take snapshots", run.node);
                return Err(Error::unavailable(message).hint("upgrade the node"));
            }
            let kept = self.records.list(Some(run.caller.owner())).await?;
            let sizes = Vec::from_iter(kept.iter().map(|snapshot| snapshot.bytes));
            match self.settings.quota.terms(wish, &sizes) {
                Ok(terms) => self.save_on(terms, run, link, abandoned).await,
                Err(problem) => Ok(refusal(run, problem)),
            }
        };
        saving
            .await
            .unwrap_or_else(|error| refusal(run, error.into()))
    }

    async fn save_on(
        &self,
        terms: Terms,
        run: &Run,
        link: &Link,
        abandoned: impl Future<Output = ()>,
    ) -> Result<RunResult> {
        let (vault, source) = self.new_vault().await?.unzip();
        let repository = vault.as_ref().map(|vault| vault.repository.name.clone());
        let exchange = async {
            let errand = Errand::Save {
                sandbox: run.id,
                terms,
                vault,
            };
            let call = Call::Snapshot(Box::new(errand));
            let mut channel = Channel::open(&link.connection, call).await?;
            Ok(channel.reader.expect::<Saved>().await?)
        };
        let answer = tokio::select! {
            answer = exchange => answer,
            () = abandoned => Err(Error::unavailable("the caller has left")),
        };
        let (result, record) = match answer {
            Ok(Saved { result, record }) => (result, record),
            Err(error) => {
                // The node may have finished.
                let leftover = Leftover {
                    id: terms.id,
                    node: run.node.clone(),
                    copy: None,
                    expires: terms.expiry(Timestamp::now()),
                };
                return self.records.put_leftover(&leftover).await.and(Err(error));
            }
        };
        let Some(record) = record else {
            return Ok(RunResult {
                snapshot: None,
                ..result
            });
        };
        let vault = repository.zip(source).filter(|_| record.copy.is_some());
        let stored = Stored {
            record: as_ordered(record, terms, run, vault.is_some()),
            vault,
        };
        self.keep(stored, run, result).await
    }

    async fn keep(&self, stored: Stored, run: &Run, result: RunResult) -> Result<RunResult> {
        if let Some(problem) = self.records.insert(&stored, &self.settings.quota).await? {
            self.records.put_leftover(&stored.into()).await?;
            return Ok(refusal(run, problem));
        }
        let about = stored.record.about;
        let detail = format!(
            "{} of sandbox {}: {} bytes on {}, until {}",
            about.id, run.id, about.bytes, run.node, about.expires
        );
        let of = Some((run.id, run.task.as_str()));
        self.audit
            .record_in_run(of, Action::SnapshotSaved, &run.caller.name, &detail)
            .await;
        Ok(RunResult {
            snapshot: Some(about.into()),
            ..result
        })
    }

    /// Where a new snapshot's copy goes, if there is a registry, and the way to its key.
    async fn new_vault(&self) -> Result<Option<(Vault, KeySource)>> {
        let Some(name) = &self.settings.registry else {
            return Ok(None);
        };
        let repository = self.repository(name.as_str()).await?;
        let (key, source) = self.secrets.new_key().await?;
        Ok(Some((Vault { repository, key }, source)))
    }
}

/// A node's word does not decide whose a snapshot is, or how long it lasts.
fn as_ordered(record: Record, terms: Terms, run: &Run, in_registry: bool) -> Record {
    let created = Timestamp::now();
    let about = Snapshot {
        id: terms.id,
        caller: run.caller.clone(),
        task: run.task.clone(),
        sandbox: run.id,
        node: run.node.clone(),
        image: record.image_text(),
        bytes: record.about.bytes,
        in_registry,
        created,
        expires: terms.expiry(created),
    };
    Record { about, ..record }
}

fn refusal(run: &Run, problem: Problem) -> RunResult {
    let status = match problem.code {
        Code::Invalid | Code::Limit => Status::Invalid,
        _ => Status::Error,
    };
    RunResult::new(run.id, &run.task, &run.node, 0, status).because(problem)
}
