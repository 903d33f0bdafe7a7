//! Serves the stand-ins for a forge and a registry, on one port of the loopback address.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use tokio::net::TcpListener;

use super::forge::{API_PATH, Forge};
use super::registry::{Registry, TAGS_PATH};
use super::repository::Origin;
use crate::base::{Code, Diagnostic, Json, Result, locked};

const HOST: &str = "127.0.0.1";
const NOTHING_HERE: &str = "This is the stand-in for a forge and a registry in `trueup demo`. It has no pages.\n";

pub struct StandIns {
    pub address: SocketAddr,
    pub forge: Mutex<Forge>,
    pub registry: Registry,
    /// The `Authorization` header that the forge asks for, since every user of the machine can reach the port.
    authorization: String,
}

impl StandIns {
    /// Starts serving. That goes on until the process ends, so that the daemon can still call them while it stops.
    pub async fn start(origin: Origin, forge_token: &str) -> Result<Arc<Self>> {
        let cannot_listen = |error: std::io::Error| {
            Diagnostic::error(Code::Demo, format!("the demo cannot listen on {HOST}: {error}"))
                .help("bring up the loopback interface")
        };
        let listener = TcpListener::bind((HOST, 0)).await.map_err(cannot_listen)?;
        let stand_ins = Arc::new(Self {
            address: listener.local_addr().map_err(cannot_listen)?,
            forge: Mutex::new(Forge::new(origin)),
            registry: Registry::default(),
            authorization: format!("Bearer {forge_token}"),
        });
        let router = Router::new().fallback(answer).with_state(stand_ins.clone());
        tokio::spawn(async move { axum::serve(listener, router).await });
        Ok(stand_ins)
    }
}

async fn answer(
    State(stand_ins): State<Arc<StandIns>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let reply = match uri.path().strip_prefix(API_PATH) {
        Some(_) if authorization != Some(stand_ins.authorization.as_str()) => {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        Some(path) => {
            let body: Json = serde_json::from_str(&body).unwrap_or_default();
            locked(&stand_ins.forge).answer(method.as_str(), path, &body)
        }
        None if uri.path() == TAGS_PATH => Some(stand_ins.registry.tag_list()),
        None => None,
    };
    let Some(reply) = reply else {
        return (StatusCode::NOT_FOUND, NOTHING_HERE).into_response();
    };
    // The count tells the daemon that a list has no second page.
    let count = reply.as_array().map_or(0, Vec::len).to_string();
    let headers = [("content-type", "application/json"), ("x-total-count", count.as_str())];
    (headers, reply.to_string()).into_response()
}

/// Starts the program again with the stand-ins' host in `NO_PROXY`, if requests to them would go to a proxy.
///
/// A process that has threads cannot safely change its own environment.
pub fn keep_off_proxy() {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase()));
    let has_proxy = variable("HTTP_PROXY").is_ok() || variable("ALL_PROXY").is_ok();
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    if !has_proxy || exceptions.split(',').any(|host| host.trim() == HOST) {
        return;
    }
    if let Ok(program) = std::env::current_exe() {
        // This returns only if it has failed. The tour then stops at the first step that needs a stand-in.
        let _ = std::process::Command::new(program)
            .args(std::env::args_os().skip(1))
            .env("NO_PROXY", format!("{HOST},{exceptions}"))
            .exec();
    }
}
