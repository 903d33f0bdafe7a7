use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Named, Sharing};
use crate::base::Json;

/// A named value. Stronger levels may replace it, within its `options`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct Variable {
    /// Read as `$(var.NAME)$`, and passed to an OpenTofu variable of this name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The value, as text. It may hold `$( )$` expressions, or be `sealed://NAME` for one of the operator's secrets.
    pub value: Option<String>,
    /// How the text is read. Default: as at the level below, or else `text`.
    pub value_type: Option<ValueType>,
    /// Rules that bind this level and every stronger one.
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

/// Rules for a value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VariableOptions {
    /// What the value is for.
    pub description: Option<String>,
    /// Some level must give it a value.
    pub required: bool,
    /// Keep the value out of every output.
    pub sensitive: bool,
    /// The same as `sensitive`.
    pub mask: bool,
    /// Once applied, the value may not change.
    pub immutable: bool,
    /// What stronger levels may set.
    pub r#override: VariableOverride,
    /// The same as `override.selectors`.
    pub selectors: Vec<String>,
    /// Hints for Rafay's forms.
    #[schemars(extend("x-ignored" = "there are no input forms"))]
    pub display_metadata: Option<Json>,
    /// A form definition for Rafay's console.
    #[schemars(extend("x-ignored" = "there are no input forms; a Policy can check values"))]
    pub schema: Option<Json>,
}

impl VariableOptions {
    pub fn is_sensitive(&self) -> bool {
        self.sensitive || self.mask
    }

    pub fn all_selectors(&self) -> impl Iterator<Item = &String> {
        self.selectors.iter().chain(&self.r#override.selectors)
    }
}

/// What stronger levels may set, and where the value goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VariableOverride {
    /// Anything, nothing, one of `restrictedValues`, or one of `restrictedKeyValues`.
    pub r#type: OverrideType,
    /// The choices for `restricted`.
    pub restricted_values: Vec<String>,
    /// The choices for `restricted_key_values`. A stronger level gives a key or its value, and the value is used.
    pub restricted_key_values: Labels,
    /// The value is a JSON list of choices.
    pub multi_select: bool,
    /// Send the value to `resource.NAME.VARIABLE` instead of to its own name. `*` matches any resource.
    pub selectors: Vec<String>,
    /// A hint for Rafay's forms.
    #[schemars(extend("x-ignored" = "there are no input forms"))]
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
    /// Its name.
    #[schemars(pattern("^[^=\\x00]+$"))]
    pub key: String,
    /// Its value, which may hold expressions.
    pub value: Option<String>,
    /// The same as `options.sensitive`.
    pub sensitive: bool,
    /// Rules, as for a variable.
    pub options: VariableOptions,
}

/// A file placed beside the module that a resource runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct ContextFile {
    /// Its path, relative to the module.
    pub name: String,
    /// Its content in base64, or an expression or `sealed://NAME` that gives the content itself.
    pub data: Option<String>,
    /// Where a container sees it.
    #[schemars(extend("x-unsupported" = "put a relative path in `name`, or use a container's `files`"))]
    pub mount_path: Option<String>,
    /// The same as `options.sensitive`.
    pub sensitive: bool,
    /// Rules, as for a variable.
    pub options: VariableOptions,
}

/// Variables, environment variables and files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ContextData {
    /// Variables.
    pub variables: Vec<Variable>,
    /// Environment variables for programs.
    pub envs: Vec<EnvVar>,
    /// Files for programs.
    pub files: Vec<ContextFile>,
}

/// A ConfigContext by name, or one written in place. Text alone is the name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "name"))]
pub struct ContextRef {
    /// The ConfigContext. It may be an expression over `environment`, `target` and the Environment's own `var`.
    pub name: Option<String>,
    /// The content, in place of a ConfigContext.
    pub data: Option<ContextData>,
}

/// Shared values. It has no version, so an edit reaches every user.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ConfigContext {
    /// Variables.
    pub variables: Vec<Variable>,
    /// Environment variables for programs.
    pub envs: Vec<EnvVar>,
    /// Files for programs.
    pub files: Vec<ContextFile>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}

/// Fixed values, read like outputs: `$(resource."NAME".output.VARIABLE.value)$`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct StaticResource {
    /// The values.
    pub variables: Vec<Variable>,
    /// Which other projects may use it.
    pub sharing: Option<Sharing>,
    /// Rafay's sealed secret file.
    #[schemars(extend("x-ignored" = "`sealed://NAME` is read from `secrets` in the operator's file"))]
    pub secret: Option<Named>,
}
