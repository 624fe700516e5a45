//! What stands before every route: who is asking, and whether they may.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{
    BoxError,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, future::BoxFuture, stream};

use super::pace::{Intake, Patience};
use crate::{
    audit::{Rejected, keep_source},
    auth::{self, Member, Source},
    error::{Error, Refused, Result},
    plane::Plane,
    sandbox_tokens::SandboxTokens,
    wire::{Principal, Role},
};

/// How long a check of credentials holds for more of a request's body.
pub(super) const CHECK_HOLDS: Duration = Duration::from_secs(1);

/// Who may use a route: whoever has one of the roles, or belongs to some team in this way.
type Callers = (&'static [Role], Option<Member>);

/// Answers a request, and records every refusal of its caller, whichever step made it.
pub(super) async fn guard(
    State((plane, (roles, member), intake)): State<(Arc<Plane>, Callers, Intake)>,
    request: Request,
    next: Next,
) -> Response {
    if roles.is_empty() {
        return next.run(request).await;
    }
    let action = format!("{} {}", request.method(), request.uri().path());
    // A suspension cuts these while they are open, and none of them starts a run.
    let is_cut_later =
        request.method().is_safe() || request.uri().path().starts_with("/v1/sandboxes/");
    let principal = match auth::origin::check(&request) {
        Ok(()) => authenticate(&plane, request.headers(), request.uri()).await,
        Err(forged) => Err(forged),
    };
    let (actor, answer) = match principal {
        Ok(caller) => (
            caller.0.name.clone(),
            match admit(&plane, &caller, (roles, member), is_cut_later).await {
                Ok(()) => answer(&plane, caller, intake, request, next).await,
                Err(error) => Err(error),
            },
        ),
        Err(error) => {
            let peer = request.extensions().get::<SocketAddr>();
            let peer = peer.map(SocketAddr::to_string).unwrap_or_default();
            let holder = Box::pin(holder(&plane, request.headers(), &error)).await;
            (holder.unwrap_or(peer), Err(error))
        }
    };
    let mut response = answer.into_response();
    if let Some(Refused(reason)) = response.extensions_mut().remove() {
        plane
            .audit
            .record_refusal(Rejected::Caller, actor, format!("{reason}: {action}"))
            .await;
    }
    response
}

async fn authenticate(
    plane: &Plane,
    headers: &HeaderMap,
    uri: &Uri,
) -> Result<(Principal, Source)> {
    match auth::bearer(headers).filter(|secret| SandboxTokens::is_one(secret)) {
        Some(secret) => Box::pin(plane.sandbox_tokens.check(secret, uri.path())).await,
        None => plane.gate.examine(headers).await,
    }
}

/// Whose credentials these are or were, if they are genuine. It only names a refusal in the log.
async fn holder(plane: &Plane, headers: &HeaderMap, refusal: &Error) -> Option<String> {
    if !refusal.status.is_client_error() {
        return None;
    }
    match auth::bearer(headers).filter(|secret| SandboxTokens::is_one(secret)) {
        Some(secret) => plane.sandbox_tokens.holder(secret).await,
        None => plane.gate.holder(headers).await,
    }
}

async fn admit(
    plane: &Plane,
    (principal, source): &(Principal, Source),
    (roles, member): Callers,
    is_cut_later: bool,
) -> Result<()> {
    match is_cut_later {
        true => plane.suspensions.check_quickly(&source.lineage).await?,
        false => plane.suspensions.check(&source.lineage).await?,
    }
    if roles.iter().any(|role| principal.roles.contains(role)) {
        return plane.gate.throttle(principal);
    }
    if let Some(member) = member
        && !member.teams_now(&plane.state, principal).await?.is_empty()
    {
        return plane.gate.throttle(principal);
    }
    let roles: Vec<_> = roles.iter().map(|role| format!("`{role}`")).collect();
    let message = format!("`{}` needs the role {}", principal.name, roles.join(" or "));
    Err(Error::new(StatusCode::FORBIDDEN, message))
}

/// The route's answer, or the reason why its request's body was not read to the end.
async fn answer(
    plane: &Arc<Plane>,
    (principal, source): (Principal, Source),
    intake: Intake,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    request.extensions_mut().insert(principal);
    request.extensions_mut().insert(source.clone());
    let suspensions = Arc::clone(&plane.suspensions);
    let mut suspended = Box::pin(suspensions.until_suspended(source.lineage.clone()));
    let failure = Arc::default();
    let request = watch_body(
        Arc::clone(plane),
        request,
        source,
        intake,
        Arc::clone(&failure),
    );
    let response = tokio::select! {
        response = carry_out(request, next) => response?,
        refusal = &mut suspended => return Err(refusal),
    };
    match (failure.get(), intake) {
        (Some(failure), _) => Err(failure.clone()),
        (None, Intake::Whole(limit)) if response.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            let message = format!(
                "the request's body is above the limit of {} MiB",
                limit >> 20
            );
            Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message))
        }
        (None, _) => Ok(cut_off_at(suspended, response)),
    }
}

/// Makes an answer that is streamed fail once its caller is suspended.
fn cut_off_at(suspended: BoxFuture<'static, Error>, response: Response) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        let chunks = stream::try_unfold(
            (body.into_data_stream(), suspended),
            async |(mut body, mut suspended)| {
                let next = tokio::select! {
                    biased;
                    refusal = &mut suspended => return Err(BoxError::from(refusal)),
                    next = body.next() => next.transpose()?,
                };
                Ok(next.map(|chunk| (chunk, (body, suspended))))
            },
        );
        Body::from_stream(chunks.fuse())
    })
}

/// A caller who leaves gives up a run or a question. A change goes on, to its audit record.
async fn carry_out(request: Request, next: Next) -> Result<Response> {
    let path = request.uri().path();
    let is_a_runs = path.starts_with("/v1/runs") || path.starts_with("/v1/sandboxes");
    if request.method().is_safe() || (is_a_runs && !path.ends_with("/cancel")) {
        return Ok(next.run(request).await);
    }
    Ok(tokio::spawn(keep_source(next.run(request))).await?)
}

/// Makes a body fail when it stalls, or once its credentials no longer hold: it can carry a
/// shell's commands for hours. The reason is left in `failure`.
fn watch_body(
    plane: Arc<Plane>,
    request: Request,
    source: Source,
    intake: Intake,
    failure: Arc<OnceLock<Error>>,
) -> Request {
    let patience = Patience::new(intake, request.headers());
    let (headers, uri) = (request.headers().clone(), request.uri().clone());
    let fixed = (plane, headers, uri, source, patience, failure);
    request.map(|body| {
        let chunks = stream::try_unfold(
            (body.into_data_stream(), Instant::now(), fixed),
            async |(mut body, mut checked, fixed)| {
                let (plane, headers, uri, source, patience, failure) = &fixed;
                let keep = |error: Error| failure.get_or_init(|| error).clone();
                let next = patience.wait(body.next()).await.map_err(keep)?;
                let Some(chunk) = next.transpose()? else {
                    return Ok::<_, BoxError>(None);
                };
                if checked.elapsed() > CHECK_HOLDS {
                    check_again(plane, headers, uri, source)
                        .await
                        .map_err(keep)?;
                    checked = Instant::now();
                }
                Ok(Some((chunk, (body, checked, fixed))))
            },
        );
        Body::from_stream(chunks.fuse())
    })
}

/// While credentials cannot be checked, the body is held back. Failing it would cut a task's input.
pub(super) async fn check_again(
    plane: &Plane,
    headers: &HeaderMap,
    uri: &Uri,
    source: &Source,
) -> Result<()> {
    loop {
        let verdict = async {
            match source.outlasts_expiry {
                true => auth::check_jwt(&plane.store, source.name(), source.issued).await?,
                false => drop(authenticate(plane, headers, uri).await?),
            }
            plane.suspensions.check_quickly(&source.lineage).await
        };
        match verdict.await {
            Err(error) if error.status.is_server_error() => tokio::time::sleep(CHECK_HOLDS).await,
            verdict => return verdict,
        }
    }
}
