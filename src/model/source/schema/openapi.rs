//! Converts Kubernetes' dialect of OpenAPI to JSON Schema that accepts the same objects as the API server.

use serde_json::{Map, json};

use super::builtin;
use crate::base::Json;
use crate::base::json::text;

/// Marks a schema as that of a whole object, which has `apiVersion`, `kind` and `metadata` without listing them.
pub const EMBEDDED_RESOURCE: &str = "x-kubernetes-embedded-resource";

/// Converts a schema, and every schema nested in it, in place.
pub fn convert_to_json_schema(schema: &mut Json) {
    let Json::Object(keywords) = schema else {
        return;
    };
    // These are annotations, or they mean something different to a JSON Schema validator.
    for keyword in ["format", "description", "$schema", "id"] {
        keywords.remove(keyword);
    }
    if keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.remove("anyOf");
        keywords.insert("type".into(), json!(["number", "string"]));
    }
    convert_exclusive_bound(keywords, "minimum", "exclusiveMinimum");
    convert_exclusive_bound(keywords, "maximum", "exclusiveMaximum");
    relax_required_fields(keywords);
    add_implicit_object_fields(keywords);

    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Json::Object(properties)) => {
                for property in properties.values_mut() {
                    convert_to_json_schema(property);
                }
            }
            ("allOf" | "anyOf" | "oneOf", Json::Array(alternatives)) => {
                for alternative in alternatives {
                    convert_to_json_schema(alternative);
                }
            }
            ("items" | "additionalProperties" | "not", nested) => convert_to_json_schema(nested),
            _ => {}
        }
    }
}

/// Converts OpenAPI's `minimum: 1, exclusiveMinimum: true` to JSON Schema's `exclusiveMinimum: 1`, and likewise for a
/// maximum.
fn convert_exclusive_bound(keywords: &mut Map<String, Json>, bound_keyword: &str, exclusive_keyword: &str) {
    if keywords.remove(exclusive_keyword) == Some(Json::Bool(true))
        && let Some(bound) = keywords.remove(bound_keyword)
    {
        keywords.insert(exclusive_keyword.to_owned(), bound);
    }
}

/// Stops requiring the fields that a manifest may leave out: `status`, fields with a default, and nullable fields,
/// whose nulls are removed before validation.
fn relax_required_fields(keywords: &mut Map<String, Json>) {
    let Some(Json::Array(required)) = keywords.get("required") else {
        return;
    };
    let properties = keywords.get("properties").unwrap_or(&Json::Null);
    let may_be_absent = |name: &Json| {
        let property = &properties[text(name)];
        name == "status" || !property["default"].is_null() || property["nullable"] == true
    };
    let still_required = required.iter().filter(|name| !may_be_absent(name)).cloned().collect();
    keywords.insert("required".into(), still_required);
}

fn add_implicit_object_fields(keywords: &mut Map<String, Json>) {
    if keywords.get(EMBEDDED_RESOURCE) == Some(&Json::Bool(true))
        && let Some(Json::Object(properties)) = keywords.get_mut("properties")
    {
        properties.insert("apiVersion".into(), json!({"type": "string"}));
        properties.insert("kind".into(), json!({"type": "string"}));
        properties.insert("metadata".into(), builtin::metadata_schema());
    }
}
