//! Routes for nodes, invitations and blocks.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use stockade_protocol::link::Block;

use super::Shared;
use crate::{
    audit::Action,
    error::Result,
    plane::Plane,
    wire::{BlockOutcome, Issued, NewInvitation, NodeSummary, Principal},
};

type Admin = Extension<Principal>;

/// The enrolled nodes.
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, description = "The nodes", body = Vec<NodeSummary>)))]
pub(super) async fn list_nodes(State(plane): Shared) -> Result<Json<Vec<NodeSummary>>> {
    plane.fleet.list().await.map(Json)
}

/// Lets a node finish its tasks, and gives it no new ones.
#[utoipa::path(post, path = "/v1/nodes/{id}/drain", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn drain_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.fleet.set_drained(&id, true).await?;
    done(&plane, Action::NodeDrained, admin, id).await
}

/// Gives a drained node tasks again.
#[utoipa::path(post, path = "/v1/nodes/{id}/resume", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn resume_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.fleet.set_drained(&id, false).await?;
    done(&plane, Action::NodeResumed, admin, id).await
}

/// Lets a node connect again that was shut out because its key had two holders.
#[utoipa::path(post, path = "/v1/nodes/{id}/readmit", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn readmit_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.clones.readmit(&id).await?;
    done(&plane, Action::NodeReadmitted, admin, id).await
}

/// Cuts a node off for good.
#[utoipa::path(post, path = "/v1/nodes/{id}/revoke", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn revoke_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.fleet.revoke(&id).await?;
    done(&plane, Action::NodeRevoked, admin, id).await
}

/// Makes a join token.
#[utoipa::path(post, path = "/v1/invitations", request_body = NewInvitation, responses((status = 200, description = "The join token", body = Issued)))]
pub(super) async fn invite_node(
    State(plane): Shared,
    admin: Admin,
    Json(new): Json<NewInvitation>,
) -> Result<Json<Issued>> {
    let issued = plane.invitations.invite(new).await?;
    plane
        .audit
        .record(Action::InvitationCreated, &admin.name, &issued.id)
        .await;
    Ok(Json(issued))
}

/// Makes a join token useless. Nodes that have joined with it stay.
#[utoipa::path(delete, path = "/v1/invitations/{id}", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn withdraw_invitation(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.invitations.withdraw(&id).await?;
    done(&plane, Action::InvitationWithdrawn, admin, id).await
}

/// The blocks in force.
#[utoipa::path(get, path = "/v1/blocks", responses((status = 200, description = "The blocks", body = Vec<Block>)))]
pub(super) async fn list_blocks(State(plane): Shared) -> Result<Json<Vec<Block>>> {
    Ok(Json(
        plane
            .state
            .refresh()
            .await?
            .state
            .blocks
            .iter()
            .cloned()
            .collect(),
    ))
}

/// Ends a caller's or a task's runs, and refuses new ones.
#[utoipa::path(post, path = "/v1/blocks", request_body = Block, responses((status = 200, description = "The nodes that it reached, and the runs that ended", body = BlockOutcome)))]
pub(super) async fn add_block(
    State(plane): Shared,
    admin: Admin,
    Json(block): Json<Block>,
) -> Result<Json<BlockOutcome>> {
    plane.blocks.add(&admin.name, &block).await.map(Json)
}

/// Lifts a block.
#[utoipa::path(post, path = "/v1/blocks/lift", request_body = Block, responses((status = 204, description = "Done")))]
pub(super) async fn lift_block(
    State(plane): Shared,
    admin: Admin,
    Json(block): Json<Block>,
) -> Result<StatusCode> {
    plane.blocks.lift(&block).await?;
    done(&plane, Action::Unblocked, admin, block.to_string()).await
}

async fn done(plane: &Plane, action: Action, admin: Admin, subject: String) -> Result<StatusCode> {
    plane.audit.record(action, &admin.name, subject).await;
    Ok(StatusCode::NO_CONTENT)
}
