//! The Project kind, which groups objects and says who may use them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::Json;

/// A team and its objects. Once the trunk declares any Project, every object must belong to a declared project or to
/// `default`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Project {
    /// The people and tokens that may see the project and act on it.
    pub members: Vec<Member>,
    /// Whether this is Rafay's default project.
    #[schemars(extend("x-ignored" = "the default project is `default`"))]
    pub default: bool,
    /// Rafay's admission webhook, which blocks changes made outside Rafay.
    #[schemars(extend("x-ignored" = "drift is reported or repaired, as each Environment's `drift` says"))]
    pub drift_webhook: Option<Json>,
    /// Rafay's quota for the project.
    #[schemars(extend("x-ignored" = "apply a ResourceQuota manifest instead"))]
    pub cluster_resource_quota: Option<Json>,
    /// Rafay's quota for each of the project's namespaces.
    #[schemars(extend("x-ignored" = "apply a ResourceQuota manifest instead"))]
    pub default_cluster_namespace_quota: Option<Json>,
}

/// A member of a project.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Member {
    /// A user's name, a token's name, or `group:NAME`.
    pub name: String,
    /// What the member may do.
    pub role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Owner,
    #[default]
    ReadOnly,
}
