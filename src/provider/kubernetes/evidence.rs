//! Reads what a person would look at to understand an object, with secrets masked: its YAML, its events and its logs.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;

use super::api::{Api, JSON};
use super::health::pods::container_statuses;
use super::object::{encode, without_system_fields};
use crate::base::json::{entries, items, scalars, text};
use crate::base::{Json, Redactor, yaml};
use crate::model::plan::{ObjectEvent, mask_secret_data};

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

pub struct Evidence<'a> {
    api: &'a Api,
    /// Masks the values that trueup knows to be sensitive.
    redactor: &'a Redactor,
    /// Masks the data of the Secrets that the resource declares or that its pods use.
    secret_redactor: Redactor,
    /// Whether the cluster has failed to answer for a Secret, so that logs and events could show its data.
    lacks_a_secret: AtomicBool,
}

impl<'a> Evidence<'a> {
    pub fn new(api: &'a Api, redactor: &'a Redactor) -> Self {
        Self {
            api,
            redactor,
            secret_redactor: Redactor::default(),
            lacks_a_secret: AtomicBool::new(false),
        }
    }

    pub fn mask(&self, text: &str) -> String {
        self.secret_redactor.redact(&self.redactor.redact(text))
    }

    /// Learns a Secret's data. A container may print one that is in Git as plain text, and so is not marked as sensitive.
    pub fn learn_secret(&self, secret: &Json) {
        for (_, encoded) in entries(&secret["data"]) {
            let decoded = STANDARD.decode(text(encoded)).unwrap_or_default();
            self.secret_redactor.learn_text(&String::from_utf8_lossy(&decoded));
        }
    }

    /// Learns the data of a Secret in the cluster. A Secret that trueup may not read stays unmasked.
    pub async fn learn_secret_named(&self, namespace: &str, name: &str) {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", encode(namespace), encode(name));
        match self.api.send(Method::GET, &path, JSON, None).await {
            Ok(reply) if reply.status.is_success() => {
                self.learn_secret(&serde_json::from_slice(&reply.body).unwrap_or_default());
            }
            Ok(reply) if matches!(reply.status.as_u16(), 403 | 404) => {}
            _ => self.lacks_a_secret.store(true, Ordering::Relaxed),
        }
    }

    /// Learns the Secrets that a pod or a workload uses, because it may print one that somebody else created.
    pub async fn learn_secrets_used_by(&self, object: &Json) {
        let names: BTreeSet<&str> = scalars(&object["spec"])
            .into_iter()
            .filter(|(pointer, _)| SECRET_REFERENCES.iter().any(|ending| pointer.ends_with(ending)))
            .map(|(_, name)| text(name))
            .collect();
        for name in names {
            self.learn_secret_named(namespace_of(object), name).await;
        }
    }

    /// Returns a live object as YAML, with its status.
    pub fn yaml(&self, live: &Json) -> String {
        let mut shown = mask_secret_data(&without_system_fields(live.clone()), None);
        if let Some(status) = live.get("status") {
            shown["status"] = status.clone();
        }
        self.mask(&yaml::emit(&shown))
    }

    /// Returns the events of a live object, oldest first. The error is a reason to show.
    pub async fn events(&self, live: &Json) -> Result<Vec<ObjectEvent>, String> {
        let path = format!(
            "/api/v1/namespaces/{}/events?limit=200&fieldSelector=involvedObject.uid%3D{}",
            encode(namespace_of(live)),
            encode(text(&live["metadata"]["uid"]))
        );
        let body = self.fetch(&path).await.map_err(|reason| self.mask(&reason))?;
        let list: Json = body.parse().unwrap_or_default();
        let mut events: Vec<ObjectEvent> = items(&list["items"]).iter().map(|event| self.event(event)).collect();
        events.sort_by(|a, b| a.at.cmp(&b.at));
        Ok(events)
    }

    fn event(&self, event: &Json) -> ObjectEvent {
        // Where an event has its time depends on the API through which it was reported.
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        let object = &event["involvedObject"];
        ObjectEvent {
            at: times.into_iter().find_map(Json::as_str).unwrap_or_default().to_owned(),
            object: self.mask(&format!("{}/{}", text(&object["kind"]), text(&object["name"]))),
            r#type: self.mask(text(&event["type"])),
            reason: self.mask(text(&event["reason"])),
            message: self.mask(text(&event["message"])),
        }
    }

    /// Returns the last `bytes` of a container's log, or the reason why it cannot be read.
    pub async fn log(&self, pod: &Json, container: &str, previous: bool, bytes: usize) -> String {
        // Every line has at least one byte, so this many lines are always enough.
        let lines = bytes;
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/log?container={}&tailLines={lines}&limitBytes={MAX_FETCHED_LOG_BYTES}&previous={previous}",
            encode(namespace_of(pod)),
            encode(text(&pod["metadata"]["name"])),
            encode(container)
        );
        let log = self
            .fetch(&path)
            .await
            .unwrap_or_else(|reason| format!("cannot be read: {reason}"));
        // The log is masked before it is cut, or the cut could leave half of a secret unmasked.
        let log = self.mask(&log);
        log[log.ceil_char_boundary(log.len().saturating_sub(bytes))..].to_owned()
    }

    /// Returns the body of the response for `path`, whatever its media type. The error is a reason to show.
    async fn fetch(&self, path: &str) -> Result<String, String> {
        if self.lacks_a_secret.load(Ordering::Relaxed) {
            return Err("a Secret that must be masked could not be fetched".to_owned());
        }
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

/// Returns the names of a pod's containers, the init containers first.
pub fn container_names(pod: &Json) -> Vec<&str> {
    let spec = &pod["spec"];
    let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
    containers.map(|container| text(&container["name"])).collect()
}

fn status_of<'p>(pod: &'p Json, container: &str) -> &'p Json {
    let mut statuses = container_statuses(&pod["status"]);
    statuses
        .find(|status| status["name"] == container)
        .unwrap_or(&Json::Null)
}

pub fn has_restarted(pod: &Json, container: &str) -> bool {
    status_of(pod, container)["lastState"]["terminated"].is_object()
}

pub fn is_waiting_to_restart(pod: &Json, container: &str) -> bool {
    has_restarted(pod, container) && status_of(pod, container)["state"]["waiting"].is_object()
}
