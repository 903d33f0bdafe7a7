//! The listener that Jobs' pods call. It only hands each request to the run whose token it bears.

mod listener;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_native_tls::TlsAcceptor;

use crate::base::{Diagnostic, Digest, Result, locked};
use crate::config::GatewayConfig;
use crate::connect::acceptor;

/// Pods of one release may call a daemon of the next.
pub const PATH: &str = "/v1/call";

/// The most that one request or answer carries, apart from its first line.
pub const PIECE_BYTES: usize = 512 << 10;

/// It lives as long as the process.
pub struct Gateway {
    config: Option<GatewayConfig>,
    shared: Arc<Shared>,
    listener: Mutex<Option<JoinHandle<()>>>,
    /// The places that have been cleared of an earlier process's Jobs.
    swept: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Shared {
    /// By the digest of each token, with the name of its Job.
    lines: Mutex<HashMap<Digest, (String, mpsc::Sender<Request>)>>,
    tls: Mutex<Option<TlsAcceptor>>,
}

pub struct Request {
    pub body: Bytes,
    pub answer: oneshot::Sender<Vec<u8>>,
}

/// The requests of one Job. Its token is good until this is dropped.
pub struct Line {
    pub requests: mpsc::Receiver<Request>,
    token: Digest,
    shared: Arc<Shared>,
}

impl Drop for Line {
    fn drop(&mut self) {
        locked(&self.shared.lines).remove(&self.token);
    }
}

impl Gateway {
    pub fn new(config: Option<GatewayConfig>) -> Self {
        Self { config, shared: Arc::default(), listener: Mutex::default(), swept: Mutex::default() }
    }

    /// Starts to, unless it does already. The certificate is read each time, so that a renewed one takes effect.
    pub fn listen(&self) -> Result<&GatewayConfig> {
        let config = self.config.as_ref().ok_or_else(|| {
            Diagnostic::error("gateway", "trueup was started with no `gateway`, which Jobs need")
                .help("set it in the operator's file, and restart trueup")
        })?;
        let mut listener = locked(&self.listener);
        match config.tls.as_ref().map(acceptor).transpose() {
            Ok(tls) => *locked(&self.shared.tls) = tls,
            Err(error) if listener.is_some() => tracing::warn!("the gateway keeps its last certificate: {error}"),
            Err(error) => return Err(error),
        }
        if listener.is_none() {
            *listener = Some(listener::start(config.listen, self.shared.clone())?);
        }
        Ok(config)
    }

    /// Tries what `listen` would read, and leaves the port alone, since a daemon may have it.
    pub fn check(config: &GatewayConfig) -> Result<String> {
        config.tls.as_ref().map(acceptor).transpose()?;
        Self::authority(config)?;
        Ok(format!("{}{}", config.url, if config.is_exposed() { "; it is not encrypted" } else { "" }))
    }

    /// The CA that pods are to trust, in PEM.
    pub fn authority(config: &GatewayConfig) -> Result<Option<String>> {
        let Some(file) = &config.ca_file else { return Ok(None) };
        let pem = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
        // Encoded afresh, so that a key in the same file stays here.
        let all = openssl::x509::X509::stack_from_pem(&pem).unwrap_or_default();
        let pem: Vec<u8> = all.iter().flat_map(|one| one.to_pem().unwrap_or_default()).collect();
        match pem.is_empty() {
            true => Err(Diagnostic::io("load", file, "it holds no certificate").help("give `gateway.caFile` in PEM")),
            false => Ok(Some(String::from_utf8_lossy(&pem).into_owned())),
        }
    }

    pub fn open(&self, token: Digest, job: &str) -> Line {
        let (sender, requests) = mpsc::channel(1);
        locked(&self.shared.lines).insert(token, (job.to_owned(), sender));
        Line { requests, token, shared: self.shared.clone() }
    }

    pub fn serves(&self, job: &str) -> bool {
        locked(&self.shared.lines).values().any(|(name, _)| name == job)
    }

    /// True only the first time for each.
    pub fn is_new_place(&self, place: String) -> bool {
        locked(&self.swept).insert(place)
    }

    /// Frees the port for the next process. Runs must have ended.
    pub async fn close(&self) {
        let listener = locked(&self.listener).take();
        if let Some(listener) = listener {
            listener.abort();
            let _ = listener.await;
        }
    }
}
