//! A pod's client for the daemon's gateway. It retries, because the daemon may be restarting.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use axum::body::Bytes;
use http::StatusCode;
use reqwest::Certificate;
use reqwest::redirect::Policy;
use tokio::time::{Instant, sleep};

use crate::base::text::causes;
use crate::infra::exec::job::wire::{self, DaemonReply, PodRequest};
use crate::infra::gateway::CALL_PATH;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// A pod that has no state to keep gives up after this long without the daemon.
const MAX_RETRY_TIME: Duration = Duration::from_secs(60);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct GatewayClient {
    client: reqwest::Client,
    url: String,
    token: String,
    retries_forever: bool,
}

pub struct Reply {
    pub message: DaemonReply,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn is_done(&self) -> bool {
        matches!(self.message, DaemonReply::Done)
    }
}

struct Failure {
    cause: String,
    /// A retry would not help, unless another daemon takes over.
    is_permanent: bool,
}

impl Failure {
    fn permanent(cause: &str) -> Self {
        Self {
            cause: cause.to_owned(),
            is_permanent: true,
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.status() == Some(StatusCode::UNAUTHORIZED) {
            return Self::permanent("it does not know this Job's token: the run is over, or that is another trueup");
        }
        let cause = causes(&error.without_url());
        Self {
            is_permanent: cause.contains("certificate verify failed"),
            cause,
        }
    }
}

impl GatewayClient {
    pub fn new(url: &str) -> io::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if url.starts_with("https:")
            && let Ok(pem) = fs::read(Path::new(wire::SHARED_DIR).join(wire::CA_FILE))
        {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem).map_err(io::Error::other)?);
        }
        Ok(Self {
            client: builder.build().map_err(io::Error::other)?,
            url: format!("{}{CALL_PATH}", url.trim_end_matches('/')),
            token: fs::read_to_string(Path::new(wire::SECRET_DIR).join(wire::TOKEN_FILE))?,
            retries_forever: false,
        })
    }

    /// Makes the client retry after any failure, for a pod that has a state which must not be lost.
    /// Even a daemon that does not know the pod's token may just not have found its ticket yet.
    pub fn retry_forever(&mut self) {
        self.retries_forever = true;
    }

    /// Sends a request until it gets a reply. A refusal by the daemon is an error, and is never retried.
    pub async fn call(&self, request: &PodRequest, bytes: &[u8]) -> io::Result<Reply> {
        let body = Bytes::from(wire::encode(request, bytes));
        let started = Instant::now();
        loop {
            let failure = match self.attempt(body.clone()).await {
                Ok(Reply {
                    message: DaemonReply::Refused(reason),
                    ..
                }) => return Err(io::Error::other(reason)),
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            if !self.retries_forever && (failure.is_permanent || started.elapsed() > MAX_RETRY_TIME) {
                let message = format!("cannot use the gateway at {}: {}", self.url, failure.cause);
                return Err(io::Error::other(message));
            }
            sleep((started.elapsed() / 10).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)).await;
        }
    }

    async fn attempt(&self, body: Bytes) -> Result<Reply, Failure> {
        let request = self.client.post(&self.url).bearer_auth(&self.token).body(body);
        let body = request.send().await?.error_for_status()?.bytes().await?;
        let Some((message, bytes)) = wire::decode(&body) else {
            return Err(Failure::permanent(
                "it is not trueup's gateway, or is of another release",
            ));
        };
        Ok(Reply {
            message,
            bytes: bytes.to_vec(),
        })
    }
}
