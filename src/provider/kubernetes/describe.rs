//! Describes objects with what a person would look at after a failure: each object's YAML, its events, and the logs of
//! its containers.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;

use super::api::{Api, JSON};
use super::object::{Key, Object, SECRET, encode, without_system_fields};
use super::session::ClusterSession;
use crate::base::json::{entries, items, scalars, text};
use crate::base::text::clip;
use crate::base::{Json, Redactor, yaml};
use crate::model::plan::mask_secret_data;
use crate::model::spec::Describe;

const MAX_OBJECTS: usize = 5;
const MAX_PODS_PER_OBJECT: usize = 3;
const MAX_EVENTS: usize = 10;
const MAX_YAML_CHARS: usize = 8000;
const DEFAULT_LOG_BYTES: u32 = 4000;

/// The most bytes that are fetched of one log. The server can return a log's last lines or its first bytes, but not its
/// last bytes, so those have to be picked out here.
const MAX_FETCHED_LOG_BYTES: usize = 16 << 20;

/// The endings of the JSON pointers at which a pod's variables and volumes name a Secret.
const SECRET_REFERENCES: [&str; 4] = [
    "/secretKeyRef/name",
    "/secretRef/name",
    "/secret/secretName",
    "/secret/name",
];

impl ClusterSession {
    /// Returns a description of some objects, or `None` if there is nothing to show. This never fails: an object that
    /// cannot be read is left out, and events or logs that cannot be read are replaced by the reason.
    pub async fn describe_objects(&self, objects: &[&Object]) -> Option<String> {
        if objects.is_empty() || self.options.describe == Some(Describe::Never) {
            return None;
        }
        let describer = Describer {
            api: &self.api,
            run_redactor: &self.cx.redactor,
            secret_redactor: Redactor::default(),
            log_bytes: self.options.log_bytes.unwrap_or(DEFAULT_LOG_BYTES) as usize,
        };
        // A container may print a Secret that is in Git as plain text, which nothing has marked as sensitive.
        for object in self.objects.iter().chain(&self.hooks) {
            if object.key.group_kind() == SECRET {
                describer.learn_secret(&object.json);
            }
        }
        let mut description = String::new();
        for object in objects.iter().take(MAX_OBJECTS) {
            if let Ok(Some(live)) = self.read_live(object).await {
                description += &describer.describe_object(&object.key, &live).await;
            }
        }
        if description.is_empty() {
            None
        } else {
            Some(description)
        }
    }
}

/// Reads the parts of a description from the cluster, and masks the secrets in them.
struct Describer<'a> {
    api: &'a Api,
    /// Masks the values that the run knows to be sensitive.
    run_redactor: &'a Redactor,
    /// Masks the data of the Secrets that the resource declares or that its pods use.
    secret_redactor: Redactor,
    /// How much of the end of each log is shown.
    log_bytes: usize,
}

impl Describer<'_> {
    async fn describe_object(&self, key: &Key, live: &Json) -> String {
        let mut shown = mask_secret_data(&without_system_fields(live.clone()), None);
        shown["status"] = live["status"].clone();
        let masked_yaml = self.mask(&yaml::emit(&shown));
        let mut description = format!("{key}:\n{}", indent(&clip(&masked_yaml, MAX_YAML_CHARS)));
        description += &self.describe_events(live).await;

        for pod in self.find_pods(live).await.iter().take(MAX_PODS_PER_OBJECT) {
            self.learn_secrets_used_by(pod).await;
            // If the object is itself the pod, its events are already in the description.
            if pod["metadata"]["uid"] != live["metadata"]["uid"] {
                description += &self.describe_events(pod).await;
            }
            let spec = &pod["spec"];
            for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
                description += &self.describe_log(pod, text(&container["name"])).await;
            }
        }
        description
    }

    /// Returns the latest events of a live object under a heading, or an empty string if there are none.
    async fn describe_events(&self, live: &Json) -> String {
        let metadata = &live["metadata"];
        let query = format!("fieldSelector=involvedObject.uid%3D{}", encode(text(&metadata["uid"])));
        let lines = match self.list_in_namespace_of(live, "events", &query).await {
            Ok(events) if events.is_empty() => return String::new(),
            Ok(events) => format_latest_events(events),
            Err(reason) => format!("cannot be read: {reason}"),
        };
        self.mask(&format!("events of {}:\n{}", text(&metadata["name"]), indent(&lines)))
    }

    /// Returns the end of a container's log under a heading, or an empty string if logs are turned off.
    async fn describe_log(&self, pod: &Json, container: &str) -> String {
        if self.log_bytes == 0 {
            return String::new();
        }
        let pod_name = text(&pod["metadata"]["name"]);
        let namespace = text(&pod["metadata"]["namespace"]);
        // Every line has at least one byte, so this many lines are always enough.
        let lines = self.log_bytes;
        // If a container waits to be restarted, the reason is in the log of its previous run.
        let previous = is_waiting_to_restart(pod, container);
        let query = format!(
            "container={}&tailLines={lines}&limitBytes={MAX_FETCHED_LOG_BYTES}&previous={previous}",
            encode(container)
        );
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/log?{query}",
            encode(namespace),
            encode(pod_name)
        );
        let log = self
            .fetch(&path)
            .await
            .unwrap_or_else(|reason| format!("cannot be read: {reason}"));

        // The log is masked before it is cut, or the cut could leave half of a secret unmasked.
        let log = self.mask(&log);
        let start = log.ceil_char_boundary(log.len().saturating_sub(self.log_bytes));
        format!("log of {pod_name}, container {container}:\n{}", indent(&log[start..]))
    }

    /// Returns the pods of a workload, with those that are not ready first. For a Pod, returns the Pod itself.
    async fn find_pods(&self, live: &Json) -> Vec<Json> {
        let Some(selector) = pod_selector(live) else {
            return if live["kind"] == "Pod" {
                vec![live.clone()]
            } else {
                Vec::new()
            };
        };
        let query = format!("labelSelector={}", encode(&selector));
        let mut pods = self
            .list_in_namespace_of(live, "pods", &query)
            .await
            .unwrap_or_default();
        pods.sort_by_key(is_pod_ready);
        pods
    }

    /// Learns the data of the Secrets that a pod uses, because the pod may print a Secret that somebody else created. A
    /// Secret that trueup may not read stays unmasked.
    async fn learn_secrets_used_by(&self, pod: &Json) {
        let namespace = encode(namespace_of(pod));
        for name in secrets_used_by(pod) {
            let path = format!("/api/v1/namespaces/{namespace}/secrets/{}", encode(name));
            if let Ok(body) = self.fetch(&path).await {
                self.learn_secret(&body.parse().unwrap_or_default());
            }
        }
    }

    fn learn_secret(&self, secret: &Json) {
        for (_, encoded) in entries(&secret["data"]) {
            let decoded = STANDARD.decode(text(encoded)).unwrap_or_default();
            self.secret_redactor.learn_text(&String::from_utf8_lossy(&decoded));
        }
    }

    fn mask(&self, text: &str) -> String {
        self.secret_redactor.redact(&self.run_redactor.redact(text))
    }

    /// Lists objects of a core kind in the namespace of `live`. The error is a reason to show.
    async fn list_in_namespace_of(&self, live: &Json, plural: &str, query: &str) -> Result<Vec<Json>, String> {
        let path = format!(
            "/api/v1/namespaces/{}/{plural}?limit=200&{query}",
            encode(namespace_of(live))
        );
        let list: Json = self.fetch(&path).await?.parse().unwrap_or_default();
        Ok(items(&list["items"]).to_vec())
    }

    /// Returns the body of the response for `path`, whatever its media type. The error is a reason to show.
    async fn fetch(&self, path: &str) -> Result<String, String> {
        let accept = format!("{JSON}, */*");
        let Ok(reply) = self.api.send(Method::GET, path, &accept, None).await else {
            return Err("no answer".to_owned());
        };
        let body = String::from_utf8_lossy(&reply.body).into_owned();
        if reply.status.is_success() {
            return Ok(body);
        }
        let status: Json = body.parse().unwrap_or_default();
        Err(text(&status["message"]).to_owned())
    }
}

fn namespace_of(live: &Json) -> &str {
    live["metadata"]["namespace"].as_str().unwrap_or("default")
}

/// Returns the label selector for a workload's pods, or `None` if the object does not select pods by labels.
fn pod_selector(live: &Json) -> Option<String> {
    if !live["spec"]["template"].is_object() {
        return None;
    }
    // Older kinds, such as ReplicationController, have the labels directly in `selector`.
    let selector = &live["spec"]["selector"];
    let labels = selector.get("matchLabels").unwrap_or(selector);
    let terms: Vec<String> = entries(labels)
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)))
        .collect();
    if terms.is_empty() { None } else { Some(terms.join(",")) }
}

fn is_pod_ready(pod: &Json) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn is_waiting_to_restart(pod: &Json, container: &str) -> bool {
    let pod_status = &pod["status"];
    items(&pod_status["initContainerStatuses"])
        .iter()
        .chain(items(&pod_status["containerStatuses"]))
        .filter(|status| status["name"] == container)
        .any(|status| status["state"]["waiting"].is_object() && status["lastState"]["terminated"].is_object())
}

/// Returns the names of the Secrets in a pod's variables and volumes.
fn secrets_used_by(pod: &Json) -> BTreeSet<&str> {
    scalars(&pod["spec"])
        .into_iter()
        .filter(|(pointer, _)| SECRET_REFERENCES.iter().any(|ending| pointer.ends_with(ending)))
        .map(|(_, name)| text(name))
        .collect()
}

/// Returns a line for each of the latest events, from the oldest to the newest.
fn format_latest_events(mut events: Vec<Json>) -> String {
    // An event has its time in one of two fields, depending on the API through which it was reported.
    events.sort_by_cached_key(|event| format!("{}{}", text(&event["lastTimestamp"]), text(&event["eventTime"])));
    let mut lines = String::new();
    for event in &events[events.len().saturating_sub(MAX_EVENTS)..] {
        lines += &format!(
            "{} {}: {}\n",
            text(&event["type"]),
            text(&event["reason"]),
            text(&event["message"])
        );
    }
    lines
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
