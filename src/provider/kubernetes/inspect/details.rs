//! Reads one object's YAML and events, and the logs of its pods.

use super::objects_in;
use super::tree::Node;
use crate::base::Json;
use crate::base::json::text;
use crate::base::text::count;
use crate::model::plan::{ContainerLog, Inventory, ObjectDetails, Stop};
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::evidence::{Evidence, container_names, has_restarted, is_waiting_to_restart};
use crate::provider::kubernetes::object::{POD, SECRET};
use crate::provider::{ObjectQuery, ResourceContext};

const MAX_PODS: usize = 3;
const MAX_EVENTS: usize = 30;
const LOG_BYTES: usize = 16 << 10;

/// Returns an object's details, or `None` if the object does not exist.
pub async fn read(
    api: &Api,
    node: &Node,
    inventory: &Inventory,
    query: &ObjectQuery<'_>,
    cx: &ResourceContext,
) -> Result<Option<ObjectDetails>, Stop> {
    let Some(live) = read_live(api, node).await? else {
        return Ok(None);
    };
    let mut pod_nodes = node.with_descendants();
    pod_nodes.retain(|node| node.key.group_kind() == POD);
    pod_nodes.sort_by_key(|pod| std::cmp::Reverse(pod.readiness.health()));
    let mut pods = Vec::new();
    for pod in pod_nodes.iter().take(MAX_PODS) {
        pods.extend(read_live(api, pod).await?);
    }

    let evidence = Evidence::new(api, &cx.redactor);
    for (_, key) in objects_in(inventory).filter(|(_, key)| key.group_kind() == SECRET) {
        evidence
            .learn_secret_named(key.namespace.as_deref().unwrap_or_default(), &key.name)
            .await;
    }
    for object in pods.iter().chain([&live]) {
        evidence.learn_secrets_used_by(object).await;
    }

    let mut details = ObjectDetails {
        id: query.id.to_owned(),
        health: node.readiness.health(),
        message: evidence.mask(node.readiness.reason()),
        yaml: evidence.yaml(&without_last_words(live.clone())),
        has_pods: !pod_nodes.is_empty(),
        ..ObjectDetails::default()
    };
    if pod_nodes.len() > MAX_PODS {
        let all = count(pod_nodes.len(), "pod");
        details.notes.push(format!(
            "of its {all}, only the {MAX_PODS} in the worst health are included"
        ));
    }
    let other_pods = pods
        .iter()
        .filter(|pod| pod["metadata"]["uid"] != live["metadata"]["uid"]);
    for object in [&live].into_iter().chain(other_pods) {
        match evidence.events(object).await {
            Ok(events) => details.events.extend(events),
            Err(reason) => {
                details.notes.push(format!("events cannot be read: {reason}"));
                break;
            }
        }
    }
    details.events.sort_by(|a, b| a.at.cmp(&b.at));
    details.events.drain(..details.events.len().saturating_sub(MAX_EVENTS));
    if query.with_logs {
        details.logs = Some(read_logs(&evidence, &pods).await);
    }
    Ok(Some(details))
}

/// Removes the messages that a pod's containers ended with. They can be the ends of logs, which not every reader of
/// the object may see.
fn without_last_words(mut live: Json) -> Json {
    for list in [
        "initContainerStatuses",
        "containerStatuses",
        "ephemeralContainerStatuses",
    ] {
        let containers = live
            .pointer_mut(&format!("/status/{list}"))
            .and_then(Json::as_array_mut);
        for container in containers.into_iter().flatten() {
            for ending in ["/state/terminated", "/lastState/terminated"] {
                if let Some(Json::Object(ending)) = container.pointer_mut(ending) {
                    ending.remove("message");
                }
            }
        }
    }
    live
}

/// Reads an object. Returns `None` if it has gone, or if another object has taken its name since it was listed.
async fn read_live(api: &Api, node: &Node) -> Result<Option<Json>, Stop> {
    let Some(location) = &node.location else {
        return Ok(None);
    };
    let live: Option<Json> = api
        .get(&location.endpoint.path(&node.key), &node.key.to_string())
        .await?;
    Ok(live.filter(|live| live["metadata"]["uid"] == location.uid))
}

/// Reads each container's log, after its log from before the last restart if it has one.
async fn read_logs(evidence: &Evidence<'_>, pods: &[Json]) -> Vec<ContainerLog> {
    let mut logs = Vec::new();
    for pod in pods {
        for container in container_names(pod) {
            let mut wanted = Vec::new();
            if has_restarted(pod, container) {
                wanted.push(true);
            }
            if !is_waiting_to_restart(pod, container) {
                wanted.push(false);
            }
            for previous in wanted {
                logs.push(ContainerLog {
                    pod: evidence.mask(text(&pod["metadata"]["name"])),
                    container: evidence.mask(container),
                    previous,
                    text: evidence.log(pod, container, previous, LOG_BYTES).await,
                });
            }
        }
    }
    logs
}
