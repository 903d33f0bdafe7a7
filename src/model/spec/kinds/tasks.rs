//! Tasks, and the handlers that make a task reusable.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApprovalOptions, Container, ContextRef, Http, Kind, Named, Notification, PollingConfig, Script, Sharing};
use crate::base::Json;
use crate::base::text::plain;

/// One task of a hook, an action, a schedule or a `custom` resource.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Task {
    /// The task's name, which must be unique in its list.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A description of what the task is for.
    pub description: Option<String>,
    /// The type of task. Default: the type whose settings are given.
    pub r#type: Option<TaskType>,
    /// The task's settings, under the name of its type.
    pub options: Option<TaskOptions>,
    /// The Driver to run.
    pub driver: Option<HandlerRef>,
    /// The WorkflowHandler to run.
    pub workflow_handler: Option<HandlerRef>,
    /// With `continue`, the run carries on if this task fails.
    pub on_failure: Option<OnFailure>,
    /// The tasks in the same list that must finish before this one starts. Reading another task's output adds a
    /// dependency too.
    pub depends_on: Vec<Named>,
    /// The agents or pools that may run the task. trueup uses the first one that can. Default: those that run the
    /// resource's programs.
    pub agents: Vec<Named>,
    /// The time limit for each attempt. Default: 600 for a container or a script, 60 for a request or an e-mail, and no
    /// limit for an approval.
    pub timeout_seconds: Option<u32>,
    /// Whether later runs skip the task once it has succeeded.
    pub execute_once: bool,
    /// Whether the task runs in drift checks too. Use it for a program that prepares the workspace, around `init` or
    /// before `plan`.
    pub during_drift: bool,
    /// Whether a hook at `plan.after` of a deploy also runs in the previews of trusted pull requests, as the base branch
    /// has it. Its failure then fails `trueup/plan`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    /// When to skip the task.
    pub skip_config: SkipConfig,
    /// The task's outputs, by name. Default: what the program writes to `$TRUEUP_OUTPUTS`.
    pub outputs: BTreeMap<String, Json>,
}

impl Task {
    /// Returns the task's handler, in the form that [`HandlerRef::either`] gives.
    pub fn handler(&self) -> Option<(Kind, &'static str, &HandlerRef)> {
        HandlerRef::either(&self.driver, &self.workflow_handler)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TaskType {
    Container,
    Http,
    Script,
    Approval,
    Notification,
    Driver,
    WorkflowHandler,
    Function,
}

impl TaskType {
    /// Returns the type's name as a spec spells it.
    pub fn key(self) -> String {
        plain(&serde_json::to_value(self).unwrap_or_default())
    }

    pub fn is_handler(self) -> bool {
        matches!(self, Self::Driver | Self::WorkflowHandler)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    Continue,
}

/// When to skip a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SkipConfig {
    /// An expression that is true when the task should be skipped.
    pub condition: Option<String>,
    /// Whether a destroy skips the task.
    pub skip_on_destroy: bool,
}

/// A task's settings, under the name of its type.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TaskOptions {
    /// The settings for `type: container`.
    pub container: Option<Container>,
    /// The settings for `type: http`.
    pub http: Option<Http>,
    /// The settings for `type: script`.
    pub script: Option<Script>,
    /// The settings for `type: approval`.
    pub approval: Option<ApprovalOptions>,
    /// The settings for `type: notification`.
    pub notification: Option<Notification>,
}

impl TaskOptions {
    /// Returns the task types that have settings here.
    pub fn configured_types(&self) -> Vec<TaskType> {
        let types = [
            (TaskType::Container, self.container.is_some()),
            (TaskType::Http, self.http.is_some()),
            (TaskType::Script, self.script.is_some()),
            (TaskType::Approval, self.approval.is_some()),
            (TaskType::Notification, self.notification.is_some()),
        ];
        types
            .into_iter()
            .filter(|(_, is_set)| *is_set)
            .map(|(task_type, _)| task_type)
            .collect()
    }

    pub fn success_condition(&self) -> Option<String> {
        let container = self
            .container
            .as_ref()
            .and_then(|container| container.success_condition.as_ref());
        let http = self.http.as_ref().and_then(|http| http.success_condition.as_ref());
        let script = self
            .script
            .as_ref()
            .and_then(|script| script.success_condition.as_ref());
        container.or(http).or(script).cloned()
    }
}

/// A handler by name, or an inline handler. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct HandlerRef {
    /// The name of a WorkflowHandler or a Driver.
    pub name: Option<String>,
    /// An inline handler to use in place of a named one.
    pub data: Option<Box<Handler>>,
}

impl HandlerRef {
    /// Returns whichever reference is set, with the kind that it names and the key that it is under. If both are set,
    /// the WorkflowHandler wins.
    pub fn either<'a>(driver: &'a Option<Self>, handler: &'a Option<Self>) -> Option<(Kind, &'static str, &'a Self)> {
        match (handler, driver) {
            (Some(handler), _) => Some((Kind::WorkflowHandler, "workflowHandler", handler)),
            (None, Some(driver)) => Some((Kind::Driver, "driver", driver)),
            (None, None) => None,
        }
    }
}

/// A reusable container, HTTP or script task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["config"]))]
pub struct Handler {
    /// What the handler runs.
    pub config: HandlerConfig,
    /// Contexts with the handler's inputs, which expressions read as `$(current.input.NAME)$`. The caller's variables
    /// of the same names override them.
    pub inputs: Vec<ContextRef>,
    /// The handler's outputs by name, such as `$(current.output.id)$`.
    pub outputs: BTreeMap<String, Json>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}

/// What a handler runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HandlerConfig {
    /// The type of task.
    pub r#type: Option<TaskType>,
    /// The settings for `type: container`.
    pub container: Option<Container>,
    /// The settings for `type: http`.
    pub http: Option<Http>,
    /// The settings for `type: script`.
    pub script: Option<Script>,
    /// The settings for `type: function`, which is code that Rafay builds and hosts. Using it is an error.
    pub function: Option<Json>,
    /// The time limit for each attempt.
    pub timeout_seconds: Option<u32>,
    /// How many times to retry after a failure.
    pub max_retry_count: Option<u32>,
    /// An expression that is true when the task has succeeded.
    pub success_condition: Option<String>,
    /// Repeats the task until it succeeds.
    pub polling_config: Option<PollingConfig>,
}

impl HandlerConfig {
    /// Returns the handler's settings in the form that a task has them.
    pub fn options(&self) -> TaskOptions {
        TaskOptions {
            container: self.container.clone(),
            http: self.http.clone(),
            script: self.script.clone(),
            ..TaskOptions::default()
        }
    }
}
