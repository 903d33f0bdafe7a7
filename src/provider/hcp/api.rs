//! HCP Terraform's JSON:API, and the object store behind it.

use std::time::Duration;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::base::json::{items, text};
use crate::base::{Json, Value};
use crate::connect::{Payload, Response};
use crate::plan::{Outputs, Stop};
use crate::provider::remote::{Polling, Remote};

const MOST_PAGES: u64 = 1000;

/// For what the service has taken and is still working through: an upload, a plan's JSON, a new state.
pub const PROCESSING: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Api {
    pub remote: Remote,
    pub organization: String,
}

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace("%2D", "-").replace("%5F", "_")
}

pub fn link(kind: &str, id: &str) -> Json {
    json!({"data": {"type": kind, "id": id}})
}

fn outputs_path(workspace: &str) -> String {
    format!("/workspaces/{workspace}/current-state-version-outputs?")
}

impl Api {
    pub fn new(remote: Remote, connection: &str) -> Self {
        let settings = remote.cx.tools.config.connections.get(connection).and_then(|own| own.hcp_terraform.as_ref());
        Self { organization: settings.map(|own| own.organization.clone()).unwrap_or_default(), remote }
    }

    /// The address without the API's root.
    pub fn site(&self) -> &str {
        self.remote.base.trim_end_matches("/api/v2")
    }

    pub fn in_organization(&self, rest: &str) -> String {
        format!("/organizations/{}{rest}", escaped(&self.organization))
    }

    pub async fn get(&self, doing: &str, to: &str) -> Result<Json, Stop> {
        self.data(doing, self.remote.get(doing, to).await?)
    }

    pub async fn save(&self, doing: &str, method: Method, to: &str, data: Json) -> Result<Json, Stop> {
        self.data(doing, self.remote.send(doing, method, to, Some(&json!({"data": data}))).await?)
    }

    fn data(&self, doing: &str, mut answer: Json) -> Result<Json, Stop> {
        answer
            .get_mut("data")
            .map(Json::take)
            .filter(|data| data["id"].is_string())
            .ok_or_else(|| self.remote.garbled(doing))
    }

    /// The service answers "not found" for what the token may not see, too.
    pub async fn workspace(&self, name: &str) -> Result<Option<Json>, Stop> {
        let doing = "read the workspace";
        match self.remote.find(doing, &self.in_organization(&format!("/workspaces/{}", escaped(name)))).await? {
            Some(answer) => self.data(doing, answer).map(Some),
            None => self.remote.get("read the organization", &self.in_organization("")).await.map(|_| None),
        }
    }

    /// It is refused while the workspace manages anything, and until its last state has been processed.
    pub async fn delete_workspace(&self, workspace: &Json) -> Result<(), Stop> {
        let to = format!("/workspaces/{}/actions/safe-delete", text(&workspace["id"]));
        let mut polling = Polling::new(PROCESSING / 10, &self.remote.cx.tools.shutdown);
        loop {
            let response = self.remote.ask(Method::POST, &to, Payload::None).await?;
            if response.status != 409 || polling.pause("it is still refused").await.is_err() {
                return self.remote.accept("delete the workspace", response).map(drop);
            }
        }
    }

    /// Every page. `to` ends in `?` or `&`.
    pub async fn list(&self, doing: &str, to: &str) -> Result<Vec<Json>, Stop> {
        let (mut all, mut number) = (Vec::new(), Some(1));
        while let Some(page) = number.filter(|page| *page <= MOST_PAGES) {
            let answer = self.remote.get(doing, &format!("{to}page%5Bsize%5D=100&page%5Bnumber%5D={page}")).await?;
            all.extend(answer["data"].as_array().ok_or_else(|| self.remote.garbled(doing))?.iter().cloned());
            number = answer["meta"]["pagination"]["next-page"].as_u64().map(|next| next.max(page + 1));
        }
        if number.is_some() { Err(self.remote.garbled(doing)) } else { Ok(all) }
    }

    /// Follows the redirect to the object store.
    pub async fn download(&self, to: &str) -> Result<Response, Stop> {
        let response = self.remote.ask(Method::GET, to, Payload::None).await?;
        let location = response.header("location").filter(|_| response.status.is_redirection());
        match location.and_then(|location| url::Url::parse(self.site()).ok()?.join(location).ok()) {
            Some(location) => self.remote.ask(Method::GET, location.as_str(), Payload::None).await,
            None => Ok(response),
        }
    }

    /// Waits until the workspace's newest state has been processed. Returns whether it has one.
    pub async fn await_state(&self, workspace: &str) -> Result<bool, Stop> {
        let mut polling = Polling::new(PROCESSING, &self.remote.cx.tools.shutdown);
        loop {
            match self.remote.ask(Method::GET, &outputs_path(workspace), Payload::None).await?.status.as_u16() {
                503 => polling.pause("the new state is still being processed").await?,
                status => return Ok(status != 404),
            }
        }
    }

    pub async fn outputs(&self, workspace: &str) -> Result<Outputs, Stop> {
        if !self.await_state(workspace).await? {
            return Ok(Outputs::new());
        }
        let mut outputs = Outputs::new();
        for mut output in self.list("read the outputs", &outputs_path(workspace)).await? {
            let is_secret = output["attributes"]["sensitive"] == true;
            if is_secret {
                output = self
                    .get("read a sensitive output", &format!("/state-version-outputs/{}", text(&output["id"])))
                    .await?;
            }
            let value = Value::from(output["attributes"]["value"].clone()).secret_if(is_secret);
            self.remote.cx.redactor.learn(&value);
            outputs.insert(text(&output["attributes"]["name"]).to_owned(), value);
        }
        Ok(outputs)
    }

    pub async fn project(&self, name: &str) -> Result<String, Stop> {
        let to = self.in_organization(&format!("/projects?filter%5Bnames%5D={}&", escaped(name)));
        let all = Json::from(self.list("list projects", &to).await?);
        let found = items(&all).iter().find(|one| text(&one["attributes"]["name"]).eq_ignore_ascii_case(name));
        found.map(|project| text(&project["id"]).to_owned()).ok_or_else(|| {
            let error = crate::base::Diagnostic::error(
                "unknown-reference",
                format!("`{}` has no project `{name}`", self.organization),
            );
            error.help("create it in HCP Terraform, or correct `project`").into()
        })
    }
}
