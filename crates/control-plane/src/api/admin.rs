//! Routes for health, tokens and backups.

use std::io::Seek;

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::Shared;
use crate::{
    audit::Action,
    auth::{Member, Source, revoke_jwts},
    error::{Context, Error, Result},
    store::Recipient,
    wire::{ENCRYPTED_BACKUP, Identity, Issued, NewToken, Principal, Token},
};

/// Whether the process serves.
#[utoipa::path(get, path = "/healthz", responses((status = 204, description = "It does")))]
pub(super) async fn live() -> StatusCode {
    StatusCode::NO_CONTENT
}

/// Whether the replica can reach its store.
#[utoipa::path(get, path = "/readyz", responses((status = 204, description = "It can")))]
pub(super) async fn ready(State(plane): Shared) -> Result<StatusCode> {
    plane
        .state
        .refresh()
        .await
        .or(Err(Error::unavailable("the store cannot be reached")))?;
    Ok(StatusCode::NO_CONTENT)
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "The document", body = Object)))]
pub(super) async fn describe_api() -> Json<utoipa::openapi::OpenApi> {
    Json(super::document())
}

/// The caller's own name, groups, roles and teams.
#[utoipa::path(get, path = "/v1/caller", responses((status = 200, description = "The caller", body = Identity)))]
pub(super) async fn show_caller(
    State(plane): Shared,
    Extension(principal): Extension<Principal>,
) -> Result<Json<Identity>> {
    Ok(Json(Identity {
        author_of: Member::Author.teams_now(&plane.state, &principal).await?,
        viewer_of: Member::Viewer.teams_now(&plane.state, &principal).await?,
        principal,
    }))
}

/// Makes an API token.
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = 200, description = "The token", body = Issued)))]
pub(super) async fn create_token(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Extension(source): Extension<Source>,
    Json(new): Json<NewToken>,
) -> Result<Json<Issued>> {
    let roles: Vec<_> = new.roles.iter().map(ToString::to_string).collect();
    let holder = format!("{} ({})", new.name, roles.join(", "));
    let issued = plane.tokens.create(new, &source.lineage).await?;
    plane
        .audit
        .record(
            Action::TokenCreated,
            admin.name,
            format!("{} for {holder}", issued.id),
        )
        .await;
    Ok(Json(issued))
}

/// The API tokens, without their secrets.
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, description = "The tokens", body = Vec<Token>)))]
pub(super) async fn list_tokens(State(plane): Shared) -> Result<Json<Vec<Token>>> {
    plane.tokens.list().await.map(Json)
}

/// Revokes the token with this id, or all tokens with this name. For a name from an identity provider, it revokes the JWTs issued until now.
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(("id" = String, Path)), responses((status = 200, description = "The revoked tokens", body = Vec<Token>)))]
pub(super) async fn revoke_token(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<Vec<Token>>> {
    let revoked = plane
        .tokens
        .remove(|token| token.id == id || token.principal.name == id)
        .await?;
    if plane.gate.issuers.could_name(&id) {
        revoke_jwts(&plane.store, &id).await?;
    } else if revoked.is_empty() {
        return Err(
            Error::not_found("no token has this id or name").hint("see `stockade token list`")
        );
    }
    let detail = match revoked.iter().find(|token| token.id == id) {
        Some(token) => format!("{id} for {}", token.principal.name),
        None => id,
    };
    plane
        .audit
        .record(Action::TokenRevoked, admin.name, detail)
        .await;
    Ok(Json(revoked))
}

/// A misspelt parameter must not lead to a plain backup.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct BackupQuery {
    /// Encrypts it in the age format for these public keys, with commas between them.
    recipients: Option<String>,
}

/// A backup of the store. It holds the fleet's private keys.
#[utoipa::path(get, path = "/v1/backup", params(BackupQuery), responses((status = 200, description = "The backup", content(("application/jsonl"), ("application/octet-stream")))))]
pub(super) async fn download_backup(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Query(query): Query<BackupQuery>,
) -> Result<impl IntoResponse> {
    let (recipients, kind, detail) = match query.recipients {
        None => (Vec::new(), "application/jsonl", String::new()),
        Some(list) => (
            Recipient::parse_all(list.split(','))?,
            ENCRYPTED_BACKUP,
            format!("encrypted for {list}"),
        ),
    };
    // Through a file, so that a slow download does not hold the store.
    let spooling = "cannot spool the backup";
    let mut spool = tempfile::tempfile_in(&plane.config.data).context(spooling)?;
    plane
        .store
        .write_backup(spool.try_clone().context(spooling)?, &recipients)
        .await?;
    spool.rewind().context(spooling)?;
    plane
        .audit
        .record(Action::BackupTaken, admin.name, detail)
        .await;
    let body = Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(spool)));
    Ok(([(header::CONTENT_TYPE, kind)], body))
}
