use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};

use crate::app::App;
use crate::base::{Diagnostic, Result};

/// Serves `/healthz`, `/readyz` and `/webhook` until shutdown.
pub async fn serve_http(app: Arc<App>, address: SocketAddr) -> Result<SocketAddr> {
    let failed = |error: std::io::Error| {
        Diagnostic::error("listen", format!("cannot listen on {address}: {error}"))
            .help("choose another `listen` address")
    };
    let listener = tokio::net::TcpListener::bind(address).await.map_err(failed)?;
    let (bound, shutdown) = (listener.local_addr().map_err(failed)?, app.shutdown().clone());
    let webhook = post({
        let app = app.clone();
        move |request| super::webhook::receive(app, request)
    });
    let ready = async move || {
        if app.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let routes =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/webhook", webhook);
    tokio::spawn(async move { shutdown.run_until_cancelled(axum::serve(listener, routes).into_future()).await });
    Ok(bound)
}
