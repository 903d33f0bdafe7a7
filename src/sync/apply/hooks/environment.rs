//! Runs an environment's own hooks, which come before and after all of its resources.

use super::{Tasks, journal};
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::model::plan::Outputs;
use crate::model::record::{DeploymentId, State};
use crate::model::resolve::Blueprint;
use crate::model::spec::Operation;
use crate::provider::{Purpose, ResourceContext};
use crate::rules::status;
use crate::sync::apply::writer::Writer;
use crate::sync::plan::inputs;
use crate::sync::progress::{HOOKS, Halt, row};

/// Returns the context for tasks that belong to no resource. They share one folder in the environment.
pub fn context(writer: &Writer<'_>, name: &str) -> Result<ResourceContext> {
    let run = writer.run;
    let existing = run.record().work.task_folder.clone();
    let folder = match existing {
        Some(folder) => folder,
        None => DeploymentId(writer.store.new_id()?),
    };
    run.record().work.task_folder = Some(folder.clone());
    Ok(run.resource_context(&run.owner(name, &folder), Purpose::Sync))
}

/// Returns the hooks of a deploy, or `None` if there are none, or they have run for this blueprint.
pub fn for_deploy(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<Option<Tasks>> {
    let run = writer.run;
    let Some(node) = blueprint.hooks.as_ref().filter(|node| node.flow.is_some()) else {
        let work = &mut run.record().work;
        work.hooks = None;
        work.hooks_completed_for = None;
        work.journals.remove(HOOKS);
        return Ok(None);
    };
    let goal = blueprint.deployment_digest();
    let last_run_for = run.record().work.hooks_completed_for;
    if last_run_for == Some(goal) {
        journal::close_attempt(writer, HOOKS)?;
        return Ok(None);
    }
    let Some(workflow) = inputs::bind_tasks(run, blueprint, node, Outputs::new())?.workflow else {
        return Ok(None);
    };
    // The hooks are recorded, since a destroy must run them when Git no longer has them.
    run.record().work.hooks = Some(workflow.clone());
    run.record().work.hooks_completed_for = None;
    Ok(Some(Tasks::hooks(
        run,
        workflow,
        Operation::Deploy,
        HOOKS,
        goal,
        context(writer, HOOKS)?,
    )))
}

/// Returns the hooks of a destroy, as they stood at the last deploy.
pub fn for_destroy(writer: &Writer<'_>) -> Result<Option<Tasks>> {
    let Some(workflow) = writer.run.record().work.hooks.clone() else {
        return Ok(None);
    };
    let goal = Digest::of(&Operation::Destroy.name());
    Ok(Some(Tasks::hooks(
        writer.run,
        workflow,
        Operation::Destroy,
        HOOKS,
        goal,
        context(writer, HOOKS)?,
    )))
}

/// Runs the closing hooks, once every resource has had its turn. `blueprint` is `None` in a destroy.
pub async fn finish(writer: &Writer<'_>, blueprint: Option<&Blueprint>) -> Result<(), Halt> {
    let run = writer.run;
    if run.summary().was_superseded {
        return Ok(());
    }
    let worst = status::worst(
        run.record()
            .resources
            .iter()
            .filter(|row| row.name != HOOKS || row.state.is_blocked()),
    );
    if worst.as_ref().is_some_and(|worst| !worst.state.is_error()) {
        // A resource is waiting, so the environment has neither succeeded nor failed.
        return Ok(());
    }
    let tasks = match blueprint {
        Some(blueprint) => for_deploy(writer, blueprint)?,
        // Skip the completion hooks if the destroy never started.
        None => for_destroy(writer)?.filter(|tasks| journal::find_attempt(run, HOOKS, tasks.goal).is_some()),
    };
    let Some(tasks) = tasks else {
        return Ok(());
    };

    if let Some(failure) = worst {
        // The resource's own row reports this failure, so the hooks' row need not repeat it.
        let failure: Result<(), Halt> = Err(Diagnostic::error(Code::Failed, failure.message).into());
        let _ = super::finish(writer, Some(&tasks), failure).await;
        return Ok(());
    }
    super::finish(writer, Some(&tasks), Ok(())).await?;
    writer.update(|record| {
        record.work.hooks_completed_for = if blueprint.is_some() { Some(tasks.goal) } else { None };
        record.work.forced_redeploys.remove(HOOKS);
        row(record, HOOKS).state = State::Success;
    })?;
    Ok(())
}
