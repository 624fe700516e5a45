//! Routes for the audit log, and for the metrics that follow it.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Query, State},
    http::header,
    response::IntoResponse,
};
use serde::Deserialize;
use stockade_protocol::audit::chain::Checkpoint;
use utoipa::IntoParams;

use super::{
    Shared,
    filters::{self, Pairs},
};
use crate::{
    auth::Sight,
    error::{Context, Result},
    wire::{AuditPage, AuditQuery, Point, Principal, SummaryQuery},
};

/// Records of the audit log. To follow it, ask again with `order=oldest`, `after` and `wait`.
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery), responses((status = 200, description = "The records", body = AuditPage)))]
pub(super) async fn query_audit(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Query(pairs): Query<Pairs>,
) -> Result<Json<AuditPage>> {
    let query: AuditQuery = filters::read(&filters::tidy(&plane, &caller, pairs).await?)?;
    let sight = Sight::of_runs(&plane.state, &caller).await?;
    plane.audit.query_of(&query, sight.teams()).await.map(Json)
}

/// Runs, denials and start times, over time.
#[utoipa::path(get, path = "/v1/audit/summary", params(SummaryQuery), responses((status = 200, description = "One point a step, oldest first", body = Vec<Point>)))]
pub(super) async fn summarise_audit(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
    Query(pairs): Query<Pairs>,
) -> Result<Json<Vec<Point>>> {
    let query: SummaryQuery = filters::read(&filters::tidy(&plane, &caller, pairs).await?)?;
    plane.audit.summary(&query).await.map(Json)
}

/// The signed end of the audit log.
#[utoipa::path(get, path = "/v1/audit/checkpoint", responses((status = 200, description = "The checkpoint", body = Object)))]
pub(super) async fn show_checkpoint(State(plane): Shared) -> Result<Json<Checkpoint>> {
    plane.audit.end().await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ExportQuery {
    /// Starts with a line for each rotation of the log's key, which older checkpoints need.
    successions: Option<bool>,
}

/// The whole audit log with its checkpoints, for verifying elsewhere.
#[utoipa::path(get, path = "/v1/audit/export", params(ExportQuery), responses((status = 200, description = "The log", content_type = "application/jsonl")))]
pub(super) async fn export_audit(
    State(plane): Shared,
    Query(query): Query<ExportQuery>,
) -> Result<impl IntoResponse> {
    let with_successions = query.successions.unwrap_or_default();
    let body = Body::from_stream(plane.audit.export_under_one_key(with_successions).await?);
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], body))
}

/// This replica's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", content_type = "text/plain")))]
pub(super) async fn show_metrics(State(plane): Shared) -> Result<impl IntoResponse> {
    plane.measure().await?;
    let text = stockade_telemetry::scrape().context("cannot encode the metrics")?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
