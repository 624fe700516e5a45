//! Routes for nodes, invitations and blocks.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::{
    audit::Action,
    auth::Source,
    error::Result,
    plane::Plane,
    wire::{
        BlockOutcome, BlockTarget, InvitationSummary, Issued, NewInvitation, NodeSummary,
        Principal, Relabelling,
    },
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

/// Changes some of a node's labels. Its running tasks keep the grants that they started with.
#[utoipa::path(post, path = "/v1/nodes/{id}/labels", params(("id" = String, Path)), request_body = Relabelling, responses((status = 200, description = "All its labels", body = BTreeMap<String, String>)))]
pub(super) async fn label_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
    Json(change): Json<Relabelling>,
) -> Result<Json<BTreeMap<String, String>>> {
    let labels = plane.fleet.relabel(&id, &change).await?;
    let set = change.set.iter().map(|(name, it)| format!(" {name}={it}"));
    let removed = change.remove.iter().map(|name| format!(" -{name}"));
    let detail = format!("{id}{}", set.chain(removed).collect::<String>());
    done(&plane, Action::NodeLabelled, admin, detail).await?;
    Ok(Json(labels))
}

/// Revokes a node that is not connected, and takes it off the list.
#[utoipa::path(delete, path = "/v1/nodes/{id}", params(("id" = String, Path)), responses((status = 204, description = "Done")))]
pub(super) async fn remove_node(
    State(plane): Shared,
    admin: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    plane.fleet.remove(&id).await?;
    done(&plane, Action::NodeRemoved, admin, id).await
}

/// The invitations, without their join tokens.
#[utoipa::path(get, path = "/v1/invitations", responses((status = 200, description = "The invitations", body = Vec<InvitationSummary>)))]
pub(super) async fn list_invitations(State(plane): Shared) -> Result<Json<Vec<InvitationSummary>>> {
    plane.invitations.list().await.map(Json)
}

/// Makes a join token.
#[utoipa::path(post, path = "/v1/invitations", request_body = NewInvitation, responses((status = 200, description = "The join token", body = Issued)))]
pub(super) async fn invite_node(
    State(plane): Shared,
    admin: Admin,
    Extension(source): Extension<Source>,
    Json(new): Json<NewInvitation>,
) -> Result<Json<Issued>> {
    let issued = plane.invitations.invite(new, &source.lineage).await?;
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct BlocksQuery {
    /// Lists the blocks of groups too, on which a client of version 0.1.0 would fail.
    groups: Option<bool>,
}

/// The blocks in force.
#[utoipa::path(get, path = "/v1/blocks", params(BlocksQuery), responses((status = 200, description = "The blocks", body = Vec<BlockTarget>)))]
pub(super) async fn list_blocks(
    State(plane): Shared,
    Query(query): Query<BlocksQuery>,
) -> Result<Json<Vec<BlockTarget>>> {
    let snapshot = plane.state.refresh().await?;
    let state = &snapshot.state;
    let blocks = state.blocks.iter().cloned().map(BlockTarget::from);
    let groups = state.group_blocks().filter(|_| query.groups == Some(true));
    Ok(Json(blocks.chain(groups).collect()))
}

/// Ends the runs of a caller, a group or a task, and refuses new ones.
#[utoipa::path(post, path = "/v1/blocks", request_body = BlockTarget, responses((status = 200, description = "The nodes that it reached, and the runs that ended", body = BlockOutcome)))]
pub(super) async fn add_block(
    State(plane): Shared,
    admin: Admin,
    Json(block): Json<BlockTarget>,
) -> Result<Json<BlockOutcome>> {
    plane.blocks.add(&admin.name, &block).await.map(Json)
}

/// Lifts a block.
#[utoipa::path(post, path = "/v1/blocks/lift", request_body = BlockTarget, responses((status = 204, description = "Done")))]
pub(super) async fn lift_block(
    State(plane): Shared,
    admin: Admin,
    Json(block): Json<BlockTarget>,
) -> Result<StatusCode> {
    plane.blocks.lift(&block).await?;
    done(&plane, Action::Unblocked, admin, block.to_string()).await
}

async fn done(plane: &Plane, action: Action, admin: Admin, subject: String) -> Result<StatusCode> {
    plane.audit.record(action, &admin.name, subject).await;
    Ok(StatusCode::NO_CONTENT)
}
