//! The parts that every kind shares: metadata, references by name, and sharing between projects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, NAME_PATTERN};

/// An object's name, project and labels.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Metadata {
    /// The object's name. The kind, project and name identify the object, so its file can be moved freely.
    #[schemars(pattern(NAME_PATTERN))]
    pub name: String,
    /// The project that the object belongs to. Default: `default`.
    #[schemars(pattern(NAME_PATTERN))]
    pub project: Option<String>,
    /// A description of the object. It may be edited even in a frozen version.
    pub description: Option<String>,
    /// The title that the catalog shows for an environment template. Other objects are shown by name.
    pub display_name: Option<String>,
    /// The object's labels. Expressions and policies can read them.
    pub labels: Labels,
    /// The object's annotations. `eaas.envmgmt.io/inprogress`, `/success`, `/failed` and `/waiting` set status
    /// messages.
    pub annotations: Labels,
}

/// A reference to another object. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct Named {
    /// The name of the object.
    pub name: String,
    /// Rafay's ID for the object.
    #[schemars(extend("x-ignored" = "the name decides"))]
    pub id: Option<String>,
    /// A version of the object.
    #[schemars(extend("x-ignored" = "set the version where the object is used"))]
    pub version: Option<String>,
}

/// The other projects that may use an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Sharing {
    /// Whether the object is shared. If this is false, `projects` has no effect.
    pub enabled: bool,
    /// The projects to share the object with. `*` means every project.
    pub projects: Vec<Named>,
}
