//! Previews a whole environment, in the order of a sync: gates, settings, hooks, resources and removals.

use async_trait::async_trait;
use futures::FutureExt;

use super::resources;
use crate::base::{Code, Diagnostic, Result};
use crate::model::plan::{Outputs, Stop, TaskKind, Workflow};
use crate::model::record::{Deployment, SETTINGS_ROW, State};
use crate::model::resolve::Blueprint;
use crate::model::spec::Operation;
use crate::provider::{Purpose, ResourceContext};
use crate::rules::status::Status;
use crate::sync::context::Run;
use crate::sync::plan::replan::{self, TrialSetup};
use crate::sync::plan::{admission, approval, inputs, promotion, settings};
use crate::sync::progress::{self, HOOKS, Halt};
use crate::sync::read_only::PlanningSession;

/// Leaves in the run's record and summary what a sync would do.
pub async fn preview(run: &Run<'_>) {
    clear_rows(run);
    if !progress::start_converging(run) {
        return;
    }
    let blueprint = run.blueprint();
    let admission = match blueprint {
        Some(blueprint) => check_gates(run, blueprint).await,
        None => admission::await_dependents(run),
    };
    let settings = match run.declared() {
        Some(declared) => preview_settings(run, declared),
        None => Ok(()),
    };
    progress::rerun_hooks_for_changed_modules(run);
    progress::begin_attempt(run, None);
    run.record().resources.retain(|row| row.name != HOOKS);

    match preview_environment_hooks(run, blueprint) {
        Ok(()) => resources::preview_all(run, blueprint).boxed().await,
        Err(error) => record_halt(run, HOOKS, error.into()),
    }
    if let Err(halt) = settings {
        record_halt(run, SETTINGS_ROW, halt);
    }
    let was_superseded = run.summary().was_superseded;
    if !was_superseded {
        let gate = admission.err().map(|stop| note_stop(run, &stop));
        progress::conclude(run, blueprint, gate);
    }
}

/// Removes what the last sync or drift check left in the rows.
fn clear_rows(run: &Run<'_>) {
    for row in &mut run.record().resources {
        row.drift = Default::default();
        row.details = None;
        row.plans.clear();
        row.waiting_changes.clear();
    }
}

/// Checks only the promotion gates. A dependency may be about to change too, and a rollout is shown as it would go
/// if nothing failed.
async fn check_gates(run: &Run<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    admission::load_dependency_outputs(run, blueprint);
    let had_differences = run.record().has_module_changes();
    replan_modules(run, blueprint).boxed().await?;
    if admission::has_change(run, blueprint, had_differences) {
        promotion::admit_release(run.store(), run.generation, blueprint)?;
    }
    Ok(())
}

pub async fn replan_modules(run: &Run<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    for node in &blueprint.nodes {
        if let Some(replanned) = replan::replan(run, blueprint, node, &WithoutHooks).await? {
            replanned.record_in(&mut run.record());
        }
    }
    Ok(())
}

struct WithoutHooks;

#[async_trait]
impl TrialSetup for WithoutHooks {
    fn purpose(&self) -> Purpose {
        Purpose::Preview
    }

    async fn prepare(&self, _: &Deployment, session: &mut PlanningSession, _: &ResourceContext) -> Result<(), Stop> {
        session.init().await
    }
}

fn preview_settings(run: &Run<'_>, blueprint: &Blueprint) -> Result<(), Halt> {
    let planned = settings::plan(run, blueprint);
    if planned.plan.changes.is_empty() {
        run.record().settings = Some(planned.wanted);
        return Ok(());
    }
    let approved = approval::approve(run, planned.plan, &settings::situation(run, blueprint), false)?;
    progress::count_as_applied(run, SETTINGS_ROW, approved.plan().changes.clone());
    progress::row(&mut run.record(), SETTINGS_ROW).state = State::Success;
    Ok(())
}

/// Checks that the environment's own hooks can be evaluated, and says where they would wait.
fn preview_environment_hooks(run: &Run<'_>, blueprint: Option<&Blueprint>) -> Result<()> {
    let Some(blueprint) = blueprint else {
        let recorded = run.record().work.hooks.clone();
        note_approval_tasks(run, HOOKS, recorded.as_ref(), Operation::Destroy);
        return Ok(());
    };
    let last_run_for = run.record().work.hooks_completed_for;
    if let Some(hooks) = &blueprint.hooks
        && hooks.flow.is_some()
        && last_run_for != Some(blueprint.deployment_digest())
    {
        let bound = inputs::bind_tasks(run, blueprint, hooks, Outputs::new())?;
        note_approval_tasks(run, HOOKS, bound.workflow.as_ref(), Operation::Deploy);
    }
    Ok(())
}

/// Adds a notice for each approval task at which a sync may wait.
pub fn note_approval_tasks(run: &Run<'_>, resource: &str, workflow: Option<&Workflow>, operation: Operation) {
    let Some(workflow) = workflow else {
        return;
    };
    for (point, tasks) in &workflow.task_set.points {
        if point.operation().is_some_and(|own| own != operation) {
            continue;
        }
        for task in tasks.iter().filter(|task| matches!(task.kind, TaskKind::Approval(_))) {
            let message = format!(
                "`{}`, `{resource}`: a sync may wait at the approval `{}`",
                run.id, task.name
            );
            let notice =
                Diagnostic::notice(Code::ApprovalTask, message).help("an approval task does not run in a preview");
            run.summary().warnings.push(notice);
        }
    }
}

pub fn record_halt(run: &Run<'_>, name: &str, halt: Halt) {
    let status = note_stop(run, &halt.stop);
    progress::record_halt(run, name, halt, status);
}

fn note_stop(run: &Run<'_>, stop: &Stop) -> Status {
    let mut status = progress::note_stop(run, stop);
    // A plan that needs an explicit approval is sound, so a preview does not count it as an error.
    if status.state == State::Held {
        status.state = State::Waiting;
    }
    status
}
