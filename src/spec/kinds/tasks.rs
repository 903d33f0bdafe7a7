//! Hooks, handlers and their tasks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApprovalOptions, Container, ContextRef, Http, Kind, Named, Notification, PollingConfig, Script, Sharing};
use crate::base::Json;
use crate::base::text::pointer_segment;

/// The steps at which hooks can ready a workspace for its plan.
pub const READYING_STEPS: [&str; 3] = ["init.before", "init.after", "plan.before"];

/// Tasks, by when they run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Hooks {
    /// Before anything else.
    pub on_init: Vec<Task>,
    /// After success.
    pub on_success: Vec<Task>,
    /// After failure.
    pub on_failure: Vec<Task>,
    /// After either.
    pub on_completion: Vec<Task>,
    /// Around a provider's own steps, by provider name.
    pub provider: BTreeMap<String, ProviderHooks>,
}

/// One list of hooks.
pub struct Point<'a> {
    /// Such as `onInit` or `deploy.plan.after`.
    pub name: String,
    /// From `hooks`.
    pub pointer: String,
    pub provider: Option<&'a str>,
    pub tasks: &'a [Task],
}

impl Hooks {
    /// Those that have tasks.
    pub fn points(&self) -> Vec<Point<'_>> {
        let own = [
            ("onInit", &self.on_init),
            ("onSuccess", &self.on_success),
            ("onFailure", &self.on_failure),
            ("onCompletion", &self.on_completion),
        ];
        let mut all = Vec::from(own.map(|(name, tasks)| Point {
            name: name.into(),
            pointer: name.into(),
            provider: None,
            tasks,
        }));
        for (provider, hooks) in &self.provider {
            for (goal, Steps { init, plan, apply, output, destroy }) in
                [("deploy", &hooks.deploy), ("destroy", &hooks.destroy)]
            {
                for (step, around) in
                    [("init", init), ("plan", plan), ("apply", apply), ("output", output), ("destroy", destroy)]
                {
                    all.extend([("before", &around.before), ("after", &around.after)].map(|(side, tasks)| Point {
                        name: format!("{goal}.{step}.{side}"),
                        pointer: format!("provider/{}/{goal}/{step}/{side}", pointer_segment(provider)),
                        provider: Some(provider),
                        tasks,
                    }));
                }
            }
        }
        all.retain(|point| !point.tasks.is_empty());
        all
    }
}

/// Tasks around a provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderHooks {
    /// When deploying.
    pub deploy: Steps,
    /// When destroying.
    pub destroy: Steps,
}

/// A provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Steps {
    /// Preparing the workspace.
    pub init: Around,
    /// Planning.
    pub plan: Around,
    /// Applying.
    pub apply: Around,
    /// Reading outputs.
    pub output: Around,
    /// Destroying.
    pub destroy: Around,
}

/// Tasks on either side of a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Around {
    /// Before it.
    pub before: Vec<Task>,
    /// After it.
    pub after: Vec<Task>,
}

/// One hook or task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Task {
    /// Its name among its neighbours.
    #[schemars(length(min = 1))]
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does. Default: the type whose settings are given.
    pub r#type: Option<TaskType>,
    /// Settings, under the type's name.
    pub options: Option<TaskOptions>,
    /// The Driver to run.
    pub driver: Option<HandlerRef>,
    /// The WorkflowHandler to run.
    pub workflow_handler: Option<HandlerRef>,
    /// `continue` carries on when it fails.
    pub on_failure: Option<OnFailure>,
    /// Tasks in the same list that must finish first. Reading a task's output implies this.
    pub depends_on: Vec<Named>,
    /// Where it runs: the first agent or pool that can. Default: where its resource's programs run.
    pub agents: Vec<Named>,
    /// How long each try may take. Default: 600 for a program, 60 for a request or a mail, and no limit for an approval.
    pub timeout_seconds: Option<u32>,
    /// Skip it in later runs once it has succeeded.
    pub execute_once: bool,
    /// Run it in drift checks too. It is for a program that readies the workspace, around `init` or before `plan`.
    pub during_drift: bool,
    /// When to skip it.
    pub skip_config: SkipConfig,
    /// Values that it gives, by name. Default: what a program writes to `$TRUEUP_OUTPUTS`.
    pub outputs: BTreeMap<String, Json>,
}

impl Task {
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
    pub fn key(self) -> String {
        crate::base::text::plain(&serde_json::to_value(self).unwrap_or_default())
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
    /// An expression that is true when it should be skipped.
    pub condition: Option<String>,
    /// Skip it when destroying.
    pub skip_on_destroy: bool,
}

/// A task's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TaskOptions {
    /// For `type: container`.
    pub container: Option<Container>,
    /// For `type: http`.
    pub http: Option<Http>,
    /// For `type: script`.
    pub script: Option<Script>,
    /// For `type: approval`.
    pub approval: Option<ApprovalOptions>,
    /// For `type: notification`.
    pub notification: Option<Notification>,
}

impl TaskOptions {
    /// The types that have settings here.
    pub fn given(&self) -> Vec<TaskType> {
        let all = [
            (self.container.is_some(), TaskType::Container),
            (self.http.is_some(), TaskType::Http),
            (self.script.is_some(), TaskType::Script),
            (self.approval.is_some(), TaskType::Approval),
            (self.notification.is_some(), TaskType::Notification),
        ];
        all.into_iter().filter_map(|(is_given, kind)| is_given.then_some(kind)).collect()
    }

    pub fn success_condition(&self) -> Option<String> {
        let container = self.container.iter().flat_map(|container| &container.success_condition);
        let http = self.http.iter().flat_map(|http| &http.success_condition);
        container.chain(http).chain(self.script.iter().flat_map(|script| &script.success_condition)).next().cloned()
    }
}

/// A handler by name, or one written in place. Text alone is the name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct HandlerRef {
    /// The WorkflowHandler or Driver.
    pub name: Option<String>,
    /// The handler, in place.
    pub data: Option<Box<Handler>>,
}

impl HandlerRef {
    /// Whichever is given, with the kind that it names and its key.
    pub fn either<'a>(driver: &'a Option<Self>, handler: &'a Option<Self>) -> Option<(Kind, &'static str, &'a Self)> {
        let driver = driver.as_ref().map(|driver| (Kind::Driver, "driver", driver));
        handler.as_ref().map(|handler| (Kind::WorkflowHandler, "workflowHandler", handler)).or(driver)
    }
}

/// A reusable container, HTTP or script task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["config"]))]
pub struct Handler {
    /// What it runs.
    pub config: HandlerConfig,
    /// Values, read as `$(current.input.NAME)$`. Its user's variables of the same names replace them.
    pub inputs: Vec<ContextRef>,
    /// Values that it gives, by name, such as `$(current.output.id)$`.
    pub outputs: BTreeMap<String, Json>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}

/// What a handler runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HandlerConfig {
    /// Its type.
    pub r#type: Option<TaskType>,
    /// For `type: container`.
    pub container: Option<Container>,
    /// For `type: http`.
    pub http: Option<Http>,
    /// For `type: script`.
    pub script: Option<Script>,
    /// For `type: function`: code that Rafay builds and hosts. It is an error.
    pub function: Option<Json>,
    /// How long each try may take.
    pub timeout_seconds: Option<u32>,
    /// How often to try again.
    pub max_retry_count: Option<u32>,
    /// When it counts as a success.
    pub success_condition: Option<String>,
    /// Run it again until it succeeds.
    pub polling_config: Option<PollingConfig>,
}

impl HandlerConfig {
    pub fn options(&self) -> TaskOptions {
        let Self { container, http, script, .. } = self.clone();
        TaskOptions { container, http, script, ..TaskOptions::default() }
    }
}
