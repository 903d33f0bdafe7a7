//! The ResourceTemplate and EnvironmentTemplate kinds, and the entries of a `resources` list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, ContextRef, HandlerRef, Hooks, Labels, NAME_PATTERN, Named, ProviderKind, ProviderOptions,
    RepositoryOptions, Sharing, TaskSchedule, Variable,
};
use crate::base::Json;

/// The version name that stands for whichever version the branch declares.
pub const LATEST: &str = "latest";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VersionState {
    Draft,
    #[default]
    Active,
    Disabled,
}

/// The version keys, which both kinds of template have.
pub struct Versioning<'a> {
    pub version: Option<&'a str>,
    pub state: VersionState,
    pub disabled: &'a [String],
    pub deleted: &'a [String],
}

impl Versioning<'_> {
    /// Returns whether `deletedVersions` lists a version.
    pub fn deletes(&self, version: &str) -> bool {
        self.deleted.iter().any(|deleted| deleted == version)
    }
}

/// One reusable piece of infrastructure: a provider, a source folder and variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["provider"]))]
pub struct ResourceTemplate {
    /// The name of this version. When it reaches the trunk, the spec and its sources are frozen under this name. A
    /// template with no version follows its branch.
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
    /// The state of this version. A `draft` stays editable on the trunk, and a `disabled` version accepts no new users.
    pub version_state: VersionState,
    /// Versions that accept no new users. Environments that already run one may keep it.
    pub disabled_versions: Vec<String>,
    /// Versions to delete. A deletion is refused while the version is in use.
    pub deleted_versions: Vec<String>,
    /// The provider that applies the source folder.
    pub provider: ProviderKind,
    /// The provider's settings, under the provider's name. Text in them may contain expressions.
    pub provider_options: ProviderOptions,
    /// The location of the source folder.
    pub repository_options: RepositoryOptions,
    /// ConfigContexts to take values from. A later context overrides an earlier one, and `variables` overrides them
    /// all.
    pub contexts: Vec<ContextRef>,
    /// The variables that the template accepts.
    pub variables: Vec<Variable>,
    /// The other projects that may use the template's active versions.
    pub sharing: Option<Sharing>,
    /// Tasks that run before and after the provider's steps.
    pub hooks: Option<Box<Hooks>>,
    /// Named operations that `trueup run` starts on request.
    pub actions: Vec<Action>,
    /// The agents that may run programs. trueup uses the first one that can, and then tries `agentPools`.
    pub agents: Vec<Named>,
    /// Pools of agents that may run programs. They are tried after `agents`.
    pub agent_pools: Vec<Named>,
    /// A Driver that fetches the source.
    #[schemars(extend("x-ignored" = "sources are read from Git directly"))]
    pub artifact_driver: Option<HandlerRef>,
    /// A WorkflowHandler that fetches the source.
    #[schemars(extend("x-ignored" = "sources are read from Git directly"))]
    pub artifact_workflow_handler: Option<HandlerRef>,
    /// The paths in this template that an environment template may patch.
    #[schemars(extend("x-ignored" = "templates cannot be patched; use variables"))]
    pub overrides: Option<Json>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}

/// A reusable set of resources and the dependencies between them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["resources"]))]
pub struct EnvironmentTemplate {
    /// The name of this version. When it reaches the trunk, the spec is frozen under this name, together with the
    /// resource template versions that it resolves to.
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
    /// The state of this version. A `draft` stays editable on the trunk, and a `disabled` version accepts no new users.
    pub version_state: VersionState,
    /// Versions that accept no new users. Environments that already run one may keep it.
    pub disabled_versions: Vec<String>,
    /// Versions to delete. A deletion is refused while the version is in use.
    pub deleted_versions: Vec<String>,
    /// The template's resources. Those that do not depend on each other run at the same time.
    #[schemars(length(min = 1))]
    pub resources: Vec<ResourceEntry>,
    /// ConfigContexts to take values from. A later context overrides an earlier one, and `variables` overrides them
    /// all.
    pub contexts: Vec<ContextRef>,
    /// Values for the resources' variables. Each goes to the variables of the same name, or to those that its selectors
    /// match.
    pub variables: Vec<Variable>,
    /// The other projects that may use the template's active versions.
    pub sharing: Option<Sharing>,
    /// Tasks that run before and after the environment's resources.
    pub hooks: Option<Box<Hooks>>,
    /// Deploys, destroys and tasks that run at set times.
    pub schedules: Vec<TaskSchedule>,
    /// Named operations that `trueup run` starts on request.
    pub actions: Vec<Action>,
    /// The agents that may run programs. trueup uses the first one that can, and then tries `agentPools`.
    pub agents: Vec<Named>,
    /// Pools of agents that may run programs. They are tried after `agents`.
    pub agent_pools: Vec<Named>,
    /// The agents that an environment may choose.
    #[schemars(extend("x-ignored" = "the operator limits each agent by stage and project"))]
    pub agent_override: Option<Json>,
    /// The agent pools that an environment may choose.
    #[schemars(extend("x-ignored" = "the operator limits each agent by stage and project"))]
    pub agent_pool_override: Option<Json>,
    /// Whether an environment may add variables.
    #[schemars(extend("x-ignored" = "an Environment's variable must reach a resource"))]
    pub allow_new_inputs_during_publish: bool,
    /// The icon that Rafay's catalog shows.
    #[serde(rename = "iconURL")]
    #[schemars(extend("x-ignored" = "the page loads nothing from other sites"))]
    pub icon_url: Option<String>,
    /// The text that the catalog shows above the template's form.
    pub readme: Option<String>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}

/// One resource of an environment. With `provider`, it is an inline resource, which needs no template. A plain string
/// is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct ResourceEntry {
    /// The resource's name in the environment, as used in `$(resource."NAME".output.x.value)$`.
    #[schemars(pattern(NAME_PATTERN))]
    pub name: String,
    /// The object that the entry refers to, as `name` or `project/name`. Default: the entry's `name`.
    pub template: Option<String>,
    /// The kind of object that the entry refers to. Default: `resourcetemplate`, or `resource` with `type: static`.
    pub kind: Option<EntryKind>,
    /// `static` marks a resource that trueup only reads, and does not deploy.
    pub r#type: Option<EntryType>,
    /// The template's version, and whether each workload gets its own instance.
    pub resource_options: ResourceOptions,
    /// The resources that must be healthy before this one is deployed. Reading another resource's output adds a
    /// dependency too.
    pub depends_on: Vec<Named>,
    /// For an inline resource, the provider that applies the source folder.
    pub provider: Option<ProviderKind>,
    /// For an inline resource, the provider's settings.
    pub provider_options: Option<ProviderOptions>,
    /// For an inline resource, the location of the source folder.
    pub repository_options: Option<RepositoryOptions>,
    /// ConfigContexts to take values from, for this resource only.
    pub contexts: Vec<ContextRef>,
    /// Values for this resource only. They override its resource template's, and the environment's levels override
    /// them.
    pub variables: Vec<Variable>,
    /// The resource's annotations, such as status messages. They override the template's.
    pub annotations: Labels,
    /// The name of a `system` resource with `kind: cluster`. This resource's objects go to that cluster, and not to the
    /// environment's target.
    pub cluster: Option<String>,
    /// Tasks that run before and after the provider's steps, in addition to the template's hooks.
    pub hooks: Option<Box<Hooks>>,
    /// A patch to apply to the resource template.
    #[schemars(extend("x-unsupported" = "templates cannot be patched; use variables"))]
    pub overrides: Option<Json>,
    /// The names that this resource had before it was renamed. It keeps the state stored under them.
    pub previous_names: Vec<String>,
}

impl ResourceEntry {
    /// Returns the entry's `kind`, or the default for its `type`.
    pub fn kind(&self) -> EntryKind {
        match (self.kind, self.r#type) {
            (Some(kind), _) => kind,
            (None, Some(EntryType::Static)) => EntryKind::Resource,
            (None, _) => EntryKind::ResourceTemplate,
        }
    }

    /// Returns the name of the template, Resource or Environment that the entry refers to.
    pub fn refers_to(&self) -> &str {
        self.template.as_deref().unwrap_or(&self.name)
    }

    /// Returns whether the entry refers to a ResourceTemplate, and so is neither inline nor static.
    pub fn uses_template(&self) -> bool {
        self.provider.is_none() && self.kind() == EntryKind::ResourceTemplate
    }

    /// Returns the version that the entry asks for, or `None` if it follows `latest`.
    pub fn pinned_version(&self) -> Option<&str> {
        self.resource_options
            .version
            .as_deref()
            .filter(|version| *version != LATEST)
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

/// How an entry uses its resource template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ResourceOptions {
    /// The template's version. Default: `latest`, which is the version that the branch declares.
    pub version: Option<String>,
    /// Whether to create one instance, named `NAME@WORKLOAD`, for each of the Environment's `workloads`.
    pub dedicated: bool,
}
