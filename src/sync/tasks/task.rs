//! Runs one task: evaluates its settings, checks whether it is skipped, and hands it to the code for its type.

use std::sync::Arc;

use super::{Tasks, context};
use crate::base::expr::{Condition, Scope};
use crate::base::{Digest, Result};
use crate::infra::exec::Workspace;
use crate::model::config::{Ability, DEFAULT_AGENT};
use crate::model::plan::{Outputs, Stop, Task, TaskInputs};
use crate::model::record::Attempt;
use crate::model::spec::HookPoint;
use crate::provider::LaunchSite;
use crate::provider::task::TaskExecution;
use crate::sync::context::Run;
use crate::sync::plan::secrets;

/// The length, in characters, of the idempotency key that a task is given.
const KEY_LENGTH: usize = 32;

/// One run of one task.
pub struct TaskRun<'t> {
    pub tasks: &'t Tasks,
    pub point: HookPoint,
    pub task: &'t Task,
    pub attempt: &'t Attempt,
    /// The task's name in the journal.
    pub entry: &'t str,
    /// A digest that stays the same when the task is retried. It is the idempotency key, and for an approval task the
    /// digest to approve.
    pub key: Digest,
}

impl TaskRun<'_> {
    /// Names the task in a message.
    pub fn label(&self) -> String {
        if self.point == HookPoint::Tasks {
            format!("the task `{}`", self.task.name)
        } else {
            format!("the {} hook `{}`", self.point, self.task.name)
        }
    }

    /// Evaluates the task's settings. Returns `None` if the task is skipped.
    pub fn prepare(&self, run: &Run<'_>) -> Result<Option<TaskInputs>, Stop> {
        let Self { tasks, task, .. } = *self;
        let cx = &tasks.cx;
        if task.skipped_on_destroy && tasks.is_destroy() {
            cx.note(&format!("{} is skipped on destroy", self.label()));
            return Ok(None);
        }
        let scope = context::scope(tasks, self.attempt);
        let surroundings = TaskInputs::evaluate(&tasks.workflow.task_set, task, scope.clone());
        let mut skip_scope = &scope;
        if let Ok(surroundings) = &surroundings {
            secrets::learn_all(surroundings.values(), &run.redactor);
            skip_scope = &surroundings.scope;
        }
        // An error in the task's settings counts only after the skip check, since what a skipped task would read need
        // not exist.
        if self.is_skipped(skip_scope)? {
            return Ok(None);
        }
        let surroundings = surroundings?;
        if task.agent != DEFAULT_AGENT {
            cx.tools
                .config
                .agent(&task.agent, Ability::Any, &cx.stage, &cx.env.project)?;
        }
        Ok(Some(surroundings))
    }

    fn is_skipped(&self, scope: &Scope) -> Result<bool> {
        let Some(condition) = &self.task.skip_condition else {
            return Ok(false);
        };
        let verdict = Condition::parse_checked(condition)?.evaluate(scope)?;
        if verdict.holds {
            let reason = verdict
                .reason
                .map(|reason| format!(": {}", reason.expose_text()))
                .unwrap_or_default();
            self.tasks.cx.note(&format!("{} is skipped{reason}", self.label()));
        }
        Ok(verdict.holds)
    }

    pub async fn execute(&self, surroundings: TaskInputs) -> Result<Outputs, Stop> {
        let Self { tasks, point, task, .. } = *self;
        let cx = &tasks.cx;
        let workspace = if task.kind.is_program() {
            Some(workspace_of(tasks)?)
        } else {
            None
        };
        let name = format!("{point}/{}", task.name);
        let site = workspace.as_deref().map(|workspace| LaunchSite {
            workspace,
            dir: &tasks.workflow.source.dir,
            connection: &tasks.workflow.connection,
            name: &name,
        });
        let key = self.key.to_string()[..KEY_LENGTH].to_owned();
        let variables = context::environment_variables(tasks, point, &key, workspace.as_deref());
        let files = context::input_files(tasks, &surroundings.scope);
        let readable = tasks
            .context()
            .shared
            .as_ref()
            .map(|shared| shared.readable.clone())
            .unwrap_or_default();
        let execution = TaskExecution {
            task,
            surroundings,
            idempotency_key: key,
            site,
            run_env: variables,
            run_files: files,
            readable,
            needs_outputs: !tasks.is_teardown(point),
            cx,
        };
        (cx.tools.implementations.run_task)(execution).await
    }
}

/// Returns the workspace that the tasks share, and makes it on first use.
fn workspace_of(tasks: &Tasks) -> Result<Arc<Workspace>> {
    let mut context = tasks.context();
    if let Some(workspace) = &context.workspace {
        return Ok(workspace.clone());
    }
    let workspace = Arc::new(tasks.cx.tools.runner.workspace()?);
    tasks
        .cx
        .check_out_source(&workspace, &tasks.workflow.source, context.checkout.as_ref())?;
    context.workspace = Some(workspace.clone());
    Ok(workspace)
}
