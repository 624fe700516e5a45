//! Routes for snapshots. One is saved by an operation in a sandbox, and restored by a run's `from`.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use stockade_protocol::run::{RunId, Snapshot};

use super::Shared;
use crate::{auth::Sight, error::Result, plane::Plane, wire::Principal};

/// The caller's own snapshots and those of the teams that it views, oldest first; with the role `view` or `admin`, everyone's.
#[utoipa::path(get, path = "/v1/snapshots", responses((status = 200, description = "The snapshots", body = Vec<Snapshot>)))]
pub(super) async fn list_snapshots(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
) -> Result<Json<Vec<Snapshot>>> {
    let sight = Sight::of_runs(&plane.state, &principal).await?;
    in_sight(&plane, &principal, &sight).await.map(Json)
}

pub(super) async fn in_sight(
    plane: &Plane,
    principal: &Principal,
    sight: &Sight,
) -> Result<Vec<Snapshot>> {
    let owner = sight.only_own(principal);
    let mut all = plane.snapshots.records.list(owner).await?;
    all.retain(|one| one.caller.owner() == principal.name || sight.covers_task(&one.task));
    Ok(all)
}

/// Removes one of the caller's snapshots; with the role `admin`, anyone's.
#[utoipa::path(delete, path = "/v1/snapshots/{id}", params(("id" = RunId, Path)), responses((status = 204, description = "Nobody can restore it any more")))]
pub(super) async fn remove_snapshot(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<StatusCode> {
    plane.snapshots.remove(id, &principal).await?;
    Ok(StatusCode::NO_CONTENT)
}
