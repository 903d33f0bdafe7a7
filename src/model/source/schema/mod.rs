//! Validates Kubernetes objects without a cluster, against the schemas of built-in kinds, OpenShift's kinds and any
//! CRDs that have been added.

mod builtin;
mod openapi;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use openapi::{EMBEDDED_RESOURCE, convert_to_json_schema};
use serde::Deserialize;
use serde_json::json;

use crate::base::json::{self, items, text};
use crate::base::text::{nearest, pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json, Placeholder};
use crate::model::spec::explain;

/// A diagnostic about one field of a document, with the field's JSON pointer.
pub type FieldDiagnostic = (Diagnostic, String);

/// The `apiVersion` and `kind` of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ApiKind {
    api_version: String,
    kind: String,
}

impl ApiKind {
    fn new(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
        }
    }

    fn of(object: &Json) -> Self {
        Self::new(text(&object["apiVersion"]), text(&object["kind"]))
    }

    /// Returns the API group, which is empty for the core group.
    fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }
}

/// The schema of one kind. Most are never used, so a schema is kept as text, which takes a fraction of the memory.
struct Schema {
    openapi_text: String,
    /// The schema as JSON Schema, which is converted on first use.
    json: OnceLock<Json>,
    /// The validator, which is compiled on first use.
    validator: OnceLock<Option<jsonschema::Validator>>,
}

impl Schema {
    fn new(openapi_schema: &Json) -> Self {
        Self {
            openapi_text: openapi_schema.to_string(),
            json: OnceLock::new(),
            validator: OnceLock::new(),
        }
    }

    fn json(&self) -> &Json {
        self.json.get_or_init(|| {
            let mut reader = serde_json::Deserializer::from_str(&self.openapi_text);
            reader.disable_recursion_limit();
            let mut schema = Json::deserialize(&mut reader).expect("text that was written as JSON");
            convert_to_json_schema(&mut schema);
            schema
        })
    }

    /// Returns `None` for a schema that only Kubernetes can compile, such as one with Go's own regex syntax.
    fn validator(&self) -> Option<&jsonschema::Validator> {
        let compile = || {
            let self_contained = json!({"allOf": [self.json()], "$defs": builtin::definitions_used_by(self.json())});
            jsonschema::validator_for(&self_contained).ok()
        };
        self.validator.get_or_init(compile).as_ref()
    }
}

/// The schemas that objects are validated against. The built-in schemas are always included.
#[derive(Clone, Default)]
pub struct Schemas {
    from_crds: HashMap<ApiKind, Arc<Schema>>,
}

impl Schemas {
    /// Adds the kinds that `object` defines, if it is a CRD. A later CRD replaces an earlier one for the same kind.
    pub fn add_if_crd(&mut self, object: &Json) {
        if !is_crd(object) {
            return;
        }
        let spec = &object["spec"];
        for version in items(&spec["versions"]) {
            let mut schema = version["schema"]["openAPIV3Schema"].clone();
            json::set(&mut schema, &[EMBEDDED_RESOURCE], true.into());
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let api_kind = ApiKind::new(&api_version, text(&spec["names"]["kind"]));
            self.from_crds.insert(api_kind, Arc::new(Schema::new(&schema)));
        }
    }

    /// Returns whether the object's API group is built in or its CRD has been added, so that no further CRD is needed.
    pub fn covers(&self, object: &Json) -> bool {
        let api_kind = ApiKind::of(object);
        builtin::has_group(&api_kind.api_version) || self.from_crds.contains_key(&api_kind)
    }

    /// Validates an object, apart from its `status`. An object without a schema passes, unless its `apiVersion` or
    /// `kind` looks like a mistake.
    pub fn check(&self, object: &Json) -> Vec<FieldDiagnostic> {
        let api_kind = ApiKind::of(object);
        let crd_schema = self.from_crds.get(&api_kind).map(Arc::as_ref);
        let Some(schema) = crd_schema.or_else(|| builtin::schema(&api_kind)) else {
            return Vec::from_iter(self.diagnose_unknown_kind(&api_kind));
        };

        let mut object = object.clone();
        json::remove(&mut object, &["status"]);
        let mut diagnostics = Vec::new();
        remove_null_and_unknown_fields(&mut object, schema.json(), "", &mut diagnostics);
        if let Some(validator) = schema.validator() {
            for error in validator.iter_errors(&object) {
                // A placeholder stands for a secret or a later output, which may turn out to be valid.
                let has_placeholder = error.instance().as_str().is_some_and(Placeholder::any_in);
                if !has_placeholder {
                    diagnostics.push(explain(&error));
                }
            }
        }
        for (diagnostic, _) in &mut diagnostics {
            if diagnostic.message.ends_with("must be text") {
                diagnostic.help = Some("put it in quotes".into());
            }
        }
        diagnostics
    }

    /// Removes nulls and the fields that a built-in kind does not have, as OpenShift does for a Template's objects.
    /// Returns a warning for each unknown field.
    pub fn drop_unknown(object: &mut Json) -> Vec<FieldDiagnostic> {
        let mut errors = Vec::new();
        if let Some(schema) = builtin::schema(&ApiKind::of(object)) {
            remove_null_and_unknown_fields(object, schema.json(), "", &mut errors);
        }
        let mut warnings = Vec::new();
        for (error, pointer) in errors {
            let message = format!("{} is dropped, as OpenShift drops it", error.message);
            let help = error.help.clone().unwrap_or_default();
            warnings.push((Diagnostic::warning(Code::IgnoredKey, message).help(help), pointer));
        }
        warnings
    }

    /// Returns a diagnostic if a kind without a schema seems to be a known kind with an outdated `apiVersion` or a
    /// typo.
    fn diagnose_unknown_kind(&self, unknown: &ApiKind) -> Option<FieldDiagnostic> {
        let ApiKind { api_version, kind } = unknown;
        let mut known_kinds: Vec<&ApiKind> = builtin::kinds().collect();
        known_kinds.extend(self.from_crds.keys());

        // Kinds have moved from the core and `extensions` groups to other groups. Other kinds only change version.
        let may_have_moved = matches!(unknown.group(), "" | "extensions");
        let is_same_kind =
            |known: &ApiKind| known.kind == *kind && (may_have_moved || known.group() == unknown.group());
        // Search from the end, because the built-in list has a kind's newest version last.
        if let Some(current) = known_kinds.iter().rev().find(|known| is_same_kind(known)) {
            let warning = Diagnostic::warning(
                Code::UnknownKind,
                format!("there is no schema for {kind} in {api_version}"),
            )
            .help(format!("current clusters serve it in {}", current.api_version));
            return Some((warning, "/apiVersion".into()));
        }

        let kinds_in_version = known_kinds
            .iter()
            .filter(|known| known.api_version == *api_version)
            .map(|known| known.kind.as_str());
        let similar_kind = nearest(kind, kinds_in_version)?;
        let is_typo = similar_kind.len().abs_diff(kind.len()) <= 1 && !kind.starts_with(Placeholder::Secret.text());
        if !is_typo {
            return None;
        }
        let error = Diagnostic::error(Code::UnknownKind, format!("{api_version} has no kind `{kind}`"))
            .help(format!("did you mean `{similar_kind}`?"));
        Some((error, "/kind".into()))
    }
}

pub fn is_crd(object: &Json) -> bool {
    object["kind"] == "CustomResourceDefinition" && object["apiVersion"] == "apiextensions.k8s.io/v1"
}

/// Removes the fields that are null, which Kubernetes treats as unset, and the fields that the schema does not have.
/// Adds an error for each unknown field. `pointer` is the JSON pointer of `value` in its object.
fn remove_null_and_unknown_fields(value: &mut Json, schema: &Json, pointer: &str, errors: &mut Vec<FieldDiagnostic>) {
    let schema = builtin::follow_reference(schema);
    match value {
        Json::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                remove_null_and_unknown_fields(item, &schema["items"], &format!("{pointer}/{index}"), errors);
            }
        }
        Json::Object(fields) if !schema.is_null() => {
            let properties = schema["properties"].as_object();
            let additional_properties = &schema["additionalProperties"];
            let allows_other_fields =
                schema["x-kubernetes-preserve-unknown-fields"] == true || !additional_properties.is_null();
            fields.retain(|key, field| {
                let field_pointer = format!("{pointer}/{}", pointer_segment(key));
                let field_schema = match properties {
                    Some(properties) if let Some(property) = properties.get(key) => property,
                    Some(properties) if !allows_other_fields => {
                        errors.push(unknown_field(key, field_pointer, properties));
                        return false;
                    }
                    _ => additional_properties,
                };
                remove_null_and_unknown_fields(field, field_schema, &field_pointer, errors);
                !field.is_null()
            });
        }
        _ => {}
    }
}

fn unknown_field(key: &str, pointer: String, properties: &serde_json::Map<String, Json>) -> FieldDiagnostic {
    let dotted_path = pointer[1..].replace('/', ".");
    let help = suggest(
        key,
        properties.keys().map(String::as_str),
        "remove it, or check its indentation",
    );
    let error = Diagnostic::error(Code::UnknownKey, format!("unknown field `{dotted_path}`")).help(help);
    (error, pointer)
}
