//! Variables, environment variables and files, and the kinds that group them: ConfigContext and Resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Follow, Labels, Named, Sharing};
use crate::base::Json;

/// A named value. A stronger level, such as an Environment over its template, may override it as far as its `options`
/// allow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Variable {
    /// The variable's name. Expressions read it as `$(var.NAME)$`, and a module receives it as the OpenTofu variable of
    /// the same name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The value, as text. It may contain `$( )$` expressions, or be `sealed://NAME` for a secret in the config file.
    pub value: Option<String>,
    /// How the value's text is parsed. Default: the type from the weaker level, or else `text`.
    pub value_type: Option<ValueType>,
    /// For a value that is a container image, which of its tags to keep up with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<Box<Follow>>,
    /// Rules for the value. They apply at this level and at every stronger one.
    pub options: VariableOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    #[default]
    Text,
    Json,
    Hcl,
    Expression,
}

/// The rules for a variable, an environment variable or a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VariableOptions {
    /// A description of what the value is for.
    pub description: Option<String>,
    /// Whether some level must set a value.
    pub required: bool,
    /// Whether the value is masked in all output.
    pub sensitive: bool,
    /// Another name for `sensitive`.
    pub mask: bool,
    /// Whether the value is fixed once it has been applied.
    pub immutable: bool,
    /// The values that stronger levels may set.
    pub r#override: VariableOverride,
    /// Another place to write `override.selectors`.
    pub selectors: Vec<String>,
    /// How a template's form shows the variable: `alias`, `tooltip`, `section`, `sectionDescription`, `weight` (lower
    /// comes first) and `disabled`.
    #[schemars(extend("x-form" = true))]
    pub display_metadata: Option<Json>,
    /// A JSON Schema under `jsonschema`, which a value from the form or from `trueup new` must fit, and hints for the
    /// form under `uischema`. A Policy checks values that are written by hand.
    #[schemars(extend("x-form" = true))]
    pub schema: Option<Json>,
}

impl VariableOptions {
    pub fn is_sensitive(&self) -> bool {
        self.sensitive || self.mask
    }

    /// Returns the selectors from both places where a spec may list them.
    pub fn all_selectors(&self) -> impl Iterator<Item = &String> {
        self.selectors.iter().chain(&self.r#override.selectors)
    }
}

/// The values that stronger levels may set for a variable, and where the value is sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VariableOverride {
    /// What a stronger level may set: any value, no value, one of `restrictedValues`, or one of `restrictedKeyValues`.
    pub r#type: OverrideType,
    /// The allowed values for `type: restricted`.
    pub restricted_values: Vec<String>,
    /// The allowed choices for `type: restricted_key_values`. A stronger level gives either a key or its value, and the
    /// variable gets the value.
    pub restricted_key_values: Labels,
    /// Whether the value is a JSON list of several choices.
    pub multi_select: bool,
    /// The variables that receive the value, in place of those with the same name. Write each as
    /// `resource.NAME.VARIABLE`, with `*` for any resource.
    pub selectors: Vec<String>,
    /// With `type: notallowed`, whether the form shows the fixed value.
    pub display_overridden: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OverrideType {
    #[default]
    Allowed,
    #[serde(rename = "notallowed")]
    NotAllowed,
    Restricted,
    RestrictedKeyValues,
}

/// An environment variable for the programs that a resource runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["key"]))]
pub struct EnvVar {
    /// The name of the environment variable.
    #[schemars(pattern("^[^=\\x00]+$"))]
    pub key: String,
    /// The value of the environment variable. It may contain expressions.
    pub value: Option<String>,
    /// Another place to write `options.sensitive`.
    pub sensitive: bool,
    /// Rules for the value, as for a variable.
    pub options: VariableOptions,
}

/// A file that is placed beside the module that a resource runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct ContextFile {
    /// The file's path, relative to the module. For a program that runs in a container, it may be absolute.
    pub name: String,
    /// The file's content in base64. An expression or `sealed://NAME` gives the content itself, not base64.
    pub data: Option<String>,
    /// The path of the file inside a container.
    #[schemars(extend("x-unsupported" = "put the whole path in `name`"))]
    pub mount_path: Option<String>,
    /// Another place to write `options.sensitive`.
    pub sensitive: bool,
    /// Rules for the content, as for a variable.
    pub options: VariableOptions,
}

/// The content of an inline context: variables, environment variables and files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ContextData {
    /// The variables that the context sets.
    pub variables: Vec<Variable>,
    /// Environment variables for the programs that a resource runs.
    pub envs: Vec<EnvVar>,
    /// Files for the programs that a resource runs.
    pub files: Vec<ContextFile>,
}

/// A ConfigContext by name, or an inline context. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct ContextRef {
    /// The name of a ConfigContext. It may be an expression that reads `environment`, `target` and the Environment's
    /// own `var`.
    pub name: Option<String>,
    /// Inline content to use in place of a ConfigContext.
    pub data: Option<ContextData>,
}

/// Values that several specs share. A ConfigContext has no version, so an edit affects everything that uses it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ConfigContext {
    /// The variables that the context sets.
    pub variables: Vec<Variable>,
    /// Environment variables for the programs that a resource runs.
    pub envs: Vec<EnvVar>,
    /// Files for the programs that a resource runs.
    pub files: Vec<ContextFile>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}

/// Fixed values that other resources read like outputs, as `$(resource."NAME".output.VARIABLE.value)$`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct StaticResource {
    /// The values that the resource provides.
    pub variables: Vec<Variable>,
    /// The other projects that may use this object.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed file of secrets for this object.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the config file"))]
    pub secret: Option<Named>,
}
