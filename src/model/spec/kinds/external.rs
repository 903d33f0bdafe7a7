//! The kinds that name something outside this repository: Repository, Target and Agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Named, Sharing};
use crate::base::Json;

/// Another Git repository, a Helm repository, or an OCI artifact with manifests. Its credentials come from `repositories` in the config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["endpoint"]))]
pub struct Repository {
    /// Whether this is a Git repository, a Helm chart repository or an OCI artifact.
    pub r#type: RepositoryType,
    /// The repository's URL.
    pub endpoint: String,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
    /// Rafay's credentials for the repository.
    #[schemars(extend("x-ignored" = "give credentials under `repositories` in the config file"))]
    pub credentials: Option<Json>,
    /// Rafay's connection settings for the repository.
    #[schemars(extend("x-ignored" = "give a CA under `repositories` in the config file"))]
    pub options: Option<Json>,
    /// The agents that fetch the repository.
    #[schemars(extend("x-ignored" = "the daemon fetches it"))]
    pub agents: Vec<Named>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "give credentials under `repositories` in the config file"))]
    pub secret: Option<Named>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RepositoryType {
    #[default]
    Git,
    Helm,
    #[serde(rename = "OCI")]
    Oci,
}

/// A place to deploy to. A connection in the config file that has no Target is a target too, under the connection's
/// name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Target {
    /// The name of a connection in the config file. Default: the Target's name.
    pub connection: Option<String>,
    /// Tags that an Environment can select the target by. Expressions read them as `$(target.tags)$`.
    pub tags: Vec<String>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
}

/// A place where programs run. The config file defines each agent, so an Agent spec is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Agent {
    /// The type of agent: `Docker` or `Cluster`.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the config file"))]
    pub r#type: Option<String>,
    /// The cluster that the agent runs in.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the config file"))]
    pub cluster: Option<Named>,
    /// Whether the agent accepts work.
    pub active: Option<bool>,
    /// The version of the agent's software.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the config file"))]
    pub version: Option<String>,
    /// The agent's concurrency and limits.
    #[schemars(extend("x-ignored" = "it is set under `agents` in the config file"))]
    pub config: Option<Json>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
}
