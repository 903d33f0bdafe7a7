//! Deletes what is no longer wanted: the items that a resource has dropped, and resources or environments that have gone.
//!
//! All of an environment's removals are planned before any is made, so that a person can approve them all at once. Then
//! each goes through the same steps: approval, `run_hooks_before`, `delete` and `release`.

use std::collections::BTreeMap;

use futures::FutureExt;
use tracing::Instrument;

use super::hooks::{self, Tasks};
use super::writer::Writer;
use super::{approvals, effect, health, intent, orphan};
use crate::base::Result;
use crate::base::text::list;
use crate::model::plan::{Inventory, Item, ItemState, Stop};
use crate::model::record::RunMode;
use crate::model::spec::{HookPoint, Operation, ProviderStep, Side};
use crate::provider::{Purpose, ResourceContext, Session};
use crate::rules::ApprovedPlan;
use crate::sync::plan::removal::{self, PlannedRemoval, RemovalStep, Unwanted};
use crate::sync::progress::{self, Halt, row};

/// One deployment's removal, when its turn has come.
struct Deletion<'d> {
    step: &'d RemovalStep,
    /// The hooks of the environment, if the whole environment is being destroyed.
    environment_tasks: Option<&'d Tasks>,
    /// The hooks of the resource, if the whole resource is being destroyed.
    tasks: Option<&'d Tasks>,
    /// A resource that needs this one, and has not gone yet.
    needed_by: Option<&'d String>,
    /// How many items the environment's removals prune in all.
    prunes: usize,
}

pub async fn remove_unwanted(writer: &Writer<'_>, environment_tasks: Option<&Tasks>) -> Result<()> {
    let run = writer.run;
    let mut all = removal::find_unwanted(run);
    progress::reset_undeclared_rows(run);
    writer.save()?;
    if run.mode == RunMode::FollowGit {
        orphan::forget_as_requested(writer, &mut all)?;
    } else {
        keep_preexisting_items(writer, &mut all)?;
    }
    if removal::is_orphaning(run) {
        return orphan::leave_all_running(writer, &all);
    }

    if !all.is_empty() {
        writer.turn.step_aside();
    }
    let removals = removal::sort_items(run, all).await;
    let mut all_tasks = Vec::new();
    let mut plans = Vec::new();
    for step in &removals.steps {
        let tasks = destroy_tasks(writer, step)?;
        plans.push(
            plan(writer, step, &removals.leaving, tasks.as_ref())
                .instrument(span(step))
                .await,
        );
        all_tasks.push(tasks);
    }
    let prunes = removal::count_prunes(&plans);

    // What a resource needs stays until that resource has gone.
    let mut needed_by: BTreeMap<&String, &String> = BTreeMap::new();
    for ((step, tasks), planned) in removals.steps.iter().zip(&all_tasks).zip(plans) {
        let unwanted = &step.unwanted;
        let name = &unwanted.owner.resource;
        let deletion = Deletion {
            step,
            environment_tasks,
            tasks: tasks.as_ref(),
            needed_by: if unwanted.is_whole {
                needed_by.get(name).copied()
            } else {
                None
            },
            prunes,
        };
        if let Err(halt) = remove(writer, &deletion, planned).instrument(span(step)).boxed().await {
            if unwanted.is_whole {
                needed_by.extend(unwanted.deployment.needs.iter().map(|need| (need, name)));
            }
            writer.halt(name, unwanted.suggest_forget(halt))?;
        }
    }
    Ok(())
}

fn span(step: &RemovalStep) -> tracing::Span {
    tracing::error_span!("resource", resource = step.unwanted.owner.resource)
}

/// Takes out of `all` what a rollback must not delete, and offers it to other resources.
fn keep_preexisting_items(writer: &Writer<'_>, all: &mut Vec<Unwanted>) -> Result<()> {
    for unwanted in all.iter_mut() {
        let spared = unwanted.spare_preexisting();
        if spared != unwanted.deployment.retained_items {
            let names = list(spared.iter().map(|item| &item.key), 5);
            writer.run.log(&format!(
                "{}: keeping what it did not make: {names}",
                unwanted.owner.resource
            ));
            writer.update_deployment(&unwanted.owner.deployment, |deployment| {
                deployment.retained_items = spared
            })?;
        }
    }
    all.retain(|unwanted| unwanted.is_whole || !unwanted.items.is_empty());
    Ok(())
}

/// Returns the hooks of a resource that is being destroyed. A prune has none.
fn destroy_tasks(writer: &Writer<'_>, step: &RemovalStep) -> Result<Option<Tasks>> {
    let unwanted = &step.unwanted;
    if !unwanted.is_whole {
        return Ok(None);
    }
    let request = hooks::resource::Request {
        owner: &unwanted.owner,
        inputs: &unwanted.deployment.inputs,
        last: Some(&unwanted.deployment),
        operation: Operation::Destroy,
        is_due: step.deletes_something(),
    };
    let tasks = hooks::resource::tasks_for(writer, &request)?;
    // With nothing left to delete, the only hooks to run are those that follow a destroy which has been made.
    Ok(tasks.filter(|tasks| step.deletes_something() || hooks::journal::has_applied(writer.run, tasks)))
}

/// Plans one deployment's removal. Returns `None` if there is nothing to delete, because every item is handed over or
/// must stay.
async fn plan(
    writer: &Writer<'_>,
    step: &RemovalStep,
    leaving: &Inventory,
    tasks: Option<&Tasks>,
) -> Result<Option<PlannedRemoval>, Halt> {
    if !step.deletes_something() {
        return Ok(None);
    }
    let (mut session, cx) = removal::open(writer.run, &step.unwanted, leaving).await?;
    let plan = hooks::resource::plan(
        writer,
        tasks,
        writer.unlock(&mut session),
        step.goal(),
        &step.unwanted.items,
    )
    .await?;
    Ok(Some(PlannedRemoval { session, cx, plan }))
}

async fn remove(
    writer: &Writer<'_>,
    deletion: &Deletion<'_>,
    planned: Result<Option<PlannedRemoval>, Halt>,
) -> Result<(), Halt> {
    let result = approve_and_delete(writer, deletion, planned).await;
    // Skip the completion hooks if the destroy never started.
    let has_started = |tasks: &&Tasks| result.is_ok() || tasks.context().is_destroy_approved;
    let tasks = deletion.tasks.filter(has_started);
    hooks::finish(writer, tasks, result).await?;
    release(writer, deletion.step).await
}

async fn approve_and_delete(
    writer: &Writer<'_>,
    deletion: &Deletion<'_>,
    planned: Result<Option<PlannedRemoval>, Halt>,
) -> Result<(), Halt> {
    if let Some(PlannedRemoval { mut session, cx, plan }) = planned? {
        let session = writer.unlock(&mut session);
        let approved = approvals::approve(writer, plan, &deletion.step.situation(writer.run, deletion.prunes))?;
        if let Some(other) = deletion.needed_by {
            return wait_with_approval(writer, deletion, &approved, format!("it goes after `{other}`"));
        }
        run_hooks_before(writer, deletion, session, &approved).await?;
        delete(writer, deletion, session, &approved, &cx).await?;
    }
    // These hooks are due even if an earlier run made the delete. Those that have run are not run again.
    let after_destroy = HookPoint::Provider(Operation::Destroy, ProviderStep::Destroy, Side::After);
    hooks::run_at(writer, deletion.tasks, after_destroy).await?;
    Ok(())
}

/// Makes a removal wait. Its approval, if it has one, is kept for when its turn comes.
fn wait_with_approval(
    writer: &Writer<'_>,
    deletion: &Deletion<'_>,
    approved: &ApprovedPlan,
    reason: String,
) -> Result<(), Halt> {
    let name = &deletion.step.unwanted.owner.resource;
    writer.update(|record| row(record, name).plans.extend(approved.approval()))?;
    Err(Halt {
        stop: Stop::wait(reason),
        undone: approved.plan().changes.clone(),
    })
}

/// Runs the hooks before an approved delete. Even `onInit` runs only now, because a removal that nobody has approved
/// must start nothing.
async fn run_hooks_before(
    writer: &Writer<'_>,
    deletion: &Deletion<'_>,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
) -> Result<(), Halt> {
    if let Some(tasks) = deletion.tasks {
        tasks.context().is_destroy_approved = true;
    }
    for tasks in [deletion.environment_tasks, deletion.tasks] {
        hooks::resource::keep_approval(writer, tasks, approved)?;
        if let Err(stop) = hooks::run_at(writer, tasks, HookPoint::OnInit).await {
            return Err(hooks::halt_with_changes(stop, approved.plan(), tasks));
        }
    }
    hooks::resource::before_effect(writer, deletion.tasks, ProviderStep::Destroy, session, approved).await
}

async fn delete(
    writer: &Writer<'_>,
    deletion: &Deletion<'_>,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
    cx: &ResourceContext,
) -> Result<(), Halt> {
    let unwanted = &deletion.step.unwanted;
    let owner = &unwanted.owner;
    writer.ensure_current()?;

    // While the items are marked as being deleted, no other run can claim them, or anything inside them.
    let provider = writer.run.tools().provider(unwanted.deployment.inputs.provider);
    let contains =
        |container: &Item, state: &ItemState, item: &Item| provider.delete_cascades_to(container, state, item);
    let _marked = match writer
        .store
        .reserve_for_deletion(owner, &deletion.step.sorted.delete, &contains)
    {
        Ok(marked) => marked,
        Err(reason) => return wait_with_approval(writer, deletion, approved, reason),
    };
    writer.update_deployment(&owner.deployment, |deployment| {
        // A drift check must not repair a deployment that is half destroyed.
        if unwanted.is_whole {
            deployment.complete = false;
        }
    })?;
    if approved.approval().is_some() {
        progress::stop_showing_wait(writer.run);
    }
    if let Err(stop) = effect::apply_with_tasks(writer, deletion.tasks, session, approved, owner, cx).await {
        health::record_details(writer, session, &owner.resource, Some(&stop)).await?;
        return Err(hooks::halt_with_changes(stop, approved.plan(), deletion.tasks));
    }
    // The items stay marked during these hooks, so that a cleanup cannot meet another resource's new items.
    hooks::resource::around_step(writer, deletion.tasks, ProviderStep::Destroy, Side::After, session).await?;
    Ok(())
}

/// Gives up the claims that are left, and forgets a deployment that has gone. Waits while any item must stay.
async fn release(writer: &Writer<'_>, step: &RemovalStep) -> Result<(), Halt> {
    let RemovalStep { unwanted, sorted, .. } = step;
    if let Some(reason) = sorted.blocked.first().or(sorted.awaiting_handover.first()) {
        return Err(Stop::wait(reason).into());
    }
    intent::release_claims(writer, &unwanted.owner, &sorted.release)?;
    if !unwanted.is_whole {
        return Ok(());
    }
    orphan::forget_deployment(writer, &unwanted.owner)?;
    // A released item is a state that another resource has taken over, so the folder is not empty and must stay.
    if sorted.release.is_empty() {
        writer.store.saved().await?;
        let cx = writer.run.resource_context(&unwanted.owner, Purpose::Sync);
        cx.cache_vault().destroy();
        cx.vault.destroy();
    }
    Ok(())
}
