//! Judges pods, and finds in a workload's pods the reason why it is not ready.

use super::conditions::{Requirements, condition_message, is_true};
use crate::base::Json;
use crate::base::json::{entries, items, text};
use crate::base::text::clip;
use crate::model::plan::Readiness::{Failed, Pending, Unavailable};
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::object::encode;

/// The reasons for which a container waits during any ordinary start.
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// How many of a workload's pods are looked at.
const MAX_PODS: usize = 200;

const MAX_DETAIL_CHARS: usize = 200;

pub fn check(spec: &Json, status: &Json) -> Requirements {
    if status["phase"] == "Failed" {
        return Err(Failed(problem(status).unwrap_or("the pod failed".into())));
    }
    if status["phase"] == "Succeeded" || is_true(status, "Ready") {
        return Ok(());
    }
    let keeps_crashing = items(&status["containerStatuses"])
        .iter()
        .any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    Err(match problem(status) {
        Some(problem) if keeps_crashing && spec["restartPolicy"] == "Always" => Failed(problem),
        Some(problem) => Unavailable(problem),
        None if status["phase"] == "Running" => Unavailable("it is running, but not ready".into()),
        None => Pending("it is not ready".into()),
    })
}

pub fn is_ready(pod: &Json) -> bool {
    is_true(&pod["status"], "Ready")
}

/// Returns the statuses of a pod's containers, the init containers first.
pub fn container_statuses(status: &Json) -> impl Iterator<Item = &Json> {
    items(&status["initContainerStatuses"])
        .iter()
        .chain(items(&status["containerStatuses"]))
}

/// Returns what is wrong with a pod, in Kubernetes' own words, or `None` if its status names nothing.
///
/// The text has no count and no pod name, so that it stays the same for as long as the problem does.
fn problem(status: &Json) -> Option<String> {
    // The kubelet gives a reason for the whole pod when it evicts or refuses the pod.
    if let Some(reason) = status["reason"].as_str() {
        return Some(with_detail(reason, text(&status["message"])));
    }
    if let Some(message) = condition_message(status, "PodScheduled", "False") {
        return Some(with_detail("Unschedulable", &message));
    }
    container_statuses(status).find_map(container_problem)
}

fn container_problem(container: &Json) -> Option<String> {
    if container["ready"] == true {
        return None;
    }
    let name = text(&container["name"]);
    let state = &container["state"];
    if let Some(ending) = bad_ending(&state["terminated"]) {
        return Some(format!("container {name} ended with {ending}"));
    }
    let last_ending = bad_ending(&container["lastState"]["terminated"]);
    let wait = state["waiting"]["reason"]
        .as_str()
        .filter(|reason| !ORDINARY_WAITS.contains(reason));
    match (wait, last_ending) {
        (Some(wait), Some(ending)) => Some(format!("container {name} is in {wait} after {ending}")),
        (Some(wait), None) => {
            let summary = format!("container {name} is in {wait}");
            Some(with_detail(&summary, text(&state["waiting"]["message"])))
        }
        (None, Some(ending)) if state["terminated"].is_null() => {
            Some(format!("container {name} was restarted after {ending}"))
        }
        (None, _) => None,
    }
}

/// Describes how a container ended, unless it succeeded or has not ended.
fn bad_ending(terminated: &Json) -> Option<String> {
    let exit_code = terminated["exitCode"].as_i64().filter(|code| *code != 0)?;
    let reason = terminated["reason"].as_str().unwrap_or("Error");
    Some(format!("{reason} (exit code {exit_code})"))
}

/// Adds a message to a summary, on the same line. A long message is left out rather than cut, because a cut could keep
/// a secret in it from being recognised.
fn with_detail(summary: &str, detail: &str) -> String {
    let is_usable = !detail.is_empty() && !detail.contains('\n') && clip(detail, MAX_DETAIL_CHARS) == detail;
    if is_usable {
        format!("{summary}: {detail}")
    } else {
        summary.to_owned()
    }
}

/// Returns what is wrong with the first of a workload's pods that has a problem.
pub async fn explain(api: &Api, workload: &Json) -> Option<String> {
    let pods = selected_by(api, workload).await;
    let mut unready = pods.iter().filter(|pod| !is_ready(pod));
    unready.find_map(|pod| problem(&pod["status"]))
}

/// Returns the pods that a workload selects. There are none if it has no selector, or if they cannot be listed.
pub async fn selected_by(api: &Api, workload: &Json) -> Vec<Json> {
    let Some(selector) = label_selector(workload) else {
        return Vec::new();
    };
    let path = format!(
        "/api/v1/namespaces/{}/pods?limit={MAX_PODS}&labelSelector={}",
        encode(text(&workload["metadata"]["namespace"])),
        encode(&selector)
    );
    match api.get::<Json>(&path, "pods").await {
        Ok(Some(list)) => items(&list["items"]).to_vec(),
        Ok(None) | Err(_) => Vec::new(),
    }
}

/// Returns a workload's selector in the form of a query, or `None` if the object does not select pods by labels.
fn label_selector(workload: &Json) -> Option<String> {
    let spec = &workload["spec"];
    if !spec["template"].is_object() && !spec["workloadRef"].is_object() {
        return None;
    }
    // Older kinds, such as ReplicationController, have the labels directly in `selector`.
    let selector = &spec["selector"];
    let labels = selector.get("matchLabels").unwrap_or(selector);
    let mut terms: Vec<String> = entries(labels)
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)))
        .collect();
    for expression in items(&selector["matchExpressions"]) {
        let name = text(&expression["key"]);
        let values = Vec::from_iter(items(&expression["values"]).iter().map(text)).join(",");
        terms.push(match text(&expression["operator"]) {
            "In" => format!("{name} in ({values})"),
            "NotIn" => format!("{name} notin ({values})"),
            "DoesNotExist" => format!("!{name}"),
            _ => name.to_owned(),
        });
    }
    if terms.is_empty() { None } else { Some(terms.join(",")) }
}
