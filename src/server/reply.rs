//! Helpers for HTTP handlers: reading a request's body, and building JSON and error responses.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;

use crate::base::{Code, Diagnostic, Limits, Result};
use crate::view::Report;

const BODY_READ_TIMEOUT: Duration = Duration::from_secs(60);

pub fn json_response(status: StatusCode, body: &impl Serialize) -> Response {
    let bytes = serde_json::to_vec(body).unwrap_or_default();
    (status, [(header::CONTENT_TYPE, "application/json")], bytes).into_response()
}

/// Returns the response for an error. Its body is a report with the error as its only diagnostic.
pub fn error_response(error: Diagnostic) -> Response {
    let status = status_for(error.code);
    let report = Report {
        diagnostics: error.into(),
        ..Report::default()
    };
    let mut response = json_response(status, &report);
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

fn status_for(code: Code) -> StatusCode {
    match code {
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden | Code::Csrf => StatusCode::FORBIDDEN,
        Code::NotFound
        | Code::UnknownEnvironment
        | Code::UnknownReference
        | Code::UnknownRun
        | Code::UnknownPull
        | Code::NoState => StatusCode::NOT_FOUND,
        Code::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        Code::LimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
        Code::AlreadyProposed
        | Code::NothingPassed
        | Code::PlanChanged
        | Code::OutdatedOutput
        | Code::Held
        | Code::Observing
        | Code::Suspended
        | Code::NotSuspended
        | Code::StateBusy
        | Code::NothingToApprove
        | Code::NothingToForget
        | Code::NothingToRollBack => StatusCode::CONFLICT,
        Code::Interrupted | Code::FetchFailed | Code::StillFetching => StatusCode::SERVICE_UNAVAILABLE,
        Code::Forge | Code::PushFailed => StatusCode::BAD_GATEWAY,
        Code::Internal | Code::Io | Code::Git | Code::StoreFailed | Code::StoreDamaged | Code::StoreKey => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        _ => StatusCode::BAD_REQUEST,
    }
}

/// Reads a request's body of at most `max_bytes`. If it is larger, the error names `setting`, which is the key under
/// `limits` in the config file.
pub async fn read_body(body: Body, max_bytes: usize, setting: &str) -> Result<Bytes> {
    match tokio::time::timeout(BODY_READ_TIMEOUT, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            // The real size is unknown. Checking the largest possible size produces the usual error for a limit.
            Limits::check(usize::MAX, max_bytes, "bytes in the body", setting)?;
            Ok(Bytes::new())
        }
        _ => Err(bad_request("the body was cut short, or came too slowly")),
    }
}

pub fn bad_request(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::BadRequest, message).help("/api/v1/openapi.json describes each route")
}
