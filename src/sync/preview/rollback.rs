//! Previews a rollback: the inputs of a checkpoint, and then the prune of what the later inputs added.

use futures::FutureExt;

use super::environment::record_halt;
use super::resources;
use crate::model::record::{RunMode, State};
use crate::model::resolve::Node;
use crate::rules::rollback::RollbackPlan;
use crate::sync::context::Run;
use crate::sync::plan::secrets;
use crate::sync::progress;

/// Leaves in the run's record and summary what the rollback would do.
pub async fn preview(run: &mut Run<'_>, steps: &RollbackPlan) {
    run.mode = RunMode::RollBack(run.store().now());
    let run = &*run;
    let record = run.record().clone();
    run.known().outputs = record.outputs();
    // A rollback destroys no resource, so every deployment counts as in use.
    run.summary().deployments_in_use = record.deployments.keys().cloned().collect();
    for row in &mut run.record().resources {
        let message = if steps.skipped.contains(&row.name) {
            "left as it is"
        } else {
            ""
        };
        progress::reset_row(row, State::Success, message);
        row.drift = Default::default();
        row.details = None;
    }

    let mut has_failed = false;
    for kept in &steps.to_apply {
        let node = Node {
            needs: kept.needs.clone(),
            version: kept.version.clone(),
            ..Node::named(&kept.name)
        };
        secrets::learn_all(&kept.inputs.secrets(), &run.redactor);
        let result = resources::preview_inputs(run, None, &node, kept.inputs.clone())
            .boxed()
            .await;
        progress::record_outputs(run, &node, result.as_ref().ok());
        if let Err(halt) = result {
            record_halt(run, &kept.name, halt);
            has_failed |= progress::row(&mut run.record(), &kept.name).state == State::Failed;
        }
    }
    if !has_failed {
        resources::preview_removals(run).boxed().await;
    }
}
