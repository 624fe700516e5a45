//! Routes for runs.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use stockade_protocol::{
    frame,
    run::{RunId, RunRequest, RunResult},
    transfer::Digests,
};
use stockade_telemetry::Span;
use tokio_util::io::StreamReader;
use utoipa::IntoParams;

use super::{
    Shared,
    filters::{self, Pairs},
    result::{Unread, with_short_message},
};
use crate::{
    audit::{Action, Rejected},
    auth::Sight,
    error::{Error, Result},
    plane::Plane,
    runs::RunStream,
    wire::{FRAMES, IDEMPOTENCY_KEY, JOIN_STREAMS, Page, Principal, Role, Run, RunMode, RunQuery},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct RunOptions {
    /// How to answer. By default, with the result.
    mode: Option<RunMode>,
}

/// Runs a task.
#[utoipa::path(
    post,
    path = "/v1/runs",
    params(RunOptions, ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the first run's result")),
    request_body = RunRequest,
    responses(
        (status = 200, description = "The result, whatever its status; or frames", content((RunResult = "application/json"), ("application/vnd.stockade.frames"))),
        (status = 202, description = "The run, in the background", body = Run),
    ),
)]
pub(super) async fn start_run(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Extension(unread): Extension<Unread>,
    Query(options): Query<RunOptions>,
    headers: HeaderMap,
    Json(mut request): Json<RunRequest>,
) -> Result<Response> {
    request.join_streams |= headers
        .get(JOIN_STREAMS)
        .is_some_and(|value| value == "true");
    let key = idempotency_key(&headers)?;
    let mode = options.mode.unwrap_or_default();
    let span = span(&headers, "POST /v1/runs");
    let collector = (mode == RunMode::Wait)
        .then(|| unread.admit(&principal.name))
        .transpose()?;
    let stream = plane
        .runs
        .clone()
        .start(principal.clone(), request, mode, key, span)
        .await?;
    Ok(match collector {
        Some(collector) => collector.collect(stream).await?,
        None if mode == RunMode::Stream => frames(stream),
        None => {
            let RunStream { id, frames } = stream;
            drop(frames);
            (
                StatusCode::ACCEPTED,
                Json(visible(&plane, &principal, id, &[]).await?),
            )
                .into_response()
        }
    })
}

/// The caller's own runs and those of the teams that it views, newest first; with the role `view` or `admin`, everyone's.
#[utoipa::path(get, path = "/v1/runs", params(RunQuery, Page), responses((status = 200, description = "The runs", body = Vec<Run>)))]
pub(super) async fn list_runs(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Query(pairs): Query<Pairs>,
) -> Result<Json<Vec<Run>>> {
    let pairs = filters::tidy(&plane, &principal, pairs).await?;
    let (query, page): (RunQuery, Page) = (filters::read(&pairs)?, filters::read(&pairs)?);
    let sight = Sight::of_runs(&plane.state, &principal).await?;
    let whose = sight.teams().map(|teams| (principal.name.as_str(), teams));
    plane
        .runs
        .records
        .search(whose, &query, &page)
        .await
        .map(Json)
}

/// One run, without its output.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = RunId, Path)), responses((status = 200, description = "The run", body = Run)))]
pub(super) async fn show_run(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    let sight = Sight::of_runs(&plane.state, &principal).await?;
    match plane.runs.records.find(id).await? {
        Some(run) if sight.covers_task(&run.task) => Ok(Json(run)),
        _ => visible(&plane, &principal, id, &[]).await.map(Json),
    }
}

/// Waits for one of the caller's runs, and returns its result with the output that its node kept.
#[utoipa::path(get, path = "/v1/runs/{id}/result", params(("id" = RunId, Path)), responses((status = 200, description = "The result", body = RunResult)))]
pub(super) async fn await_result(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Extension(unread): Extension<Unread>,
    Path(id): Path<RunId>,
) -> Result<Response> {
    visible(&plane, &principal, id, &[]).await?;
    let collector = unread.admit(&principal.name)?;
    collector
        .collect(plane.runs.clone().follow(id).await?)
        .await
}

/// Streams one of the caller's runs, starting with the output that its node kept.
#[utoipa::path(get, path = "/v1/runs/{id}/stream", params(("id" = RunId, Path)), responses((status = 200, description = "Frames", content_type = "application/vnd.stockade.frames")))]
pub(super) async fn follow_run(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Response> {
    visible(&plane, &principal, id, &[]).await?;
    Ok(frames(plane.runs.clone().follow(id).await?))
}

/// Sends frames of input, signals or terminal sizes to one of the caller's runs.
#[utoipa::path(post, path = "/v1/runs/{id}/input", params(("id" = RunId, Path)), request_body(content_type = "application/vnd.stockade.frames"), responses((status = 204, description = "The node has them, or the run is over")))]
pub(super) async fn send_input(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    body: Body,
) -> Result<StatusCode> {
    let run = visible(&plane, &principal, id, &[]).await?;
    let input = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    plane.runs.forward_input(&run, input).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Says which contents the run's node has from the caller's earlier uploads.
#[utoipa::path(post, path = "/v1/runs/{id}/held", params(("id" = RunId, Path)), request_body = Digests, responses((status = 200, description = "Those that need not be sent", body = Digests)))]
pub(super) async fn find_held_files(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    Json(asked): Json<Digests>,
) -> Result<Json<Digests>> {
    let run = visible(&plane, &principal, id, &[]).await?;
    plane.runs.held_files(&run, asked).await.map(Json)
}

/// Ends one of the caller's runs; with the role `admin`, anyone's.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", params(("id" = RunId, Path)), responses((status = 204, description = "The node has reported the end of the run")))]
pub(super) async fn cancel_run(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<StatusCode> {
    let run = visible(&plane, &principal, id, &[Role::Admin]).await?;
    let was_sent = plane.fleet.links.get(&run.node).is_some();
    let ended = plane
        .runs
        .cancel(&run, format!("cancelled by `{}`", principal.name))
        .await;
    // An order that reached the node is on record, even if the node has not confirmed it.
    if run.caller.owner() != principal.name && (was_sent || ended.is_ok()) {
        let of = Some((id, run.task.as_str()));
        plane
            .audit
            .record_in_run(of, Action::RunCancelled, &principal.name, &id.to_string())
            .await;
    }
    ended.map(|()| StatusCode::NO_CONTENT)
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let key = headers.get(IDEMPOTENCY_KEY).map(|key| key.to_str());
    key.transpose()
        .or(Err(Error::invalid("an Idempotency-Key must be ASCII")))
}

/// A run of the caller's, or with one of `overseers` anyone's. Any other seems not to exist.
pub(super) async fn visible(
    plane: &Plane,
    principal: &Principal,
    id: RunId,
    overseers: &[Role],
) -> Result<Run> {
    let oversees = overseers.iter().any(|role| principal.roles.contains(role));
    match plane.runs.records.find(id).await? {
        Some(run) if oversees || run.caller.owner() == principal.name => return Ok(run),
        Some(_) => {
            let reason = format!("run {id} is another caller's");
            plane
                .audit
                .record_refusal(Rejected::Caller, &principal.name, reason)
                .await;
        }
        None => {}
    }
    Err(Error::not_found(format_args!(
        "`{}` has no run {id}",
        principal.name
    )))
}

pub(super) fn frames(mut stream: RunStream) -> Response {
    let frames = futures_util::stream::poll_fn(move |context| stream.frames.poll_recv(context));
    // The second header stops nginx from holding output back.
    let headers = [
        (header::CONTENT_TYPE.as_str(), FRAMES),
        ("x-accel-buffering", "no"),
    ];
    let frames = frames.map(with_short_message).map(frame::encode);
    (headers, Body::from_stream(frames)).into_response()
}

/// The span of a request that starts a run, within its caller's trace.
pub(super) fn span(headers: &HeaderMap, route: &'static str) -> Span {
    let traceparent = headers
        .get("traceparent")
        .and_then(|value| value.to_str().ok());
    Span::remote(traceparent).serve(route)
}
