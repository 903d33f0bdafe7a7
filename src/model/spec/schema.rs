//! Generates the JSON Schema of each kind from its Rust type. A test keeps the copies in `schemas/` up to date.

use std::sync::OnceLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, json};

use super::kinds::*;
use super::shape::Shape;
use crate::base::Json;

/// The `apiVersion` of trueup's own specs.
pub const API_VERSION: &str = "trueup/v1";

/// Returns the `apiVersion` values that Rafay uses for a kind. trueup accepts them beside its own.
pub fn rafay_api_versions(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Repository => &["integrations.k8smgmt.io/v3"],
        Kind::Agent => &["gitops.k8smgmt.io/v3"],
        Kind::Override => &["apps.k8smgmt.io/v3", "infra.k8smgmt.io/v3"],
        Kind::Project => &["system.k8smgmt.io/v3"],
        Kind::Target | Kind::Policy | Kind::EnvironmentSet => &[],
        _ => &["eaas.envmgmt.io/v1"],
    }
}

/// Returns the schema of a whole document of one kind.
pub fn schema(kind: Kind) -> Json {
    match kind {
        Kind::ResourceTemplate => document_schema::<ResourceTemplate>(kind),
        Kind::EnvironmentTemplate => document_schema::<EnvironmentTemplate>(kind),
        Kind::Environment => document_schema::<Environment>(kind),
        Kind::ConfigContext => document_schema::<ConfigContext>(kind),
        Kind::Resource => document_schema::<StaticResource>(kind),
        Kind::Repository => document_schema::<Repository>(kind),
        Kind::Target => document_schema::<Target>(kind),
        Kind::Project => document_schema::<Project>(kind),
        Kind::Policy => document_schema::<Policy>(kind),
        Kind::WorkflowHandler | Kind::Driver => document_schema::<Handler>(kind),
        Kind::Agent => document_schema::<Agent>(kind),
        Kind::Override => document_schema::<Override>(kind),
        Kind::EnvironmentSet => document_schema::<EnvironmentSet>(kind),
    }
}

/// Returns one schema that accepts a document of any kind, for an editor to apply to a whole folder.
pub fn schema_for_all() -> Json {
    let mut definitions = Map::new();
    let mut cases = Vec::new();
    for (kind, name) in Kind::ALL {
        let mut document = schema(kind).as_object().cloned().unwrap_or_default();
        document.remove("$schema");
        if let Some(Json::Object(own_definitions)) = document.remove("$defs") {
            definitions.extend(own_definitions);
        }
        cases.push(json!({"if": {"required": ["kind"], "properties": {"kind": {"const": name}}}, "then": document}));
    }
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "trueup spec",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {"kind": {"description": "The kind of object.", "enum": Kind::ALL.map(|(_, name)| name)}},
        "allOf": cases,
        "$defs": definitions,
    })
}

/// A kind's schema, prepared for reading documents.
pub struct CompiledSchema {
    pub shape: Shape,
    pub validator: jsonschema::Validator,
}

/// Returns a kind's compiled schema, and compiles it on first use.
pub fn compiled_schema(kind: Kind) -> &'static CompiledSchema {
    static CACHE: [OnceLock<CompiledSchema>; Kind::ALL.len()] = [const { OnceLock::new() }; Kind::ALL.len()];
    CACHE[kind as usize].get_or_init(|| {
        let schema = schema(kind);
        CompiledSchema {
            shape: Shape::of(&schema),
            validator: jsonschema::validator_for(&schema).expect("a test compiles every schema"),
        }
    })
}

fn document_schema<Body: JsonSchema>(kind: Kind) -> Json {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let mut metadata = generator.subschema_for::<Metadata>();
    let mut spec = generator.subschema_for::<Body>();
    let mut definitions = generator.take_definitions(false);
    for definition in definitions.values_mut() {
        simplify(definition);
    }
    let description = definitions[&*Body::schema_name()]["description"].clone();
    metadata.insert("description".into(), "The object's name, project and labels.".into());
    spec.insert("description".into(), description.clone());
    let mut versions = vec![API_VERSION];
    versions.extend(rafay_api_versions(kind));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": kind.name(),
        "description": description,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"description": "trueup's API version, or Rafay's for this kind.", "type": "string", "enum": versions},
            "kind": {"description": "The kind of object.", "type": "string", "enum": [kind.name()]},
            "metadata": metadata,
            "spec": spec,
        },
        "$defs": definitions,
    })
}

/// Rewrites a schema that schemars generated, and those nested in it, for plainer errors and editor hints.
fn simplify(schema: &mut Json) {
    let Some(schema) = schema.as_object_mut() else { return };
    remove_null_alternative(schema);
    if schema.contains_key("x-shorthand") {
        schema.insert("type".into(), json!(["object", "string"]));
    }
    // Validators do not know the format `uint32`, so the bound is spelt out.
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.remove("format");
        schema.insert("maximum".into(), u32::MAX.into());
    }
    // Only a default that is a word tells the user anything. The others are Rust's empty values.
    let has_useful_default = matches!(schema.get("default"), Some(Json::String(text)) if !text.is_empty());
    if !has_useful_default {
        schema.remove("default");
    }
    simplify_properties(schema);
    for key in ["items", "additionalProperties"] {
        if let Some(nested) = schema.get_mut(key) {
            simplify(nested);
        }
    }
}

/// Removes the `null` that schemars allows, as the last alternative, for an `Option`.
///
/// The reader drops nulls before validation, and the errors are plainer if the schema does not mention them.
fn remove_null_alternative(schema: &mut Map<String, Json>) {
    if let Some(Json::Array(alternatives)) = schema.remove("anyOf")
        && let Some(Json::Object(first)) = alternatives.into_iter().next()
    {
        schema.extend(first);
    }
    if let Some(Json::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
}

fn simplify_properties(schema: &mut Map<String, Json>) {
    let required = schema
        .get("required")
        .and_then(Json::as_array)
        .cloned()
        .unwrap_or_default();
    let Some(Json::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    for (key, property) in properties {
        simplify(property);
        let is_required = required.iter().any(|name| name == key);
        if is_required && let Some(property) = property.as_object_mut() {
            property.remove("default");
        }
    }
}
