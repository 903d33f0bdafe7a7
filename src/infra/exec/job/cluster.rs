//! The Kubernetes API requests that create, inspect and delete Jobs in one namespace.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pod_status::{PodStatus, details, is_past_deletion};
use super::{APPLY_LABEL, INSTANCE_LABEL, JOB_LABEL};
use crate::base::json::{items, text};
use crate::base::text::{clip, list};
use crate::base::{Code, Diagnostic, Json, Result};
use crate::infra::connect::{Call, Connections};
use crate::infra::gateway::Gateway;

const JSON: &str = "application/json";
const ACCESS_REVIEW_PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const MAX_DELETE_ATTEMPTS: usize = 3;
const DELETE_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Each permission that Jobs need is an API group, a resource and a verb. docs/agents.md lists the same ones.
const PERMISSIONS: [(&str, &str, &str); 7] = [
    ("batch", "jobs", "create"),
    ("batch", "jobs", "get"),
    ("batch", "jobs", "list"),
    ("batch", "jobs", "delete"),
    ("", "pods", "list"),
    ("", "secrets", "create"),
    ("", "events", "list"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Location {
    pub connection: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct JobsApi {
    pub connections: Arc<Connections>,
    pub location: Location,
}

struct JsonReply {
    status: StatusCode,
    /// The body is null if it was not JSON.
    body: Json,
}

impl JobsApi {
    /// Creates a Job and returns its UID.
    pub async fn create_job(&self, job: &Json) -> Result<String> {
        let created = self.request(Method::POST, "jobs", "", Some(job)).await?;
        Ok(text(&created["metadata"]["uid"]).to_owned())
    }

    pub async fn dry_run_job(&self, job: &Json) -> Result<()> {
        self.request(Method::POST, "jobs", "?dryRun=All", Some(job)).await?;
        Ok(())
    }

    pub async fn create_secret(&self, secret: &Json) -> Result<()> {
        self.request(Method::POST, "secrets", "", Some(secret)).await?;
        Ok(())
    }

    /// Deletes a Job with its pod and its Secret. If that fails, the Job's time to live or the next sweep removes it.
    pub async fn delete_job(&self, name: &str) {
        let suffix = format!("/{name}?propagationPolicy=Background");
        for attempt in 1..=MAX_DELETE_ATTEMPTS {
            match self.request(Method::DELETE, "jobs", &suffix, None).await {
                Ok(_) => return,
                Err(error) if attempt == MAX_DELETE_ATTEMPTS => tracing::warn!("the Job {name} may be left: {error}"),
                Err(_) => tokio::time::sleep(DELETE_RETRY_DELAY).await,
            }
        }
    }

    /// Deletes the Jobs that an earlier process left. A running apply stays, as it may have the only copy of a state.
    pub async fn sweep(&self, instance: &str, gateway: &Gateway) -> Result<()> {
        for job in self.list_by_label("jobs", INSTANCE_LABEL, instance).await? {
            let name = text(&job["metadata"]["name"]);
            if gateway.has_inbox_for(name) {
                continue;
            }
            let is_apply = job["metadata"]["labels"][APPLY_LABEL].is_string();
            if is_apply && self.status_of(name).await?.may_be_running() {
                continue;
            }
            self.delete_job(name).await;
        }
        Ok(())
    }

    /// Deletes the Jobs of a resource's earlier applies. Stops at a running Job other than the one that `settled`
    /// names, and returns that Job's name.
    pub async fn delete_earlier_applies(
        &self,
        resource: &str,
        settled: Option<&str>,
        gateway: &Gateway,
    ) -> Result<Option<String>> {
        for job in self.list_by_label("jobs", APPLY_LABEL, resource).await? {
            let name = text(&job["metadata"]["name"]);
            if gateway.has_inbox_for(name) {
                continue;
            }
            if Some(name) != settled && matches!(self.status_of(name).await?, PodStatus::Running) {
                return Ok(Some(name.to_owned()));
            }
            self.delete_job(name).await;
        }
        Ok(None)
    }

    /// Returns what the pod of a Job is doing.
    pub async fn status_of(&self, job_name: &str) -> Result<PodStatus> {
        let pods = self.list_by_label("pods", JOB_LABEL, job_name).await?;
        // The cluster may have created a second pod, but only one of them was given the assignment.
        let Some(status) = pods.iter().map(PodStatus::of).max_by_key(PodStatus::activity) else {
            return self.status_without_pod(job_name).await;
        };
        // A pod on a dead node stays for ever, so it must not outweigh the deletion of its Job.
        let may_be_stale = status.may_be_running() && pods.iter().all(is_past_deletion);
        if may_be_stale && self.get_job(job_name).await?.is_null() {
            return Ok(deleted_status());
        }
        Ok(status)
    }

    async fn status_without_pod(&self, job_name: &str) -> Result<PodStatus> {
        let job = self.get_job(job_name).await?;
        if job.is_null() {
            return Ok(deleted_status());
        }
        let conditions = items(&job["status"]["conditions"]);
        match conditions.iter().find(|condition| condition["type"] == "Failed") {
            Some(failure) => Ok(PodStatus::ended(format!("its pod is gone{}", details(failure)))),
            None => Ok(PodStatus::NoPod),
        }
    }

    /// Returns the last warning event about a Job or a pod, after a colon, or else an empty string.
    /// A refused pod and a failed mount are reported nowhere else.
    pub async fn last_warning(&self, name: &str) -> String {
        let query = format!("?fieldSelector=involvedObject.name%3D{name},type%3DWarning");
        let events = self
            .request(Method::GET, "events", &query, None)
            .await
            .unwrap_or_default();
        items(&events["items"]).last().map(details).unwrap_or_default()
    }

    pub async fn check_permissions(&self) -> Result<()> {
        let namespace = &self.location.namespace;
        let mut missing = Vec::new();
        for (group, resource, verb) in PERMISSIONS {
            let attributes = json!({"group": group, "resource": resource, "namespace": namespace, "verb": verb});
            let review = json!({
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SelfSubjectAccessReview",
                "spec": {"resourceAttributes": attributes},
            });
            let reply = self.send(Method::POST, ACCESS_REVIEW_PATH, Some(&review)).await?;
            if reply.body["status"]["allowed"] != true {
                missing.push(format!("{verb} {resource}"));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let message = format!("the account may not {} in the namespace {namespace}", list(missing, 10));
        Err(Diagnostic::error(Code::MissingPermission, message).help("docs/agents.md has the Role to grant"))
    }

    /// Returns null if the Job does not exist.
    async fn get_job(&self, name: &str) -> Result<Json> {
        self.request(Method::GET, "jobs", &format!("/{name}"), None).await
    }

    async fn list_by_label(&self, plural: &str, label: &str, value: &str) -> Result<Vec<Json>> {
        let query = format!("?labelSelector={label}%3D{value}");
        let list = self.request(Method::GET, plural, &query, None).await?;
        Ok(items(&list["items"]).to_vec())
    }

    /// Sends a request about the collection `plural`. `suffix` follows the collection's path. If `suffix` names an
    /// object that does not exist, the result is null.
    async fn request(&self, method: Method, plural: &str, suffix: &str, body: Option<&Json>) -> Result<Json> {
        let api_root = if plural == "jobs" { "/apis/batch/v1" } else { "/api/v1" };
        let namespace = &self.location.namespace;
        let path = format!("{api_root}/namespaces/{namespace}/{plural}{suffix}");
        let JsonReply { status, body } = self.send(method, &path, body).await?;
        if status.is_success() && body.is_object() {
            return Ok(body);
        }
        let names_an_object = suffix.starts_with('/');
        if status == StatusCode::NOT_FOUND && names_an_object && body["reason"] == "NotFound" {
            return Ok(Json::Null);
        }
        let cause = clip(text(&body["message"]), 500);
        let message = format!("the cluster answered {status} about {plural} in {namespace}: {cause}");
        Err(Diagnostic::error(Code::Agent, message).help("`trueup check` tests the agent's settings and rights"))
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<JsonReply> {
        let cluster = self.connections.cluster(&self.location.connection).await?;
        let call = Call {
            method,
            path,
            accept: JSON,
            identity: None,
        };
        let body = body.map(|body| (JSON, body.to_string().into_bytes()));
        let reply = cluster.send(&call, body).await?;
        Ok(JsonReply {
            status: reply.status,
            body: serde_json::from_slice(&reply.body).unwrap_or_default(),
        })
    }
}

fn deleted_status() -> PodStatus {
    PodStatus::ended("it was deleted".into())
}
