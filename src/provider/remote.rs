//! Code shared by the providers that drive a service through its API: requests, polling and default names.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::ResourceContext;
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, Digest, Json, Value};
use crate::infra::connect::{Payload, Response, Service, ServiceKind};
use crate::model::plan::{Action, Change, Inputs, MaskedDiff, Stop};

const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;

const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(40);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The length of the longest name that every service accepts.
const MAX_NAME_LENGTH: usize = 90;

/// A logged-in client of a service's JSON API, for one resource.
///
/// Several methods take an `operation`, such as "read the stack", which completes the error message "cannot …".
#[derive(Clone)]
pub struct Remote {
    service: Arc<Service>,
    /// The URL of the API's root.
    pub base_url: String,
    pub cx: ResourceContext,
}

impl Remote {
    /// Logs in to the service behind `connection`, and registers the token as a secret to mask.
    pub async fn connect(kind: ServiceKind, connection: &str, cx: &ResourceContext) -> Result<Self, Stop> {
        let service = cx.tools.connections.service(kind, connection)?;
        let Some(access) = cx.superseded.run_until_cancelled(service.access()).await else {
            return Err(Stop::Superseded);
        };
        let (base_url, token) = access.map_err(retry_if_unreachable)?;
        if let Some(token) = &token {
            cx.redactor.learn_text(token.expose());
        }
        Ok(Self {
            service,
            base_url,
            cx: cx.clone(),
        })
    }

    /// Returns a client of the same service that uses another context.
    pub fn with_context(&self, cx: ResourceContext) -> Self {
        Self { cx, ..self.clone() }
    }

    /// Returns the token, for a program that talks to the service directly. It is empty if the service needs none.
    pub async fn token(&self) -> Result<String, Stop> {
        let (_, token) = self.service.access().await.map_err(retry_if_unreachable)?;
        Ok(token.map(|token| token.expose().clone()).unwrap_or_default())
    }

    /// Sends a request and returns the response, whatever its status.
    ///
    /// Only a shutdown interrupts a request. The next start then recovers as it does after a crash.
    pub async fn request(&self, method: Method, path: &str, payload: Payload<'_>) -> Result<Response, Stop> {
        let tools = &self.cx.tools;
        if let Payload::Json(body) = payload {
            tools
                .connections
                .check_secret_hosts(&self.base_url, &body.to_string(), &Default::default())?;
        }
        let request = self.service.send(method, path, payload);
        match tools.shutdown.run_until_cancelled(request).await {
            Some(response) => response.map_err(retry_if_unreachable),
            None => Err(Stop::Superseded),
        }
    }

    /// Returns the response if its status is a success, and otherwise an error with the service's explanation.
    pub fn require_success(&self, operation: &str, response: Response) -> Result<Response, Stop> {
        if response.status.is_success() {
            Ok(response)
        } else {
            Err(retry_if_unreachable(self.service.error_for(operation, &response)))
        }
    }

    /// Returns the JSON object in a successful response.
    ///
    /// Any other body, such as a proxy's login page, is an error. It must not be mistaken for an empty result.
    pub fn require_object(&self, operation: &str, response: Response) -> Result<Json, Stop> {
        let body = self.require_success(operation, response)?.json();
        if body.is_object() {
            Ok(body)
        } else {
            Err(self.unexpected_response(operation))
        }
    }

    /// Returns the error for a response that does not look like one from this service.
    pub fn unexpected_response(&self, operation: &str) -> Stop {
        let service_name = self.service.kind.name();
        let message = format!("cannot {operation}: the answer is not what {service_name} sends");
        Stop::Retry(Diagnostic::error(Code::Connection, message).help("check the connection's address"))
    }

    /// Reads the JSON object at `path`.
    pub async fn get(&self, operation: &str, path: &str) -> Result<Json, Stop> {
        let response = self.request(Method::GET, path, Payload::None).await?;
        self.require_object(operation, response)
    }

    /// Reads the JSON object at `path`. Returns `None` if the service answers 404.
    pub async fn find(&self, operation: &str, path: &str) -> Result<Option<Json>, Stop> {
        let response = self.request(Method::GET, path, Payload::None).await?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.require_object(operation, response).map(Some)
    }

    /// Sends a request that must succeed. Returns the response's JSON, or null if it has none.
    pub async fn send(&self, operation: &str, method: Method, path: &str, body: Option<&Json>) -> Result<Json, Stop> {
        let response = self.request_json(method, path, body).await?;
        Ok(self.require_success(operation, response)?.json())
    }

    /// Sends a request with an optional JSON body, and returns the response, whatever its status.
    pub async fn request_json(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Response, Stop> {
        self.request(method, path, body.map_or(Payload::None, Payload::Json))
            .await
    }

    /// Returns a short digest of `content`. The digest is keyed, so it reveals no secret if it is stored on the
    /// service.
    pub fn fingerprint(&self, content: &impl Serialize) -> String {
        self.cx.tools.digest_key.digest(content).to_string()[..24].to_owned()
    }
}

fn retry_if_unreachable(error: Diagnostic) -> Stop {
    if error.code == Code::Unreachable {
        Stop::Retry(error)
    } else {
        error.into()
    }
}

/// Paces the polling of an operation that runs in a service, with growing intervals and a timeout.
pub struct Polling<'t> {
    started: Instant,
    timeout: Duration,
    interval: Duration,
    interrupt: &'t CancellationToken,
}

impl<'t> Polling<'t> {
    pub fn new(timeout: Duration, interrupt: &'t CancellationToken) -> Self {
        Self {
            started: Instant::now(),
            timeout,
            interval: FIRST_POLL_INTERVAL,
            interrupt,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Sleeps until the next poll is due. Fails if the timeout has passed or the wait is interrupted.
    ///
    /// `state` goes into the timeout's message, for example "the stack is UPDATE_IN_PROGRESS".
    pub async fn pause(&mut self, state: &str) -> Result<(), Stop> {
        if self.elapsed() > self.timeout {
            let message = format!("after {} s, {state}", self.timeout.as_secs());
            let help = "trueup will check again; raise `timeoutSeconds` if it is only slow";
            return Err(Stop::Retry(Diagnostic::error(Code::Timeout, message).help(help)));
        }
        if self.interrupt.run_until_cancelled(sleep(self.interval)).await.is_none() {
            return Err(Stop::Superseded);
        }
        self.interval = (self.interval * 5 / 4).min(MAX_POLL_INTERVAL);
        Ok(())
    }
}

/// Returns the duration for a `timeoutSeconds` setting, or the default if it is not set.
pub fn timeout(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
}

/// Fails with `Stop::UnknownOutput` if an input is an output that does not exist yet, since a preview cannot ask a
/// service about such a value.
pub fn require_known(inputs: &Inputs) -> Result<(), Stop> {
    if inputs.values().any(Value::has_unknown) {
        Err(Stop::UnknownOutput)
    } else {
        Ok(())
    }
}

impl ResourceContext {
    /// Returns `[PROJECT-]ENVIRONMENT-RESOURCE` in a form that every service accepts as a name.
    ///
    /// The result is built from the names at the first apply, so it does not change when either is renamed.
    pub fn default_name(&self) -> String {
        let mut name = format!("{}-{}", self.first_name.env, self.first_name.resource);
        if self.env.project != DEFAULT_PROJECT {
            name = format!("{}-{name}", self.env.project);
        }
        name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "env-");
        }
        if name.len() <= MAX_NAME_LENGTH {
            return name;
        }
        // A hyphen and a 12-character digest keep shortened names distinct.
        format!("{}-{}", &name[..MAX_NAME_LENGTH - 13], Digest::of(&name).short())
    }

    /// Returns a change that is described by a note and has no diff.
    pub fn change_with_note(&self, action: Action, id: &str, note: &str) -> Change {
        let diff = MaskedDiff::default().with_note(note, &self.redactor);
        Change::new(action, id, diff, Digest::of(&note))
    }
}

impl Change {
    /// Adds a note to the diff, with any secrets in the note masked.
    pub(super) fn with_note(self, note: &str, cx: &ResourceContext) -> Self {
        Self {
            diff: self.diff.with_note(note, &cx.redactor),
            ..self
        }
    }
}
