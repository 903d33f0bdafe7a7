//! The handlers under `/auth`, which give the web page a session cookie in return for a token or an OpenID Connect
//! sign-in.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::reply::{bad_request, error_response, json_response, read_body};
use super::router::ServerState;
use super::sessions::{SESSION_LIFETIME, cookie_value};
use crate::app::Principal;
use crate::base::text::clip;
use crate::base::{Code, Diagnostic, Result};
use crate::infra::connect::Oidc;
use crate::infra::vault::random;

const MAX_TOKEN_BODY_BYTES: usize = 8192;

/// How long a user has to finish signing in at the identity provider.
const OIDC_LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct TokenBody {
    token: String,
}

/// The identity provider that the config file names.
struct IdentityProvider {
    client: Oidc,
    issuer: String,
    /// The address of trueup's page, where the browser goes after signing in.
    page_url: String,
}

/// Tells the page whether to offer OpenID Connect.
pub async fn methods(State(server): State<ServerState>) -> Response {
    let has_oidc = server.app.config().access.oidc.is_some();
    json_response(StatusCode::OK, &json!({"oidc": has_oidc}))
}

/// Exchanges an API token for a session cookie.
pub async fn with_token(State(server): State<ServerState>, request: Request) -> Response {
    server.sign_in_with_token(request).await.unwrap_or_else(error_response)
}

/// Redirects the browser to the identity provider.
pub async fn start_oidc(State(server): State<ServerState>) -> Response {
    server.redirect_to_provider().await.unwrap_or_else(error_page)
}

/// Handles the identity provider's redirect back to trueup, and starts a session.
pub async fn finish_oidc(State(server): State<ServerState>, uri: Uri, headers: HeaderMap) -> Response {
    server
        .sign_in_with_code(&uri, &headers)
        .await
        .unwrap_or_else(error_page)
}

/// Ends the session, and deletes its cookie.
pub async fn sign_out(State(server): State<ServerState>, headers: HeaderMap) -> Response {
    if let Err(error) = server.authenticate(&Method::POST, &headers).await {
        return error_response(error);
    }
    server.sessions.end(&headers);
    let delete_cookie = server.set_session_cookie("", Duration::ZERO);
    (StatusCode::NO_CONTENT, [delete_cookie]).into_response()
}

/// Returns an error as a page of its own, because the browser shows this response to the user.
fn error_page(error: Diagnostic) -> Response {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // The help goes in first, so that nothing in the provider's text is taken for a placeholder.
    let html = include_str!("sign_in_failed.html")
        .replace("{help}", &escape(error.help.as_deref().unwrap_or("sign in again")))
        .replace("{message}", &escape(&error.message));
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'self'; img-src 'self'; frame-ancestors 'none'",
        ),
    ];
    (StatusCode::UNAUTHORIZED, headers, html).into_response()
}

/// Describes the error with which the identity provider has sent the browser back.
fn refusal_by_provider(error: &str, description: &str) -> Diagnostic {
    let message = format!(
        "the provider gave no code, and said {}: {}",
        clip(error, 60),
        clip(description, 300)
    );
    let help = if error == "access_denied" {
        "if you did not cancel it yourself, ask whoever runs the identity provider to give you this application"
    } else {
        "sign in again, and if that fails too, ask an admin to check `access.oidc`"
    };
    Diagnostic::error(Code::SignIn, message.trim_end_matches([':', ' '])).help(help)
}

impl ServerState {
    async fn sign_in_with_token(&self, request: Request) -> Result<Response> {
        // A form on another site cannot send JSON, so it cannot sign a browser in as somebody else.
        let content_type = request.headers().get(header::CONTENT_TYPE);
        let content_type = content_type.and_then(|value| value.to_str().ok()).unwrap_or_default();
        if !content_type.starts_with("application/json") {
            return Err(bad_request("the body must be `application/json`"));
        }
        let body = read_body(request.into_body(), MAX_TOKEN_BODY_BYTES, "apiBytes").await?;
        let TokenBody { token } = serde_json::from_slice(&body).map_err(|_| bad_request("the body has no `token`"))?;

        let principal = Principal::from_token(token.trim());
        self.require_permissions(&principal).await?;
        Ok((StatusCode::NO_CONTENT, [self.start_session(principal)?]).into_response())
    }

    async fn redirect_to_provider(&self) -> Result<Response> {
        let login_secret = hex::encode(random::<32>()?);
        let provider = self.identity_provider().await?;
        let headers = [
            (header::LOCATION, provider.client.login_url(&login_secret)?),
            self.set_login_cookie(&login_secret, OIDC_LOGIN_TIMEOUT),
        ];
        Ok((StatusCode::SEE_OTHER, headers).into_response())
    }

    async fn sign_in_with_code(&self, uri: &Uri, headers: &HeaderMap) -> Result<Response> {
        let sign_in_error = |message: String| Diagnostic::error(Code::SignIn, message).help("sign in again");
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let Some(login_secret) = cookie_value(headers, &self.login_cookie_name()) else {
            return Err(sign_in_error(
                "this sign-in took too long, or was begun in another browser".into(),
            ));
        };
        let (Some(state), Some(code)) = (query.get("state"), query.get("code")) else {
            let parameter = |name: &str| query.get(name).map(|value| value.as_ref());
            return Err(refusal_by_provider(
                parameter("error").unwrap_or("nothing"),
                parameter("error_description").unwrap_or_default(),
            ));
        };

        let provider = self.identity_provider().await?;
        let user = provider.client.finish(login_secret, state, code).await?;
        let principal = self.app.sign_in(&provider.issuer, user)?;
        let response_headers = AppendHeaders([
            (header::LOCATION, provider.page_url),
            self.start_session(principal)?,
            self.set_login_cookie("", Duration::ZERO),
        ]);
        Ok((StatusCode::SEE_OTHER, response_headers).into_response())
    }

    /// Fetches the identity provider's discovery document.
    async fn identity_provider(&self) -> Result<IdentityProvider> {
        let config = self.app.config();
        let (Some(oidc), Some(url)) = (&config.access.oidc, &config.url) else {
            return Err(
                Diagnostic::error(Code::SignIn, "the config file has no `access.oidc`").help("sign in with a token")
            );
        };
        let page_url = format!("{}/", url.trim_end_matches('/'));
        Ok(IdentityProvider {
            client: Oidc::discover(oidc, format!("{page_url}auth/callback")).await?,
            issuer: oidc.issuer.clone(),
            page_url,
        })
    }

    /// Starts a session, and returns the header that sets its cookie.
    fn start_session(&self, principal: Principal) -> Result<(HeaderName, String)> {
        let session_id = self.sessions.start(principal)?;
        Ok(self.set_session_cookie(&session_id, SESSION_LIFETIME))
    }

    fn set_session_cookie(&self, session_id: &str, lifetime: Duration) -> (HeaderName, String) {
        self.set_cookie(&self.sessions.cookie_name, session_id, lifetime, "Strict")
    }

    /// Returns the header for the cookie that ties an OpenID Connect sign-in to the browser that started it.
    fn set_login_cookie(&self, login_secret: &str, lifetime: Duration) -> (HeaderName, String) {
        // The browser must send this cookie with the provider's redirect, which `Strict` would prevent.
        self.set_cookie(&self.login_cookie_name(), login_secret, lifetime, "Lax")
    }

    fn login_cookie_name(&self) -> String {
        format!("{}-login", self.sessions.cookie_name)
    }

    /// Returns a `Set-Cookie` header. A lifetime of zero deletes the cookie.
    fn set_cookie(&self, name: &str, value: &str, lifetime: Duration, same_site: &str) -> (HeaderName, String) {
        let config = self.app.config();
        let uses_https = config.tls.is_some() || config.url.as_ref().is_some_and(|url| url.starts_with("https:"));
        let secure = if uses_https { "; Secure" } else { "" };
        let max_age = lifetime.as_secs();
        let cookie = format!("{name}={value}; Path=/; Max-Age={max_age}; HttpOnly; SameSite={same_site}{secure}");
        (header::SET_COOKIE, cookie)
    }
}
