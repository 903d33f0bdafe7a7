//! The Environment kind, with its target, promotion and drift settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, ContextFile, ContextRef, EnvVar, Hooks, IgnoreRule, LATEST, Labels, NAME_PATTERN, Named, OptOut,
    ResourceEntry, Sharing, TaskSchedule, Variable, VersionState,
};

/// One running deployment: a template or a list of resources, with values, a target and a stage.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Environment {
    /// The environment template to deploy.
    pub template: Option<TemplateRef>,
    /// The environment's own resources, in addition to the template's or in place of a template.
    pub resources: Vec<ResourceEntry>,
    /// The stage whose branch this Environment is read from. It is required if the config file lists several stages.
    pub stage: Option<String>,
    /// The target, or targets, to deploy to. Default: `default`.
    pub target: Option<TargetRef>,
    /// The environments that must be healthy before this one is deployed, as `name` or `project/name`.
    pub depends_on: Vec<Named>,
    /// The workloads. Each `dedicated` resource gets one instance for each of them.
    pub workloads: Vec<Workload>,
    /// ConfigContexts to take values from. A later context overrides an earlier one, and `variables` overrides them
    /// all.
    pub contexts: Vec<ContextRef>,
    /// Values for the resources' variables. They override every other level, and each must reach a resource.
    pub variables: Vec<Variable>,
    /// Environment variables for the programs that the resources run.
    pub env_vars: Vec<EnvVar>,
    /// Files for the programs that a resource runs.
    pub files: Vec<ContextFile>,
    /// The conditions that a new release must meet before it is deployed here.
    pub promotion: Option<Promotion>,
    /// When to check for changes made outside Git, and what to do about them.
    pub drift: Drift,
    /// Which plans wait for `trueup approve`.
    pub approval: ApprovalMode,
    /// What happens when this Environment is removed from Git: `destroy` destroys it, `approve` waits for approval
    /// first, and `orphan` leaves everything running.
    pub deletion_policy: DeletionPolicy,
    /// The most items that one run may prune without approval. Default: 20.
    pub max_deletes: Option<u32>,
    /// The other projects that may read the environment's outputs.
    pub sharing: Option<Sharing>,
    /// Tasks that run before and after the environment's resources.
    pub hooks: Option<Box<Hooks>>,
    /// Deploys, destroys and tasks that run at set times.
    pub schedules: Vec<TaskSchedule>,
    /// The schedules that this environment skips for a while.
    pub schedule_optouts: Vec<OptOut>,
    /// Named operations that `trueup run` starts on request.
    pub actions: Vec<Action>,
    /// The resources to limit a run to.
    #[schemars(extend("x-unsupported" = "every changed resource is reconciled; an action can deploy some again"))]
    pub reconcile_resources: Vec<Named>,
    /// The names that this environment had before it was renamed, in the same project and stage. It keeps the state
    /// stored under them.
    pub previous_names: Vec<String>,
    /// The agents that may run programs, unless a resource or a task names its own. This overrides the template's
    /// `agents`.
    pub agents: Vec<Named>,
    /// Pools of agents that may run programs. They are tried after `agents`.
    pub agent_pools: Vec<Named>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}

/// An environment template and its version. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct TemplateRef {
    /// The template's name, or `project/name` for a template that another project shares.
    pub name: String,
    /// The template's version. Default: `latest`, which is the version that the stage's branch declares.
    pub version: Option<String>,
    /// The state that the version had when Rafay exported the Environment.
    #[schemars(extend("x-ignored" = "the template decides its versions' states"))]
    pub version_state: Option<VersionState>,
}

impl TemplateRef {
    /// Returns the version that the environment asks for, or `None` if it follows `latest`.
    pub fn pinned_version(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| *version != LATEST)
    }
}

/// One target, or several. With several, each gets a copy of the environment, named `ENVIRONMENT@TARGET`. A plain
/// string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct TargetRef {
    /// A single target: a Target, or a connection in the config file.
    pub name: Option<String>,
    /// The Targets or connections that each get a copy. These roll out in the order listed, and other copies in order
    /// of name.
    pub names: Vec<String>,
    /// Every Target that has all of these labels gets a copy.
    pub labels: Labels,
    /// Every Target that has all of these tags gets a copy.
    pub tags: Vec<String>,
    /// How many copies are changed at a time. After a failure, the copies that have not started are not changed.
    /// Default: 1.
    #[schemars(range(min = 1))]
    pub max_parallel: Option<u32>,
}

impl TargetRef {
    /// Returns whether the environment gets a copy on each of several targets.
    pub fn fans_out(&self) -> bool {
        !self.names.is_empty() || !self.labels.is_empty() || !self.tags.is_empty()
    }
}

/// A workload that gets its own instance of each `dedicated` resource. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct Workload {
    /// The workload's name. Expressions read it as `$(workload.name)$`.
    #[schemars(pattern(NAME_PATTERN))]
    pub name: String,
}

/// The conditions that a new release must meet before it is deployed to an environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Promotion {
    /// The environments that must have run the release, and been healthy, first.
    pub after: Vec<Named>,
    /// The variables whose values count as part of the release, such as an image tag.
    pub variables: Vec<String>,
    /// How long the environments in `after` must have run the release, such as `30m` or `2d`.
    pub soak: Option<String>,
    /// The times at which changes may, or may not, roll out.
    pub windows: Vec<Window>,
    /// Whether to keep a pull request open that promotes the newest release that has met the conditions.
    pub propose: bool,
}

/// A recurring period in which changes are allowed or denied.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["schedule", "duration"]))]
pub struct Window {
    /// If there is any `allow` window, changes roll out only during one. A `deny` window always takes precedence.
    pub r#type: WindowType,
    /// When the window opens, as five crontab fields.
    pub schedule: String,
    /// How long the window stays open, such as `8h`.
    pub duration: String,
    /// The IANA time zone of `schedule`, such as `Europe/Berlin`. Default: UTC.
    pub timezone: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WindowType {
    #[default]
    Allow,
    Deny,
}

/// The settings for drift checks, which look for changes made outside Git.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Drift {
    /// When to check: five crontab fields, an alias such as `@hourly`, or an interval such as `@every 30s`. Default:
    /// `*/10 * * * *`.
    pub schedule: Option<String>,
    /// The IANA time zone of `schedule`, such as `Europe/Berlin`. Default: UTC.
    pub timezone: Option<String>,
    /// What to do about drift. Default: `report` for stateful providers and credentials, and `repair` for the others.
    pub mode: Option<DriftMode>,
    /// Fields of Kubernetes objects that trueup neither compares nor writes once the object exists.
    pub ignore: Vec<IgnoreRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    Repair,
    Report,
    Off,
}

// The variants of `ApprovalMode` and of `DeletionPolicy` are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalMode {
    Never,
    #[default]
    Destructive,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeletionPolicy {
    Destroy,
    #[default]
    Approve,
    Orphan,
}
