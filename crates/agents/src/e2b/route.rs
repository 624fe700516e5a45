//! Finds whom a request is for: the API, or one port of one sandbox.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::{Request, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stockade_protocol::Code;
use stockade_protocol::run::RunId;

use super::access::{Purpose, admit, named_user};
use super::code::Interpreters;
use super::gateway::Gateway;
use super::intake::{Intake, header};
use super::refusal::{Outcome, Refusal};
use super::sandbox::Sandbox;
use super::{api, content, entries, ports, process, rpc, watch};

/// Where E2B's sandboxes serve commands and files, and their interpreters.
const CONTROL_PORT: u16 = 49983;
const CODE_PORT: u16 = 49999;
const PROCESS: &str = "/process.Process/";
const FILESYSTEM: &str = "/filesystem.Filesystem/";
/// The number of addresses at which the idle ones are forgotten.
const MANY_ADDRESSES: usize = 100_000;

/// How a refusal is written.
#[derive(Clone, Copy)]
enum Form {
    Api,
    Sandbox,
    Call { is_stream: bool },
}

pub(super) async fn answer(
    gateway: Arc<Gateway>,
    peer: IpAddr,
    request: Request<Body>,
) -> Response {
    let (head, body) = request.into_parts();
    let target = target(&head);
    let path = head.uri.path();
    let form = match target {
        Ok(None) => Form::Api,
        _ if path.starts_with(PROCESS) || path.starts_with(FILESYSTEM) => Form::Call {
            is_stream: header(&head, "content-type").is_some_and(|it| it.starts_with(rpc::STREAM)),
        },
        _ => Form::Sandbox,
    };
    let (outcome, unread) = match within_rate(&gateway, peer).and(target) {
        Err(refusal) => (Err(refusal), Some(Intake::new(body))),
        Ok(None) => {
            // A sandbox must not be left half made or half paused when its caller leaves.
            let work = tokio::spawn(async move {
                let mut body = Intake::new(body);
                (api::answer(&gateway, &head, &mut body).await, Some(body))
            });
            work.await
                .unwrap_or_else(|error| (Err(Code::Internal.problem(error).into()), None))
        }
        Ok(Some((id, port))) if [CONTROL_PORT, CODE_PORT].contains(&port.get()) => {
            let mut body = Intake::new(body);
            (
                control(&gateway, id, port.get(), &head, &mut body).await,
                Some(body),
            )
        }
        Ok(Some((id, port))) => match admit(&gateway, id, Purpose::Port, &head).await {
            Ok(sandbox) => (
                ports::pass_on(&sandbox, port, Request::from_parts(head, body)).await,
                None,
            ),
            Err(refusal) => (Err(refusal), Some(Intake::new(body))),
        },
    };
    if let Some(unread) = unread {
        unread.discard().await;
    }
    outcome.unwrap_or_else(|refusal| refuse(refusal, form))
}

/// A name of the form `PORT-ID.DOMAIN` decides, and otherwise two headers do.
fn target(head: &Parts) -> Outcome<Option<(RunId, NonZeroU16)>> {
    let named = || {
        let (port, id) = header(head, "host")?.split_once('.')?.0.split_once('-')?;
        Some((id.parse().ok()?, port.parse().ok()?))
    };
    match (named(), header(head, "e2b-sandbox-id")) {
        (None, Some(id)) => {
            let port = header(head, "e2b-sandbox-port").and_then(|port| port.parse().ok());
            let port = port.ok_or_else(|| Refusal::invalid("E2b-Sandbox-Port is no port"))?;
            Ok(Some((id.parse().map_err(Refusal::gone)?, port)))
        }
        (named, _) => Ok(named),
    }
}

fn within_rate(gateway: &Gateway, peer: IpAddr) -> Outcome<()> {
    // One host can have a whole /64.
    let peer = match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    };
    if gateway.rates.len() >= MANY_ADDRESSES {
        gateway.rates.retain_recent();
    }
    gateway.rates.check_key(&peer).map_err(|_| {
        let most = gateway.settings.requests_per_second;
        Code::Busy
            .problem(format!("an address may send {most} requests a second"))
            .into()
    })
}

async fn control(
    gateway: &Gateway,
    id: RunId,
    port: u16,
    head: &Parts,
    body: &mut Intake,
) -> Outcome<Response> {
    let (sandbox, records) = (
        &admit(gateway, id, Purpose::Control, head).await?,
        &gateway.records,
    );
    match (head.method.as_str(), head.uri.path()) {
        ("GET", "/health") => sandbox
            .status()
            .await
            .map(|_| StatusCode::NO_CONTENT.into_response()),
        ("GET", "/files") => content::read(sandbox, head).await,
        ("POST", "/files") => content::write(sandbox, head, body).await,
        _ if port == CODE_PORT => {
            Interpreters {
                records,
                id,
                sandbox,
            }
            .answer(head, body)
            .await
        }
        ("POST", path) => match (path.strip_prefix(PROCESS), path.strip_prefix(FILESYSTEM)) {
            (Some(method), _) => process::answer(sandbox, method, head, body).await,
            (_, Some(method)) => filesystem(gateway, sandbox, method, head, body).await,
            _ => Err(Refusal::not_found("there is no such call")),
        },
        _ => Err(Refusal::not_found("there is no such call")),
    }
}

async fn filesystem(
    gateway: &Gateway,
    sandbox: &Sandbox,
    method: &str,
    head: &Parts,
    body: &mut Intake,
) -> Outcome<Response> {
    if sandbox.other_user(named_user(head)?).await?.is_some() {
        let instead =
            "Only `read`, `write` and commands can have another user than the sandbox's own.";
        return Err(Refusal::not_offered("this call as another user", instead));
    }
    let records = &gateway.records;
    Ok(rpc::reply(match method {
        "WatchDir" => {
            return watch::stream(
                sandbox,
                rpc::only_message(body).await?,
                rpc::timeout_ms(head)?,
            )
            .await;
        }
        "CreateWatcher" => watch::create(records, sandbox, body.json().await?).await?,
        "GetWatcherEvents" => watch::take(records, sandbox, body.json().await?).await?,
        "RemoveWatcher" => watch::remove(records, sandbox, body.json().await?).await?,
        _ => entries::answer(sandbox, method, body.json().await?).await?,
    }))
}

fn refuse(refusal: Refusal, form: Form) -> Response {
    let status = match (form, refusal.status) {
        (Form::Call { is_stream }, _) => return rpc::refuse(refusal, is_stream),
        (Form::Api, StatusCode::GONE) => StatusCode::NOT_FOUND,
        (Form::Sandbox, StatusCode::GONE) => StatusCode::BAD_GATEWAY,
        (_, status) => status,
    };
    let body = json!({ "code": status.as_u16(), "message": refusal.message });
    (status, Json(body)).into_response()
}
