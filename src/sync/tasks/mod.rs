//! Runs a single task, for a sync or for a preview. Nothing here can write to the store.
//!
//! A task is one piece of work that a spec declares, such as a script or an HTTP request.

pub mod context;
mod task;

use std::sync::{Mutex, MutexGuard};

use context::TaskContext;
pub use task::TaskRun;

use crate::base::{Digest, locked};
use crate::model::plan::{Action, Change, Goal, Inventory, Item, MaskedDiff, Plan, Workflow};
use crate::model::spec::{HookPoint, Operation};
use crate::provider::ResourceContext;
use crate::sync::context::Run;
use crate::sync::progress::{DAEMON, HOOKS};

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
    pub fn hooks(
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

    pub fn is_destroy(&self) -> bool {
        self.action == Operation::Destroy.name()
    }

    /// Returns whether `point` has the tasks with which a `custom` resource removes what it made.
    pub fn is_teardown(&self, point: HookPoint) -> bool {
        point == HookPoint::Tasks && self.is_destroy()
    }
}

/// Returns the prunes that follow `plan`. They have a plan of their own, but a hook that reviews the deploy's plan must
/// know of them.
pub fn prunes_after(run: &Run<'_>, plan: &Plan, wanted: &[Item], inventory: &Inventory) -> Vec<Change> {
    if plan.goal != Goal::Converge {
        return Vec::new();
    }
    let diff = MaskedDiff::default().with_note("pruned afterwards, unless another resource takes it", &run.redactor);
    let unwanted = inventory.keys().filter(|item| wanted.binary_search(item).is_err());
    unwanted
        .map(|item| Change::new(Action::Delete, &item.key, diff.clone(), Digest::default()))
        .collect()
}
