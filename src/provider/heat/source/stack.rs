//! The definition of a stack: everything that is sent to Heat to create or update it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::yaml::parse_document;
use crate::base::json::{entries, text};
use crate::base::{Json, Limits, yaml};

/// The top-level key that every template has.
pub const VERSION_KEY: &str = "heat_template_version";

/// The deepest nesting that trueup follows. Heat's own limit is 5, unless its operator raises it.
pub const MAX_NESTING: usize = 16;

/// A stack's definition. Its digest is stored in a tag on the stack, so the serialised form must not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stack {
    pub template: Json,
    /// The nested templates and `get_file` contents, by their paths relative to the source folder. References in the
    /// templates have been rewritten to use these keys.
    pub files: BTreeMap<String, String>,
    /// The merged environment files. The resource's variables are in its `parameters`.
    pub environment: Json,
}

impl Stack {
    /// Parses the file at `key`. Returns `None` if there is no such file or it is not a template.
    pub fn nested_template(&self, key: &str) -> Option<Json> {
        let content = self.files.get(key)?;
        let document = parse_document(content.as_bytes(), &Limits::default()).ok()?;
        document.get(VERSION_KEY)?;
        Some(document)
    }

    /// Returns the type of a resource in `template`, after following the mappings in the `resource_registry`.
    pub fn resolve_type(&self, template: &Json, resource_name: &str, resource: &Json) -> String {
        let mut current = text(&resource["type"]).to_owned();
        for _ in 0..MAX_NESTING {
            let Some(mapped) = self.map_type(resource_name, &current) else {
                break;
            };
            // Inside the template that a type is mapped to, the same name means the real type.
            if mapped == current || self.nested_template(&mapped).as_ref() == Some(template) {
                break;
            }
            current = mapped;
        }
        current
    }

    /// Looks a type up once in the `resource_registry`: for this resource, then by exact name, then by wildcard.
    fn map_type(&self, resource_name: &str, type_name: &str) -> Option<String> {
        let registry = &self.environment["resource_registry"];
        let for_resource = registry["resources"][resource_name][type_name].as_str();
        if let Some(target) = for_resource.or(registry[type_name].as_str()) {
            return Some(target.to_owned());
        }
        entries(registry).find_map(|(pattern, target)| {
            let target = target.as_str().filter(|target| *target != type_name)?;
            let suffix = type_name.strip_prefix(pattern.strip_suffix('*')?)?;
            match target.strip_suffix('*') {
                Some(target_prefix) => Some(format!("{target_prefix}{suffix}")),
                None => Some(target.to_owned()),
            }
        })
    }
}

/// Returns whether a file is a template. It searches the text, so it also recognises a template that does not parse.
pub fn is_template(bytes: &[u8]) -> bool {
    static VERSION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        // The key may start a line, follow `---`, or be anywhere in a file that starts with a brace.
        let pattern = format!(r#"(?m)(^|^---\s+|\A\s*\{{[\s\S]*)["']?{VERSION_KEY}["']?\s*:"#);
        Regex::new(&pattern).expect("a test uses it")
    });
    VERSION_PATTERN.is_match(&yaml::searchable_text(bytes))
}

/// Returns whether Heat reads this resource type as the path of a nested template.
pub fn is_template_path(type_name: &str) -> bool {
    type_name.ends_with(".yaml") || type_name.ends_with(".template")
}

pub fn is_url(name: &str) -> bool {
    name.contains("://")
}
