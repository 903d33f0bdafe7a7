//! The gateway's HTTP listener. Each connection carries one request, so one timeout bounds the whole exchange.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{CALL_PATH, CHUNK_BYTES, Request, Shared};
use crate::base::{Code, Diagnostic, Digest, Result, locked};
use crate::infra::descriptors::max_connections;

const MAX_CONNECTIONS: usize = 256;
/// A pod has one connection at a time, but many pods may be behind one proxy. A pod that is turned away calls again.
const MAX_CONNECTIONS_PER_ADDRESS: usize = 64;
/// This shorter timeout applies to the TLS handshake and to the headers, before the caller has shown a token.
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(300);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub fn start(address: SocketAddr, shared: Arc<Shared>) -> Result<JoinHandle<()>> {
    let listener = bind(address).map_err(|error| {
        Diagnostic::error(
            Code::Gateway,
            format!("the gateway cannot listen on {address}: {error}"),
        )
        .help("choose another `gateway.listen`; if a daemon has it, name that daemon's state folder")
    })?;
    Ok(tokio::spawn(accept_connections(listener, shared)))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn accept_connections(listener: TcpListener, shared: Arc<Shared>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(max_connections())));
    let mut permits_by_address: HashMap<IpAddr, Arc<Semaphore>> = HashMap::new();
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, caller)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        // An address with no open connection is forgotten, so that the map stays small.
        permits_by_address.retain(|_, permits| permits.available_permits() < MAX_CONNECTIONS_PER_ADDRESS);
        let address_permits = permits_by_address
            .entry(caller.ip())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_ADDRESS)));
        let Ok(address_permit) = address_permits.clone().try_acquire_owned() else {
            continue;
        };
        let serving = timeout(CONNECTION_TIMEOUT, serve_connection(stream, shared.clone()));
        tokio::spawn(async move {
            let _ = serving.await;
            drop(permit);
            drop(address_permit);
        });
    }
}

async fn serve_connection(stream: TcpStream, shared: Arc<Shared>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = locked(&shared.tls).clone() else {
        return serve_http(stream, &shared).await;
    };
    if let Ok(Ok(stream)) = timeout(UNAUTHENTICATED_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, &shared).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) {
    let service = hyper::service::service_fn(|request| async move {
        let mut response = Response::new(Full::<Bytes>::default());
        match forward(request, shared).await {
            Ok(body) => *response.body_mut() = Full::new(Bytes::from(body)),
            Err(status) => *response.status_mut() = status,
        }
        Ok::<_, Infallible>(response)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(UNAUTHENTICATED_TIMEOUT);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

/// Passes a request to the run that owns its token, and returns the run's reply.
async fn forward(request: http::Request<Incoming>, shared: &Shared) -> Result<Vec<u8>, StatusCode> {
    let run = find_run(request.headers(), shared).ok_or(StatusCode::UNAUTHORIZED)?;
    if request.method() != Method::POST || !request.uri().path().ends_with(CALL_PATH) {
        return Err(StatusCode::NOT_FOUND);
    }
    let body = Limited::new(request.into_body(), 2 * CHUNK_BYTES).collect().await;
    let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
    let (reply_to, reply) = oneshot::channel();
    run.send(Request { body, reply_to })
        .await
        .map_err(|_| StatusCode::UNAUTHORIZED)?;
    reply.await.map_err(|_| StatusCode::BAD_REQUEST)
}

fn find_run(headers: &HeaderMap, shared: &Shared) -> Option<mpsc::Sender<Request>> {
    let token = headers
        .get(header::AUTHORIZATION)?
        .as_bytes()
        .strip_prefix(b"Bearer ")?;
    let routes = locked(&shared.routes);
    Some(routes.get(&Digest::of_bytes(token))?.sender.clone())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn one_caller_cannot_take_every_connection() {
        let address = SocketAddr::from(([127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)], 21472));
        let _listener = start(address, Arc::default()).unwrap();
        let connect = async |from: u8| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, from], 0).into()).unwrap();
            socket.connect(address).await.unwrap()
        };
        let status = async |from: u8| {
            let mut stream = connect(from).await;
            let mut answer = String::new();
            let _ = stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await;
            let _ = stream.read_to_string(&mut answer).await;
            answer.split(' ').nth(1).map(str::to_owned)
        };
        let _idle = futures::future::join_all((0..MAX_CONNECTIONS_PER_ADDRESS).map(|_| connect(2))).await;
        assert_eq!(status(2).await, None);
        assert_eq!(status(3).await, Some("401".into()));
    }
}
