//! Deploys one resource: render, plan, approve, claim, apply, wait for health, and read the outputs.

use futures::FutureExt;

use super::hooks::{self, Tasks};
use super::writer::Writer;
use super::{approvals, effect, health, intent};
use crate::base::{Code, Result, Value};
use crate::model::plan::{Goal, Inputs, Inventory, Outputs, Plan, Stop};
use crate::model::record::{DeploymentId, ReservedDeployment};
use crate::model::resolve::{Binding, Blueprint, Node};
use crate::model::spec::{HookPoint, Operation, ProviderStep, Side};
use crate::provider::{self, ResourceContext, Session};
use crate::rules::deploy::{self, Unfinished};
use crate::rules::{self, ApprovedPlan, Situation};
use crate::sync::plan::resource::{self, Ownership, Resource};
use crate::sync::plan::{approval, inputs, rendering, secrets};
use crate::sync::progress::{Halt, row};

/// A resource that has been rendered, with all that the later steps of its deploy need.
pub struct Deploy<'d> {
    pub resource: &'d Resource<'d>,
    pub cx: &'d ResourceContext,
    pub tasks: Option<&'d Tasks>,
    pub ownership: Ownership,
    /// The secrets that came to light in rendering, such as a password that a chart generated.
    pub rendered_secrets: Vec<Value>,
    /// The rendering, encrypted, if it is to be stored.
    sealed_rendering: Option<Vec<u8>>,
}

pub async fn deploy_node(writer: &Writer<'_>, blueprint: &Blueprint, node: &Node) -> Result<Outputs, Halt> {
    match inputs::for_deploy(writer.run, blueprint, node).await? {
        Binding::Fixed(outputs) => Ok(outputs),
        Binding::Managed(inputs) => deploy_inputs(writer, Some(blueprint), node, *inputs).await,
    }
}

/// Deploys a resource with inputs from Git or, in a rollback, from a checkpoint. A rollback has no blueprint.
pub async fn deploy_inputs(
    writer: &Writer<'_>,
    blueprint: Option<&Blueprint>,
    node: &Node,
    inputs: Inputs,
) -> Result<Outputs, Halt> {
    let resource = resource::prepare(writer.run, blueprint, node, inputs)?;
    if resource.has_new_id {
        reserve_id(writer, &resource)?;
    }
    let tasks = hooks::resource::tasks_for(
        writer,
        &hooks::resource::Request {
            owner: &resource.owner,
            inputs: &resource.inputs,
            last: resource.last.as_ref(),
            operation: Operation::Deploy,
            is_due: resource.is_new_deploy,
        },
    )?;
    if let Some(outputs) = skip_if_unchanged(writer, &resource, tasks.is_some())? {
        return Ok(outputs);
    }
    let result = render_and_deploy(writer, &resource, tasks.as_ref()).boxed().await;
    hooks::finish(writer, tasks.as_ref(), result).await
}

/// Stores a new deployment's id before anything is applied. A pushed state must find the folder that a waiting plan is
/// for, and hooks must find their journal.
fn reserve_id(writer: &Writer<'_>, resource: &Resource<'_>) -> Result<()> {
    if resource.inputs.workflow.is_none() && !provider::capabilities(resource.inputs.provider).is_stateful {
        return Ok(());
    }
    let reserved = ReservedDeployment {
        deployment: resource.owner.deployment.clone(),
        connection: None,
    };
    writer
        .store
        .set_reserved_deployment(writer.run.id, &resource.node.name, Some(reserved))
}

/// Returns the recorded outputs if there is nothing to do for the resource.
fn skip_if_unchanged(writer: &Writer<'_>, resource: &Resource<'_>, has_hooks_to_run: bool) -> Result<Option<Outputs>> {
    let Some(last) = &resource.last else {
        return Ok(None);
    };
    if resource.is_new_deploy {
        return Ok(None);
    }
    let id = &resource.owner.deployment;
    let unfinished = Unfinished {
        awaits_health: !last.healthy,
        has_hooks_to_run,
        has_other_items: last.desired_items_digest != writer.store.inventory_digest(id),
    };
    if !deploy::can_skip(&unfinished) {
        return Ok(None);
    }
    // These fields are not part of the inputs' digest, so they may have changed although nothing is to be applied.
    writer.update_deployment(id, |deployment| {
        deployment.needs = resource.node.needs.clone();
        deployment.inputs.immutable = resource.inputs.immutable.clone();
        deployment.inputs.agent = resource.inputs.agent.clone();
        deployment.inputs.workflow = resource.inputs.workflow.clone();
    })?;
    Ok(Some(last.outputs.clone()))
}

async fn render_and_deploy(
    writer: &Writer<'_>,
    resource: &Resource<'_>,
    tasks: Option<&Tasks>,
) -> Result<Outputs, Halt> {
    let run = writer.run;
    let inputs = &resource.inputs;
    let cx = resource.context(run);
    resource.check_immutable()?;
    hooks::run_at(writer, tasks, HookPoint::OnInit).await?;

    let rendered = writer
        .render(&resource.owner, inputs, resource.last.as_ref(), &cx)
        .await?;
    if resource.is_new_deploy {
        rendering::report_warnings(run, &rendered, &cx);
    }
    let mut sealed_rendering = None;
    if run.tools().provider(inputs.provider).stores_rendering(inputs) {
        sealed_rendering = Some(writer.store.seal_rendering(inputs.digest(), &rendered)?);
    }
    let rendered_secrets = rendered
        .secrets
        .iter()
        .map(|secret| Value::from(secret.as_str()).secret_if(true))
        .collect();

    let mut session = resource::open(run, resource, rendered, &cx).await?;
    let result = match resource::settle_ownership(run, resource, &mut session).await {
        Ok(ownership) => {
            let deploy = Deploy {
                resource,
                cx: &cx,
                tasks,
                ownership,
                rendered_secrets,
                sealed_rendering,
            };
            plan_and_apply(writer, &deploy, writer.unlock(&mut session)).await
        }
        Err(stop) => Err(stop.into()),
    };
    session.close().await;
    result
}

async fn plan_and_apply(writer: &Writer<'_>, deploy: &Deploy<'_>, session: &mut dyn Session) -> Result<Outputs, Halt> {
    let run = writer.run;
    let resource = deploy.resource;
    let id = &resource.owner.deployment;
    let leaves_drift = leaves_drift_alone(writer, deploy);
    let mut situation = resource::situation(run, resource, &deploy.ownership)?;
    let mut inventory: &Inventory = &deploy.ownership.inventory;

    let updated_inventory;
    if apply_prerequisites(writer, deploy, session, &situation).await? {
        updated_inventory = writer.store.inventory(id);
        inventory = &updated_inventory;
        // A later run would no longer see the resource as new or moved, so the provider marks what must still wait.
        situation = approval::situation(run, &resource.node.name, &resource.inputs);
    }

    let plan = match hooks::resource::plan(writer, deploy.tasks, session, Goal::Converge, inventory).await {
        Ok(plan) => plan,
        Err(halt) => {
            if halt.stop.awaited_plan().is_some() {
                store_rendering_while_waiting(writer, deploy)?;
            }
            return Err(halt);
        }
    };
    rendering::report(run, session.plan_warnings(), deploy.cx);
    intent::recover_interrupted_apply(writer, deploy, &plan);
    if leaves_drift {
        let health = health::wait_until_healthy(writer, session, &resource.owner, deploy.cx, &plan.changes).await;
        return conclude(writer, deploy, session, health).await;
    }
    run.summary().compared.insert(id.clone());

    match approve_and_run_hooks(writer, deploy, session, plan, &situation).await {
        Ok(approved) => apply(writer, deploy, session, &approved).await,
        Err(halt) => {
            store_rendering_while_waiting(writer, deploy)?;
            Err(halt)
        }
    }
}

/// Returns whether the deploy must leave the target as it is. That is so if the inputs were applied already, which
/// makes any difference drift, and drift is not to be repaired now.
fn leaves_drift_alone(writer: &Writer<'_>, deploy: &Deploy<'_>) -> bool {
    let resource = deploy.resource;
    let applies_objects = provider::capabilities(resource.inputs.provider).applies_objects;
    if resource.is_new_deploy || !applies_objects || !deploy.ownership.owned_all_wanted {
        return false;
    }
    let record = writer.run.record();
    let is_repair_paused = record
        .resources
        .iter()
        .any(|row| row.name == resource.node.name && row.drift.paused_until.is_some());
    rules::drift::is_left_alone(record.drift.mode, is_repair_paused)
}

/// Applies what the provider needs before it can plan, such as a remote workspace. Returns whether there was any.
async fn apply_prerequisites(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    session: &mut dyn Session,
    situation: &Situation<'_>,
) -> Result<bool, Halt> {
    let resource = deploy.resource;
    let Some(plan) = session.plan_prerequisites(&deploy.ownership.inventory).await? else {
        return Ok(false);
    };
    let approved = approvals::approve(writer, plan, situation)?;
    // The record keeps the last inputs. A destroy must use what was applied, and the new inputs may never be.
    let last_inputs = resource.last.as_ref().map(|last| &last.inputs);
    intent::claim(writer, deploy, last_inputs, &approved)?;
    let result = effect::apply(writer, session, &approved, &resource.owner, deploy.cx).await;
    intent::end_apply(writer, &resource.owner.deployment);
    result?;
    Ok(true)
}

async fn approve_and_run_hooks(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    session: &mut dyn Session,
    plan: Plan,
    situation: &Situation<'_>,
) -> Result<ApprovedPlan, Halt> {
    let approved = approvals::approve(writer, plan, situation)?;
    hooks::resource::before_effect(writer, deploy.tasks, ProviderStep::Apply, session, &approved).await?;
    Ok(approved)
}

async fn apply(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
) -> Result<Outputs, Halt> {
    let owner = &deploy.resource.owner;
    store_rendering_for_apply(writer, deploy)?;
    intent::claim(writer, deploy, None, approved)?;
    let result = effect::apply_with_tasks(writer, deploy.tasks, session, approved, owner, deploy.cx).await;
    intent::end_apply(writer, &owner.deployment);
    match result {
        Err(stop) if stop.awaited_plan().is_some() => {
            Err(hooks::halt_with_changes(stop, approved.plan(), deploy.tasks))
        }
        Err(stop) => conclude(writer, deploy, session, Err(stop)).await,
        Ok(()) => {
            writer.update(|record| {
                if let Some(deployment) = record.deployment_mut(&owner.deployment) {
                    deployment.complete = true;
                }
                row(record, &owner.resource).drift = Default::default();
            })?;
            let health = health::wait_until_healthy(writer, session, owner, deploy.cx, &approved.plan().changes).await;
            conclude(writer, deploy, session, health).await
        }
    }
}

/// Stores the rendering of a plan that waits. A new rendering would have other generated values than those that were
/// approved.
fn store_rendering_while_waiting(writer: &Writer<'_>, deploy: &Deploy<'_>) -> Result<()> {
    let waiting = rendering::waiting_rendering_id(&deploy.resource.owner);
    save_rendering(writer, deploy, &waiting)?;
    writer
        .store
        .retain_renderings(&waiting, &[deploy.resource.inputs.digest()])
}

fn store_rendering_for_apply(writer: &Writer<'_>, deploy: &Deploy<'_>) -> Result<()> {
    let owner = &deploy.resource.owner;
    save_rendering(writer, deploy, &owner.deployment)?;
    writer
        .store
        .retain_renderings(&rendering::waiting_rendering_id(owner), &[])
}

fn save_rendering(writer: &Writer<'_>, deploy: &Deploy<'_>, place: &DeploymentId) -> Result<()> {
    match &deploy.sealed_rendering {
        Some(sealed) => writer
            .store
            .save_rendering(place, deploy.resource.inputs.digest(), sealed),
        None => Ok(()),
    }
}

/// Records the outputs of a healthy resource and runs the hooks after its apply. `result` is that of the apply and of
/// the wait for health.
async fn conclude(
    writer: &Writer<'_>,
    deploy: &Deploy<'_>,
    session: &mut dyn Session,
    mut result: Result<(), Stop>,
) -> Result<Outputs, Halt> {
    let run = writer.run;
    let Resource { owner, inputs, .. } = deploy.resource;
    let rolls_back = run.tools().provider(inputs.provider).rolls_back_on_failure(inputs);
    health::record_details(writer, session, &owner.resource, result.as_ref().err()).await?;
    if let Err(Stop::Retry(cause)) = &mut result
        && cause.code == Code::Unhealthy
    {
        if let Some(reason) = session.explain().await {
            cause.message = format!("{}; {reason}", cause.message.trim_end_matches('.'));
        }
        if rolls_back {
            health::roll_back(writer, owner, cause).boxed().await?;
        }
    }
    result?;
    crate::sync::health::catch_up(writer.services, owner).boxed().await?;

    let outputs = secrets::mark_secret_outputs(session.outputs().await?, &run.redactor);
    writer.update_deployment(&owner.deployment, |deployment| {
        deployment.healthy = true;
        deployment.outputs = outputs.clone();
    })?;
    // The row shows the new outputs even if a hook now fails, since they describe what is running.
    row(&mut run.record(), &owner.resource).outputs = outputs.clone();
    if let Some(tasks) = deploy.tasks {
        tasks.context().outputs = Some(outputs.clone());
    }

    if !rolls_back {
        drop_fallback(writer, deploy)?;
    }
    let verified = hooks::resource::around_step(writer, deploy.tasks, ProviderStep::Apply, Side::After, session).await;
    if rolls_back {
        match &verified {
            Ok(()) => drop_fallback(writer, deploy)?,
            // An error of trueup's own disk says nothing about the inputs.
            Err(Stop::Fail(cause) | Stop::Retry(cause)) if !matches!(cause.code, Code::Io | Code::StoreFailed) => {
                health::roll_back(writer, owner, cause).boxed().await?;
            }
            Err(_) => {}
        }
    }
    verified?;
    hooks::resource::around_step(writer, deploy.tasks, ProviderStep::Output, Side::Before, session).await?;
    hooks::resource::around_step(writer, deploy.tasks, ProviderStep::Output, Side::After, session).await?;
    Ok(outputs)
}

/// Accepts the inputs as the last healthy ones, so that those before them are no longer kept.
fn drop_fallback(writer: &Writer<'_>, deploy: &Deploy<'_>) -> Result<()> {
    let Resource { owner, inputs, .. } = deploy.resource;
    writer.update_deployment(&owner.deployment, |deployment| {
        deployment.was_healthy = true;
        deployment.fallback = None;
    })?;
    writer.store.retain_renderings(&owner.deployment, &[inputs.digest()])
}
