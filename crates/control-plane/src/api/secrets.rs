//! Routes for secrets. None returns a value.

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};

use super::Shared;
use crate::{
    audit::Action,
    error::Result,
    wire::{NewSecret, Principal, Secret, SecretEnded},
};

/// Sets a secret's value, also for the running tasks that have the secret.
#[utoipa::path(put, path = "/v1/secrets/{name}", params(("name" = String, Path)), request_body = NewSecret, responses((status = 200, description = "The secret, without its value", body = Secret)))]
pub(super) async fn set_secret(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(name): Path<String>,
    Json(new): Json<NewSecret>,
) -> Result<Json<Secret>> {
    let secret = plane.secrets.set(&name, &new.value, &admin.name).await?;
    plane
        .audit
        .record(Action::SecretSet, admin.name, name)
        .await;
    if let Err(error) = plane.secret_changes.spread().await {
        tracing::warn!(%error, "nodes will hear of a secret's new value later");
    }
    Ok(Json(secret))
}

/// The secrets, without their values.
#[utoipa::path(get, path = "/v1/secrets", responses((status = 200, description = "The secrets", body = Vec<Secret>)))]
pub(super) async fn list_secrets(State(plane): Shared) -> Result<Json<Vec<Secret>>> {
    plane.secrets.list().await.map(Json)
}

/// Removes a secret, for runs that start afterwards.
#[utoipa::path(delete, path = "/v1/secrets/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is removed")))]
pub(super) async fn remove_secret(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    plane.secrets.remove(&name).await?;
    plane
        .audit
        .record(Action::SecretRemoved, admin.name, name)
        .await;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes a secret, and ends its use by running tasks and their open connections.
#[utoipa::path(post, path = "/v1/secrets/{name}/end", params(("name" = String, Path)), responses((status = 200, description = "The nodes that confirmed it, and those that did not", body = SecretEnded)))]
pub(super) async fn end_secret(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(name): Path<String>,
) -> Result<Json<SecretEnded>> {
    plane.secret_changes.end(&admin.name, &name).await.map(Json)
}
