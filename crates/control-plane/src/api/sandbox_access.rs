//! Routes that list open sandboxes, and hand one to a worker.

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use stockade_protocol::run::RunId;

use super::{Shared, runs::visible};
use crate::{
    audit::Action,
    auth::{Sight, Source},
    error::Result,
    wire::{Issued, NewSandboxToken, Principal, Run},
};

/// The caller's open sandboxes and those of the teams that it views, oldest first; with the role `view` or `admin`, everyone's.
#[utoipa::path(get, path = "/v1/sandboxes", responses((status = 200, description = "Their runs", body = Vec<Run>)))]
pub(super) async fn list_sandboxes(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
) -> Result<Json<Vec<Run>>> {
    let sight = Sight::of_runs(&plane.state, &principal).await?;
    let mut all = plane
        .runs
        .records
        .sandboxes(sight.only_own(&principal))
        .await?;
    all.retain(|run| run.caller.owner() == principal.name || sight.covers_task(&run.task));
    Ok(Json(all))
}

/// Makes a token that is good for the operations of one of the caller's sandboxes, and no more.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/tokens", params(("id" = RunId, Path)), request_body = NewSandboxToken, responses((status = 200, description = "The token", body = Issued)))]
pub(super) async fn create_sandbox_token(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
    Extension(source): Extension<Source>,
    Json(new): Json<NewSandboxToken>,
) -> Result<Json<Issued>> {
    let run = visible(&plane, &principal, id, &[]).await?;
    let maker = (principal.clone(), source);
    let issued = plane.sandbox_tokens.create(&run, maker, &new).await?;
    let detail = format!("{} for sandbox {id}", issued.id);
    let of = Some((id, run.task.as_str()));
    plane
        .audit
        .record_in_run(of, Action::TokenCreated, &principal.name, &detail)
        .await;
    Ok(Json(issued))
}
