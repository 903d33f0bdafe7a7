//! The two answers that come a piece at a time.

use std::convert::Infallible;
use std::io::Read;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};

use crate::base::{Diagnostic, Result};
use crate::server::routes::Site;
use crate::store::outbox_file;
use crate::view::Report;

const PING: Duration = Duration::from_secs(15);

/// However many environments end at once, a page fetches no more often than this.
const PACE: Duration = Duration::from_millis(300);

const PIECE_BYTES: u64 = 256 << 10;

/// An event has no content, so it tells a member nothing about other projects. It ends when the caller's access does.
pub fn events(site: Site, headers: HeaderMap) -> Response {
    let changes = Box::pin(site.app.changes());
    let later = stream::unfold((site, headers, changes), |(site, headers, mut changes)| async {
        tokio::time::sleep(PACE).await;
        let name =
            tokio::time::timeout(PING, changes.next()).await.map_or(Some("ping"), |next| next.map(|()| "change"))?;
        site.caller(&Method::GET, &headers).await.ok()?;
        Some((name, (site, headers, changes)))
    });
    let all =
        stream::iter(["ping"]).chain(later).map(|name| Ok::<_, Infallible>(format!("event: {name}\ndata: {{}}\n\n")));
    // nginx would hold the events back.
    ([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], Body::from_stream(all)).into_response()
}

pub fn backup(site: &Site, report: Report) -> Result<Response> {
    let made =
        report.backup.ok_or_else(|| Diagnostic::error("internal", "no backup was made").help("please report it"))?;
    let path = outbox_file(site.app.state_path(), &made.file);
    let file = std::fs::File::open(&path).map_err(|error| Diagnostic::io("read", &path, error))?;
    let _ = std::fs::remove_file(path);
    let pieces = std::iter::from_fn(move || {
        let mut piece = Vec::new();
        let read = (&file).take(PIECE_BYTES).read_to_end(&mut piece);
        read.map(|length| (length > 0).then_some(piece)).transpose()
    });
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".into()), (header::CONTENT_LENGTH, made.bytes.to_string())];
    Ok((headers, Body::from_stream(stream::iter(pieces))).into_response())
}
