//! Logs in to Keystone v3 or Rackspace's identity service v2, to get a token and Heat's address.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::Client;
use serde_json::json;
use tokio::sync::Mutex;

use super::secret::read_optional_secret;
use super::{Response, read_secret};
use crate::base::json::{drop_unset, items, text};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Json, Result, Secret, Timestamp};
use crate::model::config::{Interface, OpenStackConnection};

const RACKSPACE_AUTH_URL: &str = "https://identity.api.rackspacecloud.com/v2.0";
const SERVICE_NAME: &str = "the identity service";

/// A token is renewed this long before it expires, because Heat goes on using a request's token after it has replied.
const RENEWAL_MARGIN: TimeDelta = TimeDelta::minutes(5);

pub struct Keystone {
    settings: OpenStackConnection,
    session: Mutex<Option<Session>>,
}

#[derive(Clone)]
struct Session {
    token: Secret<String>,
    heat_url: String,
    renew_at: Option<Timestamp>,
}

impl Session {
    fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|renew_at| Utc::now() < renew_at)
    }
}

/// Heat's address in one region.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint<'a> {
    region: &'a str,
    url: &'a str,
}

impl Keystone {
    pub fn new(settings: OpenStackConnection) -> Self {
        Self {
            settings,
            session: Mutex::default(),
        }
    }

    /// Returns Heat's address and a token for it. A connection that gives only `endpoint` needs no token.
    pub async fn access(&self, client: &Client) -> Result<(String, Option<Secret<String>>)> {
        let needs_login = self.settings.auth_url.is_some() || self.settings.api_key.is_some();
        if !needs_login && let Some(endpoint) = &self.settings.endpoint {
            return Ok((endpoint.trim_end_matches('/').to_owned(), None));
        }
        let mut cached = self.session.lock().await;
        let session = match &*cached {
            Some(session) if session.is_fresh() => session.clone(),
            _ => cached.insert(self.log_in(client).await?).clone(),
        };
        Ok((session.heat_url, Some(session.token)))
    }

    /// Forgets a token that Heat has refused, unless another request has already replaced it.
    pub async fn forget_token(&self, refused: &Secret<String>) {
        let mut cached = self.session.lock().await;
        cached.take_if(|session| session.token.expose() == refused.expose());
    }

    async fn log_in(&self, client: &Client) -> Result<Session> {
        let auth_url = self
            .settings
            .auth_url
            .as_deref()
            .unwrap_or(RACKSPACE_AUTH_URL)
            .trim_end_matches('/');
        if self.settings.uses_identity_v2() {
            let url = format!("{}/v2.0/tokens", auth_url.trim_end_matches("/v2.0"));
            let body = post_credentials(client, url, self.v2_credentials()?).await?.json();
            let token = &body["access"]["token"];
            self.new_session(
                token["id"].as_str(),
                &token["expires"],
                &body["access"]["serviceCatalog"],
            )
        } else {
            let url = format!("{}/v3/auth/tokens", auth_url.trim_end_matches("/v3"));
            let response = post_credentials(client, url, self.v3_credentials()?).await?;
            let body = response.json();
            let details = &body["token"];
            self.new_session(
                response.header("x-subject-token"),
                &details["expires_at"],
                &details["catalog"],
            )
        }
    }

    fn new_session(&self, token: Option<&str>, expires: &Json, catalog: &Json) -> Result<Session> {
        let Some(token) = token else {
            return Err(Diagnostic::error(
                Code::Connection,
                format!("{SERVICE_NAME} gave no token"),
            ));
        };
        let heat_url = match &self.settings.endpoint {
            Some(endpoint) => endpoint.as_str(),
            None => self.find_heat(catalog)?,
        };
        Ok(Session {
            token: Secret::new(token.to_owned()),
            heat_url: heat_url.trim_end_matches('/').to_owned(),
            renew_at: renewal_time(text(expires)),
        })
    }

    fn v2_credentials(&self) -> Result<Json> {
        let settings = &self.settings;
        let mut auth = if let Some(api_key) = read_optional_secret(&settings.api_key)? {
            json!({"RAX-KSKEY:apiKeyCredentials": {"username": settings.username, "apiKey": api_key}})
        } else {
            let password = read_optional_secret(&settings.password)?;
            json!({"passwordCredentials": {"username": settings.username, "password": password}})
        };
        auth["tenantName"] = json!(settings.project);
        auth["tenantId"] = json!(settings.project_id);
        drop_unset(&mut auth, &[]);
        Ok(auth)
    }

    fn v3_credentials(&self) -> Result<Json> {
        let settings = &self.settings;
        if let Some(credential) = &settings.application_credential {
            let credential = json!({"id": credential.id, "secret": read_secret(&credential.secret)?.expose()});
            return Ok(json!({
                "identity": {"methods": ["application_credential"], "application_credential": credential},
            }));
        }
        let user_domain = settings.user_domain.as_deref();
        let project_domain = settings.project_domain.as_deref().or(user_domain);
        let password = read_optional_secret(&settings.password)?;
        let user = json!({"name": settings.username, "domain": domain(user_domain), "password": password});
        let project = match &settings.project_id {
            Some(id) => json!({"id": id}),
            None => json!({"name": settings.project, "domain": domain(project_domain)}),
        };
        Ok(json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}))
    }

    /// Finds Heat's address in the service catalog. It fails rather than guess among several regions.
    fn find_heat<'a>(&self, catalog: &'a Json) -> Result<&'a str> {
        let interface = match self.settings.interface.unwrap_or_default() {
            Interface::Public => "public",
            Interface::Internal => "internal",
            Interface::Admin => "admin",
        };
        let endpoints = heat_endpoints(catalog, interface);
        if endpoints.is_empty() {
            let message = format!("the catalog has no {interface} address for Heat");
            return Err(Diagnostic::error(Code::Connection, message)
                .help("check the project and `interface`, or give `endpoint`"));
        }
        let wanted_region = self.settings.region.as_ref();
        let candidates: Vec<&Endpoint<'_>> = endpoints
            .iter()
            .filter(|endpoint| wanted_region.is_none_or(|wanted| wanted.eq_ignore_ascii_case(endpoint.region)))
            .collect();
        if let [only] = candidates[..] {
            return Ok(only.url);
        }
        let regions = list(endpoints.iter().map(|endpoint| endpoint.region), 12);
        let message = format!("the catalog has Heat in these regions: {regions}");
        Err(Diagnostic::error(Code::Connection, message).help("name one in the connection's `region`"))
    }
}

async fn post_credentials(client: &Client, url: String, auth: Json) -> Result<Response> {
    let request = client
        .post(url)
        .header("Accept", "application/json")
        .json(&json!({"auth": auth}));
    let response = Response::fetch(request, SERVICE_NAME).await?;
    if !response.status.is_success() {
        return Err(response.to_error(SERVICE_NAME, "log trueup in"));
    }
    Ok(response)
}

fn domain(name: Option<&str>) -> Json {
    match name {
        Some(name) => json!({"name": name}),
        None => json!({"id": "default"}),
    }
}

fn renewal_time(expires: &str) -> Option<Timestamp> {
    let expires = DateTime::parse_from_rfc3339(expires).ok()?.to_utc();
    // A short-lived token is still used for half of its life.
    let half_life = (expires - Utc::now()) / 2;
    Some(expires - RENEWAL_MARGIN.min(half_life))
}

fn heat_endpoints<'a>(catalog: &'a Json, interface: &str) -> BTreeSet<Endpoint<'a>> {
    let mut endpoints = BTreeSet::new();
    for service in items(catalog)
        .iter()
        .filter(|service| service["type"] == "orchestration")
    {
        for entry in items(&service["endpoints"]) {
            // Version 3 has an entry for each interface. Version 2 has one entry, with a key for each interface.
            let url = match entry["url"].as_str() {
                Some(url) if entry["interface"] == interface => Some(url),
                _ => entry[format!("{interface}URL")].as_str(),
            };
            if let Some(url) = url {
                let region = entry["region"].as_str().unwrap_or(text(&entry["region_id"]));
                endpoints.insert(Endpoint { region, url });
            }
        }
    }
    endpoints
}
