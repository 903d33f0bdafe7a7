//! Saves what is about to be done before it is done, so that a crash at any point leaves nothing orphaned or uncounted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::converge::custom_status_message;
use super::deploy::Deploy;
use super::writer::Writer;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Digest, Result, Value};
use crate::infra::store::Conflict;
use crate::model::plan::{Action, Change, Inputs, Item, ItemState, Plan, Stop};
use crate::model::record::{Deployment, DeploymentId, Owner, RunMode, State};
use crate::model::resolve::Blueprint;
use crate::provider::{self, Session};
use crate::rules::ApprovedPlan;
use crate::sync::plan::resource::Resource;
use crate::sync::plan::secrets;
use crate::sync::progress::{self, row};

/// How many secrets from before its last inputs a deployment remembers, so that they stay masked.
const FORMER_SECRETS_KEPT: usize = 64;

/// Saves the deployment, and then claims its items. Both come before the effect. After a crash in between, a claim on
/// something that does not exist is harmless, whereas something that exists with no claim would never be pruned.
///
/// If `keep_inputs` is given, the deployment is saved with those in place of the resource's new inputs.
pub fn claim(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    keep_inputs: Option<&Inputs>,
    approved: &ApprovedPlan,
) -> Result<(), Stop> {
    let Resource { owner, inputs, .. } = deploy.resource;
    let ownership = &deploy.ownership;
    let changes = &approved.plan().changes;
    writer.ensure_current()?;
    if deploy.resource.is_new_deploy && !changes.is_empty() {
        let mut record = writer.run.record();
        record.applying = record.attempted.filter(|_| writer.run.mode == RunMode::FollowGit);
    }
    // A replacement is tried once. If it fails, the module's state shows what is left to do.
    if !deploy.cx.replacements.is_empty() {
        writer.update(|record| record.work.replacements.retain(|name, _| *name != owner.resource))?;
    }
    let deployment = next_deployment(writer, deploy, keep_inputs, changes);
    save_deployment(writer, deploy.resource, deployment, !changes.is_empty())?;

    let provider = writer.run.tools().provider(inputs.provider);
    let contains =
        |container: &Item, state: &ItemState, item: &Item| provider.delete_cascades_to(container, state, item);
    if let Some(conflict) = writer
        .store
        .claim(owner, &ownership.wanted, &ownership.handed_over, &contains)?
    {
        let message = match conflict {
            Conflict::OwnerChanged(item) => format!("{} changed hands while it was being planned", item.key),
            Conflict::ContainerBeingDeleted(item, container) => {
                format!("{} would be in {}, which is being deleted", item.key, container.key)
            }
        };
        return Err(Stop::Retry(
            Diagnostic::error(Code::Disputed, message).help("it is tried again"),
        ));
    }
    release_claims(writer, owner, &ownership.left_behind)?;
    Ok(())
}

pub fn release_claims<'i>(writer: &Writer<'_>, owner: &Owner, items: impl IntoIterator<Item = &'i Item>) -> Result<()> {
    writer
        .store
        .update_claims(owner, items.into_iter().map(|item| (item.clone(), None)).collect())
}

/// Returns the deployment as it is recorded while its apply is under way.
fn next_deployment(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    keep_inputs: Option<&Inputs>,
    changes: &[Change],
) -> Deployment {
    let resource = deploy.resource;
    let id = &resource.owner.deployment;
    let inputs = keep_inputs.unwrap_or(&resource.inputs);
    let capabilities = provider::capabilities(inputs.provider);
    let mut next = Deployment {
        name: resource.node.name.clone(),
        inputs: inputs.clone(),
        complete: false,
        healthy: false,
        desired_items_digest: Digest::of(&deploy.ownership.wanted),
        needs: resource.node.needs.clone(),
        outputs: Default::default(),
        former_secrets: Vec::new(),
        rendered_secrets: deploy.rendered_secrets.clone(),
        was_healthy: false,
        fallback: None,
        rolled_back_inputs: None,
        applying: Vec::new(),
        original_name: None,
        module_change: None,
        former_names: BTreeSet::new(),
        received_items: deploy.ownership.handed_over.keys().cloned().collect(),
        retained_items: BTreeSet::new(),
        secret_names: Some(secrets::secret_item_names(writer.run, id, &deploy.ownership.wanted)),
    };
    if capabilities.is_stateful {
        next.applying = writer.run.mask(changes.to_vec());
    }
    if let Some(last) = &resource.last {
        next.outputs = last.outputs.clone();
        next.original_name = last.original_name.clone();
        next.former_names = last.former_names.clone();
        next.former_secrets = former_secrets(last);
        next.was_healthy = last.was_healthy && last.inputs.digest() == inputs.digest();
        if capabilities.applies_objects && !next.was_healthy {
            next.fallback = if last.was_healthy {
                Some(last.inputs.clone())
            } else {
                last.fallback.clone()
            };
        }
        // A rollback is applied again at each sync, and another environment may come for these items just then.
        let repeats_rollback = resource.blueprint.is_none() && !resource.is_new_deploy;
        if repeats_rollback {
            next.retained_items = last.retained_items.clone();
        }
        let inventory = writer.store.inventory(id);
        next.received_items.extend(
            last.received_items
                .iter()
                .filter(|item| inventory.contains_key(item))
                .cloned(),
        );
    }
    if keep_inputs.is_some() {
        // The new inputs are not recorded, but their secrets may reach the target.
        next.former_secrets.extend(resource.inputs.secrets());
    }
    next
}

/// Returns all the secrets of the last inputs, and the newest of those before them.
fn former_secrets(last: &Deployment) -> Vec<Value> {
    let current = last.inputs.secrets().len() + last.rendered_secrets.len();
    let mut secrets = last.secrets();
    secrets.truncate(current + FORMER_SECRETS_KEPT);
    secrets
}

fn save_deployment(
    writer: &Writer<'_>,
    resource: &Resource<'_>,
    deployment: Deployment,
    has_changes: bool,
) -> Result<()> {
    let run = writer.run;
    let Resource {
        blueprint,
        node,
        owner,
        last,
        ..
    } = resource;
    let message = blueprint.and_then(|blueprint| custom_status_message(run, blueprint, node, State::InProgress));
    let has_new_revision = last
        .as_ref()
        .is_some_and(|last| last.inputs.revision != deployment.inputs.revision);
    let needed_renderings: Vec<Digest> = deployment
        .fallback
        .iter()
        .chain([&deployment.inputs])
        .map(Inputs::digest)
        .collect();
    writer.update(|record| {
        record
            .deployments
            .insert(owner.deployment.clone(), Arc::new(deployment));
        record.work.forced_redeploys.remove(&node.name);
        if has_new_revision || record.reached != blueprint.map(Blueprint::fingerprint) {
            record.reached = None;
        }
        record.applied_safety = Some(record.safety_settings());
        if let Some(blueprint) = blueprint {
            record.depends_on.extend(blueprint.depends_on.iter().cloned());
        }
        // A retry keeps showing the earlier failure, so that commit statuses do not flap.
        if record.state == State::InProgress || (has_changes && record.state != State::Failed) {
            progress::set_state(record, State::InProgress, "");
            progress::reset_row(row(record, &node.name), State::InProgress, message.unwrap_or_default());
        }
    })?;
    writer.store.retain_renderings(&owner.deployment, &needed_renderings)?;

    let reserved = writer.store.reserved_deployment(run.id, &node.name)?;
    if reserved.is_some_and(|reserved| reserved.deployment == owner.deployment) {
        writer.store.set_reserved_deployment(run.id, &node.name, None)?;
    }
    Ok(())
}

/// Updates the claims in advance to fit the result of the changes, in case the target's answer is lost.
///
/// Otherwise the UID of a predecessor would leave the new item behind at a prune, and an adopted item would pass for
/// one that trueup made.
pub fn prepare_claims(writer: &Writer<'_>, owner: &Owner, session: &dyn Session, changes: &[Change]) -> Result<()> {
    let provider = writer
        .run
        .record()
        .deployments
        .get(&owner.deployment)
        .map(|deployment| deployment.inputs.provider);
    if changes.is_empty() || !provider.is_some_and(|provider| provider::capabilities(provider).shares_items) {
        return Ok(());
    }
    // A change that needs approval because of the old UID is left out, so that it still needs approval after a failure.
    let certain = changes.iter().filter(|change| change.duplicate_risk.is_none());
    let actions: BTreeMap<&String, Action> = certain.map(|change| (&change.id, change.action)).collect();
    let wanted = session.wants();
    let mut claims = Vec::new();
    for (item, state) in writer.store.inventory(&owner.deployment) {
        // A hook may take the place of an item that is to be pruned, and only the old UID tells the two apart.
        if wanted.binary_search(&item).is_err() {
            continue;
        }
        match actions.get(&item.key) {
            Some(Action::Create | Action::Replace) => claims.push((item, Some(ItemState { uid: None, ..state }))),
            Some(Action::Adopt) => claims.push((item, Some(ItemState { adopted: true, ..state }))),
            Some(Action::Update | Action::Delete) | None => {}
        }
    }
    writer.store.update_claims(owner, claims)
}

/// Counts the changes that an apply went on to make after the last daemon had died, and shows them to the hooks.
pub fn recover_interrupted_apply(writer: &Writer<'_>, deploy: &Deploy<'_>, plan: &Plan) {
    let resource = deploy.resource;
    let Some(last) = &resource.last else {
        return;
    };
    if last.applying.is_empty() || last.inputs.digest() != resource.inputs.digest() {
        return;
    }
    let remaining = writer.run.mask(plan.changes.clone());
    let is_made = |change: &&Change| remaining.iter().all(|other| other.id != change.id);
    let made: Vec<Change> = last.applying.iter().filter(is_made).cloned().collect();
    if made.is_empty() {
        return;
    }
    deploy.cx.note(&format!(
        "an apply that outlived the last run made {}",
        count(made.len(), "change")
    ));
    if let Some(tasks) = deploy.tasks {
        tasks.context().show_plan(plan, &[made.as_slice(), &remaining].concat());
    }
    progress::count_as_applied(writer.run, &resource.owner.resource, made);
    end_apply(writer, &resource.owner.deployment);
}

/// Notes that no apply is under way any more. The record's next save stores that.
pub fn end_apply(writer: &Writer<'_>, id: &DeploymentId) {
    if let Some(deployment) = writer.run.record().deployment_mut(id) {
        deployment.applying.clear();
    }
}
