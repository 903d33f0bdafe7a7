//! Hooks, handlers and their tasks. They are validated, and reported as unsupported where they would run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContextRef, Labels, Named, Sharing};
use crate::base::Json;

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

/// Tasks around a provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderHooks {
    /// When deploying.
    pub deploy: Option<Steps>,
    /// When destroying.
    pub destroy: Option<Steps>,
}

/// A provider's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Steps {
    /// Preparing the workspace.
    pub init: Option<Around>,
    /// Planning.
    pub plan: Option<Around>,
    /// Applying.
    pub apply: Option<Around>,
    /// Reading outputs.
    pub output: Option<Around>,
    /// Destroying.
    pub destroy: Option<Around>,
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
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does.
    pub r#type: Option<TaskType>,
    /// Settings, under the type's name.
    pub options: Option<TaskOptions>,
    /// The Driver to run.
    pub driver: Option<HandlerRef>,
    /// The WorkflowHandler to run.
    pub workflow_handler: Option<HandlerRef>,
    /// `continue` carries on when it fails.
    pub on_failure: Option<OnFailure>,
    /// Tasks that must finish first.
    pub depends_on: Vec<Named>,
    /// Where it runs.
    pub agents: Vec<Named>,
    /// How long it may take.
    pub timeout_seconds: Option<u32>,
    /// Skip it in later runs once it has succeeded.
    pub execute_once: bool,
    /// When to skip it.
    pub skip_config: Option<SkipConfig>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// For `type: approval`: who may approve.
    pub approval: Option<Json>,
    /// For `type: notification`.
    pub notification: Option<Notification>,
}

/// A container to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Container {
    /// Its image.
    pub image: Option<String>,
    /// Its entry point.
    pub commands: Vec<String>,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// Its environment variables.
    pub env_vars: Labels,
    /// Files by path, in base64.
    pub files: Labels,
    /// Its working folder.
    pub working_dir_path: Option<String>,
    /// Thousandths of a core.
    pub cpu_limit_milli: Option<String>,
    /// Memory, in MB.
    pub memory_limit_mb: Option<String>,
    /// When it counts as a success.
    pub success_condition: Option<String>,
    /// `registry`, `username` and `password` for pulling the image.
    pub image_pull_credentials: Option<Json>,
    /// The cluster that runs it.
    pub kube_config_options: Option<Json>,
    /// The pod's labels, namespace, scheduling and security context.
    pub kube_options: Option<Json>,
    /// Its volumes.
    pub volumes: Vec<Volume>,
    /// One volume.
    pub volume_options: Option<Volume>,
}

/// A folder that is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Volume {
    /// Where it is mounted.
    pub mount_path: Option<String>,
    /// Back it with a claim.
    #[serde(rename = "usePVC")]
    pub use_pvc: bool,
    /// The claim's size.
    #[serde(rename = "pvcSizeGB")]
    pub pvc_size_gb: Option<String>,
    /// The claim's storage class.
    pub pvc_storage_class: Option<String>,
    /// Keep its content between runs.
    pub enable_backup_and_restore: bool,
}

/// An HTTP request.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Http {
    /// Its URL.
    pub endpoint: Option<String>,
    /// Its method.
    pub method: Option<String>,
    /// Its headers.
    pub headers: Labels,
    /// Its body.
    pub body: Option<String>,
    /// A CA to trust, in PEM.
    pub ca_cert: Option<String>,
    /// Do not check the server's certificate.
    pub insecure: bool,
    /// When it counts as a success.
    pub success_condition: Option<String>,
}

/// A script to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Script {
    /// Its text.
    pub script: Option<String>,
    /// Its environment variables.
    pub env_vars: Labels,
    /// When it counts as a success.
    pub success_condition: Option<String>,
}

/// A message to send.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Notification {
    /// `email`.
    pub r#type: Option<String>,
    /// The e-mail.
    pub email: Option<Email>,
}

/// An e-mail.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Email {
    /// From.
    pub sender: Option<String>,
    /// To.
    pub receivers: Vec<String>,
    /// Copies.
    pub ccs: Vec<String>,
    /// Blind copies.
    pub bccs: Vec<String>,
    /// Its subject.
    pub subject: Option<String>,
    /// Its text.
    pub body: Option<String>,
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

/// A reusable container, HTTP or script task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["config"]))]
pub struct Handler {
    /// What it runs.
    pub config: HandlerConfig,
    /// Values, read as `$(current.input.NAME)$`.
    pub inputs: Vec<ContextRef>,
    /// Values that it gives, by name.
    pub outputs: Option<Json>,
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
    /// For `type: function`: code that Rafay builds and hosts.
    pub function: Option<Json>,
    /// How long it may take.
    pub timeout_seconds: Option<u32>,
    /// How often to try again.
    pub max_retry_count: Option<u32>,
    /// When it counts as a success.
    pub success_condition: Option<String>,
    /// Durations under `repeat` and `until`.
    pub polling_config: Labels,
}

/// A graph of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Workflows {
    /// The tasks.
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkType {
    Deploy,
    Destroy,
    Workflows,
}

/// Work that runs on request.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Action {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does.
    pub r#type: Option<WorkType>,
    /// Values for it.
    pub context: Option<ContextRef>,
    /// Its tasks.
    pub workflows: Option<Workflows>,
    /// The resources that a deploy is limited to.
    pub reconcile_resources: Vec<Named>,
}

/// Work that runs on a timetable.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct TaskSchedule {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it does.
    pub r#type: Option<WorkType>,
    /// When it runs.
    pub cadence: Option<Cadence>,
    /// Values for it.
    pub context: Option<ContextRef>,
    /// Its tasks.
    pub workflows: Option<Workflows>,
    /// Whether, and how far, an environment may skip it.
    pub opt_out_options: Option<Json>,
}

/// When scheduled work runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Cadence {
    /// Crontab's five fields.
    pub cron_expression: Option<String>,
    /// An IANA zone.
    pub cron_timezone: Option<String>,
    /// How long after deployment, such as `8h`.
    pub time_to_live: Option<String>,
    /// Spreads starts over `maxInterval`.
    pub staggered: Option<Json>,
}
