//! Watching a folder, as a stream or by polling.
//!
//! The changes for a caller that polls wait in a file among the records, so any instance can
//! hand them out. The instance that watches touches that file, to show that it still does.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::response::Response;
use bytes::BytesMut;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_protocol::Code;
use stockade_protocol::files::{Change, ChangeKind, Watch};
use stockade_protocol::open::Operation;
use stockade_protocol::run::RunId;
use tokio::time::timeout;

use super::entries::describe;
use super::records::{Records, aside, unless_absent};
use super::refusal::{Outcome, Refusal, succeeded};
use super::rpc::{self, KEEPALIVE};
use super::sandbox::{Running, Sandbox};

/// The changes that may wait for a caller.
const WAITING_BYTES: u64 = 1 << 20;
const TOUCH_TIME: Duration = Duration::from_secs(1);
const ABANDONED_TIME: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Order {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: Option<RunId>,
}

struct Changes {
    sandbox: Sandbox,
    path: String,
    describes: bool,
    running: Option<Running>,
    unread: BytesMut,
}

pub(super) async fn stream(
    sandbox: &Sandbox,
    order: Order,
    timeout_ms: Option<u64>,
) -> Outcome<Response> {
    let mut changes = Changes::begin(sandbox, &order).await?;
    Ok(rpc::stream(|replies| {
        rpc::within(timeout_ms, async move {
            replies.send(json!({ "start": {} })).await;
            loop {
                let message = match changes.next(KEEPALIVE).await? {
                    Some(event) => json!({ "filesystem": event }),
                    None => json!({ "keepalive": {} }),
                };
                replies.send(message).await;
            }
        })
    }))
}

pub(super) async fn create(records: &Records, sandbox: &Sandbox, order: Order) -> Outcome<Value> {
    let (mut changes, id) = (Changes::begin(sandbox, &order).await?, RunId::generate());
    let file = file(records, sandbox, id);
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&file)?;
    tokio::spawn(async move {
        loop {
            let (file, change) = (file.clone(), changes.next(TOUCH_TIME).await);
            if !matches!(aside(move || append(&file, change)).await, Ok(true)) {
                return;
            }
        }
    });
    Ok(json!({ "watcherId": id }))
}

pub(super) async fn take(records: &Records, sandbox: &Sandbox, order: Order) -> Outcome<Value> {
    let file = named_file(records, sandbox, &order).await?;
    let taken = unless_absent(aside(move || take_lines(&file)).await)?;
    let (events, ending) = taken.ok_or_else(unknown)?;
    match ending.filter(|_| events.is_empty()) {
        Some(ending) => Err(Refusal::new(StatusCode::PRECONDITION_FAILED, ending)),
        None => Ok(json!({ "events": events })),
    }
}

pub(super) async fn remove(records: &Records, sandbox: &Sandbox, order: Order) -> Outcome<Value> {
    let file = named_file(records, sandbox, &order).await?;
    unless_absent(tokio::fs::remove_file(file).await)?.ok_or_else(unknown)?;
    Ok(json!({}))
}

/// Also shows that the caller's token still works.
async fn named_file(records: &Records, sandbox: &Sandbox, order: &Order) -> Outcome<PathBuf> {
    sandbox.status().await?;
    Ok(file(
        records,
        sandbox,
        order.watcher_id.ok_or_else(unknown)?,
    ))
}

fn file(records: &Records, sandbox: &Sandbox, watcher: RunId) -> PathBuf {
    records.path(format!("{}-{watcher}.watch", sandbox.run))
}

fn unknown() -> Refusal {
    Refusal::not_found("the sandbox has no such watcher")
}

fn locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).open(path)?;
    file.lock().map(|()| file)
}

/// Adds a line of JSON: an object for a change, or a string that says why there are no more.
/// Returns whether the watch goes on.
fn append(path: &Path, change: Outcome<Option<Value>>) -> io::Result<bool> {
    let mut file = locked(path)?;
    let line = match change {
        Ok(None) => return file.set_modified(SystemTime::now()).map(|()| true),
        Err(refusal) => refusal.message.into(),
        Ok(_) if file.metadata()?.len() > WAITING_BYTES => {
            file.set_len(0)?;
            "the watch has ended: too many changes were not fetched".into()
        }
        Ok(Some(event)) => event,
    };
    file.write_all(format!("{line}\n").as_bytes())?;
    Ok(line.is_object())
}

/// The changes, and why there will be no more. That stays in the file.
fn take_lines(path: &Path) -> io::Result<(Vec<Value>, Option<String>)> {
    let (mut file, mut text) = (locked(path)?, String::new());
    let is_abandoned = file.metadata()?.modified()? + ABANDONED_TIME < SystemTime::now();
    file.read_to_string(&mut text)?;
    let mut events: Vec<Value> = text
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    let abandoned = || is_abandoned.then(|| "the watch has ended: its server has stopped".into());
    let ending = events.pop_if(|last| last.is_string()).or_else(abandoned);
    if !events.is_empty() {
        file.set_len(0)?;
        if let Some(ending) = &ending {
            writeln!(file, "{ending}")?;
        }
    }
    Ok((
        events,
        ending.and_then(|ending| ending.as_str().map(str::to_owned)),
    ))
}

impl Changes {
    /// Returns once every later change will be seen.
    async fn begin(sandbox: &Sandbox, order: &Order) -> Outcome<Self> {
        let path = sandbox.path(&order.path, None).await?;
        let watch = Watch {
            path: path.clone(),
            recursive: order.recursive,
            timeout: None,
        };
        let mut changes = Self {
            sandbox: sandbox.clone(),
            path,
            describes: order.include_entry,
            running: Some(sandbox.begin(Operation::Watch(watch))),
            unread: BytesMut::new(),
        };
        while changes.line(KEEPALIVE).await?.is_none() {}
        Ok(changes)
    }

    /// The next change, unless there is none within `patience`.
    async fn next(&mut self, patience: Duration) -> Outcome<Option<Value>> {
        let Some(change) = self.line(patience).await? else {
            return Ok(None);
        };
        let kind = match change.kind {
            ChangeKind::Ready => return Ok(None),
            ChangeKind::Created => "EVENT_TYPE_CREATE",
            ChangeKind::Changed => "EVENT_TYPE_WRITE",
            ChangeKind::Removed => "EVENT_TYPE_REMOVE",
            ChangeKind::Overflow => {
                return Err(Code::Limit
                    .problem("the watch has ended: the kernel lost changes")
                    .into());
            }
        };
        let mut entry = None;
        if self.describes && change.kind != ChangeKind::Removed {
            entry = describe(&self.sandbox, &format!("{}/{}", self.path, change.path))
                .await
                .ok();
        }
        Ok(Some(
            json!({ "name": change.path, "type": kind, "entry": entry }),
        ))
    }

    async fn line(&mut self, patience: Duration) -> Outcome<Option<Change>> {
        while let Some(mut running) = self.running.take() {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                self.running = Some(running);
                let line = serde_json::from_slice(&self.unread.split_to(end + 1));
                return line
                    .map(Some)
                    .map_err(|error| Code::Internal.problem(error).into());
            }
            match timeout(patience, running.output()).await {
                Ok(None) => drop(succeeded(running.result().await)?),
                Ok(Some(bytes)) => {
                    self.unread.extend_from_slice(&bytes);
                    self.running = Some(running);
                }
                Err(_) => {
                    self.running = Some(running);
                    return Ok(None);
                }
            }
        }
        Err(Refusal::not_found(
            "the watch has ended: its folder is gone",
        ))
    }
}
