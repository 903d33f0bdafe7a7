//! Accepts connections, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_native_tls::TlsAcceptor;

use crate::app::App;
use crate::base::{Diagnostic, Result};
use crate::connect::acceptor;

/// For a handshake, and for a request's head.
const PATIENCE: Duration = Duration::from_secs(30);

/// Serves until shutdown. Returns the address, with its scheme.
pub async fn serve_http(app: Arc<App>, address: SocketAddr) -> Result<String> {
    let failed = |error: std::io::Error| {
        Diagnostic::error("listen", format!("cannot listen on {address}: {error}"))
            .help("choose another `listen` address")
    };
    let mut tls = app.config().tls.as_ref().map(acceptor).transpose()?;
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().map_err(failed)?);
    if tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!(
            "{address} is open to other machines without TLS: set `tls`, or let only a proxy that has it connect"
        );
    }
    let (routes, mut reloads, shutdown) = (super::routes::router(app.clone()), app.reloads(), app.shutdown().clone());
    tokio::spawn(shutdown.run_until_cancelled_owned(async move {
        loop {
            tokio::select! {
                Ok(()) = reloads.changed() => match app.config().tls.as_ref().map(acceptor) {
                    Some(Err(error)) => tracing::error!("{}", error.context("the old certificate stays")),
                    fresh => tls = fresh.and_then(Result::ok).or(tls),
                },
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        let serving = serve_connection(stream, tls.clone(), routes.clone());
                        tokio::spawn(app.shutdown().clone().run_until_cancelled_owned(serving));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }));
    Ok(url)
}

async fn serve_connection(stream: tokio::net::TcpStream, tls: Option<TlsAcceptor>, routes: Router) {
    match tls {
        None => exchange(stream, routes).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await {
                exchange(stream, routes).await;
            }
        }
    }
}

async fn exchange(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    let _ = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}
