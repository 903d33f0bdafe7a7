//! The settings of the `kubernetes` and `openshift` providers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CommonMetadata, CrdPolicy, DirectoryOptions, Follow, KustomizeOptions, Labels, ObjectFilter, Substitution,
    ValueSource,
};
use crate::base::Json;

/// The settings for manifests, kustomizations, Helm charts and OpenShift Templates.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KubernetesOptions {
    /// The namespace for objects that do not set one. It is created if it is missing. Default: the connection's
    /// namespace.
    pub namespace: Option<String>,
    /// Whether to wait until the objects are ready. If not, their health is shown, but sets no exit code, alert or
    /// gate. Default: true.
    pub wait: Option<bool>,
    /// Whether a LoadBalancer Service needs an address to count as ready. Default: true.
    pub wait_for_load_balancers: Option<bool>,
    /// Your own rules for when objects of a kind are ready. They take the place of the built-in rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    /// How long to wait for objects to become ready, for a hook to finish, or for objects to be deleted. Default: 180.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// A chart from a chart repository, or values for the chart in the source folder.
    pub helm: Option<Box<HelmOptions>>,
    /// Changes to the folder's kustomization, or to what a chart renders.
    pub kustomize: Option<Box<KustomizeOptions>>,
    /// Which files are read from a folder that has no kustomization.
    pub directory: Option<Box<DirectoryOptions>>,
    /// Values for `${NAME}` in the rendered objects.
    pub substitute: Option<Box<Substitution>>,
    /// Labels and annotations for every object.
    pub common_metadata: Option<Box<CommonMetadata>>,
    /// Rendered objects that are not deployed, such as those of another GitOps tool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<ObjectFilter>,
    /// Whether an object that leaves Git is deleted. If not, it is left running. Removing the whole Environment still
    /// follows its `deletionPolicy`. Default: true.
    pub prune: Option<bool>,
    /// The settings for replacing `{{ name }}` in source files with the values of variables.
    pub placeholders: Option<PlaceholderOptions>,
    /// How an existing object is updated. Default: `apply`, which is server-side apply.
    pub update_method: Option<UpdateMethod>,
    /// The kind of patch for `updateMethod: patch`. Default: `strategic`.
    pub patch_type: Option<PatchType>,
    /// What deleting an object does to the objects that it owns. Default: `Background`.
    pub propagation_policy: Option<PropagationPolicy>,
    /// Whether to delete and recreate an object when an immutable field changes. Default: only if the object has
    /// `trueup/replace: "true"`.
    pub allow_replace: Option<bool>,
    /// Whether to restart a workload when it uses a ConfigMap or Secret of this resource that changes. Default: false.
    pub restart_on_config_change: Option<bool>,
    /// Whether to roll back to the last healthy inputs when a change does not become ready, or a hook after its
    /// apply fails. Default: false.
    pub rollback_on_failure: Option<bool>,
    /// When to show workloads with their events and container logs. Default: `onFailure`.
    pub describe: Option<Describe>,
    /// How many bytes to show from the end of each container's log. Default: 4000.
    #[schemars(range(max = 1_048_576))]
    pub log_bytes: Option<u32>,
    /// For `provider: openshift`, whether to apply a Template's objects (`process`) or the Template itself (`save`).
    /// Default: `process`.
    pub template_strategy: Option<TemplateStrategy>,
    /// trueup sets this in a pull request's environment. The schema leaves it out, so no spec can have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub confinement: Option<Box<Confinement>>,
}

/// What a resource that runs unmerged code may write, besides the objects in its own namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Confinement {
    /// Whether this is the resource that trueup adds to make the namespace. It has no other object.
    pub makes_namespace: bool,
    pub namespaces: Vec<String>,
    pub cluster_objects: bool,
}

impl KubernetesOptions {
    /// Returns the ConfigMaps and Secrets that Helm values and substituted variables come from.
    pub fn value_sources(&self) -> impl Iterator<Item = &ValueSource> {
        let for_helm = self.helm.iter().flat_map(|helm| &helm.values_from);
        for_helm.chain(self.substitute.iter().flat_map(|substitution| &substitution.from))
    }
}

/// Says when objects of one kind are ready. Each expression is in CEL, and reads the object's top-level keys, such as
/// `status`. They are tried in the order `inProgress`, `failed`, `current`, and if none is true the object is in
/// progress.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["apiVersion", "current"]))]
pub struct HealthCheck {
    /// The objects' API group and version, such as `cert-manager.io/v1`.
    pub api_version: String,
    /// The objects' kind. Default: every kind in the group.
    pub kind: Option<String>,
    /// The expression that is true when the object is ready.
    pub current: String,
    /// The expression that is true when the object has failed.
    pub failed: Option<String>,
    /// The expression that is true while the object is on its way to being ready.
    pub in_progress: Option<String>,
}

/// A Helm chart and its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HelmOptions {
    /// An `https://` or `oci://` address, or the name of a Repository of type Helm. Without it, the source folder is
    /// the chart.
    pub repository: Option<String>,
    /// The chart's name in the repository.
    pub chart: Option<String>,
    /// The chart's exact version.
    pub version: Option<String>,
    /// Which of the chart's versions to keep `version` up with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<Box<Follow>>,
    /// The value of `.Release.Name`. Default: the resource's name.
    pub release_name: Option<String>,
    /// Values files that are inside the chart from `repository`, such as `values-production.yaml`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chart_values_files: Vec<String>,
    /// Values files, relative to the source folder. A later file overrides an earlier one.
    pub values_files: Vec<String>,
    /// Whether a values file that does not exist is skipped. Default: false.
    pub ignore_missing_values_files: Option<bool>,
    /// ConfigMaps and Secrets with values, which override those from the files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values_from: Vec<ValueSource>,
    /// Inline values, which override those from the files and from `valuesFrom`.
    pub values: Option<Json>,
    /// What happens to the CRDs in the chart's `crds/` folder. `update` keeps them up to date, `create` only creates
    /// those that are missing, and `skip` leaves them out. Default: `update`.
    pub crds: Option<CrdPolicy>,
    /// The value of `.Capabilities.KubeVersion`. Default: the cluster's version, or Helm's default when offline.
    pub kube_version: Option<String>,
    /// API versions to add to `.Capabilities.APIVersions`, such as `monitoring.coreos.com/v1`.
    pub api_versions: Vec<String>,
    /// Generated values to generate again, such as `Secret/db/password: "2"`. A value is renewed each time that its
    /// text here changes.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub renew: Labels,
}

/// The settings for placeholders in source files. The value `<ignore>` leaves a placeholder as it is, and `<empty>`
/// replaces it with empty text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["enabled"]))]
pub struct PlaceholderOptions {
    /// Whether placeholders are replaced.
    pub enabled: bool,
    /// The opening and closing delimiters, separated by a space. Default: `{{ }}`.
    pub delimiters: Option<String>,
    /// A regular expression for files to leave unchanged. It must match the whole file name, or the whole path from the
    /// source folder.
    pub exclude_file_names_regex: Option<String>,
    /// A map from a regular expression to the encoding of the files that match it. Default: UTF-8, or UTF-16 with a
    /// byte order mark.
    pub file_encodings: Labels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UpdateMethod {
    #[default]
    Apply,
    Patch,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    Json,
    Merge,
    #[default]
    Strategic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PropagationPolicy {
    Foreground,
    #[default]
    Background,
    Orphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Describe {
    #[default]
    OnFailure,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TemplateStrategy {
    #[default]
    Process,
    Save,
}

/// Fields of Kubernetes objects that trueup leaves alone once the object exists. A plain string is short for one entry
/// in `paths`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "paths"))]
pub struct IgnoreRule {
    /// The kind of the objects. Default: any kind.
    pub kind: Option<String>,
    /// The name of the objects, with `*` as a wildcard. Default: any name.
    pub name: Option<String>,
    /// The namespace of the objects, with `*` as a wildcard. Default: any namespace.
    pub namespace: Option<String>,
    /// JSON pointers to the fields, such as `/spec/replicas`. To step into a list, give an index, an item's `name`, or
    /// `*`.
    pub paths: Vec<String>,
    /// Field managers. trueup leaves alone every field that they own.
    pub managers: Vec<String>,
}
