//! The HTTP API: its routes, and the roles that each needs.

mod admin;
mod approvals;
mod audit;
mod channel;
mod evidence;
mod filters;
mod fleet;
mod folder_body;
mod guard;
mod http;
mod ids;
mod inventory;
mod keys;
mod pace;
mod quarantine;
mod result;
mod review;
mod revisions;
mod runs;
mod sandbox_access;
mod sandbox_files;
mod sandboxes;
mod secrets;
mod sign_in;
mod snapshots;
mod suspects;
mod suspensions;
mod teams;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderValue, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{self, MethodRouter},
};
use stockade_protocol::run::RunId;
use utoipa::{
    OpenApi,
    openapi::{
        self, Ref, RefOr, ResponseBuilder, Schema,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

pub(crate) use self::http::serve;
use self::{pace::Intake, result::Unread};
use crate::{
    audit::with_source,
    auth::Member,
    console,
    error::Error,
    plane::Plane,
    proxies,
    wire::{
        Role::{self, Admin, Author, Delegate, Monitor, Run, View},
        RunMode,
    },
};

const MAX_BODY_BYTES: usize = 2 << 20;
/// The largest policy folder, in base64, with its names.
const MAX_PUSH_BYTES: usize = 20 << 20;

type Shared = State<Arc<Plane>>;

/// Declares each route once, for the router and the OpenAPI document. A caller needs one of the
/// roles, or must be such a member of `teams`, for which the handler limits its answer. A route with
/// no role is open to anyone. A body is read whole, unless it is `Streamed`.
macro_rules! routes {
    ($($method:ident $module:ident::$handler:ident [$($role:ident),*] $(teams $member:ident)? $(body $limit:ident)? $(=> $intake:ident)?;)*) => {
        #[derive(OpenApi)]
        #[openapi(
            info(title = "Stockade", description = "Runs untrusted code under Cedar policies."),
            paths($($module::$handler),*),
            components(schemas(Error, RunId, RunMode)),
        )]
        struct Annotations;

        fn routes() -> Vec<Route> {
            vec![$(Route {
                operation: stringify!($handler),
                roles: &[$($role),*],
                member: None$(.or(Some(Member::$member)))?,
                intake: None$(.or(Some(Intake::Whole($limit))))?$(.or(Some(Intake::$intake)))?,
                handler: routing::$method($module::$handler),
            }),*]
        }
    };
}

routes! {
    get admin::live [];
    get admin::ready [];
    get admin::describe_api [];
    get admin::show_caller [Admin, Author, Run, View, Delegate, Monitor] teams Any;
    post admin::create_token [Admin];
    get admin::list_tokens [Admin];
    delete admin::revoke_token [Admin];
    get admin::download_backup [Admin];

    get keys::show_keys [Admin, View];
    post keys::rotate_ca [Admin];
    post keys::finish_ca_rotation [Admin];
    post keys::rotate_audit_key [Admin];
    post keys::rotate_secrets_key [Admin];

    get audit::query_audit [Admin, View] teams Viewer;
    get audit::summarise_audit [Admin, View];
    get audit::show_checkpoint [Admin, View];
    get audit::export_audit [Admin, View];
    get audit::show_metrics [Monitor, View];

    get ids::complete_id [Run, Delegate, View, Author, Admin] teams Any;

    post runs::start_run [Run, Delegate];
    get runs::list_runs [Run, Delegate, View, Admin] teams Viewer;
    get runs::show_run [Run, Delegate, View, Admin] teams Viewer;
    get runs::await_result [Run, Delegate];
    get runs::follow_run [Run, Delegate];
    post runs::send_input [Run, Delegate] => Streamed;
    post runs::find_held_files [Run, Delegate];
    post runs::cancel_run [Run, Delegate, Admin];

    get sandboxes::list_tasks [Run];
    get sandboxes::show_tasks_version [Run];
    post sandboxes::create_sandbox [Run, Delegate];
    post sandboxes::operate_sandbox [Run, Delegate];
    put sandbox_files::write_file [Run, Delegate] => Streamed;
    put sandbox_files::upload_folder [Run, Delegate] => Streamed;
    post channel::open_channel [Run, Delegate];
    get sandbox_access::list_sandboxes [Run, Delegate, View, Admin] teams Viewer;
    post sandbox_access::create_sandbox_token [Run, Delegate];

    get approvals::list_approvals [Run, Delegate, View, Author, Admin] teams Any;
    get approvals::show_approval [Run, Delegate, View, Author, Admin] teams Any;
    post approvals::approve_request [Run, Delegate, View, Author, Admin] teams Any;
    post approvals::deny_request [Run, Delegate, View, Author, Admin] teams Any;

    get snapshots::list_snapshots [Run, Delegate, View, Admin] teams Viewer;
    delete snapshots::remove_snapshot [Run, Delegate, Admin];

    get suspects::show_live_run [Run, Delegate, View, Admin] teams Viewer;
    post suspects::freeze_run [Admin];
    post suspects::thaw_run [Admin];
    get suspects::list_frozen [Admin, View];
    post suspects::keep_files [Admin];
    get suspects::list_kept [Admin];
    get suspects::show_kept [Admin];
    get suspects::fetch_kept [Admin];
    delete suspects::remove_kept [Admin];

    get quarantine::list_quarantine [Admin];
    get quarantine::survey_quarantine [Admin];
    get quarantine::list_withheld [Admin];
    get quarantine::fetch_withheld [Admin];

    post revisions::push_policy [Author] body MAX_PUSH_BYTES;
    post revisions::roll_back_policy [Author];
    get revisions::list_revisions [Author, View] teams Any;
    get revisions::show_revision [Author, View] teams Any;
    get revisions::pull_revision [Author, View] teams Any;
    post revisions::rotate_signing_key [Admin];

    post review::review_draft [Author] body MAX_PUSH_BYTES;
    post review::explain_draft [Author] body MAX_PUSH_BYTES;
    post review::merge_draft [Author] body MAX_PUSH_BYTES;
    get review::show_changes [Author, View] teams Any;
    get review::show_text_changes [Author, View] teams Any;
    post review::derive_grant [Author, View] teams Any;

    get inventory::list_images [Admin, View];
    get inventory::list_teams [Admin, Author, View] teams Any;

    post teams::push_team [Author] teams Author;
    post teams::review_team [Author] teams Author;
    post teams::explain_team [Author] teams Author;
    post teams::merge_team [Author] teams Author;

    put secrets::set_secret [Admin];
    get secrets::list_secrets [Admin, Author];
    delete secrets::remove_secret [Admin];
    post secrets::end_secret [Admin];

    post evidence::verify_nodes [Admin];
    get evidence::make_evidence [Admin, View];

    get fleet::list_nodes [Admin, View];
    post fleet::drain_node [Admin];
    post fleet::resume_node [Admin];
    post fleet::readmit_node [Admin];
    post fleet::revoke_node [Admin];
    post fleet::label_node [Admin];
    delete fleet::remove_node [Admin];
    get fleet::list_invitations [Admin];
    post fleet::invite_node [Admin];
    delete fleet::withdraw_invitation [Admin];
    get fleet::list_blocks [Admin, View];
    post fleet::add_block [Admin];
    post fleet::lift_block [Admin];
    get suspensions::list_suspensions [Admin, View];
    post suspensions::suspend_caller [Admin];
    post suspensions::reinstate_caller [Admin];
}

struct Route {
    operation: &'static str,
    roles: &'static [Role],
    member: Option<Member>,
    intake: Option<Intake>,
    handler: MethodRouter<Arc<Plane>>,
}

/// The operations under one path of the document.
fn operations(item: &mut openapi::PathItem) -> impl Iterator<Item = &mut openapi::path::Operation> {
    [
        &mut item.get,
        &mut item.post,
        &mut item.put,
        &mut item.delete,
    ]
    .into_iter()
    .flatten()
}

fn router(plane: &Arc<Plane>) -> Router {
    let mut router = console::router().merge(sign_in::router(plane));
    let mut routes = routes();
    for (path, item) in &mut Annotations::openapi().paths.paths {
        for operation in operations(item) {
            let is_it =
                |route: &mut Route| operation.operation_id.as_deref() == Some(route.operation);
            for Route {
                roles,
                member,
                intake,
                mut handler,
                ..
            } in routes.extract_if(.., is_it)
            {
                let intake = intake.unwrap_or(Intake::Whole(MAX_BODY_BYTES));
                if let Intake::Whole(limit) = intake {
                    handler = handler.layer(DefaultBodyLimit::max(limit));
                }
                let state = (Arc::clone(plane), (roles, member), intake);
                let guard = middleware::from_fn_with_state(state, guard::guard);
                let handler = handler.route_layer(middleware::from_fn(ids::refuse_incomplete));
                router = router.route(path, handler.route_layer(guard));
            }
        }
    }
    let routed: Router = router
        .layer(Extension(Unread::default()))
        .layer(middleware::map_response(finish))
        .with_state(Arc::clone(plane));
    // A router's own layers come after routing, which is too late to change a path.
    Router::new()
        .fallback_service(routed)
        .layer(middleware::from_fn_with_state(
            Arc::clone(plane),
            ids::complete_path,
        ))
        .layer(middleware::from_fn_with_state(
            Arc::clone(plane),
            note_source,
        ))
}

/// Gives the audit log the caller's address, for whatever the request makes it record.
async fn note_source(State(plane): Shared, request: Request, next: Next) -> Response {
    let Some(peer) = request.extensions().get::<SocketAddr>().copied() else {
        return next.run(request).await;
    };
    let source = proxies::source(&plane.trusted_proxies, peer.ip(), request.headers());
    with_source(source, next.run(request)).await
}

/// The handlers' annotations, with what all routes share.
fn document() -> openapi::OpenApi {
    let (mut document, routes) = (Annotations::openapi(), routes());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);
    components.schemas.values_mut().for_each(name_one_variant);
    let error = openapi::Content::new(Some(Ref::from_schema_name("Error")));
    let error = ResponseBuilder::new()
        .description("An error")
        .content("application/json", error)
        .build();
    for operation in document.paths.paths.values_mut().flat_map(operations) {
        operation
            .responses
            .responses
            .insert("default".into(), error.clone().into());
        let route = routes
            .iter()
            .find(|route| operation.operation_id.as_deref() == Some(route.operation));
        let any_role = route.into_iter().flat_map(|route| route.roles);
        operation.security = Some(
            any_role
                .map(|role| SecurityRequirement::new("token", [role.to_string()]))
                .collect(),
        );
    }
    document
}

/// An enum with data is an object whose one key names the variant. The derive allows further keys.
fn name_one_variant(schema: &mut RefOr<Schema>) {
    let RefOr::T(Schema::OneOf(variants)) = schema else {
        return;
    };
    for variant in &mut variants.items {
        if let RefOr::T(Schema::Object(object)) = variant
            && object.properties.len() == 1
        {
            object.max_properties = Some(1);
        }
    }
}

/// Gives the framework's own refusals the API's error body, and keeps every answer out of caches.
async fn finish(response: Response) -> Response {
    let (mut head, mut body) = response.into_parts();
    let is_json = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind == "application/json");
    if head.status.is_client_error() && !is_json {
        // The text is in memory already, and may quote much of the request.
        let text = axum::body::to_bytes(body, usize::MAX)
            .await
            .unwrap_or_default();
        let error = match text.is_empty() {
            true => Error::new(head.status, head.status),
            false => Error::new(head.status, String::from_utf8_lossy(&text)),
        };
        body = error.into_response().into_body();
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
    }
    head.headers
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    head.headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    pace::give_up_if_unread(Response::from_parts(head, body))
}
