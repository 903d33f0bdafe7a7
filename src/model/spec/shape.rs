//! The parts of a JSON Schema that the normaliser needs, in a form that is quick to walk.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::Json;

/// The kind of value that a schema expects.
#[derive(Clone)]
pub enum Shape {
    Any,
    Text,
    Integer,
    /// One of a fixed set of words.
    Choice(Arc<[String]>),
    List(Box<Shape>),
    /// A map whose keys the user chooses.
    Map(Box<Shape>),
    /// A map with a fixed set of keys.
    Struct {
        fields: Arc<[Field]>,
        /// The field that a plain string in place of the map stands for.
        shorthand: Option<String>,
        /// Whether `{}` is a value, and does not count as unset.
        may_be_empty: bool,
    },
}

pub struct Field {
    pub name: String,
    pub shape: Shape,
    pub support: Support,
}

/// Whether trueup acts on a field. The text is the reason that is shown to the user.
pub enum Support {
    Supported,
    /// Using the field is a warning. The schema marks it `x-ignored`.
    Ignored(String),
    /// Using the field is an error. The schema marks it `x-unsupported`.
    Unsupported(String),
}

impl Support {
    fn of(property: &Json) -> Self {
        if let Some(reason) = property["x-unsupported"].as_str() {
            Self::Unsupported(reason.to_owned())
        } else if let Some(reason) = property["x-ignored"].as_str() {
            Self::Ignored(reason.to_owned())
        } else {
            Self::Supported
        }
    }
}

impl Shape {
    pub fn of(schema: &Json) -> Self {
        let mut compiler = Compiler {
            definitions: &schema["$defs"],
            compiled: HashMap::new(),
        };
        compiler.compile(schema)
    }
}

/// Builds shapes, and compiles each of a schema's definitions only once.
struct Compiler<'a> {
    definitions: &'a Json,
    compiled: HashMap<String, Shape>,
}

impl Compiler<'_> {
    fn compile(&mut self, schema: &Json) -> Shape {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            return self.compile_definition(name);
        }
        if let Some(choices) = schema["enum"].as_array() {
            return Shape::Choice(choices.iter().filter_map(Json::as_str).map(str::to_owned).collect());
        }
        if let Some(properties) = schema["properties"].as_object() {
            let fields = properties.iter().map(|(name, property)| Field {
                name: name.clone(),
                shape: self.compile(property),
                support: Support::of(property),
            });
            return Shape::Struct {
                fields: fields.collect(),
                shorthand: schema["x-shorthand"].as_str().map(str::to_owned),
                may_be_empty: schema["x-may-be-empty"] == true,
            };
        }
        match schema["type"].as_str() {
            Some("string") => Shape::Text,
            Some("integer") => Shape::Integer,
            Some("array") => Shape::List(Box::new(self.compile(&schema["items"]))),
            Some("object") => Shape::Map(Box::new(self.compile(&schema["additionalProperties"]))),
            _ => Shape::Any,
        }
    }

    fn compile_definition(&mut self, name: &str) -> Shape {
        if let Some(shape) = self.compiled.get(name) {
            return shape.clone();
        }
        let definitions = self.definitions;
        let shape = self.compile(&definitions[name]);
        self.compiled.insert(name.to_owned(), shape.clone());
        shape
    }
}
