//! The `custom` provider, whose work is done by the tasks that the resource declares.

use async_trait::async_trait;
use serde_json::json;

use super::{OwnTasks, Provider, ResourceContext, Session, single};
use crate::base::json::drop_unset;
use crate::base::text::list;
use crate::base::{Diagnostic, Digest, Json, Value, yaml};
use crate::model::plan::{
    Action, Change, Goal, Inputs, Inventory, Item, MaskedDiff, Outputs, Plan, Rendered, RenderedItem, Stop, Task,
};
use crate::model::source::{Capabilities, gather};
use crate::model::spec::{DriftMode, HookPoint};
use crate::provider::{NoTooling, Registration};
use crate::rules::ApprovedPlan;

const REALM: &str = "custom";

/// The name of the one rendered file, and the id of the one change.
const TASKS: &str = "tasks";

pub static REGISTRATION: Registration = Registration {
    provider: &Custom,
    tooling: &NoTooling,
    capabilities: Capabilities {
        is_stateful: false,
        shares_items: false,
        applies_objects: false,
        runs_module: false,
        keeps_state_file: false,
        provides_cluster: false,
        uses_connection: true,
        needs_source: false,
        source_settings: gather::SourceSettings::none,
        gather: gather::whole_folder,
        accepts_include: |_| true,
        is_validated_with_values: false,
        default_drift_mode: DriftMode::Repair,
    },
};

struct Custom;

#[async_trait]
impl Provider for Custom {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, _: &ResourceContext) -> Result<Rendered, Stop> {
        Ok(Rendered::from_iter([RenderedItem::text_file(
            TASKS,
            yaml::emit(&describe(inputs)),
        )]))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        let item = Item {
            realm: REALM.into(),
            key: cx.vault.id(),
        };
        Ok(Box::new(CustomSession {
            inputs: inputs.clone(),
            item,
            cx,
            task_outputs: None,
        }))
    }
}

fn tasks(inputs: &Inputs) -> impl Iterator<Item = &Task> {
    inputs
        .workflow
        .iter()
        .flat_map(|workflow| workflow.task_set.tasks_at(HookPoint::Tasks))
}

/// Returns what a reviewer needs to see. A handler's inputs are left out, since they may be secrets that are not yet
/// known as such.
fn describe(inputs: &Inputs) -> Json {
    let tasks: Json = tasks(inputs)
        .map(|task| (task.name.clone(), task.kind.describe()))
        .collect();
    let variables: Json = inputs
        .variables()
        .map(|(name, value)| (name.clone(), value.expose()))
        .collect();
    let files: Json = inputs
        .source
        .files
        .iter()
        .map(|(path, file)| (path.to_string(), Digest::of(&file.blob).short()))
        .collect();
    let mut description = json!({"tasks": tasks, "variables": variables, "files": files});
    drop_unset(&mut description, &["variables"]);
    description
}

struct CustomSession {
    inputs: Inputs,
    /// The one item that stands for all that the tasks have made.
    item: Item,
    cx: ResourceContext,
    /// The tasks' outputs, which are set once the tasks of a deploy have run. An error in the outputs is reported after
    /// the apply has been recorded.
    task_outputs: Option<Result<Outputs, Diagnostic>>,
}

impl CustomSession {
    fn deploy_change(&self, owned: &Inventory) -> Change {
        let was_applied = owned
            .get(&self.item)
            .is_some_and(|state| state.applied_digest.is_some());
        let before = if was_applied {
            self.cx.last_inputs.as_deref().map(describe)
        } else {
            None
        };
        let action = if before.is_some() {
            Action::Update
        } else {
            Action::Create
        };
        let diff = MaskedDiff::of_objects(before.as_ref(), Some(&describe(&self.inputs)), &self.cx.redactor);
        self.change(action, diff)
    }

    fn change(&self, action: Action, diff: MaskedDiff) -> Change {
        let is_destroy = action == Action::Delete;
        let running: Vec<&String> = tasks(&self.inputs)
            .filter(|task| !(is_destroy && task.skipped_on_destroy))
            .map(|task| &task.name)
            .collect();
        let note = if running.is_empty() {
            "no task runs".to_owned()
        } else {
            format!("runs {}", list(running, 10))
        };
        let mut change = Change::new(
            action,
            TASKS,
            diff.with_note(&note, &self.cx.redactor),
            self.inputs.digest(),
        );
        change.loses_data = is_destroy;
        change
    }

    /// Returns the outputs' names, which is all that is known before the tasks have run.
    fn unknown_outputs(&self) -> Outputs {
        let declared = self
            .inputs
            .workflow
            .iter()
            .flat_map(|workflow| workflow.task_set.outputs.keys());
        let names = tasks(&self.inputs).map(|task| &task.name).chain(declared);
        names.map(|name| (name.clone(), Value::Unknown)).collect()
    }
}

#[async_trait]
impl Session for CustomSession {
    fn realm(&self) -> &str {
        REALM
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    /// trueup cannot see what the tasks have made, so a plan has a change only when the tasks are due to run, and never
    /// shows drift.
    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        let changes = match goal {
            Goal::Remove(_) => vec![self.change(Action::Delete, MaskedDiff::default())],
            Goal::Converge if self.cx.is_new_deploy => vec![self.deploy_change(owned)],
            Goal::Converge | Goal::Repair => Vec::new(),
        };
        let outputs = if changes.is_empty() {
            self.cx.last_outputs.clone()
        } else {
            self.unknown_outputs()
        };
        Ok(Plan { goal, changes, outputs })
    }

    async fn run_own_tasks(&mut self, approved: &ApprovedPlan, tasks: &dyn OwnTasks) -> Result<(), Stop> {
        tasks.run().await?;
        if approved.plan().goal == Goal::Converge {
            self.task_outputs = Some(tasks.outputs());
        }
        Ok(())
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        single::record_applied(&self.cx, &self.item, approved.plan(), self.inputs.digest());
        Ok(())
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        match &self.task_outputs {
            Some(outputs) => Ok(outputs.clone()?),
            None => Ok(self.cx.last_outputs.clone()),
        }
    }
}
