//! Fills in the templates of an ApplicationSet.
//!
//! Of Go's templates it knows fields, `index`, text in quotes and a few functions on text. Anything else is an error,
//! so that no Application is made from a guess.

use std::collections::BTreeMap;

use crate::base::json::{self, entries};
use crate::base::text::plain;
use crate::base::{Code, Diagnostic, Json, Result};

const MAX_NORMALIZED_CHARS: usize = 253;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `{{a.b}}` is the parameter of that name.
    Flat,
    Go,
}

/// Fills in every key and text of `template`.
pub fn fill(template: &Json, parameters: &Json, dialect: Dialect) -> Result<Json> {
    match template {
        Json::String(text) => Ok(fill_text(text, parameters, dialect)?.into()),
        Json::Array(items) => items.iter().map(|item| fill(item, parameters, dialect)).collect(),
        Json::Object(map) => map
            .iter()
            .map(|(key, value)| Ok((fill_text(key, parameters, dialect)?, fill(value, parameters, dialect)?)))
            .collect(),
        other => Ok(other.clone()),
    }
}

fn fill_text(template: &str, parameters: &Json, dialect: Dialect) -> Result<String> {
    let mut out = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((action, after)) = after.split_once("}}")
    {
        let value = match dialect {
            Dialect::Flat => flatten(parameters).remove(action.trim()),
            Dialect::Go => evaluate(action.trim(), parameters),
        };
        let Some(value) = value else {
            let message =
                format!("`{{{{{action}}}}}` is not a parameter, or needs more of Go's templates than an import has");
            return Err(Diagnostic::error(Code::Import, message).help("write an EnvironmentSet for it"));
        };
        out.extend([before, &value]);
        rest = after;
    }
    Ok(out + rest)
}

/// Returns the parameters under the names that flat templates and selectors have for them.
pub fn flatten(parameters: &Json) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    let mut pending: Vec<(String, &Json)> = entries(parameters).map(|(key, value)| (key.clone(), value)).collect();
    while let Some((name, value)) = pending.pop() {
        if !value.is_object() && !value.is_array() {
            flat.insert(name, plain(value));
            continue;
        }
        // The parameters of a folder or a file have shorter names too.
        if value["segments"].is_array() {
            flat.insert(name.clone(), plain(&value["path"]));
            for (index, segment) in json::items(&value["segments"]).iter().enumerate() {
                flat.insert(format!("{name}[{index}]"), plain(segment));
            }
        }
        pending.extend(json::children(value).map(|(key, item)| (format!("{name}.{key}"), item)));
    }
    flat
}

/// Evaluates a pipeline such as `index .path.segments 1 | lower`.
fn evaluate(pipeline: &str, parameters: &Json) -> Option<String> {
    let words = split_words(pipeline)?;
    let mut piped: Option<Json> = None;
    for command in words.split(|word| *word == "|") {
        let (first, arguments) = command.split_first()?;
        let mut values: Vec<Json> = arguments
            .iter()
            .map(|word| operand(word, parameters))
            .collect::<Option<_>>()?;
        values.extend(piped);
        piped = Some(if values.is_empty() {
            operand(first, parameters)?
        } else {
            call(first, &values)?
        });
    }
    piped
        .filter(|value| value.is_string() || value.is_number() || value.is_boolean())
        .map(|value| plain(&value))
}

fn split_words(pipeline: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    let mut rest = pipeline.trim_start();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '`' => rest[1..].find(first)? + 2,
            '|' => 1,
            _ => rest.find(|c: char| c.is_whitespace() || c == '|').unwrap_or(rest.len()),
        };
        words.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Some(words)
}

/// Returns the value of a field, a text or a number. A field that does not exist is null.
fn operand(word: &str, parameters: &Json) -> Option<Json> {
    if let Some(path) = word.strip_prefix('.') {
        let keys = path.split('.').filter(|key| !key.is_empty());
        return Some(keys.fold(parameters, |value, key| &value[key]).clone());
    }
    match word.strip_prefix('`') {
        Some(raw) => Some(raw.trim_end_matches('`').into()),
        None => serde_json::from_str(word).ok(),
    }
}

fn call(function: &str, arguments: &[Json]) -> Option<Json> {
    match (function, arguments) {
        ("index", [collection, keys @ ..]) => {
            let item = keys.iter().fold(collection, |value, key| match key.as_u64() {
                Some(index) => &value[index as usize],
                None => &value[json::text(key)],
            });
            return Some(item.clone());
        }
        ("default", [fallback, value]) => {
            let is_unset = json::is_empty(value) || *value == false || *value == 0;
            return Some(if is_unset { fallback } else { value }.clone());
        }
        _ => {}
    }
    let texts: Vec<&str> = arguments.iter().map(Json::as_str).collect::<Option<_>>()?;
    let result = match (function, &texts[..]) {
        ("normalize", [text]) => normalize(text),
        ("lower", [text]) => text.to_lowercase(),
        ("upper", [text]) => text.to_uppercase(),
        ("replace", [old, new, text]) => text.replace(old, new),
        ("trimPrefix", [prefix, text]) => text.strip_prefix(prefix).unwrap_or(text).to_owned(),
        ("trimSuffix", [suffix, text]) => text.strip_suffix(suffix).unwrap_or(text).to_owned(),
        _ => return None,
    };
    Some(result.into())
}

/// Makes a DNS name of a text, as Argo CD does.
pub fn normalize(text: &str) -> String {
    let valid_char = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    let name: String = text
        .to_lowercase()
        .chars()
        .map(valid_char)
        .take(MAX_NORMALIZED_CHARS)
        .collect();
    name.trim_matches(['-', '.']).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_references_are_filled_in_and_the_rest_is_refused() {
        let parameters =
            json!({"path": {"path": "apps/My_App", "segments": ["apps", "My_App"]}, "labels": {"a.io/b": "x"}});
        let go = |text: &str| fill_text(text, &parameters, Dialect::Go).ok();
        let flat = |text: &str| fill_text(text, &parameters, Dialect::Flat).ok();
        assert_eq!(
            go("{{index .path.segments 1 | normalize}}-{{ index .labels \"a.io/b\" }}").unwrap(),
            "my-app-x"
        );
        assert_eq!(go("{{ .tier | default \"dev\" }}").unwrap(), "dev");
        assert_eq!(
            flat("{{path}} {{ path[0] }} {{labels.a.io/b}}").unwrap(),
            "apps/My_App apps x"
        );
        for refused in [
            "{{ .tier }}",
            "{{ if .a }}x{{ end }}",
            "{{- .path.path }}",
            "{{ .path }}",
            "{{ \"x }}",
        ] {
            assert_eq!(go(refused), None, "{refused}");
        }
        assert_eq!(flat("{{tier}}"), None);
    }
}
