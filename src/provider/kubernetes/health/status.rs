//! Reads the health of one live object from its status, following the conventions that kstatus describes.

use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::Health;
use crate::provider::kubernetes::object::{
    CRD, DEPLOYMENT_CONFIG, GroupKind, JOB, Key, POD, ROUTE, SERVICE, STATEFUL_SET, VOLUME_CLAIM,
};

const API_SERVICE: GroupKind<'static> = ("apiregistration.k8s.io", "APIService");
const DAEMON_SET: GroupKind<'static> = ("apps", "DaemonSet");
const DEPLOYMENT: GroupKind<'static> = ("apps", "Deployment");
const REPLICA_SET: GroupKind<'static> = ("apps", "ReplicaSet");
pub const REPLICATION_CONTROLLER: GroupKind<'static> = ("", "ReplicationController");

const OLD_REPLICAS_RUNNING: &str = "old replicas are still running";

/// The result of a readiness check. The error says what the object is still waiting for.
type Readiness = Result<(), String>;

/// Returns the health of a live object.
pub fn assess(key: &Key, live: &Json) -> Health {
    if live["metadata"]["deletionTimestamp"].is_string() {
        return Health::Pending("it is being deleted".into());
    }
    if is_status_outdated(key, live) {
        return Health::Pending("its controller has not seen this version yet".into());
    }
    if let Some(reason) = failure_reason(key, &live["spec"], &live["status"]) {
        return Health::Failed(reason);
    }
    match check_readiness(key, live) {
        Ok(()) => Health::Ready,
        Err(reason) => Health::Pending(reason),
    }
}

/// Returns whether the object is a Job that has run to a successful end.
pub fn is_completed_job(live: &Json) -> bool {
    live["kind"] == "Job" && live["apiVersion"] == "batch/v1" && is_condition_true(&live["status"], "Complete")
}

/// Returns whether the object's status describes an earlier generation of the object.
fn is_status_outdated(key: &Key, live: &Json) -> bool {
    match (
        observed_generation(key, &live["status"]),
        live["metadata"]["generation"].as_i64(),
    ) {
        (Some(observed), Some(current)) => observed < current,
        _ => false,
    }
}

/// Returns the generation that a status describes, or `None` if the kind does not say.
fn observed_generation(key: &Key, status: &Json) -> Option<i64> {
    if let Some(generation) = status["observedGeneration"].as_i64() {
        return Some(generation);
    }
    // A workload's controller always sets the field, so without it the controller has seen nothing yet.
    let is_workload =
        (key.group == "apps" && key.kind != "ControllerRevision") || key.group_kind() == DEPLOYMENT_CONFIG;
    if is_workload {
        return Some(0);
    }
    // Some kinds, such as cert-manager's, give the generation only in each condition.
    let ready_condition = items(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == "Ready")?;
    ready_condition["observedGeneration"]
        .as_i64()
        .filter(|generation| *generation > 0)
}

/// Returns why the object has failed, or `None` if it is ready or may still become ready.
fn failure_reason(key: &Key, spec: &Json, status: &Json) -> Option<String> {
    match key.group_kind() {
        DEPLOYMENT if has_condition_with_reason(status, "ProgressDeadlineExceeded") => {
            condition_message(status, "Progressing", "False")
        }
        // After any other setback, such as an exceeded quota, the Deployment's controller tries again.
        DEPLOYMENT => None,
        DEPLOYMENT_CONFIG => condition_message(status, "Progressing", "False"),
        JOB => condition_message(status, "Failed", "True"),
        POD => pod_failure(spec, status),
        VOLUME_CLAIM if status["phase"] == "Lost" => Some("its volume is lost".to_owned()),
        VOLUME_CLAIM => None,
        ROUTE => route_failure(status),
        CRD => condition_message(status, "NamesAccepted", "False"),
        _ => condition_message(status, "Stalled", "True"),
    }
}

fn pod_failure(spec: &Json, status: &Json) -> Option<String> {
    if status["phase"] == "Failed" {
        return Some("the pod failed".to_owned());
    }
    if spec["restartPolicy"] != "Always" {
        return None;
    }
    let crashing = items(&status["containerStatuses"])
        .iter()
        .find(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff")?;
    Some(format!("the container {} keeps crashing", text(&crashing["name"])))
}

/// Returns the last router's reason if every router has refused the Route.
fn route_failure(status: &Json) -> Option<String> {
    let mut last_refusal = None;
    for router_status in items(&status["ingress"]) {
        let refusal = condition_message(router_status, "Admitted", "False")?;
        last_refusal = Some(refusal);
    }
    last_refusal
}

fn check_readiness(key: &Key, live: &Json) -> Readiness {
    let spec = &live["spec"];
    let status = &live["status"];
    match key.group_kind() {
        DEPLOYMENT | DEPLOYMENT_CONFIG if spec["paused"] == true => Ok(()),
        DEPLOYMENT => check_deployment(spec, status),
        DEPLOYMENT_CONFIG => check_deployment_config(spec, status),
        STATEFUL_SET => check_stateful_set(spec, status),
        DAEMON_SET => check_daemon_set(spec, status),
        REPLICA_SET | REPLICATION_CONTROLLER => {
            require_replicas(status, "availableReplicas", wanted_replicas(spec), "available")
        }
        JOB => require(is_completed_job(live) || spec["suspend"] == true, "it has not finished"),
        POD => require(
            status["phase"] == "Succeeded" || is_condition_true(status, "Ready"),
            "it is not ready",
        ),
        VOLUME_CLAIM => require(status["phase"] == "Bound", "it is not bound"),
        SERVICE => require(
            spec["type"] != "LoadBalancer" || status["loadBalancer"]["ingress"][0].is_object(),
            "its load balancer has no address",
        ),
        API_SERVICE => require(is_condition_true(status, "Available"), "it is not available"),
        CRD => require(is_condition_true(status, "Established"), "it is not established"),
        _ => {
            require_no_condition(status, "Reconciling", "True")?;
            require_no_condition(status, "Ready", "False")?;
            require_no_condition(status, "Ready", "Unknown")
        }
    }
}

fn check_deployment(spec: &Json, status: &Json) -> Readiness {
    let wanted = wanted_replicas(spec);
    require_no_condition(status, "Progressing", "False")?;
    require_replicas(status, "updatedReplicas", wanted, "updated")?;
    require(
        counter(status, "replicas") <= counter(status, "updatedReplicas"),
        OLD_REPLICAS_RUNNING,
    )?;
    require_replicas(status, "availableReplicas", wanted, "available")
}

fn check_deployment_config(spec: &Json, status: &Json) -> Readiness {
    if counter(status, "latestVersion") == 0 {
        // With an empty list of triggers, nothing happens until somebody starts a rollout, so there is nothing to
        // await.
        let has_no_triggers = spec["triggers"].as_array().is_some_and(Vec::is_empty);
        return require(
            has_no_triggers,
            "its first rollout has not begun; it may be waiting for an image",
        );
    }
    let has_rolled_out = has_condition_with_reason(status, "NewReplicationControllerAvailable");
    require(has_rolled_out, "its rollout has not finished")?;
    // A test deployment is scaled down as soon as its rollout has finished.
    let wanted = if spec["test"] == true { 0 } else { wanted_replicas(spec) };
    require_replicas(status, "availableReplicas", wanted, "available")
}

fn check_stateful_set(spec: &Json, status: &Json) -> Readiness {
    let wanted = wanted_replicas(spec);
    let strategy = &spec["updateStrategy"];
    // The pods whose ordinals are below the partition stay at the old version.
    let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let wanted_updated = if strategy["type"] == "OnDelete" {
        0
    } else {
        wanted - partition
    };
    require_replicas(status, "readyReplicas", wanted, "ready")?;
    require_replicas(status, "updatedReplicas", wanted_updated, "updated")?;
    require(counter(status, "replicas") <= wanted, OLD_REPLICAS_RUNNING)
}

fn check_daemon_set(spec: &Json, status: &Json) -> Readiness {
    let wanted = counter(status, "desiredNumberScheduled");
    let wanted_updated = if spec["updateStrategy"]["type"] == "OnDelete" {
        0
    } else {
        wanted
    };
    require_replicas(status, "updatedNumberScheduled", wanted_updated, "updated")?;
    require_replicas(status, "numberAvailable", wanted, "available")
}

fn require(is_met: bool, reason_if_unmet: &str) -> Readiness {
    if is_met {
        Ok(())
    } else {
        Err(reason_if_unmet.to_owned())
    }
}

/// Requires the counter `field` to have reached `wanted`. `adjective` describes the replicas that it counts.
fn require_replicas(status: &Json, field: &str, wanted: i64, adjective: &str) -> Readiness {
    let actual = counter(status, field);
    if actual < wanted {
        return Err(format!("{actual} of {wanted} replicas are {adjective}"));
    }
    Ok(())
}

fn require_no_condition(status: &Json, condition_type: &str, value: &str) -> Readiness {
    match condition_message(status, condition_type, value) {
        Some(message) => Err(message),
        None => Ok(()),
    }
}

fn wanted_replicas(spec: &Json) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

/// Returns a counter in a status. The server leaves out a counter that is zero.
fn counter(status: &Json, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(0)
}

fn is_condition_true(status: &Json, condition_type: &str) -> bool {
    condition_message(status, condition_type, "True").is_some()
}

fn has_condition_with_reason(status: &Json, reason: &str) -> bool {
    items(&status["conditions"])
        .iter()
        .any(|condition| condition["reason"] == reason)
}

/// Returns the explanation of a condition, or `None` unless the condition is present and has this value.
fn condition_message(status: &Json, condition_type: &str, value: &str) -> Option<String> {
    let condition = items(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == condition_type && condition["status"] == value)?;
    match condition["message"].as_str().or(condition["reason"].as_str()) {
        Some(explanation) => Some(explanation.to_owned()),
        None => Some(format!("{condition_type} is {value}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the health of an object at generation 2, as text.
    fn health_of(group_kind: &str, spec: Json, status: Json) -> String {
        let live = json!({
            "apiVersion": "batch/v1",
            "kind": group_kind.split('/').nth(1),
            "metadata": {"generation": 2},
            "spec": spec,
            "status": status,
        });
        match assess(&Key::parse(&format!("{group_kind}/ns/x")).unwrap(), &live) {
            Health::Ready => "ready".into(),
            Health::Pending(reason) => reason,
            Health::Failed(reason) => format!("failed: {reason}"),
        }
    }

    #[test]
    fn a_rollout_is_ready_only_when_every_replica_is_new_and_available() {
        let deployment = |observed: u8, total: u8, updated: u8, available: u8| {
            let status = json!({
                "observedGeneration": observed,
                "replicas": total,
                "updatedReplicas": updated,
                "availableReplicas": available,
            });
            health_of("apps/Deployment", json!({"replicas": 2}), status)
        };
        assert_eq!(deployment(1, 2, 2, 2), "its controller has not seen this version yet");
        assert_eq!(deployment(2, 3, 1, 2), "1 of 2 replicas are updated");
        assert_eq!(deployment(2, 3, 2, 2), "old replicas are still running");
        assert_eq!(deployment(2, 2, 2, 1), "1 of 2 replicas are available");
        assert_eq!(deployment(2, 2, 2, 2), "ready");
    }

    #[test]
    fn a_rollout_fails_only_at_its_deadline() {
        let stopped = |reason: &str| {
            let conditions = json!([{"type": "Progressing", "status": "False", "reason": reason}]);
            health_of(
                "apps/Deployment",
                json!({}),
                json!({"observedGeneration": 2, "conditions": conditions}),
            )
        };
        assert_eq!(stopped("ReplicaSetCreateError"), "ReplicaSetCreateError");
        assert_eq!(stopped("ProgressDeadlineExceeded"), "failed: ProgressDeadlineExceeded");
    }

    #[test]
    fn a_condition_about_an_earlier_generation_does_not_count() {
        let ready_at = |observed: u8| {
            let conditions = json!([{"type": "Ready", "status": "True", "observedGeneration": observed}]);
            health_of("x.io/Widget", json!({}), json!({"conditions": conditions}))
        };
        assert_eq!(
            [1, 2].map(ready_at),
            ["its controller has not seen this version yet", "ready"]
        );
    }

    #[test]
    fn conditions_decide_for_jobs_and_custom_resources() {
        let with =
            |name: &str, status: &str| json!({"conditions": [{"type": name, "status": status, "message": "why"}]});
        assert_eq!(health_of("batch/Job", json!({}), json!({})), "it has not finished");
        assert_eq!(health_of("batch/Job", json!({}), with("Complete", "True")), "ready");
        assert_eq!(health_of("batch/Job", json!({}), with("Failed", "True")), "failed: why");
        assert_eq!(health_of("x.io/Widget", json!({}), Json::Null), "ready");
        assert_eq!(health_of("x.io/Widget", json!({}), with("Ready", "False")), "why");
    }
}
