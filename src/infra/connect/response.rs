//! A fully read HTTP response from Heat, Keystone, Rancher or HCP Terraform, and the error that it stands for.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};

use crate::base::json::items;
use crate::base::text::{causes, clip};
use crate::base::{Code, Diagnostic, Json, Result};

const MAX_BODY_BYTES: usize = 256 << 20;
const MAX_EXPLANATION_LENGTH: usize = 20_000;
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Response {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    /// Sends a request and reads the whole response. `service` names the server in an error.
    pub(super) async fn fetch(request: RequestBuilder, service: &str) -> Result<Self> {
        let mut response = request
            .send()
            .await
            .map_err(|error| unreachable_error(service, error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| unreachable_error(service, error))?
        {
            body.extend(chunk);
            if body.len() > MAX_BODY_BYTES {
                let message = format!("{service} sent more than {MAX_BODY_BYTES} bytes");
                return Err(Diagnostic::error(Code::LimitExceeded, message));
            }
        }
        Ok(Self {
            status: response.status(),
            headers: response.headers().clone(),
            body,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Parses the body. The result is null if the body is not JSON.
    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Describes a response that is not a success. The error has the code `unreachable` if a retry may help.
    pub(super) fn to_error(&self, service: &str, action: &str) -> Diagnostic {
        let status = self.status.as_u16();
        let is_transient = self.status.is_server_error() || matches!(status, 408 | 409 | 429);
        let code = if is_transient { Code::Unreachable } else { Code::Refused };
        let mut explanation = error_messages(&self.json()).join(": ");
        // A long explanation is dropped whole, since a cut could leave half of a secret, which would not be masked.
        let is_too_long = clip(&explanation, MAX_EXPLANATION_LENGTH) != explanation;
        if explanation.is_empty() || is_too_long {
            explanation = self.status.canonical_reason().unwrap_or_default().to_owned();
        }
        Diagnostic::error(
            code,
            format!("{service} would not {action} ({status}): {}", explanation.trim()),
        )
    }

    /// Returns how long a rate-limited client must wait.
    pub(super) fn retry_after(&self) -> Duration {
        let headers = ["x-ratelimit-reset", "retry-after"];
        let seconds = headers.iter().find_map(|name| self.header(name)?.parse().ok());
        let requested = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        requested.unwrap_or(DEFAULT_RETRY_AFTER).min(MAX_RETRY_AFTER)
    }
}

/// Collects the messages of an error body. Each service puts them in a different place.
fn error_messages(body: &Json) -> Vec<&str> {
    let mut messages = Vec::new();
    for error in items(&body["errors"]) {
        messages.extend(error["detail"].as_str().or(error["title"].as_str()).or(error.as_str()));
    }
    if let Some(fields) = body.as_object() {
        messages.extend(fields.values().filter_map(|field| field["message"].as_str()));
    }
    messages.extend(body["fieldName"].as_str());
    messages.extend(body["message"].as_str());
    messages
}

/// The error names only the server, because the full address of an upload is itself a credential.
fn unreachable_error(service: &str, error: reqwest::Error) -> Diagnostic {
    let server = match error.url() {
        Some(url) => format!("{service} at {}", url.origin().ascii_serialization()),
        None => service.to_owned(),
    };
    let cause = causes(&error.without_url());
    Diagnostic::error(Code::Unreachable, format!("cannot reach {server}: {cause}"))
}
