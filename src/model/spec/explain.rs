//! Turns JSON Schema validation errors into diagnostics that a user can act on.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind};

use super::NAME_PATTERN;
use crate::base::text::{list, plain, suggest};
use crate::base::{Code, Diagnostic, Json};

/// Returns a diagnostic for a validation error, and the JSON pointer of the value that failed.
///
/// The diagnostic never quotes the value, which may be a secret.
pub fn explain(error: &ValidationError<'_>) -> (Diagnostic, String) {
    let pointer = error.instance_path().to_string();
    let subject = describe_pointer(&pointer);
    let diagnostic = match error.kind() {
        ValidationErrorKind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            Diagnostic::error(Code::MissingKey, format!("{subject} needs the key `{key}`"))
                .help(format!("add `{key}:`, or check its indentation"))
        }
        ValidationErrorKind::Enum { options } => {
            invalid_choice(&subject, error.instance().as_str().unwrap_or_default(), options)
        }
        ValidationErrorKind::Type { kind } => wrong_type(&subject, kind),
        ValidationErrorKind::Pattern { pattern } if pattern == NAME_PATTERN => {
            Diagnostic::error(Code::InvalidName, format!("{subject} is not a valid name"))
                .help("use up to 128 letters, digits, `.`, `_` and `-`, and start with a letter or digit")
        }
        _ => Diagnostic::error(Code::InvalidValue, error.masked_with(&subject).to_string()).help("correct the value"),
    };
    (diagnostic, pointer)
}

/// Names a value for a message: `/spec/version` becomes `spec.version`.
fn describe_pointer(pointer: &str) -> String {
    let path = pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/");
    if path.is_empty() {
        "the document".to_owned()
    } else {
        format!("`{path}`")
    }
}

fn invalid_choice(subject: &str, written: &str, choices: &Json) -> Diagnostic {
    let choices = choices.as_array().map(Vec::as_slice).unwrap_or_default();
    let listed = list(choices.iter().map(plain), 20);
    let help = suggest(written, choices.iter().filter_map(Json::as_str), "choose one");
    Diagnostic::error(Code::InvalidValue, format!("{subject} must be one of: {listed}")).help(help)
}

fn wrong_type(subject: &str, expected: &TypeKind) -> Diagnostic {
    let json_type = match expected {
        TypeKind::Single(only) => only.to_string(),
        TypeKind::Multiple(types) => types.iter().map(|one| one.to_string()).collect::<Vec<_>>().join(" or "),
    };
    let (description, help) = match json_type.as_str() {
        "string" => (
            "text",
            "quote it; a list or map for a variable also needs `valueType: json`",
        ),
        "array" => ("a list", "write it as `[a, b]`, or one `- item` a line"),
        "object" => ("a map", "write `key: value` lines, indented below it"),
        "boolean" => ("true or false", "write it without quotes"),
        "integer" => ("a whole number", "write digits only"),
        other => (other, "correct its type, or remove an empty item"),
    };
    Diagnostic::error(Code::WrongType, format!("{subject} must be {description}")).help(help)
}
