//! Turns a YAML tree into the JSON that a schema expects. The schema says where text must keep its spelling.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Map;

use crate::base::text::{pointer_segment, suggest};
use crate::base::{Diagnostic, Json, Origin, Severity};
use crate::yaml::{Content, Node};

/// Keys that Rafay writes on export. They can hold secrets and e-mail addresses, so they are never read.
const EXPORTED: [&str; 6] = [
    "/status",
    "/metadata/createdBy",
    "/metadata/modifiedBy",
    "/metadata/createdAt",
    "/metadata/modifiedAt",
    "/metadata/id",
];

/// The part of a schema that steers reading.
#[derive(Clone)]
pub enum Shape {
    Any,
    Text,
    Integer,
    Choice(Arc<[String]>),
    List(Box<Shape>),
    /// A map with the user's own keys.
    Free(Box<Shape>),
    Fields(Arc<[Field]>, Option<String>),
}

pub struct Field {
    name: String,
    shape: Shape,
    /// How to report its use, and why, if it is not acted on.
    inert: Option<(Severity, String)>,
}

impl Shape {
    pub fn of(schema: &Json) -> Self {
        Self::compile(schema, &schema["$defs"], &mut HashMap::new())
    }

    fn compile(schema: &Json, definitions: &Json, done: &mut HashMap<String, Self>) -> Self {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            if !done.contains_key(name) {
                let shape = Self::compile(&definitions[name], definitions, done);
                done.insert(name.to_owned(), shape);
            }
            return done[name].clone();
        }
        if let Some(choices) = schema["enum"].as_array() {
            return Self::Choice(choices.iter().filter_map(Json::as_str).map(str::to_owned).collect());
        }
        if let Some(properties) = schema["properties"].as_object() {
            let fields = properties.iter().map(|(name, property)| {
                let mark = |key: &str, severity| property[key].as_str().map(|why| (severity, why.to_owned()));
                let inert = mark("x-unsupported", Severity::Error).or(mark("x-ignored", Severity::Warning));
                Field { name: name.clone(), shape: Self::compile(property, definitions, done), inert }
            });
            return Self::Fields(fields.collect(), schema["x-shorthand"].as_str().map(str::to_owned));
        }
        match schema["type"].as_str() {
            Some("string") => Self::Text,
            Some("integer") => Self::Integer,
            Some("array") => Self::List(Box::new(Self::compile(&schema["items"], definitions, done))),
            Some("object") => Self::Free(Box::new(Self::compile(&schema["additionalProperties"], definitions, done))),
            _ => Self::Any,
        }
    }
}

pub struct Normaliser<'a> {
    pub origin: &'a Origin,
    /// Under Rafay's groups, keys and choices match without regard to case.
    pub rafay: bool,
    pub found: &'a mut Vec<Diagnostic>,
    pub pointer: String,
}

impl Normaliser<'_> {
    /// `None` is unset. A value of the wrong type is passed on, for the schema to report.
    pub fn value(&mut self, node: &Node, shape: &Shape) -> Option<Json> {
        if node.is_null() || matches!(&node.content, Content::Map(entries) if entries.is_empty()) {
            return None;
        }
        match (shape, &node.content) {
            (Shape::Text, Content::Scalar(scalar)) => Some(scalar.text.as_str().into()),
            (Shape::Choice(choices), Content::Scalar(scalar)) => {
                let known = choices.iter().find(|choice| self.same(choice, &scalar.text));
                (!self.same("unspecified", &scalar.text)).then(|| known.unwrap_or(&scalar.text).as_str().into())
            }
            (Shape::Integer, Content::Scalar(scalar)) if scalar.text.parse::<u64>().is_ok() => {
                scalar.text.parse::<u64>().ok().map(Json::from)
            }
            (Shape::List(item), Content::List(items)) => {
                // An empty item stays, so that indexes in messages are those of the file.
                let items = items.iter().enumerate().map(|(index, node)| {
                    self.within(&index.to_string(), |reader| reader.value(node, item)).unwrap_or_default()
                });
                Some(items.collect())
            }
            (Shape::List(item), Content::Map(_)) if self.rafay => {
                self.within("0", |reader| reader.value(node, item)).map(|only| vec![only].into())
            }
            (Shape::Free(item), Content::Map(entries)) => {
                let entries = entries.iter().filter_map(|(key, node)| {
                    let key = key.text()?;
                    Some((key.to_owned(), self.within(&pointer_segment(key), |reader| reader.value(node, item))?))
                });
                non_empty(entries.collect())
            }
            (Shape::Fields(fields, _), Content::Map(entries)) => non_empty(self.fields(entries, fields)),
            (Shape::Fields(fields, Some(key)), Content::Scalar(scalar)) => {
                let text = Json::from(scalar.text.as_str());
                let is_list = fields.iter().any(|field| field.name == *key && matches!(field.shape, Shape::List(_)));
                non_empty(Map::from_iter([(key.clone(), if is_list { vec![text].into() } else { text })]))
            }
            _ => node.to_json().map_err(|error| self.report(error)).ok(),
        }
    }

    fn fields(&mut self, entries: &[(Node, Node)], fields: &[Field]) -> Map<String, Json> {
        let mut map = Map::new();
        for (key, node) in entries {
            let name = key.text().unwrap_or_default();
            // The provider is `opentofu` and Rafay's key for it `openTofu`; nobody should have to remember that.
            let loose = self.pointer.ends_with("/providerOptions");
            let same =
                |field: &&Field| self.same(&field.name, name) || (loose && field.name.eq_ignore_ascii_case(name));
            let Some(field) = fields.iter().find(same) else {
                self.within(&pointer_segment(name), |reader| reader.unknown(name, node, fields));
                continue;
            };
            self.within(&field.name, |reader| {
                let Some(value) = reader.value(node, &field.shape) else { return };
                let in_use = !matches!(&value, Json::Bool(false)) && !value.as_array().is_some_and(Vec::is_empty);
                if let Some((severity, why)) = field.inert.as_ref().filter(|_| in_use) {
                    let (code, verdict) = match severity {
                        Severity::Error => ("unsupported", "is not supported"),
                        _ => ("ignored-key", "has no effect"),
                    };
                    let help = "remove it; docs/spec-reference.md marks such keys";
                    reader.report(Diagnostic::new(*severity, code, format!("`{name}` {verdict}: {why}")).help(help));
                }
                if map.insert(field.name.clone(), value).is_some() {
                    let message = format!("the key `{}` appears twice, in different case", field.name);
                    reader.report(Diagnostic::error("duplicate-key", message).help("keep one").position(key.at));
                }
            });
        }
        map
    }

    fn unknown(&mut self, name: &str, node: &Node, fields: &[Field]) {
        if self.rafay && EXPORTED.iter().any(|pointer| pointer.eq_ignore_ascii_case(&self.pointer)) {
            return;
        }
        let severity = if node.is_null() { Severity::Warning } else { Severity::Error };
        let names = fields.iter().map(|field| field.name.as_str());
        // `environmentTemplate` for `template`: too long a slip for a likeness score.
        let ending =
            names.clone().find(|known| known.len() > 4 && name.to_lowercase().ends_with(&known.to_lowercase()));
        let help = match ending {
            Some(known) => format!("did you mean `{known}`?"),
            None => suggest(name, names, "remove it, or check its indentation"),
        };
        self.report(Diagnostic::new(severity, "unknown-key", format!("unknown key `{name}`")).help(help));
    }

    fn within<T>(&mut self, segment: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.pointer.len();
        self.pointer.extend(["/", segment]);
        let result = read(self);
        self.pointer.truncate(length);
        result
    }

    fn same(&self, known: &str, written: &str) -> bool {
        known == written || (self.rafay && known.eq_ignore_ascii_case(written))
    }

    fn report(&mut self, diagnostic: Diagnostic) {
        self.found.push(diagnostic.at(self.origin.at(self.pointer.as_str())));
    }
}

fn non_empty(map: Map<String, Json>) -> Option<Json> {
    (!map.is_empty()).then(|| map.into())
}
