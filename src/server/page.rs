//! Serves the web page's static files. They contain no data, so they need no authentication.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use crate::base::Digest;

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/server/assets");

/// Serves `/assets/NAME`, and `index.html` for `/`.
pub async fn asset(request: Request) -> Response {
    let name = request.uri().path().strip_prefix("/assets/").unwrap_or("index.html");
    let Some(file) = ASSETS.get_file(name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let etag = format!("\"{}\"", Digest::of_bytes(file.contents()).short());
    let headers = [
        (header::CONTENT_TYPE, content_type(name)),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &etag),
    ];
    let cached_etag = request.headers().get(header::IF_NONE_MATCH);
    if cached_etag.is_some_and(|cached_etag| *cached_etag == etag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, file.contents()).into_response()
    }
}

fn content_type(file_name: &str) -> &'static str {
    match file_name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
