//! The JSON Schemas, generated from the kinds. A test keeps the copies in `schemas/` current.

use std::sync::OnceLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, json};

use super::kinds::*;
use super::normalise::Shape;
use crate::base::Json;

pub const API_VERSION: &str = "trueup/v1";

/// Rafay's groups for a kind.
pub fn rafay_versions(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Repository => &["integrations.k8smgmt.io/v3"],
        Kind::Agent => &["gitops.k8smgmt.io/v3"],
        Kind::Override => &["apps.k8smgmt.io/v3", "infra.k8smgmt.io/v3"],
        Kind::Project => &["system.k8smgmt.io/v3"],
        Kind::Target | Kind::Policy => &[],
        _ => &["eaas.envmgmt.io/v1"],
    }
}

pub fn schema(kind: Kind) -> Json {
    match kind {
        Kind::ResourceTemplate => document::<ResourceTemplate>(kind),
        Kind::EnvironmentTemplate => document::<EnvironmentTemplate>(kind),
        Kind::Environment => document::<Environment>(kind),
        Kind::ConfigContext => document::<ConfigContext>(kind),
        Kind::Resource => document::<StaticResource>(kind),
        Kind::Repository => document::<Repository>(kind),
        Kind::Target => document::<Target>(kind),
        Kind::Project => document::<Project>(kind),
        Kind::Policy => document::<Policy>(kind),
        Kind::WorkflowHandler | Kind::Driver => document::<Handler>(kind),
        Kind::Agent => document::<Agent>(kind),
        Kind::Override => document::<Override>(kind),
    }
}

/// One schema for a file of any kind, for an editor that applies it to a whole folder.
pub fn schema_for_all() -> Json {
    let mut definitions = Map::new();
    let cases = Kind::ALL.map(|(kind, name)| {
        let mut own = schema(kind).as_object().cloned().unwrap_or_default();
        own.remove("$schema");
        definitions.extend(own.remove("$defs").and_then(|all| all.as_object().cloned()).unwrap_or_default());
        json!({"if": {"required": ["kind"], "properties": {"kind": {"const": name}}}, "then": own})
    });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "trueup spec",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {"kind": {"description": "What the object is.", "enum": Kind::ALL.map(|(_, name)| name)}},
        "allOf": cases,
        "$defs": definitions,
    })
}

pub struct Compiled {
    pub shape: Shape,
    pub validator: jsonschema::Validator,
}

pub fn compiled(kind: Kind) -> &'static Compiled {
    static ALL: [OnceLock<Compiled>; Kind::ALL.len()] = [const { OnceLock::new() }; Kind::ALL.len()];
    ALL[kind as usize].get_or_init(|| {
        let schema = schema(kind);
        let validator = jsonschema::validator_for(&schema).expect("a test compiles every schema");
        Compiled { shape: Shape::of(&schema), validator }
    })
}

fn document<Body: JsonSchema>(kind: Kind) -> Json {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let (mut metadata, mut spec) = (generator.subschema_for::<Metadata>(), generator.subschema_for::<Body>());
    let mut definitions = generator.take_definitions(false);
    definitions.values_mut().for_each(tidy);
    let description = definitions[&*Body::schema_name()]["description"].clone();
    metadata.insert("description".into(), "Who the object is.".into());
    spec.insert("description".into(), description.clone());
    let versions: Vec<&str> = [API_VERSION].iter().chain(rafay_versions(kind)).copied().collect();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": kind.name(),
        "description": description,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"description": "trueup's group, or Rafay's for this kind.", "type": "string", "enum": versions},
            "kind": {"description": "What the object is.", "type": "string", "enum": [kind.name()]},
            "metadata": metadata,
            "spec": spec,
        },
        "$defs": definitions,
    })
}

/// The reader drops nulls before validation, so a schema that does not mention them gives plainer errors.
fn tidy(schema: &mut Json) {
    let Some(map) = schema.as_object_mut() else { return };
    if let Some(Json::Array(choices)) = map.remove("anyOf") {
        map.extend(choices.into_iter().next().and_then(|first| first.as_object().cloned()).unwrap_or_default());
    }
    if let Some(Json::Array(types)) = map.get("type") {
        map.insert("type".into(), types[0].clone());
    }
    if map.contains_key("x-shorthand") {
        map.insert("type".into(), json!(["object", "string"]));
    }
    if map.get("format").is_some_and(|format| format == "uint32") {
        map.remove("format");
        map.insert("maximum".into(), u32::MAX.into());
    }
    if map.get("default").is_some_and(|value| value.as_str().is_none_or(str::is_empty)) {
        map.remove("default");
    }
    let required = map.get("required").and_then(Json::as_array).cloned().unwrap_or_default();
    for (key, property) in map.get_mut("properties").and_then(Json::as_object_mut).unwrap_or(&mut Map::new()) {
        tidy(property);
        if let Some(property) = property.as_object_mut().filter(|_| required.iter().any(|name| name == key)) {
            property.remove("default");
        }
    }
    for key in ["items", "additionalProperties"] {
        map.get_mut(key).into_iter().for_each(tidy);
    }
}
