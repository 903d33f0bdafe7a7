//! Sends API requests about one repository, and follows the forge's rules for paging, caching and rate limits.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::IF_NONE_MATCH;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep_until};

use super::app::{GitHubApp, with_github_headers};
use super::response::{DEFAULT_PAUSE, Response, growing_pause, unexpected_reply};
use super::{ForgeError, ForgeResult};
use crate::base::{Code, Diagnostic, Json, Secret, locked};
use crate::infra::connect::read_secret;
use crate::model::config::{ForgeType, SecretRef, Site};

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MAX_PAGES: usize = 200;
const MAX_CACHE_BYTES: usize = 16 << 20;

/// An estimate of the memory that a cached response needs besides its body.
const CACHE_ENTRY_OVERHEAD: usize = 1024;

/// GitHub asks clients to wait this long between writes.
const GITHUB_WRITE_INTERVAL: Duration = Duration::from_secs(1);

/// A rate limit counts as a repeat of the last one for this long after that has ended.
const REPEATED_LIMIT_WINDOW: Duration = Duration::from_secs(600);

/// How requests are authenticated.
pub enum Auth {
    Token(SecretRef),
    App(GitHubApp),
}

/// A client for one repository. Every `path` is relative to the repository's address in the API.
pub struct ApiClient {
    http: Client,
    forge_type: ForgeType,
    api_url: String,
    repository_url: String,
    auth: Auth,
    backoff: Mutex<Option<Backoff>>,
    quota: Mutex<Option<(u64, u64)>>,
    /// The responses that have an ETag, by path.
    cache: Mutex<HashMap<String, Arc<Response>>>,
    next_write_at: tokio::sync::Mutex<Instant>,
    /// GitHub asks clients to send one request at a time.
    github_request_lock: tokio::sync::Mutex<()>,
}

/// A wait that the forge has asked for. Until it ends, requests fail with `error` and are not sent.
struct Backoff {
    until: Instant,
    pause: Duration,
    error: Diagnostic,
}

/// Escapes `text` for use as one segment of a URL's path.
pub fn path_segment(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_SEGMENT).to_string()
}

impl ApiClient {
    pub fn new(http: Client, site: &Site, auth: Auth) -> Self {
        let repository_url = match site.r#type {
            ForgeType::GitLab => format!("{}/projects/{}", site.api, path_segment(&site.repository)),
            ForgeType::GitHub | ForgeType::Gitea => format!("{}/repos/{}", site.api, site.repository),
        };
        Self {
            http,
            forge_type: site.r#type,
            api_url: site.api.clone(),
            repository_url,
            auth,
            backoff: Mutex::default(),
            quota: Mutex::default(),
            cache: Mutex::default(),
            next_write_at: tokio::sync::Mutex::new(Instant::now()),
            github_request_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Returns the number of requests that remain and the rate limit, as the forge last reported them.
    pub fn quota(&self) -> Option<(u64, u64)> {
        *locked(&self.quota)
    }

    /// Returns the installation token, if the client is a GitHub App.
    pub async fn app_token(&self) -> ForgeResult<Option<Secret<String>>> {
        match &self.auth {
            Auth::App(app) => app.token(&self.http).await.map(Some),
            Auth::Token(_) => Ok(None),
        }
    }

    /// Returns the permissions of the installation token, if the client is a GitHub App.
    pub async fn app_permissions(&self) -> ForgeResult<Option<BTreeMap<String, String>>> {
        match &self.auth {
            Auth::App(app) => app.permissions(&self.http).await.map(Some),
            Auth::Token(_) => Ok(None),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> ForgeResult<T> {
        self.get_with_cache(path).await?.json()
    }

    /// Returns the account that the token belongs to.
    pub async fn current_user<T: DeserializeOwned>(&self) -> ForgeResult<T> {
        let url = format!("{}/user", self.api_url);
        self.send(&url, |url| self.http.get(url)).await?.json()
    }

    /// Returns the items of every page. `path` must end in `?` or `&`.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> ForgeResult<Vec<T>> {
        let (size_parameter, page_size) = match self.forge_type {
            ForgeType::Gitea => ("limit", 50),
            ForgeType::GitHub | ForgeType::GitLab => ("per_page", 100),
        };
        let mut all_items = Vec::new();
        for page in 1..=MAX_PAGES {
            let response = self
                .get_with_cache(&format!("{path}{size_parameter}={page_size}&page={page}"))
                .await?;
            let items: Vec<T> = response.json()?;
            let count = items.len();
            all_items.extend(items);
            let has_more = match response.total_count() {
                // Gitea may send fewer items on a page than were asked for.
                Some(total) => all_items.len() < total,
                // A full page can be unchanged, including its cached headers, and yet no longer be the last.
                None => count == page_size || response.has_next_link(),
            };
            if count == 0 || !has_more {
                return Ok(all_items);
            }
        }
        let message = format!("more than {MAX_PAGES} pages at {}{path}", self.repository_url);
        Err(Diagnostic::error(Code::LimitExceeded, message)
            .help("close what is no longer needed")
            .into())
    }

    /// Sends a change, and returns the forge's reply.
    pub async fn write<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Json) -> ForgeResult<T> {
        self.send_write(method, &format!("{}{path}", self.repository_url), body)
            .await?
            .json()
    }

    /// Sends a change whose reply is not needed. The reply must still be empty or JSON, because any other reply did not
    /// come from the forge.
    pub async fn write_ignoring_reply(&self, method: Method, path: &str, body: &Json) -> ForgeResult<()> {
        let response = self
            .send_write(method, &format!("{}{path}", self.repository_url), body)
            .await?;
        if response.body_len() > 0 {
            response.json::<IgnoredAny>()?;
        }
        Ok(())
    }

    /// Posts to a project on GitLab that may be another than the repository's, such as a fork.
    pub async fn post_in_project(&self, project_id: u64, path: &str, body: &Json) -> ForgeResult<()> {
        let url = format!("{}/projects/{project_id}{path}", self.api_url);
        self.send_write(Method::POST, &url, body).await?;
        Ok(())
    }

    async fn send_write(&self, method: Method, url: &str, body: &Json) -> ForgeResult<Response> {
        let mut next_write_at = self.next_write_at.lock().await;
        sleep_until(*next_write_at).await;
        let result = self
            .send(url, |url| self.http.request(method.clone(), url).json(body))
            .await;
        *next_write_at = Instant::now();
        if self.forge_type == ForgeType::GitHub {
            *next_write_at += GITHUB_WRITE_INTERVAL;
        }
        result
    }

    /// Sends a GET request, which is conditional if an earlier response for `path` is cached.
    async fn get_with_cache(&self, path: &str) -> ForgeResult<Arc<Response>> {
        let url = format!("{}{path}", self.repository_url);
        let cached = locked(&self.cache).get(path).cloned();
        let etag = cached.as_ref().and_then(|cached| cached.etag());
        let build_request = |url: &str| match etag {
            Some(etag) => self.http.get(url).header(IF_NONE_MATCH, etag),
            None => self.http.get(url),
        };
        let response = Arc::new(self.send(&url, build_request).await?);
        if response.status() == StatusCode::NOT_MODIFIED {
            return cached.ok_or_else(|| unexpected_reply("status 304 for a request that was not conditional"));
        }
        if response.etag().is_some() {
            self.add_to_cache(path, response.clone());
        }
        Ok(response)
    }

    fn add_to_cache(&self, path: &str, response: Arc<Response>) {
        let mut cache = locked(&self.cache);
        let size: usize = cache
            .values()
            .map(|cached| cached.body_len() + CACHE_ENTRY_OVERHEAD)
            .sum();
        if size > MAX_CACHE_BYTES {
            cache.clear();
        }
        cache.insert(path.to_owned(), response);
    }

    /// Sends a request, and turns an error status into an error. If an App's token is refused, the request is repeated
    /// once with a new token. If the repository has been renamed, it is repeated at the new address.
    async fn send(&self, url: &str, build_request: impl Fn(&str) -> RequestBuilder) -> ForgeResult<Response> {
        let _guard = match self.forge_type {
            ForgeType::GitHub => Some(self.github_request_lock.lock().await),
            ForgeType::GitLab | ForgeType::Gitea => None,
        };
        self.check_backoff()?;
        let mut response = self.send_once(build_request(url)).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Auth::App(app) = &self.auth
        {
            app.discard_token().await;
            response = self.send_once(build_request(url)).await?;
        }
        if let Some(new_url) = response.new_address(url, &self.api_url) {
            response = self.send_once(build_request(&new_url)).await?;
        }
        let mut result = response.error_for_status(url);
        if let Err(failure) = &mut result
            && let Some(pause) = &mut failure.pause
        {
            let mut backoff = locked(&self.backoff);
            if *pause == DEFAULT_PAUSE {
                let recent = backoff
                    .as_ref()
                    .filter(|last| last.until.elapsed() < REPEATED_LIMIT_WINDOW);
                *pause = growing_pause(recent.map(|last| last.pause));
            }
            *backoff = Some(Backoff {
                until: Instant::now() + *pause,
                pause: *pause,
                error: failure.error.clone(),
            });
        }
        result
    }

    fn check_backoff(&self) -> ForgeResult<()> {
        let now = Instant::now();
        match &*locked(&self.backoff) {
            Some(backoff) if backoff.until > now => Err(ForgeError {
                error: backoff.error.clone(),
                status: None,
                pause: Some(backoff.until - now),
            }),
            _ => Ok(()),
        }
    }

    async fn send_once(&self, request: RequestBuilder) -> ForgeResult<Response> {
        let request = self.authenticate(request).await?;
        let response = Response::receive(request).await?;
        if let Some(quota) = response.quota() {
            *locked(&self.quota) = Some(quota);
        }
        Ok(response)
    }

    async fn authenticate(&self, request: RequestBuilder) -> ForgeResult<RequestBuilder> {
        let token = match &self.auth {
            Auth::App(app) => return Ok(with_github_headers(request, &app.token(&self.http).await?)),
            Auth::Token(token) => read_secret(token)?,
        };
        Ok(match self.forge_type {
            ForgeType::GitHub => with_github_headers(request, &token),
            ForgeType::GitLab => request.header("PRIVATE-TOKEN", token.expose()),
            ForgeType::Gitea => request.bearer_auth(token.expose()),
        })
    }
}
