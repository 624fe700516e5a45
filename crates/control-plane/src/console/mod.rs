//! The web console: static pages that call the API with their user's own credentials.
//!
//! The files hold no data and are open to anyone. What a page can show or do is up to the API.

use axum::{
    Json, Router,
    http::{HeaderMap, HeaderName, header},
    response::Redirect,
    routing::get,
};

use crate::auth;

/// Only the console's own files run, and no string can become markup or script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const GUARDS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::REFERRER_POLICY, "same-origin"),
    (
        HeaderName::from_static("cross-origin-opener-policy"),
        "same-origin",
    ),
];

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!($name))),*]
    };
}

/// Each file's path beneath `/console/`, with its text.
const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style/base.css",
    "style/code.css",
    "style/editor.css",
    "style/parts.css",
    "style/controls.css",
    "style/narrow.css",
    "main.js",
    "api.js",
    "credentials.js",
    "dom.js",
    "format.js",
    "patch.js",
    "editor/conflicts.js",
    "editor/draft.js",
    "editor/explain.js",
    "editor/files.js",
    "editor/merge.js",
    "editor/push.js",
    "editor/report.js",
    "editor/reviews.js",
    "editor/text.js",
    "pages/approvals.js",
    "pages/audit.js",
    "pages/blocks.js",
    "pages/editor.js",
    "pages/evidence.js",
    "pages/fleet.js",
    "pages/images.js",
    "pages/node.js",
    "pages/policies.js",
    "pages/revision.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/shadows.js",
    "pages/sign-in.js",
    "pages/snapshots.js",
    "pages/teams.js",
    "parts/changes.js",
    "parts/chart.js",
    "parts/code.js",
    "parts/events.js",
    "parts/folder.js",
    "parts/grant.js",
    "parts/dialog.js",
    "parts/filters.js",
    "parts/grid.js",
    "parts/invitations.js",
    "parts/layout.js",
    "parts/live.js",
    "parts/long.js",
    "parts/node-actions.js",
    "parts/nodes.js",
    "parts/outcome.js",
    "parts/paging.js",
    "parts/run-actions.js",
    "parts/run-log.js",
    "parts/run-outputs.js",
    "parts/stopping.js",
    "parts/text-changes.js",
    "vendor/codemirror.js",
    "vendor/licences.txt",
];

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let entrance = get(async || Redirect::temporary("/console/"));
    let router = Router::new()
        .route("/", entrance.clone())
        .route("/console", entrance)
        .route("/console/proxied", get(is_proxied));
    FILES.iter().fold(router, |router, &(name, text)| {
        let path = format!("/console/{}", name.trim_end_matches("index.html"));
        let kind = [(header::CONTENT_TYPE, media_type(name))];
        router.route(&path, get(async move || (GUARDS, kind, text)))
    })
}

/// Whether a proxy adds credentials to the browser's requests, so that it needs no token. Asking
/// the API would put a refusal in the audit log for every visit.
async fn is_proxied(headers: HeaderMap) -> Json<bool> {
    Json(auth::has_credentials(&headers))
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
