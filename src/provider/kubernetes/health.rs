//! Whether objects are ready, by the conventions that kstatus describes.

use super::Cluster;
use super::apply::first_failure;
use super::object::{CRD, Key, NAMESPACE, Object};
use crate::base::Json;
use crate::base::text::count;
use crate::plan::{Health, Owned, Stop};

impl Cluster {
    pub(super) async fn look_at_health(&mut self) -> Result<Health, Stop> {
        let is_watched = |index: &usize| {
            has_status(&self.objects[*index]) && self.owned.get(index).is_some_and(|owned| !owned.finished)
        };
        let watched = self.unready.clone().unwrap_or_else(|| (0..self.objects.len()).filter(is_watched).collect());
        let lives =
            first_failure(self.api.all(watched.iter().map(|index| self.read(&self.objects[*index])).collect()).await)?;
        let (mut unready, mut first) = (Vec::new(), None);
        for (index, live) in watched.into_iter().zip(lives) {
            let object = &self.objects[index];
            let expired = object.json["spec"]["ttlSecondsAfterFinished"].is_number();
            match live.as_ref().map(|live| assess(&object.key, live)) {
                Some(Health::Failed(why)) => return Ok(Health::Failed(format!("{}: {why}", object.key))),
                Some(Health::Pending(why)) => {
                    first.get_or_insert(format!("{}: {why}", object.key));
                    unready.push(index);
                }
                None if !expired => return Ok(Health::Failed(format!("{} was deleted", object.key))),
                _ => {}
            }
            if let Some(owned) = self.owned.get(&index).filter(|_| live.as_ref().is_some_and(has_finished)) {
                self.remember(index, Owned { finished: true, ..owned.clone() });
            }
        }
        let others = unready.len().saturating_sub(1);
        self.unready = Some(unready);
        Ok(match first {
            None => Health::Ready,
            Some(first) if others == 0 => Health::Pending(first),
            Some(first) => Health::Pending(format!("{first} (and {})", count(others, "more object"))),
        })
    }

    async fn read(&self, object: &Object) -> Result<Option<Json>, Stop> {
        let Some(endpoint) = &object.endpoint else { return Ok(None) };
        self.api.get(&endpoint.path(&object.key), &object.key.to_string()).await
    }
}

fn has_status(object: &Object) -> bool {
    match object.key.class() {
        ("", "Pod" | "PersistentVolumeClaim" | "ReplicationController") => true,
        ("", "Service") => object.json["spec"]["type"] == "LoadBalancer",
        NAMESPACE | ("batch", "CronJob") => false,
        ("" | "rbac.authorization.k8s.io" | "networking.k8s.io" | "autoscaling" | "policy" | "storage.k8s.io", _) => {
            false
        }
        _ => true,
    }
}

pub fn has_finished(live: &Json) -> bool {
    live["kind"] == "Job" && live["apiVersion"] == "batch/v1" && condition(live, "Complete", "True").is_some()
}

/// The condition's own explanation, if it has this status.
fn condition(live: &Json, name: &str, status: &str) -> Option<String> {
    let found =
        live["status"]["conditions"].as_array()?.iter().find(|one| one["type"] == name && one["status"] == status)?;
    Some(
        found["message"]
            .as_str()
            .or(found["reason"].as_str())
            .map_or_else(|| format!("{name} is {status}"), str::to_owned),
    )
}

fn assess(key: &Key, live: &Json) -> Health {
    let (spec, status) = (&live["spec"], &live["status"]);
    let number = |field: &str| status[field].as_i64().unwrap_or(0);
    let short = |field: &str, wanted: i64, state: &str| {
        (number(field) < wanted).then(|| format!("{} of {wanted} replicas are {state}", number(field)))
    };
    let unless = |holds: bool, why: &str| (!holds).then(|| why.to_owned());
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let is_workload = key.group == "apps" && key.kind != "ControllerRevision";
    if (is_workload || status["observedGeneration"].is_number())
        && number("observedGeneration") < live["metadata"]["generation"].as_i64().unwrap_or(0)
    {
        return Health::Pending("its controller has not seen this version yet".into());
    }
    let failure = match key.class() {
        ("apps", "Deployment") => condition(live, "Progressing", "False"),
        ("batch", "Job") => condition(live, "Failed", "True"),
        ("", "Pod") => unless(status["phase"] != "Failed", "the pod failed"),
        CRD => condition(live, "NamesAccepted", "False"),
        _ => condition(live, "Stalled", "True"),
    };
    let pending = match key.class() {
        ("apps", "Deployment") if spec["paused"] == true => None,
        ("apps", "Deployment") => short("updatedReplicas", replicas, "updated")
            .or_else(|| unless(number("replicas") <= number("updatedReplicas"), "old replicas are still running"))
            .or_else(|| short("availableReplicas", replicas, "available")),
        ("apps", "StatefulSet") => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let to_update = if spec["updateStrategy"]["type"] == "OnDelete" { 0 } else { replicas - held_back };
            short("readyReplicas", replicas, "ready").or_else(|| short("updatedReplicas", to_update, "updated"))
        }
        ("apps", "DaemonSet") => {
            let nodes = number("desiredNumberScheduled");
            let to_update = if spec["updateStrategy"]["type"] == "OnDelete" { 0 } else { nodes };
            short("updatedNumberScheduled", to_update, "updated")
                .or_else(|| short("numberAvailable", nodes, "available"))
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => short("availableReplicas", replicas, "available"),
        ("batch", "Job") => unless(has_finished(live) || spec["suspend"] == true, "it has not finished"),
        ("", "Pod") => {
            unless(status["phase"] == "Succeeded" || condition(live, "Ready", "True").is_some(), "it is not ready")
        }
        ("", "PersistentVolumeClaim") => unless(status["phase"] == "Bound", "it is not bound"),
        ("", "Service") => unless(status["loadBalancer"]["ingress"][0].is_object(), "its load balancer has no address"),
        CRD => unless(condition(live, "Established", "True").is_some(), "it is not established"),
        _ => condition(live, "Reconciling", "True")
            .or_else(|| condition(live, "Ready", "False"))
            .or_else(|| condition(live, "Ready", "Unknown")),
    };
    failure.map(Health::Failed).or(pending.map(Health::Pending)).unwrap_or(Health::Ready)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(class: &str, spec: Json, status: Json) -> String {
        let live = json!({"apiVersion": "batch/v1", "kind": class.split('/').nth(1), "metadata": {"generation": 2}, "spec": spec, "status": status});
        match assess(&Key::parse(&format!("{class}/ns/x")).unwrap(), &live) {
            Health::Ready => "ready".into(),
            Health::Pending(why) => why,
            Health::Failed(why) => format!("failed: {why}"),
        }
    }

    #[test]
    fn a_rollout_is_ready_only_when_the_new_replicas_are_all_that_run() {
        let deployment = |seen: u8, all: u8, updated: u8, available: u8| {
            let status = json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
            verdict("apps/Deployment", json!({"replicas": 2}), status)
        };
        assert_eq!(deployment(1, 2, 2, 2), "its controller has not seen this version yet");
        assert_eq!(deployment(2, 3, 1, 2), "1 of 2 replicas are updated");
        assert_eq!(deployment(2, 3, 2, 2), "old replicas are still running");
        assert_eq!(deployment(2, 2, 2, 1), "1 of 2 replicas are available");
        assert_eq!(deployment(2, 2, 2, 2), "ready");
    }

    #[test]
    fn conditions_decide_for_jobs_and_custom_resources() {
        let with =
            |name: &str, status: &str| json!({"conditions": [{"type": name, "status": status, "message": "why"}]});
        assert_eq!(verdict("batch/Job", json!({}), json!({})), "it has not finished");
        assert_eq!(verdict("batch/Job", json!({}), with("Complete", "True")), "ready");
        assert_eq!(verdict("batch/Job", json!({}), with("Failed", "True")), "failed: why");
        assert_eq!(verdict("x.io/Widget", json!({}), Json::Null), "ready");
        assert_eq!(verdict("x.io/Widget", json!({}), with("Ready", "False")), "why");
    }
}
