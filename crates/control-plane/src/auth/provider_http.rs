//! Requests to an identity provider, bounded in time and size.

use std::time::Duration;

use axum::http::StatusCode;

use crate::error::{Context, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The answer's status and body. `doing` starts each error.
pub(super) async fn send(
    request: reqwest::RequestBuilder,
    doing: &str,
) -> Result<(StatusCode, Vec<u8>)> {
    let mut response = request.timeout(TIMEOUT).send().await.context(doing)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.context(doing)? {
        body.extend(chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(Error::unavailable(format_args!(
                "{doing}: the answer exceeds 1 MiB"
            )));
        }
    }
    Ok((response.status(), body))
}

/// The JSON of an answer that must be a success.
pub(super) async fn fetch<T: serde::de::DeserializeOwned>(
    request: reqwest::RequestBuilder,
    doing: &str,
) -> Result<T> {
    match send(request, doing).await? {
        (status, body) if status.is_success() => serde_json::from_slice(&body).context(doing),
        (status, _) => Err(Error::unavailable(format_args!(
            "{doing}: the answer is {status}"
        ))),
    }
}
