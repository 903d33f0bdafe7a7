//! The readiness of the kinds that come with Kubernetes and OpenShift. It follows the conventions of kstatus.

use super::conditions::{
    Requirements, condition_message, counter, forbid, has_reason, is_true, require, require_any_replica,
    require_replicas, require_true, wanted_replicas,
};
use super::pods;
use crate::base::Json;
use crate::base::json::items;
use crate::model::plan::Readiness::{Failed, Pending, Unavailable};
use crate::provider::kubernetes::object::{
    CRD, DEPLOYMENT, DEPLOYMENT_CONFIG, GroupKind, JOB, Key, POD, REPLICA_SET, REPLICATION_CONTROLLER, ROUTE, SERVICE,
    STATEFUL_SET, VOLUME_CLAIM,
};

const API_SERVICE: GroupKind<'static> = ("apiregistration.k8s.io", "APIService");
const DAEMON_SET: GroupKind<'static> = ("apps", "DaemonSet");

const OLD_REPLICAS_RUNNING: &str = "old replicas are still running";

/// Checks an object. Returns `None` if this file has no rule for its kind.
pub fn check(key: &Key, live: &Json) -> Option<Requirements> {
    let spec = &live["spec"];
    let status = &live["status"];
    Some(match key.group_kind() {
        DEPLOYMENT => check_deployment(spec, status),
        DEPLOYMENT_CONFIG => check_deployment_config(spec, status),
        STATEFUL_SET => check_stateful_set(spec, status),
        DAEMON_SET => check_daemon_set(spec, status),
        REPLICA_SET | REPLICATION_CONTROLLER => require_available(status, wanted_replicas(spec)),
        JOB => check_job(spec, status),
        POD => pods::check(spec, status),
        VOLUME_CLAIM if status["phase"] == "Lost" => Err(Failed("its volume is lost".into())),
        VOLUME_CLAIM => require(status["phase"] == "Bound", Pending, "it is not bound"),
        SERVICE => require(
            spec["type"] != "LoadBalancer" || status["loadBalancer"]["ingress"][0].is_object(),
            Pending,
            "its load balancer has no address",
        ),
        API_SERVICE => require_true(status, "Available", Unavailable),
        CRD => check_crd(status),
        ROUTE => check_route(status),
        _ => return None,
    })
}

/// Returns whether the object is a Job that has run to a successful end.
pub fn is_completed_job(live: &Json) -> bool {
    live["kind"] == "Job" && live["apiVersion"] == "batch/v1" && is_true(&live["status"], "Complete")
}

fn require_available(status: &Json, wanted: i64) -> Requirements {
    require_any_replica(status, "availableReplicas", wanted, "available")?;
    require_replicas(status, "availableReplicas", wanted, "available")
}

fn check_deployment(spec: &Json, status: &Json) -> Requirements {
    // After any other setback, such as an exceeded quota, the Deployment's controller tries again.
    if has_reason(status, "ProgressDeadlineExceeded") {
        forbid(status, "Progressing", "False", Failed)?;
    }
    let wanted = wanted_replicas(spec);
    if spec["paused"] == true {
        return check_paused(status);
    }
    let is_serving = wanted == 0 || counter(status, "availableReplicas") > 0;
    forbid(
        status,
        "Progressing",
        "False",
        if is_serving { Pending } else { Unavailable },
    )?;
    require_any_replica(status, "availableReplicas", wanted, "available")?;
    require_replicas(status, "updatedReplicas", wanted, "updated")?;
    require(
        counter(status, "replicas") <= counter(status, "updatedReplicas"),
        Pending,
        OLD_REPLICAS_RUNNING,
    )?;
    require_replicas(status, "availableReplicas", wanted, "available")
}

/// A paused workload rolls nothing out, so only the pods that it has already must serve.
pub fn check_paused(status: &Json) -> Requirements {
    require_any_replica(status, "availableReplicas", counter(status, "replicas"), "available")
}

fn check_deployment_config(spec: &Json, status: &Json) -> Requirements {
    forbid(status, "Progressing", "False", Failed)?;
    if spec["paused"] == true {
        return check_paused(status);
    }
    if counter(status, "latestVersion") == 0 {
        // With an empty list of triggers, nothing happens until somebody starts a rollout, so there is nothing to
        // await.
        let has_no_triggers = spec["triggers"].as_array().is_some_and(Vec::is_empty);
        let reason = "its first rollout has not begun; it may be waiting for an image";
        return require(has_no_triggers, Pending, reason);
    }
    let has_rolled_out = has_reason(status, "NewReplicationControllerAvailable");
    require(has_rolled_out, Pending, "its rollout has not finished")?;
    // A test deployment is scaled down as soon as its rollout has finished.
    let wanted = if spec["test"] == true { 0 } else { wanted_replicas(spec) };
    require_available(status, wanted)
}

fn check_stateful_set(spec: &Json, status: &Json) -> Requirements {
    let wanted = wanted_replicas(spec);
    let strategy = &spec["updateStrategy"];
    // The pods whose ordinals are below the partition stay at the old version.
    let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let wanted_updated = if strategy["type"] == "OnDelete" {
        0
    } else {
        wanted - partition
    };
    require_any_replica(status, "readyReplicas", wanted, "ready")?;
    require_replicas(status, "readyReplicas", wanted, "ready")?;
    require_replicas(status, "updatedReplicas", wanted_updated, "updated")?;
    require(counter(status, "replicas") <= wanted, Pending, OLD_REPLICAS_RUNNING)
}

fn check_daemon_set(spec: &Json, status: &Json) -> Requirements {
    let wanted = counter(status, "desiredNumberScheduled");
    let wanted_updated = if spec["updateStrategy"]["type"] == "OnDelete" {
        0
    } else {
        wanted
    };
    require_any_replica(status, "numberAvailable", wanted, "available")?;
    require_replicas(status, "updatedNumberScheduled", wanted_updated, "updated")?;
    require_replicas(status, "numberAvailable", wanted, "available")
}

fn check_job(spec: &Json, status: &Json) -> Requirements {
    forbid(status, "Failed", "True", Failed)?;
    let has_ended = is_true(status, "Complete") || spec["suspend"] == true;
    require(has_ended, Pending, "it has not finished")
}

fn check_crd(status: &Json) -> Requirements {
    forbid(status, "NamesAccepted", "False", Failed)?;
    require(is_true(status, "Established"), Pending, "it is not established")
}

/// A Route has failed if every router has refused it. It needs no router to be ready.
fn check_route(status: &Json) -> Requirements {
    let refusals: Option<Vec<String>> = items(&status["ingress"])
        .iter()
        .map(|router| condition_message(router, "Admitted", "False"))
        .collect();
    match refusals.and_then(|mut refusals| refusals.pop()) {
        Some(refusal) => Err(Failed(refusal)),
        None => Ok(()),
    }
}
