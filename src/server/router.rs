//! Builds the HTTP router from the public routes and the API.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};

use super::sessions::Sessions;
use super::{api, page, sign_in, webhook};
use crate::app::App;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                                       connect-src 'self'; form-action 'self'; base-uri 'none'; \
                                       frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The state that every HTTP handler shares.
#[derive(Clone)]
pub struct ServerState {
    pub app: Arc<App>,
    pub sessions: Arc<Sessions>,
}

/// Builds the router. The routes that are listed here are public. Every other path goes to the API's router, which
/// authenticates the caller first, even if the path does not exist.
pub fn router(app: Arc<App>) -> Router {
    let state = ServerState {
        sessions: Arc::new(Sessions::new(&app)),
        app,
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/webhook", post(webhook::from_forge))
        .route("/webhook/registry", post(webhook::from_registry))
        .route("/", get(page::asset))
        .route("/assets/{name}", get(page::asset))
        .route("/auth/methods", get(sign_in::methods))
        .route("/auth/token", post(sign_in::with_token))
        .route("/auth/login", get(sign_in::start_oidc))
        .route("/auth/callback", get(sign_in::finish_oidc))
        .route("/auth/logout", post(sign_in::sign_out))
        .merge(api::router())
        .layer(map_response(add_security_headers))
        .with_state(state)
}

async fn readiness(State(server): State<ServerState>) -> (StatusCode, &'static str) {
    if server.app.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
