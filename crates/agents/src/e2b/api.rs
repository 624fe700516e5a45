//! The routes that take an API key.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;
use stockade_protocol::run::RunId;

use super::gateway::{Caller, Gateway, digest, sandbox};
use super::intake::{Intake, header};
use super::records::Record;
use super::refusal::{Outcome, Refusal};
use super::wish::{DEFAULT_TIMEOUT_MS, NewSandbox, no_memory};
use super::{lifecycle, lists};

/// The body of any request about one sandbox.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    timeout: Option<u32>,
    memory: Option<bool>,
    name: Option<String>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
}

enum Verb {
    Describe,
    Connect,
    SetTimeout,
    Pause,
    Snapshot,
    Kill,
}

pub(super) async fn answer(
    gateway: &Arc<Gateway>,
    head: &Parts,
    body: &mut Intake,
) -> Outcome<Response> {
    let path = head.uri.path();
    let is_old = !path.starts_with("/v2/");
    let path = path.strip_prefix("/v2").unwrap_or(path);
    let parts = Vec::from_iter(path.split('/').skip(1));
    match parts.as_slice() {
        ["health"] => return Ok(StatusCode::NO_CONTENT.into_response()),
        ["files"] => {
            let what = "a file's URL that does not name its sandbox";
            return Err(Refusal::not_offered(
                what,
                "Use E2B_DOMAIN in place of E2B_SANDBOX_URL.",
            ));
        }
        _ => {}
    }
    let bearer = || header(head, "authorization")?.strip_prefix("Bearer ");
    let caller = &gateway
        .caller(header(head, "x-api-key").or_else(bearer))
        .await?;
    let (id, verb) = match (head.method.as_str(), parts.as_slice()) {
        ("POST", ["sandboxes"]) => {
            return create(gateway, caller, head, body.json().await?, is_old).await;
        }
        ("GET", ["sandboxes"]) => return lists::sandboxes(gateway, caller, head).await,
        ("GET", ["snapshots"]) => return lists::snapshots(gateway, caller, head).await,
        ("DELETE", ["templates", id]) => return remove_snapshot(gateway, caller, id).await,
        ("GET", ["sandboxes", id]) if *id != "metrics" => (id, Verb::Describe),
        ("DELETE", ["sandboxes", id]) => (id, Verb::Kill),
        ("POST", ["sandboxes", id, "connect" | "resume"]) => (id, Verb::Connect),
        ("POST", ["sandboxes", id, "timeout"]) => (id, Verb::SetTimeout),
        ("POST", ["sandboxes", id, "pause"]) => (id, Verb::Pause),
        ("POST", ["sandboxes", id, "snapshots"]) => (id, Verb::Snapshot),
        (_, parts) => return Err(not_offered(parts)),
    };
    let (id, options): (RunId, _) = (id.parse().map_err(Refusal::gone)?, body.json().await?);
    // Only its owner may wait for a sandbox's lock.
    lifecycle::find(gateway, caller, id).await?;
    let _lock = gateway.records.lock(id).await?;
    let record = lifecycle::find(gateway, caller, id).await?;
    act(gateway, caller, head, record, verb, options).await
}

async fn create(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    head: &Parts,
    new: NewSandbox,
    is_old: bool,
) -> Outcome<Response> {
    let timeout_ms = new.timeout.map(milliseconds);
    let mut wish = new.wish(is_old, gateway.settings.public_ports)?;
    let once = header(head, "idempotency-key").map(|key| digest(&format!("{}/{key}", caller.key)));
    let mut _lock = None;
    if let Some(once) = once {
        _lock = Some(gateway.records.lock(&once).await?);
        wish.once = Some(once.clone());
        let first = gateway
            .records
            .all(move |record| record.wish.once.as_ref() == Some(&once));
        if let Some(first) = first.await?.first() {
            return Ok(admitted(gateway, caller, head, first, StatusCode::CREATED));
        }
    }
    let record = lifecycle::create(gateway, caller, wish, timeout_ms).await?;
    Ok(admitted(
        gateway,
        caller,
        head,
        &record,
        StatusCode::CREATED,
    ))
}

async fn act(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    head: &Parts,
    mut record: Record,
    verb: Verb,
    options: Options,
) -> Outcome<Response> {
    let sandbox = &sandbox(caller.backend.clone(), &record);
    let timeout_ms = options.timeout.map(milliseconds);
    if !matches!(verb, Verb::Kill) {
        lifecycle::settle(gateway, sandbox, &mut record).await?;
    }
    match verb {
        Verb::Kill => lifecycle::kill(gateway, caller, &record).await?,
        Verb::Describe => return Ok(Json(lists::describe(&record)).into_response()),
        _ if options.memory == Some(true) => return Err(no_memory()),
        _ if options.name.is_some() => {
            return Err(Refusal::not_offered(
                "names for snapshots",
                "Use the snapshot's id.",
            ));
        }
        _ if options.cpu_count.or(options.memory_mb).is_some() => {
            return Err(Refusal::not_offered(
                "resizing a sandbox",
                "Start another from a snapshot.",
            ));
        }
        Verb::Connect => {
            let timeout_ms = timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
            let record = lifecycle::connect(gateway, caller, record, timeout_ms).await?;
            return Ok(admitted(gateway, caller, head, &record, StatusCode::OK));
        }
        Verb::Pause if record.paused.is_some() => {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the sandbox is paused already",
            ));
        }
        _ if record.paused.is_some() => return Err(Refusal::gone("it is paused")),
        Verb::Pause => lifecycle::pause(gateway, sandbox, &mut record).await?,
        Verb::SetTimeout => {
            let timeout_ms = timeout_ms.ok_or_else(|| Refusal::invalid("`timeout` is missing"))?;
            lifecycle::set_timeout(sandbox, &mut record, timeout_ms).await?;
            lifecycle::connect(gateway, caller, record, 0).await?;
        }
        Verb::Snapshot => {
            let snapshot = lists::describe_snapshot(&lifecycle::snapshot(sandbox).await?);
            return Ok((StatusCode::CREATED, Json(snapshot)).into_response());
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// To E2B a snapshot is a kind of template.
async fn remove_snapshot(gateway: &Gateway, caller: &Caller, id: &str) -> Outcome<Response> {
    let id: RunId = id.parse().map_err(|_| not_offered(&["templates"]))?;
    if !gateway
        .snapshots(caller)
        .await?
        .iter()
        .any(|own| own.id == id)
    {
        return Err(Refusal::not_found(format_args!(
            "you have no snapshot {id}"
        )));
    }
    gateway.remove_snapshot(caller, id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// A sandbox with the caller's access token.
fn admitted(
    gateway: &Gateway,
    caller: &Caller,
    head: &Parts,
    record: &Record,
    status: StatusCode,
) -> Response {
    let pass = record.passes.iter().find(|pass| pass.key == caller.key);
    let access = Value::from(pass.map(|pass| pass.access.clone()));
    let mut described = lists::describe(record);
    if let Some(fields) = described.as_object_mut() {
        fields.insert("domain".into(), domain(gateway, head).into());
        fields.insert("envdAccessToken".into(), access.clone());
        fields.insert("trafficAccessToken".into(), access);
    }
    (status, Json(described)).into_response()
}

/// An SDK that was given no domain would send code and tokens to E2B's own.
fn domain(gateway: &Gateway, head: &Parts) -> String {
    if let Some(domain) = &gateway.settings.domain {
        return domain.clone();
    }
    let host = header(head, "host").filter(|host| !host.is_empty());
    let host = host.unwrap_or("localhost");
    match host.parse::<std::net::SocketAddr>() {
        // An address has no names beneath it.
        Ok(address) if address.ip().is_loopback() => format!("localhost:{}", address.port()),
        Ok(_) => "invalid".to_owned(),
        Err(_) => host.strip_prefix("api.").unwrap_or(host).to_owned(),
    }
}

fn not_offered(path: &[&str]) -> Refusal {
    let (what, instead) = match path {
        ["templates" | "default-templates", ..] | ["v3", "templates", ..] => (
            "template builds or tags",
            "A template is a task of the policy folder. Build an image with your usual tools, and name it in a task.",
        ),
        ["volumes" | "volumecontent", ..] => (
            "volumes",
            "Start from a snapshot, or let policy grant a folder.",
        ),
        ["secrets", ..] => (
            "E2B's secrets",
            "Use `stockade secret` and a `useSecret` permit.",
        ),
        [.., "network"] => (
            "changes to a sandbox's network",
            "Policy decides the network.",
        ),
        [.., "fork"] => (
            "forks, which copy memory",
            "Take a snapshot, and create sandboxes from it.",
        ),
        [.., "metrics" | "logs"] => (
            "a sandbox's metrics or logs",
            "Use `stockade runs show` and the audit log.",
        ),
        _ => ("this call", "Its page on E2B's SDKs lists what it offers."),
    };
    Refusal::not_offered(what, instead)
}

fn milliseconds(seconds: u32) -> u64 {
    u64::from(seconds) * 1000
}
