//! The authenticated HTTP routes: `/api/v1` and `/metrics`.
//!
//! `table.rs` lists the routes. Both the axum router here and the OpenAPI document are built from that list.
//!
//! A request is checked in this order, and the first check that fails gives the response:
//!
//! 1. The caller is authenticated (401, or 403 for a missing CSRF token).
//! 2. The path exists (404) and accepts the method (405).
//! 3. The caller has the route's role in some project (403).
//! 4. The body is within its limit (413), and the query and the body are valid (400).
//! 5. The app checks the role in the project that the request is about (403 or 404).

mod bodies;
pub mod client;
mod openapi;
mod request;
mod route;
mod self_service;
mod streams;
mod table;

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
pub use openapi::document;
use request::{ApiRequest, PathParams};
use route::{Handler, Method, Route};
use table::ROUTES;

use super::connections::SignedIn;
use super::reply::{error_response, json_response, read_body};
use super::router::ServerState;
use super::sessions::Caller;
use crate::app::{self, Permissions};
use crate::base::{Code, Diagnostic, Result};
use crate::view::Report;

const ROUTE_HELP: &str = "/api/v1/openapi.json lists them";

/// Builds the router for every route in the table, with a fallback for all other paths.
///
/// axum runs a handler's extractors from left to right. Every handler here takes a [`Caller`] before [`PathParams`], so
/// that only an authenticated caller learns which routes exist.
pub(super) fn router() -> Router<ServerState> {
    let mut routes_by_path: BTreeMap<&str, Vec<&'static Route>> = BTreeMap::new();
    for route in ROUTES.iter() {
        routes_by_path.entry(&route.path).or_default().push(route);
    }
    let mut router = Router::new();
    for (path, routes) in routes_by_path {
        router = router.route(path, method_router(&routes));
    }
    router.fallback(async |_: Caller| error_response(no_such_route()))
}

/// Builds the handlers for the routes that share one path.
fn method_router(routes: &[&'static Route]) -> MethodRouter<ServerState> {
    let method_names: Vec<&str> = routes.iter().map(|route| route.method.as_str()).collect();
    let allowed_methods = method_names.join(", ");
    let refuse_method = move |_: Caller, _: PathParams| async move { method_not_allowed(allowed_methods) };
    // Without a handler of its own, axum would give `HEAD` to the `GET` handler. The API does not offer `HEAD`.
    let mut method_router = any(refuse_method.clone()).head(refuse_method);

    for &route in routes {
        let handler = move |State(server), caller, path_params, request| async move {
            let response = handle(route, server, caller, path_params, request).await;
            response.unwrap_or_else(error_response)
        };
        method_router = match route.method {
            Method::Get => method_router.get(handler),
            Method::Post => method_router.post(handler),
            Method::Put => method_router.put(handler),
        };
    }
    method_router
}

async fn handle(
    route: &Route,
    server: ServerState,
    caller: Caller,
    path_params: PathParams,
    http_request: Request,
) -> Result<Response> {
    let permissions = &caller.permissions;
    // The role is checked before the body is read, so that a caller without it cannot use up memory.
    permissions.require_in_some_project(route.required_role)?;
    let (parts, body) = http_request.into_parts();
    if let Some(signed_in) = parts.extensions.get::<SignedIn>() {
        signed_in.mark();
    }
    let limits = server.app.config().limits;
    let body = match route.method {
        // `PUT` uploads a module's state, which can be much larger than any other body.
        Method::Put => read_body(body, limits.manifest_bytes, "manifestBytes").await?,
        Method::Get | Method::Post => read_body(body, limits.api_bytes, "apiBytes").await?,
    };
    let request = ApiRequest::new(route, path_params, parts.uri.query(), body, &permissions.name)?;

    match route.handler {
        Handler::Report(to_app_request) => {
            let mut report = send_to_app(&server, permissions, to_app_request(&request)?).await?;
            if let Some(me) = &mut report.me {
                me.csrf = caller.csrf_token;
            }
            Ok(json_response(StatusCode::OK, &report))
        }
        Handler::Backup => {
            let requester = request.requester_with_reason()?;
            let report = send_to_app(&server, permissions, app::Request::Backup { requester }).await?;
            streams::backup(&server, report)
        }
        Handler::Events => Ok(streams::events(server, parts.headers)),
        Handler::Metrics => {
            let metrics = server.app.metrics(permissions)?;
            Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics).into_response())
        }
        Handler::OpenApi => Ok(json_response(StatusCode::OK, &document())),
    }
}

/// Has the app answer a request.
///
/// If the caller hangs up, the server drops this future. That is meant to cancel a sync or a wait, so that `sync --yes`
/// approves nothing once its caller has gone. Any other request runs in its own task, and is never left half done.
async fn send_to_app(server: &ServerState, permissions: &Permissions, request: app::Request) -> Result<Report> {
    if matches!(request, app::Request::Sync { .. } | app::Request::Wait { .. }) {
        return server.app.answer_as(permissions, request).await;
    }
    let app = server.app.clone();
    let permissions = permissions.clone();
    match tokio::spawn(async move { app.answer_as(&permissions, request).await }).await {
        Ok(answer) => answer,
        Err(_panic) => Err(Diagnostic::error(Code::Internal, "trueup hit an internal error").help("please report it")),
    }
}

fn no_such_route() -> Diagnostic {
    Diagnostic::error(Code::NotFound, "there is no such route").help(ROUTE_HELP)
}

fn method_not_allowed(allowed_methods: String) -> Response {
    let error = Diagnostic::error(Code::WrongMethod, format!("this route takes {allowed_methods}")).help(ROUTE_HELP);
    ([(header::ALLOW, allowed_methods)], error_response(error)).into_response()
}

#[cfg(test)]
mod tests {
    /// axum panics while it builds a router if a path is invalid, or if two routes conflict.
    #[test]
    fn axum_accepts_every_route_in_the_table() {
        assert!(super::router().has_routes());
    }
}
