//! Waits for a resource to become healthy after its apply, and goes back to its last healthy inputs if it does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::writer::Writer;
use super::{approvals, effect};
use crate::base::{Diagnostic, Digest, Result};
use crate::model::plan::{Change, Goal, Stop};
use crate::model::record::{Deployment, Owner};
use crate::provider::{Purpose, ResourceContext, Session};
use crate::sync::plan::{approval, secrets};
use crate::sync::progress::{Halt, row};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Waits for health, and then lets the provider make those of the `planned` changes that it has left until then.
pub async fn wait_until_healthy(
    writer: &Writer<'_>,
    session: &mut dyn Session,
    owner: &Owner,
    cx: &ResourceContext,
    planned: &[Change],
) -> Result<(), Stop> {
    let mut result = poll_health(writer, session, cx).await;
    if result.is_ok() {
        result = session.finish().await;
    }
    effect::save_journal(writer, owner, cx, planned)?;
    result
}

async fn poll_health(writer: &Writer<'_>, session: &mut dyn Session, cx: &ResourceContext) -> Result<(), Stop> {
    let superseded = &writer.run.superseded;
    let timeout = session.health_timeout();
    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    let mut last_reason = String::new();
    loop {
        let health = superseded
            .run_until_cancelled(session.health())
            .await
            .ok_or(Stop::Superseded)??;
        let Some(reason) = health.pending_reason(started.elapsed(), timeout)? else {
            return Ok(());
        };
        writer.turn.end();
        if reason != last_reason {
            cx.note(&format!("waiting for {reason}"));
            last_reason = reason;
        }
        superseded
            .run_until_cancelled(sleep(pause))
            .await
            .ok_or(Stop::Superseded)?;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Puts into the resource's row what a person would look at next, such as events and logs. `stop` is why the resource
/// failed.
pub async fn record_details(
    writer: &Writer<'_>,
    session: &mut dyn Session,
    resource: &str,
    stop: Option<&Stop>,
) -> Result<()> {
    if matches!(stop, Some(Stop::Superseded)) {
        return Ok(());
    }
    let details = session.describe(stop.is_some()).await;
    writer.update(|record| row(record, resource).details = details)
}

/// Applies the last healthy inputs again, and fails with the error that the resource is left with.
///
/// Returns `Ok` only if the resource has never been healthy, so that there is nothing to go back to.
pub async fn roll_back(writer: &Writer<'_>, owner: &Owner, cause: &Diagnostic) -> Result<(), Halt> {
    let run = writer.run;
    let id = &owner.deployment;
    let Some(failed) = run.record().deployments.get(id).cloned() else {
        return Ok(());
    };
    let Some(inputs) = failed.fallback.clone() else {
        return Ok(());
    };
    let cx = run.resource_context(owner, Purpose::Sync);
    cx.note("rolling back");
    let mut session = writer.reopen(owner, &inputs, &cx).await?;
    let plan = session.plan(Goal::Repair, &writer.store.inventory(id)).await?;
    let approved = approvals::approve(writer, plan, &approval::situation(run, &owner.resource, &inputs))?;
    writer.ensure_current()?;

    let error = cause
        .clone()
        .redacted(&run.redactor)
        .context("rolled back")
        .help("commit a fix; these inputs are not applied again");
    let rolled_back = Deployment {
        former_secrets: failed.secrets(),
        rolled_back_inputs: Some((failed.inputs.digest(), error.clone())),
        desired_items_digest: Digest::of(&session.wants()),
        // If this run ends first, the next drift repair finishes the rollback.
        complete: true,
        healthy: false,
        was_healthy: true,
        fallback: None,
        inputs,
        ..Arc::unwrap_or_clone(failed)
    };
    writer.update(|record| {
        record.deployments.insert(id.clone(), Arc::new(rolled_back));
    })?;
    effect::apply(writer, writer.unlock(&mut session), &approved, owner, &cx).await?;
    // After a failed hook, the outputs are those of the inputs that have just been undone.
    let outputs = secrets::mark_secret_outputs(writer.unlock(&mut session).outputs().await?, &run.redactor);
    row(&mut run.record(), &owner.resource).outputs = outputs.clone();
    writer.update_deployment(id, |deployment| deployment.outputs = outputs)?;
    Err(error.into())
}
