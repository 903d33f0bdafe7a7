//! Receives the webhook deliveries of the forge and of registries.
//!
//! Anyone can call this route, so a delivery may take only a limited time. Its body is never kept, so any number of
//! deliveries can be read at once, and a slow one blocks no other.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::router::ServerState;
use crate::app::{App, Sender};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

type TextResponse = (StatusCode, &'static str);

const TOO_LARGE: TextResponse = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "the body is over `limits.webhookBytes`\n",
);

pub async fn from_forge(State(server): State<ServerState>, request: Request) -> TextResponse {
    receive(&server, Sender::Forge, request).await
}

pub async fn from_registry(State(server): State<ServerState>, request: Request) -> TextResponse {
    receive(&server, Sender::Registry, request).await
}

async fn receive(server: &ServerState, sender: Sender, request: Request) -> TextResponse {
    let max_bytes = server.app.config().limits.webhook_bytes;
    let (parts, body) = request.into_parts();
    let is_too_large = content_length(&parts.headers).is_some_and(|length| length > max_bytes);
    let delivery = async {
        if is_too_large {
            discard_body(&parts.headers, body, max_bytes.saturating_mul(4)).await;
            return TOO_LARGE;
        }
        read_and_verify(&server.app, sender, &parts, body, max_bytes).await
    };
    match tokio::time::timeout(DELIVERY_TIMEOUT, delivery).await {
        Ok(response) => response,
        Err(_) if is_too_large => TOO_LARGE,
        Err(_) => (StatusCode::REQUEST_TIMEOUT, "the body came too slowly\n"),
    }
}

async fn read_and_verify(app: &App, sender: Sender, request: &Parts, body: Body, max_bytes: usize) -> TextResponse {
    let mut check = app.check_delivery(sender, request);
    let mut body = Limited::new(body, max_bytes);
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => check.add(&frame.into_data().unwrap_or_default()),
            Err(error) if error.is::<LengthLimitError>() => return TOO_LARGE,
            Err(_) => return (StatusCode::BAD_REQUEST, "the body was cut short\n"),
        }
    }
    match (app.receive_webhook(sender, &check), sender) {
        (true, _) => (StatusCode::ACCEPTED, "polling\n"),
        (false, Sender::Forge) => (
            StatusCode::UNAUTHORIZED,
            "the signature does not fit `forge.webhookSecret`\n",
        ),
        (false, Sender::Registry) => (StatusCode::UNAUTHORIZED, "the token is not `updates.webhookSecret`\n"),
    }
}

/// Reads and drops up to `max_bytes` of a body that is refused. Otherwise a sender that is still writing would see a
/// broken connection, and not the response.
async fn discard_body(headers: &HeaderMap, body: Body, max_bytes: usize) {
    // A sender of `Expect: 100-continue` writes nothing until the body is read.
    if headers.contains_key(header::EXPECT) {
        return;
    }
    let mut body = Limited::new(body, max_bytes);
    while let Some(Ok(_frame)) = body.frame().await {}
}

fn content_length(headers: &HeaderMap) -> Option<usize> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
