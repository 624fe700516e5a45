//! Describing and listing a caller's sandboxes and snapshots.

use std::collections::HashSet;

use axum::Json;
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_protocol::run::{RunId, Snapshot};

use super::gateway::{Caller, Gateway, sandbox};
use super::intake::query;
use super::lifecycle::adopt;
use super::records::{Record, name};
use super::refusal::{Outcome, Refusal};

/// The SDKs choose their features by this, and it passes every one of their tests.
const ENVD_VERSION: &str = "0.6.4";
const PAGE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    metadata: String,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
    #[serde(rename = "sandboxID")]
    sandbox: Option<RunId>,
    name: Option<String>,
    order: Option<String>,
    limit: Option<usize>,
    next_token: Option<RunId>,
}

pub(super) async fn sandboxes(
    gateway: &Gateway,
    caller: &Caller,
    head: &Parts,
) -> Outcome<Response> {
    let filter: Filter = query(head)?;
    let mut records = own_records(gateway, caller).await?;
    let open = open_runs(gateway, caller, &mut records).await?;
    records.retain(|record| {
        let is_there = record.paused.is_some() || open.contains(&record.run);
        is_there && !record.is_overdue() && filter.selects(record)
    });
    let described = records.iter().map(|record| (record.id, describe(record)));
    filter.page(described.collect())
}

/// The caller's runs that are open. Those that have no record get one.
async fn open_runs(
    gateway: &Gateway,
    caller: &Caller,
    records: &mut Vec<Record>,
) -> Outcome<HashSet<RunId>> {
    let Some(client) = &caller.fleet else {
        let mut open = HashSet::new();
        for record in records.iter() {
            if sandbox(caller.backend.clone(), record)
                .status()
                .await
                .is_ok()
            {
                open.insert(record.run);
            }
        }
        return Ok(open);
    };
    let mut runs = client.sandboxes().await?;
    runs.retain(|run| run.caller.owner() == caller.name);
    let open = runs.iter().map(|run| run.id).collect();
    let known = HashSet::<RunId>::from_iter(records.iter().flat_map(|it| [it.id, it.run]));
    runs.retain(|run| !known.contains(&run.id));
    if !runs.is_empty() {
        let offers = caller.backend.offers().await?;
        records.extend(runs.iter().filter_map(|run| adopt(gateway, run, &offers)));
    }
    Ok(open)
}

/// The snapshot of a paused sandbox is left out.
pub(super) async fn snapshots(
    gateway: &Gateway,
    caller: &Caller,
    head: &Parts,
) -> Outcome<Response> {
    let filter: Filter = query(head)?;
    let records = own_records(gateway, caller).await?;
    let asked = records
        .iter()
        .find(|record| Some(record.id) == filter.sandbox);
    let runs = [filter.sandbox, asked.map(|record| record.run)];
    let mut snapshots = gateway.snapshots(caller).await?;
    snapshots.retain(|snapshot| {
        let is_pause = records
            .iter()
            .any(|record| record.paused == Some(snapshot.id));
        let is_asked = filter.sandbox.is_none() || runs.contains(&Some(snapshot.sandbox));
        is_asked && !is_pause && filter.name.is_none()
    });
    let described = snapshots.iter().map(|it| (it.id, describe_snapshot(it)));
    filter.page(described.collect())
}

async fn own_records(gateway: &Gateway, caller: &Caller) -> Outcome<Vec<Record>> {
    let owner = caller.name.clone();
    Ok(gateway
        .records
        .all(move |record| record.owner == owner)
        .await?)
}

pub(super) fn describe(record: &Record) -> Value {
    let time = |time: Timestamp| format!("{time:.3}");
    let on_timeout = if record.wish.pauses_at_timeout {
        "pause"
    } else {
        "kill"
    };
    json!({
        "sandboxID": name(record.id),
        "clientID": "stockade",
        "templateID": record.wish.template,
        "alias": record.task,
        "envdVersion": ENVD_VERSION,
        "state": state(record),
        "metadata": record.wish.metadata,
        "startedAt": time(record.started),
        "endAt": time(record.ends),
        "expiresAt": record.paused.map(|_| time(record.ends)),
        "pausedRetentionSeconds": null,
        "cpuCount": record.limits.millicpus.div_ceil(1000),
        "memoryMB": record.limits.memory_bytes >> 20,
        "diskSizeMB": record.limits.disk_bytes >> 20,
        "lifecycle": { "onTimeout": on_timeout, "autoResume": false },
    })
}

pub(super) fn describe_snapshot(snapshot: &Snapshot) -> Value {
    json!({ "snapshotID": name(snapshot.id), "names": [] })
}

fn state(record: &Record) -> &'static str {
    record.paused.map_or("running", |_| "paused")
}

impl Filter {
    fn selects(&self, record: &Record) -> bool {
        // The SDKs escape each name and value, and then the query that they make of them.
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_metadata = url::form_urlencoded::parse(self.metadata.as_bytes())
            .all(|(name, value)| record.wish.metadata.get(&plain(&name)) == Some(&plain(&value)));
        let has_state = |states: &String| states.split(',').any(|one| one == state(record));
        has_metadata
            && self.state.iter().all(has_state)
            && self.started_after.is_none_or(|time| record.started >= time)
            && (self.template.iter()).all(|it| *it == record.wish.template || *it == record.task)
    }

    fn page(&self, mut items: Vec<(RunId, Value)>) -> Outcome<Response> {
        let size = self.limit.unwrap_or(PAGE);
        if !(1..=PAGE).contains(&size) {
            return Err(Refusal::invalid(format_args!(
                "`limit` is from 1 to {PAGE}"
            )));
        }
        items.sort_by_key(|(id, _)| *id);
        if self.order.as_deref() == Some("asc") {
            items.retain(|(id, _)| self.next_token.is_none_or(|next| *id >= next));
        } else {
            items.retain(|(id, _)| self.next_token.is_none_or(|next| *id <= next));
            items.reverse();
        }
        let next = items.get(size).map(|(id, _)| ("x-next-token", name(*id)));
        let page = Vec::from_iter(items.into_iter().take(size).map(|(_, item)| item));
        Ok((AppendHeaders(next), Json(page)).into_response())
    }
}
