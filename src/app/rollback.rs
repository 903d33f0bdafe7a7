//! Checks, previews and records a request to roll an environment back. The environment's next run applies the rollback.

use std::collections::BTreeSet;

use serde_json::json;

use super::{RequestScope, Requester, select_by_name};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, EnvId, Json, Result};
use crate::model::record::{Checkpoint, EnvRecord, MAX_ITEMS_AUDITED, Rollback, State};
use crate::model::resolve::{Generation, Wanted, WantedEnv};
use crate::provider::capabilities;
use crate::rules::rollback;
use crate::sync;
use crate::view::{CheckpointView, Report};

/// The checkpoint that a rollback returns to, and the environment's record. Both have the secrets' present values.
struct Choice {
    checkpoint: Checkpoint,
    record: EnvRecord,
}

impl RequestScope<'_> {
    /// Records a rollback to the run `to_run`, or else to the last healthy inputs before the current ones. Of the
    /// stateful resources, only those in `resources` go back. If any copy cannot go back, nothing is recorded.
    pub(super) async fn roll_back(
        &self,
        env_name: &str,
        to_run: Option<&str>,
        resources: &BTreeSet<String>,
        requester: &Requester,
    ) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = self.copies_to_roll_back(&generation, env_name, to_run)?;
        let mut choices = Vec::new();
        for id in &envs {
            choices.push((id, self.choose_checkpoint(id, &generation.envs[id], to_run, resources)?));
        }
        for (id, Choice { checkpoint, record }) in choices {
            let rollback = Rollback {
                attribution: requester.attribution(self.store().now()),
                checkpoint: checkpoint.id,
                run: to_run.unwrap_or(&checkpoint.run).to_owned(),
                commit: checkpoint.commit.clone(),
                checkpoint_at: checkpoint.at,
                resources: resources.clone(),
                declared_fingerprint: generation.fingerprint(id).or(record.attempted),
            };
            self.audit(requester, "rollback", id, self.audit_details(&rollback, &checkpoint))?;
            tracing::warn!(env = %id, "{} asked for a rollback to run {}", requester.by, rollback.run);
            self.store()
                .update_controls(|controls| controls.env_mut(id).rollback = Some(rollback))?;
        }
        Ok(self.report_and_interrupt(&generation, envs))
    }

    /// Shows what `roll_back` would change, and records nothing. Each environment lists the checkpoint that it would
    /// return to.
    pub(super) async fn preview_rollback(
        &self,
        env_name: &str,
        to_run: Option<&str>,
        resources: &BTreeSet<String>,
    ) -> Result<Report> {
        let generation = self.generation().await?;
        // Who owns an item is decided among all projects.
        let whole_generation = self.app.load_generation().await?;
        let mut report = Report::default();
        for id in &self.copies_to_roll_back(&generation, env_name, to_run)? {
            let Choice { checkpoint, record } = self.choose_checkpoint(id, &generation.envs[id], to_run, resources)?;
            let steps = rollback::plan(&checkpoint, &record, resources, capabilities);
            let preview = sync::preview_rollback(self.services.read_only(), &whole_generation, id, &checkpoint, &steps);
            if let Some(mut view) = Box::pin(preview).await {
                view.checkpoints = vec![CheckpointView::of(&checkpoint)];
                report.environments.push(view);
            }
        }
        Ok(report)
    }

    fn audit_details(&self, rollback: &Rollback, checkpoint: &Checkpoint) -> Json {
        let cause = CheckpointView::of(checkpoint)
            .cause
            .filter(|cause| !cause.is_guess)
            .map(|cause| cause.commit);
        let summary = cause
            .as_ref()
            .and_then(|commit| self.services.causes.as_ref()?.summary(commit));
        json!({
            "to": rollback.run,
            "commit": cause.as_ref().or(rollback.commit.as_ref()).map(|commit| commit.short()),
            "subject": summary.map(|summary| summary.subject),
            "version": checkpoint.version,
            "images": list(&checkpoint.images, MAX_ITEMS_AUDITED),
            "resources": if rollback.resources.is_empty() { None } else { Some(&rollback.resources) },
        })
    }

    /// Returns the copies of an Environment that a rollback is for.
    fn copies_to_roll_back(
        &self,
        generation: &Generation,
        env_name: &str,
        to_run: Option<&str>,
    ) -> Result<BTreeSet<EnvId>> {
        let mut envs = select_by_name(generation, env_name)?;
        if let Some(run_id) = to_run
            && envs.len() > 1
        {
            let message = format!("run {run_id} belongs to only one copy of `{env_name}`");
            return Err(
                Diagnostic::error(Code::AmbiguousName, message).help(format!("write one of: {}", list(&envs, 5)))
            );
        }
        self.require_admin_under_global_suspension(generation, &envs)?;
        // A rollout stops at the first failure, so some copies may never have got the release that is being undone.
        // Those copies must stay as they are.
        if envs.iter().any(|id| self.has_started_release(generation, id)) {
            envs.retain(|id| self.has_started_release(generation, id));
        }
        Ok(envs)
    }

    /// Whether the environment has begun to apply what Git currently declares for it.
    fn has_started_release(&self, generation: &Generation, id: &EnvId) -> bool {
        let Some(record) = self.store().env(id) else {
            return false;
        };
        let has_attempted_release = generation
            .fingerprint(id)
            .is_none_or(|desired| record.attempted == Some(desired));
        let runs_older_release = record.reached.is_some() && record.reached != record.attempted;
        let waits_for_its_turn = record.state == State::Waiting && runs_older_release;
        has_attempted_release && !waits_for_its_turn && !record.deployments.is_empty()
    }

    /// Chooses the checkpoint for one environment, and checks that going back to it is possible and allowed.
    fn choose_checkpoint(
        &self,
        id: &EnvId,
        desired: &WantedEnv,
        to_run: Option<&str>,
        resources: &BTreeSet<String>,
    ) -> Result<Choice> {
        let is_removed = matches!(desired.wanted, Wanted::Removed(_));
        let stored_record = match self.store().env(id) {
            Some(record) if record.work.destroyed_by_action.is_none() && !is_removed => record,
            _ => {
                let message = format!("`{id}` is not deployed, or is being removed");
                return Err(Diagnostic::error(Code::NothingToRollBack, message).help("declare or deploy it again"));
            }
        };
        let (checkpoints, record) =
            sync::checkpoints::with_current_secrets(&self.services.store, &self.services.tools, &stored_record)?;
        let checkpoint = match to_run {
            Some(run_id) => self.checkpoint_of_run(id, run_id, &checkpoints)?,
            None => previous_checkpoint(id, &checkpoints, &record)?,
        };
        sync::checkpoints::check_grants(&self.services.tools, checkpoint, &record)?;
        rollback::check(checkpoint, &record, resources, capabilities)?;
        Ok(Choice {
            checkpoint: checkpoint.clone(),
            record,
        })
    }

    /// Returns the checkpoint with the inputs that a run ended on. Runs with the same inputs share a checkpoint, which
    /// names only one of them, so the run's own record is consulted too.
    fn checkpoint_of_run<'c>(&self, id: &EnvId, run_id: &str, checkpoints: &'c [Checkpoint]) -> Result<&'c Checkpoint> {
        let run = self.store().runs(id)?.into_iter().find(|run| run.id == run_id);
        let checkpoint_id = run.and_then(|run| run.checkpoint);
        checkpoints
            .iter()
            .find(|checkpoint| checkpoint.run == run_id || Some(checkpoint.id) == checkpoint_id)
            .ok_or_else(|| {
                let message = format!("no healthy inputs of `{id}` are kept for a run `{run_id}`");
                let available_runs = list(checkpoints.iter().map(|checkpoint| &checkpoint.run), 10);
                Diagnostic::error(Code::UnknownRun, message)
                    .help(format!("the runs that it can go back to are: {available_runs}"))
            })
    }
}

fn previous_checkpoint<'c>(id: &EnvId, checkpoints: &'c [Checkpoint], record: &EnvRecord) -> Result<&'c Checkpoint> {
    rollback::default_checkpoint(checkpoints, record).ok_or_else(|| {
        let message = format!("`{id}` has had no healthy inputs before these");
        Diagnostic::error(Code::NothingToRollBack, message).help("`trueup suspend` stops it where it is")
    })
}
