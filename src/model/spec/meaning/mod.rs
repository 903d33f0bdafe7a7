//! The digest that says whether two specs would do the same thing. Freezing and promotion compare it.
//!
//! Release histories store this digest, so it must stay the same from one release of trueup to the next. A new field
//! of a kind must therefore be left out of the JSON while it is unset, as `None` and `skip_serializing_if` do.

#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use serde_json::Map;

use super::{Kind, Spec, schema};
use crate::base::{Digest, Json};

/// The keys directly under `spec` that may change in a frozen version.
const EDITABLE_WHEN_FROZEN: [&str; 8] = [
    "version",
    "versionState",
    "disabledVersions",
    "deletedVersions",
    "sharing",
    "readme",
    "iconURL",
    "secret",
];

/// The fields that do not affect what runs. A source folder is compared by its content, and not by its path.
const COSMETIC: [&str; 2] = ["description", "directoryPath"];

/// The fields that are lists whose order does not matter.
const UNORDERED: [&str; 6] = [
    "variables",
    "resources",
    "dependsOn",
    "envs",
    "restrictedValues",
    "selectors",
];

impl Spec {
    /// Returns a digest that is equal for two specs that differ only in layout, order, descriptions, sharing and
    /// version keys.
    ///
    /// That leniency covers only the fields of trueup's own types. Where the user chooses the keys, as in environment
    /// variables, headers, outputs and Helm values, every key, null and order counts.
    pub fn content_digest(&self) -> Digest {
        let document = schema_of(self.id.kind);
        let mut body = serde_json::to_value(&self.body).unwrap_or_default();
        // The body's JSON is a map with one entry, from the name of its type to the spec.
        for (_, spec) in body.as_object_mut().into_iter().flatten() {
            if let Some(fields) = spec.as_object_mut() {
                fields.retain(|key, _| !EDITABLE_WHEN_FROZEN.contains(&key.as_str()));
            }
            canonicalise(spec, &document["properties"]["spec"], &document["$defs"]);
        }
        Digest::of(&body)
    }
}

fn schema_of(kind: Kind) -> &'static Json {
    static SCHEMAS: [OnceLock<Json>; Kind::ALL.len()] = [const { OnceLock::new() }; Kind::ALL.len()];
    SCHEMAS[kind as usize].get_or_init(|| schema(kind))
}

/// Walks a value beside its schema, which tells trueup's fields from the user's keys. A value that the schema does not
/// describe is left as it is.
fn canonicalise(value: &mut Json, schema: &Json, definitions: &Json) {
    let schema = match schema["$ref"].as_str() {
        Some(reference) => &definitions[reference.trim_start_matches("#/$defs/")],
        None => schema,
    };
    match value {
        Json::Array(items) => {
            for item in items {
                canonicalise(item, &schema["items"], definitions);
            }
        }
        Json::Object(fields) if schema["properties"].is_object() => {
            for (key, field) in fields.iter_mut() {
                let field_schema = &schema["properties"][key];
                if field_schema["x-ignored"].is_string() || field_schema["x-form"] == true {
                    canonicalise_ignored(field);
                } else {
                    canonicalise(field, field_schema, definitions);
                }
            }
            drop_and_sort(fields);
        }
        Json::Object(user_keys) => {
            for entry in user_keys.values_mut() {
                canonicalise(entry, &schema["additionalProperties"], definitions);
            }
        }
        _ => {}
    }
}

/// An ignored field, or one that describes a form, never affects what runs. Its keys are Rafay's, so its
/// descriptions may be reworded like any others. What is under `values` stays as it is, as in the stored digests.
fn canonicalise_ignored(value: &mut Json) {
    match value {
        Json::Array(items) => {
            for item in items {
                canonicalise_ignored(item);
            }
        }
        Json::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                if key != "values" {
                    canonicalise_ignored(field);
                }
            }
            drop_and_sort(fields);
        }
        _ => {}
    }
}

/// Drops the fields that are unset or cosmetic, and sorts the lists whose order means nothing.
fn drop_and_sort(fields: &mut Map<String, Json>) {
    fields.retain(|key, value| !value.is_null() && !COSMETIC.contains(&key.as_str()));
    for key in UNORDERED {
        if let Some(Json::Array(items)) = fields.get_mut(key) {
            items.sort_by_cached_key(Json::to_string);
        }
    }
}
