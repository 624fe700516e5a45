//! Routes for passes of the suite on demand, and for evidence reports.

use axum::{
    Extension, Json,
    extract::{Query, State},
    http::header,
    response::IntoResponse,
};

use super::Shared;
use crate::{
    error::Result,
    wire::{EvidenceFormat, EvidenceQuery, NodeVerdict, Principal, Verification},
};

/// Runs the adversarial suite on nodes now, and waits for their verdicts.
#[utoipa::path(post, path = "/v1/verify", request_body = Verification, responses((status = 200, description = "What came of it on each node", body = Vec<NodeVerdict>)))]
pub(super) async fn verify_nodes(
    State(plane): Shared,
    Extension(admin): Extension<Principal>,
    Json(asked): Json<Verification>,
) -> Result<Json<Vec<NodeVerdict>>> {
    plane.evidence.verify(&admin.name, &asked).await.map(Json)
}

/// A signed report of every node, revision and gap in coverage. Keep its bytes as they are.
#[utoipa::path(get, path = "/v1/evidence", params(EvidenceQuery), responses((status = 200, description = "The report", content((Object = "application/json"), (String = "text/html")))))]
pub(super) async fn make_evidence(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Query(query): Query<EvidenceQuery>,
) -> Result<impl IntoResponse> {
    let kind = match query.format.unwrap_or_default() {
        EvidenceFormat::Json => "application/json",
        EvidenceFormat::Html => "text/html; charset=utf-8",
    };
    let report = plane.evidence.report(&caller.name, &query).await?;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, report))
}
