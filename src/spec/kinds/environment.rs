use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, ContextFile, ContextRef, EnvVar, Hooks, IgnoreRule, LATEST, Labels, NAME_PATTERN, Named, OptOut,
    ResourceEntry, Sharing, TaskSchedule, Variable, VersionState,
};

/// One running copy: a template or resources, values, a target and a stage.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Environment {
    /// The environment template that it runs.
    pub template: Option<TemplateRef>,
    /// Resources of its own, instead of the template's or beside them.
    pub resources: Vec<ResourceEntry>,
    /// The stage whose branch it is read from. Required when the operator lists several.
    pub stage: Option<String>,
    /// Where it runs. Default: `default`.
    pub target: Option<TargetRef>,
    /// Environments that must be healthy first, as `name` or `project/name`.
    pub depends_on: Vec<Named>,
    /// The names that `dedicated` resources get an instance for.
    pub workloads: Vec<Workload>,
    /// Shared values, weaker than `variables`.
    pub contexts: Vec<ContextRef>,
    /// Values, the strongest of all. Each must reach a resource.
    pub variables: Vec<Variable>,
    /// Environment variables for programs.
    pub env_vars: Vec<EnvVar>,
    /// Files for programs.
    pub files: Vec<ContextFile>,
    /// What a new release must pass before it runs here.
    pub promotion: Option<Promotion>,
    /// When to look for changes made outside Git, and what to do about them.
    pub drift: Drift,
    /// Which plans wait for `trueup approve`.
    pub approval: ApprovalMode,
    /// What removing this Environment from Git does: ask first, destroy, or leave everything running.
    pub deletion_policy: DeletionPolicy,
    /// The most items that one run may prune without approval. Default: 20.
    pub max_deletes: Option<u32>,
    /// Which other projects may read its outputs.
    pub sharing: Option<Sharing>,
    /// Tasks that run around its resources.
    pub hooks: Option<Box<Hooks>>,
    /// Deploys, destroys and tasks on a timetable.
    pub schedules: Vec<TaskSchedule>,
    /// Schedules to skip for a while.
    pub schedule_optouts: Vec<OptOut>,
    /// Work that `trueup run` starts.
    pub actions: Vec<Action>,
    /// Limits a run to some resources.
    #[schemars(extend("x-unsupported" = "every changed resource is reconciled; an action can deploy some again"))]
    pub reconcile_resources: Vec<Named>,
    /// Names that this environment had before, in the same project and stage. It keeps their state.
    pub previous_names: Vec<String>,
    /// Where programs run, unless a resource or a task says otherwise. It beats the template's choice.
    pub agents: Vec<Named>,
    /// Pools of places where programs run.
    pub agent_pools: Vec<Named>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}

/// An environment template and its version. Text alone is the name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct TemplateRef {
    /// `name`, or `project/name` for a shared template.
    pub name: String,
    /// A version. Default: `latest`, which is what the stage's branch declares.
    pub version: Option<String>,
    /// The state that the version had when it was exported.
    #[schemars(extend("x-ignored" = "the template decides its versions' states"))]
    pub version_state: Option<VersionState>,
}

impl TemplateRef {
    pub fn pinned_version(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| *version != LATEST)
    }
}

/// One target, or a copy named `ENVIRONMENT@TARGET` on each of many. Text alone is the one target's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct TargetRef {
    /// A Target, or a connection in the operator's file.
    pub name: Option<String>,
    /// A copy on each of these Targets or connections. They roll out in this order, and others by name.
    pub names: Vec<String>,
    /// A copy on every Target with all of these labels.
    pub labels: Labels,
    /// A copy on every Target with all of these tags.
    pub tags: Vec<String>,
    /// How many copies change at a time. A failure stops those that have not begun. Default: 1.
    #[schemars(range(min = 1))]
    pub max_parallel: Option<u32>,
}

impl TargetRef {
    pub fn fans_out(&self) -> bool {
        !(self.names.is_empty() && self.labels.is_empty() && self.tags.is_empty())
    }
}

/// A user of dedicated resources. Text alone is its name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct Workload {
    /// Read as `$(workload.name)$`.
    #[schemars(pattern(NAME_PATTERN))]
    pub name: String,
}

/// A gate for new releases.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Promotion {
    /// Environments that must have run the release, healthy.
    pub after: Vec<Named>,
    /// Variables whose values are part of the release, such as an image tag.
    pub variables: Vec<String>,
    /// How long they must have run it, such as `30m` or `2d`.
    pub soak: Option<String>,
    /// Times when changes may, or may not, roll out.
    pub windows: Vec<Window>,
    /// Keep a pull request open that promotes the newest release that passed.
    pub propose: bool,
}

/// A recurring span of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["schedule", "duration"]))]
pub struct Window {
    /// With any `allow` window, changes roll out only inside one. A `deny` window always wins.
    pub r#type: WindowType,
    /// When it opens, in crontab's five fields.
    pub schedule: String,
    /// How long it stays open, such as `8h`.
    pub duration: String,
    /// An IANA zone, such as `Europe/Berlin`. Default: UTC.
    pub timezone: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WindowType {
    #[default]
    Allow,
    Deny,
}

/// Drift checks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Drift {
    /// Crontab's five fields, `@hourly` and the like, or `@every 30s`. Default: `*/10 * * * *`.
    pub schedule: Option<String>,
    /// An IANA zone, such as `Europe/Berlin`. Default: UTC.
    pub timezone: Option<String>,
    /// Default: `report` for stateful providers and credentials, and `repair` for the rest.
    pub mode: Option<DriftMode>,
    /// Fields of Kubernetes objects that are neither compared nor written once the object exists.
    pub ignore: Vec<IgnoreRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    Repair,
    Report,
    Off,
}

// Both are ordered from the loosest to the strictest.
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
