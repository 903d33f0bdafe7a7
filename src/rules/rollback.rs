//! Decides which checkpoint a rollback returns to, which resources it includes, and whether it is safe.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::text::{list, suggest};
use crate::base::{Code, Diagnostic, Result, Value};
use crate::model::record::{Checkpoint, CheckpointResource, Deployment, EnvRecord, State};
use crate::model::source::CapabilitiesOf;

/// An output that is shorter than this is not searched for in other resources' inputs, because it could match by chance.
const MIN_SEARCHED_OUTPUT_LEN: usize = 4;
const MAX_RESOURCES_NAMED: usize = 5;

/// What a rollback does with each resource.
pub struct RollbackPlan {
    /// The resources to roll back, with the checkpoint's inputs. Their `name` and `needs` use the current names.
    pub to_apply: Vec<CheckpointResource>,
    /// The resources that differ from the checkpoint, but are not rolled back.
    pub skipped: BTreeSet<String>,
    stale_output: Option<StaleOutput>,
}

/// Says that a rolled-back resource would read an output value which a skipped resource no longer has.
struct StaleOutput {
    consumer: String,
    producer: String,
}

/// Replaces the config file's secrets in the checkpoints by their current values. A rotated secret may have been revoked,
/// so a rollback must not bring it back.
///
/// The same replacement is made in `record`, so that a rotation alone does not make a checkpoint differ from it.
pub fn refresh_secrets(
    history: &mut [Checkpoint],
    record: &mut EnvRecord,
    current_secret: &dyn Fn(&str) -> Option<Value>,
) {
    for checkpoint in history {
        for (name, old_value) in &checkpoint.secrets {
            let Some(new_value) = current_secret(name) else {
                continue;
            };
            let old_text = old_value.expose_text();
            let new_text = new_value.expose_text();
            if old_text == new_text {
                continue;
            }
            for resource in &mut checkpoint.resources {
                resource.inputs.replace_secret(&old_text, &new_text);
            }
            for deployment in record.deployments.values_mut().map(Arc::make_mut) {
                deployment.inputs.replace_secret(&old_text, &new_text);
            }
        }
    }
}

/// Returns the checkpoint for a rollback that names no run: the last healthy inputs before the current ones. `history`
/// is ordered newest first.
pub fn default_checkpoint<'c>(history: &'c [Checkpoint], record: &EnvRecord) -> Option<&'c Checkpoint> {
    history.iter().find(|checkpoint| {
        !checkpoint.is_abandoned && (differs_from_record(checkpoint, record) || has_later_attempt(checkpoint, record))
    })
}

/// Returns whether the environment runs exactly a checkpoint's inputs.
pub fn is_running(checkpoint: &Checkpoint, record: &EnvRecord) -> bool {
    !differs_from_record(checkpoint, record)
}

fn differs_from_record(checkpoint: &Checkpoint, record: &EnvRecord) -> bool {
    checkpoint.resources.len() != record.deployments.len()
        || checkpoint
            .resources
            .iter()
            .any(|resource| !is_already_applied(resource, record))
}

/// Returns whether a later blueprint has failed or is in progress. That attempt may not have changed any deployment yet,
/// but it is still what the user wants to roll back from.
fn has_later_attempt(checkpoint: &Checkpoint, record: &EnvRecord) -> bool {
    matches!(record.state, State::Failed | State::InProgress)
        && record.rollback_requested_at.is_none()
        && checkpoint.fingerprint != record.attempted
}

fn is_already_applied(resource: &CheckpointResource, record: &EnvRecord) -> bool {
    current_deployment(resource, record)
        .is_some_and(|deployment| deployment.inputs.digest() == resource.inputs.digest())
}

/// Finds the deployment of a checkpoint's resource by its id, which survives a rename. A resource that has been destroyed
/// and deployed again has a new id, and is found by its name, provider and connection.
fn current_deployment<'r>(resource: &CheckpointResource, record: &'r EnvRecord) -> Option<&'r Deployment> {
    if let Some(deployment) = record.deployments.get(&resource.deployment) {
        return Some(deployment);
    }
    record.deployments.values().map(Arc::as_ref).find(|deployment| {
        deployment.name == resource.name
            && deployment.inputs.provider == resource.inputs.provider
            && deployment.inputs.connection == resource.inputs.connection
    })
}

fn current_name(resource: &CheckpointResource, record: &EnvRecord) -> String {
    match current_deployment(resource, record) {
        Some(deployment) => deployment.name.clone(),
        None => resource.name.clone(),
    }
}

/// Decides which resources a rollback to `checkpoint` includes.
///
/// A stateful resource is included only if it is in `named_resources`. A resource that is newer than the checkpoint is
/// never removed. A resource that has changed its provider or target is skipped, because it would be created twice.
pub fn plan(
    checkpoint: &Checkpoint,
    record: &EnvRecord,
    named_resources: &BTreeSet<String>,
    capabilities: CapabilitiesOf,
) -> RollbackPlan {
    let mut to_apply = Vec::new();
    let mut skipped: BTreeSet<String> = record
        .deployments
        .values()
        .map(|deployment| deployment.name.clone())
        .collect();
    for resource in &checkpoint.resources {
        let name = current_name(resource, record);
        let has_changed_provider_or_target = current_deployment(resource, record).is_none()
            && record.deployments.values().any(|deployment| deployment.name == name);
        let is_requested = !capabilities(resource.inputs.provider).is_stateful || named_resources.contains(&name);
        if is_requested && !has_changed_provider_or_target {
            skipped.remove(&name);
            let needs = checkpoint
                .resources
                .iter()
                .filter(|candidate| resource.needs.contains(&candidate.name))
                .map(|needed| current_name(needed, record))
                .collect();
            to_apply.push(CheckpointResource {
                name,
                needs,
                ..resource.clone()
            });
        } else if is_already_applied(resource, record) {
            skipped.remove(&name);
        } else {
            skipped.insert(name);
        }
    }
    let stale_output = refresh_outputs_of_skipped(checkpoint, record, &skipped, &mut to_apply);
    RollbackPlan {
        to_apply,
        skipped,
        stale_output,
    }
}

/// Handles the outputs of skipped resources that have changed since the checkpoint. A secret output is replaced by its
/// current value in the inputs that read it. Returns the first old output value that some inputs still contain.
fn refresh_outputs_of_skipped(
    checkpoint: &Checkpoint,
    record: &EnvRecord,
    skipped: &BTreeSet<String>,
    to_apply: &mut [CheckpointResource],
) -> Option<StaleOutput> {
    let mut first_stale = None;
    for resource in &checkpoint.resources {
        let Some(producer) = current_deployment(resource, record) else {
            continue;
        };
        if !skipped.contains(&producer.name) {
            continue;
        }
        for (output_name, old_value) in &resource.outputs {
            let new_value = producer.outputs.get(output_name);
            if new_value == Some(old_value) {
                continue;
            }
            let old_text = old_value.expose_text();
            for consumer in to_apply
                .iter_mut()
                .filter(|consumer| consumer.needs.contains(&producer.name))
            {
                if old_value.has_secret()
                    && let Some(new_value) = new_value
                {
                    consumer.inputs.replace_secret(&old_text, &new_value.expose_text());
                }
                if first_stale.is_none() && inputs_contain(consumer, &old_text) {
                    first_stale = Some(StaleOutput {
                        consumer: consumer.name.clone(),
                        producer: producer.name.clone(),
                    });
                }
            }
        }
    }
    first_stale
}

fn inputs_contain(resource: &CheckpointResource, text: &str) -> bool {
    text.len() >= MIN_SEARCHED_OUTPUT_LEN && resource.inputs.values().any(|value| value.expose_text().contains(text))
}

/// Refuses a rollback that would give a resource an output value which no longer exists, that names a resource which
/// cannot be rolled back, or that would skip every resource which has changed.
pub fn check(
    checkpoint: &Checkpoint,
    record: &EnvRecord,
    named_resources: &BTreeSet<String>,
    capabilities: CapabilitiesOf,
) -> Result<()> {
    let rollback = plan(checkpoint, record, named_resources, capabilities);
    let run = &checkpoint.run;
    let env = &record.id;

    if let Some(StaleOutput { consumer, producer }) = &rollback.stale_output {
        let message = format!("`{consumer}` would go back to an output that `{producer}` no longer has");
        let help = format!("take both back with `--resource {producer}`, or revert the commit");
        return Err(Diagnostic::error(Code::OutdatedOutput, message).help(help));
    }

    let is_included = |name: &str| rollback.to_apply.iter().any(|resource| resource.name == name);
    if let Some(name) = named_resources.iter().find(|name| !is_included(name)) {
        let message = format!("run {run} of `{env}` has no resource `{name}` to go back to");
        let alternatives = checkpoint
            .resources
            .iter()
            .map(|resource| resource.name.as_str())
            .filter(|alternative| alternative != name);
        let help = suggest(name, alternatives, "leave it out");
        return Err(Diagnostic::error(Code::UnknownReference, message).help(help));
    }

    if let Some(first_skipped) = rollback.skipped.first()
        && rollback
            .to_apply
            .iter()
            .all(|resource| is_already_applied(resource, record))
    {
        let skipped = list(&rollback.skipped, MAX_RESOURCES_NAMED);
        let message = format!("since run {run}, `{env}` has changed only in {skipped}");
        let help = format!(
            "a stateful resource goes back only by name, as with `--resource {first_skipped}`; \
             for one that is new or has moved, revert the commit"
        );
        return Err(Diagnostic::error(Code::NothingToRollBack, message).help(help));
    }
    Ok(())
}
