//! The page's own files. They hold no data, so anyone may have them.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use crate::base::Digest;

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/server/assets");

pub async fn asset(request: Request) -> Response {
    let name = request.uri().path().strip_prefix("/assets/").unwrap_or("index.html");
    let kind = match name.rsplit_once('.').map(|(_, ending)| ending) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    let Some(file) = ASSETS.get_file(name) else { return StatusCode::NOT_FOUND.into_response() };
    let tag = format!("\"{}\"", Digest::of_bytes(file.contents()).short());
    let is_known = request.headers().get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
    let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache"), (header::ETAG, &tag)];
    if is_known {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, file.contents()).into_response()
    }
}
