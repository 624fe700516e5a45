//! Reading a request: its headers, its query, and its body within limits.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::Query;
use axum::http::{StatusCode, request::Parts};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::refusal::{Outcome, Refusal};

/// A body of JSON, or one message of a stream.
pub(super) const MESSAGE_BYTES: usize = 2 << 20;
const MESSAGE_TIME: Duration = Duration::from_secs(60);
/// The longest pause in a body that is streamed.
pub(super) const PAUSE: Duration = Duration::from_secs(600);
const DISCARD_TIME: Duration = Duration::from_secs(2);

pub(super) struct Intake(pub(super) BodyDataStream);

impl Intake {
    pub(super) fn new(body: Body) -> Self {
        Self(body.into_data_stream())
    }

    pub(super) async fn chunk(&mut self) -> Outcome<Option<Bytes>> {
        let chunk = timeout(PAUSE, self.0.next()).await.map_err(|_| stalled())?;
        let broken = |error| Refusal::invalid(format_args!("the body is incomplete: {error}"));
        chunk.transpose().map_err(broken)
    }

    pub(super) async fn whole(&mut self) -> Outcome<Vec<u8>> {
        let read = async {
            let mut whole = Vec::new();
            while let Some(chunk) = self.chunk().await? {
                if whole.len() + chunk.len() > MESSAGE_BYTES {
                    return Err(oversized());
                }
                whole.extend_from_slice(&chunk);
            }
            Ok(whole)
        };
        timeout(MESSAGE_TIME, read).await.map_err(|_| stalled())?
    }

    pub(super) async fn json<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        parse(&self.whole().await?)
    }

    /// A caller that is cut off while it sends would not see why it was refused.
    pub(super) async fn discard(mut self) {
        let discard = async { while let Some(Ok(_)) = self.0.next().await {} };
        let _ = timeout(DISCARD_TIME, discard).await;
    }
}

/// An empty message counts as `{}`.
pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Outcome<T> {
    serde_json::from_slice(if json.is_empty() { b"{}" } else { json }).map_err(|error| {
        Refusal::invalid(format_args!(
            "cannot read the request: {error:.300}",
            error = error.to_string()
        ))
    })
}

pub(super) fn query<T: DeserializeOwned>(head: &Parts) -> Outcome<T> {
    match Query::try_from_uri(&head.uri) {
        Ok(Query(query)) => Ok(query),
        Err(error) => Err(Refusal::invalid(error.body_text())),
    }
}

pub(super) fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

pub(super) fn oversized() -> Refusal {
    let mebibytes = MESSAGE_BYTES >> 20;
    Refusal::too_large(format_args!("a message has at most {mebibytes} MiB"))
}

pub(super) fn stalled() -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request's body stalled")
}
