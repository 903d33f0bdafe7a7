//! Shows what a sync would do, by planning against the live targets.
//!
//! A preview is given `ReadOnlyServices`, so it cannot save a record or apply a plan. It runs only the hooks that ask
//! for it. Where a sync would wait, a preview notes the reason and goes on, so that it shows as much as it can.

mod environment;
pub mod fleet;
mod hooks;
mod resources;
mod rollback;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::Instrument;

use super::context::{MergeContext, Run};
use super::plan::admission;
use super::services::ReadOnlyServices;
use crate::base::{Diagnostic, Digest, EnvId, Value};
use crate::model::plan::{Item, Outputs};
use crate::model::record::{Checkpoint, ResourceRecord, State};
use crate::model::resolve::{Blueprint, Generation};
use crate::provider::Purpose;
use crate::rules::rollback::RollbackPlan;
use crate::rules::{rename, status};
use crate::view::{EnvView, ResourceView};

/// The result of previewing one environment.
#[derive(Clone)]
pub struct Previewed {
    /// An environment that would change has the state `pending`, or `waiting` if something would stop it.
    pub view: EnvView,
    pub diagnostics: Vec<Diagnostic>,
    /// The digests of the plans that would wait for approval.
    pub plans: Vec<Digest>,
    /// The outputs of each resource afterwards, if any of them would change.
    pub new_outputs: Option<BTreeMap<String, Outputs>>,
    /// The items that the environment would be the first to claim, each with its resource.
    pub new_items: Vec<(Item, String)>,
}

/// Previews one environment. Returns `None` if the generation does not have it.
pub async fn preview(
    services: ReadOnlyServices<'_>,
    generation: &Arc<Generation>,
    id: &EnvId,
    merge: MergeContext<'_>,
) -> Option<Previewed> {
    let mut run = start(services, generation, id)?;
    run.merge = merge;
    let recorded_outputs = run.record().outputs();
    if let Some(declared) = run.declared() {
        rename::rename_resources(&mut run.record(), declared);
    }
    environment::preview(&run)
        .instrument(tracing::error_span!("preview", env = %id))
        .await;
    let plans = finish_rows(&run);
    let view = view_of(&run);
    let new_outputs = changed_outputs(&run, &view, recorded_outputs);
    let mut summary = run.summary();
    Some(Previewed {
        view,
        diagnostics: std::mem::take(&mut summary.warnings),
        plans,
        new_outputs,
        new_items: std::mem::take(&mut summary.new_items),
    })
}

/// Returns the outputs after the change, or `None` if they stay as they are. A resource that could not be planned yet may
/// change any of its outputs.
fn changed_outputs(
    run: &Run<'_>,
    view: &EnvView,
    recorded: BTreeMap<String, Outputs>,
) -> Option<BTreeMap<String, Outputs>> {
    run.blueprint().filter(|_| !view.state.is_error())?;
    let mut outputs = recorded.clone();
    for resource in view
        .resources
        .iter()
        .filter(|resource| resource.state != State::Success)
    {
        match run.known().outputs.get(&resource.name) {
            Some(planned) => outputs.entry(resource.name.clone()).or_default().clone_from(planned),
            None => {
                for value in outputs
                    .get_mut(&resource.name)
                    .into_iter()
                    .flat_map(Outputs::values_mut)
                {
                    *value = Value::Unknown;
                }
            }
        }
    }
    let differs = |(name, new): (&String, &Outputs)| {
        let old = recorded.get(name).cloned().unwrap_or_default();
        new.values().any(Value::has_unknown) || Digest::of(new) != Digest::of(&old)
    };
    outputs.iter().any(differs).then_some(outputs)
}

/// Previews a rollback to `checkpoint`. Returns `None` if the generation does not have the environment.
pub async fn preview_rollback(
    services: ReadOnlyServices<'_>,
    generation: &Arc<Generation>,
    id: &EnvId,
    checkpoint: &Checkpoint,
    steps: &RollbackPlan,
) -> Option<EnvView> {
    let mut run = start(services, generation, id)?;
    rollback::preview(&mut run, steps)
        .instrument(tracing::error_span!("preview", env = %id))
        .await;
    finish_rows(&run);
    let record = run.record();
    let status = status::of_environment(&record.resources, None);
    let mut view = EnvView {
        project: id.project.clone(),
        name: id.name.clone(),
        stage: run.want.stage.clone(),
        state: status.state,
        message: if status.state == State::Pending {
            String::new()
        } else {
            status.message
        },
        commit: checkpoint.commit.clone(),
        version: checkpoint.version.clone(),
        resources: record.resources.iter().map(ResourceView::of).collect(),
        ..EnvView::default()
    };
    view.add_applied(&run.summary().applied);
    Some(view)
}

/// Previews the environment that `sync` is running, and returns the row of each resource.
pub async fn preview_rows(sync: &Run<'_>) -> Vec<ResourceRecord> {
    let mut run = Run::new(
        sync.services,
        sync.id,
        sync.want,
        sync.generation,
        sync.latest.clone(),
        Purpose::Preview,
    );
    run.superseded = sync.superseded.clone();
    environment::preview(&run).await;
    std::mem::take(&mut run.record().resources)
}

/// Returns whether planning an environment's modules again shows a change, or fails. Call this function when the
/// blueprint is unchanged.
pub async fn modules_differ(services: ReadOnlyServices<'_>, generation: &Arc<Generation>, id: &EnvId) -> bool {
    let Some(blueprint) = generation.blueprint(id) else {
        return true;
    };
    let Some(run) = start(services, generation, id) else {
        return true;
    };
    admission::load_dependency_outputs(&run, blueprint);
    if Box::pin(environment::replan_modules(&run, blueprint)).await.is_err() {
        return true;
    }
    let record = run.record();
    !record.has_reached(blueprint) && !record.work.is_destroyed_by_action(blueprint)
}

fn start<'a>(services: ReadOnlyServices<'a>, generation: &'a Arc<Generation>, id: &'a EnvId) -> Option<Run<'a>> {
    let want = generation.envs.get(id)?;
    // No later commit concerns a preview, so its own generation stays the newest.
    let latest = watch::Sender::new(generation.clone()).subscribe();
    Some(Run::new(services, id, want, generation, latest, Purpose::Preview))
}

/// Makes the rows say what would happen. Returns the digests of the plans that would wait.
fn finish_rows(run: &Run<'_>) -> Vec<Digest> {
    let mut plans = Vec::new();
    for row in &mut run.record().resources {
        // The rows must not offer these digests, since `approve` takes only a plan that is really waiting.
        plans.append(&mut row.plans);
        row.outputs = run.known().outputs.get(&row.name).cloned().unwrap_or_default();
        if row.state == State::Success && run.summary().applied.contains_key(&row.name) {
            row.state = State::Pending;
        }
    }
    plans
}

fn view_of(run: &Run<'_>) -> EnvView {
    let mut view = EnvView::of(run.id, run.want, Some(&run.record()), run.generation);
    let summary = run.summary();
    view.add_applied(&summary.applied);
    for resource in &mut view.resources {
        resource.hooks = summary.hook_results.get(&resource.name).cloned().unwrap_or_default();
    }
    let is_new = run.tools().instance.is_some() && run.want.renamed_from.is_none() && run.store().env(run.id).is_none();
    if view.state == State::Success && (!summary.applied.is_empty() || view.removed || is_new) {
        view.state = State::Pending;
        if summary.applied.values().all(Vec::is_empty) {
            let what = if view.removed { "removed" } else { "new" };
            view.message = format!("it is {what}, and nothing that runs changes");
        }
    }
    if let Some(declared) = run.declared() {
        show_declared_versions(&mut view, declared);
    }
    view
}

fn show_declared_versions(view: &mut EnvView, blueprint: &Blueprint) {
    view.version = blueprint.version.clone();
    view.commit = None;
    for resource in &mut view.resources {
        let node = blueprint.nodes.iter().find(|node| node.name == resource.name);
        resource.version = node.and_then(|node| node.version.clone());
    }
}
