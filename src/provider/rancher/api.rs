//! Reads and writes cluster templates and their revisions through Rancher's v3 API.

use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::hints;
use super::source::secrets_in_live_revision;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Json};
use crate::model::plan::Stop;
use crate::provider::remote::Remote;

// The paths of the API's collections.
pub const TEMPLATES: &str = "/clustertemplates";
pub const REVISIONS: &str = "/clustertemplaterevisions";
const CLUSTERS: &str = "/clusters";

/// A listing with more pages than this is assumed to be going round in a loop.
const MAX_PAGES: usize = 1000;

/// The major and minor version of the first Rancher that has no cluster templates.
const FIRST_UNSUPPORTED_VERSION: &[u32] = &[2, 12];

/// A template as Rancher has it, with its revisions.
pub struct LiveTemplate {
    pub template: Json,
    pub revisions: Vec<Json>,
    /// The clusters that use the template, as far as the token may see them.
    clusters: Vec<Json>,
}

impl LiveTemplate {
    /// Returns the names of the clusters that use a revision.
    pub fn clusters_using(&self, revision: &Json) -> Vec<&str> {
        self.clusters
            .iter()
            .filter(|cluster| cluster["clusterTemplateRevisionId"] == revision["id"])
            .map(|cluster| text(&cluster["name"]))
            .collect()
    }

    /// Returns the revision with the recorded id, or else the only one with this name.
    pub fn find_revision(&self, name: &str, recorded_id: Option<&str>) -> Result<Option<&Json>, Stop> {
        find_by_id_or_name(&self.revisions, "revision", name, recorded_id)
    }

    pub fn default_revision(&self) -> Option<&Json> {
        let default_id = &self.template["defaultRevisionId"];
        self.revisions.iter().find(|revision| revision["id"] == *default_id)
    }
}

/// Returns the object with the recorded id, even if it has been renamed. Otherwise returns the one with this name, and
/// fails if there are several, which Rancher allows.
fn find_by_id_or_name<'j>(
    objects: &'j [Json],
    noun: &str,
    name: &str,
    recorded_id: Option<&str>,
) -> Result<Option<&'j Json>, Stop> {
    if let Some(id) = recorded_id
        && let Some(object) = objects.iter().find(|object| object["id"] == id)
    {
        return Ok(Some(object));
    }
    let mut with_name = objects.iter().filter(|object| object["name"] == name);
    let first = with_name.next();
    if with_name.next().is_some() {
        let message = format!("Rancher has more than one {noun} called `{name}`");
        let error = Diagnostic::error(Code::AmbiguousName, message).help("rename or delete all but one there");
        return Err(error.into());
    }
    Ok(first)
}

/// Returns the path of an object in one of the API's collections.
pub fn path_of(collection: &str, object: &Json) -> String {
    format!("{collection}/{}", text(&object["id"]))
}

/// A client of Rancher's v3 API.
pub struct Api {
    pub remote: Remote,
}

impl Api {
    /// Returns the objects in a collection whose `field` is `value`, except those that are being deleted.
    pub async fn list(&self, collection: &str, field: &str, value: &str) -> Result<Vec<Json>, Stop> {
        let operation = format!("list {}", collection.trim_start_matches('/'));
        let mut objects = Vec::new();
        let mut query = format!("{field}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        for _ in 0..MAX_PAGES {
            let path = format!("{collection}?{query}");
            let response = self.remote.request_json(Method::GET, &path, None).await?;
            if response.status == StatusCode::NOT_FOUND {
                self.ensure_supported_version().await?;
            }
            let page = self.remote.require_object(&operation, response)?;
            if !page["data"].is_array() {
                return Err(self.remote.unexpected_response(&operation));
            }
            // Rancher ignores a filter that it does not know, so the filter is applied again here.
            for object in items(&page["data"]) {
                if object[field] == value && text(&object["removed"]).is_empty() {
                    objects.push(object.clone());
                }
            }
            // Only the query is taken from the link. If Rancher is behind a proxy, the host in it may be unreachable.
            match text(&page["pagination"]["next"]).split_once('?') {
                Some((_, next_query)) => query = next_query.to_owned(),
                None => return Ok(objects),
            }
        }
        Err(self.remote.unexpected_response(&operation))
    }

    /// Fails with an explanation if the server is too new to have cluster templates.
    async fn ensure_supported_version(&self) -> Result<(), Stop> {
        let setting = self.remote.find("read its version", "/settings/server-version").await?;
        let setting = setting.unwrap_or_default();
        let version = text(&setting["value"]);
        let numbers: Vec<u32> = version
            .trim_start_matches('v')
            .split(['.', '-'])
            .map_while(|part| part.parse().ok())
            .collect();
        if numbers.as_slice() < FIRST_UNSUPPORTED_VERSION {
            return Ok(());
        }
        let message = format!("this is Rancher {version}, and 2.12 removed cluster templates");
        let help = "deploy their successor, a Helm chart, with `provider: kubernetes`; see docs/rancher.md";
        Err(Diagnostic::error(Code::Unsupported, message).help(help).into())
    }

    /// Reads the template with the recorded id, or else the only one with this name, and registers its secrets.
    pub async fn find_template(&self, name: &str, recorded_id: Option<&str>) -> Result<Option<LiveTemplate>, Stop> {
        let mut candidates = self.list(TEMPLATES, "name", name).await?;
        // The template that trueup made may have been renamed in Rancher.
        if let Some(id) = recorded_id
            && !candidates.iter().any(|template| template["id"] == id)
            && let Some(renamed) = self
                .remote
                .find("read the template", &format!("{TEMPLATES}/{id}"))
                .await?
        {
            candidates.push(renamed);
        }
        let Some(template) = find_by_id_or_name(&candidates, "template", name, recorded_id)?.cloned() else {
            return Ok(None);
        };
        let id = text(&template["id"]);
        let (revisions, clusters) = futures::try_join!(
            self.list(REVISIONS, "clusterTemplateId", id),
            self.list(CLUSTERS, "clusterTemplateId", id)
        )?;
        for secret in revisions.iter().flat_map(secrets_in_live_revision) {
            self.remote.cx.redactor.learn_text(secret);
        }
        Ok(Some(LiveTemplate {
            template,
            revisions,
            clusters,
        }))
    }

    /// Sends a request that changes something. Returns the response's JSON, or null if it has none.
    pub async fn send(&self, operation: &str, method: Method, path: &str, body: Option<&Json>) -> Result<Json, Stop> {
        let response = self.remote.request_json(method, path, body).await?;
        let status = response.status.as_u16();
        let response_body = response.json();
        match self.remote.require_success(operation, response) {
            Ok(_) => Ok(response_body),
            Err(stop) => Err(hints::for_refusal(status, &response_body, stop)),
        }
    }

    /// Creates or updates an object, and returns it as Rancher has stored it.
    pub async fn save(&self, operation: &str, method: Method, path: &str, body: &Json) -> Result<Json, Stop> {
        let saved = self.send(operation, method, path, Some(body)).await?;
        if saved["id"].is_string() {
            Ok(saved)
        } else {
            Err(self.remote.unexpected_response(operation))
        }
    }
}
