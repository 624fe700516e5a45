//! Routes for approvals. The caller's groups, and no role, say what they may answer.

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use stockade_protocol::run::RunId;

use super::Shared;
use crate::{
    error::Result,
    wire::{Agreement, Approval, ApprovalQuery, Objection, Page, Principal},
};

/// The pending requests that are the caller's own or that they may answer, newest first and without
/// `content`; with the role `view` or `admin`, everyone's.
#[utoipa::path(get, path = "/v1/approvals", params(ApprovalQuery, Page), responses((status = 200, description = "The requests", body = Vec<Approval>)))]
pub(super) async fn list_approvals(
    State(plane): Shared,
    Extension(reader): Extension<Principal>,
    Query(query): Query<ApprovalQuery>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<Approval>>> {
    match query.all {
        Some(true) => plane.approvals.history(&reader, &page).await.map(Json),
        _ => plane.approvals.pending(&reader, &page).await.map(Json),
    }
}

/// One request, with its `content` if it is the caller's own or they may answer it.
#[utoipa::path(get, path = "/v1/approvals/{id}", params(("id" = RunId, Path)), responses((status = 200, description = "The request", body = Approval)))]
pub(super) async fn show_approval(
    State(plane): Shared,
    Extension(reader): Extension<Principal>,
    Path(id): Path<RunId>,
) -> Result<Json<Approval>> {
    plane.approvals.show(&reader, id).await.map(Json)
}

/// Agrees to another caller's request, as a member of one of its groups.
#[utoipa::path(post, path = "/v1/approvals/{id}/approve", params(("id" = RunId, Path)), request_body = Agreement, responses((status = 200, description = "The request, whose answer is on disk", body = Approval)))]
pub(super) async fn approve_request(
    State(plane): Shared,
    Extension(approver): Extension<Principal>,
    Path(id): Path<RunId>,
    Json(agreement): Json<Agreement>,
) -> Result<Json<Approval>> {
    let approved = plane.approvals.approve(&approver, id, agreement);
    approved.await.map(Json)
}

/// Refuses another caller's request, or takes back an agreement that was for a time.
#[utoipa::path(post, path = "/v1/approvals/{id}/deny", params(("id" = RunId, Path)), request_body = Objection, responses((status = 200, description = "The request, whose answer is on disk", body = Approval)))]
pub(super) async fn deny_request(
    State(plane): Shared,
    Extension(approver): Extension<Principal>,
    Path(id): Path<RunId>,
    Json(objection): Json<Objection>,
) -> Result<Json<Approval>> {
    let denied = plane.approvals.deny(&approver, id, objection);
    denied.await.map(Json)
}
