//! The EnvironmentSet kind, which declares many Environments that differ in a few values.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::base::Json;
use crate::base::yaml::Node;

/// One Environment for each combination of its generators' items.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["each", "environment"]))]
pub struct EnvironmentSet {
    /// The generators by name. `environment` reads an item's key as `$(each.NAME.KEY)$`.
    pub each: BTreeMap<String, Generator>,
    /// The combinations to leave out, such as `{app: legacy-*, tier: prod}`. Each key is a generator, which stands for
    /// its item's `name`, or is `GENERATOR.KEY`. In a value, `*` is any text.
    pub exclude: Vec<Labels>,
    /// A generator with a `list` whose items are tiers. Each Environment is promoted after the one of the item before
    /// its own.
    pub promote_along: Option<String>,
    /// The Environment to make for each combination.
    pub environment: EnvironmentPattern,
    /// The whole document as it is written. Values are filled into this, so that `1.10` keeps its spelling.
    #[serde(skip)]
    pub written: Option<Arc<Node>>,
}

/// An Environment in which any text may contain `$(each.NAME.KEY)$`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["metadata", "spec"]))]
pub struct EnvironmentPattern {
    /// The Environment's `metadata`. Its project is the set's by default.
    pub metadata: Json,
    /// The Environment's `spec`.
    pub spec: Json,
}

/// A source of items. It has exactly one of these keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Generator {
    /// The items themselves. Each is a map, or a plain string that is short for `name`.
    pub list: Option<Vec<Json>>,
    /// Patterns for folders, written like `directoryPath`. `*` is any text in a name, and `**` any folders. An item
    /// has `name`, `path` and `segments`.
    pub directories: Option<Vec<String>>,
    /// Patterns for YAML or JSON files. An item has the file's keys, and by default `name`, `path`, `directory` and
    /// `segments`. A file with a list gives an item for each entry.
    pub files: Option<Vec<String>>,
    /// The Targets to select, or `{}` for all. An item has `name`, `labels` and `tags`.
    pub targets: Option<TargetSelector>,
    /// The open pull requests, or `{}` for all. An item has `number`, `branch`, `slug`, `commit` and `shortCommit`, and
    /// its Environment runs the sources of that commit.
    pub pull_requests: Option<PullRequests>,
}

/// Which pull requests get an environment, and what their unmerged code may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-may-be-empty" = true))]
pub struct PullRequests {
    /// The labels that a pull request must all have.
    pub labels: Vec<String>,
    /// The most pull requests that have an environment at a time. The others wait. Default: 10.
    #[schemars(range(min = 1, max = 1000))]
    pub max: Option<u32>,
    /// How long after its last push a pull request keeps its environment, such as `3d`. Default: until it is closed.
    pub ttl: Option<String>,
    /// The name of a commit status that must be green before a commit is deployed, such as that of the image's build.
    pub wait_for_status: Option<String>,
    /// What the environment may do besides writing in the namespace that is made for it.
    pub allow: Allowance,
}

/// The rights of a pull request's environment beyond its own namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Allowance {
    /// Shared namespaces that it may write in, with `*` for any text. They are not deleted with the environment.
    pub namespaces: Vec<String>,
    /// Whether it may make objects that are in no namespace, such as a ClusterRole.
    pub cluster_objects: bool,
    /// Whether it may have resources of providers such as OpenTofu, which no namespace confines.
    pub other_providers: bool,
    /// Whether it may have hooks, actions and schedules with tasks, which run on an agent.
    pub tasks: bool,
}

impl EnvironmentSet {
    /// Returns the set's `pullRequests` generator, with its name.
    pub fn pull_requests(&self) -> Option<(&String, &PullRequests)> {
        let mut generators = self.each.iter();
        generators.find_map(|(name, generator)| Some((name, generator.pull_requests.as_ref()?)))
    }
}

/// The Targets that have all of some labels and tags.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-may-be-empty" = true))]
pub struct TargetSelector {
    /// The labels.
    pub labels: Labels,
    /// The tags.
    pub tags: Vec<String>,
}

impl TargetSelector {
    pub fn matches(&self, labels: &Labels, tags: &[String]) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.tags.iter().all(|tag| tags.contains(tag))
    }
}
