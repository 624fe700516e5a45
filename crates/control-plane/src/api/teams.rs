//! Routes for one team's files. Each takes them by their paths in the whole folder.

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use tokio::task::spawn_blocking;

use super::{
    Shared,
    folder_body::WithFolder,
    review::{Explanation, Inquiry, explain, invalid, review},
};
use crate::{
    auth::check_author,
    error::Result,
    plane::Plane,
    revisions::Revisions,
    state::rejected,
    wire::{Draft, Merge, Merged, Principal, Push, Review, Revision},
};

/// Replaces the files in `teams/TEAM/`, and keeps the rest of the live revision.
#[utoipa::path(post, path = "/v1/teams/{team}/revisions", params(("team" = String, Path)), request_body = Push, responses((status = 200, description = "The revision, which is on disk", body = Revision)))]
pub(super) async fn push_team(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    Path(team): Path<String>,
    WithFolder(push): WithFolder<Push>,
) -> Result<Json<Revision>> {
    admit(&plane, &author, &team).await?;
    let pushed = plane.revisions.push(&author, Some(&team), push);
    pushed.await.map(Json)
}

/// Judges a team's files as a push would, and says what they change for its tasks.
#[utoipa::path(post, path = "/v1/teams/{team}/review", params(("team" = String, Path)), request_body = Draft, responses((status = 200, description = "The review", body = Review)))]
pub(super) async fn review_team(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    Path(team): Path<String>,
    WithFolder(draft): WithFolder<Draft>,
) -> Result<Json<Review>> {
    admit(&plane, &author, &team).await?;
    review(&plane, Some(&team), draft).await.map(Json)
}

/// Decides one question about a team's task, with these files in place of the team's.
#[utoipa::path(post, path = "/v1/teams/{team}/explain", params(("team" = String, Path)), request_body = Inquiry, responses((status = 200, description = "The decision", body = Explanation)))]
pub(super) async fn explain_team(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    Path(team): Path<String>,
    WithFolder(inquiry): WithFolder<Inquiry>,
) -> Result<Json<Explanation>> {
    let live = admit(&plane, &author, &team).await?;
    let live = plane.revisions.folder_of(live).await?;
    let proposal = Revisions::propose(Some(&team), &inquiry.folder, &live)?;
    let answer = move || {
        let policies = proposal.compile().map_err(rejected)?;
        explain(&policies.of_teams(&[team]), &inquiry).map_err(invalid)
    };
    spawn_blocking(answer).await?.map(Json)
}

/// Carries the changes of a team's draft over to the team's newest files.
#[utoipa::path(post, path = "/v1/teams/{team}/merge", params(("team" = String, Path)), request_body = Merge, responses((status = 200, description = "The merged draft", body = Merged)))]
pub(super) async fn merge_team(
    State(plane): Shared,
    Extension(author): Extension<Principal>,
    Path(team): Path<String>,
    WithFolder(merge): WithFolder<Merge>,
) -> Result<Json<Merged>> {
    admit(&plane, &author, &team).await?;
    plane.revisions.merge(Some(&team), merge).await.map(Json)
}

/// Lets in the team's authors at the team's rate, and gives the live revision's number.
async fn admit(plane: &Plane, author: &Principal, team: &str) -> Result<u64> {
    let now = plane.state.refresh().await?;
    check_author(&now, author, team)?;
    plane.gate.throttle_team(team)?;
    Ok(now.state.stable().revision)
}
