//! Works out from a pod's status in the Kubernetes API whether its program is waiting, running or over.

use super::wire::{PREPARE, RUN};
use crate::base::json::{items, text};
use crate::base::text::clip;
use crate::base::{Json, Timestamp};

/// A container that waits for one of these reasons will not start by itself, or has been retried already.
/// `CreateContainerError` is not among them, because a busy runtime gives it and the kubelet then tries again.
const PERMANENT_WAIT_REASONS: [&str; 4] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
];

/// Every container waits for one of these reasons while its pod is set up.
const ROUTINE_WAIT_REASONS: [&str; 2] = ["PodInitializing", "ContainerCreating"];

pub enum PodStatus {
    NoPod,
    /// The pod is waiting, for this reason.
    Pending(String),
    /// The pod has not started and will not start, for this reason.
    Stuck(String),
    /// A node is setting the pod up. The status can lag behind the container, so the program may already be running.
    Creating {
        pod_name: String,
    },
    Running,
    Ended {
        reason: String,
        out_of_memory: bool,
    },
}

impl PodStatus {
    pub fn of(pod: &Json) -> Self {
        let status = &pod["status"];
        // Other containers may have been injected, and they can keep the pod running after the program has ended.
        let containers: Vec<&Json> = items(&status["initContainerStatuses"])
            .iter()
            .chain(items(&status["containerStatuses"]))
            .filter(|container| container["name"] == PREPARE || container["name"] == RUN)
            .collect();

        // A reason on the pod itself, such as an eviction, explains more than a container's exit code does.
        if status["reason"].is_null()
            && let Some(termination) = containers.iter().find_map(|container| final_termination(container))
        {
            return Self::Ended {
                reason: format!(
                    "its pod exited with {}{}",
                    termination["exitCode"],
                    details(termination)
                ),
                out_of_memory: termination["reason"] == "OOMKilled",
            };
        }
        if matches!(text(&status["phase"]), "Failed" | "Succeeded") {
            return Self::ended(format!("its pod has ended{}", details(status)));
        }
        for container in &containers {
            let waiting = &container["state"]["waiting"];
            let reason = text(&waiting["reason"]);
            if PERMANENT_WAIT_REASONS.contains(&reason) {
                return Self::Stuck(format!("its pod cannot start{}", details(waiting)));
            }
            if waiting.is_object() && !ROUTINE_WAIT_REASONS.contains(&reason) {
                return Self::Pending(format!("its pod is waiting{}", details(waiting)));
            }
        }
        for condition in items(&status["conditions"]) {
            if condition["type"] == "PodScheduled" && condition["status"] == "False" {
                return Self::Pending(format!("its pod cannot be scheduled{}", details(condition)));
            }
        }
        let is_any_running = containers
            .iter()
            .any(|container| container["state"]["running"].is_object());
        if status["phase"] == "Pending" && !is_any_running {
            let pod_name = text(&pod["metadata"]["name"]).to_owned();
            return Self::Creating { pod_name };
        }
        Self::Running
    }

    pub fn ended(reason: String) -> Self {
        Self::Ended {
            reason,
            out_of_memory: false,
        }
    }

    pub fn may_be_running(&self) -> bool {
        matches!(self, Self::Creating { .. } | Self::Running)
    }

    /// Ranks this status. The higher the rank, the more likely it is that the pod is running the program.
    pub fn activity(&self) -> u8 {
        match self {
            Self::Running => 2,
            Self::Creating { .. } => 1,
            Self::NoPod | Self::Pending(_) | Self::Stuck(_) | Self::Ended { .. } => 0,
        }
    }
}

/// Returns a container's termination if it ends the Job. The init container's success does not.
fn final_termination(container: &Json) -> Option<&Json> {
    let termination = &container["state"]["terminated"];
    let ends_job = container["name"] == RUN || termination["exitCode"] != 0;
    if termination.is_object() && ends_job {
        Some(termination)
    } else {
        None
    }
}

/// Returns whether a pod has been deleted and its grace period is over.
pub fn is_past_deletion(pod: &Json) -> bool {
    let deletion = text(&pod["metadata"]["deletionTimestamp"]).parse::<Timestamp>();
    deletion.is_ok_and(|at| at < chrono::Utc::now())
}

/// Formats the reason and the message of a state, a condition or an event, each after a colon.
pub fn details(object: &Json) -> String {
    let mut details = String::new();
    for part in [text(&object["reason"]), text(&object["message"]).trim()] {
        if !part.is_empty() && part != "Error" {
            details += &format!(": {}", clip(part, 500));
        }
    }
    details
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_over_when_its_program_is_whatever_its_sidecars_do() {
        let over = |status: Json| match PodStatus::of(&json!({"status": status})) {
            PodStatus::Ended { reason, out_of_memory } => Some((reason, out_of_memory)),
            _ => None,
        };
        let ended =
            |name: &str| json!([{"name": name, "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]);
        let killed = over(json!({"phase": "Running", "containerStatuses": ended("run")}));
        assert_eq!(killed, Some(("its pod exited with 137: OOMKilled".into(), true)));
        assert_eq!(
            over(json!({"phase": "Running", "containerStatuses": ended("proxy")})),
            None
        );
        assert_eq!(over(json!({"phase": "Unknown", "reason": "NodeLost"})), None);
        let evicted = over(json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}));
        assert_eq!(evicted, Some(("its pod has ended: Evicted: low on disk".into(), false)));
    }
}
