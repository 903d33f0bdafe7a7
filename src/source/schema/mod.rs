//! Checks Kubernetes objects with no cluster: against the built-in kinds, OpenShift's, and the CRDs that it is given.

mod builtin;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::json;

use crate::base::json::{items, text};
use crate::base::text::{nearest, pointer_segment, suggest};
use crate::base::{Diagnostic, Json, MASK, UNKNOWN};
use crate::spec::explain;

/// A fault, with its JSON pointer in the object.
pub type Fault = (Diagnostic, String);

type Class = (String, String);

#[derive(Clone, Default)]
pub struct Schemas {
    /// By `apiVersion` and kind.
    custom: HashMap<Class, Arc<Schema>>,
}

struct Schema {
    json: Json,
    /// `None` for one that only Kubernetes can read, such as one with Go's own regular expressions.
    validator: OnceLock<Option<jsonschema::Validator>>,
}

impl Schema {
    fn new(mut json: Json) -> Self {
        convert(&mut json);
        Self { json, validator: OnceLock::new() }
    }

    fn validator(&self) -> Option<&jsonschema::Validator> {
        let whole = || json!({"allOf": [self.json], "$defs": builtin::reachable_from(&self.json)});
        self.validator.get_or_init(|| jsonschema::validator_for(&whole()).ok()).as_ref()
    }
}

impl Schemas {
    /// Learns the kinds that `object` defines, if it is a CRD. A later one replaces an earlier.
    pub fn learn(&mut self, object: &Json) {
        let spec = &object["spec"];
        for version in items(&spec["versions"]).iter().filter(|_| is_crd(object)) {
            let mut schema = version["schema"]["openAPIV3Schema"].clone();
            crate::base::json::set(&mut schema, &["x-kubernetes-embedded-resource"], true.into());
            let class = (
                format!("{}/{}", text(&spec["group"]), text(&version["name"])),
                text(&spec["names"]["kind"]).to_owned(),
            );
            self.custom.insert(class, Arc::new(Schema::new(schema)));
        }
    }

    /// Whether no other CRD could say more about an object.
    pub fn knows(&self, object: &Json) -> bool {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        builtin::has_group(version) || self.custom.contains_key(&(version.to_owned(), kind.to_owned()))
    }

    pub fn check(&self, object: &Json) -> Vec<Fault> {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let custom = self.custom.get(&(version.to_owned(), kind.to_owned())).map(|schema| &**schema);
        let Some(schema) = custom.or_else(|| builtin::schema(version, kind)) else {
            return self.unknown_kind(version, kind).into_iter().collect();
        };
        let (mut object, mut faults) = (object.clone(), Vec::new());
        crate::base::json::remove(&mut object, &["status"]);
        prune(&mut object, &schema.json, "", &mut faults);
        for error in schema.validator().iter().flat_map(|validator| validator.iter_errors(&object)) {
            if !error.instance().as_str().is_some_and(is_stand_in) {
                faults.push(explain(&error));
            }
        }
        for (fault, _) in faults.iter_mut().filter(|(fault, _)| fault.message.ends_with("must be text")) {
            fault.help = Some("put it in quotes".into());
        }
        faults
    }

    /// Drops the fields that a built-in kind does not have, as a server does for a Template's objects.
    pub fn drop_unknown(object: &mut Json) -> Vec<Fault> {
        let mut dropped = Vec::new();
        if let Some(schema) = builtin::schema(text(&object["apiVersion"]), text(&object["kind"])) {
            prune(object, &schema.json, "", &mut dropped);
        }
        let warn = |fault: Diagnostic| {
            let warning =
                Diagnostic::warning("ignored-key", format!("{} is dropped, as OpenShift drops it", fault.message));
            warning.help(fault.help.clone().unwrap_or_default())
        };
        dropped.into_iter().map(|(fault, pointer)| (warn(fault), pointer)).collect()
    }

    fn unknown_kind(&self, version: &str, kind: &str) -> Option<Fault> {
        let custom = self.custom.keys().map(|(version, kind)| (version.as_str(), kind.as_str()));
        let known: Vec<(&str, &str)> =
            builtin::classes().map(|(version, kind)| (version as &str, kind as &str)).chain(custom).collect();
        let group = |version: &str| version.rsplit_once('/').map_or("", |(group, _)| group).to_owned();
        let is_kin =
            |other: &str| group(other) == group(version) || ["", "extensions"].contains(&group(version).as_str());
        if let Some((right, _)) = known.iter().rev().find(|(other, name)| *name == kind && is_kin(other)) {
            let warning = Diagnostic::warning("unknown-kind", format!("there is no schema for {kind} in {version}"));
            return Some((warning.help(format!("current clusters serve it in {right}")), "/apiVersion".into()));
        }
        let near = nearest(kind, known.iter().filter(|(other, _)| *other == version).map(|(_, name)| *name))?;
        let is_slip = near.len().abs_diff(kind.len()) <= 1 && !kind.starts_with(MASK);
        let error = Diagnostic::error("unknown-kind", format!("{version} has no kind `{kind}`"));
        is_slip.then(|| (error.help(format!("did you mean `{near}`?")), "/kind".into()))
    }
}

pub fn is_crd(object: &Json) -> bool {
    object["kind"] == "CustomResourceDefinition" && object["apiVersion"] == "apiextensions.k8s.io/v1"
}

/// Offline, a secret or a later output has this in its place, and may turn out to be of any type.
fn is_stand_in(text: &str) -> bool {
    text.contains(MASK) || text.contains(UNKNOWN)
}

/// OpenAPI as Kubernetes reads it, to JSON Schema.
fn convert(schema: &mut Json) {
    let Some(map) = schema.as_object_mut() else { return };
    for key in ["format", "description", "$schema", "id"] {
        map.remove(key);
    }
    if map.contains_key("x-kubernetes-int-or-string") {
        map.remove("anyOf");
        map.insert("type".into(), json!(["number", "string"]));
    }
    for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if map.remove(exclusive).is_some_and(|flag| flag == true) {
            let limit = map.remove(bound);
            map.extend(limit.map(|limit| (exclusive.to_owned(), limit)));
        }
    }
    let properties = map.get("properties").cloned().unwrap_or_default();
    if let Some(Json::Array(required)) = map.get_mut("required") {
        let is_supplied =
            |key: &Json| !properties[text(key)]["default"].is_null() || properties[text(key)]["nullable"] == true;
        required.retain(|key| key != "status" && !is_supplied(key));
    }
    if map.get("x-kubernetes-embedded-resource").is_some_and(|flag| flag == true) && !properties.is_null() {
        let identity = [
            ("apiVersion", json!({"type": "string"})),
            ("kind", json!({"type": "string"})),
            ("metadata", builtin::metadata()),
        ];
        map.get_mut("properties")
            .and_then(Json::as_object_mut)
            .into_iter()
            .for_each(|all| all.extend(identity.clone().map(|(key, value)| (key.to_owned(), value))));
    }
    for (key, inner) in map {
        match (key.as_str(), inner) {
            ("properties", Json::Object(all)) => all.values_mut().for_each(convert),
            ("allOf" | "anyOf" | "oneOf", Json::Array(all)) => all.iter_mut().for_each(convert),
            ("items" | "additionalProperties" | "not", inner) => convert(inner),
            _ => {}
        }
    }
}

/// Takes out the nulls, which mean unset, and the unknown keys, which are faults.
fn prune(json: &mut Json, schema: &Json, at: &str, faults: &mut Vec<Fault>) {
    let schema = builtin::resolve(schema);
    if let Json::Array(all) = json {
        all.iter_mut()
            .enumerate()
            .for_each(|(index, item)| prune(item, &schema["items"], &format!("{at}/{index}"), faults));
    }
    let Some(map) = json.as_object_mut().filter(|_| !schema.is_null()) else { return };
    let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true || !schema["additionalProperties"].is_null();
    let known = schema["properties"].as_object();
    map.retain(|key, value| {
        let here = format!("{at}/{}", pointer_segment(key));
        match known.map(|known| (known, known.get(key))) {
            Some((_, Some(inner))) => prune(value, inner, &here, faults),
            Some((known, None)) if !is_open => {
                let help = suggest(key, known.keys().map(String::as_str), "remove it, or check its indentation");
                let name = here[1..].replace('/', ".");
                faults.push((Diagnostic::error("unknown-key", format!("unknown field `{name}`")).help(help), here));
                return false;
            }
            _ => prune(value, &schema["additionalProperties"], &here, faults),
        }
        !value.is_null()
    });
}
