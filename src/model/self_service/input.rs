//! One field of a template's form.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::Json;
use crate::base::text::{clip, list};
use crate::model::spec::ValueType;

const MAX_CHOICES_NAMED: usize = 30;
const MAX_DESCRIPTION_CHARS: usize = 120;

/// A variable that an Environment can set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub name: String,
    /// The label to show in place of the name.
    pub title: Option<String>,
    pub description: Option<String>,
    pub tooltip: Option<String>,
    /// The heading of the group that the input is shown in.
    pub section: Option<String>,
    pub section_description: Option<String>,
    pub value_type: ValueType,
    /// The value that applies if the Environment gives none. It is null for a sensitive input.
    pub default: Option<String>,
    /// Whether the Environment must give a value.
    pub required: bool,
    /// The only values that are allowed. If the list is empty, any is.
    pub choices: Vec<String>,
    /// Whether the value is a JSON list of several choices.
    pub multiple: bool,
    /// Whether the input takes the name of a secret, and no value.
    pub sensitive: bool,
    /// Whether the value cannot change once it has been applied.
    pub immutable: bool,
    /// Whether the input is only shown, and cannot be set.
    pub fixed: bool,
    /// A JSON Schema that the value must fit.
    pub schema: Option<Json>,
    /// Hints such as `ui:widget`, `ui:placeholder` and `ui:help`.
    pub ui_schema: Option<Json>,
}

impl Input {
    /// Describes the input in one line, with what it accepts.
    pub fn summary(&self) -> String {
        let mut notes = Vec::new();
        let description = self.description.as_ref().or(self.tooltip.as_ref());
        notes.extend(description.map(|text| clip(text, MAX_DESCRIPTION_CHARS)));
        if self.sensitive {
            notes.push("the name of a secret".to_owned());
        } else if !self.choices.is_empty() {
            let how_many = if self.multiple { "a JSON list of" } else { "one of" };
            notes.push(format!("{how_many}: {}", list(&self.choices, MAX_CHOICES_NAMED)));
        } else if matches!(self.value_type, ValueType::Json | ValueType::Hcl) {
            notes.push(format!("{:?}", self.value_type).to_uppercase());
        }
        if notes.is_empty() {
            format!("`{}`", self.name)
        } else {
            format!("`{}` ({})", self.name, notes.join("; "))
        }
    }
}

/// Returns the `jsonschema` or the `uischema` of a variable's `options.schema`.
///
/// Rafay may write either as text, and may wrap it in an object whose only key is the variable's name.
pub fn part_of_form_schema(form: &Json, key: &str, variable: &str) -> Option<Json> {
    let part = match form.get(key)? {
        Json::String(text) => serde_json::from_str(text).ok()?,
        part => part.clone(),
    };
    let fields = part.get("properties").unwrap_or(&part).as_object()?;
    match fields.get(variable) {
        Some(inner) if fields.len() == 1 && inner.is_object() => Some(inner.clone()),
        _ => Some(part),
    }
}
