//! OpenShift's Projects. One is asked for and not created, and only its display name and description can change.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::JSON;
use super::object::{Object, encode};
use super::request::{MERGE_PATCH, Request};
use super::{Cluster, discovery};
use crate::base::json::text;
use crate::base::{Diagnostic, Json, Result};
use crate::connect::Reply;
use crate::plan::Stop;
use crate::provider::Session;
use crate::source::openshift::{DESCRIPTION, DISPLAY_NAME};

const VERSION: &str = "project.openshift.io/v1";

impl Cluster {
    pub(super) async fn requests_projects(&self) -> Result<bool, Stop> {
        Ok(self.is_openshift && discovery::kinds_in(&self.api, VERSION).await?.contains_key("ProjectRequest"))
    }

    /// The answer is the Project, once its requester can read it.
    pub(super) async fn request_project(&self, wanted: &Json) -> Result<Reply, Stop> {
        let (name, annotations) = (text(&wanted["metadata"]["name"]), &wanted["metadata"]["annotations"]);
        let request = json!({
            "apiVersion": VERSION, "kind": "ProjectRequest", "metadata": {"name": name},
            "displayName": text(&annotations[DISPLAY_NAME]), "description": text(&annotations[DESCRIPTION]),
        });
        let body = Some((JSON, request.to_string().into_bytes()));
        let asked = self.api.send(Method::POST, &format!("/apis/{VERSION}/projectrequests"), JSON, body).await?;
        let deadline = Instant::now() + self.patience();
        while asked.status.is_success() {
            let reply =
                self.api.send(Method::GET, &format!("/apis/{VERSION}/projects/{}", encode(name)), JSON, None).await?;
            if reply.status.is_success() || Instant::now() >= deadline {
                return Ok(reply);
            }
            self.cx
                .tools
                .shutdown
                .run_until_cancelled(sleep(Duration::from_millis(200)))
                .await
                .ok_or(Stop::Superseded)?;
        }
        Ok(asked)
    }
}

pub fn update(object: &Object, live: &Json) -> Request {
    let changed = [DISPLAY_NAME, DESCRIPTION].into_iter().filter_map(|key| {
        let wanted = object.annotation(key);
        (wanted.unwrap_or_default() != text(&live["metadata"]["annotations"][key])).then(|| (key, json!(wanted)))
    });
    Request::patch(MERGE_PATCH, json!({"metadata": {"annotations": changed.collect::<Json>()}}))
}

/// What a Project cannot be given would be dropped without a word.
pub fn check(project: &Json) -> Result<()> {
    let keys = |class: &str| {
        project["metadata"][class].as_object().into_iter().flat_map(serde_json::Map::keys).cloned().collect::<Vec<_>>()
    };
    let annotations =
        keys("annotations").into_iter().filter(|key| !key.starts_with("openshift.io/") && !key.ends_with("order"));
    annotations.chain(keys("labels")).next().map_or(Ok(()), |key| {
        Err(Diagnostic::error("unsupported", format!("OpenShift does not let a Project be given `{key}`"))
            .help("declare a Namespace instead; to keep a project, annotate its namespace by hand"))
    })
}
