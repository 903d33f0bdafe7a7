//! A client for HCP Terraform's API, and for the object store to which the API redirects downloads.
//!
//! Many methods take `doing`, a phrase such as "read the workspace" by which an error message refers to the request.

use std::time::Duration;

use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use super::reply::{self, Document, Object, OutputAttributes, ProjectAttributes, RemoteWorkspace};
use crate::base::{Code, Diagnostic, Json, Value};
use crate::infra::connect::{Payload, Response};
use crate::model::plan::{Outputs, Stop};
use crate::provider::ResourceContext;
use crate::provider::remote::{Polling, Remote};

const MAX_PAGES: u64 = 1000;

/// How long to wait for the service to process something in the background: an upload, a plan's JSON or a new state.
pub const PROCESSING_TIMEOUT: Duration = Duration::from_secs(300);

/// How long to keep trying to delete a workspace that the service still considers to be in use.
const DELETE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Api {
    pub remote: Remote,
    pub organization: String,
}

/// Percent-encodes a name for a URL, but leaves hyphens and underscores readable.
fn url_escape(name: &str) -> String {
    let encoded = utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
    encoded.replace("%2D", "-").replace("%5F", "_")
}

/// Returns the JSON with which a request links to another object.
pub fn relationship(object_type: &str, id: &str) -> Json {
    json!({"data": {"type": object_type, "id": id}})
}

fn page_path(list_path: &str, page: u64) -> String {
    format!("{list_path}page%5Bsize%5D=100&page%5Bnumber%5D={page}")
}

fn outputs_path(workspace_id: &str) -> String {
    format!("/workspaces/{workspace_id}/current-state-version-outputs?")
}

impl Api {
    pub fn new(remote: Remote, connection: &str) -> Self {
        let organization = remote
            .cx
            .tools
            .config
            .connections
            .get(connection)
            .and_then(|connection| connection.hcp_terraform.as_ref())
            .map(|settings| settings.organization.clone())
            .unwrap_or_default();
        Self { remote, organization }
    }

    pub fn cx(&self) -> &ResourceContext {
        &self.remote.cx
    }

    /// Returns the address of the service's web site, such as `https://app.terraform.io`.
    pub fn site_url(&self) -> &str {
        self.remote.base_url.trim_end_matches("/api/v2")
    }

    /// Returns the path of the organization, followed by `suffix`.
    pub fn organization_path(&self, suffix: &str) -> String {
        format!("/organizations/{}{suffix}", url_escape(&self.organization))
    }

    /// Reads one object.
    pub async fn get<T: DeserializeOwned>(&self, doing: &str, path: &str) -> Result<T, Stop> {
        let body = self.remote.get(doing, path).await?;
        Ok(self.parse(doing, body)?.data)
    }

    /// Creates or updates an object, and returns it as the service has saved it.
    pub async fn save<T: DeserializeOwned>(
        &self,
        doing: &str,
        method: Method,
        path: &str,
        data: Json,
    ) -> Result<T, Stop> {
        let request = json!({"data": data});
        let body = self.remote.send(doing, method, path, Some(&request)).await?;
        Ok(self.parse(doing, body)?.data)
    }

    /// Reads every page of a list. `path` must end in `?` or `&`, since the paging parameters are appended to it.
    pub async fn list<T: DeserializeOwned>(&self, doing: &str, path: &str) -> Result<Vec<T>, Stop> {
        let first_page = self.remote.get(doing, &page_path(path, 1)).await?;
        self.read_pages(doing, path, first_page).await
    }

    /// Like `list`, but returns an empty list if the service answers 404 for the first page.
    pub async fn list_if_found<T: DeserializeOwned>(&self, doing: &str, path: &str) -> Result<Vec<T>, Stop> {
        match self.remote.find(doing, &page_path(path, 1)).await? {
            Some(first_page) => self.read_pages(doing, path, first_page).await,
            None => Ok(Vec::new()),
        }
    }

    /// Returns the objects on a list's first page and on all the pages after it.
    async fn read_pages<T: DeserializeOwned>(&self, doing: &str, path: &str, first_page: Json) -> Result<Vec<T>, Stop> {
        let mut objects = Vec::new();
        let mut page = 1;
        let mut body = first_page;
        loop {
            let document: Document<Vec<T>> = self.parse(doing, body)?;
            let next_page = document.next_page();
            objects.extend(document.data);
            let Some(next_page) = next_page else {
                return Ok(objects);
            };
            // The page number always increases, so that a faulty reply cannot cause an endless loop.
            page = next_page.max(page + 1);
            if page > MAX_PAGES {
                return Err(self.remote.unexpected_response(doing));
            }
            body = self.remote.get(doing, &page_path(path, page)).await?;
        }
    }

    fn parse<T: DeserializeOwned>(&self, doing: &str, body: Json) -> Result<Document<T>, Stop> {
        reply::parse(body).map_err(|malformed| match malformed.missing_field {
            Some(field) => self.missing_field(doing, &field),
            None => self.remote.unexpected_response(doing),
        })
    }

    /// Returns the error for a reply that lacks a field that trueup needs.
    pub fn missing_field(&self, doing: &str, field: &str) -> Stop {
        let mut stop = self.remote.unexpected_response(doing);
        if let Stop::Retry(error) | Stop::Fail(error) = &mut stop {
            error.message += &format!(" (it has no `{field}`)");
        }
        stop
    }

    /// Gets `path`, and follows one redirect to the object store. It does not check the response's status.
    pub async fn download(&self, path: &str) -> Result<Response, Stop> {
        let response = self.remote.request(Method::GET, path, Payload::None).await?;
        match self.redirect_target(&response) {
            Some(url) => self.remote.request(Method::GET, url.as_str(), Payload::None).await,
            None => Ok(response),
        }
    }

    fn redirect_target(&self, response: &Response) -> Option<Url> {
        if !response.status.is_redirection() {
            return None;
        }
        Url::parse(self.site_url())
            .ok()?
            .join(response.header("location")?)
            .ok()
    }

    /// Fails unless the token can read the organization.
    pub async fn check_organization(&self) -> Result<(), Stop> {
        self.remote
            .get("read the organization", &self.organization_path(""))
            .await?;
        Ok(())
    }

    /// Reads the workspace with the given name. Returns `None` if there is none that the token can see.
    pub async fn find_workspace(&self, name: &str) -> Result<Option<RemoteWorkspace>, Stop> {
        let doing = "read the workspace";
        let path = self.organization_path(&format!("/workspaces/{}", url_escape(name)));
        let Some(body) = self.remote.find(doing, &path).await? else {
            // The service also answers 404 if the token has no access. Without this check, a wrong organization or
            // token would look like a workspace that does not exist.
            self.check_organization().await?;
            return Ok(None);
        };
        Ok(Some(self.parse(doing, body)?.data))
    }

    /// Deletes a workspace that manages no resources. The service refuses with a 409 while there are any, and also
    /// until it has processed the last state, so the request is retried for a while.
    pub async fn delete_workspace(&self, workspace_id: &str) -> Result<(), Stop> {
        let path = format!("/workspaces/{workspace_id}/actions/safe-delete");
        let mut polling = Polling::new(DELETE_TIMEOUT, &self.cx().tools.shutdown);
        loop {
            let response = self.remote.request(Method::POST, &path, Payload::None).await?;
            // When the wait ends, the service's own reason is reported rather than the timeout.
            if response.status != StatusCode::CONFLICT || polling.pause("it is still refused").await.is_err() {
                self.remote.require_success("delete the workspace", response)?;
                return Ok(());
            }
        }
    }

    /// Waits until the service has processed the workspace's newest state. Returns whether the workspace has a state.
    pub async fn wait_for_state(&self, workspace_id: &str) -> Result<bool, Stop> {
        let path = outputs_path(workspace_id);
        let mut polling = Polling::new(PROCESSING_TIMEOUT, &self.cx().tools.shutdown);
        loop {
            let status = self.remote.request(Method::GET, &path, Payload::None).await?.status;
            if status != StatusCode::SERVICE_UNAVAILABLE {
                return Ok(status != StatusCode::NOT_FOUND);
            }
            polling.pause("the new state is still being processed").await?;
        }
    }

    /// Reads the outputs of the workspace's newest state, and teaches the redactor the sensitive ones.
    pub async fn outputs(&self, workspace_id: &str) -> Result<Outputs, Stop> {
        let mut outputs = Outputs::new();
        if !self.wait_for_state(workspace_id).await? {
            return Ok(outputs);
        }
        let listed: Vec<Object<OutputAttributes>> = self.list("read the outputs", &outputs_path(workspace_id)).await?;
        for mut output in listed {
            let is_secret = output.attributes.sensitive;
            if is_secret {
                // The service reveals a sensitive value only when that output is read on its own.
                let path = format!("/state-version-outputs/{}", output.id);
                output = self.get("read a sensitive output", &path).await?;
            }
            let value = Value::from(output.attributes.value).secret_if(is_secret);
            self.cx().redactor.learn(&value);
            outputs.insert(output.attributes.name, value);
        }
        Ok(outputs)
    }

    /// Returns the id of the project with the given name, ignoring case. Fails if there is no such project.
    pub async fn project_id(&self, name: &str) -> Result<String, Stop> {
        let path = self.organization_path(&format!("/projects?filter%5Bnames%5D={}&", url_escape(name)));
        let projects: Vec<Object<ProjectAttributes>> = self.list("list projects", &path).await?;
        for project in projects {
            if project.attributes.name.eq_ignore_ascii_case(name) {
                return Ok(project.id);
            }
        }
        let message = format!("`{}` has no project `{name}`", self.organization);
        let help = "create it in HCP Terraform, or correct `project`";
        Err(Diagnostic::error(Code::UnknownReference, message).help(help).into())
    }
}
