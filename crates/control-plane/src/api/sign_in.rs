//! Routes by which the console and `stockade login` get credentials. They need none themselves.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use jiff::Timestamp;

use super::Shared;
use crate::{
    audit::{Action, Rejected},
    auth,
    error::{Error, Refused, Result},
    plane::Plane,
    proxies,
    wire::{Session, SignInPage, SignInProof, SignOut},
};

const MAX_BODY_BYTES: usize = 64 << 10;
/// For a request's body and the provider's answers together.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn router(plane: &Arc<Plane>) -> Router<Arc<Plane>> {
    Router::new()
        .route("/sign-in", get(list_providers))
        .route("/sign-in/{provider}", get(show_page))
        .route("/sign-in/{provider}/token", post(start_session))
        .route("/sign-in/{provider}/revoke", post(end_session))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .route_layer(middleware::from_fn_with_state(Arc::clone(plane), guard))
}

/// Anyone may ask, so each address has a rate, and every refusal is recorded.
async fn guard(State(plane): Shared, request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<SocketAddr>();
    // Behind a proxy, one caller must not use up the rate of all.
    let peer = peer.map(|it| proxies::source(&plane.trusted_proxies, it.ip(), request.headers()));
    let peer = peer.map(|peer| peer.to_string()).unwrap_or_default();
    let action = format!("{} {}", request.method(), request.uri().path());
    let admitted = auth::origin::check(&request).and_then(|()| plane.gate.throttle_sign_in(&peer));
    let answer = match admitted {
        Ok(()) => tokio::time::timeout(PATIENCE, next.run(request))
            .await
            .map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the sign-in took too long")),
        Err(error) => Err(error),
    };
    let mut response = answer.into_response();
    if let Some(Refused(reason)) = response.extensions_mut().remove() {
        let detail = format!("{reason}: {action}");
        plane
            .audit
            .record_refusal(Rejected::Caller, peer, detail)
            .await;
    }
    response
}

async fn list_providers(State(plane): Shared) -> Json<Vec<String>> {
    Json(plane.gate.issuers.with_sign_in())
}

async fn show_page(State(plane): Shared, Path(provider): Path<String>) -> Result<Json<SignInPage>> {
    let url = plane.gate.issuers.sign_in_page(&provider).await?;
    Ok(Json(SignInPage { url }))
}

async fn start_session(
    State(plane): Shared,
    Path(provider): Path<String>,
    Json(proof): Json<SignInProof>,
) -> Result<Json<Session>> {
    let (token, refresh_token) = plane.gate.issuers.sign_in(&provider, &proof).await?;
    let (principal, source) = plane.gate.read_jwt(&token, true).await?;
    let is_renewal = matches!(proof, SignInProof::RefreshToken(_));
    let standing = async {
        auth::check_jwt(&plane.store, source.name(), source.issued).await?;
        plane.suspensions.check(&source.lineage).await
    };
    match standing.await {
        // The old refresh token is spent, so an outage of the store would end the session. This
        // opens no route: each of them makes the same checks.
        Err(error) if is_renewal && error.status.is_server_error() => {}
        verdict => verdict?,
    }
    if !is_renewal {
        let detail = format!("through `{provider}`");
        plane
            .audit
            .record(Action::SignedIn, &principal.name, detail)
            .await;
    }
    let left = source.expires.duration_since(Timestamp::now()).as_secs();
    Ok(Json(Session {
        caller: principal.name,
        token,
        expires_in: u32::try_from(left.max(0)).unwrap_or(u32::MAX),
        refresh_token,
    }))
}

async fn end_session(
    State(plane): Shared,
    Path(provider): Path<String>,
    Json(SignOut { refresh_token }): Json<SignOut>,
) -> Result<StatusCode> {
    let issuers = &plane.gate.issuers;
    issuers.sign_out(&provider, &refresh_token).await?;
    Ok(StatusCode::NO_CONTENT)
}
