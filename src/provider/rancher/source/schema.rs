//! The schema of a cluster template, and lookups in it that accept any spelling of a key.
//!
//! Besides the keywords of `DocumentSchema`, the schema uses these:
//!
//! - `x-api`: the key's name in Rancher's API, if it differs.
//! - `x-aliases`: further names that are accepted for the key.
//! - `x-keyed-by`: the list is a map in the API, and this field of each item is its key.
//! - `x-ignored`: the key appears in exports, but is not part of a template.
//! - `x-secret`: the value is a credential.
//! - `x-yaml-text`: the map may also be written as a string of YAML.

use std::sync::LazyLock;

use crate::base::Json;
use crate::base::json::{entries, items};
use crate::base::text::suggest;
use crate::model::source::document_schema::DocumentSchema;

pub static TEMPLATE_SCHEMA: LazyLock<DocumentSchema> =
    LazyLock::new(|| DocumentSchema::embedded(include_bytes!("../../../../schemas/rancher/cluster-template.json")));

/// The schema of a revision's `clusterConfig`, which is also the format that Rancher's UI exports.
pub static CONFIG_SCHEMA: LazyLock<DocumentSchema> =
    LazyLock::new(|| DocumentSchema::new(revision_schema()["properties"]["clusterConfig"].clone()));

pub fn revision_schema() -> &'static Json {
    &TEMPLATE_SCHEMA.json["properties"]["templateRevisions"]["items"]
}

/// Removes the differences that do not matter in a key: case, `_` and `-`.
pub fn normalise_key(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

/// One property in the schema of a map.
#[derive(Clone, Copy)]
pub struct Property<'s> {
    /// The property's name as the schema spells it.
    pub name: &'s str,
    pub schema: &'s Json,
}

impl<'s> Property<'s> {
    /// Returns the property's name as Rancher's API spells it.
    pub fn api_name(self) -> &'s str {
        self.schema["x-api"].as_str().unwrap_or(self.name)
    }

    fn spellings(self) -> impl Iterator<Item = &'s str> {
        let aliases = items(&self.schema["x-aliases"]).iter().filter_map(Json::as_str);
        aliases.chain(self.schema["x-api"].as_str()).chain([self.name])
    }
}

/// Returns the property of `schema` that `key` means, in any of its spellings.
pub fn find_property<'s>(schema: &'s Json, key: &str) -> Option<Property<'s>> {
    let key = normalise_key(key);
    entries(&schema["properties"])
        .map(|(name, schema)| Property { name, schema })
        .find(|property| property.spellings().any(|spelling| normalise_key(spelling) == key))
}

/// One setting in a cluster's configuration.
#[derive(Debug)]
pub struct Setting {
    /// The dotted path of the setting, as Rancher's API spells it.
    pub api_path: String,
    pub schema: &'static Json,
}

/// Returns the setting that a question's `variable` names. The error is advice for the user.
pub fn find_setting(variable: &str) -> Result<Setting, String> {
    let steps: Vec<&str> = variable.split('.').collect();
    let mut schema = &CONFIG_SCHEMA.json;
    let mut api_steps = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        let has_user_defined_keys =
            schema["x-keyed-by"].is_string() || (schema["type"] == "object" && !schema["properties"].is_object());
        if has_user_defined_keys {
            return Ok(setting_below_user_defined_key(schema, api_steps, &steps[position..]));
        }
        let (name, subscript) = step.split_at(step.find('[').unwrap_or(step.len()));
        let Some(property) = find_property(schema, name).filter(|property| property.schema["x-ignored"] != true) else {
            let known_names: Vec<&str> = entries(&schema["properties"]).map(|(name, _)| name.as_str()).collect();
            return Err(suggest(
                name,
                known_names.iter().copied(),
                "name a setting in `clusterConfig`",
            ));
        };
        schema = property.schema;
        if !subscript.is_empty() {
            if schema["type"] != "array" || !is_list_index(subscript) {
                return Err("only a list takes an index, as in `[0]`".into());
            }
            schema = &schema["items"];
        }
        api_steps.push(format!("{}{subscript}", property.api_name()));
    }
    if schema["properties"].is_object() {
        return Err("name one setting, and not a group of them".into());
    }
    Ok(Setting {
        api_path: api_steps.join("."),
        schema,
    })
}

/// Returns whether `subscript` has the form `[0]`.
fn is_list_index(subscript: &str) -> bool {
    subscript
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|digits| digits.parse::<u32>().is_ok())
}

/// Finishes a path that has reached a map whose keys the user chooses.
///
/// Such a key may contain dots, so all the remaining steps belong to it, unless the last is a field of the map's items.
fn setting_below_user_defined_key(
    map_schema: &'static Json,
    mut api_steps: Vec<String>,
    remaining_steps: &[&str],
) -> Setting {
    let mut schema = &map_schema["additionalProperties"];
    if let Some((last_step, key_steps)) = remaining_steps.split_last()
        && !key_steps.is_empty()
        && let Some(field) = find_property(&map_schema["items"], last_step)
    {
        api_steps.push(key_steps.join("."));
        api_steps.push(field.api_name().to_owned());
        schema = field.schema;
    } else {
        api_steps.push(remaining_steps.join("."));
    }
    Setting {
        api_path: api_steps.join("."),
        schema,
    }
}
