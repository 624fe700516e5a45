//! Reads and writes runs where they are documents: in sled, and in a database that has not been migrated.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use stockade_protocol::run::RunId;

use super::search;
use crate::{
    error::Result,
    store::{
        Range, RunRecord, Store, Transaction,
        run_record::{ACTIVE, ACTIVE_OF_TEAM, OF_TEAM, OWNED, RUN, list_of},
    },
    wire::{Page, Run},
};

/// Writes a run that is new, or under way again, with its entries in the lists.
pub(super) fn put(transaction: &mut Transaction<'_>, record: &RunRecord) -> Result<()> {
    for (key, text) in record.documents()? {
        transaction.put_text(&key, text);
    }
    search::list(transaction, &record.run);
    Ok(())
}

/// Writes a run that has got its result.
pub(super) fn put_finished(transaction: &mut Transaction<'_>, record: &RunRecord) -> Result<()> {
    for key in record.active_entries() {
        transaction.delete(&key);
    }
    search::list_finished(transaction, &record.run);
    transaction.put(&RunRecord::key(record.run.id), record)
}

pub(super) fn delete(transaction: &mut Transaction<'_>, record: &RunRecord) {
    search::unlist(transaction, &record.run);
    let entries = record.active_entries().chain(record.lasting_entries());
    for key in entries.chain([RunRecord::key(record.run.id)]) {
        transaction.delete(&key);
    }
}

pub(super) async fn get(store: &Store, id: RunId) -> Result<Option<RunRecord>> {
    store.get(&RunRecord::key(id)).await
}

pub(super) async fn active(store: &Store, owner: Option<&str>) -> Result<Vec<Run>> {
    let kind = owner.map_or(ACTIVE.into(), |owner| list_of(ACTIVE, owner));
    store.list(&Range::of(&kind)).await
}

pub(super) async fn count_active(store: &Store, owner: &str) -> Result<usize> {
    let range = Range::of(&list_of(ACTIVE, owner));
    Ok(store.list::<IgnoredAny>(&range).await?.len())
}

/// The memory of each run that is listed as under way for `team`.
pub(super) async fn team_memory(store: &Store, team: &str) -> Result<Vec<u64>> {
    let range = Range::of(&list_of(ACTIVE_OF_TEAM, team));
    let active: Vec<(RunId, u64)> = store.list(&range).await?;
    Ok(active.into_iter().map(|(_, memory)| memory).collect())
}

/// Asks `admit` about the memory of each run that `team` has under way.
pub(super) async fn admit_for_team(
    store: &Store,
    team: &str,
    admit: &impl Fn(&[u64]) -> Result<()>,
) -> Result<()> {
    let range = Range::of(&list_of(ACTIVE_OF_TEAM, team));
    let active: Vec<(RunId, u64)> = store.list(&range).await?;
    if admit(&Vec::from_iter(active.iter().map(|(_, memory)| *memory))).is_ok() {
        return Ok(());
    }
    // A replica of version 0.1.0 stores a result without removing the run from this list.
    let mut held = Vec::new();
    for (id, memory) in active {
        let record = get(store, id).await?;
        held.extend(
            record
                .filter(|record| record.run.result.is_none())
                .map(|_| memory),
        );
    }
    admit(&held)
}

pub(super) async fn list(
    store: &Store,
    whose: Option<(&str, &[String])>,
    page: &Page,
) -> Result<Vec<Run>> {
    let range = |kind: &str| {
        Range::of(kind)
            .before(page.before.as_ref())
            .last(page.size())
    };
    let Some((owner, teams)) = whose else {
        let records = store.list::<RunRecord>(&range(RUN)).await?;
        return Ok(records.into_iter().map(|record| record.run).collect());
    };
    let mut ids = BTreeSet::<RunId>::new();
    let mut kinds = vec![list_of(OWNED, owner)];
    kinds.extend(teams.iter().map(|team| list_of(OF_TEAM, team)));
    for kind in kinds {
        ids.extend(store.list::<RunId>(&range(&kind)).await?);
    }
    let mut runs = Vec::new();
    for id in ids.into_iter().rev().take(page.size()) {
        runs.extend(get(store, id).await?.map(|record| record.run));
    }
    Ok(runs)
}

/// At most `limit` of the oldest finished runs that started before `cutoff`.
pub(super) async fn finished(
    store: &Store,
    cutoff: Timestamp,
    limit: usize,
) -> Result<Vec<RunRecord>> {
    let mut range = Range::of(RUN);
    // Old runs that are still going must not hide the finished ones behind them.
    loop {
        let mut page = store.list::<RunRecord>(&range.first(limit)).await?;
        page.retain(|record| record.run.started < cutoff);
        let last = page.get(limit - 1).map(|record| record.run.id);
        page.retain(|record| record.run.result.is_some());
        match last {
            Some(id) if page.is_empty() => range = Range::of(RUN).from(id),
            _ => return Ok(page),
        }
    }
}
