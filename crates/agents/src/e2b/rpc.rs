//! The Connect protocol with JSON, which the SDKs speak to a sandbox.
//!
//! In a stream, each message follows a byte of flags and its length in four bytes.

use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header::CONTENT_TYPE, request::Parts};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::intake::{Intake, MESSAGE_BYTES, header, oversized, parse};
use super::refusal::{Outcome, Refusal};
use super::sandbox::{Sink, streamed};

pub(super) const STREAM: &str = "application/connect+json";
/// The longest silence in a stream, so that no proxy gives it up.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(25);
const PREFIX_BYTES: usize = 5;
const LAST: u8 = 2;

/// The messages of a request that is a stream.
pub(super) struct Messages<'a> {
    body: &'a mut Intake,
    unread: BytesMut,
}

/// The messages of a response that is a stream.
pub(super) struct Replies(Sink);

impl<'a> Messages<'a> {
    pub(super) fn new(body: &'a mut Intake) -> Self {
        let unread = BytesMut::new();
        Self { body, unread }
    }

    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Outcome<Option<T>> {
        loop {
            if let Some(message) = take_message(&mut self.unread)? {
                return parse(&message).map(Some);
            }
            match self.body.chunk().await? {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(incomplete()),
            }
        }
    }
}

/// The one message of a request whose response is a stream.
pub(super) async fn only_message<T: DeserializeOwned>(body: &mut Intake) -> Outcome<T> {
    let mut whole = BytesMut::from(body.whole().await?.as_slice());
    parse(&take_message(&mut whole)?.ok_or_else(incomplete)?)
}

fn take_message(unread: &mut BytesMut) -> Outcome<Option<BytesMut>> {
    let Some(&[flags, length @ ..]) = unread.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if flags != 0 {
        return Err(Refusal::invalid(
            "a message is compressed, or has unknown flags",
        ));
    }
    if length > MESSAGE_BYTES {
        return Err(oversized());
    }
    Ok((unread.len() >= PREFIX_BYTES + length).then(|| {
        unread.advance(PREFIX_BYTES);
        unread.split_to(length)
    }))
}

fn incomplete() -> Refusal {
    Refusal::invalid("the request ends within a message")
}

impl Replies {
    pub(super) async fn send(&self, message: Value) {
        let _ = self.0.send(Ok(framed(0, &message))).await;
    }
}

/// How long the caller lets its call last, in milliseconds.
pub(super) fn timeout_ms(head: &Parts) -> Outcome<Option<u64>> {
    let timeout = header(head, "connect-timeout-ms")
        .map(str::parse)
        .transpose();
    let timeout = timeout.map_err(|_| Refusal::invalid("the timeout is not a number"))?;
    Ok(timeout.filter(|ms| *ms > 0))
}

/// Some SDKs leave it to the server to end a stream at that time.
pub(super) async fn within(
    timeout_ms: Option<u64>,
    work: impl Future<Output = Outcome<()>>,
) -> Outcome<()> {
    let time = timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    let late = |_| {
        Refusal::new(
            StatusCode::GATEWAY_TIMEOUT,
            "the call has reached its timeout",
        )
    };
    tokio::time::timeout(time, work).await.map_err(late)?
}

/// A response with the messages that `work` sends, and then its outcome.
pub(super) fn stream<Work>(work: impl FnOnce(Replies) -> Work) -> Response
where
    Work: Future<Output = Outcome<()>> + Send + 'static,
{
    let body = streamed(|sink| {
        let work = work(Replies(sink.clone()));
        async move {
            let last = work
                .await
                .map_or_else(|it| json!({ "error": error(&it) }), |()| json!({}));
            let _ = sink.send(Ok(framed(LAST, &last))).await;
        }
    });
    ([(CONTENT_TYPE, STREAM)], body).into_response()
}

pub(super) fn reply(message: Value) -> Response {
    Json(message).into_response()
}

/// A refusal in the form that a stream or a single call has.
pub(super) fn refuse(refusal: Refusal, is_stream: bool) -> Response {
    match refusal.status {
        _ if is_stream => stream(|_| async { Err(refusal) }),
        StatusCode::GONE => (StatusCode::BAD_GATEWAY, Json(error(&refusal))).into_response(),
        status => (status, Json(error(&refusal))).into_response(),
    }
}

fn error(refusal: &Refusal) -> Value {
    let code = match refusal.status.as_u16() {
        400 | 408 | 413 => "invalid_argument",
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        409 => "already_exists",
        410 | 503 => "unavailable",
        412 | 507 => "failed_precondition",
        429 => "resource_exhausted",
        501 => "unimplemented",
        504 => "deadline_exceeded",
        _ => "internal",
    };
    json!({ "code": code, "message": refusal.message })
}

fn framed(flags: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    let mut frame = BytesMut::with_capacity(PREFIX_BYTES + json.len());
    frame.put_u8(flags);
    frame.put_u32(json.len() as u32);
    frame.put_slice(json.as_bytes());
    frame.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_taken_only_when_it_is_whole_and_within_the_limit() {
        let (frame, mut unread) = (framed(0, &json!([1])), BytesMut::new());
        for byte in &frame {
            assert!(take_message(&mut unread).unwrap().is_none());
            unread.put_u8(*byte);
        }
        assert_eq!(&take_message(&mut unread).unwrap().unwrap()[..], b"[1]");
        assert!(unread.is_empty());
        for prefix in [[0, 255, 255, 255, 255], [1, 0, 0, 0, 0]] {
            assert!(take_message(&mut BytesMut::from(&prefix[..])).is_err());
        }
    }
}
