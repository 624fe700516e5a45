//! Routes for the fleet's keys. None returns a private one.

use axum::{
    Extension, Json,
    extract::{Query, State},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::{
    error::Result,
    wire::{Keys, Principal},
};

type Admin = Extension<Principal>;

/// The keys in force, and the nodes that still trust an earlier CA.
#[utoipa::path(get, path = "/v1/keys", responses((status = 200, description = "The keys", body = Keys)))]
pub(super) async fn show_keys(State(plane): Shared) -> Result<Json<Keys>> {
    plane.keyring.status().await.map(Json)
}

/// Replaces the fleet's CA. Connected nodes follow within moments, and earlier join tokens stop working.
#[utoipa::path(post, path = "/v1/keys/ca", responses((status = 200, description = "The keys afterwards", body = Keys)))]
pub(super) async fn rotate_ca(State(plane): Shared, admin: Admin) -> Result<Json<Keys>> {
    plane.keyring.rotate_ca(&admin.name).await?;
    show_keys(State(plane)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Finish {
    /// Goes on even if that locks nodes out.
    force: Option<bool>,
}

/// Stops serving the callers and nodes that trust only an earlier CA.
#[utoipa::path(post, path = "/v1/keys/ca/finish", params(Finish), responses((status = 200, description = "The keys afterwards", body = Keys)))]
pub(super) async fn finish_ca_rotation(
    State(plane): Shared,
    admin: Admin,
    Query(Finish { force }): Query<Finish>,
) -> Result<Json<Keys>> {
    let force = force.unwrap_or_default();
    plane.keyring.finish_ca(&admin.name, force).await?;
    show_keys(State(plane)).await
}

/// Replaces the key that signs the audit log.
#[utoipa::path(post, path = "/v1/keys/audit", responses((status = 200, description = "The keys afterwards", body = Keys)))]
pub(super) async fn rotate_audit_key(State(plane): Shared, admin: Admin) -> Result<Json<Keys>> {
    plane.keyring.rotate_audit_key(&admin.name).await?;
    show_keys(State(plane)).await
}

/// Replaces `secrets.key`. With PostgreSQL, every replica needs the same `secrets.key.new` first.
#[utoipa::path(post, path = "/v1/keys/secrets", responses((status = 200, description = "The keys afterwards", body = Keys)))]
pub(super) async fn rotate_secrets_key(State(plane): Shared, admin: Admin) -> Result<Json<Keys>> {
    plane.keyring.rotate_secrets_key(&admin.name).await?;
    show_keys(State(plane)).await
}
