//! Finds the runs that meet a filter, where they are documents.

use stockade_protocol::run::Status;

use crate::{
    error::Result,
    store::{
        Range, RunRecord, Store, Term, Transaction,
        run_filter::{self, FILLED, RUNNING, STARTS},
        run_record::RUN,
    },
    wire::{Page, Run},
};

/// Sorts after every id.
const LAST: &str = "~";
const AT_ONCE: usize = 100;

/// Lists a run that is new, or under way again.
pub(super) fn list(transaction: &mut Transaction<'_>, run: &Run) {
    if transaction.is_embedded() {
        for key in run_filter::entries(run) {
            transaction.put_text(&key, "0".into());
        }
    }
}

/// Lists a run under the status of its result.
pub(super) fn list_finished(transaction: &mut Transaction<'_>, run: &Run) {
    if transaction.is_embedded() {
        unlist_passing(transaction, run);
        transaction.put_text(&run_filter::status_entry(run), "0".into());
    }
}

pub(super) fn unlist(transaction: &mut Transaction<'_>, run: &Run) {
    if transaction.is_embedded() {
        unlist_passing(transaction, run);
        run_filter::entries(run).for_each(|key| transaction.delete(&key));
    }
}

/// Takes a run off the lists of the statuses that it may have had before.
fn unlist_passing(transaction: &mut Transaction<'_>, run: &Run) {
    for status in [RUNNING, &Status::Lost.to_string()] {
        transaction.delete(&run_filter::entry(run, "status", status));
    }
}

/// Lists the runs that an earlier version stored, or that came from a backup.
pub(super) async fn fill_lists(store: &Store) -> Result<()> {
    loop {
        let mut transaction = store.begin().lazily();
        if !transaction.is_embedded() {
            return Ok(());
        }
        let from: String = transaction.get(FILLED).await?.unwrap_or_default();
        if from == LAST {
            return Ok(());
        }
        let range = Range::of(RUN).from(from).first(AT_ONCE);
        let page = store.scan_text(&range).await?;
        for (key, _) in &page {
            // Read again, so that the transaction fails if the run ends or is removed meanwhile.
            if let Some(record) = transaction.get::<RunRecord>(key).await? {
                list(&mut transaction, &record.run);
            }
        }
        let next = page.get(AT_ONCE - 1).map(|(key, _)| just_after(id_in(key)));
        transaction.put(FILLED, &next.unwrap_or(LAST.into()))?;
        transaction.commit().await?;
        tokio::task::yield_now().await;
    }
}

/// The newest runs that meet all conditions.
pub(super) async fn search(
    store: &Store,
    conditions: &[Vec<Term>],
    page: &Page,
) -> Result<Vec<Run>> {
    let is_filled = store.get::<String>(FILLED).await?.as_deref() == Some(LAST);
    let mut listed = Vec::from_iter(conditions.iter().map(Vec::as_slice));
    listed.retain(|any| is_filled || any.iter().all(|term| run_filter::is_always_listed(term.0)));
    let (mut before, mut runs) = (page.before.clone().unwrap_or(LAST.into()), Vec::new());
    while runs.len() < page.size() {
        let candidates: Vec<RunRecord> = if listed.is_empty() {
            let range = Range::of(RUN).before(Some(&before)).last(AT_ONCE);
            let records = store.list::<RunRecord>(&range).await?;
            let Some(last) = records.last() else { break };
            before = last.run.id.to_string();
            records
        } else {
            let Some(id) = newest_in_all(store, &listed, before).await? else {
                break;
            };
            before = id;
            Vec::from_iter(store.get(&format!("{RUN}/{before}")).await?)
        };
        runs.extend(candidates.into_iter().map(|it| it.run).filter(|run| {
            (conditions.iter()).all(|any| any.iter().any(|term| run_filter::has(run, term)))
        }));
    }
    runs.truncate(page.size());
    Ok(runs)
}

/// The highest id below `before` that is in one list of each condition. Each condition in turn
/// skips to its next id, until all stay at the same.
async fn newest_in_all(
    store: &Store,
    conditions: &[&[Term]],
    mut before: String,
) -> Result<Option<String>> {
    let (mut candidate, mut agreed) = (String::new(), 0);
    loop {
        for any in conditions {
            let mut newest = None;
            for term in *any {
                newest = newest.max(newest_with(store, term, &before).await?);
            }
            let Some(id) = newest else { return Ok(None) };
            agreed = if id == candidate { agreed + 1 } else { 1 };
            if agreed == conditions.len() {
                return Ok(Some(id));
            }
            (before, candidate) = (just_after(&id), id);
        }
    }
}

async fn newest_with(store: &Store, (field, value): &Term, before: &str) -> Result<Option<String>> {
    let range = match *field {
        STARTS if before <= value.as_str() => return Ok(None),
        STARTS => {
            let end = format!("{value}{LAST}").min(before.to_owned());
            Range::of(RUN).from(value).before(Some(end))
        }
        _ => Range::of(&run_filter::list(field, value)).before(Some(before)),
    };
    let newest = store.scan_text(&range.last(1)).await?.pop();
    Ok(newest.map(|(key, _)| id_in(&key).to_owned()))
}

fn id_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

/// Sorts between an id and the next.
fn just_after(id: &str) -> String {
    format!("{id}0")
}
