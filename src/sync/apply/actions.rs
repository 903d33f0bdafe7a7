//! Carries out the actions that `trueup run` and schedules have queued.
//!
//! A deploy or a destroy is noted in the record, and the convergence then makes it. A workflow runs after the convergence.

use serde_json::json;

use super::writer::Writer;
use super::{hooks, module_operations, recording};
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::model::plan::{Outputs, Stop};
use crate::model::record::{
    ActionValue, DestroyedByAction, EnvRecord, ModuleOperation, QueuedAction, Rejection, ResourceRecord, RunMode, State,
};
use crate::model::resolve::{Blueprint, DESTROY, REDEPLOY, Routine, routine_values};
use crate::model::spec::{HookPoint, WorkType};
use crate::rules::status::Status;
use crate::sync::context::Run;
use crate::sync::plan::{inputs, promotion, secrets};
use crate::sync::progress::{HOOKS, is_deployment_journal, reset_row};

/// Returns the blueprint unless a promotion gate stops it, since its actions and schedules are part of its release.
pub fn admitted_blueprint<'a>(run: &Run<'a>) -> Option<&'a Blueprint> {
    if run.mode != RunMode::FollowGit {
        return None;
    }
    let blueprint = run.declared()?;
    let has_reached = run.record().reached == Some(blueprint.fingerprint());
    if has_reached || promotion::admit_release(run.store(), run.generation, blueprint).is_ok() {
        return Some(blueprint);
    }
    None
}

fn declaration<'b>(blueprint: &'b Blueprint, queued: &QueuedAction) -> Option<&'b Routine> {
    blueprint
        .routines
        .iter()
        .find(|routine| routine.name == queued.action && routine.resource == queued.resource)
        .filter(|_| queued.operation.is_none())
}

/// Returns the name of an action's journal, and of its row while it waits.
fn row_name(queued: &QueuedAction) -> String {
    match &queued.resource {
        Some(resource) => format!("(action {resource}/{})", queued.action),
        None => format!("(action {})", queued.action),
    }
}

/// Returns whether an action is queued that is not waiting for an approval.
pub fn has_unstarted(writer: &Writer<'_>) -> Result<bool> {
    let queue = writer.store.queued_actions(writer.run.id)?;
    let record = writer.run.record();
    Ok(queue
        .iter()
        .map(row_name)
        .any(|name| record.work.waiting_actions.iter().all(|row| row.name != name)))
}

/// Cancels a destroy action if one of its plans has been rejected. Otherwise the environment would stay held, with
/// approving the destroy as the only way on.
pub fn cancel_rejected_destroy(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let Some(destroy) = run.record().work.destroyed_by_action.clone() else {
        return Ok(());
    };
    let rejections = writer.store.rejections(run.id)?;
    let is_of_destroy = |rejection: &&Rejection| {
        let record = run.record();
        record.resources.iter().any(|row| row.plans.contains(&rejection.plan))
    };
    let Some(rejection) = rejections.iter().find(is_of_destroy) else {
        return Ok(());
    };
    let message = match &rejection.reason {
        Some(reason) => format!("cancelled: rejected by {} ({reason})", rejection.by),
        None => format!("cancelled: rejected by {}", rejection.by),
    };
    tracing::warn!("`{}` is {message}", destroy.action);
    // An approval of another of its plans must not count for a later destroy.
    let plans: Vec<Digest> = run
        .record()
        .resources
        .iter()
        .flat_map(|row| row.plans.clone())
        .collect();
    writer.store.update_approvals(run.id, |approvals| {
        approvals.retain(|approval| !plans.contains(&approval.plan));
    })?;
    writer.update(|record| {
        record.work.destroyed_by_action = None;
        // The convergence begins anew, and makes again whatever the action has deleted already.
        record.attempted = None;
        if let Some(journal) = record.work.journals.get_mut(HOOKS) {
            journal.attempt = None;
        }
        for row in &mut record.resources {
            reset_row(row, State::Pending, "");
        }
    })?;
    recording::record(writer, Status::new(State::Held, message), Some(destroy.action), None)
}

pub async fn take_deploys_and_destroys(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<()> {
    let run = writer.run;
    for queued in writer.store.queued_actions(run.id)? {
        if writer.ensure_current().is_err() {
            break;
        }
        let destroy = |is_built_in: bool| {
            let destroyed = DestroyedByAction {
                action: queued.action.clone(),
                by: queued.by.clone(),
                deployment_digest: blueprint.deployment_digest(),
                is_built_in,
            };
            writer.update(|record| record.work.destroyed_by_action = Some(destroyed))
        };
        let resource = queued.resource.clone().unwrap_or_default();
        if let Some(ModuleOperation::Unlock(lock_id)) = &queued.operation {
            note_start(writer, &queued);
            let status = module_operations::unlock(writer, &resource, lock_id).await;
            finish(writer, &queued, status)?;
            continue;
        }
        if let Some(ModuleOperation::Replace(address)) = &queued.operation {
            writer.update(|record| {
                force_deploy(record, blueprint, &queued, &|name| *name == resource);
                record
                    .work
                    .replacements
                    .entry(resource.clone())
                    .or_default()
                    .push(address.clone());
            })?;
        }
        match declaration(blueprint, &queued) {
            _ if queued.operation.is_some() => {}
            Some(routine) if routine.kind == WorkType::Destroy => destroy(false)?,
            None if queued.action == DESTROY && queued.resource.is_none() => destroy(true)?,
            Some(routine) if routine.kind == WorkType::Deploy => {
                match evaluate_inputs(run, blueprint, routine, &queued) {
                    Ok(values) => writer.update(|record| {
                        force_deploy(record, blueprint, &queued, &|name| routine.deploys.contains(name));
                        set_action_values(record, blueprint, routine, &values);
                    })?,
                    Err(error) => {
                        note_start(writer, &queued);
                        finish(
                            writer,
                            &queued,
                            Status::new(State::Failed, error.redacted(&run.redactor).to_string()),
                        )?;
                        continue;
                    }
                }
            }
            // The built-in deploy action also goes back to the values in Git.
            None if queued.action == REDEPLOY => writer.update(|record| {
                let is_included = |name: &String| queued.resource.as_ref().is_none_or(|only| only == name);
                force_deploy(record, blueprint, &queued, &is_included);
                if !queued.keeps_values {
                    record.work.action_values.retain(|name, _| !is_included(name));
                }
            })?,
            Some(_) | None => continue,
        }
        note_start(writer, &queued);
        run.summary().actions.push(queued.action.clone());
        dequeue(writer, &queued)?;
    }
    Ok(())
}

fn evaluate_inputs(run: &Run<'_>, blueprint: &Blueprint, routine: &Routine, queued: &QueuedAction) -> Result<Outputs> {
    secrets::learn_all(queued.values.values(), &run.redactor);
    let bound = inputs::bind_tasks(run, blueprint, &routine.node, queued.values.clone())?;
    routine_values(blueprint, routine, &bound.known, &queued.values)
}

/// Marks resources, and the environment's own hooks, to be deployed although nothing has changed.
fn force_deploy(
    record: &mut EnvRecord,
    blueprint: &Blueprint,
    queued: &QueuedAction,
    is_included: &dyn Fn(&String) -> bool,
) {
    let work = &mut record.work;
    for (node, _) in blueprint.managed() {
        if is_included(&node.name) {
            work.forced_redeploys.insert(node.name.clone(), queued.by.clone());
        }
    }
    if blueprint.hooks.is_some() {
        work.forced_redeploys.insert(HOOKS.into(), queued.by.clone());
    }
    work.destroyed_by_action = None;
    work.hooks_completed_for = None;
    work.deployed_at = None;

    // Hooks that failed, or were not approved in time, start again from the beginning.
    for (name, journal) in &mut work.journals {
        let is_of_other_resource = record
            .deployments
            .iter()
            .any(|(id, deployment)| id.0 == *name && !is_included(&deployment.name));
        if name == HOOKS || (is_deployment_journal(name) && !is_of_other_resource) {
            journal.attempt = None;
        }
    }
}

/// Stores the values that a deploy action gives to variables. Each stays in force until Git changes that variable.
fn set_action_values(record: &mut EnvRecord, blueprint: &Blueprint, routine: &Routine, values: &Outputs) {
    for input in &routine.inputs {
        let Some(value) = values.get(&input.name) else {
            continue;
        };
        for (resource, variable) in &input.node_variables {
            if let Some(node) = blueprint.nodes.iter().find(|node| node.name == *resource) {
                let action_value = ActionValue {
                    value: value.clone(),
                    declared_digest: ActionValue::digest_of_declared(node, variable),
                    action: routine.name.clone(),
                };
                record
                    .work
                    .action_values
                    .entry(node.name.clone())
                    .or_default()
                    .insert(variable.clone(), action_value);
            }
        }
    }
}

/// Runs the queued workflow actions. Each workflow is recorded as a run of its own. It is tried only once, unless it
/// waits or is interrupted.
pub async fn run_workflows(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<()> {
    let run = writer.run;
    let mut waiting: Vec<ResourceRecord> = Vec::new();
    for queued in writer.store.queued_actions(run.id)? {
        let routine = declaration(blueprint, &queued);
        let name = row_name(&queued);
        let is_deploy_or_destroy = match routine {
            Some(routine) => routine.kind != WorkType::Workflows,
            None => {
                queued.operation.is_some()
                    || queued.action == REDEPLOY
                    || (queued.action == DESTROY && queued.resource.is_none())
            }
        };
        let is_behind_same_action = waiting.iter().any(|row| row.name == name);
        if is_deploy_or_destroy || is_behind_same_action {
            continue;
        }
        // The action may be one that only a newer commit declares.
        if writer.ensure_current().is_err() {
            return Ok(());
        }

        recording::begin(writer)?;
        note_start(writer, &queued);
        let status = match run_workflow(writer, blueprint, routine, &queued).await {
            Ok(()) => Status::new(State::Success, ""),
            Err(Stop::Fail(error) | Stop::Retry(error)) => {
                Status::new(State::Failed, error.redacted(&run.redactor).to_string())
            }
            Err(Stop::ExplicitApproval { why, .. }) => Status::new(State::Failed, why),
            Err(Stop::Approval { digest, why }) => {
                waiting.push(wait_for_approval(writer, &queued, digest, &why)?);
                continue;
            }
            Err(Stop::Wait { .. } | Stop::UnknownOutput | Stop::Superseded) => return Ok(()),
        };
        finish(writer, &queued, status)?;
        hooks::journal::close_attempt(writer, &name)?;
    }
    let was_any_waiting = !run.record().work.waiting_actions.is_empty();
    if was_any_waiting || !waiting.is_empty() {
        writer.update(|record| record.work.waiting_actions = waiting)?;
    }
    Ok(())
}

async fn run_workflow(
    writer: &Writer<'_>,
    blueprint: &Blueprint,
    routine: Option<&Routine>,
    queued: &QueuedAction,
) -> Result<(), Stop> {
    let run = writer.run;
    let Some(routine) = routine else {
        return Err(Diagnostic::error(Code::UnknownAction, "Git no longer declares it")
            .help("run another")
            .into());
    };
    let values = evaluate_inputs(run, blueprint, routine, queued)?;
    let Some(mut workflow) = inputs::bind_tasks(run, blueprint, &routine.node, values)?.workflow else {
        return Ok(());
    };
    if let Some((_, managed)) = blueprint
        .managed()
        .find(|(node, _)| routine.resource.as_ref() == Some(&node.name))
    {
        workflow.source = managed.source.clone();
    }
    let journal = row_name(queued);
    let tasks = hooks::Tasks {
        // An approval counts only for exactly these tasks and values.
        goal: Digest::of(&(&queued.id, workflow.digest(), workflow.source.digest())),
        workflow,
        resource: queued.resource.clone().unwrap_or_default(),
        action: queued.action.clone(),
        by: queued.by.clone(),
        cx: hooks::environment::context(writer, &journal)?,
        journal,
        context: Default::default(),
    };
    hooks::run_at(writer, Some(&tasks), HookPoint::Tasks).await
}

/// Returns the row that shows a waiting action. If tasks ran before the approval task, they are recorded as a run.
fn wait_for_approval(writer: &Writer<'_>, queued: &QueuedAction, plan: Digest, why: &str) -> Result<ResourceRecord> {
    let mut message = format!("needs approval: {why}; asked for by {}", queued.by);
    for (name, value) in &queued.values {
        message += &format!(", {name}={}", value.masked());
    }
    let has_run_tasks = writer.run.summary().has_run_tasks;
    if has_run_tasks {
        recording::record(
            writer,
            Status::new(State::Waiting, &message),
            Some(queued.action.clone()),
            None,
        )?;
    }
    Ok(ResourceRecord {
        name: row_name(queued),
        state: State::Waiting,
        message,
        plans: vec![plan],
        ..ResourceRecord::default()
    })
}

fn finish(writer: &Writer<'_>, queued: &QueuedAction, status: Status) -> Result<()> {
    if status.state == State::Success {
        tracing::info!("`{}` succeeded", queued.action);
    } else {
        tracing::error!("`{}` failed: {}", queued.action, status.message);
    }
    writer.audit(
        &queued.by,
        "ran",
        json!({"action": queued.action, "order": queued.id, "state": status.state}),
    )?;
    recording::record(writer, status, Some(queued.action.clone()), None)?;
    dequeue(writer, queued)
}

fn note_start(writer: &Writer<'_>, queued: &QueuedAction) {
    recording::note_order(writer, &queued.id);
    writer
        .run
        .log(&format!("`{}`, asked for by {}", queued.action, queued.by));
}

fn dequeue(writer: &Writer<'_>, queued: &QueuedAction) -> Result<()> {
    writer
        .store
        .update_queued_actions(writer.run.id, |queue| queue.retain(|other| other.id != queued.id))
}
