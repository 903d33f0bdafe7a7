//! HTTP, with one request on each connection, so that one deadline bounds it all.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use http::{Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{PATH, PIECE_BYTES, Request, Shared};
use crate::base::{Diagnostic, Digest, Result, locked};

const CONNECTIONS: usize = 256;
/// For whoever has not yet shown a token.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(300);

pub fn start(address: SocketAddr, shared: Arc<Shared>) -> Result<JoinHandle<()>> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    let listener = bind().map_err(|error| {
        Diagnostic::error("gateway", format!("the gateway cannot listen on {address}: {error}"))
            .help("choose another `gateway.listen`; if a daemon has it, name that daemon's state folder")
    })?;
    let permits = Arc::new(Semaphore::new(CONNECTIONS));
    Ok(tokio::spawn(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let serving = timeout(TIMEOUT, greet(stream, shared.clone()));
            tokio::spawn(async move { (serving.await, permit) });
        }
    }))
}

async fn greet(stream: TcpStream, shared: Arc<Shared>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = locked(&shared.tls).clone() else { return serve(stream, &shared).await };
    if let Ok(Ok(stream)) = timeout(GREETING_TIMEOUT, tls.accept(stream)).await {
        serve(stream, &shared).await;
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) {
    let service = hyper::service::service_fn(|request| async move {
        let (status, body) = match pass_on(request, shared).await {
            Ok(body) => (StatusCode::OK, body),
            Err(status) => (status, Vec::new()),
        };
        let mut response = Response::new(Full::new(Bytes::from(body)));
        *response.status_mut() = status;
        Ok::<_, Infallible>(response)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

async fn pass_on(request: http::Request<Incoming>, shared: &Shared) -> Result<Vec<u8>, StatusCode> {
    let token =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let run = token.and_then(|token| Some(locked(&shared.lines).get(&Digest::of_bytes(token))?.1.clone()));
    let run = run.ok_or(StatusCode::UNAUTHORIZED)?;
    if request.method() != Method::POST || !request.uri().path().ends_with(PATH) {
        return Err(StatusCode::NOT_FOUND);
    }
    let body = Limited::new(request.into_body(), 2 * PIECE_BYTES).collect().await;
    let (body, (answer, answered)) = (body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes(), oneshot::channel());
    run.send(Request { body, answer }).await.map_err(|_| StatusCode::UNAUTHORIZED)?;
    answered.await.map_err(|_| StatusCode::BAD_REQUEST)
}
