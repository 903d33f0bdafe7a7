//! Defines tasks whose references to handlers have been resolved.
//!
//! A task's expressions are evaluated only when the task runs, because it can read the outputs of earlier tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::variable::into_text;
use super::{Outputs, ResolvedVariable};
use crate::base::expr::{Reference, Scope, Syntax, Template};
use crate::base::json::drop_unset;
use crate::base::{Code, Diagnostic, Digest, Json, MASK, Result, Value};
use crate::model::source::Source;
use crate::model::spec::{Container, Email, HookPoint, Http, Operation, Script};

/// The settings of a task whose values are often credentials.
const CREDENTIAL_SETTINGS: [&str; 3] = ["headers", "files", "imagePullCredentials"];

/// One step of a hook, an action or a `custom` resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    #[serde(rename = "work")]
    pub kind: TaskKind,
    /// The inputs of the task's handler, ordered so that each comes after the inputs that it reads.
    pub inputs: Vec<ResolvedVariable>,
    pub env: Vec<ResolvedVariable>,
    pub files: Vec<ResolvedVariable>,
    /// The declared outputs, with their expressions not yet evaluated.
    pub outputs: BTreeMap<String, Json>,
    /// The names of the tasks that must finish before this task starts.
    pub needs: BTreeSet<String>,
    pub agent: String,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub polling: Option<Polling>,
    /// The condition that must be true for the task to count as successful.
    #[serde(rename = "success")]
    pub success_condition: Option<String>,
    /// The condition under which the task is skipped.
    #[serde(rename = "skip")]
    pub skip_condition: Option<String>,
    /// Whether the task runs only once. Later deploys reuse its outputs.
    #[serde(rename = "once")]
    pub runs_once: bool,
    /// Whether the remaining tasks still run if this task fails.
    #[serde(rename = "continues")]
    pub continues_on_failure: bool,
    /// Whether the task is skipped during a destroy.
    #[serde(rename = "skips_destroy")]
    pub skipped_on_destroy: bool,
    /// Whether the task also runs during a drift check.
    pub during_drift: bool,
    /// Whether the task also runs in the preview of a pull request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_previews: bool,
}

/// What a task does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    Container(Box<Container>),
    Http(Box<Http>),
    Script(Script),
    Mail(Email),
    /// The task waits for an approval, and notifies these email addresses.
    Approval(Vec<String>),
}

/// How a task is repeated until its success condition is true.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Polling {
    /// The pause between two tries.
    pub repeat: Duration,
    /// How long to keep trying.
    pub until: Duration,
}

/// All the tasks of one resource, environment or action.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskSet {
    /// The tasks, by the hook point at which they run.
    pub points: BTreeMap<HookPoint, Vec<Task>>,
    /// Whether a destroy runs the tasks of a `custom` resource in reverse order.
    #[serde(rename = "reverses")]
    pub reverses_on_destroy: bool,
    /// The declared outputs of a `custom` resource, with their expressions not yet evaluated.
    pub outputs: BTreeMap<String, Json>,
    /// The `NAME` in `resource.NAME` under which the tasks read the resource that they belong to.
    #[serde(rename = "own")]
    pub resource_name: Option<String>,
    /// The environment variables that every task gets.
    pub env: Vec<ResolvedVariable>,
    /// The files that every task gets.
    pub files: Vec<ResolvedVariable>,
    /// The references that the tasks' expressions make.
    pub reads: BTreeSet<Reference>,
}

/// A set of tasks together with everything that they read, so that they can run after Git has stopped declaring them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workflow {
    #[serde(rename = "flow")]
    pub task_set: Arc<TaskSet>,
    pub scope: Scope,
    pub connection: String,
    pub source: Arc<Source>,
}

/// The evaluated values with which one task runs.
pub struct TaskInputs {
    /// The values that the task's expressions can read.
    pub scope: Scope,
    pub env: BTreeMap<String, Value>,
    /// The task's files, by path. Their content is in base64.
    pub files: BTreeMap<String, Value>,
}

impl TaskKind {
    /// Returns whether the task runs a container or a script.
    pub fn is_program(&self) -> bool {
        matches!(self, Self::Container(_) | Self::Script(_))
    }

    /// Describes the task as JSON, for a diff. Values that are often credentials are masked, unless they are
    /// expressions.
    pub fn describe(&self) -> Json {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        // The JSON has a single key, which is the name of the variant.
        if let Json::Object(variant) = &mut json {
            for settings in variant.values_mut().filter_map(Json::as_object_mut) {
                mask_literal_credentials(settings);
            }
        }
        json
    }
}

fn mask_literal_credentials(settings: &mut serde_json::Map<String, Json>) {
    for key in CREDENTIAL_SETTINGS {
        let Some(Json::Object(values)) = settings.get_mut(key) else {
            continue;
        };
        for value in values.values_mut() {
            if value.as_str().is_some_and(|text| !Template::may_be_in(text)) {
                *value = MASK.into();
            }
        }
    }
}

impl TaskSet {
    /// Returns the tasks that run at a hook point.
    pub fn tasks_at(&self, point: HookPoint) -> &[Task] {
        self.points.get(&point).map_or(&[], Vec::as_slice)
    }

    /// Returns whether any hook runs between the plan and the apply of a deploy.
    pub fn has_plan_review_hooks(&self) -> bool {
        self.points
            .keys()
            .any(|point| point.operation() == Some(Operation::Deploy) && point.reviews_plan())
    }

    /// Returns whether any hook runs a program in the workspace before the plan of a deploy. Only hooks whose
    /// `duringDrift` setting equals `during_drift` are considered.
    pub fn runs_program_before_plan(&self, during_drift: bool) -> bool {
        self.points
            .iter()
            .filter(|(point, _)| point.operation() == Some(Operation::Deploy) && point.prepares_plan())
            .flat_map(|(_, tasks)| tasks)
            .any(|task| task.kind.is_program() && task.during_drift == during_drift)
    }

    /// Returns a digest that changes when the tasks must run again.
    ///
    /// The digest leaves out the resource's name, the agents, and fields that are unset. A rename, a move to another
    /// agent, or a field that a later release of trueup adds is therefore no reason to run anything again.
    pub fn digest(&self) -> Digest {
        let mut normalised = self.clone();
        normalised.resource_name = None;
        for task in normalised.points.values_mut().flatten() {
            task.agent.clear();
        }
        let mut json = serde_json::to_value(normalised).unwrap_or_default();
        drop_unset(&mut json, &["value", "outputs"]);
        Digest::of(&json)
    }
}

impl Workflow {
    /// Returns a digest of the tasks, the values that they read, and the connection. The source is left out.
    pub fn digest(&self) -> Digest {
        Digest::of(&(self.task_set.digest(), &self.scope, &self.connection))
    }
}

impl TaskInputs {
    /// Evaluates a task's inputs, environment variables and files. `scope` is the workflow's scope together with the
    /// values that the run has added. Fails if the task reads an output that does not exist yet.
    pub fn evaluate(task_set: &TaskSet, task: &Task, mut scope: Scope) -> Result<Self> {
        set_in_scope(&mut scope, &["current", "input"], Value::Map(BTreeMap::new()));
        for input in &task.inputs {
            let value = require_known(input.evaluate(&scope)?, &input.name)?;
            set_in_scope(&mut scope, &["current", "input", &input.name], value);
        }

        let mut env = BTreeMap::new();
        for variable in task_set.env.iter().chain(&task.env) {
            let (name, text) = variable.evaluate_as_env(&scope)?;
            let text = require_known(text, &name)?;
            env.insert(name, text);
        }

        let mut files = BTreeMap::new();
        for file in task_set.files.iter().chain(&task.files) {
            let (path, content) = file.evaluate_as_file(&scope)?;
            let content = require_known(content, &path)?;
            files.insert(path, content);
        }
        Ok(Self { scope, env, files })
    }

    /// Evaluates the expressions in `text`, and returns the result as text. `key` names the setting in any error.
    pub fn evaluate_text(&self, key: &str, text: &str) -> Result<Value> {
        let value = Template::evaluate_text(text, Syntax::Spec, &self.scope)
            .map_err(|error| error.context(format!("`{key}`")))?;
        require_known(into_text(value), key)
    }

    /// Returns every value that the task can read.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.scope.values().chain(self.env.values()).chain(self.files.values())
    }
}

/// Returns `value`, or an error if any part of it is not known yet. `key` names the setting in the error.
pub fn require_known(value: Value, key: &str) -> Result<Value> {
    if value.has_unknown() {
        let message = format!("`{key}` reads an output that does not exist yet");
        return Err(Diagnostic::error(Code::UnknownReference, message)
            .help("move the task to a later point, or skip it with `skipConfig`"));
    }
    Ok(value)
}

/// Stores `value` at `path` in the scope, and creates the maps that lead to it. Does nothing if the path leads through
/// a value that is not a map.
pub fn set_in_scope(scope: &mut Scope, path: &[&str], value: Value) {
    let Some((first, rest)) = path.split_first() else {
        return;
    };
    let entry = scope
        .entry((*first).to_owned())
        .or_insert_with(|| Value::Map(BTreeMap::new()));
    if rest.is_empty() {
        *entry = value;
    } else if let Value::Map(children) = entry {
        set_in_scope(children, rest, value);
    }
}

/// Returns the value that expressions see as `resource.NAME`.
///
/// Each output appears as `output.KEY.value`. It also appears as `task.KEY.output`, because a `custom` resource has one
/// output for each of its tasks, and that is how Rafay's specs read them.
pub fn resource_scope_value(outputs: &Outputs) -> Value {
    let each_wrapped_in = |key: &str| {
        let entries = outputs
            .iter()
            .map(|(name, value)| (name, Value::map([(key, value.clone())])));
        Value::map(entries)
    };
    Value::map([
        ("output", each_wrapped_in("value")),
        ("task", each_wrapped_in("output")),
    ])
}
