//! Previews an environment's deploys, and then its removals.

use std::collections::BTreeSet;

use futures::FutureExt;
use tracing::Instrument;

use super::environment::{note_approval_tasks, record_halt};
use super::hooks;
use crate::base::Digest;
use crate::model::plan::{Action, Goal, Inputs, Inventory, Item, Outputs, Plan, Stop};
use crate::model::record::{Owner, RunMode, State};
use crate::model::resolve::{Binding, Blueprint, Node};
use crate::model::spec::Operation;
use crate::sync::context::Run;
use crate::sync::graph_order::in_graph_order;
use crate::sync::plan::removal::{self, PlannedRemoval, RemovalStep};
use crate::sync::plan::resource::{self, Ownership, Resource};
use crate::sync::plan::{approval, inputs, rendering, secrets};
use crate::sync::progress::{self, Halt};
use crate::sync::read_only::PlanningSession;

/// Previews every resource. `blueprint` is `None` if the environment is to be destroyed.
pub async fn preview_all(run: &Run<'_>, blueprint: Option<&Blueprint>) {
    if let Some(blueprint) = blueprint {
        let step = |node| preview_and_record(run, blueprint, node);
        for skipped in in_graph_order(&blueprint.nodes, |node| (&node.name, &node.needs), step).await {
            progress::record_skipped(run, &skipped.item.name, skipped.needs);
        }
        if !progress::all_resources(run, blueprint, |state| state != State::Failed) {
            return;
        }
    }
    preview_removals(run).await;
}

/// Previews one resource, and returns whether the resources after it are previewed. A resource that would only wait
/// does not stop them.
async fn preview_and_record(run: &Run<'_>, blueprint: &Blueprint, node: &Node) -> bool {
    let span = tracing::error_span!("resource", resource = node.name);
    let result = preview_resource(run, blueprint, node).instrument(span).boxed().await;
    progress::record_outputs(run, node, result.as_ref().ok());
    let Err(halt) = result else {
        return true;
    };
    if matches!(halt.stop, Stop::UnknownOutput) {
        hooks::note_unplanned(run, node);
    }
    let has_failed = matches!(halt.stop, Stop::Fail(_) | Stop::Retry(_));
    record_halt(run, &node.name, halt);
    !has_failed
}

/// Previews one resource, and returns the outputs that it would have, as far as they are known.
async fn preview_resource(run: &Run<'_>, blueprint: &Blueprint, node: &Node) -> Result<Outputs, Halt> {
    let inputs = match inputs::for_deploy(run, blueprint, node).await? {
        Binding::Fixed(outputs) => return Ok(outputs),
        Binding::Managed(inputs) => *inputs,
    };
    preview_inputs(run, Some(blueprint), node, inputs).await
}

/// Previews a resource with inputs from Git or, for a rollback, from a checkpoint. A rollback has no blueprint.
pub async fn preview_inputs(
    run: &Run<'_>,
    blueprint: Option<&Blueprint>,
    node: &Node,
    inputs: Inputs,
) -> Result<Outputs, Halt> {
    let resource = resource::prepare(run, blueprint, node, inputs)?;
    if resource.is_new_deploy || has_unfinished_hooks(run, &resource.owner, &resource.inputs, Operation::Deploy) {
        note_approval_tasks(run, &node.name, resource.inputs.workflow.as_ref(), Operation::Deploy);
    }
    let cx = resource.context(run);
    resource.check_immutable()?;
    let rendering = rendering::render(run, &resource.owner, &resource.inputs, resource.last.as_ref(), &cx).await?;
    rendering::report_warnings(run, &rendering.rendered, &cx);
    let mut session = resource::open(run, &resource, rendering.rendered, &cx).await?;
    let result = plan_resource(run, &resource, &mut session).await;
    session.close().await;
    result
}

fn has_unfinished_hooks(run: &Run<'_>, owner: &Owner, inputs: &Inputs, operation: Operation) -> bool {
    let record = run.record();
    let attempt = record
        .work
        .journals
        .get(&owner.deployment.0)
        .and_then(|journal| journal.attempt.as_ref());
    attempt.is_some_and(|attempt| attempt.goal == resource::hooks_goal(operation, inputs))
}

async fn plan_resource(run: &Run<'_>, resource: &Resource<'_>, session: &mut PlanningSession) -> Result<Outputs, Halt> {
    let ownership = resource::settle_ownership(run, resource, session).await?;
    let situation = resource::situation(run, resource, &ownership)?;
    session.init().await?;
    let plan = session.plan(Goal::Converge, &ownership.inventory).await?;

    rendering::report(run, session.plan_warnings(), &resource.context(run));
    note_new_items(run, resource, session);
    hooks::judge_plan(run, resource, session, &plan, &ownership.inventory)
        .boxed()
        .await?;

    let outputs = secrets::mark_secret_outputs(plan.outputs.clone(), &run.redactor);
    assume_applied(run, resource, &ownership, &plan, &outputs);
    let approved = approval::approve(run, plan, &situation, false)?;
    progress::count_as_applied(run, &resource.node.name, approved.plan().changes.clone());
    Ok(outputs)
}

/// Notes the items that the resource would be the first to claim. Charts may share their CRDs.
fn note_new_items(run: &Run<'_>, resource: &Resource<'_>, session: &PlanningSession) {
    let owned = run.store().inventory(&resource.owner.deployment);
    let shared = session.shared_items();
    for mut item in session.wants() {
        if !owned.contains_key(&item) && !shared.contains(&item) {
            let is_named_after_a_secret = run.redactor.redact_value(&item.key) != item.key;
            if is_named_after_a_secret {
                item.key = format!("the item {}", run.store().digest_key().digest(&item.key).short());
            }
            run.summary().new_items.push((item, resource.node.name.clone()));
        }
    }
}

/// Updates the run's copy of the record as an apply would, so that the steps after this one are planned as in a sync.
fn assume_applied(run: &Run<'_>, resource: &Resource<'_>, ownership: &Ownership, plan: &Plan, outputs: &Outputs) {
    let id = &resource.owner.deployment;
    // The items that this plan deletes are still in the inventory, and the prune must not list them again.
    let is_deleted = |item: &&Item| {
        plan.changes
            .iter()
            .any(|change| change.action == Action::Delete && change.id == item.key)
    };
    let not_pruned: BTreeSet<&Item> = ownership
        .inventory
        .keys()
        .filter(is_deleted)
        .chain(&ownership.wanted)
        .collect();
    run.summary()
        .wanted_items
        .insert(id.clone(), not_pruned.into_iter().cloned().collect());

    // A prune comes after the apply, so the digest of its plan covers the new inputs.
    if let Some(deployment) = run.record().deployment_mut(id) {
        deployment.inputs = resource.inputs.clone();
        deployment.desired_items_digest = Digest::of(&ownership.wanted);
    }
    run.known().outputs.insert(resource.node.name.clone(), outputs.clone());
}

pub async fn preview_removals(run: &Run<'_>) {
    let mut all = removal::find_unwanted(run);
    if run.mode != RunMode::FollowGit {
        for unwanted in &mut all {
            unwanted.spare_preexisting();
        }
        all.retain(|unwanted| !unwanted.items.is_empty());
    }
    progress::reset_undeclared_rows(run);
    if removal::is_orphaning(run) {
        for unwanted in &all {
            if let Err(halt) = removal::approve_orphaning(run, unwanted, false) {
                record_halt(run, &unwanted.owner.resource, halt);
            }
        }
        return;
    }

    let removals = removal::sort_items(run, all).await;
    let mut plans = Vec::new();
    for step in &removals.steps {
        plans.push(plan_removal(run, step, &removals.leaving).await);
    }
    let prunes = removal::count_prunes(&plans);
    for (step, planned) in removals.steps.iter().zip(plans) {
        if let Err(halt) = planned.and_then(|planned| show_removal(run, step, planned, prunes)) {
            record_halt(run, &step.unwanted.owner.resource, step.unwanted.suggest_forget(halt));
        }
    }
}

async fn plan_removal(run: &Run<'_>, step: &RemovalStep, leaving: &Inventory) -> Result<Option<PlannedRemoval>, Halt> {
    let unwanted = &step.unwanted;
    let inputs = &unwanted.deployment.inputs;
    if unwanted.is_whole
        && (step.deletes_something() || has_unfinished_hooks(run, &unwanted.owner, inputs, Operation::Destroy))
    {
        note_approval_tasks(
            run,
            &unwanted.owner.resource,
            inputs.workflow.as_ref(),
            Operation::Destroy,
        );
    }
    if !step.deletes_something() {
        return Ok(None);
    }
    let (mut session, cx) = removal::open(run, unwanted, leaving).await?;
    session.init().await?;
    let plan = session.plan(step.goal(), &unwanted.items).await?;
    Ok(Some(PlannedRemoval { session, cx, plan }))
}

fn show_removal(run: &Run<'_>, step: &RemovalStep, planned: Option<PlannedRemoval>, prunes: usize) -> Result<(), Halt> {
    if let Some(planned) = planned {
        let approved = approval::approve(run, planned.plan, &step.situation(run, prunes), false)?;
        progress::count_as_applied(run, &step.unwanted.owner.resource, approved.plan().changes.clone());
    }
    match step.sorted.blocked.first() {
        Some(reason) => Err(Stop::wait(reason).into()),
        None => Ok(()),
    }
}
