//! The repository of runs, over documents or over a table.

use std::sync::Arc;

use jiff::Timestamp;
use stockade_protocol::{
    Code,
    link::Requester,
    run::{RunId, RunRequest, RunResult, Status},
};

use super::{documents, filter, search};
pub(super) use crate::store::{RunRecord as Record, run_record::Idempotency};
use crate::{
    error::{Error, Result},
    names::check_name,
    store::{
        Layout, Store, Transaction,
        run_record::{key_part, list_of},
    },
    wire::{Page, Run, RunQuery},
};

/// Counts a team's starts, so that two replicas cannot both take the last of its quota.
const TEAM_STARTS: &str = "team-starts";

/// The most runs that one step of pruning reads, and removes.
pub(super) const PRUNE_PAGE: usize = 100;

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
        loop {
            if self.insert_with(self.store.begin(), record).await? {
                return Ok(true);
            }
            // Without a key, only a step of the store's migration can have come first.
            if record.idempotency.is_some() {
                return Ok(false);
            }
        }
    }

    /// The same, if `admit` accepts the memory of each run that `team` has under way. It is also
    /// false if another replica has just started one.
    pub(super) async fn insert_if(
        &self,
        record: &Record,
        team: &str,
        admit: impl Fn(&[u64]) -> Result<()>,
    ) -> Result<bool> {
        let (mut transaction, starts) = (self.store.begin(), list_of(TEAM_STARTS, team));
        let count: u64 = transaction.get(&starts).await?.unwrap_or(0);
        transaction.put(&starts, &(count + 1))?;
        let (store, admit) = (&self.store, &admit);
        store
            .read_either(
                documents::admit_for_team(store, team, admit),
                |tables| async move { admit(&tables.team_memory(team).await?) },
            )
            .await?;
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
        let layout = transaction.layout().await?;
        write(transaction, layout, record, documents::put).await
    }

    pub(super) async fn remove(&self, record: &Record) -> Result<()> {
        self.remove_all(std::slice::from_ref(record)).await
    }

    async fn remove_all(&self, records: &[Record]) -> Result<()> {
        loop {
            let mut transaction = self.store.begin().lazily();
            let layout = transaction.layout().await?;
            for record in records {
                if let Some(idempotency) = &record.idempotency {
                    transaction.delete(&idempotency.key);
                }
                if layout.has_documents() {
                    documents::delete(&mut transaction, record);
                }
            }
            if layout.has_rows() {
                transaction.delete_run_rows(records);
            }
            if transaction.commit().await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn get(&self, id: RunId) -> Result<Option<Record>> {
        let documents = documents::get(&self.store, id);
        self.store
            .read_either(documents, |tables| tables.run(id))
            .await
    }

    /// The runs that have no result.
    pub(super) async fn active(&self) -> Result<Vec<Run>> {
        self.active_of(None).await
    }

    async fn active_of(&self, owner: Option<&str>) -> Result<Vec<Run>> {
        let documents = documents::active(&self.store, owner);
        self.store
            .read_either(documents, |tables| tables.active_runs(owner))
            .await
    }

    /// The open sandboxes of one owner, or of all, oldest first.
    pub(crate) async fn sandboxes(&self, owner: Option<&str>) -> Result<Vec<Run>> {
        let mut runs = self.active_of(owner).await?;
        runs.retain(|run| run.open);
        runs.sort_by_key(|run| run.id);
        Ok(runs)
    }

    /// The memory of each run that `team` has under way.
    pub(crate) async fn team_memory(&self, team: &str) -> Result<Vec<u64>> {
        let documents = documents::team_memory(&self.store, team);
        self.store
            .read_either(documents, |tables| tables.team_memory(team))
            .await
    }

    /// How many runs without a result belong to this caller's owner.
    pub(super) async fn count_active(&self, caller: &Requester) -> Result<usize> {
        let owner = caller.owner();
        let documents = documents::count_active(&self.store, owner);
        self.store
            .read_either(documents, |tables| tables.count_active_runs(owner))
            .await
    }

    /// Stores the result of one of `node`'s runs. Only `lost` is ever replaced, by what really happened.
    pub(crate) async fn finish(&self, node: &str, result: &RunResult) -> Result<()> {
        let brief = result.abridged();
        loop {
            let mut transaction = self.store.begin().lazily();
            let (layout, record) = self.watch(&mut transaction, result.id).await?;
            let Some(mut record) = record.filter(|record| record.run.node == node) else {
                return Ok(());
            };
            let known = record.run.result.as_ref();
            // A replica of version 0.1.0 may have stored a delegated run's result, and left it active.
            let may_be_listed = layout.has_documents() && record.run.caller.via.is_some();
            if known.is_none_or(|known| known.status == Status::Lost) {
                record.run.result = Some(brief.clone());
            } else if !may_be_listed {
                return Ok(());
            }
            if write(transaction, layout, &record, documents::put_finished).await? {
                return Ok(());
            }
        }
    }

    /// Reads a run in order to change it. The transaction fails if it changes meanwhile.
    async fn watch(
        &self,
        transaction: &mut Transaction<'_>,
        id: RunId,
    ) -> Result<(Layout, Option<Record>)> {
        let layout = transaction.layout().await?;
        if layout.has_documents() {
            let record = transaction.get(&Record::key(id)).await?;
            // The migration may just have deleted the document.
            if record.is_some() || self.store.tables().await?.is_none() {
                return Ok((layout, record));
            }
        }
        Ok((Layout::Tables, transaction.get_run_row(id).await?))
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
        let documents = documents::list(&self.store, whose, page);
        self.store
            .read_either(documents, |tables| tables.list_runs(whose, page))
            .await
    }

    /// Those of them that match a query.
    pub(crate) async fn search(
        &self,
        whose: Option<(&str, &[String])>,
        query: &RunQuery,
        page: &Page,
    ) -> Result<Vec<Run>> {
        let mut conditions = filter::conditions(query)?;
        if conditions.is_empty() {
            return self.list(whose, page).await;
        }
        conditions.extend(whose.map(filter::in_sight));
        let documents = search::search(&self.store, &conditions, page);
        self.store
            .read_either(documents, |tables| tables.search_runs(&conditions, page))
            .await
    }

    /// Makes searches quick for the runs that an earlier version stored.
    pub(crate) async fn extend_index(&self) -> Result<()> {
        search::fill_lists(&self.store).await
    }

    /// Takes back the result `lost` of one of `node`'s runs.
    pub(super) async fn recover(&self, node: &str, id: RunId) -> Result<Option<Run>> {
        loop {
            let mut transaction = self.store.begin().lazily();
            let (layout, record) = self.watch(&mut transaction, id).await?;
            let Some(mut record) = record.filter(|record| record.run.node == node) else {
                return Ok(None);
            };
            match record.run.result.take().map(|result| result.status) {
                Some(Status::Lost) => {}
                Some(_) => return Ok(None),
                None => return Ok(Some(record.run)),
            }
            if write(transaction, layout, &record, documents::put).await? {
                return Ok(Some(record.run));
            }
        }
    }

    /// Removes some finished runs from before `cutoff`, and says whether there were any.
    pub(crate) async fn prune(&self, cutoff: Timestamp) -> Result<bool> {
        let documents = documents::finished(&self.store, cutoff, PRUNE_PAGE);
        let old = self
            .store
            .read_either(documents, |tables| tables.finished_runs(cutoff, PRUNE_PAGE))
            .await?;
        if !old.is_empty() {
            self.remove_all(&old).await?;
        }
        Ok(!old.is_empty())
    }
}

/// Commits a run in each form that `layout` has.
async fn write(
    mut transaction: Transaction<'_>,
    layout: Layout,
    record: &Record,
    as_documents: fn(&mut Transaction<'_>, &Record) -> Result<()>,
) -> Result<bool> {
    if layout.has_documents() {
        as_documents(&mut transaction, record)?;
    }
    if layout.has_rows() {
        transaction.put_run_rows(&[record])?;
    }
    transaction.commit().await
}
