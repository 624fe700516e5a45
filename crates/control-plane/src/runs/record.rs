//! What the store holds of a run.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use stockade_policy::team_in_name;
use stockade_protocol::{
    Blob, Code,
    link::Requester,
    run::{RunId, RunRequest, RunResult, Status},
};

use crate::{
    error::{Error, Result},
    names::check_name,
    store::{Range, Store, Transaction},
    wire::{Page, Run},
};

const RUN: &str = "run";
/// The runs without a result, by owner.
const ACTIVE: &str = "active";
/// All runs, by whoever showed credentials for them.
const OWNED: &str = "owned";
/// All runs by the team of their task, and those without a result with their memory.
const OF_TEAM: &str = "team-run";
const ACTIVE_OF_TEAM: &str = "team-active";
/// Counts a team's starts, so that two replicas cannot both take the last of its quota.
const TEAM_STARTS: &str = "team-starts";

/// The most runs that one step of pruning reads, and removes.
const PRUNE_PAGE: usize = 100;

#[derive(Deserialize, Serialize)]
pub(super) struct Record {
    pub(super) run: Run,
    revision: u64,
    idempotency: Option<Idempotency>,
    /// What it counts against its team's quota.
    #[serde(default)]
    pub(super) memory_bytes: u64,
}

/// A caller's key for a request, both as digests.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Idempotency {
    key: String,
    request: String,
}

impl Idempotency {
    pub(super) fn new(requester: &Requester, key: &str, request: &RunRequest) -> Result<Self> {
        check_name("an Idempotency-Key", key)?;
        Ok(Self {
            key: format!(
                "idempotency/{}",
                key_part(&format!("{}\n{key}", requester.owner()))
            ),
            request: key_part(&serde_json::to_string(request)?),
        })
    }
}

impl Record {
    pub(super) fn new(run: Run, revision: u64, idempotency: Option<Idempotency>) -> Self {
        Self {
            run,
            revision,
            idempotency,
            memory_bytes: 0,
        }
    }

    /// The result of a run whose node may or may not have finished it.
    pub(super) fn lost(&self) -> RunResult {
        let Run { id, task, node, .. } = &self.run;
        let problem = Code::Lost
            .problem(format_args!(
                "contact with {node} was lost, and the task may have run"
            ))
            .hint(format_args!(
                "if the node comes back, `stockade runs show {id}` has the result"
            ));
        RunResult::new(*id, task, node, self.revision, Status::Lost).because(problem)
    }

    fn delete_in(&self, transaction: &mut Transaction<'_>) {
        let key = self
            .idempotency
            .as_ref()
            .map(|idempotency| idempotency.key.clone());
        self.deactivate_in(transaction);
        for key in [run_key(self.run.id), self.owned_key()]
            .into_iter()
            .chain(key)
            .chain(self.team_key(OF_TEAM))
        {
            transaction.delete(&key);
        }
    }

    fn activate_in(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        if let Some(key) = self.team_key(ACTIVE_OF_TEAM) {
            transaction.put(&key, &(self.run.id, self.memory_bytes))?;
        }
        transaction.put(&self.active_key(), &self.run)
    }

    fn deactivate_in(&self, transaction: &mut Transaction<'_>) {
        transaction.delete(&self.active_key());
        if let Some(key) = self.team_key(ACTIVE_OF_TEAM) {
            transaction.delete(&key);
        }
        // Version 0.1.0 files a delegated run under its user's name.
        if self.run.caller.via.is_some() {
            let user = key_part(&self.run.caller.name);
            transaction.delete(&format!("{ACTIVE}/{user}/{}", self.run.id));
        }
    }

    fn team_key(&self, kind: &str) -> Option<String> {
        let team = team_in_name(&self.run.task)?;
        Some(format!("{}/{}", of_team(kind, team), self.run.id))
    }

    fn owned_key(&self) -> String {
        format!("{}/{}", owned_by(self.run.caller.owner()), self.run.id)
    }

    fn active_key(&self) -> String {
        format!("{}/{}", active_for(&self.run.caller), self.run.id)
    }
}

/// Stands for any text in a key: of one length, and without a `/`.
fn key_part(text: &str) -> String {
    Blob::sha256(text.as_bytes()).hex()
}

fn run_key(id: RunId) -> String {
    format!("{RUN}/{id}")
}

fn owned_by(owner: &str) -> String {
    format!("{OWNED}/{}", key_part(owner))
}

fn of_team(kind: &str, team: &str) -> String {
    format!("{kind}/{}", key_part(team))
}

fn active_for(caller: &Requester) -> String {
    format!("{ACTIVE}/{}", key_part(caller.owner()))
}

/// The runs' records in the store.
#[derive(Clone)]
pub(crate) struct Records {
    store: Arc<Store>,
}

impl Records {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    /// The run that was started with this key, if any.
    pub(super) async fn first_run(&self, idempotency: &Idempotency) -> Result<Option<RunId>> {
        match self.store.get::<(RunId, String)>(&idempotency.key).await? {
            Some((_, request)) if request != idempotency.request => Err(Error::invalid(
                "this Idempotency-Key was used with a different request",
            )),
            first => Ok(first.map(|(id, _)| id)),
        }
    }

    /// False if another run has just taken the idempotency key. A key is on disk before its run
    /// starts, so not even a crash lets the run happen twice.
    pub(super) async fn insert(&self, record: &Record) -> Result<bool> {
        self.insert_with(self.store.begin(), record).await
    }

    /// The same, if `admit` accepts the memory of each run that `team` has under way. It is also
    /// false if another replica has just started one.
    pub(super) async fn insert_if(
        &self,
        record: &Record,
        team: &str,
        admit: impl Fn(&[u64]) -> Result<()>,
    ) -> Result<bool> {
        let (mut transaction, starts) = (self.store.begin(), of_team(TEAM_STARTS, team));
        let count: u64 = transaction.get(&starts).await?.unwrap_or(0);
        transaction.put(&starts, &(count + 1))?;
        let range = Range::of(&of_team(ACTIVE_OF_TEAM, team));
        let active: Vec<(RunId, u64)> = self.store.list(&range).await?;
        if admit(&Vec::from_iter(active.iter().map(|(_, memory)| *memory))).is_err() {
            // A replica of version 0.1.0 stores a result without removing the run from this list.
            let mut held = Vec::new();
            for (id, memory) in active {
                let run = self.find(id).await?;
                held.extend(run.filter(|run| run.result.is_none()).map(|_| memory));
            }
            admit(&held)?;
        }
        self.insert_with(transaction, record).await
    }

    async fn insert_with(&self, mut transaction: Transaction<'_>, record: &Record) -> Result<bool> {
        match &record.idempotency {
            Some(Idempotency { key, request }) => {
                if transaction.get::<(RunId, String)>(key).await?.is_some() {
                    return Ok(false);
                }
                transaction.put(key, &(record.run.id, request))?;
            }
            None => transaction = transaction.lazily(),
        }
        transaction.put(&run_key(record.run.id), record)?;
        transaction.put(&record.owned_key(), &record.run.id)?;
        if let Some(key) = record.team_key(OF_TEAM) {
            transaction.put(&key, &record.run.id)?;
        }
        if record.run.result.is_none() {
            record.activate_in(&mut transaction)?;
        }
        transaction.commit().await
    }

    pub(super) async fn remove(&self, record: &Record) -> Result<()> {
        let mut transaction = self.store.begin().lazily();
        record.delete_in(&mut transaction);
        transaction.commit().await.map(drop)
    }

    pub(super) async fn get(&self, id: RunId) -> Result<Option<Record>> {
        self.store.get(&run_key(id)).await
    }

    /// The runs that have no result.
    pub(super) async fn active(&self) -> Result<Vec<Run>> {
        self.store.list(&Range::of(ACTIVE)).await
    }

    /// The open sandboxes of one owner, or of all, oldest first.
    pub(crate) async fn sandboxes(&self, owner: Option<&str>) -> Result<Vec<Run>> {
        let kind = owner.map_or(ACTIVE.into(), |owner| {
            format!("{ACTIVE}/{}", key_part(owner))
        });
        let mut runs = self.store.list::<Run>(&Range::of(&kind)).await?;
        runs.retain(|run| run.open);
        runs.sort_by_key(|run| run.id);
        Ok(runs)
    }

    /// How many of those belong to this caller's owner.
    pub(super) async fn count_active(&self, caller: &Requester) -> Result<usize> {
        let range = Range::of(&active_for(caller));
        Ok(self.store.list::<IgnoredAny>(&range).await?.len())
    }

    /// Stores the result of one of `node`'s runs. Only `lost` is ever replaced, by what really happened.
    pub(crate) async fn finish(&self, node: &str, result: &RunResult) -> Result<()> {
        let brief = result.abridged();
        loop {
            let mut transaction = self.store.begin().lazily();
            let record = transaction.get::<Record>(&run_key(result.id)).await?;
            let open = |run: &Run| {
                run.result
                    .as_ref()
                    .is_none_or(|known| known.status == Status::Lost)
            };
            let Some(mut record) = record.filter(|record| record.run.node == node) else {
                return Ok(());
            };
            if open(&record.run) {
                record.run.result = Some(brief.clone());
                transaction.put(&run_key(result.id), &record)?;
            } else if record.run.caller.via.is_none() {
                return Ok(());
            }
            // A replica of version 0.1.0 may have stored a delegated run's result, and left it active.
            record.deactivate_in(&mut transaction);
            if transaction.commit().await? {
                return Ok(());
            }
        }
    }

    pub(crate) async fn find(&self, id: RunId) -> Result<Option<Run>> {
        Ok(self.get(id).await?.map(|record| record.run))
    }

    /// The newest runs of one owner together with those of some teams, or of all.
    pub(crate) async fn list(
        &self,
        whose: Option<(&str, &[String])>,
        page: &Page,
    ) -> Result<Vec<Run>> {
        let range = |kind: &str| {
            Range::of(kind)
                .before(page.before.as_ref())
                .last(page.size())
        };
        let Some((owner, teams)) = whose else {
            let records = self.store.list::<Record>(&range(RUN)).await?;
            return Ok(records.into_iter().map(|record| record.run).collect());
        };
        let mut ids = BTreeSet::<RunId>::new();
        let mut kinds = vec![owned_by(owner)];
        kinds.extend(teams.iter().map(|team| of_team(OF_TEAM, team)));
        for kind in kinds {
            ids.extend(self.store.list::<RunId>(&range(&kind)).await?);
        }
        let mut runs = Vec::new();
        for id in ids.into_iter().rev().take(page.size()) {
            runs.extend(self.find(id).await?);
        }
        Ok(runs)
    }

    /// Takes back the result `lost` of one of `node`'s runs.
    pub(super) async fn recover(&self, node: &str, id: RunId) -> Result<Option<Run>> {
        loop {
            let mut transaction = self.store.begin().lazily();
            let record = transaction.get::<Record>(&run_key(id)).await?;
            let Some(mut record) = record.filter(|record| record.run.node == node) else {
                return Ok(None);
            };
            match record.run.result.take().map(|result| result.status) {
                Some(Status::Lost) => {}
                Some(_) => return Ok(None),
                None => return Ok(Some(record.run)),
            }
            transaction.put(&run_key(id), &record)?;
            record.activate_in(&mut transaction)?;
            if transaction.commit().await? {
                return Ok(Some(record.run));
            }
        }
    }

    /// Removes some finished runs from before `cutoff`, and says whether there were any.
    pub(crate) async fn prune(&self, cutoff: Timestamp) -> Result<bool> {
        let mut range = Range::of(RUN);
        // Old runs that are still going must not hide the finished ones behind them.
        let old = loop {
            let mut page = self.store.list::<Record>(&range.first(PRUNE_PAGE)).await?;
            page.retain(|record| record.run.started < cutoff);
            let last = page.get(PRUNE_PAGE - 1).map(|record| record.run.id);
            page.retain(|record| record.run.result.is_some());
            match last {
                Some(id) if page.is_empty() => range = Range::of(RUN).from(id),
                _ => break page,
            }
        };
        let mut transaction = self.store.begin().lazily();
        old.iter()
            .for_each(|record| record.delete_in(&mut transaction));
        transaction.commit().await?;
        Ok(!old.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, time::Duration};

    use super::*;
    use crate::store::Location;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn open(data: &Path) -> Records {
        let store = Store::open(&Location::Folder(data.to_owned())).await;
        Records::new(Arc::new(store.unwrap()))
    }

    /// Stores a run of ann's, under an idempotency key of its own.
    async fn start(records: &Records, started: Timestamp) -> (RunId, Idempotency) {
        let run = Run {
            id: RunId::generate(),
            caller: Requester {
                name: "ann".into(),
                groups: Vec::new(),
                via: None,
            },
            task: "shell".into(),
            node: "a".into(),
            started,
            open: false,
            result: None,
        };
        let id = run.id;
        let key = Idempotency::new(&run.caller, &id.to_string(), &RunRequest::default()).unwrap();
        let record = Record::new(run, 1, Some(key.clone()));
        assert!(records.insert(&record).await.unwrap());
        (id, key)
    }

    #[tokio::test]
    async fn pruning_forgets_only_old_finished_runs_and_frees_their_keys() {
        let data = tempfile::tempdir().unwrap();

        let (records, cutoff) = (open(data.path()).await, Timestamp::now());
        let unfinished = start(&records, cutoff - HOUR).await;
        let old = start(&records, cutoff - HOUR).await;
        let recent = start(&records, cutoff + HOUR).await;
        for id in [old.0, recent.0] {
            let result = RunResult::new(id, "shell", "a", 1, Status::Exited);
            records.finish("a", &result).await.unwrap();
        }

        assert!(records.prune(cutoff).await.unwrap());
        assert!(!records.prune(cutoff).await.unwrap());
        let owned = Range::of(&owned_by("ann"));
        let owned = records.store.list::<RunId>(&owned).await.unwrap();
        for ((id, key), kept) in [(unfinished, true), (old, false), (recent, true)] {
            assert_eq!(records.find(id).await.unwrap().is_some(), kept);
            assert_eq!(records.first_run(&key).await.unwrap(), kept.then_some(id));
            assert_eq!(owned.contains(&id), kept);
        }
    }

    #[tokio::test]
    async fn a_pruned_run_leaves_no_document_even_behind_a_page_of_unfinished_ones() {
        let data = tempfile::tempdir().unwrap();

        let (records, cutoff) = (open(data.path()).await, Timestamp::now());
        let mut ids = BTreeSet::new();
        for _ in 0..PRUNE_PAGE + 5 {
            ids.insert(start(&records, cutoff - HOUR).await.0);
        }
        for id in ids.into_iter().skip(PRUNE_PAGE) {
            let result = RunResult::new(id, "shell", "a", 1, Status::Exited);
            records.finish("a", &result).await.unwrap();
        }
        while records.prune(cutoff).await.unwrap() {}
        for kind in [RUN, ACTIVE, OWNED, "idempotency"] {
            let documents = records.store.scan_text(&Range::of(kind)).await.unwrap();
            assert_eq!(documents.len(), PRUNE_PAGE, "{kind}");
        }
    }
}
