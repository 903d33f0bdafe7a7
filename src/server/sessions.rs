//! Authenticates HTTP requests, by a bearer token or by a session cookie.
//!
//! Sessions are kept in memory, so a restart signs everybody out.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, header};
use axum::response::Response;
use tokio::time::Instant;

use super::reply::error_response;
use super::router::ServerState;
use crate::app::{App, Permissions, Principal};
use crate::base::{Code, Diagnostic, Digest, Result, locked};
use crate::infra::vault::random;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_SESSIONS: usize = 10_000;
const CSRF_HEADER: &str = "x-trueup-csrf";

/// The browsers that are signed in.
pub struct Sessions {
    /// The name of the session cookie. Cookies ignore ports, so each daemon on a host needs a different name.
    pub cookie_name: String,
    /// The sessions, by the digest of the session id that the cookie contains.
    sessions: Mutex<HashMap<Digest, Session>>,
}

struct Session {
    principal: Principal,
    expires: Instant,
}

impl Sessions {
    pub fn new(app: &App) -> Self {
        let instance_digest = Digest::of(&app.instance_id()).short();
        Self {
            cookie_name: format!("trueup-{}", &instance_digest[..6]),
            sessions: Mutex::default(),
        }
    }

    /// Starts a session and returns its id. If there are too many sessions, the oldest one ends.
    pub fn start(&self, principal: Principal) -> Result<String> {
        let session_id = hex::encode(random::<32>()?);
        let mut sessions = locked(&self.sessions);
        let now = Instant::now();
        sessions.retain(|_, session| session.expires > now);
        if sessions.len() >= MAX_SESSIONS
            && let Some((&oldest, _)) = sessions.iter().min_by_key(|(_, session)| session.expires)
        {
            sessions.remove(&oldest);
        }
        let expires = now + SESSION_LIFETIME;
        sessions.insert(Digest::of(&session_id), Session { principal, expires });
        Ok(session_id)
    }

    /// Ends the session that the request's cookie names.
    pub fn end(&self, headers: &HeaderMap) {
        if let Some(session_id) = cookie_value(headers, &self.cookie_name) {
            locked(&self.sessions).remove(&Digest::of(&session_id));
        }
    }

    /// Returns who signed in to a session, or `None` if the session does not exist or has expired.
    fn principal_of(&self, session_id: &str) -> Option<Principal> {
        let sessions = locked(&self.sessions);
        let session = sessions.get(&Digest::of(&session_id))?;
        if session.expires <= Instant::now() {
            return None;
        }
        Some(session.principal.clone())
    }
}

/// An authenticated caller. As an argument of a handler, it answers 401 or 403 if authentication fails.
pub struct Caller {
    pub permissions: Permissions,
    /// The token that the page must send with every request but `GET`. A caller with a bearer token has none.
    pub csrf_token: Option<String>,
}

impl FromRequestParts<ServerState> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &ServerState) -> Result<Self, Response> {
        let caller = server.authenticate(&parts.method, &parts.headers).await;
        caller.map_err(error_response)
    }
}

impl ServerState {
    /// Identifies the caller by a bearer token if the request has one, and otherwise by its session cookie.
    pub async fn authenticate(&self, method: &Method, headers: &HeaderMap) -> Result<Caller> {
        if let Some(token) = bearer_token(headers) {
            let permissions = self.require_permissions(&Principal::from_token(token)).await?;
            return Ok(Caller {
                permissions,
                csrf_token: None,
            });
        }

        let session_id = cookie_value(headers, &self.sessions.cookie_name).ok_or_else(unauthorized)?;
        let principal = self.sessions.principal_of(session_id).ok_or_else(unauthorized)?;
        let permissions = self.require_permissions(&principal).await?;
        // Another site can make a browser send its cookie. So a request that changes something must also have the CSRF
        // token, which only trueup's own page can read.
        let csrf_token = Digest::of(&("csrf", session_id)).to_string();
        if method != Method::GET && !has_csrf_token(headers, &csrf_token) {
            return Err(
                Diagnostic::error(Code::Csrf, "the request does not come from trueup's page")
                    .help("load the page again"),
            );
        }
        Ok(Caller {
            permissions,
            csrf_token: Some(csrf_token),
        })
    }

    /// Returns the principal's permissions. Fails if the config file does not accept the principal.
    pub async fn require_permissions(&self, principal: &Principal) -> Result<Permissions> {
        self.app.permissions_of(principal).await.ok_or_else(unauthorized)
    }
}

/// Returns the value of the request's first cookie with this name.
pub fn cookie_value<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'))
        .filter_map(|cookie| cookie.trim().split_once('='))
        .find(|(cookie_name, _)| *cookie_name == name)
        .map(|(_, value)| value)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Whether the request has the expected CSRF token. Digests are compared, so that timing reveals nothing about it.
fn has_csrf_token(headers: &HeaderMap, expected: &str) -> bool {
    let sent = headers.get(CSRF_HEADER);
    sent.is_some_and(|sent| Digest::of_bytes(sent.as_bytes()) == Digest::of_bytes(expected.as_bytes()))
}

fn unauthorized() -> Diagnostic {
    Diagnostic::error(Code::Unauthorized, "there is no valid token or sign-in").help(
        "give one of the `access.tokens` in the daemon's config file, in TRUEUP_TOKEN or as `Authorization: Bearer`",
    )
}
