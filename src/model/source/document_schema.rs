//! Validates a document in a provider's own format against a JSON Schema.
//!
//! Besides the standard keywords, a schema may use these:
//!
//! - `x-exclusive`: groups of keys, of which at most one may be set.
//! - `x-needs-one`: groups of keys, of which at least one must be set.
//! - `x-deprecation`: the advice to show for a key that is marked `deprecated`.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;

use super::schema::FieldDiagnostic;
use crate::base::json::{children, entries, items, text};
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json};
use crate::model::spec::explain;

/// A JSON Schema that is compiled when it is first used.
pub struct DocumentSchema {
    pub json: Json,
    validator: OnceLock<jsonschema::Validator>,
}

impl DocumentSchema {
    pub fn new(json: Json) -> Self {
        Self {
            json,
            validator: OnceLock::new(),
        }
    }

    /// Parses a schema that is embedded in the binary. Panics if it is not JSON.
    pub fn embedded(bytes: &[u8]) -> Self {
        Self::new(serde_json::from_slice(bytes).expect("a test reads every schema"))
    }

    /// Returns the mistakes in `document`. A value for which `is_unknown` is true could become anything, so it passes.
    pub fn check(&self, document: &Json, is_unknown: fn(&Json) -> bool) -> Vec<FieldDiagnostic> {
        let mut key_checker = KeyChecker {
            is_unknown,
            faults: Vec::new(),
        };
        key_checker.check(&self.json, document, "");
        let mut faults = key_checker.faults;

        let validator = self
            .validator
            .get_or_init(|| jsonschema::validator_for(&self.json).expect("a test compiles every schema"));
        for error in validator.iter_errors(document) {
            // `KeyChecker` has already reported each unknown key, with a suggestion.
            let is_unknown_key = matches!(error.kind(), ValidationErrorKind::AdditionalProperties { .. });
            if !is_unknown(error.instance()) && !is_unknown_key {
                faults.push(explain(&error));
            }
        }

        for (diagnostic, _) in &mut faults {
            if diagnostic.message.ends_with("must be text") {
                diagnostic.help = Some("put it in quotes".into());
            }
        }
        faults
    }
}

/// Returns the schema of the child at `key` in a map or a list, or null if `schema` does not describe one.
pub fn child_schema<'s>(schema: &'s Json, key: &str) -> &'s Json {
    schema["properties"]
        .get(key)
        .or(schema.get("items"))
        .unwrap_or(&schema["additionalProperties"])
}

/// Finds unknown and deprecated keys, and applies the `x-exclusive` and `x-needs-one` keywords.
struct KeyChecker {
    is_unknown: fn(&Json) -> bool,
    faults: Vec<FieldDiagnostic>,
}

impl KeyChecker {
    fn check(&mut self, schema: &Json, value: &Json, pointer: &str) {
        if !schema.is_object() || (self.is_unknown)(value) {
            return;
        }
        for (key, child) in children(value) {
            let key_pointer = format!("{pointer}/{}", pointer_segment(&key));
            let key_schema = child_schema(schema, &key);
            if *key_schema == false && value.is_object() {
                self.faults.push((unknown_key_error(schema, &key), key_pointer));
                continue;
            }
            if key_schema["deprecated"] == true {
                let warning = Diagnostic::warning(Code::Deprecated, format!("`{key}` is deprecated"))
                    .help(text(&key_schema["x-deprecation"]));
                self.faults.push((warning, key_pointer.clone()));
            }
            self.check(key_schema, child, &key_pointer);
        }
        self.check_exclusive_keys(schema, value, pointer);
        self.check_needed_keys(schema, value, pointer);
    }

    fn check_exclusive_keys(&mut self, schema: &Json, value: &Json, pointer: &str) {
        for group in items(&schema["x-exclusive"]) {
            // An unknown value, such as the result of a function, may turn out to be empty, so it does not count.
            let set_count = non_null_values(value, group)
                .filter(|value| !(self.is_unknown)(value) && **value != "")
                .count();
            if set_count > 1 {
                let message = format!("{} exclude each other", quoted_keys(group).join(" and "));
                let error = Diagnostic::error(Code::InvalidValue, message).help("keep one");
                self.faults.push((error, format!("{pointer}/{}", text(&group[1]))));
            }
        }
    }

    fn check_needed_keys(&mut self, schema: &Json, value: &Json, pointer: &str) {
        for group in items(&schema["x-needs-one"]) {
            if value.is_object() && non_null_values(value, group).next().is_none() {
                let message = format!("this needs {}", quoted_keys(group).join(" or "));
                let error = Diagnostic::error(Code::MissingKey, message).help("add one");
                self.faults.push((error, pointer.to_owned()));
            }
        }
    }
}

fn unknown_key_error(schema: &Json, key: &str) -> Diagnostic {
    let known_keys: Vec<&str> = entries(&schema["properties"]).map(|(key, _)| key.as_str()).collect();
    let help = suggest(key, known_keys.iter().copied(), "remove it, or check its indentation");
    Diagnostic::error(Code::UnknownKey, format!("unknown key `{key}`")).help(help)
}

/// Returns the values that `map` has for the keys in the list `keys`.
fn non_null_values<'j>(map: &'j Json, keys: &'j Json) -> impl Iterator<Item = &'j Json> {
    items(keys)
        .iter()
        .map(move |key| &map[text(key)])
        .filter(|value| !value.is_null())
}

fn quoted_keys(keys: &Json) -> Vec<String> {
    items(keys).iter().map(|key| format!("`{}`", text(key))).collect()
}
