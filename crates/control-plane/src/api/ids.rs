//! Short ids: finds the whole one, among those that the caller may see.

use axum::{
    Extension, Json,
    extract::{Path, Request, State},
    http::Uri,
    middleware::Next,
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use stockade_protocol::run::RunId;

use super::Shared;
use crate::{
    auth::Sight,
    error::{Error, Result},
    plane::Plane,
    short_id::ShortId,
    wire::{IdKind, Page, Principal, Role, RunQuery, WholeId},
};

/// How many ids an error lists.
const LISTED: usize = 5;

/// The whole id that starts or ends with these characters, among those that the caller may see.
#[utoipa::path(get, path = "/v1/ids/{kind}/{short}", params(("kind" = inline(IdKind), Path), ("short" = String, Path)), responses((status = 200, description = "The only such id", body = WholeId)))]
pub(super) async fn complete_id(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Path((kind, short)): Path<(IdKind, String)>,
) -> Result<Json<WholeId>> {
    let id = complete(&plane, &caller, kind, &short).await?;
    Ok(Json(WholeId { id }))
}

/// Why the short id in a request's path stands for no single id.
#[derive(Clone)]
struct Incomplete(Error);

/// Before routing, puts the whole id in place of a short one, so that no handler need know of them.
pub(super) async fn complete_path(
    State(plane): Shared,
    mut request: Request,
    next: Next,
) -> Response {
    let Some((kind, given, before, after)) = split(request.uri()) else {
        return next.run(request).await;
    };
    let id = match whole(kind, &given) {
        Some(id) => Ok(id),
        None => {
            let headers = request.headers().clone();
            // Whoever has no valid credentials is left to the route's guard.
            let Ok((caller, source)) = Box::pin(plane.gate.examine(&headers)).await else {
                return next.run(request).await;
            };
            let admitted = Box::pin(plane.suspensions.check_quickly(&source.lineage)).await;
            match admitted.and_then(|()| plane.gate.throttle(&caller)) {
                Ok(()) => Box::pin(complete(&plane, &caller, kind, &given)).await,
                Err(error) => Err(error),
            }
        }
    };
    match id {
        Ok(id) => {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query = format!("{before}{id}{after}").parse().ok();
            if let Ok(uri) = Uri::from_parts(parts) {
                *request.uri_mut() = uri;
            }
        }
        Err(error) => drop(request.extensions_mut().insert(Incomplete(error))),
    }
    next.run(request).await
}

/// Behind a route's guard, answers a request whose short id stands for no single id.
pub(super) async fn refuse_incomplete(mut request: Request, next: Next) -> Response {
    match request.extensions_mut().remove() {
        Some(Incomplete(error)) => error.into_response(),
        None => next.run(request).await,
    }
}

/// The id in `/v1/COLLECTION/ID…` if it needs completing, with the text before and after it.
fn split(uri: &Uri) -> Option<(IdKind, String, String, String)> {
    let target = uri.path_and_query()?.as_str();
    let (collection, rest) = target.strip_prefix("/v1/")?.split_once('/')?;
    let kind = match collection {
        "runs" | "sandboxes" | "quarantine" => IdKind::Runs,
        "approvals" => IdKind::Approvals,
        "snapshots" => IdKind::Snapshots,
        "kept" => IdKind::Kept,
        "nodes" => IdKind::Nodes,
        _ => return None,
    };
    let (sent, after) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let given = percent_decode_str(sent).decode_utf8().ok()?;
    // Any other word may be a route's own, such as `survey`.
    let is_an_id = match kind {
        IdKind::Nodes => ShortId::of_node(&given).is_some(),
        _ => ShortId::of_ulid(&given).is_ok(),
    };
    (is_an_id && whole(kind, &given).as_deref() != Some(sent)).then(|| {
        let before = format!("/v1/{collection}/");
        (kind, given.into_owned(), before, after.to_owned())
    })
}

/// The id as it is stored, if all of it was given.
fn whole(kind: IdKind, given: &str) -> Option<String> {
    match kind {
        IdKind::Nodes => ShortId::of_node(given)?.whole_node(),
        _ => given.trim().parse::<RunId>().ok().map(String::from),
    }
}

/// A whole id is given back whether or not it exists, since the audit log outlasts what it names.
pub(super) async fn complete(
    plane: &Plane,
    caller: &Principal,
    kind: IdKind,
    given: &str,
) -> Result<String> {
    if let Some(id) = whole(kind, given) {
        return Ok(id);
    }
    let short = match kind {
        IdKind::Nodes => ShortId::of_node(given).ok_or_else(|| {
            Error::invalid("a node's id is `node-` and 12 hex digits")
                .hint("give all of it, or at least 4 of its first or last digits")
        })?,
        _ => ShortId::of_ulid(given)?,
    };
    let sight = Sight::of_runs(&plane.state, caller).await?;
    let (noun, lister, mut ids) = match kind {
        IdKind::Runs => ("run", "runs", runs(plane, caller, &sight, &short).await?),
        IdKind::Approvals => (
            "request for approval",
            "approvals",
            approvals(plane, caller).await?,
        ),
        IdKind::Snapshots => {
            let snapshots = super::snapshots::in_sight(plane, caller, &sight).await?;
            let ids = snapshots.iter().map(|snapshot| snapshot.id.to_string());
            ("snapshot", "snapshot", ids.collect())
        }
        IdKind::Kept => ("archive", "kept", archives(plane, caller).await?),
        IdKind::Nodes => {
            let nodes = plane.fleet.list().await?;
            (
                "node",
                "fleet",
                nodes.into_iter().map(|node| node.id).collect(),
            )
        }
    };
    ids.retain(|id| short.fits(id));
    match ids.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(Error::not_found(format_args!(
            "no {noun} has an id that starts or ends with {short}"
        ))
        .hint(format_args!(
            "give the whole id, or see `stockade {lister} list`"
        ))),
        _ => {
            let mut message = format!("{short} is ambiguous: more than one {noun} has such an id");
            if kind != IdKind::Nodes || sight.teams().is_none() {
                let more = if ids.len() > LISTED { ", …" } else { "" };
                ids.truncate(LISTED);
                message += &format!(" ({}{more})", ids.join(", "));
            }
            Err(Error::conflict(message).hint("give more of the id"))
        }
    }
}

async fn runs(
    plane: &Plane,
    caller: &Principal,
    sight: &Sight,
    short: &ShortId,
) -> Result<Vec<String>> {
    let whose = sight.teams().map(|teams| (caller.name.as_str(), teams));
    let query = RunQuery {
        id: Some(short.to_string()),
        ..RunQuery::default()
    };
    let page = Page {
        before: None,
        limit: Some(LISTED as u32 + 1),
    };
    let runs = plane.runs.records.search(whose, &query, &page).await?;
    Ok(runs.iter().map(|run| run.id.to_string()).collect())
}

async fn approvals(plane: &Plane, caller: &Principal) -> Result<Vec<String>> {
    let mut ids = Vec::<String>::new();
    loop {
        let page = Page {
            before: ids.last().cloned(),
            limit: Some(u32::MAX),
        };
        let found = plane.approvals.history(caller, &page).await?;
        ids.extend(found.iter().map(|approval| approval.id.to_string()));
        if found.len() < page.size() {
            return Ok(ids);
        }
    }
}

async fn archives(plane: &Plane, caller: &Principal) -> Result<Vec<String>> {
    if !caller.roles.contains(&Role::Admin) {
        return Ok(Vec::new());
    }
    let survey = plane.runs.archives().await?;
    if let Some(node) = survey.unanswered.keys().next() {
        let message = format!("cannot tell which archive is meant, since {node} gave no answer");
        return Err(Error::conflict(message).hint("give the whole id"));
    }
    Ok(survey.kept.iter().map(|kept| kept.id.to_string()).collect())
}
