//! A client for one Kubernetes API server. It adds deadlines, a concurrency limit, and retries when throttled.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connections::unknown_connection;
use super::token_file::TokenFile;
use super::{USER_AGENT, kubeconfig};
use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Result, Secret, locked};
use crate::model::config::{Config, DEFAULT_CONNECTION, Identity, KubernetesConnection, without_credentials};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server allows a request 34 seconds, including its webhooks.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_THROTTLED_ATTEMPTS: usize = 5;
const MAX_RETRY_AFTER_SECONDS: u64 = 10;
/// Once the server is unresponsive, requests fail at once for this long. Otherwise each request in a long queue would
/// wait for a timeout of its own.
const FAIL_FAST_PERIOD: Duration = Duration::from_secs(5);

/// How long [`Cluster::get_recent`] reuses a reply.
const REUSE_PERIOD: Duration = Duration::from_secs(1);

/// How long [`Cluster::recall`] knows an answer.
const RECALL_PERIOD: Duration = Duration::from_secs(60);

pub struct Cluster {
    client: kube::Client,
    token_file: Option<TokenFile>,
    permits: Semaphore,
    has_failed: AtomicBool,
    last_contact: Mutex<Contact>,
    /// The replies that [`Cluster::get_recent`] may reuse, by path, each with the time at which it was asked for.
    recent_replies: Mutex<HashMap<String, (Instant, Reply)>>,
    answers: Mutex<HashMap<String, (Instant, bool)>>,
    logs_requests: bool,
    /// The name of the connection.
    pub name: String,
    /// The server's address, without credentials.
    pub server: String,
    /// The namespace for objects that name none.
    pub namespace: String,
    /// The number of requests that may be in flight at once.
    pub requests: usize,
    /// Whether the server's certificate is accepted without a check.
    pub is_unverified: bool,
}

enum Contact {
    Answered {
        at: Instant,
    },
    /// A request timed out, and no other request had been answered recently.
    Unresponsive {
        at: Instant,
        error: Diagnostic,
    },
}

/// A request to the API server, apart from its body.
pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub accept: &'a str,
    /// The user and the groups to impersonate.
    pub identity: Option<&'a Identity>,
}

#[derive(Clone)]
pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

/// The reply to one attempt at a request.
struct Attempt {
    reply: Reply,
    /// The time to wait before the next attempt, if this one was throttled.
    retry_after: Duration,
}

impl Cluster {
    /// Builds a client for the connection `name`. `registered` is the kubeconfig of a cluster that an environment has
    /// created. Without that kubeconfig, `name` is looked up in the config file.
    pub(super) async fn connect(name: &str, config: &Config, registered: Option<Secret<String>>) -> Result<Self> {
        let setup_error = |cause: String| {
            let help = match registered {
                Some(_) => "correct the values of the `cluster` resource".to_owned(),
                None => format!("set KUBECONFIG, or correct `connections.{name}.kubernetes` in the config file"),
            };
            Diagnostic::error(
                Code::Connection,
                format!("cannot set up the connection `{name}`: {cause}"),
            )
            .help(help)
        };
        let connection = config.connections.get(name);
        let settings = if registered.is_some() {
            KubernetesConnection::default()
        } else if let Some(settings) = connection.and_then(|connection| connection.kubernetes.clone()) {
            settings
        } else if name == DEFAULT_CONNECTION {
            KubernetesConnection::default()
        } else if connection.is_some() {
            // Falling back to the default cluster would apply objects to the wrong cluster.
            return Err(setup_error("it has no `kubernetes` key".into()));
        } else {
            return Err(unknown_connection(name));
        };

        let mut kube_config = kubeconfig::load(&settings, registered.as_ref())
            .await
            .map_err(setup_error)?;
        let token_file = TokenFile::take_from(&mut kube_config.auth_info).map_err(setup_error)?;
        kube_config.connect_timeout = Some(CONNECT_TIMEOUT);
        kube_config.default_retry = false;
        let is_unverified = kube_config.accept_invalid_certs;
        let server = without_credentials(&kube_config.cluster_url.to_string());
        let namespace = kube_config.default_namespace.clone();
        let client = build_client(kube_config).await.map_err(setup_error)?;
        let requests = config.concurrency.requests;
        Ok(Self {
            client,
            token_file,
            permits: Semaphore::new(requests),
            has_failed: AtomicBool::new(false),
            last_contact: Mutex::new(Contact::Answered { at: Instant::now() }),
            recent_replies: Mutex::default(),
            answers: Mutex::default(),
            logs_requests: settings.log_requests,
            name: name.to_owned(),
            server,
            namespace,
            requests,
            is_unverified,
        })
    }

    /// Sends a GET request, unless one for the same path has succeeded within the last second. Use this method only for
    /// what is the same for every user, and changes only when the cluster is replaced or upgraded.
    pub async fn get_recent(&self, call: &Call<'_>) -> Result<Reply> {
        if let Some((asked_at, reply)) = locked(&self.recent_replies).get(call.path)
            && asked_at.elapsed() < REUSE_PERIOD
        {
            return Ok(reply.clone());
        }
        let asked_at = Instant::now();
        let reply = self.send(call, None).await?;
        if reply.status.is_success() {
            locked(&self.recent_replies).insert(call.path.to_owned(), (asked_at, reply.clone()));
        }
        Ok(reply)
    }

    /// Keeps for a while the answer to a question about the cluster, if finding it takes a large request.
    pub fn remember(&self, question: String, answer: bool) {
        locked(&self.answers).insert(question, (Instant::now(), answer));
    }

    pub fn recall(&self, question: &str) -> Option<bool> {
        let (found_at, answer) = *locked(&self.answers).get(question)?;
        (found_at.elapsed() < RECALL_PERIOD).then_some(answer)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// Sends a request. Any reply but a 401 is `Ok`. `body` is a content type and the bytes.
    pub async fn send(&self, call: &Call<'_>, body: Option<(&str, Vec<u8>)>) -> Result<Reply> {
        let mut attempts = 1;
        loop {
            let started = Instant::now();
            let result = self.attempt(self.build_request(call, body.clone())?).await;
            self.log(call, result.as_ref().ok().map(|attempt| attempt.reply.status), started);
            let Attempt { reply, retry_after } = result?;
            if reply.status != StatusCode::TOO_MANY_REQUESTS || attempts == MAX_THROTTLED_ATTEMPTS {
                return Ok(reply);
            }
            sleep(retry_after).await;
            attempts += 1;
        }
    }

    /// Passes each line of the reply to `on_line` as it arrives, for at most `duration`.
    ///
    /// A stream is long-lived, so it does not count against the limit on concurrent requests.
    pub async fn stream(
        &self,
        call: &Call<'_>,
        duration: Duration,
        mut on_line: impl FnMut(&[u8]),
    ) -> Result<StatusCode> {
        let started = Instant::now();
        let request = self.build_request(call, None)?;
        let response = timeout(REQUEST_TIMEOUT, self.client.send(request))
            .await
            .ok()
            .and_then(Result::ok);
        self.log(call, response.as_ref().map(http::Response::status), started);
        let response = match response {
            Some(response) if response.status() != StatusCode::UNAUTHORIZED => response,
            _ => return Err(self.mark_unreachable("it did not start a watch")),
        };
        let status = response.status();
        if !status.is_success() {
            return Ok(status);
        }

        let mut body = response.into_body();
        let mut pending = Vec::new();
        while let Ok(Some(Ok(frame))) = timeout_at(started + duration, body.frame()).await {
            pending.extend_from_slice(&frame.into_data().unwrap_or_default());
            let Some(last_break) = pending.iter().rposition(|byte| *byte == b'\n') else {
                continue;
            };
            for line in pending[..=last_break].split_inclusive(|byte| *byte == b'\n') {
                on_line(line);
            }
            pending.drain(..=last_break);
        }
        Ok(status)
    }

    fn build_request(&self, call: &Call<'_>, body: Option<(&str, Vec<u8>)>) -> Result<http::Request<Body>> {
        let mut request = http::Request::builder()
            .method(call.method.clone())
            .uri(call.path)
            .header(header::ACCEPT, call.accept)
            .header(header::USER_AGENT, USER_AGENT);
        let mut bytes = Vec::new();
        if let Some((content_type, content)) = body {
            request = request.header(header::CONTENT_TYPE, content_type);
            bytes = content;
        }
        if let Some(identity) = call.identity {
            request = request.header("impersonate-user", identity.user.as_str());
            for group in &identity.groups {
                request = request.header("impersonate-group", group.as_str());
            }
        }
        if let Some(file) = &self.token_file {
            request = request.header(header::AUTHORIZATION, file.authorization());
        }
        request
            .body(bytes.into())
            .map_err(|error| self.mark_unreachable(&error.to_string()))
    }

    /// Sends a request once, when a permit is free. It fails at once if the server has just been found unresponsive.
    async fn attempt(&self, request: http::Request<Body>) -> Result<Attempt> {
        let _permit = self.permits.acquire().await;
        if let Contact::Unresponsive { at, error } = &*locked(&self.last_contact)
            && at.elapsed() < FAIL_FAST_PERIOD
        {
            return Err(error.clone());
        }
        let started = Instant::now();
        let result = self.exchange_with_timeout(request).await;
        self.record_contact(&result, started);
        result
    }

    fn record_contact(&self, result: &Result<Attempt>, started: Instant) {
        let mut last_contact = locked(&self.last_contact);
        let Err(error) = result else {
            *last_contact = Contact::Answered { at: Instant::now() };
            return;
        };
        let has_timed_out = started.elapsed() >= CONNECT_TIMEOUT;
        let answered_recently = matches!(*last_contact, Contact::Answered { at } if at.elapsed() < CONNECT_TIMEOUT / 2);
        if has_timed_out && !answered_recently {
            *last_contact = Contact::Unresponsive {
                at: Instant::now(),
                error: error.clone(),
            };
        }
    }

    async fn exchange_with_timeout(&self, request: http::Request<Body>) -> Result<Attempt> {
        let cause = match timeout(REQUEST_TIMEOUT, self.exchange(request)).await {
            Ok(Ok(attempt)) if attempt.reply.status == StatusCode::UNAUTHORIZED => "it refused the credentials".into(),
            Ok(Ok(attempt)) => return Ok(attempt),
            // The plugin's error includes its output, which may be a token.
            Ok(Err(error)) if causes(&error).contains("auth exec") => "its credential plugin failed".into(),
            Ok(Err(error)) => causes(&error).trim_start_matches("ServiceError: ").to_owned(),
            Err(_) => format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()),
        };
        Err(self.mark_unreachable(&cause))
    }

    async fn exchange(&self, request: http::Request<Body>) -> Result<Attempt, kube::Error> {
        let (head, body) = self.client.send(request).await?.into_parts();
        let retry_after = head.headers.get(header::RETRY_AFTER);
        let seconds: u64 = retry_after
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .unwrap_or(1);
        Ok(Attempt {
            reply: Reply {
                status: head.status,
                body: body.collect_bytes().await?.into(),
            },
            retry_after: Duration::from_secs(seconds.min(MAX_RETRY_AFTER_SECONDS)),
        })
    }

    /// Marks this client as failed, so that the next user of the connection builds a new one, and returns the error.
    fn mark_unreachable(&self, cause: &str) -> Diagnostic {
        self.has_failed.store(true, Ordering::Relaxed);
        let message = format!("cannot reach the cluster at {}: {cause}", self.server);
        let help = format!(
            "check that it is up, and the settings of the connection `{}`",
            self.name
        );
        Diagnostic::error(Code::ClusterUnreachable, message).help(help)
    }

    /// Logs a request without its headers, body, names and selectors, since any of those can contain a secret.
    fn log(&self, call: &Call<'_>, status: Option<StatusCode>, started: Instant) {
        if !self.logs_requests {
            return;
        }
        let (path, query) = call.path.split_once('?').unwrap_or((call.path, ""));
        let mut request = format!("{} {}", call.method, mask_names(path));
        for option in ["dryRun", "watch"] {
            if query.contains(&format!("{option}=")) {
                request += &format!(" ({option})");
            }
        }
        if let Some(identity) = call.identity {
            request += &format!(" as {}", identity.user);
        }
        let status = match status {
            Some(status) => status.as_u16().to_string(),
            None => "no answer".to_owned(),
        };
        let millis = started.elapsed().as_millis();
        tracing::info!("{}: {request}: {status} in {millis} ms", self.name);
    }
}

/// Builds the client on a blocking thread, because the library runs a credential plugin while it does so.
async fn build_client(config: kube::Config) -> Result<kube::Client, String> {
    let building = tokio::task::spawn_blocking(move || kube::Client::try_from(config));
    let Ok(Ok(built)) = timeout(REQUEST_TIMEOUT, building).await else {
        return Err("its credential plugin did not finish".into());
    };
    built.map_err(|error| match error {
        // The plugin's error includes its output, which may be a token.
        kube::Error::Auth(_) => "its credential plugin failed".into(),
        error => causes(&error),
    })
}

/// Replaces the namespace and the object's name in an API path with `*`. After the version, kinds and names alternate.
fn mask_names(path: &str) -> String {
    let first_name = if path.starts_with("/apis/") { 5 } else { 4 };
    let mut segments: Vec<&str> = path.split('/').collect();
    for segment in segments.iter_mut().skip(first_name).step_by(2) {
        *segment = "*";
    }
    segments.join("/")
}
