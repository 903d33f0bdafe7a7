//! The resource types that trueup has a schema for, and how Heat converts their properties.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use serde_json::json;

use super::functions::is_unknown;
use super::parameters::{as_number, as_text};
use super::property_rules;
use crate::base::Json;
use crate::base::json::{entries, text};
use crate::model::source::FieldDiagnostic;
use crate::model::source::document_schema::{DocumentSchema, child_schema};

static SCHEMA_FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/schemas/heat/types");

/// The schema of each resource type's properties, by the type's name.
pub static TYPE_SCHEMAS: LazyLock<BTreeMap<String, DocumentSchema>> = LazyLock::new(|| {
    SCHEMA_FILES
        .files()
        .map(|file| DocumentSchema::embedded(file.contents()))
        .map(|schema| (text(&schema.json["title"]).to_owned(), schema))
        .collect()
});

/// The properties in which a group defines its members: the first for a ResourceGroup, the second for an
/// AutoScalingGroup.
pub const MEMBER_PROPERTIES: [&str; 2] = ["resource_def", "resource"];

/// Checks a resource's properties against its type. The pointers in the result are relative to the properties.
pub fn check_properties(schema: &DocumentSchema, properties: &Json) -> Vec<FieldDiagnostic> {
    let no_properties = json!({});
    let properties = if properties.is_null() {
        &no_properties
    } else {
        properties
    };
    // Heat reads a null as the type's empty value, even if the property is required.
    let always_passes = |value: &Json| value.is_null() || is_unknown(value);
    let mut faults = schema.check(&coerce(&schema.json, properties), always_passes);
    faults.extend(property_rules::check(&schema.json, properties));
    faults
}

/// Returns the properties as Heat compares them: converted to their types, with defaults, and without nulls.
pub fn effective_properties(schema: &Json, properties: &Json) -> Json {
    let coerced = coerce(schema, properties);
    let defaults = entries(&schema["properties"]).map(|(name, property)| (name, &property["default"]));
    defaults
        .chain(entries(&coerced))
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Converts a value to the schema's type as Heat does. A value that cannot be converted is returned unchanged.
fn coerce(schema: &Json, value: &Json) -> Json {
    if is_unknown(value) {
        return value.clone();
    }
    match (text(&schema["type"]), value) {
        ("object", Json::Object(map)) => map
            .iter()
            .map(|(key, child)| (key.clone(), coerce(child_schema(schema, key), child)))
            .collect(),
        ("array", Json::Array(items)) => items.iter().map(|item| coerce(&schema["items"], item)).collect(),
        (type_name, _) => coerce_scalar(type_name, value).unwrap_or_else(|| value.clone()),
    }
}

fn coerce_scalar(type_name: &str, value: &Json) -> Option<Json> {
    match (type_name, value) {
        ("string", _) if value.is_boolean() || value.is_i64() || value.is_u64() => Some(as_text(value).into()),
        ("integer", Json::String(text)) => text.trim().parse::<i64>().ok().map(Json::from),
        ("integer", _) => {
            let truncated = as_number(value)?.as_f64()? as i64;
            Some(truncated.into())
        }
        ("number", _) => as_number(value),
        ("boolean", Json::String(text)) => text.to_lowercase().parse::<bool>().ok().map(Json::from),
        _ => None,
    }
}
