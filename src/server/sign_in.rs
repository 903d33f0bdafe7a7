//! The page's ways to get a cookie: a token, or OpenID Connect.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::reply::{bad_request, failure, json, read_body};
use super::routes::Site;
use super::sessions::{cookie, unauthorized};
use crate::app::Principal;
use crate::base::text::clip;
use crate::base::{Diagnostic, Result};
use crate::connect::Oidc;
use crate::vault::random;

const TOKEN_BODY_BYTES: usize = 8192;
const LOGIN_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct TokenBody {
    token: String,
}

pub async fn methods(State(site): State<Site>) -> Response {
    json(StatusCode::OK, &json!({"oidc": site.app.config().access.oidc.is_some()}))
}

pub async fn with_token(State(site): State<Site>, request: Request) -> Response {
    let signing_in = async {
        // Another site's form cannot send this type, and so cannot sign a browser in as somebody else.
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if !kind.is_some_and(|kind| kind.starts_with("application/json")) {
            return Err(bad_request("the body must be `application/json`"));
        }
        let body = read_body(request.into_body(), TOKEN_BODY_BYTES, "apiBytes").await?;
        let TokenBody { token } = serde_json::from_slice(&body).map_err(|_| bad_request("the body has no `token`"))?;
        let principal = Principal::of_token(token.trim());
        site.app.rights(&principal).await.ok_or_else(unauthorized)?;
        Ok((StatusCode::NO_CONTENT, [site.session_cookie(principal)?]).into_response())
    };
    signing_in.await.unwrap_or_else(failure)
}

pub async fn begin(State(site): State<Site>) -> Response {
    let redirect = async {
        let secret = hex::encode(random::<32>()?);
        let location = (header::LOCATION, site.provider().await?.0.login_url(&secret)?);
        // It must come back with the provider's redirect, which `Strict` would not allow.
        let login = site.set_cookie(&site.login_cookie(), &secret, LOGIN_PATIENCE, "Lax");
        Ok((StatusCode::SEE_OTHER, [location, login]).into_response())
    };
    redirect.await.unwrap_or_else(refusal)
}

pub async fn finish(State(site): State<Site>, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    let signing_in = async {
        let query: BTreeMap<_, _> =
            url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).collect();
        let again = |why: String| Diagnostic::error("sign-in", why).help("sign in again");
        let secret = cookie(&parts.headers, &site.login_cookie());
        let secret =
            secret.ok_or_else(|| again("this sign-in took too long, or was begun in another browser".into()))?;
        let (Some(state), Some(code)) = (query.get("state"), query.get("code")) else {
            let said = query.get("error").map_or("nothing".into(), |error| clip(error, 60));
            return Err(again(format!("the provider gave no code, and said {said}")));
        };
        let (provider, issuer, home) = site.provider().await?;
        let principal = site.app.admit(&issuer, provider.finish(secret, state, code).await?)?;
        let spent = site.set_cookie(&site.login_cookie(), "", Duration::ZERO, "Lax");
        let headers = AppendHeaders([(header::LOCATION, home), site.session_cookie(principal)?, spent]);
        Ok((StatusCode::SEE_OTHER, headers).into_response())
    };
    signing_in.await.unwrap_or_else(refusal)
}

pub async fn end(State(site): State<Site>, headers: HeaderMap) -> Response {
    let ended = site.caller(&axum::http::Method::POST, &headers).await.map(|_| site.sessions.end(&headers));
    let spent = [site.set_cookie(&site.sessions.cookie, "", Duration::ZERO, "Strict")];
    ended.map_or_else(failure, |()| (StatusCode::NO_CONTENT, spent).into_response())
}

/// A person reads this, in the place of a page.
fn refusal(error: Diagnostic) -> Response {
    (StatusCode::UNAUTHORIZED, format!("Signing in failed: {error}\n")).into_response()
}

impl Site {
    /// With its issuer, and the page's address.
    async fn provider(&self) -> Result<(Oidc, String, String)> {
        let config = self.app.config();
        let (settings, url) = config.access.oidc.as_ref().zip(config.url.as_ref()).ok_or_else(|| {
            Diagnostic::error("sign-in", "the operator's file has no `access.oidc`").help("sign in with a token")
        })?;
        let home = format!("{}/", url.trim_end_matches('/'));
        Ok((Oidc::discover(settings, format!("{home}auth/callback")).await?, settings.issuer.clone(), home))
    }

    fn login_cookie(&self) -> String {
        format!("{}-login", self.sessions.cookie)
    }

    fn session_cookie(&self, principal: Principal) -> Result<(HeaderName, String)> {
        let (value, lifetime) = self.sessions.begin(principal)?;
        Ok(self.set_cookie(&self.sessions.cookie, &value, lifetime, "Strict"))
    }

    fn set_cookie(&self, name: &str, value: &str, lifetime: Duration, same_site: &str) -> (HeaderName, String) {
        let config = self.app.config();
        let is_secure = config.tls.is_some() || config.url.as_ref().is_some_and(|url| url.starts_with("https:"));
        let (seconds, secure) = (lifetime.as_secs(), if is_secure { "; Secure" } else { "" });
        (
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}"),
        )
    }
}
