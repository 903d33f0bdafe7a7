//! Converts between the spellings of a cluster template.
//!
//! A file may use the keys of the reference, of the API or of an export from the UI. `TemplateReader` converts all of
//! them to the schema's spelling, in which the template is checked. `to_api_spelling` then converts that for sending.

use std::collections::BTreeMap;

use serde_json::Map;

use super::schema::{Property, find_property};
use crate::base::json::{self, text};
use crate::base::text::pointer_segment;
use crate::base::yaml::{self, Content, Node};
use crate::base::{Code, Diagnostic, Json, Limits, Origin, Result};
use crate::model::source::document_schema::child_schema;

/// Settings that RKE has, but that Rancher's API rejects.
const REJECTED_SETTINGS: [&str; 2] = ["/rkeConfig/sshKeyPath", "/rkeConfig/sshCertPath"];

/// The two JSON pointers of one value.
#[derive(Default)]
struct Location {
    /// The pointer in the schema's spelling.
    canonical: String,
    /// The pointer as the file spells it.
    written: String,
}

impl Location {
    fn child(&self, canonical_key: &str, written_key: &str) -> Self {
        Self {
            canonical: format!("{}/{}", self.canonical, pointer_segment(canonical_key)),
            written: format!("{}/{}", self.written, pointer_segment(written_key)),
        }
    }
}

/// Converts one file to the schema's spelling, and collects diagnostics that point at what the file really says.
pub struct TemplateReader<'r> {
    origin: &'r Origin,
    pub limits: &'r Limits,
    /// The pointer in the file for each pointer in the converted document.
    written_pointers: BTreeMap<String, String>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'r> TemplateReader<'r> {
    pub fn new(origin: &'r Origin, limits: &'r Limits) -> Self {
        Self {
            origin,
            limits,
            written_pointers: BTreeMap::new(),
            diagnostics: Vec::new(),
        }
    }

    /// Reports a diagnostic about `pointer` in the converted document. If the file has no such value, the diagnostic
    /// points at the nearest ancestor that it has.
    pub fn report(&mut self, pointer: &str, diagnostic: Diagnostic) {
        let mut pointer = pointer;
        while !pointer.is_empty() && !self.written_pointers.contains_key(pointer) {
            pointer = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        let written_pointer = self.written_pointers.get(pointer).cloned().unwrap_or_default();
        self.diagnostics.push(diagnostic.at(self.origin.at(written_pointer)));
    }

    /// Adjusts later reports for a converted document that has been moved to `prefix` inside a larger one.
    pub fn nest_under(&mut self, prefix: &str) {
        self.written_pointers = std::mem::take(&mut self.written_pointers)
            .into_iter()
            .map(|(canonical, written)| (format!("{prefix}{canonical}"), written))
            .collect();
    }

    /// Converts a document to the schema's spelling. What does not fit the schema is kept, for the check to report.
    pub fn read_document(&mut self, schema: &Json, root: &Node) -> Result<Json> {
        self.read(schema, root, &Location::default())
    }

    fn read(&mut self, schema: &Json, node: &Node, location: &Location) -> Result<Json> {
        let pointer = &location.canonical;
        self.written_pointers.insert(pointer.clone(), location.written.clone());
        match (text(&schema["type"]), &node.content) {
            ("object", Content::Map(entries)) if schema["properties"].is_object() => {
                self.read_properties(schema, entries, location)
            }
            // The keys in a map such as `extraArgs` are the user's, and are not respelt.
            ("object", Content::Map(entries))
                if schema["additionalProperties"].is_object() || pointer.ends_with("Args") =>
            {
                read_string_map(entries)
            }
            ("object", Content::Map(_)) if !pointer.contains("Args") => Ok(with_camel_case_keys(node.to_json()?)),
            ("object", Content::Scalar(scalar)) if schema["x-yaml-text"] == true || schema["x-secret"] == true => {
                Ok(self
                    .parse_embedded_map(&scalar.text)
                    .unwrap_or_else(|| scalar.text.as_str().into()))
            }
            ("array", Content::List(items)) => self.read_list(schema, items, location),
            ("array", Content::Map(entries)) if schema["x-keyed-by"].is_string() => {
                self.read_keyed_list(schema, entries, location)
            }
            ("string", Content::Scalar(scalar)) if !node.is_null() => Ok(scalar.text.as_str().into()),
            // An export quotes some booleans and numbers, and so does an expression that reads a text variable.
            ("boolean" | "integer", Content::Scalar(scalar)) => match serde_json::from_str::<Json>(&scalar.text) {
                Ok(unquoted) if unquoted.is_boolean() || unquoted.is_i64() => Ok(unquoted),
                _ => node.to_json(),
            },
            _ => node.to_json(),
        }
    }

    /// Converts a map whose keys the schema lists. Null values and keys that Rancher does not take are dropped.
    fn read_properties(&mut self, schema: &Json, entries: &[(Node, Node)], location: &Location) -> Result<Json> {
        let mut map = Map::new();
        for (key, node) in entries.iter().filter(|(_, node)| !node.is_null()) {
            let written_key = key.text().unwrap_or_default();
            let property = find_property(schema, written_key).unwrap_or(Property {
                name: written_key,
                schema: &Json::Null,
            });
            let name = property.name;
            let location = location.child(name, written_key);
            let value = self.read(property.schema, node, &location)?;
            let is_dropped = property.schema["x-ignored"] == true
                || REJECTED_SETTINGS
                    .iter()
                    .any(|setting| location.canonical.ends_with(setting));
            if is_dropped {
                // An export has `type` keys and empty values throughout, and they are not worth a warning.
                let is_harmless = name == "type" || value == "" || value.as_object().is_some_and(Map::is_empty);
                if !is_harmless {
                    let message = format!("`{written_key}` is no part of a cluster template");
                    self.report(
                        &location.canonical,
                        Diagnostic::warning(Code::IgnoredKey, message).help("remove it"),
                    );
                }
            } else if map.insert(name.to_owned(), value).is_some() {
                let error = Diagnostic::error(Code::DuplicateKey, format!("`{name}` is given twice, in two spellings"));
                self.report(&location.canonical, error.help("keep one"));
            }
        }
        Ok(map.into())
    }

    fn read_list(&mut self, schema: &Json, items: &[Node], location: &Location) -> Result<Json> {
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let index = index.to_string();
            list.push(self.read(&schema["items"], item, &location.child(&index, &index))?);
        }
        Ok(list.into())
    }

    /// Converts a list that is written as a map, as in the API. Each key becomes the `x-keyed-by` field of its item.
    fn read_keyed_list(&mut self, schema: &Json, entries: &[(Node, Node)], location: &Location) -> Result<Json> {
        let mut list = Vec::new();
        for (index, (key, node)) in entries.iter().enumerate() {
            let location = location.child(&index.to_string(), key.text().unwrap_or_default());
            let mut item = self.read(&schema["items"], node, &location)?;
            json::set(&mut item, &[text(&schema["x-keyed-by"])], key.text().into());
            list.push(item);
        }
        Ok(list.into())
    }

    /// Parses a string of YAML. Returns `None` unless its first document is a map.
    fn parse_embedded_map(&self, text: &str) -> Option<Json> {
        let documents = yaml::parse(text, self.limits).ok()?;
        documents.first()?.to_json().ok().filter(Json::is_object)
    }
}

/// Converts a map with arbitrary keys. Each scalar becomes text as it is written, and null values are dropped.
fn read_string_map(entries: &[(Node, Node)]) -> Result<Json> {
    let mut map = Map::new();
    for (key, node) in entries.iter().filter(|(_, node)| !node.is_null()) {
        let value = match node.text() {
            Some(text) => text.into(),
            None => node.to_json()?,
        };
        map.insert(key.text().unwrap_or_default().to_owned(), value);
    }
    Ok(map.into())
}

/// Restores the keys of a Kubernetes object inside a configuration, which an export writes as in `api_version`.
fn with_camel_case_keys(json: Json) -> Json {
    match json {
        Json::Array(items) => items.into_iter().map(with_camel_case_keys).collect(),
        Json::Object(map) => map
            .into_iter()
            .map(|(key, value)| (snake_to_camel_case(key), with_camel_case_keys(value)))
            .collect(),
        scalar => scalar,
    }
}

/// Converts a key that has only lowercase letters and underscores. Any other key is returned unchanged.
fn snake_to_camel_case(key: String) -> String {
    if !key.chars().all(|c| c.is_ascii_lowercase() || c == '_') {
        return key;
    }
    let mut words = key.split('_');
    let mut camel_case = words.next().unwrap_or_default().to_owned();
    for word in words {
        if let Some((initial, rest)) = word.split_at_checked(1) {
            camel_case += &initial.to_uppercase();
            camel_case += rest;
        }
    }
    camel_case
}

/// Converts a value from the schema's spelling to the API's. `pointer` is where the value will be in the result.
/// The pointer of each credential in the result is added to `secret_pointers`.
pub fn to_api_spelling(schema: &Json, value: &Json, pointer: &str, secret_pointers: &mut Vec<String>) -> Json {
    if schema["x-secret"] == true {
        secret_pointers.push(pointer.to_owned());
    }
    let mut convert_child = |api_key: &str, schema: &Json, child: &Json| {
        let child_pointer = format!("{pointer}/{}", pointer_segment(api_key));
        to_api_spelling(schema, child, &child_pointer, secret_pointers)
    };
    match (value, schema["x-keyed-by"].as_str()) {
        (Json::Object(map), _) if schema.is_object() => {
            let mut converted = Map::new();
            for (name, child) in map {
                let schema = child_schema(schema, name);
                let api_key = Property { name, schema }.api_name();
                converted.insert(api_key.to_owned(), convert_child(api_key, schema, child));
            }
            converted.into()
        }
        (Json::Array(items), Some(key_field)) => {
            let mut converted = Map::new();
            for item in items {
                let api_key = text(&item[key_field]);
                let mut item = convert_child(api_key, &schema["items"], item);
                // In the API, a vCenter's `name` is only its key. A service has its key as a field too.
                if key_field == "name" {
                    json::remove(&mut item, &[key_field]);
                }
                converted.insert(api_key.to_owned(), item);
            }
            converted.into()
        }
        (Json::Array(items), None) => items
            .iter()
            .enumerate()
            .map(|(index, item)| convert_child(&index.to_string(), &schema["items"], item))
            .collect(),
        _ => value.clone(),
    }
}
