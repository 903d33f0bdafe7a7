//! The Override kind, which adds Helm values or manifest patches to chosen resources.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Named, Sharing};
use crate::base::Json;

/// Helm values or manifest patches for selected resources. If several Overrides match, they are applied in order of
/// name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Override {
    /// `Helm` for chart values, or `Yaml` for manifest patches.
    pub r#type: OverrideFormat,
    /// The resources to change.
    pub resource: OverrideResource,
    /// The targets on which the Override applies. Default: all targets.
    pub placement: Option<Placement>,
    /// The Helm values, or the list of patches, written inline.
    pub values: Option<Json>,
    /// A `file://` path to the values, relative to this file's folder.
    pub values_path: Option<Named>,
    /// A file in another repository that contains the values.
    pub repo: Option<OverrideRepo>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
}

/// A file in another repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["repository", "path"]))]
pub struct OverrideRepo {
    /// The name of a Repository.
    pub repository: String,
    /// The branch or tag to read. Default: the repository's default branch.
    pub revision: Option<String>,
    /// The file's path, relative to the repository's root.
    pub path: Named,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OverrideFormat {
    #[default]
    Helm,
    Yaml,
}

/// The resources that an Override changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OverrideResource {
    /// Rafay's class of resource, such as `Workload` or `Addon`.
    pub r#type: Option<String>,
    /// The resources to select. Default: every resource that the Override's type fits.
    pub selector: Option<ResourceSelector>,
}

/// Selects resources by name or by label. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct ResourceSelector {
    /// The name of a resource or of its template. `*` is a wildcard.
    pub name: Option<String>,
    /// A label selector that is matched against the template's labels. The label `rafay.dev/name` is the resource's
    /// name.
    pub selector: Option<String>,
}

/// Selects targets by label.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Placement {
    /// Labels that the target must have. If several have the same key, any one of them is enough. The label
    /// `rafay.dev/clusterName` is the target's name.
    pub labels: Vec<PlacementLabel>,
    /// A label selector that the target must match, such as `tier=gold`.
    pub selector: Option<String>,
}

/// A label that a target must have.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["key"]))]
pub struct PlacementLabel {
    /// The label's key.
    pub key: String,
    /// The label's value. Default: any value.
    pub value: Option<String>,
}
