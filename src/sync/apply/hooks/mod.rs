//! Runs hooks and tasks.
//!
//! A task is one piece of work that a spec declares, such as a script or an HTTP request. A hook is a task that is bound
//! to a point of a deploy or a destroy. `resource` and `environment` decide which are due, `point` runs those of one
//! point in their order, `task` runs a single one, and `journal` remembers which have run.

mod approval_task;
mod context;
pub mod environment;
pub mod journal;
mod point;
pub mod resource;
mod task;

use std::sync::{Mutex, MutexGuard};

use futures::FutureExt;

use super::writer::{DAEMON, Writer};
use crate::base::{Digest, locked};
use crate::model::plan::{Plan, Stop, Workflow};
use crate::model::spec::{HookPoint, Operation, ProviderStep, Side};
use crate::provider::ResourceContext;
use crate::sync::context::Run;
use crate::sync::progress::{HOOKS, Halt};
use context::TaskContext;

/// The tasks of one deploy, destroy or action.
pub struct Tasks {
    pub workflow: Workflow,
    /// The name of the journal that records which of them have run.
    pub journal: String,
    /// Identifies what the tasks are for. A journal's attempt at any other goal is forgotten.
    pub goal: Digest,
    /// The resource's name. It is empty for an environment's own tasks.
    pub resource: String,
    /// `deploy`, `destroy`, or the name of an action.
    pub action: String,
    /// Who asked for the tasks to run.
    pub by: String,
    pub cx: ResourceContext,
    pub context: Mutex<TaskContext>,
}

impl Tasks {
    /// Returns the hooks of a deploy or a destroy.
    fn hooks(
        run: &Run<'_>,
        workflow: Workflow,
        operation: Operation,
        journal: &str,
        goal: Digest,
        cx: ResourceContext,
    ) -> Self {
        let record = run.record();
        let forced_by = record.work.forced_redeploys.get(&cx.resource);
        let destroyed_by = record.work.destroyed_by_action.as_ref().map(|destroyed| &destroyed.by);
        Self {
            workflow,
            journal: journal.to_owned(),
            goal,
            resource: if cx.resource == HOOKS {
                String::new()
            } else {
                cx.resource.clone()
            },
            action: operation.name().to_owned(),
            by: forced_by.or(destroyed_by).map_or(DAEMON, String::as_str).to_owned(),
            cx,
            context: Mutex::default(),
        }
    }

    pub fn context(&self) -> MutexGuard<'_, TaskContext> {
        locked(&self.context)
    }

    fn is_destroy(&self) -> bool {
        self.action == Operation::Destroy.name()
    }

    /// Returns whether `point` has the tasks with which a `custom` resource removes what it made.
    fn is_teardown(&self, point: HookPoint) -> bool {
        point == HookPoint::Tasks && self.is_destroy()
    }
}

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
