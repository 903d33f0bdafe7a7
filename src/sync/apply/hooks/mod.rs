//! Runs hooks and tasks.
//!
//! A hook is a task that is bound to a point of a deploy or a destroy. `resource` and `environment` decide which are due,
//! `point` runs those of one point in their order, and `journal` remembers which have run.

mod approval_task;
pub mod environment;
pub mod journal;
mod point;
pub mod resource;

use futures::FutureExt;

use super::writer::Writer;
use crate::model::plan::{Plan, Stop};
use crate::model::spec::{HookPoint, ProviderStep, Side};
use crate::sync::progress::Halt;
pub use crate::sync::tasks::Tasks;

/// Runs the tasks at one point, if there are any.
pub async fn run_at(writer: &Writer<'_>, tasks: Option<&Tasks>, point: HookPoint) -> Result<(), Stop> {
    let Some(tasks) = tasks else {
        return Ok(());
    };
    if tasks.workflow.task_set.tasks_at(point).is_empty() {
        return Ok(());
    }
    // The hooks that follow an effect run even if a newer commit has arrived.
    if precedes_effect(point) {
        writer.ensure_current()?;
    }
    point::run(writer, tasks, point).boxed().await
}

fn precedes_effect(point: HookPoint) -> bool {
    match point {
        HookPoint::OnInit => true,
        HookPoint::Provider(_, step, Side::Before) => step != ProviderStep::Output,
        _ => false,
    }
}

/// Runs `onSuccess` or `onFailure`, and then `onCompletion`. None of them runs if `result` is only a wait.
pub async fn finish<T>(writer: &Writer<'_>, tasks: Option<&Tasks>, mut result: Result<T, Halt>) -> Result<T, Halt> {
    let Some(own) = tasks else {
        return result;
    };
    if result.is_ok() {
        own.context().error = Some(String::new());
        if let Err(stop) = run_at(writer, tasks, HookPoint::OnSuccess).await {
            result = Err(stop.into());
        }
    }
    let Err(halt) = &result else {
        run_at(writer, tasks, HookPoint::OnCompletion).await?;
        journal::close_attempt(writer, &own.journal)?;
        return result;
    };
    let error = match &halt.stop {
        Stop::Fail(error) | Stop::Retry(error) => &error.message,
        Stop::ExplicitApproval { why, .. } => why,
        Stop::Approval { .. } | Stop::Wait { .. } | Stop::UnknownOutput | Stop::Superseded => return result,
    };
    own.context().error = Some(writer.run.redactor.redact(error));
    for point in [HookPoint::OnFailure, HookPoint::OnCompletion] {
        // The first failure is the one to report, so a hook that fails now only gives a warning.
        if let Err(Stop::Fail(error) | Stop::Retry(error)) = run_at(writer, tasks, point).await {
            own.cx.warn(&error.to_string());
        }
    }
    result
}

/// Returns a halt that shows the plan's changes, and the prunes after it, if `stop` is a wait for approval.
pub fn halt_with_changes(stop: Stop, plan: &Plan, tasks: Option<&Tasks>) -> Halt {
    let mut undone = Vec::new();
    if stop.awaited_plan().is_some() {
        undone.clone_from(&plan.changes);
        if let Some(tasks) = tasks {
            undone.extend(tasks.context().prunes.iter().cloned());
        }
    }
    Halt { stop, undone }
}
