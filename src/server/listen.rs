//! Accepts HTTP connections, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_native_tls::TlsAcceptor;

use super::ACCEPT_RETRY_DELAY;
use super::connections::{Connections, SignedIn};
use super::router::router;
use crate::app::App;
use crate::base::{Code, Diagnostic, Result};
use crate::infra::connect::acceptor;
use crate::infra::descriptors::max_connections;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Starts serving HTTP in the background until shutdown. Returns the URL that it listens on.
pub async fn serve_http(app: Arc<App>, address: SocketAddr) -> Result<String> {
    let listen_error = |error: std::io::Error| {
        Diagnostic::error(Code::Listen, format!("cannot listen on {address}: {error}"))
            .help("choose another `listen` address")
    };
    let mut tls = load_tls(&app)?;
    let listener = TcpListener::bind(address).await.map_err(listen_error)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().map_err(listen_error)?);
    if tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!(
            "{address} is open to other machines without TLS: set `tls`, or let only a proxy that has it connect"
        );
    }

    let router = router(app.clone());
    let mut reloads = app.watch_reloads();
    let shutdown = app.shutdown().clone();
    let mut connections = Connections::new(max_connections());
    let accept_loop = async move {
        loop {
            tokio::select! {
                Ok(()) = reloads.changed() => match load_tls(&app) {
                    Ok(Some(renewed)) => tls = Some(renewed),
                    // A reload never turns TLS off.
                    Ok(None) => {}
                    Err(error) => tracing::error!("{}", error.context("the old certificate stays")),
                },
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        connections.make_room().await;
                        let signed_in = SignedIn::default();
                        let connection = serve_connection(stream, tls.clone(), router.clone(), signed_in.clone());
                        let task = tokio::spawn(app.shutdown().clone().run_until_cancelled_owned(connection));
                        connections.add(task, signed_in);
                    }
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
                },
            }
        }
    };
    tokio::spawn(shutdown.run_until_cancelled_owned(accept_loop));
    Ok(url)
}

/// Reads the certificate and key that the config file names. Returns `None` if it has no `tls`.
fn load_tls(app: &App) -> Result<Option<TlsAcceptor>> {
    app.config().tls.as_ref().map(acceptor).transpose()
}

async fn serve_connection(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, signed_in: SignedIn) {
    let Some(tls) = tls else {
        return serve_requests(stream, router, signed_in).await;
    };
    if let Ok(Ok(tls_stream)) = tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        serve_requests(tls_stream, router, signed_in).await;
    }
}

async fn serve_requests(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, signed_in: SignedIn) {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_READ_TIMEOUT);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(signed_in.clone());
        router.call(request)
    });
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
