use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};

use super::sessions::Sessions;
use super::{api, page, sign_in, webhook};
use crate::app::App;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// What every handler works with.
#[derive(Clone)]
pub struct Site {
    pub app: Arc<App>,
    pub sessions: Arc<Sessions>,
}

/// What is listed here is open. Everything else is the API's, which first asks who is calling.
pub fn router(app: Arc<App>) -> Router {
    let ready = async |State(site): State<Site>| match site.app.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/webhook", post(|State(site): State<Site>, request: Request| webhook::receive(site.app, request)))
        .route("/", get(page::asset))
        .route("/assets/{name}", get(page::asset))
        .route("/auth/methods", get(sign_in::methods))
        .route("/auth/token", post(sign_in::with_token))
        .route("/auth/login", get(sign_in::begin))
        .route("/auth/callback", get(sign_in::finish))
        .route("/auth/logout", post(sign_in::end))
        .fallback(api::answer)
        .layer(axum::middleware::map_response(guard))
        .with_state(Site { sessions: Arc::new(Sessions::new(&app)), app })
}

async fn guard(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
