//! Routes for sandboxes that stay open. Each is also a run, and the routes for runs apply to it.

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    Blob,
    link::RunFrame,
    offer::Offer,
    open::{Operation, SandboxStatus},
    run::{RunEvent, RunId, RunRequest, RunResult},
};
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::{
    Shared,
    result::{Collector, Unread, with_short_message},
    runs::{frames, idempotency_key, visible},
};
use crate::{
    error::{Error, Result},
    plane::Plane,
    runs::RunStream,
    wire::{Principal, Run, RunMode},
};

/// How an operation is answered.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mode {
    /// With the result, once it has ended.
    #[default]
    Wait,
    /// With frames.
    Stream,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct OperationOptions {
    /// How to answer. By default, with the result.
    #[param(inline)]
    mode: Option<Mode>,
}

/// The run of a sandbox that has opened.
#[derive(Serialize, ToSchema)]
struct Created {
    #[serde(flatten)]
    run: Run,
    /// What its creator probably did not intend, such as an idle time beyond the wall time.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// The tasks that the caller may run.
#[utoipa::path(get, path = "/v1/tasks", responses((status = 200, description = "The tasks", body = Vec<Offer>)))]
pub(super) async fn list_tasks(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
) -> Result<Json<Vec<Offer>>> {
    plane.runs.offers(principal).await.map(Json)
}

/// Whether the list of tasks may have changed. It evaluates no policy, so it is cheap to poll.
#[utoipa::path(get, path = "/v1/tasks/version", responses((status = 200, description = "A text that changes whenever the list may", body = String, content_type = "application/json")))]
pub(super) async fn show_tasks_version(State(plane): Shared) -> Result<Json<String>> {
    // All that a caller's list depends on, but for the caller.
    let (snapshot, nodes) = (plane.state.refresh().await?, plane.fleet.members().await?);
    let state = &snapshot.state;
    let facts = serde_json::to_vec(&(
        state.stable().revision,
        &state.stable().digest,
        &state.blocks,
        &state.blocked_groups,
        nodes,
    ))?;
    Ok(Json(Blob::sha256(&facts).hex()))
}

/// Opens a sandbox for a task. The request has no command.
#[utoipa::path(
    post,
    path = "/v1/sandboxes",
    params(("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the first sandbox")),
    request_body = RunRequest,
    responses(
        (status = 201, description = "The run whose sandbox is open", body = Created),
        (status = 200, description = "Why it did not open", body = RunResult),
    ),
)]
pub(super) async fn create_sandbox(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    headers: HeaderMap,
    Json(mut request): Json<RunRequest>,
) -> Result<Response> {
    let has_idle_time = request.open.get_or_insert_default().idle_time.is_some();
    let key = idempotency_key(&headers)?;
    let mut stream = plane
        .runs
        .clone()
        .start(
            principal.clone(),
            request,
            RunMode::Background,
            key,
            super::runs::span(&headers, "POST /v1/sandboxes"),
        )
        .await?;
    while let Some(frame) = stream.frames.recv().await {
        match with_short_message(frame) {
            RunFrame::Event(RunEvent::Opened(_)) => {
                let run = visible(&plane, &principal, stream.id, &[]).await?;
                let warning =
                    OptionFuture::from(has_idle_time.then(|| warning(&plane, &run))).await;
                let created = Created {
                    warning: warning.flatten(),
                    run,
                };
                return Ok((StatusCode::CREATED, Json(created)).into_response());
            }
            RunFrame::Finished(result) => return Ok(Json(result).into_response()),
            _ => {}
        }
    }
    Err(Error::unavailable(format_args!(
        "the state of sandbox {} could not be read",
        stream.id
    )))
}

/// Only the node knows the sandbox's limits. An older one does not say.
async fn warning(plane: &Plane, run: &Run) -> Option<String> {
    let asking = plane
        .runs
        .operate(run.clone(), Operation::Status, mpsc::channel(1).1);
    match asking.await.ok()?.frames.recv().await? {
        RunFrame::Event(RunEvent::Stdout(json)) => {
            serde_json::from_slice::<SandboxStatus>(&json).ok()?.warning
        }
        _ => None,
    }
}

/// Does one thing in one of the caller's sandboxes.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{id}/operations",
    params(("id" = RunId, Path), OperationOptions),
    request_body = Operation,
    responses((status = 200, description = "The result, whatever its status; or frames", content((RunResult = "application/json"), ("application/vnd.stockade.frames")))),
)]
pub(super) async fn operate_sandbox(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    Extension(unread): Extension<Unread>,
    Query(options): Query<OperationOptions>,
    Json(operation): Json<Operation>,
) -> Result<Response> {
    let run = visible(&plane, &principal, id, &[]).await?;
    if matches!(operation, Operation::Expose(_) | Operation::Forward(_)) {
        let hint = format!("use POST /v1/sandboxes/{id}/channel");
        return Err(Error::invalid("a port is reached only over a channel").hint(hint));
    }
    let collector = collector(&unread, &principal, options.mode)?;
    if collector.is_some() {
        require_whole_answer(&operation)?;
    }
    let stream = plane
        .runs
        .operate(run, operation, mpsc::channel(1).1)
        .await?;
    answer(stream, collector).await
}

/// Refuses an operation whose answer can only be streamed.
fn require_whole_answer(operation: &Operation) -> Result<()> {
    let message = match operation {
        Operation::Download { .. } => "the files of a download come only as frames",
        Operation::Watch(watch) if watch.timeout.is_none() => {
            "a watch without a `timeout` has no result to wait for"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(message).hint("add `?mode=stream`"))
}

pub(super) fn collector(
    unread: &Unread,
    caller: &Principal,
    mode: Option<Mode>,
) -> Result<Option<Collector>> {
    match mode.unwrap_or_default() {
        Mode::Wait => unread.admit(&caller.name).map(Some),
        Mode::Stream => Ok(None),
    }
}

pub(super) async fn answer(stream: RunStream, collector: Option<Collector>) -> Result<Response> {
    match collector {
        Some(collector) => collector.collect(stream).await,
        None => Ok(frames(stream)),
    }
}
