//! Reads the conditions and the counters in an object's status.

use crate::base::Json;
use crate::base::json::items;
use crate::model::plan::Readiness;

/// The result of a series of requirements. The error is the readiness of an object that does not meet one of them.
pub type Requirements = Result<(), Readiness>;

/// A variant of `Readiness` that takes a reason. It says what a requirement means if it is not met.
pub type Verdict = fn(String) -> Readiness;

pub fn require(is_met: bool, verdict: Verdict, reason: &str) -> Requirements {
    if is_met {
        Ok(())
    } else {
        Err(verdict(reason.to_owned()))
    }
}

/// Requires the counter `field` to have reached `wanted`. `adjective` describes the replicas that it counts.
pub fn require_replicas(status: &Json, field: &str, wanted: i64, adjective: &str) -> Requirements {
    let actual = counter(status, field);
    if actual < wanted {
        let reason = format!("{actual} of {wanted} replicas are {adjective}");
        return Err(Readiness::Pending(reason));
    }
    Ok(())
}

/// Requires at least one replica to be counted in `field`, unless none is wanted.
pub fn require_any_replica(status: &Json, field: &str, wanted: i64, adjective: &str) -> Requirements {
    if wanted > 0 && counter(status, field) == 0 {
        let reason = format!("0 of {wanted} replicas are {adjective}");
        return Err(Readiness::Unavailable(reason));
    }
    Ok(())
}

/// Requires a condition not to have this value. It may be absent.
pub fn forbid(status: &Json, condition_type: &str, value: &str, verdict: Verdict) -> Requirements {
    match condition_message(status, condition_type, value) {
        Some(message) => Err(verdict(message)),
        None => Ok(()),
    }
}

/// Requires a condition to be true. If it is false the result is `verdict`, and otherwise the object is pending.
pub fn require_true(status: &Json, condition_type: &str, verdict: Verdict) -> Requirements {
    if is_true(status, condition_type) {
        return Ok(());
    }
    forbid(status, condition_type, "False", verdict)?;
    forbid(status, condition_type, "Unknown", Readiness::Pending)?;
    Err(Readiness::Pending(format!("it has no condition {condition_type} yet")))
}

pub fn wanted_replicas(spec: &Json) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

/// Returns a counter in a status. The server leaves out a counter that is zero.
pub fn counter(status: &Json, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(0)
}

pub fn find<'s>(status: &'s Json, condition_type: &str) -> Option<&'s Json> {
    items(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == condition_type)
}

pub fn is_true(status: &Json, condition_type: &str) -> bool {
    find(status, condition_type).is_some_and(|condition| condition["status"] == "True")
}

/// Returns whether any condition has this reason.
pub fn has_reason(status: &Json, reason: &str) -> bool {
    items(&status["conditions"])
        .iter()
        .any(|condition| condition["reason"] == reason)
}

/// Returns the explanation of a condition, or `None` unless the condition is present and has this value.
pub fn condition_message(status: &Json, condition_type: &str, value: &str) -> Option<String> {
    let condition = find(status, condition_type).filter(|condition| condition["status"] == value)?;
    let mut explanations = ["message", "reason"]
        .into_iter()
        .filter_map(|key| condition[key].as_str());
    match explanations.find(|text| !text.is_empty()) {
        Some(explanation) => Some(explanation.to_owned()),
        None => Some(format!("{condition_type} is {value}")),
    }
}
