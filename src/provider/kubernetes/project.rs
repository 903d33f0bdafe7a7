//! Handles OpenShift's Projects. A Project is created through a ProjectRequest, and only its display name and its
//! description can be changed.

use std::time::Duration;

use http::Method;
use serde_json::{Map, json};
use tokio::time::Instant;

use super::api::JSON;
use super::backoff::sleep_unless_cancelled;
use super::discovery;
use super::object::{Object, encode};
use super::request::{MERGE_PATCH, Request};
use super::session::ClusterSession;
use crate::base::json::{entries, text};
use crate::base::{Code, Diagnostic, Json, Result};
use crate::infra::connect::Reply;
use crate::model::plan::Stop;
use crate::model::source::openshift::{DESCRIPTION, DISPLAY_NAME};
use crate::provider::Session;

const API_VERSION: &str = "project.openshift.io/v1";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl ClusterSession {
    /// Returns whether this resource creates its namespaces through ProjectRequests.
    pub async fn uses_project_requests(&self) -> Result<bool, Stop> {
        if !self.is_openshift {
            return Ok(false);
        }
        let kinds = discovery::kinds_in(&self.api, API_VERSION).await?;
        Ok(kinds.contains_key("ProjectRequest"))
    }

    /// Requests a Project for the manifest of a Project or a Namespace. Returns a response with the new Project once
    /// the requester can read it, or else the response that failed.
    pub async fn request_project(&self, manifest: &Json) -> Result<Reply, Stop> {
        let name = text(&manifest["metadata"]["name"]);
        let annotations = &manifest["metadata"]["annotations"];
        let request = json!({
            "apiVersion": API_VERSION,
            "kind": "ProjectRequest",
            "metadata": {"name": name},
            "displayName": text(&annotations[DISPLAY_NAME]),
            "description": text(&annotations[DESCRIPTION]),
        });
        let reply = self
            .api
            .post(&format!("/apis/{API_VERSION}/projectrequests"), &request)
            .await?;
        if !reply.status.is_success() {
            return Ok(reply);
        }
        self.wait_until_project_is_readable(name).await
    }

    /// Reads a Project until that succeeds or the resource's timeout has passed, and returns the last response.
    async fn wait_until_project_is_readable(&self, name: &str) -> Result<Reply, Stop> {
        let deadline = Instant::now() + self.health_timeout();
        let path = format!("/apis/{API_VERSION}/projects/{}", encode(name));
        loop {
            let reply = self.api.send(Method::GET, &path, JSON, None).await?;
            if reply.status.is_success() || Instant::now() >= deadline {
                return Ok(reply);
            }
            sleep_unless_cancelled(POLL_INTERVAL, &self.cx.tools.shutdown).await?;
        }
    }
}

/// Returns the request that gives a live Project the declared display name and description.
pub fn update_request(object: &Object, live: &Json) -> Request {
    let mut changed_annotations = Map::new();
    for name in [DISPLAY_NAME, DESCRIPTION] {
        let declared = object.annotation(name);
        if declared.unwrap_or_default() != text(&live["metadata"]["annotations"][name]) {
            changed_annotations.insert(name.to_owned(), json!(declared));
        }
    }
    Request::patch(MERGE_PATCH, json!({"metadata": {"annotations": changed_annotations}}))
}

/// Fails if the manifest of a Project has a label or an annotation that OpenShift would silently drop.
pub fn check_metadata(manifest: &Json) -> Result<()> {
    let metadata = &manifest["metadata"];
    // An annotation that gives an order is only read from the manifest, so it does not have to reach the cluster.
    let mut unsupported_annotations = entries(&metadata["annotations"])
        .filter(|(name, _)| !name.starts_with("openshift.io/") && !name.ends_with("order"));
    let Some((name, _)) = unsupported_annotations.next().or(entries(&metadata["labels"]).next()) else {
        return Ok(());
    };
    let error = Diagnostic::error(
        Code::Unsupported,
        format!("OpenShift does not let a Project be given `{name}`"),
    );
    Err(error.help("declare a Namespace instead; to keep a project, annotate its namespace by hand"))
}
