//! Turns a YAML document into the JSON that its schema expects.
//!
//! The schema guides the conversion. Where it expects text, a scalar keeps its spelling, so `version: 1.10` does not
//! become the number 1.1. Shorthands are expanded, unset values are dropped and unknown keys are reported.

use serde_json::{Map, json};

use super::classify::{Dialect, SpecType};
use super::schema::compiled_schema;
use super::shape::{Field, Shape, Support};
use crate::base::text::{pointer_segment, suggest};
use crate::base::yaml::{Content, Node};
use crate::base::{Code, Diagnostic, Json, Origin, Severity};

/// The keys that Rafay adds on export. They can contain secrets and e-mail addresses, so they are never read.
const EXPORT_ONLY_KEYS: [&str; 6] = [
    "/status",
    "/metadata/createdBy",
    "/metadata/modifiedBy",
    "/metadata/createdAt",
    "/metadata/modifiedAt",
    "/metadata/id",
];

/// Converts a document to JSON, and adds the problems that it finds to `diagnostics`.
pub fn normalise(node: &Node, spec_type: SpecType, origin: &Origin, diagnostics: &mut Vec<Diagnostic>) -> Json {
    let mut normaliser = Normaliser {
        origin,
        dialect: spec_type.dialect,
        diagnostics,
        pointer: String::new(),
    };
    let shape = &compiled_schema(spec_type.kind).shape;
    let mut json = normaliser.convert(node, shape).unwrap_or_default();
    if let Some(document) = json.as_object_mut() {
        document.entry("spec").or_insert_with(|| json!({}));
    }
    json
}

struct Normaliser<'a> {
    origin: &'a Origin,
    dialect: Dialect,
    diagnostics: &'a mut Vec<Diagnostic>,
    /// The JSON pointer of the value that is being converted.
    pointer: String,
}

impl Normaliser<'_> {
    /// Returns `None` for an unset value. A value of the wrong type is passed through for the schema to report.
    fn convert(&mut self, node: &Node, shape: &Shape) -> Option<Json> {
        let is_empty_map = matches!(&node.content, Content::Map(entries) if entries.is_empty());
        if let (
            Shape::Struct {
                fields,
                may_be_empty: true,
                ..
            },
            Content::Map(entries),
        ) = (shape, &node.content)
        {
            return Some(Json::Object(self.convert_struct(entries, fields)));
        }
        if node.is_null() || is_empty_map {
            return None;
        }
        match (shape, &node.content) {
            (Shape::Text, Content::Scalar(scalar)) => Some(scalar.text.as_str().into()),
            (Shape::Choice(choices), Content::Scalar(scalar)) => self.convert_choice(&scalar.text, choices),
            (Shape::Integer, Content::Scalar(scalar)) => match scalar.text.parse::<u64>() {
                Ok(number) => Some(number.into()),
                Err(_) => self.pass_through(node),
            },
            (Shape::List(item_shape), Content::List(items)) => Some(self.convert_list(items, item_shape)),
            (Shape::List(item_shape), Content::Map(_)) if self.dialect == Dialect::Rafay => {
                let only_item = self.convert_child("0", node, item_shape)?;
                Some(Json::Array(vec![only_item]))
            }
            (Shape::Map(value_shape), Content::Map(entries)) => non_empty(self.convert_map(entries, value_shape)),
            (Shape::Struct { fields, .. }, Content::Map(entries)) => non_empty(self.convert_struct(entries, fields)),
            (
                Shape::Struct {
                    fields,
                    shorthand: Some(key),
                    ..
                },
                Content::Scalar(scalar),
            ) => Some(expand_shorthand(&scalar.text, key, fields)),
            _ => self.pass_through(node),
        }
    }

    fn convert_child(&mut self, segment: &str, node: &Node, shape: &Shape) -> Option<Json> {
        self.within(segment, |this| this.convert(node, shape))
    }

    fn pass_through(&mut self, node: &Node) -> Option<Json> {
        match node.to_json() {
            Ok(json) => Some(json),
            Err(error) => {
                self.report(error);
                None
            }
        }
    }

    fn convert_choice(&self, written: &str, choices: &[String]) -> Option<Json> {
        // Rafay writes `unspecified` for a choice that is not set.
        if self.matches("unspecified", written) {
            return None;
        }
        match choices.iter().find(|choice| self.matches(choice, written)) {
            Some(choice) => Some(choice.as_str().into()),
            None => Some(written.into()),
        }
    }

    fn convert_list(&mut self, items: &[Node], item_shape: &Shape) -> Json {
        let mut list = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            // An empty item stays as null, so that the indexes in messages match the file.
            let value = self.convert_child(&index.to_string(), item, item_shape);
            list.push(value.unwrap_or(Json::Null));
        }
        Json::Array(list)
    }

    fn convert_map(&mut self, entries: &[(Node, Node)], value_shape: &Shape) -> Map<String, Json> {
        let mut map = Map::new();
        for (key, node) in entries {
            let Some(key) = key.text() else { continue };
            if let Some(value) = self.convert_child(&pointer_segment(key), node, value_shape) {
                map.insert(key.to_owned(), value);
            }
        }
        map
    }

    fn convert_struct(&mut self, entries: &[(Node, Node)], fields: &[Field]) -> Map<String, Json> {
        let mut map = Map::new();
        for (key, node) in entries {
            let written = key.text().unwrap_or_default();
            match self.find_field(fields, written) {
                Some(field) => self.within(&field.name, |this| this.insert_field(&mut map, field, key, node)),
                None => self.within(&pointer_segment(written), |this| {
                    this.report_unknown_key(written, node, fields)
                }),
            }
        }
        map
    }

    fn find_field<'f>(&self, fields: &'f [Field], written: &str) -> Option<&'f Field> {
        // The provider is spelt `opentofu`, but Rafay's key for its settings is `openTofu`. Either works here.
        if self.pointer.ends_with("/providerOptions") {
            return fields.iter().find(|field| field.name.eq_ignore_ascii_case(written));
        }
        fields.iter().find(|field| self.matches(&field.name, written))
    }

    fn insert_field(&mut self, map: &mut Map<String, Json>, field: &Field, key: &Node, node: &Node) {
        let Some(value) = self.convert(node, &field.shape) else {
            return;
        };
        if !is_switched_off(&value) {
            self.report_lack_of_support(key.text().unwrap_or_default(), &field.support);
        }
        if map.insert(field.name.clone(), value).is_some() {
            let message = format!("the key `{}` appears twice, in different case", field.name);
            self.report(
                Diagnostic::error(Code::DuplicateKey, message)
                    .help("keep one")
                    .position(key.at),
            );
        }
    }

    fn report_lack_of_support(&mut self, key: &str, support: &Support) {
        let diagnostic = match support {
            Support::Supported => return,
            Support::Ignored(reason) => {
                Diagnostic::warning(Code::IgnoredKey, format!("`{key}` has no effect: {reason}"))
            }
            Support::Unsupported(reason) => {
                Diagnostic::error(Code::Unsupported, format!("`{key}` is not supported: {reason}"))
            }
        };
        self.report(diagnostic.help("remove it; docs/spec-reference.md marks such keys"));
    }

    fn report_unknown_key(&mut self, key: &str, node: &Node, fields: &[Field]) {
        let is_export_only = EXPORT_ONLY_KEYS
            .iter()
            .any(|pointer| pointer.eq_ignore_ascii_case(&self.pointer));
        if self.dialect == Dialect::Rafay && is_export_only {
            return;
        }
        let severity = if node.is_null() {
            Severity::Warning
        } else {
            Severity::Error
        };
        let diagnostic = Diagnostic::new(severity, Code::UnknownKey, format!("unknown key `{key}`"));
        self.report(diagnostic.help(suggest_key(key, fields)));
    }

    /// Runs `action` with `segment` added to the current pointer.
    fn within<T>(&mut self, segment: &str, action: impl FnOnce(&mut Self) -> T) -> T {
        let parent_length = self.pointer.len();
        self.pointer.push('/');
        self.pointer.push_str(segment);
        let result = action(self);
        self.pointer.truncate(parent_length);
        result
    }

    /// Returns whether what the user wrote is a known key or choice.
    fn matches(&self, known: &str, written: &str) -> bool {
        match self.dialect {
            Dialect::Trueup => known == written,
            Dialect::Rafay => known.eq_ignore_ascii_case(written),
        }
    }

    fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics
            .push(diagnostic.at(self.origin.at(self.pointer.as_str())));
    }
}

/// Expands a plain string into a map with the single field `key`.
fn expand_shorthand(text: &str, key: &str, fields: &[Field]) -> Json {
    let is_list = fields
        .iter()
        .any(|field| field.name == key && matches!(field.shape, Shape::List(_)));
    if is_list {
        json!({key: [text]})
    } else {
        json!({key: text})
    }
}

/// Returns whether a value is `false` or an empty list. An unsupported field with such a value asks for nothing.
fn is_switched_off(value: &Json) -> bool {
    match value {
        Json::Bool(enabled) => !enabled,
        Json::Array(items) => items.is_empty(),
        _ => false,
    }
}

fn suggest_key(written: &str, fields: &[Field]) -> String {
    let names = fields.iter().map(|field| field.name.as_str());
    // A similarity score misses a long prefix, as in `environmentTemplate` for `template`, so try suffixes first.
    let lowercase = written.to_lowercase();
    let suffix = names
        .clone()
        .find(|name| name.len() > 4 && lowercase.ends_with(&name.to_lowercase()));
    match suffix {
        Some(name) => format!("did you mean `{name}`?"),
        None => suggest(written, names, "remove it, or check its indentation"),
    }
}

fn non_empty(map: Map<String, Json>) -> Option<Json> {
    if map.is_empty() { None } else { Some(Json::Object(map)) }
}
