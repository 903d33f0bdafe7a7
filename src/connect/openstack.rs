//! A token and Heat's address, from Keystone v3 or Rackspace's identity v2.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::Client;
use serde_json::json;
use tokio::sync::Mutex;

use super::read_secret;
use super::service::Response;
use crate::base::json::{items, text};
use crate::base::text::list;
use crate::base::{Diagnostic, Json, Result, Secret, Timestamp};
use crate::config::{Interface, OpenStackConnection, SecretRef};

const RACKSPACE: &str = "https://identity.api.rackspacecloud.com/v2.0";
const SERVICE: &str = "the identity service";

/// Heat goes on using a request's token after it has answered.
const MARGIN: TimeDelta = TimeDelta::minutes(5);

pub struct Keystone {
    settings: OpenStackConnection,
    token: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    id: Secret<String>,
    endpoint: String,
    renews: Option<Timestamp>,
}

impl Keystone {
    pub fn new(settings: OpenStackConnection) -> Self {
        Self { settings, token: Mutex::default() }
    }

    pub async fn access(&self, client: &Client) -> Result<(String, Option<Secret<String>>)> {
        let settings = &self.settings;
        if let (Some(endpoint), None, None) = (&settings.endpoint, &settings.auth_url, &settings.api_key) {
            return Ok((endpoint.trim_end_matches('/').to_owned(), None));
        }
        let mut kept = self.token.lock().await;
        let token = match kept.clone().filter(|token| token.renews.is_none_or(|at| Utc::now() < at)) {
            Some(token) => token,
            None => kept.insert(self.log_in(client).await?).clone(),
        };
        Ok((token.endpoint, Some(token.id)))
    }

    /// Another request may have renewed it already.
    pub async fn forget(&self, refused: &Secret<String>) {
        self.token.lock().await.take_if(|token| token.id.expose() == refused.expose());
    }

    async fn log_in(&self, client: &Client) -> Result<Token> {
        let (settings, is_v2) = (&self.settings, self.settings.uses_identity_v2());
        let root = settings.auth_url.as_deref().unwrap_or(RACKSPACE).trim_end_matches('/');
        let (url, auth) = match is_v2 {
            true => (format!("{}/v2.0/tokens", root.trim_end_matches("/v2.0")), self.v2()?),
            false => (format!("{}/v3/auth/tokens", root.trim_end_matches("/v3")), self.v3()?),
        };
        let request = client.post(url).header("Accept", "application/json").json(&json!({"auth": auth}));
        let response = Response::to(request, SERVICE).await?;
        if !response.status.is_success() {
            return Err(response.refusal(SERVICE, "log trueup in"));
        }
        let (body, header) = (response.json(), response.header("x-subject-token"));
        let (v2, v3) = (&body["access"], &body["token"]);
        let (id, expires, catalog) = match is_v2 {
            true => (v2["token"]["id"].as_str(), &v2["token"]["expires"], &v2["serviceCatalog"]),
            false => (header, &v3["expires_at"], &v3["catalog"]),
        };
        let id = id.ok_or_else(|| Diagnostic::error("connection", format!("{SERVICE} gave no token")))?;
        let renews = DateTime::parse_from_rfc3339(text(expires)).ok().map(|at| at.to_utc()).map(|at| {
            // One that lives only briefly is still used for half of its life.
            at - MARGIN.min((at - Utc::now()) / 2)
        });
        let endpoint = settings.endpoint.clone().map_or_else(|| self.endpoint_in(catalog), Ok)?;
        Ok(Token { id: Secret::new(id.to_owned()), endpoint: endpoint.trim_end_matches('/').to_owned(), renews })
    }

    fn v2(&self) -> Result<Json> {
        let OpenStackConnection { username, password, api_key, project, project_id, .. } = &self.settings;
        let mut auth = match api_key {
            Some(_) => json!({"RAX-KSKEY:apiKeyCredentials": {"username": username, "apiKey": read(api_key)?}}),
            None => json!({"passwordCredentials": {"username": username, "password": read(password)?}}),
        };
        (auth["tenantName"], auth["tenantId"]) = (json!(project), json!(project_id));
        crate::base::json::drop_unset(&mut auth, &[]);
        Ok(auth)
    }

    fn v3(&self) -> Result<Json> {
        let settings = &self.settings;
        if let Some(credential) = &settings.application_credential {
            let own = json!({"id": credential.id, "secret": read_secret(&credential.secret)?.expose()});
            return Ok(json!({"identity": {"methods": ["application_credential"], "application_credential": own}}));
        }
        let domain = |name: Option<&String>| name.map_or(json!({"id": "default"}), |name| json!({"name": name}));
        let (of_user, of_project) = (settings.user_domain.as_ref(), settings.project_domain.as_ref());
        let user = json!({"name": settings.username, "domain": domain(of_user), "password": read(&settings.password)?});
        let project = match &settings.project_id {
            Some(id) => json!({"id": id}),
            None => json!({"name": settings.project, "domain": domain(of_project.or(of_user))}),
        };
        Ok(json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}))
    }

    /// It never guesses among regions.
    fn endpoint_in(&self, catalog: &Json) -> Result<String> {
        let interface = match self.settings.interface.unwrap_or_default() {
            Interface::Public => "public",
            Interface::Internal => "internal",
            Interface::Admin => "admin",
        };
        let heats = items(catalog).iter().filter(|service| service["type"] == "orchestration");
        let all = heats.flat_map(|service| items(&service["endpoints"])).filter_map(|endpoint| {
            let v3 = endpoint["url"].as_str().filter(|_| endpoint["interface"] == interface);
            let region = endpoint["region"].as_str().unwrap_or(text(&endpoint["region_id"]));
            Some((region, v3.or(endpoint[format!("{interface}URL")].as_str())?))
        });
        let all: BTreeSet<(&str, &str)> = all.collect();
        let wanted = self.settings.region.as_ref();
        let mut fitting =
            all.iter().filter(|(region, _)| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(region)));
        match (fitting.next(), fitting.next()) {
            (Some((_, url)), None) => Ok((*url).to_owned()),
            _ if all.is_empty() => {
                Err(Diagnostic::error("connection", format!("the catalog has no {interface} address for Heat"))
                    .help("check the project and `interface`, or give `endpoint`"))
            }
            _ => {
                let regions = list(all.iter().map(|(region, _)| region), 12);
                Err(Diagnostic::error("connection", format!("the catalog has Heat in these regions: {regions}"))
                    .help("name one in the connection's `region`"))
            }
        }
    }
}

fn read(place: &Option<SecretRef>) -> Result<Option<String>> {
    place.as_ref().map(|place| Ok(read_secret(place)?.expose().clone())).transpose()
}
