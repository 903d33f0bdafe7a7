//! Requests about one repository, by the rules that forges set: paging, conditional reads and rate limits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ETAG, HeaderMap, IF_NONE_MATCH};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use tokio::time::{Instant, sleep_until};

use super::app::App;
use super::{Answer, Refusal, understood};
use crate::base::json::items;
use crate::base::text::{causes, clip, plain};
use crate::base::{Diagnostic, Json, Secret, locked};
use crate::config::{ForgeType, SecretRef, Site};
use crate::connect::read_secret;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MOST_PAGES: usize = 200;
const CACHED_BYTES: usize = 16 << 20;

/// For a limit that does not say when it ends, and the most that is believed of one that does.
const USUAL_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// GitHub asks for this much between writes, and for one request at a time.
const GITHUB_PACE: Duration = Duration::from_secs(1);

pub enum Login {
    Token(SecretRef),
    App(App),
}

pub struct Api {
    client: Client,
    r#type: ForgeType,
    root: String,
    /// The repository's address in the API.
    base: String,
    login: Login,
    paused: Mutex<Option<(Instant, Diagnostic)>>,
    quota: Mutex<Option<(u64, u64)>>,
    /// By path, for those with an ETag.
    cached: Mutex<HashMap<String, Arc<Reply>>>,
    next_write: tokio::sync::Mutex<Instant>,
    turn: tokio::sync::Mutex<()>,
}

pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, SEGMENT).to_string()
}

impl Api {
    pub fn new(client: Client, site: &Site, login: Login) -> Self {
        let base = match site.r#type {
            ForgeType::GitLab => format!("{}/projects/{}", site.api, segment(&site.repository)),
            _ => format!("{}/repos/{}", site.api, site.repository),
        };
        let (paused, quota, cached, turn) = Default::default();
        Self {
            client,
            r#type: site.r#type,
            root: site.api.clone(),
            base,
            login,
            paused,
            quota,
            cached,
            next_write: Instant::now().into(),
            turn,
        }
    }

    pub fn quota(&self) -> Option<(u64, u64)> {
        *locked(&self.quota)
    }

    pub async fn app_token(&self) -> Answer<Option<Secret<String>>> {
        match &self.login {
            Login::App(app) => app.token(&self.client).await.map(Some),
            Login::Token(_) => Ok(None),
        }
    }

    pub async fn get(&self, path: &str) -> Answer<Json> {
        self.read(path).await?.json()
    }

    /// The token's own account.
    pub async fn own_user(&self) -> Answer<Json> {
        self.send(Method::GET, &format!("{}/user", self.root), &|request| request).await?.json()
    }

    /// Every page. `path` ends in `?` or `&`.
    pub async fn list(&self, path: &str) -> Answer<Vec<Json>> {
        let (key, size) = if self.r#type == ForgeType::Gitea { ("limit", 50) } else { ("per_page", 100) };
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let reply = self.read(&format!("{path}{key}={size}&page={page}")).await?;
            let items: Vec<Json> = understood(serde_json::from_slice(&reply.body).ok())?;
            let count = items.len();
            all.extend(items);
            // Gitea may give less than was asked for. Elsewhere a full page can be unchanged, headers and all, and yet no longer the last.
            let has_more = match reply.header("x-total-count").and_then(|total| total.parse::<usize>().ok()) {
                Some(total) => all.len() < total,
                None => count == size || reply.header("link").is_some_and(|links| links.contains("rel=\"next\"")),
            };
            if count == 0 || !has_more {
                return Ok(all);
            }
        }
        let error = Diagnostic::error("limit-exceeded", format!("more than {MOST_PAGES} pages at {}{path}", self.base));
        Err(error.help("close what is no longer needed").into())
    }

    pub async fn write(&self, method: Method, path: &str, body: Json) -> Answer<Json> {
        let mut next_write = self.next_write.lock().await;
        sleep_until(*next_write).await;
        let reply = self.send(method, &format!("{}{path}", self.base), &|request| request.json(&body)).await;
        *next_write = Instant::now() + if self.r#type == ForgeType::GitHub { GITHUB_PACE } else { Duration::ZERO };
        reply.and_then(|reply| if reply.body.is_empty() { Ok(Json::Null) } else { reply.json() })
    }

    async fn read(&self, path: &str) -> Answer<Arc<Reply>> {
        let known = locked(&self.cached).get(path).cloned();
        let tag = known.as_ref().and_then(|known| known.headers.get(ETAG));
        let ask =
            |request: RequestBuilder| tag.into_iter().fold(request, |request, tag| request.header(IF_NONE_MATCH, tag));
        let reply = Arc::new(self.send(Method::GET, &format!("{}{path}", self.base), &ask).await?);
        if reply.status == StatusCode::NOT_MODIFIED {
            return understood(known);
        }
        if reply.headers.contains_key(ETAG) {
            let mut cached = locked(&self.cached);
            if cached.values().map(|reply| reply.body.len() + 1024).sum::<usize>() > CACHED_BYTES {
                cached.clear();
            }
            cached.insert(path.to_owned(), reply.clone());
        }
        Ok(reply)
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        finish: &(dyn Fn(RequestBuilder) -> RequestBuilder + Sync),
    ) -> Answer<Reply> {
        let _turn = if self.r#type == ForgeType::GitHub { Some(self.turn.lock().await) } else { None };
        if let Some((until, error)) = locked(&self.paused).clone().filter(|(until, _)| *until > Instant::now()) {
            return Err(Refusal { error, status: None, pause: Some(until - Instant::now()) });
        }
        let mut may_renew = true;
        loop {
            let request = finish(self.client.request(method.clone(), url));
            let request = match (&self.login, self.r#type) {
                (Login::App(app), _) => for_github(request, &app.token(&self.client).await?),
                (Login::Token(token), ForgeType::GitHub) => for_github(request, &read_secret(token)?),
                (Login::Token(token), ForgeType::GitLab) => {
                    request.header("PRIVATE-TOKEN", read_secret(token)?.expose())
                }
                (Login::Token(token), ForgeType::Gitea) => request.bearer_auth(read_secret(token)?.expose()),
            };
            let reply = Reply::to(request).await?;
            let number = |name: &str| reply.limit_header(name)?.parse().ok();
            if let Some(quota) = number("remaining").zip(number("limit")) {
                *locked(&self.quota) = Some(quota);
            }
            if let (StatusCode::UNAUTHORIZED, Login::App(app), true) =
                (reply.status, &self.login, std::mem::take(&mut may_renew))
            {
                app.forget().await;
                continue;
            }
            return reply.accepted(url).inspect_err(|refusal| {
                refusal
                    .pause
                    .iter()
                    .for_each(|pause| *locked(&self.paused) = Some((Instant::now() + *pause, refusal.error.clone())))
            });
        }
    }
}

pub fn for_github(request: RequestBuilder, token: &Secret<String>) -> RequestBuilder {
    request
        .bearer_auth(token.expose())
        .header("Accept", "application/vnd.github+json")
        .header("X-GitHub-Api-Version", "2022-11-28")
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Answer<Self> {
        let failed = |error: reqwest::Error| {
            Diagnostic::error("forge", format!("cannot reach the forge: {}", causes(&error)))
                .help("check `forge.url`; what it misses is posted when it answers")
        };
        let response = request.send().await.map_err(failed)?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Self { status, headers, body: response.bytes().await.map_err(failed)?.into() })
    }

    pub fn json(&self) -> Answer<Json> {
        understood(serde_json::from_slice(&self.body).ok())
    }

    pub fn accepted(self, url: &str) -> Answer<Self> {
        let (code, status) = (self.status.as_u16(), self.status);
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(self);
        }
        let said = self.reason();
        let pause = self.pause(&said);
        let help = match code {
            _ if pause.is_some() => "the forge is limiting requests, so trueup waits",
            401 => "the token is wrong or has expired; one in a file is read again at each request",
            403 | 404 => "check `forge.repository`, and that the token may write to it",
            300..=399 => "set `forge.url` and `forge.repository` to where it redirects",
            _ => "it is tried again",
        };
        let error =
            Diagnostic::error("forge", format!("{url} answered {status} {}", clip(&said, 200)).trim_end()).help(help);
        Err(Refusal {
            error,
            status: (status.is_client_error() && code != 401 && pause.is_none()).then_some(code),
            pause,
        })
    }

    /// GitLab has `error` for a token's scope or a bad parameter, and GitHub says in `errors` what failed validation.
    fn reason(&self) -> String {
        let json = self.json().unwrap_or_default();
        let details = items(&json["errors"]).iter().map(|one| one.get("message").unwrap_or(one));
        let parts = ["message", "error", "error_description"].map(|key| &json[key]).into_iter().chain(details);
        parts.filter(|part| !part.is_null()).map(plain).collect::<Vec<_>>().join(": ")
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn limit_header(&self, name: &str) -> Option<&str> {
        self.header(&format!("ratelimit-{name}")).or_else(|| self.header(&format!("x-ratelimit-{name}")))
    }

    /// How long to leave the forge alone, if this is a limit.
    fn pause(&self, said: &str) -> Option<Duration> {
        let from_now = |at: i64| at.saturating_sub(Utc::now().timestamp());
        let asked = self.header("retry-after").and_then(|after| {
            after.parse().ok().or_else(|| Some(from_now(DateTime::parse_from_rfc2822(after).ok()?.timestamp())))
        });
        let is_spent = self.limit_header("remaining") == Some("0");
        let reset = self.limit_header("reset").filter(|_| is_spent).and_then(|at| at.parse().ok()).map(from_now);
        let is_limit = self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status == StatusCode::FORBIDDEN && (is_spent || said.contains("rate limit")));
        let seconds =
            asked.or(reset.filter(|_| is_limit)).map(|seconds: i64| Duration::from_secs(seconds.max(1).unsigned_abs()));
        seconds.or(is_limit.then_some(USUAL_PAUSE)).map(|pause| pause.min(LONGEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_its_reason_in_each_forge_s_form() {
        for (body, reason) in [
            (r#"{"error": "insufficient_scope", "error_description": "why"}"#, "insufficient_scope: why"),
            (r#"{"message": "Validation Failed", "errors": [{"message": "why"}, "so"]}"#, "Validation Failed: why: so"),
            (r#"{"message": {"ref": ["is too long"]}}"#, r#"{"ref":["is too long"]}"#),
            ("{}", ""),
            ("<html>", ""),
        ] {
            assert_eq!(
                Reply { status: StatusCode::FORBIDDEN, headers: HeaderMap::new(), body: body.into() }.reason(),
                reason
            );
        }
    }

    #[test]
    fn a_limit_is_told_from_a_refusal_and_says_how_long_to_wait() {
        let soon = (Utc::now().timestamp() + 500).to_string();
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &soon)];
        let pause = |code: u16, headers: &[(&'static str, &str)], said: &str| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let reply = Reply { status: code.try_into().unwrap(), headers, body: Vec::new() };
            reply.pause(said).map(|pause| pause.as_secs().div_ceil(20) * 20)
        };
        assert_eq!(pause(403, &[], "Resource not accessible"), None);
        assert_eq!(pause(404, &spent, ""), None);
        assert_eq!(pause(403, &spent, ""), Some(500));
        assert_eq!(pause(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(pause(429, &[], ""), Some(60));
        assert_eq!(pause(429, &[("retry-after", "120"), spent[0], spent[1]], ""), Some(120));
        assert_eq!(pause(503, &[("retry-after", "Tue, 31 Dec 2999 23:59:59 GMT")], ""), Some(3600));
    }
}
