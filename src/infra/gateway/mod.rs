//! The server that the pods of Jobs call. It only passes each request to the run whose token the request carries.

mod listener;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use openssl::x509::X509;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_native_tls::TlsAcceptor;
use url::Url;

use crate::base::{Code, Diagnostic, Digest, DigestKey, Result, Secret, locked};
use crate::infra::connect::{acceptor, identity_from_seed};
use crate::model::config::GatewayConfig;

/// The path has a version because a pod of one release may call a daemon of the next.
pub const CALL_PATH: &str = "/v1/call";

/// The most bytes that one request or reply carries after its first line.
pub const CHUNK_BYTES: usize = 512 << 10;

/// The server that the pods of Jobs call. It lives as long as the process.
pub struct Gateway {
    config: Option<GatewayConfig>,
    /// The seed of the self-signed certificate. If no state folder supplies a seed, a random one is made at the first
    /// use.
    seed: Mutex<Option<Secret<[u8; 32]>>>,
    shared: Arc<Shared>,
    listener: Mutex<Option<JoinHandle<()>>>,
    /// The namespaces that have been cleared of an earlier process's Jobs, each as a connection and a namespace.
    swept_namespaces: Mutex<BTreeSet<(String, String)>>,
}

/// The state that the gateway shares with its listener.
#[derive(Default)]
struct Shared {
    /// The key of a route is the digest of its Job's token.
    routes: Mutex<HashMap<Digest, Route>>,
    tls: Mutex<Option<TlsAcceptor>>,
}

struct Route {
    job_name: String,
    sender: mpsc::Sender<Request>,
}

pub struct Request {
    pub body: Bytes,
    pub reply_to: oneshot::Sender<Vec<u8>>,
}

/// Receives the requests of one Job. The Job's token is valid until its inbox is dropped.
pub struct Inbox {
    pub requests: mpsc::Receiver<Request>,
    token_digest: Digest,
    shared: Arc<Shared>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        locked(&self.shared.routes).remove(&self.token_digest);
    }
}

impl Gateway {
    pub fn new(config: Option<GatewayConfig>, state_key: Option<DigestKey>) -> Self {
        let seed = state_key.map(|key| Secret::new(key.digest(&"the gateway's certificate").0));
        Self {
            config,
            seed: Mutex::new(seed),
            shared: Arc::default(),
            listener: Mutex::default(),
            swept_namespaces: Mutex::default(),
        }
    }

    /// Starts the listener if it is not running. Each call reads the certificate, so that a renewed one takes effect.
    pub fn listen(&self) -> Result<&GatewayConfig> {
        let Some(config) = &self.config else {
            return Err(
                Diagnostic::error(Code::Gateway, "trueup was started with no `gateway`, which Jobs need")
                    .help("set it in the config file, and restart trueup"),
            );
        };
        let mut listener = locked(&self.listener);
        match self.load_tls(config) {
            Ok(tls) => *locked(&self.shared.tls) = tls,
            Err(error) if listener.is_some() => tracing::warn!("the gateway keeps its last certificate: {error}"),
            Err(error) => return Err(error),
        }
        if listener.is_none() {
            *listener = Some(listener::start(config.listen, self.shared.clone())?);
        }
        Ok(config)
    }

    /// Checks the certificates, and returns the URL for pods. It does not bind the port, which a daemon may be using.
    pub fn check(&self, config: &GatewayConfig) -> Result<String> {
        if let Some(tls) = &config.tls {
            acceptor(tls)?;
        }
        self.ca_pem(config)?;
        Ok(config.url_for_pods())
    }

    /// Returns the CA certificates that pods must trust, if they are not to use the system's.
    pub fn ca_pem(&self, config: &GatewayConfig) -> Result<Option<String>> {
        if config.makes_certificate() {
            let (_, certificate) = self.self_signed_identity(config)?;
            return Ok(Some(certificate));
        }
        config.ca_file.as_deref().map(read_certificates).transpose()
    }

    /// Starts to accept the token that has this digest.
    pub fn open_inbox(&self, token_digest: Digest, job_name: &str) -> Inbox {
        let (sender, requests) = mpsc::channel(1);
        let route = Route {
            job_name: job_name.to_owned(),
            sender,
        };
        locked(&self.shared.routes).insert(token_digest, route);
        Inbox {
            requests,
            token_digest,
            shared: self.shared.clone(),
        }
    }

    /// Returns whether a run in this process is following the Job.
    pub fn has_inbox_for(&self, job_name: &str) -> bool {
        locked(&self.shared.routes)
            .values()
            .any(|route| route.job_name == job_name)
    }

    /// Notes that a namespace is being swept, and returns true only the first time for each namespace.
    pub fn begin_sweep(&self, connection: &str, namespace: &str) -> bool {
        locked(&self.swept_namespaces).insert((connection.to_owned(), namespace.to_owned()))
    }

    /// Frees the port for the next process. All runs must have ended.
    pub async fn close(&self) {
        let listener = locked(&self.listener).take();
        if let Some(listener) = listener {
            listener.abort();
            let _ = listener.await;
        }
    }

    fn load_tls(&self, config: &GatewayConfig) -> Result<Option<TlsAcceptor>> {
        if config.makes_certificate() {
            let (acceptor, _) = self.self_signed_identity(config)?;
            return Ok(Some(acceptor));
        }
        config.tls.as_ref().map(acceptor).transpose()
    }

    /// Returns the identity that trueup uses when the config file gives none, and its certificate in PEM.
    fn self_signed_identity(&self, config: &GatewayConfig) -> Result<(TlsAcceptor, String)> {
        let mut slot = locked(&self.seed);
        let seed = match &mut *slot {
            Some(seed) => seed,
            None => slot.insert(random_seed()?),
        };
        let url = Url::parse(&config.url).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        identity_from_seed(seed.expose(), host)
    }
}

fn random_seed() -> Result<Secret<[u8; 32]>> {
    let mut bytes = [0; 32];
    openssl::rand::rand_bytes(&mut bytes).map_err(|error| Diagnostic::error(Code::Io, error.to_string()))?;
    Ok(Secret::new(bytes))
}

/// Parses a PEM file and encodes its certificates again, so that a private key in the same file never reaches a pod.
fn read_certificates(file: &Path) -> Result<String> {
    let content = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
    let mut pem = Vec::new();
    for certificate in X509::stack_from_pem(&content).unwrap_or_default() {
        pem.extend(certificate.to_pem().unwrap_or_default());
    }
    if pem.is_empty() {
        return Err(Diagnostic::io("load", file, "it holds no certificate").help("give `gateway.caFile` in PEM"));
    }
    Ok(String::from_utf8_lossy(&pem).into_owned())
}
