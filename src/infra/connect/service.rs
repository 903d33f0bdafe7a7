//! A client for the JSON API of Heat, Rancher or HCP Terraform. It logs in, keeps to rate limits and retries.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use super::openstack::Keystone;
use super::{Response, http_client, read_secret};
use crate::base::{Code, Diagnostic, Json, Result, Secret, locked};
use crate::model::config::{Connection, SecretRef};

/// The timeout is long because Heat validates a whole stack before it replies.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_READ_RETRIES: u32 = 3;
const MAX_RATE_LIMIT_RETRIES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ServiceKind {
    Heat,
    Rancher,
    HcpTerraform,
}

impl ServiceKind {
    pub const ALL: [Self; 3] = [Self::Heat, Self::Rancher, Self::HcpTerraform];

    pub fn name(self) -> &'static str {
        match self {
            Self::Heat => "Heat",
            Self::Rancher => "Rancher",
            Self::HcpTerraform => "HCP Terraform",
        }
    }

    /// Returns the key of this service's settings in a connection.
    pub fn key(self) -> &'static str {
        match self {
            Self::Heat => "openstack",
            Self::Rancher => "rancher",
            Self::HcpTerraform => "hcpTerraform",
        }
    }

    pub fn is_configured_in(self, connection: &Connection) -> bool {
        match self {
            Self::Heat => connection.openstack.is_some(),
            Self::Rancher => connection.rancher.is_some(),
            Self::HcpTerraform => connection.hcp_terraform.is_some(),
        }
    }

    fn min_request_interval(self) -> Duration {
        match self {
            // HCP Terraform allows each user 30 requests a second.
            Self::HcpTerraform => Duration::from_millis(35),
            Self::Heat | Self::Rancher => Duration::ZERO,
        }
    }

    fn json_media_type(self) -> &'static str {
        match self {
            Self::HcpTerraform => "application/vnd.api+json",
            Self::Heat | Self::Rancher => "application/json",
        }
    }
}

enum Login {
    Bearer { base_url: String, token: SecretRef },
    OpenStack(Box<Keystone>),
}

impl Login {
    /// Sets up authentication with a bearer token. The configured `url` may or may not end in `api_root` already.
    fn bearer(url: &str, api_root: &str, token: &SecretRef) -> Self {
        let server = url.trim_end_matches('/').trim_end_matches(api_root);
        Self::Bearer {
            base_url: format!("{server}{api_root}"),
            token: token.clone(),
        }
    }
}

/// The settings that a connection has for one kind of service.
struct Settings<'a> {
    login: Login,
    ca_file: Option<&'a Path>,
}

impl<'a> Settings<'a> {
    fn find(kind: ServiceKind, connection: &'a Connection) -> Option<Self> {
        match kind {
            ServiceKind::Heat => connection.openstack.as_ref().map(|openstack| Self {
                login: Login::OpenStack(Box::new(Keystone::new(openstack.clone()))),
                ca_file: openstack.ca_file.as_deref(),
            }),
            ServiceKind::Rancher => connection.rancher.as_ref().map(|rancher| Self {
                login: Login::bearer(&rancher.url, "/v3", &rancher.token),
                ca_file: rancher.ca_file.as_deref(),
            }),
            ServiceKind::HcpTerraform => connection.hcp_terraform.as_ref().map(|hcp| Self {
                login: Login::bearer(&hcp.url, "/api/v2", &hcp.token),
                ca_file: hcp.ca_file.as_deref(),
            }),
        }
    }
}

pub struct Service {
    pub kind: ServiceKind,
    connection_name: String,
    client: Client,
    login: Login,
    /// No request starts before this time.
    next_request_at: Mutex<Instant>,
}

pub enum Payload<'a> {
    None,
    Json(&'a Json),
    Bytes(&'a [u8]),
}

impl Service {
    pub(super) fn new(kind: ServiceKind, name: &str, connection: Option<&Connection>) -> Result<Self> {
        let Some(settings) = connection.and_then(|connection| Settings::find(kind, connection)) else {
            let message = format!("the connection `{name}` does not lead to {}", kind.name());
            let help = format!(
                "add `connections.{name}.{}` to the config file, or choose another `target`",
                kind.key()
            );
            return Err(Diagnostic::error(Code::Connection, message).help(help));
        };
        Ok(Self {
            kind,
            connection_name: name.to_owned(),
            client: http_client(settings.ca_file)?,
            login: settings.login,
            next_request_at: Mutex::new(Instant::now()),
        })
    }

    /// Returns the API's base URL and the token for it.
    pub async fn access(&self) -> Result<(String, Option<Secret<String>>)> {
        match &self.login {
            Login::Bearer { base_url, token } => Ok((base_url.clone(), Some(read_secret(token)?))),
            Login::OpenStack(keystone) => keystone
                .access(&self.client)
                .await
                .map_err(|error| self.with_help(error)),
        }
    }

    /// Sends a request to `target`, which is a path below the base URL or an address that the service gave.
    ///
    /// The token is sent to no other server. A write is repeated only after a response that says it had no effect.
    pub async fn send(&self, method: Method, target: &str, payload: Payload<'_>) -> Result<Response> {
        let mut has_renewed_token = false;
        let mut rate_limit_retries = 0;
        let mut read_retries = 0;
        loop {
            let (base_url, mut token) = self.access().await?;
            let url = if target.starts_with('/') {
                format!("{base_url}{target}")
            } else {
                target.to_owned()
            };
            if origin_of(&url) != origin_of(&base_url) {
                token = None;
            }
            self.wait_for_rate_limit().await;
            let request = self.build_request(method.clone(), &url, token.as_ref(), &payload);
            let result = Response::fetch(request, self.kind.name()).await;

            if let Ok(response) = &result {
                if response.status == StatusCode::UNAUTHORIZED
                    && !has_renewed_token
                    && let Login::OpenStack(keystone) = &self.login
                    && let Some(token) = &token
                {
                    has_renewed_token = true;
                    keystone.forget_token(token).await;
                    continue;
                }
                if response.status == StatusCode::TOO_MANY_REQUESTS && rate_limit_retries < MAX_RATE_LIMIT_RETRIES {
                    rate_limit_retries += 1;
                    self.delay_all_requests(response.retry_after());
                    continue;
                }
            }
            if method == Method::GET && is_transient_failure(&result) && read_retries < MAX_READ_RETRIES {
                sleep(Duration::from_millis(100) * 4_u32.pow(read_retries)).await;
                read_retries += 1;
                continue;
            }
            return result.map_err(|error| self.with_help(error));
        }
    }

    /// Describes a response that is not a success. `action` is a phrase such as "read the stack".
    pub fn error_for(&self, action: &str, response: &Response) -> Diagnostic {
        let error = response.to_error(self.kind.name(), action);
        match response.status.as_u16() {
            // The cause may be the request or a quota, and only the service's own message says which.
            400 | 413 | 422 => error,
            409 | 429 | 500.. => error.help("it is tried again"),
            _ => self.with_help(error),
        }
    }

    /// Points to the connection's settings, unless the error has help already.
    fn with_help(&self, error: Diagnostic) -> Diagnostic {
        if error.help.is_some() {
            return error;
        }
        let settings = format!("connections.{}.{}", self.connection_name, self.kind.key());
        error.help(format!(
            "check the address, the credential and its rights in `{settings}`"
        ))
    }

    fn build_request(
        &self,
        method: Method,
        url: &str,
        token: Option<&Secret<String>>,
        payload: &Payload<'_>,
    ) -> RequestBuilder {
        let media_type = self.kind.json_media_type();
        let mut request = self.client.request(method, url).timeout(REQUEST_TIMEOUT);
        if let Some(token) = token {
            request = match self.kind {
                ServiceKind::Heat => request.header("X-Auth-Token", token.expose()),
                ServiceKind::Rancher | ServiceKind::HcpTerraform => request.bearer_auth(token.expose()),
            };
        }
        if self.kind != ServiceKind::HcpTerraform {
            request = request.header(ACCEPT, media_type);
        }
        match payload {
            Payload::None => request,
            Payload::Json(body) => request.header(CONTENT_TYPE, media_type).body(body.to_string()),
            Payload::Bytes(body) => request
                .header(CONTENT_TYPE, "application/octet-stream")
                .body(body.to_vec()),
        }
    }

    fn delay_all_requests(&self, delay: Duration) {
        let mut next_request_at = locked(&self.next_request_at);
        *next_request_at = (*next_request_at).max(Instant::now() + delay);
    }

    async fn wait_for_rate_limit(&self) {
        // The time is read again after each sleep, since another request may have been rate-limited meanwhile.
        loop {
            let wake_at = {
                let mut next_request_at = locked(&self.next_request_at);
                if *next_request_at <= Instant::now() {
                    *next_request_at = Instant::now() + self.kind.min_request_interval();
                    return;
                }
                *next_request_at
            };
            sleep_until(wake_at).await;
        }
    }
}

fn origin_of(url: &str) -> Option<url::Origin> {
    Some(Url::parse(url).ok()?.origin())
}

fn is_transient_failure(result: &Result<Response>) -> bool {
    match result {
        Ok(response) => matches!(response.status.as_u16(), 500 | 502..=504),
        Err(_) => true,
    }
}
