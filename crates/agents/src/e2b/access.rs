//! From an access token to the one sandbox that it opens.

use axum::http::{StatusCode, request::Parts};
use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_STANDARD_NO_PAD};
use jiff::Timestamp;
use serde::Deserialize;
use stockade_protocol::Blob;
use stockade_protocol::run::RunId;

use super::gateway::{Gateway, is_same, sandbox};
use super::intake::{header, query};
use super::records::{Pass, Record};
use super::refusal::{Outcome, Refusal};
use super::sandbox::Sandbox;

/// The SDKs send either, depending on the call.
pub(super) const TOKEN_HEADERS: [&str; 2] = ["x-access-token", "e2b-traffic-access-token"];

/// The query of `/files`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FileQuery {
    pub(super) path: String,
    pub(super) username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<i64>,
}

/// What a request wants of a sandbox.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Its commands, files or interpreters.
    Control,
    /// One of its own servers.
    Port,
}

pub(super) async fn admit(
    gateway: &Gateway,
    id: RunId,
    purpose: Purpose,
    head: &Parts,
) -> Outcome<Sandbox> {
    let token = match purpose {
        Purpose::Control => TOKEN_HEADERS.iter().find_map(|name| header(head, name)),
        // The other header may be meant for the sandbox's server.
        Purpose::Port => header(head, "e2b-traffic-access-token"),
    };
    let Some(record) = gateway.records.get(id).await? else {
        let (run, folder) = (id, String::new());
        let unknown = || Refusal::gone("it has ended, or never existed");
        let backend = gateway.backend(token.filter(|_| gateway.is_fleet()).ok_or_else(unknown)?);
        return vouched(
            Sandbox {
                backend,
                run,
                folder,
            },
            unknown(),
        )
        .await;
    };
    let is_public =
        purpose == Purpose::Port && gateway.settings.public_ports && record.wish.has_public_ports;
    let pass = match token {
        Some(token) => record
            .passes
            .iter()
            .find(|pass| is_same(&pass.access, token)),
        None if is_public => record.passes.last(),
        None if purpose == Purpose::Control => Some(signer(&record, head)?),
        None => {
            let hint =
                "Send the sandbox's traffic access token in the header E2B-Traffic-Access-Token.";
            return Err(Refusal::unauthorized("this port is not public").hint(hint));
        }
    };
    let sandbox = match (pass, token) {
        (Some(pass), _) => sandbox(gateway.backend(&pass.token), &record),
        (None, Some(token)) if gateway.is_fleet() => {
            vouched(sandbox(gateway.backend(token), &record), wrong_token()).await?
        }
        (None, _) => return Err(wrong_token()),
    };
    match record.paused {
        Some(_) => Err(Refusal::gone("it is paused").hint("Resume it with `connect`.")),
        None if record.is_overdue() => Err(Refusal::gone("it has reached its timeout")),
        None => Ok(sandbox),
    }
}

/// Lets the fleet judge a token that is in no record here.
async fn vouched(sandbox: Sandbox, if_unknown: Refusal) -> Outcome<Sandbox> {
    match sandbox.status().await {
        Ok(_) => Ok(sandbox),
        Err(refusal) => Err(match refusal.status {
            StatusCode::UNAUTHORIZED => if_unknown,
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => wrong_token(),
            _ => refusal,
        }),
    }
}

/// The pass whose token has signed the URL of one file, for reading or for writing.
fn signer<'a>(record: &'a Record, head: &Parts) -> Outcome<&'a Pass> {
    let action = match (head.method.as_str(), head.uri.path()) {
        ("GET", "/files") => "read",
        ("POST", "/files") => "write",
        _ => return Err(wrong_token()),
    };
    let file: FileQuery = query(head)?;
    let shown = file.signature.as_deref().ok_or_else(wrong_token)?;
    let user = file.username.as_deref().unwrap_or_default();
    // A colon there would let one signature stand for another path. Without a path, the body names it.
    if user.contains(':') || file.path.is_empty() {
        return Err(Refusal::invalid(
            "a signed URL needs a path, and a user's name without `:`",
        ));
    }
    if file
        .signature_expiration
        .is_some_and(|end| end < Timestamp::now().as_second())
    {
        return Err(Refusal::unauthorized("the URL's signature has expired"));
    }
    let expiry = file
        .signature_expiration
        .map(|end| format!(":{end}"))
        .unwrap_or_default();
    let has_signed = |pass: &&Pass| {
        let signed = format!("{}:{action}:{user}:{}{expiry}", file.path, pass.access);
        let signature = BASE64_STANDARD_NO_PAD.encode(Blob::sha256(signed.as_bytes()).0);
        is_same(&format!("v1_{signature}"), shown)
    };
    let wrong = || Refusal::unauthorized("the URL's signature is wrong");
    record.passes.iter().find(has_signed).ok_or_else(wrong)
}

/// The user that a call names, as the name of a Basic authorization.
pub(super) fn named_user(head: &Parts) -> Outcome<Option<String>> {
    let Some(encoded) = header(head, "authorization").and_then(|it| it.strip_prefix("Basic "))
    else {
        return Ok(None);
    };
    let pair = BASE64_STANDARD
        .decode(encoded)
        .ok()
        .and_then(|pair| String::from_utf8(pair).ok());
    let pair = pair.ok_or_else(|| Refusal::invalid("cannot read the user's name"))?;
    Ok(pair.split(':').next().map(str::to_owned))
}

fn wrong_token() -> Refusal {
    Refusal::unauthorized("the access token is missing, or is not this sandbox's")
}
