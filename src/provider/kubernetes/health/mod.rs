//! Checks whether a resource's objects are ready, and waits for them. `status` reads the health of one object.

mod status;

use std::time::Duration;

use status::REPLICATION_CONTROLLER;
pub use status::{assess, is_completed_job};
use tokio::time::Instant;

use super::apply::first_failure;
use super::backoff::Backoff;
use super::object::{JOB, NAMESPACE, Object, POD, SERVICE, VOLUME_CLAIM};
use super::session::ClusterSession;
use crate::base::Json;
use crate::base::text::count;
use crate::model::plan::{Health, ItemState, Stop};
use crate::provider::Session;

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// An object that is not ready.
struct Unready {
    index: usize,
    /// The reason, which names the object.
    message: String,
}

impl ClusterSession {
    /// Returns the combined health of the objects at `indexes`. An object that was ready when it was last seen, and has
    /// not been touched since, costs no request.
    pub async fn check_health(&mut self, mut indexes: Vec<usize>) -> Result<Health, Stop> {
        indexes.retain(|index| self.needs_health_check(*index));
        let requests: Vec<_> = indexes
            .iter()
            .map(|index| self.read_live(&self.objects[*index]))
            .collect();
        let live_objects = first_failure(self.api.concurrently(requests).await)?;

        let mut failed = Vec::new();
        let mut pending = Vec::new();
        for (index, live) in indexes.into_iter().zip(live_objects) {
            let health = match live {
                Some(live) => self.check_live_object(index, &live),
                None => self.health_of_missing_object(index),
            };
            match health {
                Health::Ready => {}
                Health::Pending(message) => pending.push(Unready { index, message }),
                Health::Failed(message) => failed.push(Unready { index, message }),
            }
        }
        self.unready = failed.iter().chain(&pending).map(|unready| unready.index).collect();
        Ok(combined_health(&failed, &pending))
    }

    fn needs_health_check(&self, index: usize) -> bool {
        let object = &self.objects[index];
        if object.key.group_kind() == SERVICE && self.options.wait_for_load_balancers == Some(false) {
            return false;
        }
        reports_readiness(object)
            && self
                .item_states
                .get(&index)
                .is_some_and(|state| !state.finished && !state.ready)
    }

    /// Returns the health of the object at `index`, and records what later checks need to know about it.
    fn check_live_object(&mut self, index: usize, live: &Json) -> Health {
        let object = &self.objects[index];
        match assess(&object.key, live) {
            Health::Ready => {
                self.record_ready(index, live);
                Health::Ready
            }
            Health::Pending(reason) => Health::Pending(format!("{}: {reason}", object.key)),
            Health::Failed(reason) => {
                let message = format!("{}: {reason}", object.key);
                // Kubernetes is going to delete this Job, and then only the record can tell that it failed.
                if is_expiring_job(object) {
                    let state = ItemState {
                        failure: Some(reason),
                        ..self.item_states[&index].clone()
                    };
                    self.record_state(index, state);
                }
                Health::Failed(message)
            }
        }
    }

    fn health_of_missing_object(&self, index: usize) -> Health {
        let object = &self.objects[index];
        let key = &object.key;
        if !is_expiring_job(object) {
            return Health::Failed(format!("{key} was deleted"));
        }
        match &self.item_states[&index].failure {
            Some(reason) => Health::Failed(format!(
                "{key}: {reason}; it has since expired, and runs again when it is changed"
            )),
            None => Health::Ready,
        }
    }

    /// Records that the object at `index` has become ready as `live`.
    fn record_ready(&mut self, index: usize, live: &Json) {
        let known = &self.item_states[&index];
        let current = self.state_of(live, &self.objects[index], known.adopted);
        let only_status_changed = current.uid == known.uid && current.live_digest == known.live_digest;
        let known_and_ready = ItemState {
            ready: true,
            finished: current.finished,
            address: current.address.clone(),
            ..known.clone()
        };
        let has_unapplied_step =
            self.saved_plan.steps.contains_key(&index) && !self.saved_plan.applied.contains(&index);
        if has_unapplied_step {
            // The object has drifted and is left that way. A saved state would claim that it matches Git.
            self.item_states.insert(index, known_and_ready);
        } else if only_status_changed {
            self.record_state(index, current);
        } else {
            // Somebody has edited the object. Keeping the old revision makes the next plan compare it.
            self.record_state(index, known_and_ready);
        }
    }

    /// Waits until the objects at `indexes` are ready. An apply does this between one order and the next.
    pub async fn wait_until_ready(&mut self, indexes: Vec<usize>) -> Result<(), Stop> {
        let started = Instant::now();
        let timeout = self.health_timeout();
        let mut backoff = Backoff::starting_at(FIRST_PAUSE);
        loop {
            let health = self.check_health(indexes.clone()).await?;
            let Some(reason) = health.pending_reason(started.elapsed(), timeout)? else {
                return Ok(());
            };
            if backoff.next_pause() == FIRST_PAUSE {
                self.cx.note(&format!("waiting for {reason}"));
            }
            backoff.pause(&self.cx.superseded).await?;
        }
    }
}

/// Returns the first failure, or without one, the first reason to wait with a count of the others.
fn combined_health(failed: &[Unready], pending: &[Unready]) -> Health {
    if let Some(first) = failed.first() {
        return Health::Failed(first.message.clone());
    }
    match pending {
        [] => Health::Ready,
        [only] => Health::Pending(only.message.clone()),
        [first, others @ ..] => Health::Pending(format!(
            "{} (and {})",
            first.message,
            count(others.len(), "more object")
        )),
    }
}

/// Returns whether the object is a Job that Kubernetes deletes some time after it has ended.
pub fn is_expiring_job(object: &Object) -> bool {
    object.key.group_kind() == JOB && object.json["spec"]["ttlSecondsAfterFinished"].is_number()
}

/// Returns whether the object's status may say that it is not ready. Any other object is ready once it exists.
fn reports_readiness(object: &Object) -> bool {
    match object.key.group_kind() {
        POD | VOLUME_CLAIM | REPLICATION_CONTROLLER => true,
        SERVICE => object.json["spec"]["type"] == "LoadBalancer",
        NAMESPACE | ("batch", "CronJob") => false,
        (group, "Project" | "Template" | "BuildConfig" | "RoleBinding") if group.ends_with(".openshift.io") => false,
        ("" | "rbac.authorization.k8s.io" | "networking.k8s.io" | "autoscaling" | "policy" | "storage.k8s.io", _) => {
            false
        }
        _ => true,
    }
}
