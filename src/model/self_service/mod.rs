//! Describes what a project's owner may ask for without editing YAML, and turns the answers into a spec's values.
//!
//! A template's *form* lists its [`Input`]s. `repo::revise` makes the edits, and they reach Git like any other.

mod input;
mod plain_text;
mod values;

use std::collections::{BTreeMap, BTreeSet};

pub use input::{Input, part_of_form_schema};
pub use plain_text::answer_of;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use values::{WrittenValue, settable_input, written_values};

use super::spec::Kind;

/// What a project's owners can launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateCatalog {
    pub project: String,
    /// Every project that the caller could ask about.
    pub projects: Vec<String>,
    pub templates: Vec<CatalogTemplate>,
    /// The stages, if there are several. A new environment must name one.
    pub stages: Vec<String>,
    /// The Targets and connections that the project may use.
    pub targets: Vec<String>,
    /// The names of the secrets that the project may use.
    pub secrets: Vec<String>,
    /// Whether a request opens a pull request. If not, its answer has the files to commit.
    pub opens_pull_requests: bool,
    /// What one environment has now, if the request was about one. `templates` then has only its template.
    pub current: Option<CurrentInputs>,
}

/// An environment template that a project may use.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogTemplate {
    /// What to call the template in a request: its name, or `PROJECT/NAME` if another project shares it.
    pub name: String,
    pub display_name: Option<String>,
    pub description: Option<String>,
    pub readme: Option<String>,
    /// A form for each version that may be used. The first is the default.
    pub forms: Vec<Form>,
}

/// The inputs of one version of a template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Form {
    /// The version, or null for a template that has none.
    pub version: Option<String>,
    pub inputs: Vec<Input>,
    /// The variables that only a module declares, each with whether it is sensitive. They can be set, but are not shown.
    #[serde(skip)]
    pub unlisted: BTreeMap<String, bool>,
}

/// The version and the values that an Environment's own spec has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CurrentInputs {
    /// The version that it pins, or null if it follows the latest.
    pub version: Option<String>,
    pub values: BTreeMap<String, String>,
    /// The secret that each sensitive variable names. The name is empty if the value is written in another way.
    pub secrets: BTreeMap<String, String>,
}

/// A new Environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Launch {
    /// The environment's name.
    pub name: String,
    /// The environment's project. The default is `default`.
    pub project: Option<String>,
    /// The environment template, as the catalog names it.
    pub template: String,
    /// The template's version. The default is the latest, and it is pinned.
    pub version: Option<String>,
    pub stage: Option<String>,
    pub target: Option<String>,
    /// The values of inputs, by name. Each stays plain text.
    pub values: BTreeMap<String, String>,
    /// For each sensitive input, the name of a secret in the config file.
    pub secrets: BTreeMap<String, String>,
    /// The reason to show in the pull request and the audit log.
    pub reason: Option<String>,
}

/// A change to the inputs or the version of an Environment. What it does not name stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct InputChange {
    /// The template's version to move to.
    pub version: Option<String>,
    /// The new values of inputs, by name. Each stays plain text.
    pub values: BTreeMap<String, String>,
    /// For each sensitive input to change, the name of a secret in the config file.
    pub secrets: BTreeMap<String, String>,
    /// The inputs that go back to their defaults.
    pub unset: BTreeSet<String>,
    /// The reason to show in the pull request and the audit log.
    pub reason: Option<String>,
}

/// A change to the state of a template's version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionChange {
    /// The template's project.
    pub project: String,
    /// `EnvironmentTemplate` or `ResourceTemplate`.
    #[schemars(with = "String")]
    pub kind: Kind,
    /// The template's name.
    pub name: String,
    pub version: String,
    pub action: VersionAction,
    /// The reason to show in the pull request and the audit log.
    #[serde(default)]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VersionAction {
    Activate,
    Disable,
    Enable,
}
