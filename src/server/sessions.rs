//! Who is calling: by a bearer token, or by the cookie of a sign-in. Sign-ins are in memory, so a restart ends them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::{HeaderMap, Method, header};
use tokio::time::Instant;

use super::routes::Site;
use crate::app::{App, Principal, Rights};
use crate::base::{Diagnostic, Digest, Result, locked};
use crate::vault::random;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 10_000;
const CSRF_HEADER: &str = "x-trueup-csrf";

pub struct Sessions {
    /// Cookies ignore ports, so each daemon on a host has a name of its own.
    pub cookie: String,
    /// By the digest of the cookie's value.
    open: Mutex<HashMap<Digest, (Principal, Instant)>>,
}

pub struct Caller {
    pub rights: Rights,
    /// Only for a cookie.
    pub csrf: Option<String>,
}

pub fn cookie<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    let all =
        headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    all.filter_map(|pair| pair.trim().split_once('=')).find(|(own, _)| *own == name).map(|(_, value)| value)
}

pub fn unauthorized() -> Diagnostic {
    Diagnostic::error("unauthorized", "there is no valid token or sign-in")
        .help("give one of the operator's `access.tokens`, in TRUEUP_TOKEN or as `Authorization: Bearer`")
}

impl Sessions {
    pub fn new(app: &App) -> Self {
        Self { cookie: format!("trueup-{}", &Digest::of(&app.instance()).short()[..6]), open: Mutex::default() }
    }

    /// Returns the cookie's value, and how long it lasts.
    pub fn begin(&self, principal: Principal) -> Result<(String, Duration)> {
        let (value, mut open) = (hex::encode(random::<32>()?), locked(&self.open));
        open.retain(|_, (_, until)| *until > Instant::now());
        let oldest = open.iter().filter(|_| open.len() >= MOST_SESSIONS).min_by_key(|(_, (_, until))| *until);
        oldest.map(|(key, _)| *key).into_iter().for_each(|key| drop(open.remove(&key)));
        open.insert(Digest::of(&value), (principal, Instant::now() + LIFETIME));
        Ok((value, LIFETIME))
    }

    pub fn end(&self, headers: &HeaderMap) {
        cookie(headers, &self.cookie)
            .into_iter()
            .for_each(|value| drop(locked(&self.open).remove(&Digest::of(&value))));
    }
}

impl Site {
    /// A browser sends its cookie for any site that asks, so a request that acts must also show what only our page can read.
    pub async fn caller(&self, method: &Method, headers: &HeaderMap) -> Result<Caller> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            let rights = self.app.rights(&Principal::of_token(token.trim())).await.ok_or_else(unauthorized)?;
            return Ok(Caller { rights, csrf: None });
        }
        let value = cookie(headers, &self.sessions.cookie).ok_or_else(unauthorized)?;
        let session = locked(&self.sessions.open).get(&Digest::of(&value)).cloned();
        let (principal, _) = session.filter(|(_, until)| *until > Instant::now()).ok_or_else(unauthorized)?;
        let rights = self.app.rights(&principal).await.ok_or_else(unauthorized)?;
        let csrf = Digest::of(&("csrf", value)).to_string();
        let shown = headers.get(CSRF_HEADER).map(|shown| Digest::of_bytes(shown.as_bytes()));
        if method != Method::GET && shown != Some(Digest::of_bytes(csrf.as_bytes())) {
            return Err(
                Diagnostic::error("csrf", "the request does not come from trueup's page").help("load the page again")
            );
        }
        Ok(Caller { rights, csrf: Some(csrf) })
    }
}
