//! Routes that look at a suspect run, freeze it, and keep its files.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use stockade_protocol::{
    run::RunId,
    suspect::{FrozenSurvey, Kept, KeptListing, KeptSurvey, LiveRun, Measure, Order, Reply},
};

use super::{
    Shared,
    quarantine::{download, out_of_turn},
    runs::{show_run, visible},
};
use crate::{
    audit::keep_source,
    error::Result,
    wire::{Principal, Role},
};

/// How a run that is under way stands, by its node's word.
#[utoipa::path(get, path = "/v1/runs/{id}/live", params(("id" = RunId, Path)), responses((status = 200, description = "The run", body = LiveRun)))]
pub(super) async fn show_live_run(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    id: Path<RunId>,
) -> Result<Json<LiveRun>> {
    let name = principal.name.clone();
    let Json(run) = show_run(State(plane.clone()), Extension(principal), id).await?;
    live(plane.runs.take_measure(&run, Measure::Look, &name).await?)
}

/// Holds every process of a run still, and its time limits with them.
#[utoipa::path(post, path = "/v1/runs/{id}/freeze", params(("id" = RunId, Path)), responses((status = 200, description = "It is frozen", body = LiveRun)))]
pub(super) async fn freeze_run(
    plane: Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<LiveRun>> {
    let measure = Measure::Freeze(admin.name.clone());
    live(take(plane, admin, id, measure).await?)
}

/// Lets a frozen run go on.
#[utoipa::path(post, path = "/v1/runs/{id}/thaw", params(("id" = RunId, Path)), responses((status = 200, description = "It goes on", body = LiveRun)))]
pub(super) async fn thaw_run(
    plane: Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<LiveRun>> {
    live(take(plane, admin, id, Measure::Thaw).await?)
}

/// Copies the files of a run that is under way into an archive on its node.
#[utoipa::path(post, path = "/v1/runs/{id}/keep", params(("id" = RunId, Path)), responses((status = 200, description = "The archive", body = Kept)))]
pub(super) async fn keep_files(
    plane: Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<Kept>> {
    let measure = Measure::Keep(admin.name.clone());
    match take(plane, admin, id, measure).await? {
        Reply::Kept(mut kept) => kept.pop().map(Json).ok_or_else(out_of_turn),
        _ => Err(out_of_turn()),
    }
}

/// The frozen runs, and the nodes that gave no answer.
#[utoipa::path(get, path = "/v1/frozen", responses((status = 200, description = "What is known", body = FrozenSurvey)))]
pub(super) async fn list_frozen(State(plane): Shared) -> Result<Json<FrozenSurvey>> {
    plane.runs.frozen().await.map(Json)
}

/// The archives of runs' files, and the nodes that gave no answer.
#[utoipa::path(get, path = "/v1/kept", responses((status = 200, description = "What is known", body = KeptSurvey)))]
pub(super) async fn list_kept(State(plane): Shared) -> Result<Json<KeptSurvey>> {
    plane.runs.archives().await.map(Json)
}

/// One archive, with all that it lists.
#[utoipa::path(get, path = "/v1/kept/{id}", params(("id" = RunId, Path)), responses((status = 200, description = "The archive", body = KeptListing)))]
pub(super) async fn show_kept(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<KeptListing>> {
    match plane
        .runs
        .order_archive(id, Order::Entries, &admin.name)
        .await?
    {
        (_, Reply::Entries(listing), _) => Ok(Json(*listing)),
        _ => Err(out_of_turn()),
    }
}

/// The archive itself, a tar. Its `ETag` is its SHA-256. The contents of its members may be hostile.
#[utoipa::path(get, path = "/v1/kept/{id}/archive", params(("id" = RunId, Path)), responses((status = 200, description = "The archive", content_type = "application/octet-stream")))]
pub(super) async fn fetch_kept(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<impl IntoResponse> {
    let (kept, _, channel) = plane
        .runs
        .order_archive(id, Order::Fetch, &admin.name)
        .await?;
    let tag = [(header::ETAG, format!("\"{}\"", kept.sha256))];
    Ok((tag, download::<Reply>(channel, kept.bytes)))
}

/// Removes an archive from its node.
#[utoipa::path(delete, path = "/v1/kept/{id}", params(("id" = RunId, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn remove_kept(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<StatusCode> {
    let remove = async move {
        let removed = plane
            .runs
            .order_archive(id, Order::Remove, &admin.name)
            .await;
        removed.map(|_| StatusCode::NO_CONTENT)
    };
    to_its_end(remove).await
}

async fn take(
    State(plane): Shared,
    admin: Principal,
    id: RunId,
    measure: Measure,
) -> Result<Reply> {
    let run = visible(&plane, &admin, id, &[Role::Admin]).await?;
    to_its_end(async move { plane.runs.take_measure(&run, measure, &admin.name).await }).await
}

/// A caller who leaves must not keep an order out of the audit log.
async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(keep_source(work)).await?
}

fn live(reply: Reply) -> Result<Json<LiveRun>> {
    match reply {
        Reply::Runs(mut runs) => runs.pop().map(Json).ok_or_else(out_of_turn),
        _ => Err(out_of_turn()),
    }
}
