//! Runs the hooks of a saved plan one at a time, and deletes them as their delete policies ask.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{ARGO_HOOK_ANNOTATION, HELM_HOOK_ANNOTATION, Phase, is_hook, runs_to_completion};
use crate::base::{Code, Diagnostic, Json, json};
use crate::infra::connect::Reply;
use crate::model::plan::{Readiness, Stop};
use crate::provider::Session;
use crate::provider::kubernetes::api::{WriteMode, is_not_found};
use crate::provider::kubernetes::backoff::Backoff;
use crate::provider::kubernetes::confinement::{is_hook_of_another, refuse_takeover};
use crate::provider::kubernetes::errors::request_failed;
use crate::provider::kubernetes::health::{HealthRules, assess};
use crate::provider::kubernetes::object::{Object, instance_of};
use crate::provider::kubernetes::remove::Deletion;
use crate::provider::kubernetes::request::{MERGE_PATCH, Request};
use crate::provider::kubernetes::session::{ClusterSession, Step};
use crate::provider::kubernetes::settings::is_protected;

/// The field that makes Kubernetes delete a Job some time after it has ended.
const TTL_FIELD: &str = "ttlSecondsAfterFinished";

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// A moment at which a hook's delete policy can ask for the hook to be deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DeleteMoment {
    BeforeCreation,
    AfterSuccess,
    AfterFailure,
}

/// The result of running a series of hooks.
struct Outcome {
    result: Result<(), Stop>,
    /// The description of the hook that failed, if one did.
    failed_hook_description: Option<String>,
}

impl ClusterSession {
    /// Runs the hooks that come before or after the objects, and records that they have run.
    pub async fn run_hooks(&mut self, phase: Phase) -> Result<(), Stop> {
        let outcome = self.run_in_sequence(phase, self.due_hooks(phase)).await;
        self.failed_hook_description = outcome.failed_hook_description;
        outcome.result?;
        self.record_finished_phase(phase);
        Ok(())
    }

    /// Returns the orders at which a `Sync` hook is due.
    pub fn sync_hook_orders(&self) -> Vec<i64> {
        self.due_hooks(Phase::During)
            .iter()
            .map(|hook| hook.settings.create_order)
            .collect()
    }

    /// Runs the `Sync` hooks that have this order.
    pub async fn run_sync_hooks(&mut self, order: i64) -> Result<(), Stop> {
        let mut hooks = self.due_hooks(Phase::During);
        hooks.retain(|hook| hook.settings.create_order == order);
        let outcome = self.run_in_sequence(Phase::During, hooks).await;
        self.failed_hook_description = outcome.failed_hook_description;
        outcome.result
    }

    fn record_finished_phase(&self, phase: Phase) {
        let plan = &self.saved_plan.hooks;
        let (Some(release_item), Some(mut record)) = (self.release_item(), plan.record) else {
            return;
        };
        if phase == Phase::After || plan.due_phases.is_empty() {
            record = record.completed();
        }
        self.cx.journal.record(&release_item, Some(record.to_state()));
    }

    /// Runs hooks until one fails. The hooks that succeeded are cleaned up only at the end, since a later hook may need
    /// them.
    async fn run_in_sequence(&self, phase: Phase, hooks: Vec<&Object>) -> Outcome {
        let event = self.saved_plan.hooks.event(phase);
        let mut outcome = Outcome {
            result: Ok(()),
            failed_hook_description: None,
        };
        let mut succeeded = Vec::new();
        for hook in hooks {
            self.cx.note(&format!("running the {event} hook {}", hook.key));
            outcome.result = self.run_hook(hook).await;
            if outcome.result.is_err() {
                outcome.failed_hook_description = self.describe_objects(&[hook]).await;
                // A failure to clean up must not hide the failure of the hook.
                let _ = self.clean_up_hook(hook, DeleteMoment::AfterFailure).await;
                break;
            }
            self.cx.journal.done(&hook.key.to_string());
            succeeded.push(hook);
        }
        for hook in succeeded {
            let cleanup_result = self.clean_up_hook(hook, DeleteMoment::AfterSuccess).await;
            if outcome.result.is_ok() {
                outcome.result = cleanup_result;
            }
        }
        outcome
    }

    async fn run_hook(&self, hook: &Object) -> Result<(), Stop> {
        self.delete_previous_run(hook).await?;
        if !runs_to_completion(hook) {
            self.apply_object(hook, &Step::Apply).await?;
            return Ok(());
        }

        // A Job with a short time to live could be deleted before its result is seen, so that field is set afterwards.
        let mut without_ttl = hook.with_manifest(hook.json.clone());
        let ttl = json::remove(&mut without_ttl.json, &["spec", TTL_FIELD]);
        let object_to_apply = if ttl.is_some() { &without_ttl } else { hook };
        self.apply_object(object_to_apply, &Step::Apply).await?;
        self.wait_for_completion(hook).await?;
        if let Some(ttl) = ttl {
            let restore_ttl = Request::patch(MERGE_PATCH, json!({"spec": {TTL_FIELD: ttl}}));
            let reply = self.api.write(hook, restore_ttl, WriteMode::Persist).await?;
            // A refusal is only a warning, because the hook has succeeded and an error would make it run again.
            if let Some(warning) = ttl_warning(&hook.key.to_string(), &reply) {
                self.cx.warn(&warning);
            }
        }
        Ok(())
    }

    /// Deletes what an earlier run of the hook has left, if that is in the way. Fails if the hook's name belongs to an
    /// object that is not this release's hook.
    async fn delete_previous_run(&self, hook: &Object) -> Result<(), Stop> {
        let Some(live) = self.read_live(hook).await? else {
            return Ok(());
        };
        if is_hook(&live) && is_hook_of_another(hook, &live) {
            return Err(refuse_takeover(&hook.key).into());
        }
        let is_from_other_instance = instance_of(&live).is_some() && instance_of(&live) != self.instance();
        let is_unrelated_object = !is_hook(&live) && !self.saved_plan.hooks.converted.contains(&hook.key);
        if is_from_other_instance || is_unrelated_object {
            let message = format!("the hook {} exists, and is not this release's hook", hook.key);
            let error = Diagnostic::error(Code::Disputed, message);
            return Err(error.help("rename the hook, or delete that object yourself").into());
        }
        // A Job or a Pod is deleted whatever its policy says, because its old result would be mistaken for this run's.
        if runs_to_completion(hook) || policy_deletes_at(hook, DeleteMoment::BeforeCreation) {
            self.delete_hook(hook, &live).await?;
        }
        Ok(())
    }

    /// Waits until a Job or a Pod has succeeded. A newer commit does not interrupt the wait, just as it does not
    /// interrupt an apply.
    async fn wait_for_completion(&self, hook: &Object) -> Result<(), Stop> {
        let deadline = Instant::now() + self.health_timeout();
        let mut backoff = Backoff::starting_at(FIRST_PAUSE);
        loop {
            let Some(live) = self.read_live(hook).await? else {
                return Err(hook_failed(hook, "it was deleted"));
            };
            match assess(&hook.key, &live, &HealthRules::default(), false) {
                Readiness::Failed(reason) => return Err(self.explain_hook_failure(hook, reason).await),
                // A Pod also counts as ready while it is still running.
                Readiness::Ready if hook.key.kind == "Job" || live["status"]["phase"] == "Succeeded" => return Ok(()),
                _ => {}
            }
            if Instant::now() >= deadline {
                let reason = format!("it did not finish in {} s", self.health_timeout().as_secs());
                return Err(self.explain_hook_failure(hook, reason).await);
            }
            backoff.pause(&self.cx.tools.shutdown).await?;
        }
    }

    async fn explain_hook_failure(&self, hook: &Object, reason: String) -> Stop {
        match self.explain_unready(&[hook]).await {
            Some(cause) => hook_failed(hook, &format!("{reason}; {cause}")),
            None => hook_failed(hook, &reason),
        }
    }

    /// Deletes a hook that has ended, if its policy asks for that and the live object is still this instance's hook.
    async fn clean_up_hook(&self, hook: &Object, moment: DeleteMoment) -> Result<(), Stop> {
        if !policy_deletes_at(hook, moment) || self.cx.tools.shutdown.is_cancelled() {
            return Ok(());
        }
        let Some(live) = self.read_live(hook).await? else {
            return Ok(());
        };
        if instance_of(&live) == self.instance() && is_hook(&live) && !is_hook_of_another(hook, &live) {
            self.delete_hook(hook, &live).await?;
        }
        Ok(())
    }

    /// Deletes the live object of a hook, unless it is marked to be kept. A kind that contains data is never deleted
    /// either, because no plan has shown that loss.
    async fn delete_hook(&self, hook: &Object, live: &Json) -> Result<(), Stop> {
        if hook.key.is_data_kind() || is_protected(live) {
            return Ok(());
        }
        match Deletion::of_declared(hook, json::text(&live["metadata"]["uid"])) {
            Some(deletion) => self.delete_and_wait(&deletion).await,
            None => Ok(()),
        }
    }
}

/// Returns whether the hook's delete policy asks for a delete at `moment`. Without a policy, a hook is deleted only
/// before it is created again.
fn policy_deletes_at(hook: &Object, moment: DeleteMoment) -> bool {
    let policy = [HELM_HOOK_ANNOTATION, ARGO_HOOK_ANNOTATION]
        .iter()
        .find_map(|prefix| hook.annotation(&format!("{prefix}-delete-policy")));
    let Some(policy) = policy else {
        return moment == DeleteMoment::BeforeCreation;
    };
    // Helm writes `hook-succeeded` where Argo CD writes `HookSucceeded`.
    let normalised_policy = policy.to_lowercase().replace('-', "");
    normalised_policy.contains(match moment {
        DeleteMoment::BeforeCreation => "beforehookcreation",
        DeleteMoment::AfterSuccess => "hooksucceeded",
        DeleteMoment::AfterFailure => "hookfailed",
    })
}

/// Returns a warning if the server has refused to set a Job's time to live. A Job that is already gone needs none.
fn ttl_warning(job: &str, reply: &Reply) -> Option<String> {
    if reply.status.is_success() || is_not_found(reply) {
        return None;
    }
    match request_failed(reply, &format!("set `{TTL_FIELD}` on the hook {job}"), None) {
        Stop::Fail(error) | Stop::Retry(error) => Some(error.message.clone()),
        _ => None,
    }
}

fn hook_failed(hook: &Object, reason: &str) -> Stop {
    let error = Diagnostic::error(Code::HookFailed, format!("the hook {} failed: {reason}", hook.key));
    error.help("commit a fix; it is also run again").into()
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn a_refused_time_to_live_is_a_warning_unless_the_job_is_gone() {
        let warning_for = |status| {
            ttl_warning(
                "migrate",
                &Reply {
                    status,
                    body: Vec::new(),
                },
            )
        };
        assert_eq!(warning_for(StatusCode::OK), None);
        assert_eq!(warning_for(StatusCode::NOT_FOUND), None);
        for status in [StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY] {
            let expected = format!("cannot set `{TTL_FIELD}` on the hook migrate: the server answered {status}");
            assert_eq!(warning_for(status), Some(expected));
        }
    }
}
