//! The requests about Jobs in one namespace, and what a Job's pod is doing.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{APPLY_LABEL, INSTANCE_LABEL, JOB_LABEL};
use crate::base::json::{items, text};
use crate::base::text::{clip, list};
use crate::base::{Diagnostic, Json, Result, Timestamp};
use crate::connect::{Call, Connections};
use crate::gateway::Gateway;

const JSON: &str = "application/json";
const REMOVAL_ATTEMPTS: usize = 3;

/// The group, the resource and the verb. docs/agents.md lists the same.
const RIGHTS: [(&str, &str, &str); 7] = [
    ("batch", "jobs", "create"),
    ("batch", "jobs", "get"),
    ("batch", "jobs", "list"),
    ("batch", "jobs", "delete"),
    ("", "pods", "list"),
    ("", "secrets", "create"),
    ("", "events", "list"),
];

/// Reasons for which a container waits that will not pass by themselves, or have been tried already.
/// A busy runtime gives `CreateContainerError`, and the kubelet tries again.
const HOPELESS: [&str; 4] = ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    pub connection: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct Jobs {
    pub connections: Arc<Connections>,
    pub site: Site,
}

pub enum Sight {
    NoPod,
    /// With what it waits for.
    Pending(String),
    /// It has not started, and will not.
    Stuck(String),
    /// A node is setting this pod up. The status can lag behind the container, so its program may be running.
    Creating(String),
    Running,
    Over {
        why: String,
        out_of_memory: bool,
    },
}

impl Sight {
    fn may_run(&self) -> bool {
        matches!(self, Self::Creating(_) | Self::Running)
    }
}

impl Jobs {
    /// Returns its UID.
    pub async fn create(&self, plural: &str, object: &Json, is_dry: bool) -> Result<String> {
        let made = self.ask(Method::POST, plural, if is_dry { "?dryRun=All" } else { "" }, Some(object)).await?;
        Ok(text(&made["metadata"]["uid"]).to_owned())
    }

    /// With its pod and its Secret. If this fails, the Job's own time to live and the next sweep remain.
    pub async fn remove(&self, name: &str) {
        for attempt in 1..=REMOVAL_ATTEMPTS {
            match self.ask(Method::DELETE, "jobs", &format!("/{name}?propagationPolicy=Background"), None).await {
                Ok(_) => return,
                Err(error) if attempt == REMOVAL_ATTEMPTS => tracing::warn!("the Job {name} may be left: {error}"),
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    }

    /// Removes what an earlier process left. An apply that is running may hold the only copy of a state, and stays.
    pub async fn sweep(&self, instance: &str, gateway: &Gateway) -> Result<()> {
        let all = self.ask(Method::GET, "jobs", &format!("?labelSelector={INSTANCE_LABEL}%3D{instance}"), None).await?;
        for job in items(&all["items"]) {
            let about = &job["metadata"];
            let (name, is_apply) = (text(&about["name"]), about["labels"][APPLY_LABEL].is_string());
            if !(gateway.serves(name) || is_apply && self.look(name).await?.may_run()) {
                self.remove(name).await;
            }
        }
        Ok(())
    }

    /// Removes one resource's earlier applies, up to one that is running and is not `settled`, which it names.
    pub async fn clear_applies(
        &self,
        resource: &str,
        settled: Option<&str>,
        gateway: &Gateway,
    ) -> Result<Option<String>> {
        let all = self.ask(Method::GET, "jobs", &format!("?labelSelector={APPLY_LABEL}%3D{resource}"), None).await?;
        for name in items(&all["items"]).iter().map(|job| text(&job["metadata"]["name"])) {
            if gateway.serves(name) {
                continue;
            }
            if Some(name) != settled && matches!(self.look(name).await?, Sight::Running) {
                return Ok(Some(name.to_owned()));
            }
            self.remove(name).await;
        }
        Ok(None)
    }

    pub async fn look(&self, name: &str) -> Result<Sight> {
        let pods = self.ask(Method::GET, "pods", &format!("?labelSelector={JOB_LABEL}%3D{name}"), None).await?;
        // If the cluster has made a second one, only one of them was given the order.
        let pods = items(&pods["items"]);
        let sight = pods.iter().map(sight_of).max_by_key(|sight| (sight.may_run(), matches!(sight, Sight::Running)));
        let sight = match sight {
            // On a dead node a pod stays for ever, so it must not outweigh the deletion of its Job.
            Some(sight) if !(sight.may_run() && pods.iter().all(is_past_its_grace)) => return Ok(sight),
            other => other,
        };
        let job = self.ask(Method::GET, "jobs", &format!("/{name}"), None).await?;
        let failure = items(&job["status"]["conditions"]).iter().find(|one| one["type"] == "Failed");
        Ok(match failure {
            _ if job.is_null() => Sight::Over { why: "it was deleted".into(), out_of_memory: false },
            _ if let Some(sight) = sight => sight,
            Some(failure) => Sight::Over { why: format!("its pod is gone{}", said(failure)), out_of_memory: false },
            None => Sight::NoPod,
        })
    }

    /// The last warning about a Job or a pod, after a colon. Only there is a refused pod or a failed mount told.
    pub async fn complaint(&self, name: &str) -> String {
        let query = format!("?fieldSelector=involvedObject.name%3D{name},type%3DWarning");
        let events = self.ask(Method::GET, "events", &query, None).await.unwrap_or_default();
        items(&events["items"]).last().map(said).unwrap_or_default()
    }

    pub async fn check_rights(&self) -> Result<()> {
        let mut missing = Vec::new();
        for (group, resource, verb) in RIGHTS {
            let attributes =
                json!({"group": group, "resource": resource, "namespace": self.site.namespace, "verb": verb});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
            let (_, answer) = self
                .send(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", Some(&review))
                .await?;
            missing.extend((answer["status"]["allowed"] != true).then(|| format!("{verb} {resource}")));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let message = format!("the account may not {} in the namespace {}", list(missing, 10), self.site.namespace);
        Err(Diagnostic::error("missing-permission", message).help("docs/agents.md has the Role to grant"))
    }

    /// Null if the one that was named is not there.
    async fn ask(&self, method: Method, plural: &str, rest: &str, body: Option<&Json>) -> Result<Json> {
        let (root, namespace) = (if plural == "jobs" { "/apis/batch/v1" } else { "/api/v1" }, &self.site.namespace);
        let (status, answer) =
            self.send(method, &format!("{root}/namespaces/{namespace}/{plural}{rest}"), body).await?;
        match status {
            _ if status.is_success() && answer.is_object() => Ok(answer),
            StatusCode::NOT_FOUND if rest.starts_with('/') && answer["reason"] == "NotFound" => Ok(Json::Null),
            _ => Err(Diagnostic::error(
                "agent",
                format!(
                    "the cluster answered {status} about {plural} in {namespace}: {}",
                    clip(text(&answer["message"]), 500)
                ),
            )
            .help("`trueup check` tests the agent's settings and rights")),
        }
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<(StatusCode, Json)> {
        let (cluster, call) = (
            self.connections.cluster(&self.site.connection).await?,
            Call { method, path, accept: JSON, identity: None },
        );
        let reply = cluster.send(&call, body.map(|body| (JSON, body.to_string().into_bytes()))).await?;
        Ok((reply.status, serde_json::from_slice(&reply.body).unwrap_or_default()))
    }
}

fn is_past_its_grace(pod: &Json) -> bool {
    text(&pod["metadata"]["deletionTimestamp"]).parse::<Timestamp>().is_ok_and(|at| at < chrono::Utc::now())
}

fn sight_of(pod: &Json) -> Sight {
    let status = &pod["status"];
    let containers = || items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    // Others may have been injected, and they may keep the pod running.
    let ours = || containers().filter(|one| one["name"] == "prepare" || one["name"] == "run");
    let ended = ours().map(|one| (&one["name"], &one["state"]["terminated"]));
    let mut ended = ended.filter(|(name, end)| end.is_object() && (*name == "run" || end["exitCode"] != 0));
    if let Some((_, end)) = ended.next().filter(|_| status["reason"].is_null()) {
        let why = format!("its pod exited with {}{}", end["exitCode"], said(end));
        return Sight::Over { why, out_of_memory: end["reason"] == "OOMKilled" };
    }
    if matches!(text(&status["phase"]), "Failed" | "Succeeded") {
        return Sight::Over { why: format!("its pod has ended{}", said(status)), out_of_memory: false };
    }
    let waiting = ours()
        .map(|one| &one["state"]["waiting"])
        .find(|state| state.is_object() && !matches!(text(&state["reason"]), "PodInitializing" | "ContainerCreating"));
    let unscheduled =
        items(&status["conditions"]).iter().find(|one| one["type"] == "PodScheduled" && one["status"] == "False");
    match (waiting, unscheduled) {
        (Some(state), _) if HOPELESS.contains(&text(&state["reason"])) => {
            Sight::Stuck(format!("its pod cannot start{}", said(state)))
        }
        (Some(state), _) => Sight::Pending(format!("its pod is waiting{}", said(state))),
        (None, Some(condition)) => Sight::Pending(format!("its pod cannot be scheduled{}", said(condition))),
        (None, None) if status["phase"] == "Pending" && !ours().any(|one| one["state"]["running"].is_object()) => {
            Sight::Creating(text(&pod["metadata"]["name"]).to_owned())
        }
        (None, None) => Sight::Running,
    }
}

/// The reason and the message of a state, a condition or an event, each after a colon.
fn said(about: &Json) -> String {
    let parts = [text(&about["reason"]), text(&about["message"]).trim()].into_iter();
    parts.filter(|part| !matches!(*part, "" | "Error")).map(|part| format!(": {}", clip(part, 500))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_over_when_its_program_is_whatever_its_sidecars_do() {
        let over = |status: Json| match sight_of(&json!({"status": status})) {
            Sight::Over { why, out_of_memory } => Some((why, out_of_memory)),
            _ => None,
        };
        let ended =
            |name: &str| json!([{"name": name, "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]);
        let killed = over(json!({"phase": "Running", "containerStatuses": ended("run")}));
        assert_eq!(killed, Some(("its pod exited with 137: OOMKilled".into(), true)));
        assert_eq!(over(json!({"phase": "Running", "containerStatuses": ended("proxy")})), None);
        assert_eq!(over(json!({"phase": "Unknown", "reason": "NodeLost"})), None);
        let evicted = over(json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}));
        assert_eq!(evicted, Some(("its pod has ended: Evicted: low on disk".into(), false)));
    }
}
