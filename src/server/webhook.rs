use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::Semaphore;

use crate::app::App;

const PATIENCE: Duration = Duration::from_secs(30);

/// Bounds the memory that strangers can take up. A delivery that is turned away costs only the wait for a poll.
static READING: Semaphore = Semaphore::const_new(4);

pub async fn receive(app: Arc<App>, request: Request) -> (StatusCode, &'static str) {
    let (limit, (parts, body)) = (app.config().limits.webhook_bytes, request.into_parts());
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the body is over `limits.webhookBytes`\n");
    let length = parts.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let reading = async {
        let _permit = READING.acquire().await;
        if length.is_some_and(|length| length > limit) {
            // A sender that is still writing would see a broken connection, and not the answer.
            let mut rest = Limited::new(body, limit.saturating_mul(4));
            while !parts.headers.contains_key("expect") && rest.frame().await.is_some_and(|frame| frame.is_ok()) {}
            return too_large;
        }
        match Limited::new(body, limit).collect().await.map(|body| app.deliver(&parts.headers, &body.to_bytes())) {
            Ok(true) => (StatusCode::ACCEPTED, "polling\n"),
            Ok(false) => (StatusCode::UNAUTHORIZED, "the signature does not fit `forge.webhookSecret`\n"),
            Err(error) if error.is::<LengthLimitError>() => too_large,
            Err(_) => (StatusCode::BAD_REQUEST, "the body was cut short\n"),
        }
    };
    let late =
        if length > Some(limit) { too_large } else { (StatusCode::REQUEST_TIMEOUT, "the body came too slowly\n") };
    tokio::time::timeout(PATIENCE, reading).await.unwrap_or(late)
}
