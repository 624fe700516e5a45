//! Routes for suspensions.

use axum::{Extension, Json, extract::State, http::StatusCode};

use super::Shared;
use crate::{
    auth::Source,
    error::Result,
    wire::{NewSuspension, Reinstatement, Suspension, SuspensionOutcome},
};

/// The suspensions in force, newest first.
#[utoipa::path(get, path = "/v1/suspensions", responses((status = 200, description = "The suspensions", body = Vec<Suspension>)))]
pub(super) async fn list_suspensions(State(plane): Shared) -> Result<Json<Vec<Suspension>>> {
    plane.suspensions.list().await.map(Json)
}

/// Closes every route to a caller and to the tokens and invitations that it made, and ends their runs.
#[utoipa::path(post, path = "/v1/suspensions", request_body = NewSuspension, responses((status = 200, description = "The tokens that it closed, and the runs that ended", body = SuspensionOutcome)))]
pub(super) async fn suspend_caller(
    State(plane): Shared,
    Extension(admin): Extension<Source>,
    Json(new): Json<NewSuspension>,
) -> Result<Json<SuspensionOutcome>> {
    plane.blocks.suspend(&admin, new).await.map(Json)
}

/// Lifts a suspension.
#[utoipa::path(post, path = "/v1/suspensions/lift", request_body = Reinstatement, responses((status = 204, description = "Done")))]
pub(super) async fn reinstate_caller(
    State(plane): Shared,
    Extension(admin): Extension<Source>,
    Json(order): Json<Reinstatement>,
) -> Result<StatusCode> {
    plane.blocks.reinstate(&admin, &order).await?;
    Ok(StatusCode::NO_CONTENT)
}
