use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Named, Sharing};
use crate::base::Json;

/// Another repository. Its credentials come from `repositories` in the operator's file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["endpoint"]))]
pub struct Repository {
    /// What it holds.
    pub r#type: RepositoryType,
    /// Its URL.
    pub endpoint: String,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
    /// Rafay's credentials for it.
    #[schemars(extend("x-ignored" = "give credentials under `repositories` in the operator's file"))]
    pub credentials: Option<Json>,
    /// Rafay's connection settings.
    #[schemars(extend("x-ignored" = "give a CA under `repositories` in the operator's file"))]
    pub options: Option<Json>,
    /// Who fetches it.
    #[schemars(extend("x-ignored" = "the daemon fetches it"))]
    pub agents: Vec<Named>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "give credentials under `repositories` in the operator's file"))]
    pub secret: Option<Named>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RepositoryType {
    #[default]
    Git,
    Helm,
}

/// A place to run. A connection with no Target is a target of its own name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Target {
    /// A connection in the operator's file. Default: the Target's name.
    pub connection: Option<String>,
    /// Tags that an Environment can choose it by, read as `$(target.tags)$`.
    pub tags: Vec<String>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
}

/// A team. Once the trunk declares any Project, every object must be in a declared one or in `default`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Project {
    /// Who may see and act on it.
    pub members: Vec<Member>,
    /// Marks Rafay's default project.
    #[schemars(extend("x-ignored" = "the default project is `default`"))]
    pub default: bool,
    /// Rafay's quota for the project.
    #[schemars(extend("x-ignored" = "apply a ResourceQuota manifest instead"))]
    pub cluster_resource_quota: Option<Json>,
    /// Rafay's quota for each namespace.
    #[schemars(extend("x-ignored" = "apply a ResourceQuota manifest instead"))]
    pub default_cluster_namespace_quota: Option<Json>,
}

/// A member of a project.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Member {
    /// A user, a token's name, or `group:NAME`.
    pub name: String,
    /// What they may do.
    pub role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Owner,
    #[default]
    ReadOnly,
}

/// A team's own JSON Schema. One in `default` binds every project; any other binds its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["schema"]))]
pub struct Policy {
    /// An `error` holds what breaks the policy; a `warning` only reports it.
    pub severity: PolicySeverity,
    /// What it is checked against.
    pub r#match: PolicyMatch,
    /// The JSON Schema that each match must satisfy. It cannot refer to outside documents.
    pub schema: Json,
    /// What to tell whoever breaks it.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicySeverity {
    #[default]
    Error,
    Warning,
}

/// Which documents a policy covers. An empty list matches all, and `*` in a name matches anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PolicyMatch {
    /// Specs, or rendered Kubernetes objects. Default: `specs` if every kind listed is one of trueup's, else `objects`.
    pub subject: Option<PolicySubject>,
    /// Their kinds, such as `Environment` or `Deployment`.
    pub kinds: Vec<String>,
    /// Their names.
    pub names: Vec<String>,
    /// Labels that they must have.
    pub labels: Labels,
    /// Their projects.
    pub projects: Vec<String>,
    /// Their stages.
    pub stages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicySubject {
    Specs,
    Objects,
}

/// A place where programs run. The operator's file says what the name stands for, so declaring one is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Agent {
    /// `Docker` or `Cluster`.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the operator's file"))]
    pub r#type: Option<String>,
    /// The cluster that it runs in.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the operator's file"))]
    pub cluster: Option<Named>,
    /// Whether it takes work.
    pub active: Option<bool>,
    /// Its software version.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the operator's file"))]
    pub version: Option<String>,
    /// Its concurrency and limits.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the operator's file"))]
    pub config: Option<Json>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
}

/// Helm values or manifest patches for chosen resources. Several apply in the order of their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Override {
    /// `Helm` values or `Yaml` patches.
    pub r#type: OverrideFormat,
    /// The resources that it changes.
    pub resource: OverrideResource,
    /// The targets where it applies. Default: all.
    pub placement: Option<Placement>,
    /// The values, or a list of patches, in place.
    pub values: Option<Json>,
    /// A `file://` path to the values, from this file's folder.
    pub values_path: Option<Named>,
    /// The values, in another repository.
    pub repo: Option<OverrideRepo>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
}

/// A file in another repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["repository", "path"]))]
pub struct OverrideRepo {
    /// A Repository.
    pub repository: String,
    /// Its branch or tag. Default: its default branch.
    pub revision: Option<String>,
    /// The file, from the repository's root.
    pub path: Named,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverrideFormat {
    #[default]
    Helm,
    Yaml,
}

/// The resources that an override changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OverrideResource {
    /// Rafay's class of resource, such as `Workload` or `Addon`.
    pub r#type: Option<String>,
    /// Which of them. Default: all that it fits.
    pub selector: Option<ResourceSelector>,
}

/// Resources by name. Text alone is the name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct ResourceSelector {
    /// A resource's name or its template's, with `*` for anything.
    pub name: Option<String>,
    /// A label selector over the template's labels. `rafay.dev/name` is the resource's name.
    pub selector: Option<String>,
}

/// Targets by label.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Placement {
    /// Labels that the target must have; of several with one key, any. `rafay.dev/clusterName` is the target's name.
    pub labels: Vec<PlacementLabel>,
    /// A label selector, such as `tier=gold`.
    pub selector: Option<String>,
}

/// A target's label.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["key"]))]
pub struct PlacementLabel {
    /// Its key.
    pub key: String,
    /// Its value. Default: any.
    pub value: Option<String>,
}
