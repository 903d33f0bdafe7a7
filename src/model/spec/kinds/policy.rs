//! The Policy kind, which checks specs or rendered objects against a team's own JSON Schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::base::Json;

/// A JSON Schema that specs or Kubernetes objects must satisfy. A policy in the `default` project applies to every
/// project, and any other applies to its own project.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["schema"]))]
pub struct Policy {
    /// With `error`, whatever breaks the policy is held and not deployed. With `warning`, it is only reported.
    pub severity: PolicySeverity,
    /// The documents that the policy applies to.
    pub r#match: PolicyMatch,
    /// The JSON Schema that each matching document must satisfy. It cannot refer to other documents.
    pub schema: Json,
    /// The message to show when a document breaks the policy.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicySeverity {
    #[default]
    Error,
    Warning,
}

/// The documents that a policy applies to. An empty list matches everything, and `*` in a name is a wildcard.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PolicyMatch {
    /// Whether to check specs or rendered Kubernetes objects. Default: `specs` if every kind listed is one of trueup's,
    /// and otherwise `objects`.
    pub subject: Option<PolicySubject>,
    /// The kinds to match, such as `Environment` or `Deployment`.
    pub kinds: Vec<String>,
    /// The names to match.
    pub names: Vec<String>,
    /// The labels that a document must have to match.
    pub labels: Labels,
    /// The projects to match.
    pub projects: Vec<String>,
    /// The stages to match.
    pub stages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicySubject {
    Specs,
    Objects,
}
