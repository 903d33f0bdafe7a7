use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind};

use super::NAME_PATTERN;
use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, Json};

/// A schema error in plain words, with its JSON pointer. It never quotes the value, which may be a secret.
pub fn explain(error: &ValidationError<'_>) -> (Diagnostic, String) {
    let pointer = error.instance_path().to_string();
    let subject = match pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/") {
        path if path.is_empty() => "the document".to_owned(),
        path => format!("`{path}`"),
    };
    let diagnostic = match error.kind() {
        ValidationErrorKind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            Diagnostic::error("missing-key", format!("{subject} needs the key `{key}`"))
                .help(format!("add `{key}:`, or check its indentation"))
        }
        ValidationErrorKind::Enum { options } => {
            let choices: Vec<&str> = options.as_array().into_iter().flatten().filter_map(Json::as_str).collect();
            let all = list(options.as_array().into_iter().flatten().map(crate::base::text::plain), 20);
            Diagnostic::error("invalid-value", format!("{subject} must be one of: {all}")).help(suggest(
                error.instance().as_str().unwrap_or_default(),
                choices.iter().copied(),
                "choose one",
            ))
        }
        ValidationErrorKind::Type { kind } => {
            let wanted = match kind {
                TypeKind::Single(only) => only.to_string(),
                TypeKind::Multiple(all) => all.iter().map(|one| one.to_string()).collect::<Vec<_>>().join(" or "),
            };
            let (wanted, help) = match wanted.as_str() {
                "string" => ("text", "quote it; a list or map for a variable also needs `valueType: json`"),
                "array" => ("a list", "write it as `[a, b]`, or one `- item` a line"),
                "object" => ("a map", "write `key: value` lines, indented below it"),
                "boolean" => ("true or false", "write it without quotes"),
                "integer" => ("a whole number", "write digits only"),
                other => (other, "correct its type, or remove an empty item"),
            };
            Diagnostic::error("wrong-type", format!("{subject} must be {wanted}")).help(help)
        }
        ValidationErrorKind::Pattern { pattern } if pattern == NAME_PATTERN => {
            Diagnostic::error("invalid-name", format!("{subject} is not a valid name"))
                .help("use up to 128 letters, digits, `.`, `_` and `-`, and start with a letter or digit")
        }
        _ => Diagnostic::error("invalid-value", error.masked_with(&subject).to_string()).help("correct the value"),
    };
    (diagnostic, pointer)
}
