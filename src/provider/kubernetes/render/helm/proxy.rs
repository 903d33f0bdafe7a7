//! Lets Helm read the cluster for one rendering, as the project's identity, without being given a credential.
//!
//! The proxy listens on loopback, with a certificate and a token of its own. It forwards only plain reads, and records
//! each. It answers a repeated request from its cache, so that every run of Helm sees the same cluster.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_native_tls::TlsAcceptor;

use super::capabilities::ExtraCapabilities;
use crate::base::json::{entries, items, text};
use crate::base::{Code, Diagnostic, Digest, Json, decoy, locked};
use crate::infra::connect::loopback_identity;
use crate::infra::vault::random_id;
use crate::model::plan::Stop;
use crate::provider::kubernetes::api::{Api, JSON};
use crate::provider::kubernetes::render::decode_base64;

/// A running proxy. Dropping it stops the listener and closes every connection.
pub struct Proxy {
    /// The kubeconfig with which Helm reaches the proxy.
    pub kubeconfig: Json,
    handler: Arc<Handler>,
    accept_task: JoinHandle<()>,
}

/// What Helm has read from the cluster so far.
#[derive(Clone, Default)]
pub struct ClusterReads {
    /// The percent-decoded paths of the objects and lists that the chart looked up, whether or not they exist.
    pub paths: BTreeSet<String>,
    /// The values, in base64, of the Secrets that the chart read by name.
    pub named_secrets: BTreeSet<String>,
    /// The values, in base64, of the Secrets that the chart listed.
    pub listed_secrets: BTreeSet<String>,
    /// Why a request could not be served. The rendering must then fail even if Helm succeeds, because Helm takes some
    /// failures to mean that an API does not exist, and leaves out the objects that need it.
    pub failure: Option<Stop>,
}

impl ClusterReads {
    pub fn has_secrets(&self) -> bool {
        !self.named_secrets.is_empty() || !self.listed_secrets.is_empty()
    }
}

/// What the Secrets contain when the proxy serves them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretValues {
    Real,
    Decoys,
}

impl Proxy {
    pub async fn start(api: Arc<Api>, capabilities: ExtraCapabilities) -> Result<Self, Stop> {
        let cannot_listen = |error| Diagnostic::error(Code::Io, format!("cannot listen on loopback for Helm: {error}"));
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let (tls, certificate) = loopback_identity()?;
        let token = random_id()? + &random_id()?;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {
                "server": format!("https://{address}"), "certificate-authority-data": certificate,
            }}],
            "users": [{"name": "only", "user": {"token": token}}],
        });
        let handler = Arc::new(Handler {
            api,
            capabilities,
            authorization_digest: Digest::of_bytes(format!("Bearer {token}").as_bytes()),
            cache: Mutex::default(),
            reads: Mutex::default(),
            serves_decoys: AtomicBool::new(false),
        });
        let accept_task = tokio::spawn(accept_connections(listener, tls, handler.clone()));
        Ok(Self {
            kubeconfig,
            handler,
            accept_task,
        })
    }

    /// Chooses whether later responses have the Secrets' real values or decoys.
    pub fn serve_secrets(&self, values: SecretValues) {
        let serves_decoys = values == SecretValues::Decoys;
        self.handler.serves_decoys.store(serves_decoys, Ordering::SeqCst);
    }

    pub fn reads(&self) -> ClusterReads {
        locked(&self.handler.reads).clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accept_task.abort();
    }
}

/// Accepts connections until the task is aborted. That drops the `JoinSet`, which aborts the connections too.
async fn accept_connections(listener: TcpListener, tls: TlsAcceptor, handler: Arc<Handler>) {
    let mut connections = JoinSet::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                let error = Diagnostic::error(Code::Io, format!("cannot accept Helm's connection: {error}"));
                locked(&handler.reads).failure = Some(error.into());
                return;
            }
        };
        connections.spawn(serve_connection(stream, tls.clone(), handler.clone()));
        // Free the tasks of the connections that have closed.
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection(stream: TcpStream, tls: TlsAcceptor, handler: Arc<Handler>) {
    let _ = stream.set_nodelay(true);
    let Ok(stream) = tls.accept(stream).await else { return };
    let handler = &handler;
    let service = service_fn(|request| async move {
        let mut reply = handler.handle(&request).await;
        // Decoys are put in last, so that the cache and the recorded reads keep the real values.
        if handler.serves_decoys.load(Ordering::SeqCst)
            && let Some(body) = replace_secrets_with_decoys(&reply.body)
        {
            reply.body = body.into();
        }
        Ok::<_, Infallible>(reply.into_response())
    });
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

/// Answers Helm's requests. All of a proxy's connections share one handler.
struct Handler {
    api: Arc<Api>,
    capabilities: ExtraCapabilities,
    /// The digest of the `Authorization` header that a request must have.
    authorization_digest: Digest,
    cache: Mutex<HashMap<CacheKey, Reply>>,
    reads: Mutex<ClusterReads>,
    serves_decoys: AtomicBool,
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    path: String,
    /// The request's `Accept` header, which chooses the form of a discovery document.
    accept: String,
}

impl Handler {
    async fn handle(&self, request: &Request<Incoming>) -> Reply {
        let header_text = |name| {
            let value = request.headers().get(name);
            value.and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        if Digest::of_bytes(header_text(header::AUTHORIZATION).as_bytes()) != self.authorization_digest {
            return Reply::error(StatusCode::UNAUTHORIZED, "the token is not this rendering's");
        }
        // The query is dropped, so no request can become a watch.
        let path = request.uri().path();
        let kind = match classify(path) {
            Some(kind) if request.method() == Method::GET => kind,
            _ => return Reply::error(StatusCode::FORBIDDEN, "a chart may only read objects"),
        };
        let accept = header_text(header::ACCEPT);
        let cache_key = CacheKey {
            path: path.to_owned(),
            accept: accept.to_owned(),
        };
        if let Some(cached) = locked(&self.cache).get(&cache_key) {
            return cached.clone();
        }

        // Objects are always read as JSON, so that the values of Secrets can be found in them.
        let accept = if kind == ReadKind::Discovery { accept } else { JSON };
        let upstream = match self.api.send(Method::GET, path, accept, None).await {
            Ok(upstream) => upstream,
            Err(stop) => {
                locked(&self.reads).failure = Some(stop);
                return Reply::error(StatusCode::BAD_GATEWAY, "the cluster did not answer");
            }
        };
        let reply = match kind {
            ReadKind::Discovery => self.amend_discovery(path, upstream.status, upstream.body),
            ReadKind::Objects => {
                self.record_lookup(path, &upstream.body);
                Reply::json(upstream.status, upstream.body)
            }
        };
        // If a concurrent request has filled the cache in the meantime, its reply wins.
        locked(&self.cache).entry(cache_key).or_insert(reply).clone()
    }

    /// Returns the cluster's discovery document with the extra capabilities added.
    fn amend_discovery(&self, path: &str, status: StatusCode, body: Vec<u8>) -> Reply {
        let mut document = if status.is_success() {
            serde_json::from_slice(&body).unwrap_or_default()
        } else {
            Json::Null
        };
        if status.is_success() || status == StatusCode::NOT_FOUND {
            self.capabilities.amend(path, &mut document);
        }
        if document.is_null() {
            return Reply::json(status, body);
        }
        // Helm tells the two forms of the list of groups apart by the content type.
        let content_type = match text(&document["apiVersion"]).strip_prefix("apidiscovery.k8s.io/") {
            Some(version) => format!("{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"),
            None => JSON.to_owned(),
        };
        Reply {
            status: StatusCode::OK,
            content_type,
            body: document.to_string().into(),
        }
    }

    /// Records that the chart looked up `path`, and the values of any Secrets in the response.
    fn record_lookup(&self, path: &str, body: &[u8]) {
        let response: Json = serde_json::from_slice(body).unwrap_or_default();
        let mut reads = locked(&self.reads);
        reads
            .paths
            .insert(percent_decode_str(path).decode_utf8_lossy().into_owned());
        match text(&response["kind"]) {
            "Secret" => reads.named_secrets.extend(encoded_values(&response)),
            "SecretList" => {
                for secret in items(&response["items"]) {
                    reads.listed_secrets.extend(encoded_values(secret));
                }
            }
            _ => {}
        }
    }
}

fn encoded_values(secret: &Json) -> impl Iterator<Item = String> {
    entries(&secret["data"]).map(|(_, value)| text(value).to_owned())
}

/// Returns `body` with a decoy for each value. Returns `None` unless `body` is a Secret or a list of Secrets.
fn replace_secrets_with_decoys(body: &[u8]) -> Option<String> {
    let mut response: Json = serde_json::from_slice(body).ok()?;
    let secrets: &mut [Json] = match text(&response["kind"]) {
        "Secret" => std::slice::from_mut(&mut response),
        "SecretList" => response["items"].as_array_mut()?,
        _ => return None,
    };
    for secret in secrets {
        let Some(data) = secret["data"].as_object_mut() else {
            continue;
        };
        for value in data.values_mut() {
            // PEM is left alone, because a chart may parse a certificate and would fail on its decoy.
            if let Some(plaintext) = decode_base64(text(value))
                && !plaintext.starts_with("-----BEGIN ")
            {
                *value = STANDARD.encode(decoy(&plaintext)).into();
            }
        }
    }
    Some(response.to_string())
}

/// A response to Helm, in a form that can be cached.
#[derive(Clone)]
struct Reply {
    status: StatusCode,
    content_type: String,
    body: Bytes,
}

impl Reply {
    fn json(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            content_type: JSON.to_owned(),
            body: body.into(),
        }
    }

    /// Creates an error in the form in which the API server sends one.
    fn error(status: StatusCode, message: &str) -> Self {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": status.as_u16(),
            "message": message,
        });
        Self::json(status, body.to_string())
    }

    fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(Full::new(self.body));
        *response.status_mut() = self.status;
        if let Ok(content_type) = self.content_type.parse() {
            response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        }
        response
    }
}

/// The kinds of request that the proxy forwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReadKind {
    /// The server's version, or a list of API groups or kinds.
    Discovery,
    /// One object, or a list of them.
    Objects,
}

/// Returns what a GET of `path` reads, or `None` if the path is not allowed.
///
/// No subresource is allowed, since one such as a pod's `exec` or `proxy` can have an effect even on a GET.
fn classify(path: &str) -> Option<ReadKind> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let segments: Vec<&str> = decoded.strip_prefix('/')?.split('/').collect();
    if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
        return None;
    }
    let after_api_version = match &segments[..] {
        ["version" | "api" | "apis"] | ["api" | "apis", _] | ["apis", _, _] => return Some(ReadKind::Discovery),
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => return None,
    };
    match after_api_version {
        ["watch" | "proxy", ..] => None,
        [_] | [_, _] | ["namespaces", _, _] | ["namespaces", _, _, _] => Some(ReadKind::Objects),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_discovery_objects_and_lists_may_be_read() {
        let cases = [
            ("/version", Some(ReadKind::Discovery)),
            ("/apis/apps/v1", Some(ReadKind::Discovery)),
            ("/api/v1/namespaces/shop", Some(ReadKind::Objects)),
            ("/api/v1/namespaces/shop/secrets", Some(ReadKind::Objects)),
            ("/apis/apps/v1/namespaces/shop/deployments/web", Some(ReadKind::Objects)),
            ("/api/v1/namespaces/shop/pods/web/log", None),
            ("/api/v1/namespaces/shop/pods/web%2Flog", None),
            ("/api/v1/nodes/one/proxy", None),
            ("/api/v1/watch/pods", None),
            ("/api/v1/pods/..", None),
            ("/metrics", None),
        ];
        for (path, expected) in cases {
            assert_eq!(classify(path), expected, "{path}");
        }
    }
}
