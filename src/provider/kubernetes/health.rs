//! Whether objects are ready, by the conventions that kstatus describes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Cluster;
use super::apply::first_failure;
use super::object::{CRD, Key, NAMESPACE, Object};
use crate::base::Json;
use crate::base::json::{items, text};
use crate::base::text::count;
use crate::plan::{Health, Owned, Stop};
use crate::provider::Session;

const DEPLOYMENT_CONFIG: (&str, &str) = ("apps.openshift.io", "DeploymentConfig");

impl Cluster {
    /// An object that was ready when it was last seen, and has not been touched since, costs no request.
    pub(super) async fn look_at_health(&mut self, mut indexes: Vec<usize>) -> Result<Health, Stop> {
        let waits_for_balancers = self.options.wait_for_load_balancers != Some(false);
        indexes.retain(|index| {
            let object = &self.objects[*index];
            has_status(object)
                && (waits_for_balancers || object.key.class() != ("", "Service"))
                && self.owned.get(index).is_some_and(|owned| !owned.finished && !owned.ready)
        });
        let lives =
            first_failure(self.api.all(indexes.iter().map(|index| self.read(&self.objects[*index])).collect()).await)?;
        let (mut failed, mut pending) = (Vec::new(), Vec::new());
        for (index, live) in indexes.into_iter().zip(lives) {
            let (object, known) = (&self.objects[index], &self.owned[&index]);
            match live.as_ref().map(|live| (assess(&object.key, live), live)) {
                Some((Health::Failed(why), _)) => {
                    failed.push((index, format!("{}: {why}", object.key)));
                    if expires(object) {
                        self.remember(index, Owned { failure: Some(why), ..known.clone() });
                    }
                }
                Some((Health::Pending(why), _)) => pending.push((index, format!("{}: {why}", object.key))),
                Some((Health::Ready, live)) => {
                    // If more than its status has moved, the next plan must still look at it.
                    let now = self.marks(live, object, known.adopted);
                    let is_same = (&now.uid, now.seen) == (&known.uid, known.seen);
                    let later =
                        Owned { ready: true, finished: now.finished, address: now.address.clone(), ..known.clone() };
                    match self.work.steps.contains_key(&index) && !self.work.applied.contains(&index) {
                        // It has drifted and is left so. Saved marks would say that it is as Git asks.
                        true => drop(self.owned.insert(index, later)),
                        false => self.remember(index, if is_same { now } else { later }),
                    }
                }
                None if expires(object) => failed.extend(known.failure.as_ref().map(|why| {
                    (index, format!("{}: {why}; it has since expired, and runs again when it is changed", object.key))
                })),
                None => failed.push((index, format!("{} was deleted", object.key))),
            }
        }
        self.unready = failed.iter().chain(&pending).map(|(index, _)| *index).collect();
        Ok(match (failed.first(), &pending[..]) {
            (Some((_, why)), _) => Health::Failed(why.clone()),
            (None, []) => Health::Ready,
            (None, [(_, why)]) => Health::Pending(why.clone()),
            (None, [(_, why), others @ ..]) => {
                Health::Pending(format!("{why} (and {})", count(others.len(), "more object")))
            }
        })
    }

    /// Between the orders of one apply.
    pub(super) async fn await_ready(&mut self, indexes: Vec<usize>) -> Result<(), Stop> {
        let (started, mut pause, patience) = (Instant::now(), Duration::from_millis(100), self.patience());
        while let Some(why) = self.look_at_health(indexes.clone()).await?.pending(started.elapsed(), patience)? {
            if pause == Duration::from_millis(100) {
                self.cx.note(&format!("waiting for {why}"));
            }
            self.cx.superseded.run_until_cancelled(sleep(pause)).await.ok_or(Stop::Superseded)?;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        Ok(())
    }
}

pub fn expires(object: &Object) -> bool {
    object.key.class() == ("batch", "Job") && object.json["spec"]["ttlSecondsAfterFinished"].is_number()
}

fn has_status(object: &Object) -> bool {
    match object.key.class() {
        ("", "Pod" | "PersistentVolumeClaim" | "ReplicationController") => true,
        ("", "Service") => object.json["spec"]["type"] == "LoadBalancer",
        NAMESPACE | ("batch", "CronJob") => false,
        (group, kind)
            if group.ends_with(".openshift.io")
                && matches!(kind, "Project" | "Template" | "BuildConfig" | "RoleBinding") =>
        {
            false
        }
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

pub fn assess(key: &Key, live: &Json) -> Health {
    let (spec, status) = (&live["spec"], &live["status"]);
    let number = |field: &str| status[field].as_i64().unwrap_or(0);
    let short = |field: &str, wanted: i64, state: &str| {
        (number(field) < wanted).then(|| format!("{} of {wanted} replicas are {state}", number(field)))
    };
    let unless = |holds: bool, why: &str| (!holds).then(|| why.to_owned());
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let is_workload = (key.group == "apps" && key.kind != "ControllerRevision") || key.class() == DEPLOYMENT_CONFIG;
    if live["metadata"]["deletionTimestamp"].is_string() {
        return Health::Pending("it is being deleted".into());
    }
    // Some kinds, such as cert-manager's, say it in each condition alone.
    let ready = || items(&status["conditions"]).iter().find(|one| one["type"] == "Ready");
    let observed = status["observedGeneration"].as_i64().or(is_workload.then_some(0));
    let observed = observed.or_else(|| ready()?["observedGeneration"].as_i64().filter(|seen| *seen > 0));
    if observed.is_some_and(|seen| Some(seen) < live["metadata"]["generation"].as_i64()) {
        return Health::Pending("its controller has not seen this version yet".into());
    }
    let failure = match key.class() {
        // After any other reason, such as a quota, its controller tries again.
        ("apps", "Deployment") => condition(live, "Progressing", "False")
            .filter(|_| items(&status["conditions"]).iter().any(|one| one["reason"] == "ProgressDeadlineExceeded")),
        ("batch", "Job") => condition(live, "Failed", "True"),
        ("", "Pod") => unless(status["phase"] != "Failed", "the pod failed").or_else(|| {
            let is_crashing = |one: &&Json| one["state"]["waiting"]["reason"] == "CrashLoopBackOff";
            let crashing = items(&status["containerStatuses"])
                .iter()
                .find(is_crashing)
                .filter(|_| spec["restartPolicy"] == "Always")?;
            Some(format!("the container {} keeps crashing", text(&crashing["name"])))
        }),
        ("", "PersistentVolumeClaim") => unless(status["phase"] != "Lost", "its volume is lost"),
        DEPLOYMENT_CONFIG => condition(live, "Progressing", "False"),
        ("route.openshift.io", "Route") => {
            let refusal = |router: &Json| condition(&serde_json::json!({"status": router}), "Admitted", "False");
            items(&status["ingress"]).iter().map(refusal).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop())
        }
        CRD => condition(live, "NamesAccepted", "False"),
        _ => condition(live, "Stalled", "True"),
    };
    let pending = match key.class() {
        ("apps", "Deployment") | DEPLOYMENT_CONFIG if spec["paused"] == true => None,
        DEPLOYMENT_CONFIG if number("latestVersion") == 0 => {
            // With no trigger, nothing happens until somebody starts a rollout.
            let has_triggers = !spec["triggers"].as_array().is_some_and(Vec::is_empty);
            unless(!has_triggers, "its first rollout has not begun; it may be waiting for an image")
        }
        DEPLOYMENT_CONFIG => {
            let is_done =
                items(&status["conditions"]).iter().any(|one| one["reason"] == "NewReplicationControllerAvailable");
            let running = if spec["test"] == true { 0 } else { replicas };
            unless(is_done, "its rollout has not finished").or_else(|| short("availableReplicas", running, "available"))
        }
        ("apiregistration.k8s.io", "APIService") => {
            unless(condition(live, "Available", "True").is_some(), "it is not available")
        }
        ("apps", "Deployment") => condition(live, "Progressing", "False")
            .or_else(|| short("updatedReplicas", replicas, "updated"))
            .or_else(|| unless(number("replicas") <= number("updatedReplicas"), "old replicas are still running"))
            .or_else(|| short("availableReplicas", replicas, "available")),
        ("apps", "StatefulSet") => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let to_update = if spec["updateStrategy"]["type"] == "OnDelete" { 0 } else { replicas - held_back };
            short("readyReplicas", replicas, "ready")
                .or_else(|| short("updatedReplicas", to_update, "updated"))
                .or_else(|| unless(number("replicas") <= replicas, "old replicas are still running"))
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
        ("", "Service") => unless(
            spec["type"] != "LoadBalancer" || status["loadBalancer"]["ingress"][0].is_object(),
            "its load balancer has no address",
        ),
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
    fn a_rollout_fails_only_at_its_deadline() {
        let stopped = |reason: &str| {
            let conditions = json!([{"type": "Progressing", "status": "False", "reason": reason}]);
            verdict("apps/Deployment", json!({}), json!({"observedGeneration": 2, "conditions": conditions}))
        };
        assert_eq!(stopped("ReplicaSetCreateError"), "ReplicaSetCreateError");
        assert_eq!(stopped("ProgressDeadlineExceeded"), "failed: ProgressDeadlineExceeded");
    }

    #[test]
    fn a_condition_about_an_earlier_generation_does_not_count() {
        let ready_at = |seen: u8| {
            let conditions = json!([{"type": "Ready", "status": "True", "observedGeneration": seen}]);
            verdict("x.io/Widget", json!({}), json!({"conditions": conditions}))
        };
        assert_eq!([1, 2].map(ready_at), ["its controller has not seen this version yet", "ready"]);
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
