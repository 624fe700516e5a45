//! What stands before every route: who is asking, and whether they may.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    BoxError,
    body::Body,
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, stream};

use crate::{
    auth,
    error::{Error, Result},
    plane::Plane,
    wire::{Principal, Role},
};

/// How long a check of credentials holds for more of a request's body.
const CHECK_HOLDS: Duration = Duration::from_secs(1);

pub(super) async fn guard(
    State((plane, roles)): State<(Arc<Plane>, &'static [Role])>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    if roles.is_empty() {
        return Ok(next.run(request).await);
    }
    let action = format!("{} {}", request.method(), request.uri().path());
    let principal = match auth::origin::check(&request) {
        Ok(()) => auth::authenticate(&plane, request.headers()).await,
        Err(forged) => Err(forged),
    };
    let (actor, refusal) = match principal {
        Ok(principal) if roles.iter().any(|role| principal.roles.contains(role)) => {
            plane.gate.throttle(&principal)?;
            request.extensions_mut().insert(principal);
            return carry_out(checking_again(plane, request), next).await;
        }
        Ok(Principal { name, .. }) => {
            let roles: Vec<_> = roles.iter().map(|role| format!("`{role}`")).collect();
            let message = format!("`{name}` needs the role {}", roles.join(" or "));
            (name, Error::new(StatusCode::FORBIDDEN, message))
        }
        Err(error) => {
            let peer = request.extensions().get::<SocketAddr>();
            (peer.map(SocketAddr::to_string).unwrap_or_default(), error)
        }
    };
    if refusal.status.is_client_error() {
        plane
            .record_refusal("caller_refused", actor, format!("{refusal}: {action}"))
            .await;
    }
    Err(refusal)
}

/// A caller who leaves gives up a run or a question. A change goes on, to its audit record.
async fn carry_out(request: Request, next: Next) -> Result<Response> {
    let path = request.uri().path();
    let is_a_runs = path.starts_with("/v1/runs") || path.starts_with("/v1/sandboxes");
    if request.method().is_safe() || (is_a_runs && !path.ends_with("/cancel")) {
        return Ok(next.run(request).await);
    }
    Ok(tokio::spawn(next.run(request)).await?)
}

/// A body can carry a shell's commands for hours. It fails once its credentials no longer hold.
fn checking_again(plane: Arc<Plane>, request: Request) -> Request {
    let state = (plane, request.headers().clone(), Instant::now());
    request.map(|body| {
        let chunks = stream::try_unfold(
            (body.into_data_stream(), state),
            async |(mut body, (plane, headers, mut checked))| {
                let Some(chunk) = body.next().await.transpose()? else {
                    return Ok::<_, BoxError>(None);
                };
                if checked.elapsed() > CHECK_HOLDS {
                    auth::authenticate(&plane, &headers).await?;
                    checked = Instant::now();
                }
                Ok(Some((chunk, (body, (plane, headers, checked)))))
            },
        );
        Body::from_stream(chunks.fuse())
    })
}
