//! Describes objects as text for a failed run: each object's YAML, its events, and the logs of its containers.

use super::evidence::{Evidence, container_names, is_waiting_to_restart};
use super::health::pods;
use super::object::{Key, Object, POD, SECRET};
use super::session::ClusterSession;
use crate::base::Json;
use crate::base::json::text;
use crate::base::text::clip;
use crate::model::spec::Describe;

const MAX_OBJECTS: usize = 5;
const MAX_PODS_PER_OBJECT: usize = 3;
const MAX_EVENTS: usize = 10;
const MAX_YAML_CHARS: usize = 8000;
const DEFAULT_LOG_BYTES: u32 = 4000;

impl ClusterSession {
    /// Returns a description of some objects, or `None` if there is nothing to show. This never fails: an object that
    /// cannot be read is left out, and events or logs that cannot be read are replaced by the reason.
    pub async fn describe_objects(&self, objects: &[&Object]) -> Option<String> {
        if objects.is_empty() || self.options.describe == Some(Describe::Never) {
            return None;
        }
        let evidence = Evidence::new(&self.api, &self.cx.redactor);
        for object in self.objects.iter().chain(&self.hooks) {
            if object.key.group_kind() == SECRET {
                evidence.learn_secret(&object.json);
            }
        }
        let mut description = String::new();
        for object in objects.iter().take(MAX_OBJECTS) {
            if let Ok(Some(live)) = self.read_live(object).await {
                description += &self.describe_object(&evidence, &object.key, &live).await;
            }
        }
        if description.is_empty() {
            None
        } else {
            Some(description)
        }
    }

    async fn describe_object(&self, evidence: &Evidence<'_>, key: &Key, live: &Json) -> String {
        let mut description = format!("{key}:\n{}", indent(&clip(&evidence.yaml(live), MAX_YAML_CHARS)));
        description += &describe_events(evidence, live).await;

        let is_pod = key.group_kind() == POD;
        let mut pods = if is_pod {
            vec![live.clone()]
        } else {
            pods::selected_by(&self.api, live).await
        };
        pods.sort_by_key(pods::is_ready);
        for pod in pods.iter().take(MAX_PODS_PER_OBJECT) {
            evidence.learn_secrets_used_by(pod).await;
            if !is_pod {
                description += &describe_events(evidence, pod).await;
            }
            description += &self.describe_logs(evidence, pod).await;
        }
        description
    }

    /// Returns the end of each container's log under a heading, or an empty string if logs are turned off.
    async fn describe_logs(&self, evidence: &Evidence<'_>, pod: &Json) -> String {
        let bytes = self.options.log_bytes.unwrap_or(DEFAULT_LOG_BYTES) as usize;
        let mut description = String::new();
        if bytes == 0 {
            return description;
        }
        let pod_name = text(&pod["metadata"]["name"]);
        for container in container_names(pod) {
            // If a container waits to be restarted, the reason is in the log of its previous run.
            let log = evidence
                .log(pod, container, is_waiting_to_restart(pod, container), bytes)
                .await;
            description += &format!("log of {pod_name}, container {container}:\n{}", indent(&log));
        }
        description
    }
}

/// Returns the latest events of a live object under a heading, or an empty string if there are none.
async fn describe_events(evidence: &Evidence<'_>, live: &Json) -> String {
    let lines = match evidence.events(live).await {
        Ok(events) if events.is_empty() => return String::new(),
        Ok(events) => events[events.len().saturating_sub(MAX_EVENTS)..]
            .iter()
            .map(|event| format!("{} {}: {}\n", event.r#type, event.reason, event.message))
            .collect(),
        Err(reason) => format!("cannot be read: {reason}"),
    };
    let name = evidence.mask(text(&live["metadata"]["name"]));
    format!("events of {name}:\n{}", indent(&lines))
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
