//! Bodies in, and reports and errors out.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;

use crate::base::{Diagnostic, Result};
use crate::view::Report;

const PATIENCE: Duration = Duration::from_secs(60);

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap_or_default()).into_response()
}

pub fn failure(error: Diagnostic) -> Response {
    let status = match &*error.code {
        "unauthorized" => StatusCode::UNAUTHORIZED,
        "forbidden" | "csrf" => StatusCode::FORBIDDEN,
        "not-found" | "unknown-environment" | "unknown-reference" | "unknown-run" | "unknown-pull" | "no-state" => {
            StatusCode::NOT_FOUND
        }
        "wrong-method" => StatusCode::METHOD_NOT_ALLOWED,
        "limit-exceeded" => StatusCode::PAYLOAD_TOO_LARGE,
        "plan-changed" | "outdated-output" | "held" | "observing" | "suspended" | "not-suspended" | "state-busy" => {
            StatusCode::CONFLICT
        }
        code if code.starts_with("nothing-to-") => StatusCode::CONFLICT,
        "interrupted" | "fetch-failed" => StatusCode::SERVICE_UNAVAILABLE,
        "internal" | "io" | "git" | "store-failed" | "store-damaged" | "store-key" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    };
    let mut response = json(status, &Report { diagnostics: error.into(), ..Report::default() });
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// `setting` is the key under `limits`.
pub async fn read_body(body: Body, limit: usize, setting: &str) -> Result<Bytes> {
    match tokio::time::timeout(PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            crate::base::Limits::check(usize::MAX, limit, "bytes in the body", setting).map(|()| Bytes::new())
        }
        _ => Err(bad_request("the body was cut short, or came too slowly")),
    }
}

pub fn bad_request(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error("bad-request", message).help("/api/v1/openapi.json describes each route")
}
