//! HTTP, with one request on each connection, so that one deadline bounds it all.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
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
/// A pod has one at a time, but many may be behind one proxy. One that is turned away calls again.
const CONNECTIONS_OF_ONE: usize = 64;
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
        // Each connection holds a copy of its address's entry.
        let mut callers: HashMap<IpAddr, Arc<()>> = HashMap::new();
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((stream, caller)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            callers.retain(|_, own| Arc::strong_count(own) > 1);
            let own = callers.entry(caller.ip()).or_default();
            if Arc::strong_count(own) <= CONNECTIONS_OF_ONE {
                let (serving, own) = (timeout(TIMEOUT, greet(stream, shared.clone())), own.clone());
                tokio::spawn(async move { (serving.await, permit, own) });
            }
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
            let (mut stream, mut answer) = (connect(from).await, String::new());
            let _ = stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await;
            let _ = stream.read_to_string(&mut answer).await;
            answer.split(' ').nth(1).map(str::to_owned)
        };
        let _idle = futures::future::join_all((0..CONNECTIONS_OF_ONE).map(|_| connect(2))).await;
        assert_eq!((status(2).await, status(3).await), (None, Some("401".into())));
    }
}
