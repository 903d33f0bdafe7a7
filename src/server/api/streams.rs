//! The API's two streaming responses: server-sent events, and the download of a backup.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};

use crate::base::{Code, Diagnostic, Result};
use crate::infra::store::outbox_file;
use crate::server::router::ServerState;
use crate::view::Report;

const PING_INTERVAL: Duration = Duration::from_secs(15);

/// The page fetches again after each event, so this limits how often it does when many runs end together.
const MIN_EVENT_INTERVAL: Duration = Duration::from_millis(300);

const BACKUP_CHUNK_BYTES: u64 = 256 << 10;

/// Streams a `change` event whenever an answer may have changed, and a `ping` while nothing does.
///
/// Events have no content, so they tell a project's member nothing about other projects. The caller is authenticated
/// again before each event, and the stream ends when that fails.
pub fn events(server: ServerState, request_headers: HeaderMap) -> Response {
    let changes = Box::pin(server.app.changes());
    let stream_state = (server, request_headers, changes);
    let later_events = stream::unfold(stream_state, |(server, request_headers, mut changes)| async {
        tokio::time::sleep(MIN_EVENT_INTERVAL).await;
        let event = match tokio::time::timeout(PING_INTERVAL, changes.next()).await {
            Ok(Some(())) => "change",
            Ok(None) => return None,
            Err(_timed_out) => "ping",
        };
        server.authenticate(&Method::GET, &request_headers).await.ok()?;
        Some((event, (server, request_headers, changes)))
    });
    let body = stream::iter(["ping"])
        .chain(later_events)
        .map(|event| Ok::<_, Infallible>(format!("event: {event}\ndata: {{}}\n\n")));

    // Without `x-accel-buffering`, nginx would buffer the events.
    let headers = [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}

/// Streams the backup file that the report names, and removes it from the outbox.
pub fn backup(server: &ServerState, report: Report) -> Result<Response> {
    let Some(backup) = report.backup else {
        return Err(Diagnostic::error(Code::Internal, "no backup was made").help("please report it"));
    };
    let path = outbox_file(server.app.state_path(), &backup.file);
    let file = File::open(&path).map_err(|error| Diagnostic::io("read", &path, error))?;
    // The open file stays readable, and its space is freed however the download ends.
    let _ = std::fs::remove_file(path);

    let chunks = std::iter::from_fn(move || read_chunk(&file));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, backup.bytes.to_string()),
    ];
    Ok((headers, Body::from_stream(stream::iter(chunks))).into_response())
}

/// Reads the next chunk of a file. Returns `None` at its end.
fn read_chunk(file: &File) -> Option<io::Result<Vec<u8>>> {
    let mut chunk = Vec::new();
    match file.take(BACKUP_CHUNK_BYTES).read_to_end(&mut chunk) {
        Ok(0) => None,
        Ok(_) => Some(Ok(chunk)),
        Err(error) => Some(Err(error)),
    }
}
