//! Carries out `trueup rollback`, which applies the inputs of an earlier healthy run. It needs nothing from Git.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::Mutex;

use futures::FutureExt;
use serde_json::json;
use tracing::Instrument;

use super::writer::Writer;
use super::{checkpoints, converge, deploy, removal};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result, locked};
use crate::model::record::{Checkpoint, CheckpointResource, EnvRecord, Rollback, State};
use crate::model::resolve::Node;
use crate::rules::{promotion, rollback, status};
use crate::sync::graph_order::in_graph_order;
use crate::sync::job::Outcome;
use crate::sync::plan::secrets;
use crate::sync::progress::{self, DAEMON, row};

/// Drops a rollback, a `forget` or a pass through the promotion gates that was requested for an earlier commit.
/// Otherwise the request would take effect again if that commit came back.
pub fn drop_outdated_controls(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let all_controls = writer.store.controls();
    let Some(fingerprint) = run.want.wanted.fingerprint() else {
        return Ok(());
    };
    let Some(controls) = all_controls.envs.get(run.id) else {
        return Ok(());
    };
    if run.latest_generation().fingerprint(run.id) != Some(fingerprint) {
        return Ok(());
    }
    let is_outdated = |rollback: &Rollback| rollback.declared_fingerprint != Some(fingerprint);
    if controls.rollback.as_ref().is_some_and(is_outdated) {
        let commit = run.generation.commit(&run.want.stage).map(|commit| commit.short());
        writer.audit(DAEMON, "rollback ended", json!({"commit": commit}))?;
    }
    let has_reached = {
        let record = run.record();
        record.reached == Some(fingerprint) && !record.has_module_changes()
    };
    writer.store.update_controls(|all_controls| {
        let newest = all_controls.env_mut(run.id);
        // A request that was made just now may be for a newer commit than this run's.
        if newest == controls {
            newest.rollback.take_if(|rollback| is_outdated(rollback));
            newest
                .forget
                .take_if(|forget| forget.declared_fingerprint != fingerprint);
            newest.gate_bypass.take_if(|pass| *pass != fingerprint || has_reached);
        }
    })
}

pub async fn roll_back(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let controls = writer.store.controls();
    let Some(request) = controls.rollback(run.id, run.want) else {
        return Ok(());
    };
    let has_begun = run.record().rollback_requested_at == Some(request.attribution.at);
    let is_done = has_begun && run.record().state == State::Suspended;
    if is_done && controls.suspension(run.id, run.want).is_some() {
        // Applying the inputs again would repair drift, which a suspension forbids.
        return Ok(());
    }
    run.summary().outcome = Outcome::converging();
    if !has_begun {
        begin(writer, request)?;
    }

    let (history, record) = checkpoints::with_current_secrets(writer.store, run.tools(), &run.record())?;
    let Some(checkpoint) = history
        .into_iter()
        .find(|checkpoint| checkpoint.id == request.checkpoint)
    else {
        let error = Diagnostic::error(
            Code::UnknownRun,
            format!("the inputs of run {} are no longer kept", request.run),
        );
        return Err(error.help("roll back to another, or `trueup resume`"));
    };
    checkpoints::check_grants(run.tools(), &checkpoint, &record)?;
    let steps = rollback::plan(&checkpoint, &record, &request.resources, crate::provider::capabilities);
    offer_back_received_items(writer, &checkpoint, &record)?;
    if deploy_kept_inputs(writer, &steps.to_apply).await? {
        removal::remove_unwanted(writer, None).boxed().await?;
    }
    conclude(writer, &checkpoint, &steps.skipped)
}

fn begin(writer: &Writer<'_>, request: &Rollback) -> Result<()> {
    let run = writer.run;
    run.log(&format!(
        "rolling back to run {}, asked for by {}",
        request.run, request.attribution.by
    ));
    run.summary().actions.push("rollback".into());
    writer.store.update_releases(run.id, |releases| {
        promotion::record_rollback(releases, request.checkpoint_at, request.attribution.at);
    })?;
    writer.store.abandon_checkpoints(run.id, request.checkpoint_at)?;
    writer.update(|record| {
        progress::set_state(record, State::InProgress, "");
        record.rollback_requested_at = Some(request.attribution.at);
        record.attempted = request.declared_fingerprint;
        record.reached = None;
        record.work.forced_redeploys.clear();
        record.work.replacements.clear();
        record.work.hooks_completed_for = None;
        for deployment in record.deployments.values_mut().map(Arc::make_mut) {
            deployment.module_change = None;
        }
        clear_rows(record);
    })
}

/// Clears the failures and the waiting plans of the commit that the rollback sets aside.
fn clear_rows(record: &mut EnvRecord) {
    let deployments = &record.deployments;
    record.resources.retain_mut(|row| {
        let deployment = deployments.values().find(|deployment| deployment.name == row.name);
        if row.state != State::Success && deployment.is_some_and(|deployment| deployment.complete && deployment.healthy)
        {
            progress::reset_row(row, State::Success, "");
            row.details = None;
        }
        row.waiting_changes.clear();
        row.plans.clear();
        deployment.is_some() || row.state == State::Success
    });
}

/// Offers back the items that had moved into a resource that is newer than the checkpoint. The resource itself stays.
fn offer_back_received_items(writer: &Writer<'_>, checkpoint: &Checkpoint, record: &EnvRecord) -> Result<()> {
    for (id, deployment) in &record.deployments {
        let is_newer = checkpoint.resources.iter().all(|kept| kept.deployment != *id);
        if is_newer && deployment.retained_items != deployment.received_items {
            writer.update_deployment(id, |deployment| {
                deployment.retained_items = deployment.received_items.clone()
            })?;
        }
    }
    Ok(())
}

/// A resource that is rolled back, with the other such resources that it needs.
struct Step<'s> {
    kept: &'s CheckpointResource,
    needs: BTreeSet<String>,
}

/// Deploys the checkpoint's inputs, and returns whether every resource succeeded.
async fn deploy_kept_inputs(writer: &Writer<'_>, all: &[CheckpointResource]) -> Result<bool> {
    let run = writer.run;
    let outputs = run.record().outputs();
    run.known().outputs = outputs;
    // A rollback destroys no resource, so every deployment counts as in use.
    let deployments = run.record().deployments.keys().cloned().collect();
    run.summary().deployments_in_use = deployments;

    let names: BTreeSet<String> = all.iter().map(|kept| kept.name.clone()).collect();
    let steps: Vec<Step<'_>> = all
        .iter()
        .map(|kept| Step {
            kept,
            needs: &kept.needs & &names,
        })
        .collect();
    let results = Mutex::new(Vec::new());
    let deploy_step = async |step: &Step<'_>| {
        let result = deploy_kept(writer, step.kept).await;
        let has_succeeded = matches!(result, Ok(true));
        locked(&results).push(result);
        has_succeeded
    };
    for skipped in in_graph_order(&steps, |step| (&step.kept.name, &step.needs), &deploy_step).await {
        let mut record = run.record();
        let row = row(&mut record, &skipped.item.kept.name);
        row.state = State::Pending;
        row.message = format!("it comes after `{}`", skipped.needs);
    }

    let mut have_all_succeeded = true;
    for result in locked(&results).drain(..) {
        have_all_succeeded &= result?;
    }
    Ok(have_all_succeeded)
}

/// Deploys one resource of the checkpoint, and returns whether it succeeded. Fails only if its result cannot be saved.
async fn deploy_kept(writer: &Writer<'_>, kept: &CheckpointResource) -> Result<bool> {
    let node = Node {
        needs: kept.needs.clone(),
        version: kept.version.clone(),
        ..Node::named(&kept.name)
    };
    secrets::learn_all(&kept.inputs.secrets(), &writer.run.redactor);
    let span = tracing::error_span!("resource", resource = kept.name);
    let result = deploy::deploy_inputs(writer, None, &node, kept.inputs.clone())
        .instrument(span)
        .boxed()
        .await;
    let has_succeeded = result.is_ok();
    converge::record_result(writer, &node, result)?;
    Ok(has_succeeded)
}

/// Records the environment's state after a rollback. `left` names the resources that the rollback leaves as they are.
fn conclude(writer: &Writer<'_>, checkpoint: &Checkpoint, left: &BTreeSet<String>) -> Result<()> {
    if writer.run.summary().was_superseded {
        return writer.save();
    }
    writer.update(|record| {
        if let Some(worst) = status::worst(record.resources.iter().filter(|row| !left.contains(&row.name))) {
            progress::set_state(record, worst.state, worst.message);
            return;
        }
        if left.is_empty() {
            progress::set_state(record, State::Suspended, "");
            record.uses.clear();
        } else {
            progress::set_state(
                record,
                State::Suspended,
                format!("left as they were: {}", list(left, 5)),
            );
        }
        record.commit = checkpoint.commit.clone();
        record.reached_cause = checkpoint.cause.clone();
        record.failure = None;
        record.version = checkpoint.version.clone();
        record.uses.extend(checkpoint.uses.iter().cloned());
    })
}
