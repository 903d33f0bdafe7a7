//! Reads a forge's HTTP response: its JSON body, its errors, and its headers for paging and rate limits.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::{ETAG, HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use super::{ForgeError, ForgeResult};
use crate::base::json::items;
use crate::base::text::{causes, clip, plain};
use crate::base::{Code, Diagnostic, Json};

/// The wait after a rate limit that does not say when it ends.
pub const DEFAULT_PAUSE: Duration = Duration::from_secs(60);

/// The longest wait, whatever the forge asks for.
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// How much of a forge's own text an error message quotes.
const MAX_QUOTE_LENGTH: usize = 200;

/// A response whose body has been read completely.
pub struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// Returns the error for a reply that lacks what was asked for. Such a reply must not be mistaken for an empty one.
pub fn unexpected_reply(cause: &str) -> ForgeError {
    let message = format!(
        "the forge's answer is not what its API describes: {}",
        clip(cause, MAX_QUOTE_LENGTH)
    );
    Diagnostic::error(Code::Forge, message)
        .help("check `forge.type` and `forge.url`")
        .into()
}

impl Response {
    /// Sends `request` and reads the response, whatever its status.
    pub async fn receive(request: RequestBuilder) -> ForgeResult<Self> {
        let failed = |error: reqwest::Error| {
            Diagnostic::error(Code::Forge, format!("cannot reach the forge: {}", causes(&error)))
                .help("check `forge.url`; what it misses is posted when it answers")
        };
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = response.bytes().await.map_err(failed)?.into();
        Ok(Self { status, headers, body })
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn body_len(&self) -> usize {
        self.body.len()
    }

    pub fn json<T: DeserializeOwned>(&self) -> ForgeResult<T> {
        serde_json::from_slice(&self.body).map_err(|error| unexpected_reply(&error.to_string()))
    }

    pub fn etag(&self) -> Option<&HeaderValue> {
        self.headers.get(ETAG)
    }

    /// Returns the number of items on all pages together, if the forge reports it.
    pub fn total_count(&self) -> Option<usize> {
        self.header("x-total-count")?.parse().ok()
    }

    /// Returns where a moved repository is now. An address outside `api_url` is not followed, since it would get the token.
    pub fn new_address(&self, url: &str, api_url: &str) -> Option<String> {
        if !matches!(self.status.as_u16(), 301 | 307 | 308) {
            return None;
        }
        let address = String::from(url::Url::parse(url).ok()?.join(self.header("location")?).ok()?);
        address.starts_with(&format!("{api_url}/")).then_some(address)
    }

    pub fn has_next_link(&self) -> bool {
        self.header("link").is_some_and(|links| links.contains("rel=\"next\""))
    }

    /// Returns the number of requests that remain and the rate limit.
    pub fn quota(&self) -> Option<(u64, u64)> {
        let remaining = self.rate_limit_header("remaining")?.parse().ok()?;
        let limit = self.rate_limit_header("limit")?.parse().ok()?;
        Some((remaining, limit))
    }

    /// Returns the response if its status is a success or 304, and otherwise an error that explains the status.
    pub fn error_for_status(self, url: &str) -> ForgeResult<Self> {
        let status = self.status;
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(self);
        }
        let reason = self.reason();
        let pause = self.requested_pause(&reason);
        let help = match status.as_u16() {
            _ if pause.is_some() => "the forge is limiting requests, so trueup waits",
            401 => "the token is wrong or has expired; one in a file is read again at each request",
            403 | 404 => "check `forge.repository`, and that the token may write to it",
            300..=399 => "set `forge.url` and `forge.repository` to where it redirects",
            _ => "it is tried again",
        };
        let message = format!("{url} answered {status} {}", clip(&reason, MAX_QUOTE_LENGTH));
        let is_about_this_request = status.is_client_error() && status != StatusCode::UNAUTHORIZED && pause.is_none();
        Err(ForgeError {
            error: Diagnostic::error(Code::Forge, message.trim_end()).help(help),
            status: is_about_this_request.then_some(status.as_u16()),
            pause,
        })
    }

    /// Returns the reason that an error's body gives. The body is read as untyped JSON, because its shape varies:
    /// GitLab uses `error` for a token's scope or a bad parameter, and GitHub lists failed validations in `errors`.
    fn reason(&self) -> String {
        let body: Json = self.json().unwrap_or_default();
        let mut parts = vec![&body["message"], &body["error"], &body["error_description"]];
        for detail in items(&body["errors"]) {
            parts.push(detail.get("message").unwrap_or(detail));
        }
        let texts: Vec<_> = parts.into_iter().filter(|part| !part.is_null()).map(plain).collect();
        texts.join(": ")
    }

    /// Returns how long to wait before the next request, if the forge is limiting requests.
    fn requested_pause(&self, reason: &str) -> Option<Duration> {
        if let Some(seconds) = self.retry_after_seconds() {
            return Some(bounded_pause(seconds));
        }
        let is_quota_spent = self.rate_limit_header("remaining") == Some("0");
        let is_rate_limited = match self.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => is_quota_spent || reason.contains("rate limit"),
            _ => false,
        };
        if !is_rate_limited {
            return None;
        }
        if is_quota_spent
            && let Some(reset) = self.rate_limit_header("reset")
            && let Ok(reset_at) = reset.parse()
        {
            return Some(bounded_pause(seconds_until(reset_at)));
        }
        Some(DEFAULT_PAUSE)
    }

    /// Reads `Retry-After`, which is either a number of seconds or a date.
    fn retry_after_seconds(&self) -> Option<i64> {
        let value = self.header("retry-after")?;
        if let Ok(seconds) = value.parse() {
            return Some(seconds);
        }
        let date = DateTime::parse_from_rfc2822(value).ok()?;
        Some(seconds_until(date.timestamp()))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn rate_limit_header(&self, name: &str) -> Option<&str> {
        self.header(&format!("ratelimit-{name}"))
            .or_else(|| self.header(&format!("x-ratelimit-{name}")))
    }
}

/// Returns the wait after a rate limit that does not say when it ends. GitHub asks for longer waits while limits follow
/// each other, so `last` is the wait before this one if that was recent.
pub fn growing_pause(last: Option<Duration>) -> Duration {
    last.map_or(DEFAULT_PAUSE, |last| (last * 2).clamp(DEFAULT_PAUSE, MAX_PAUSE))
}

fn seconds_until(unix_time: i64) -> i64 {
    unix_time.saturating_sub(Utc::now().timestamp())
}

fn bounded_pause(seconds: i64) -> Duration {
    Duration::from_secs(seconds.max(1).unsigned_abs()).min(MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_read_from_the_error_format_of_each_forge() {
        for (body, reason) in [
            (
                r#"{"error": "insufficient_scope", "error_description": "why"}"#,
                "insufficient_scope: why",
            ),
            (
                r#"{"message": "Validation Failed", "errors": [{"message": "why"}, "so"]}"#,
                "Validation Failed: why: so",
            ),
            (r#"{"message": {"ref": ["is too long"]}}"#, r#"{"ref":["is too long"]}"#),
            ("{}", ""),
            ("<html>", ""),
        ] {
            assert_eq!(
                Response {
                    status: StatusCode::FORBIDDEN,
                    headers: HeaderMap::new(),
                    body: body.into()
                }
                .reason(),
                reason
            );
        }
    }

    #[test]
    fn only_a_rate_limit_asks_for_a_pause() {
        let soon = (Utc::now().timestamp() + 500).to_string();
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &soon)];
        let pause = |code: u16, headers: &[(&'static str, &str)], reason: &str| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let response = Response {
                status: code.try_into().unwrap(),
                headers,
                body: Vec::new(),
            };
            response
                .requested_pause(reason)
                .map(|pause| pause.as_secs().div_ceil(20) * 20)
        };
        assert_eq!(pause(403, &[], "Resource not accessible"), None);
        assert_eq!(pause(404, &spent, ""), None);
        assert_eq!(pause(403, &spent, ""), Some(500));
        assert_eq!(pause(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(pause(429, &[], ""), Some(60));
        assert_eq!(pause(429, &[("retry-after", "120"), spent[0], spent[1]], ""), Some(120));
        assert_eq!(
            pause(503, &[("retry-after", "Tue, 31 Dec 2999 23:59:59 GMT")], ""),
            Some(3600)
        );
    }

    #[test]
    fn waits_grow_while_rate_limits_follow_each_other() {
        let waits = std::iter::successors(Some(growing_pause(None)), |last| Some(growing_pause(Some(*last))));
        let seconds = Vec::from_iter(waits.take(8).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [60, 120, 240, 480, 960, 1920, 3600, 3600]);
    }
}
