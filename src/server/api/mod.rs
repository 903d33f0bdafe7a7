//! `/api/v1` and `/metrics`. One table gives both the routes and their OpenAPI document.

mod bodies;
mod call;
pub mod client;
mod openapi;
mod streams;
mod table;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use call::Call;
pub use openapi::document;
use table::Handler;

use super::reply::{failure, json, read_body};
use super::routes::Site;
use crate::app::{self, Asker, Rights};
use crate::base::{Diagnostic, Result};
use crate::view::Report;

pub async fn answer(State(site): State<Site>, request: Request) -> Response {
    let uri = request.uri().clone();
    let mut response = respond(site, request).await.unwrap_or_else(failure);
    if response.status() == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().extend(table::methods(uri.path()).parse().map(|all| (header::ALLOW, all)));
    }
    response
}

async fn respond(site: Site, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let caller = site.caller(&parts.method, &parts.headers).await?;
    let (route, named) = table::find(parts.method.as_str(), parts.uri.path())?;
    // Before the body is read, so that nobody without the role can take up memory.
    caller.rights.check(route.need)?;
    let limits = site.app.config().limits;
    let body = match route.method {
        "PUT" => read_body(body, limits.manifest_bytes, "manifestBytes").await?,
        _ => read_body(body, limits.api_bytes, "apiBytes").await?,
    };
    let call = Call::new(route, named, parts.uri.query(), body, &caller.rights.name)?;
    match route.handler {
        Handler::Ask(make) => {
            let mut report = ask(&site, &caller.rights, make(&call)?).await?;
            report.me.iter_mut().for_each(|me| me.csrf.clone_from(&caller.csrf));
            Ok(json(StatusCode::OK, &report))
        }
        Handler::Backup => {
            let asker = call.asker(call.body::<bodies::Reason>()?.reason)?;
            streams::backup(&site, ask(&site, &caller.rights, app::Request::Backup { asker }).await?)
        }
        Handler::Events => Ok(streams::events(site, parts.headers)),
        Handler::Metrics => {
            Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], site.app.metrics(&caller.rights)?)
                .into_response())
        }
        Handler::Document => Ok(json(StatusCode::OK, &document())),
    }
}

/// A caller that hangs up stops its wait, and with it a blanket yes. Anything else is seen through.
async fn ask(site: &Site, rights: &Rights, request: app::Request) -> Result<Report> {
    if matches!(request, app::Request::Sync { .. } | app::Request::Wait { .. }) {
        return site.app.answer_as(rights, request).await;
    }
    let (app, rights) = (site.app.clone(), rights.clone());
    let ended = tokio::spawn(async move { app.answer_as(&rights, request).await }).await;
    ended.map_err(|_| Diagnostic::error("internal", "trueup met a fault of its own").help("please report it"))?
}

impl Call {
    fn asker(&self, reason: Option<String>) -> Result<Asker> {
        Asker::new(self.by.clone(), reason)
    }
}
