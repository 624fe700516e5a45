//! Routes for revisions.

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use stockade_policy::PolicyFolder;

use super::{Shared, folder_body::WithFolder};
use crate::{
    auth::Sight,
    error::Result,
    wire::{Page, Principal, Progress, Push, Revision, Rollback},
};

/// Validates a policy folder and makes it the next revision.
#[utoipa::path(post, path = "/v1/revisions", request_body = Push, responses((status = 200, description = "The revision, which is on disk", body = Revision)))]
pub(super) async fn push_policy(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    WithFolder(push): WithFolder<Push>,
) -> Result<Json<Revision>> {
    plane.revisions.push(&author, None, push).await.map(Json)
}

/// Makes an earlier revision's content the next revision, and stops any canary.
#[utoipa::path(post, path = "/v1/rollback", request_body = Rollback, responses((status = 200, description = "The new revision", body = Revision)))]
pub(super) async fn roll_back_policy(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    Json(Rollback { to }): Json<Rollback>,
) -> Result<Json<Revision>> {
    plane.revisions.roll_back(&author.name, to).await.map(Json)
}

/// The history, newest first. A team's members get its pushes, and the live revision's number.
#[utoipa::path(get, path = "/v1/revisions", params(Page), responses((status = 200, description = "The revisions", body = Vec<Revision>)))]
pub(super) async fn list_revisions(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<Revision>>> {
    let sight = Sight::of_policies(&plane.state, &caller).await?;
    plane.revisions.history_in(&sight, &page).await.map(Json)
}

/// One revision, and how far it has got.
#[utoipa::path(get, path = "/v1/revisions/{number}", params(("number" = u64, Path)), responses((status = 200, description = "Its progress", body = Progress)))]
pub(super) async fn show_revision(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Path(number): Path<u64>,
) -> Result<Json<Progress>> {
    let sight = Sight::of_policies(&plane.state, &caller).await?;
    plane.revisions.progress(&sight, number).await.map(Json)
}

/// A revision's files. A team's members get those in `teams/TEAM/`.
#[utoipa::path(get, path = "/v1/revisions/{number}/folder", params(("number" = u64, Path)), responses((status = 200, description = "Each path with its bytes in base64", body = BTreeMap<String, String>)))]
pub(super) async fn pull_revision(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Path(number): Path<u64>,
) -> Result<Json<PolicyFolder>> {
    let sight = Sight::of_policies(&plane.state, &caller).await?;
    plane.revisions.folder_in(&sight, number).await.map(Json)
}

/// Replaces the key that signs revisions.
#[utoipa::path(post, path = "/v1/signing-key", responses((status = 200, description = "The first revision under the new key", body = Revision)))]
pub(super) async fn rotate_signing_key(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
) -> Result<Json<Revision>> {
    plane.revisions.rotate_key(&admin.name).await.map(Json)
}
