use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, ContextRef, HandlerRef, Hooks, Labels, NAME_PATTERN, Named, ProviderKind, ProviderOptions,
    RepositoryOptions, Sharing, TaskSchedule, Variable,
};
use crate::base::Json;

pub const LATEST: &str = "latest";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VersionState {
    Draft,
    #[default]
    Active,
    Disabled,
}

/// The keys that both kinds of template have.
pub struct Versioning<'a> {
    pub version: Option<&'a str>,
    pub state: VersionState,
    pub disabled: &'a [String],
    pub deleted: &'a [String],
}

/// One piece of infrastructure: a provider, a source folder and variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["provider"]))]
pub struct ResourceTemplate {
    /// A name for this content. It freezes, with its sources, on the trunk. Without it the template follows its branch.
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
    /// `draft` keeps this version editable on the trunk; `disabled` stops new use.
    pub version_state: VersionState,
    /// Versions that no further environment may start to use.
    pub disabled_versions: Vec<String>,
    /// Versions to withdraw. Refused while they are in use.
    pub deleted_versions: Vec<String>,
    /// What applies the source folder.
    pub provider: ProviderKind,
    /// Settings, under the provider's name. Text in them may hold expressions.
    pub provider_options: ProviderOptions,
    /// Where the source folder is.
    pub repository_options: RepositoryOptions,
    /// Shared values, weaker than `variables`. A later context beats an earlier one.
    pub contexts: Vec<ContextRef>,
    /// The variables that this template takes.
    pub variables: Vec<Variable>,
    /// Which other projects may use its active versions.
    pub sharing: Option<Sharing>,
    /// Tasks that run around the provider's steps.
    pub hooks: Option<Box<Hooks>>,
    /// Work that `trueup run` starts.
    pub actions: Vec<Action>,
    /// Where programs run: the first of these, and then of `agentPools`, that can.
    pub agents: Vec<Named>,
    /// Pools of places where programs run.
    pub agent_pools: Vec<Named>,
    /// A handler that fetches the source.
    #[schemars(extend("x-ignored" = "sources are read from Git directly"))]
    pub artifact_driver: Option<HandlerRef>,
    /// A handler that fetches the source.
    #[schemars(extend("x-ignored" = "sources are read from Git directly"))]
    pub artifact_workflow_handler: Option<HandlerRef>,
    /// The paths that an environment template may patch.
    #[schemars(extend("x-ignored" = "templates cannot be patched; use variables"))]
    pub overrides: Option<Json>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}

/// A graph of resources.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["resources"]))]
pub struct EnvironmentTemplate {
    /// A name for this content. It freezes on the trunk, with the resource versions that it resolves to.
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
    /// `draft` keeps this version editable on the trunk; `disabled` stops new use.
    pub version_state: VersionState,
    /// Versions that no further environment may start to use.
    pub disabled_versions: Vec<String>,
    /// Versions to withdraw. Refused while they are in use.
    pub deleted_versions: Vec<String>,
    /// The resources. Those that do not depend on each other run at the same time.
    #[schemars(length(min = 1))]
    pub resources: Vec<ResourceEntry>,
    /// Shared values, weaker than `variables`. A later context beats an earlier one.
    pub contexts: Vec<ContextRef>,
    /// Values for the resources' variables, by equal name or by selector.
    pub variables: Vec<Variable>,
    /// Which other projects may use its active versions.
    pub sharing: Option<Sharing>,
    /// Tasks that run around the environment's resources.
    pub hooks: Option<Box<Hooks>>,
    /// Deploys, destroys and tasks on a timetable.
    pub schedules: Vec<TaskSchedule>,
    /// Work that `trueup run` starts.
    pub actions: Vec<Action>,
    /// Where programs run: the first of these, and then of `agentPools`, that can.
    pub agents: Vec<Named>,
    /// Pools of places where programs run.
    pub agent_pools: Vec<Named>,
    /// Which agents an environment may choose.
    #[schemars(extend("x-ignored" = "the operator limits each agent by stage and project"))]
    pub agent_override: Option<Json>,
    /// Which pools an environment may choose.
    #[schemars(extend("x-ignored" = "the operator limits each agent by stage and project"))]
    pub agent_pool_override: Option<Json>,
    /// Lets an environment add variables.
    #[schemars(extend("x-ignored" = "an Environment's variable must reach a resource"))]
    pub allow_new_inputs_during_publish: bool,
    /// A picture for Rafay's catalog.
    #[serde(rename = "iconURL")]
    #[schemars(extend("x-ignored" = "there is no catalog page"))]
    pub icon_url: Option<String>,
    /// Text for Rafay's catalog.
    #[schemars(extend("x-ignored" = "there is no catalog page"))]
    pub readme: Option<String>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}

/// One resource of an environment. With `provider` it is a resource template written in place.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct ResourceEntry {
    /// Its name in this environment, as in `$(resource."NAME".output.x.value)$`.
    #[schemars(pattern(NAME_PATTERN))]
    pub name: String,
    /// The object that it stands for, as `name` or `project/name`. Default: `name`.
    pub template: Option<String>,
    /// What that object is. Default: `resourcetemplate`, or `resource` with `type: static`.
    pub kind: Option<EntryKind>,
    /// `static` for something that is only read.
    pub r#type: Option<EntryType>,
    /// The version, and whether each workload gets its own.
    pub resource_options: ResourceOptions,
    /// Resources that must be healthy first. Reading a resource's output implies this.
    pub depends_on: Vec<Named>,
    /// In place: what applies the source folder.
    pub provider: Option<ProviderKind>,
    /// In place: the provider's settings.
    pub provider_options: Option<ProviderOptions>,
    /// In place: where the source folder is.
    pub repository_options: Option<RepositoryOptions>,
    /// Shared values for this resource alone.
    pub contexts: Vec<ContextRef>,
    /// Values for this resource alone, just stronger than its template's.
    pub variables: Vec<Variable>,
    /// Annotations, such as the status messages. They beat the template's.
    pub annotations: Labels,
    /// A `system` resource of `kind: cluster`, which this one's objects go to instead of the environment's target.
    pub cluster: Option<String>,
    /// Tasks that run around the provider's steps, beside its template's.
    pub hooks: Option<Box<Hooks>>,
    /// A patch to the resource template.
    #[schemars(extend("x-unsupported" = "templates cannot be patched; use variables"))]
    pub overrides: Option<Json>,
    /// Names that this resource had before. It keeps their state.
    pub previous_names: Vec<String>,
}

impl ResourceEntry {
    pub fn kind(&self) -> EntryKind {
        let is_static = self.r#type == Some(EntryType::Static);
        self.kind.unwrap_or(if is_static { EntryKind::Resource } else { EntryKind::ResourceTemplate })
    }

    pub fn refers_to(&self) -> &str {
        self.template.as_deref().unwrap_or(&self.name)
    }

    pub fn uses_template(&self) -> bool {
        self.provider.is_none() && self.kind() == EntryKind::ResourceTemplate
    }

    pub fn pinned_version(&self) -> Option<&str> {
        self.resource_options.version.as_deref().filter(|version| *version != LATEST)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    ResourceTemplate,
    Resource,
    Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryType {
    Dynamic,
    Static,
}

/// How a resource template is used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ResourceOptions {
    /// The template's version. Default: `latest`, which is what the branch declares.
    pub version: Option<String>,
    /// Make one instance, `NAME@WORKLOAD`, for each name in the Environment's `workloads`.
    pub dedicated: bool,
}
