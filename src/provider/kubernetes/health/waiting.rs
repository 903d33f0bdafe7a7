//! Checks during a run whether a resource's objects are ready, and waits for them.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{assess, definitions, has_readiness, pods};
use crate::base::Json;
use crate::base::text::count;
use crate::model::plan::{ItemState, Readiness, Stop};
use crate::provider::Session;
use crate::provider::kubernetes::apply::first_failure;
use crate::provider::kubernetes::backoff::Backoff;
use crate::provider::kubernetes::object::{CRD, Endpoint, JOB, Object, SERVICE};
use crate::provider::kubernetes::session::ClusterSession;

const FIRST_PAUSE: Duration = Duration::from_millis(100);

const MAX_OBJECTS_EXPLAINED: usize = 5;

/// An object that is not ready.
struct Unready {
    index: usize,
    /// The reason, which names the object.
    message: String,
}

impl ClusterSession {
    /// Returns the combined health of the objects at `indexes`. An object that was ready when it was last seen, and has
    /// not been touched since, costs no request.
    pub async fn check_health(&mut self, mut indexes: Vec<usize>) -> Result<Readiness, Stop> {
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
                Readiness::Ready => {}
                Readiness::Pending(message) | Readiness::Unavailable(message) | Readiness::Unknown(message) => {
                    pending.push(Unready { index, message });
                }
                Readiness::Failed(message) => failed.push(Unready { index, message }),
            }
        }
        self.unready = failed.iter().chain(&pending).map(|unready| unready.index).collect();
        Ok(combined_health(&failed, &pending))
    }

    fn needs_health_check(&self, index: usize) -> bool {
        let object = &self.objects[index];
        let Some(state) = self.item_states.get(&index) else {
            return false;
        };
        // The rule may be newer than the last look at the object.
        if self.health_rules.check_for(&object.key).is_some() {
            return !state.finished;
        }
        if object.key.group_kind() == SERVICE && object.json["spec"]["type"] != "LoadBalancer" {
            return false;
        }
        has_readiness(&object.key, &self.health_rules) && !state.finished && !state.ready
    }

    /// Returns the readiness of one of the resource's objects.
    pub fn readiness_of(&self, object: &Object, live: &Json) -> Readiness {
        let endpoint = object.endpoint.as_ref();
        let promises_status = endpoint.is_some_and(|endpoint| self.kinds_with_status.contains(endpoint));
        assess(&object.key, live, &self.health_rules, promises_status)
    }

    /// Finds out which of the resource's custom kinds will report their readiness. The resource's own CRDs count
    /// rather than the cluster's, because they are about to be applied.
    pub async fn find_kinds_with_status(&mut self) -> Result<(), Stop> {
        let endpoints: BTreeSet<&Endpoint> = self
            .objects
            .iter()
            .filter(|object| object.key.group_kind() != CRD && has_readiness(&object.key, &self.health_rules))
            .filter_map(|object| object.endpoint.as_ref())
            .collect();
        for endpoint in endpoints {
            let name = definitions::name_of(endpoint);
            let mut own_crds = self.objects.iter().filter(|object| object.key.group_kind() == CRD);
            let promises_status = match own_crds.find(|crd| Some(&crd.key.name) == name.as_ref()) {
                Some(crd) => definitions::manifest_promises_status(&crd.json, endpoint),
                None => definitions::promises_status(&self.api, endpoint).await?,
            };
            if promises_status {
                self.kinds_with_status.insert(endpoint.clone());
            }
        }
        Ok(())
    }

    /// Returns what is wrong with the pods of the first of these objects that has such pods.
    pub async fn explain_unready(&self, objects: &[&Object]) -> Option<String> {
        for object in objects.iter().take(MAX_OBJECTS_EXPLAINED) {
            if let Ok(Some(live)) = self.read_live(object).await
                && let Some(problem) = pods::explain(&self.api, &live).await
            {
                return Some(format!("in a pod of {}, {problem}", object.key.name));
            }
        }
        None
    }

    /// Returns the health of the object at `index`, and records what later checks need to know about it.
    fn check_live_object(&mut self, index: usize, live: &Json) -> Readiness {
        let object = &self.objects[index];
        match self.readiness_of(object, live) {
            Readiness::Ready => {
                self.record_ready(index, live);
                Readiness::Ready
            }
            Readiness::Pending(reason) | Readiness::Unavailable(reason) | Readiness::Unknown(reason) => {
                Readiness::Pending(format!("{}: {reason}", object.key))
            }
            Readiness::Failed(reason) => {
                let message = format!("{}: {reason}", object.key);
                // Kubernetes is going to delete this Job, and then only the record can tell that it failed.
                if is_expiring_job(object) {
                    let state = ItemState {
                        failure: Some(reason),
                        ..self.item_states[&index].clone()
                    };
                    self.record_state(index, state);
                }
                Readiness::Failed(message)
            }
        }
    }

    fn health_of_missing_object(&self, index: usize) -> Readiness {
        let object = &self.objects[index];
        let key = &object.key;
        if !is_expiring_job(object) {
            return Readiness::Failed(format!("{key} was deleted"));
        }
        match &self.item_states[&index].failure {
            Some(reason) => Readiness::Failed(format!(
                "{key}: {reason}; it has since expired, and runs again when it is changed"
            )),
            None => Readiness::Ready,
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
fn combined_health(failed: &[Unready], pending: &[Unready]) -> Readiness {
    if let Some(first) = failed.first() {
        return Readiness::Failed(first.message.clone());
    }
    match pending {
        [] => Readiness::Ready,
        [only] => Readiness::Pending(only.message.clone()),
        [first, others @ ..] => Readiness::Pending(format!(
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
