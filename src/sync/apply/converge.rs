//! Makes one environment match Git, in this order: gates, settings, hooks, resources, removals, and the result.

use std::sync::Mutex;

use async_trait::async_trait;
use futures::FutureExt;
use tracing::Instrument;

use super::writer::Writer;
use super::{cause, deploy, gates, hooks, releases, removal, rollback, settings};
use crate::base::{Diagnostic, Result, locked};
use crate::model::plan::{Outputs, Stop};
use crate::model::record::{Deployment, LEFT_RUNNING, RunMode, State};
use crate::model::resolve::{Blueprint, Node, status_message};
use crate::model::spec::HookPoint;
use crate::provider::{Purpose, ResourceContext};
use crate::sync::context::Run;
use crate::sync::graph_order::in_graph_order;
use crate::sync::health;
use crate::sync::plan::admission;
use crate::sync::plan::replan::{self, TrialSetup};
use crate::sync::progress::{self, HOOKS, Halt};
use crate::sync::read_only::PlanningSession;

pub async fn converge(writer: &Writer<'_>) -> Result<()> {
    match writer.run.mode {
        RunMode::FollowGit => follow_git(writer).await,
        RunMode::Suspended => Ok(()),
        RunMode::RollBack(_) => rollback::roll_back(writer).boxed().await,
    }
}

async fn follow_git(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    if !progress::start_converging(run) {
        return Ok(());
    }
    let blueprint = run.blueprint();
    let admission = match blueprint {
        Some(blueprint) => check_gates(writer, blueprint).await,
        None => admission::await_dependents(run),
    };
    if let Err(stop) = admission {
        return wait_at_gate(writer, blueprint, &stop);
    }
    if let Some(declared) = run.declared()
        && let Err(halt) = settings::accept(writer, declared)
    {
        return settings::wait_for_approval(writer, declared, halt).await;
    }

    progress::rerun_hooks_for_changed_modules(run);
    progress::begin_attempt(run, None);
    cause::record(writer);
    writer.save()?;
    run.record().resources.retain(|row| row.name != HOOKS);
    match blueprint {
        Some(blueprint) => deploy_environment(writer, blueprint).await?,
        None => destroy_environment(writer).await?,
    }
    if let Err(halt) = hooks::environment::finish(writer, blueprint).await {
        writer.halt(HOOKS, halt)?;
    }
    conclude(writer, blueprint).await
}

/// Checks the dependencies, and then, if there is a change to make, the other gates.
async fn check_gates(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let run = writer.run;
    admission::await_dependencies(run, blueprint)?;
    let had_differences = run.record().has_module_changes();
    for node in &blueprint.nodes {
        if let Some(replanned) = replan::replan(run, blueprint, node, writer).boxed().await? {
            writer.update(|record| replanned.record_in(record))?;
        }
    }
    if admission::has_change(run, blueprint, had_differences) {
        gates::check(writer, blueprint).boxed().await?;
    }
    Ok(())
}

/// In a sync, a module's trial plan is made the way that a drift check makes its plan.
#[async_trait]
impl TrialSetup for Writer<'_> {
    fn purpose(&self) -> Purpose {
        Purpose::Drift
    }

    async fn prepare(
        &self,
        deployment: &Deployment,
        session: &mut PlanningSession,
        cx: &ResourceContext,
    ) -> Result<(), Stop> {
        hooks::resource::prepare_for_drift_check(self, deployment, self.unlock(session), cx).await
    }
}

fn wait_at_gate(writer: &Writer<'_>, blueprint: Option<&Blueprint>, stop: &Stop) -> Result<()> {
    let run = writer.run;
    let status = progress::note_stop(run, stop);
    let is_quiet = match stop {
        Stop::Superseded => true,
        Stop::Wait { .. } => blueprint.is_some_and(|blueprint| admission::can_wait_quietly(run, blueprint)),
        _ => false,
    };
    if is_quiet {
        return Ok(());
    }
    let has_plans = {
        let record = run.record();
        record.attempted == run.want.wanted.fingerprint() && record.awaited_plans().next().is_some()
    };
    if has_plans
        && matches!(stop, Stop::Wait { .. })
        && blueprint.is_some_and(|blueprint| gates::wait_only_for_health(writer, blueprint))
    {
        // The plans stay, so that another environment's bad moment costs nobody an approval or a rejection.
        return writer.update(|record| {
            if record.state == State::Waiting {
                record.message = status.message;
            }
        });
    }
    progress::begin_attempt(run, Some(status));
    cause::record(writer);
    writer.save()
}

/// Deploys every resource. Nothing is pruned unless all of them succeed.
async fn deploy_environment(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<()> {
    if let Err(stop) = run_init_hooks(writer, blueprint).await {
        return writer.halt(HOOKS, stop.into());
    }
    deploy_resources(writer, blueprint).await?;
    if progress::all_resources(writer.run, blueprint, |state| state == State::Success) {
        removal::remove_unwanted(writer, None).boxed().await?;
    }
    Ok(())
}

async fn run_init_hooks(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let tasks = hooks::environment::for_deploy(writer, blueprint)?;
    hooks::run_at(writer, tasks.as_ref(), HookPoint::OnInit).await
}

/// Destroys every resource. The environment's own hooks start only once the first removal has been approved.
async fn destroy_environment(writer: &Writer<'_>) -> Result<()> {
    match hooks::environment::for_destroy(writer) {
        Ok(tasks) => removal::remove_unwanted(writer, tasks.as_ref()).boxed().await,
        Err(error) => writer.halt(HOOKS, error.into()),
    }
}

async fn deploy_resources(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<()> {
    let store_error = Mutex::new(None);
    let step = |node| deploy_and_record(writer, blueprint, node, &store_error);
    let skipped = in_graph_order(&blueprint.nodes, |node| (&node.name, &node.needs), step).await;
    if let Some(error) = locked(&store_error).take() {
        return Err(error);
    }
    for skipped in skipped {
        progress::record_skipped(writer.run, &skipped.item.name, skipped.needs);
    }
    writer.save()
}

/// Deploys one resource, records the result, and returns whether the resource succeeded. An error in saving the result
/// is left in `store_error`.
async fn deploy_and_record(
    writer: &Writer<'_>,
    blueprint: &Blueprint,
    node: &Node,
    store_error: &Mutex<Option<Diagnostic>>,
) -> bool {
    let span = tracing::error_span!("resource", resource = node.name);
    let result = deploy::deploy_node(writer, blueprint, node)
        .instrument(span)
        .boxed()
        .await;
    let has_succeeded = result.is_ok();
    if let Err(error) = record_result(writer, node, result) {
        *locked(store_error) = Some(error);
    }

    let mut record = writer.run.record();
    let row = progress::row(&mut record, &node.name);
    if let Some(custom) = custom_status_message(writer.run, blueprint, node, row.state) {
        row.message = if row.message.is_empty() {
            custom
        } else {
            format!("{custom}: {}", row.message)
        };
    }
    has_succeeded
}

pub fn record_result(writer: &Writer<'_>, node: &Node, result: Result<Outputs, Halt>) -> Result<()> {
    progress::record_outputs(writer.run, node, result.as_ref().ok());
    match result {
        Ok(_) => Ok(()),
        Err(halt) => writer.halt(&node.name, halt),
    }
}

/// Returns the message that a resource's template sets for a state, masked.
pub fn custom_status_message(run: &Run<'_>, blueprint: &Blueprint, node: &Node, state: State) -> Option<String> {
    let message = status_message(blueprint, node, &state.to_string(), &run.known())?;
    Some(run.redactor.redact(&message))
}

async fn conclude(writer: &Writer<'_>, blueprint: Option<&Blueprint>) -> Result<()> {
    if writer.run.summary().was_superseded {
        return writer.save();
    }
    // The result of a run must not be seen beside the health from before it.
    if writer.services.sightings.is_followed() {
        health::refresh(writer.services, writer.run.id)?;
    }
    progress::conclude(writer.run, blueprint, None);
    match blueprint {
        Some(blueprint) => {
            writer.save()?;
            releases::record_release(writer, blueprint)
        }
        None => conclude_destroy(writer).await,
    }
}

/// Ends a destroy. An environment that was removed from Git loses its record, but one that an action destroyed keeps
/// it.
async fn conclude_destroy(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let has_orphaned = run.summary().has_orphaned;
    let mut is_removed = false;
    writer.update(|record| {
        if record.state != State::Success {
            return;
        }
        is_removed = record.work.destroyed_by_action.is_none();
        record.reached = None;
        record.work.deployed_at = None;
        record.work.hooks_completed_for = None;
        record.depends_on.clear();
        record.message = match &record.work.destroyed_by_action {
            Some(destroyed) => format!("destroyed by `{}`", destroyed.action),
            None if has_orphaned => LEFT_RUNNING.into(),
            None => "removed".into(),
        };
    })?;

    if is_removed {
        let cx = hooks::environment::context(writer, HOOKS)?;
        writer.store.saved().await?;
        cx.cache_vault().destroy();
        cx.vault.destroy();
        writer
            .store
            .update_controls(|controls| controls.env_mut(run.id).was_left_running = has_orphaned)?;
        return writer.store.remove_env(run.id);
    }
    let runs_a_release = run.record().reached.is_some();
    if runs_a_release {
        Ok(())
    } else {
        releases::end_soak(writer)
    }
}
