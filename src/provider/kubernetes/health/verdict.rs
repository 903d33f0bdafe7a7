//! Chooses the rule for one live object, and judges the object by it.

use super::conditions::{Requirements, find, forbid};
use super::rules::{self, HealthRules};
use super::{built_in, popular};
use crate::base::Json;
use crate::model::plan::Readiness::{self, Failed, Pending, Unavailable};
use crate::provider::kubernetes::object::{DEPLOYMENT_CONFIG, Key, POD, REPLICATION_CONTROLLER, SERVICE, VOLUME_CLAIM};

pub const OUTDATED: &str = "its controller has not seen this version yet";
pub const NO_STATUS: &str = "its controller has not reported on it yet";

/// The built-in API groups in which no kind says whether it is ready.
const GROUPS_WITHOUT_READINESS: [&str; 13] = [
    "admissionregistration.k8s.io",
    "authorization.openshift.io",
    "autoscaling",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "trueup",
];

/// Returns whether objects of this kind can be anything but ready. Any other object is ready once it exists.
pub fn has_readiness(key: &Key, rules: &HealthRules) -> bool {
    if rules.check_for(key).is_some() {
        return true;
    }
    match key.group_kind() {
        POD | VOLUME_CLAIM | REPLICATION_CONTROLLER | SERVICE => true,
        ("", _) | ("batch", "CronJob") => false,
        (group, "Project" | "Template" | "BuildConfig") if group.ends_with(".openshift.io") => false,
        (group, _) => !GROUPS_WITHOUT_READINESS.contains(&group),
    }
}

/// Returns the readiness of a live object. `promises_status` says whether its CRD shows that it will report one.
pub fn assess(key: &Key, live: &Json, rules: &HealthRules, promises_status: bool) -> Readiness {
    if live["metadata"]["deletionTimestamp"].is_string() {
        return Pending("it is being deleted".into());
    }
    let readiness = match check(key, live, rules, promises_status) {
        Ok(()) => Readiness::Ready,
        Err(readiness) => readiness,
    };
    if !is_status_outdated(key, live) {
        return readiness;
    }
    // An old status does not judge the new version. But what was not serving has not begun to by being changed.
    match readiness {
        Unavailable(_) | Failed(_) if live["status"].as_object().is_some_and(|status| !status.is_empty()) => {
            Unavailable(OUTDATED.into())
        }
        _ => Pending(OUTDATED.into()),
    }
}

fn check(key: &Key, live: &Json, rules: &HealthRules, promises_status: bool) -> Requirements {
    if let Some(check) = rules.check_for(key) {
        return rules::apply(check, live);
    }
    if !has_readiness(key, rules) || (key.group_kind() == SERVICE && !rules.waits_for_load_balancers) {
        return Ok(());
    }
    if let Some(result) = built_in::check(key, live).or_else(|| popular::check(key, live)) {
        return result;
    }
    let status = &live["status"];
    let has_status = status.as_object().is_some_and(|status| !status.is_empty());
    if !has_status && promises_status && !popular::stays_without_status(key, live) {
        return Err(Pending(NO_STATUS.into()));
    }
    forbid(status, "Stalled", "True", Failed)?;
    forbid(status, "Reconciling", "True", Pending)?;
    forbid(status, "Ready", "False", Unavailable)?;
    forbid(status, "Ready", "Unknown", Pending)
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
    // Argo Rollouts writes the number as a string.
    let field = &status["observedGeneration"];
    if let Some(generation) = field.as_i64().or_else(|| field.as_str()?.parse().ok()) {
        return Some(generation);
    }
    // A workload's controller always sets the field, so without it the controller has seen nothing yet.
    let is_workload =
        (key.group == "apps" && key.kind != "ControllerRevision") || key.group_kind() == DEPLOYMENT_CONFIG;
    if is_workload {
        return Some(0);
    }
    // Some kinds, such as cert-manager's, give the generation only in each condition.
    find(status, "Ready")?["observedGeneration"]
        .as_i64()
        .filter(|generation| *generation > 0)
}
