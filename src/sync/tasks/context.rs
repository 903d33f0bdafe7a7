//! Provides what a task can know about its run, through expressions, environment variables and files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::Tasks;
use crate::base::expr::Scope;
use crate::base::text::plain;
use crate::base::{Checkout, Digest, Json, RepoPath, Value};
use crate::infra::exec::Workspace;
use crate::model::plan::tasks::{resource_scope_value, set_in_scope};
use crate::model::plan::{Action, Change, Outputs, Plan};
use crate::model::record::Attempt;
use crate::model::spec::HookPoint;
use crate::provider::SharedWorkspace;

/// How far a deploy, a destroy or an action has got.
#[derive(Default)]
pub struct TaskContext {
    /// The folder in which programs run.
    pub workspace: Option<Arc<Workspace>>,
    /// What a module's hooks see of the repository.
    pub checkout: Option<Checkout>,
    /// This field is set if the tasks share their workspace with the provider.
    pub shared: Option<SharedWorkspace>,
    pub plan: Option<ShownPlan>,
    /// The plan as the provider's program describes it. It is set in a preview, whose tasks share no workspace with it.
    pub plan_json: Option<String>,
    /// What is to be pruned after the plan has been applied.
    pub prunes: Vec<Change>,
    pub is_destroy_approved: bool,
    /// The resource's own outputs. They are those of the last deploy until there are new ones.
    pub outputs: Option<Outputs>,
    /// The error that the work ended with. It is `None` until the end, and empty after a success.
    pub error: Option<String>,
}

/// A plan as tasks read it.
pub struct ShownPlan {
    pub digest: Digest,
    json: Json,
}

impl TaskContext {
    /// Lets later tasks read a plan. `masked` has its changes, and the prunes after it, with secrets masked.
    pub fn show_plan(&mut self, plan: &Plan, masked: &[Change]) {
        let mut json = json!({"changes": masked});
        for action in [
            Action::Create,
            Action::Adopt,
            Action::Update,
            Action::Replace,
            Action::Delete,
        ] {
            json[plain(&json!(action))] = masked.iter().filter(|change| change.action == action).count().into();
        }
        let changes: Vec<_> = plan
            .changes
            .iter()
            .chain(&self.prunes)
            .map(|change| (&change.id, change.action, change.fingerprint))
            .collect();
        self.plan = Some(ShownPlan {
            digest: Digest::of(&changes),
            json,
        });
    }

    pub fn state(&self) -> &'static str {
        match self.error.as_deref() {
            None => "inprogress",
            Some("") => "success",
            Some(_) => "failed",
        }
    }
}

/// Returns the values that a task's expressions can read.
pub fn scope(tasks: &Tasks, attempt: &Attempt) -> Scope {
    let context = tasks.context();
    let task_outputs = Value::map(
        attempt
            .outputs
            .iter()
            .map(|(task, outputs)| (task, Value::map([("output", Value::Map(outputs.clone()))]))),
    );
    let plan = context
        .plan
        .as_ref()
        .map_or(Value::Unknown, |plan| plan.json.clone().into());

    let mut scope = tasks.workflow.scope.clone();
    set_in_scope(
        &mut scope,
        &["trigger", "payload", "action"],
        tasks.action.as_str().into(),
    );
    set_in_scope(
        &mut scope,
        &["trigger", "payload", "username"],
        attempt.by.as_str().into(),
    );
    set_in_scope(&mut scope, &["current", "task"], task_outputs.clone());
    set_in_scope(&mut scope, &["current", "state"], context.state().into());
    set_in_scope(
        &mut scope,
        &["current", "error"],
        context.error.as_deref().unwrap_or_default().into(),
    );
    set_in_scope(&mut scope, &["current", "plan"], plan);
    if let Some(resource) = &tasks.workflow.task_set.resource_name {
        let outputs = match &context.outputs {
            Some(outputs) => resource_scope_value(outputs),
            None => Value::map([("output", Value::Unknown)]),
        };
        set_in_scope(&mut scope, &["resource", resource], outputs);
        set_in_scope(&mut scope, &["resource", resource, "task"], task_outputs);
    }
    scope
}

/// Returns the environment variables that tell a program about its run.
pub fn environment_variables(
    tasks: &Tasks,
    point: HookPoint,
    idempotency_key: &str,
    workspace: Option<&Workspace>,
) -> BTreeMap<String, String> {
    let context = tasks.context();
    let root = workspace.map(|workspace| workspace.source_path(&RepoPath::root()).display().to_string());
    let own = [
        ("TRUEUP_PROJECT", &*tasks.cx.env.project),
        ("TRUEUP_ENVIRONMENT", &tasks.cx.env.name),
        ("TRUEUP_RESOURCE", &tasks.resource),
        ("TRUEUP_ACTION", &tasks.action),
        ("TRUEUP_POINT", &point.to_string()),
        ("TRUEUP_STATE", context.state()),
        ("TRUEUP_ERROR", context.error.as_deref().unwrap_or_default()),
        ("TRUEUP_IDEMPOTENCY_KEY", idempotency_key),
        ("TRUEUP_WORKSPACE", &root.unwrap_or_default()),
    ];
    let mut variables = BTreeMap::from(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    if let Some(shared) = &context.shared {
        variables.extend(shared.env.clone());
    }
    variables
}

/// Returns the contents of the files that a program is given, each under the variable that will have its path.
pub fn input_files(tasks: &Tasks, scope: &Scope) -> BTreeMap<String, String> {
    let context = tasks.context();
    let exposed = |name: &str| scope.get(name).map(Value::expose).unwrap_or_default();
    let current = exposed("current");
    let outputs = context.outputs.clone().map(|outputs| Value::Map(outputs).expose());
    let inputs = json!({"var": exposed("var"), "input": current["input"], "task": current["task"], "output": outputs});

    let mut files = BTreeMap::from([("TRUEUP_INPUTS".to_owned(), inputs.to_string())]);
    if let Some(plan) = &context.plan {
        files.insert("TRUEUP_PLAN".to_owned(), plan.json.to_string());
    }
    if let Some(plan_json) = &context.plan_json {
        files.insert("TRUEUP_PLAN_JSON".to_owned(), plan_json.clone());
    }
    files
}
