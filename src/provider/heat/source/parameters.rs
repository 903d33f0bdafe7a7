//! Applies a parameter's type and constraints as Heat does. No message quotes a value, because it may be hidden.

use crate::base::Json;
use crate::base::json::{children, entries, items, text};
use crate::base::text::{list, plain};
use crate::model::source::is_unresolved;
use crate::model::spec::whole_match;

const ALL_TYPES_BUT_JSON: &[&str] = &["string", "number", "boolean", "comma_delimited_list"];

/// Each kind of constraint, with the parameter types that it applies to.
const CONSTRAINTS: [(&str, &[&str]); 6] = [
    ("length", &["string", "comma_delimited_list", "json"]),
    ("range", &["number"]),
    ("modulo", &["number"]),
    ("allowed_pattern", &["string"]),
    ("allowed_values", ALL_TYPES_BUT_JSON),
    ("custom_constraint", ALL_TYPES_BUT_JSON),
];

/// Formats a scalar as Python does, which is how Heat converts one to text.
pub fn as_text(value: &Json) -> String {
    match value {
        Json::Bool(true) => "True".into(),
        Json::Bool(false) => "False".into(),
        _ => plain(value),
    }
}

/// Converts a scalar to a number as Heat does. Returns `None` if it is not a finite number.
pub fn as_number(value: &Json) -> Option<Json> {
    match value {
        Json::Number(_) => Some(value.clone()),
        Json::Bool(flag) => Some(u8::from(*flag).into()),
        Json::String(text) => {
            let text = text.trim();
            if let Ok(integer) = text.parse::<i64>() {
                return Some(integer.into());
            }
            let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
            Some(float.into())
        }
        _ => None,
    }
}

fn as_float(value: &Json) -> Option<f64> {
    as_number(value)?.as_f64()
}

/// Converts a value to its parameter's type, which gives what `get_param` returns. The error completes "must be …".
pub fn convert(declaration: &Json, value: &Json) -> Result<Json, &'static str> {
    if value.as_str().is_some_and(is_unresolved) {
        return Ok(value.clone());
    }
    match (text(&declaration["type"]), value) {
        ("number", _) => as_number(value).ok_or("a number"),
        ("boolean", _) => match as_text(value).trim().to_lowercase().as_str() {
            "1" | "t" | "true" | "on" | "y" | "yes" => Ok(true.into()),
            "0" | "f" | "false" | "off" | "n" | "no" => Ok(false.into()),
            _ => Err("true or false"),
        },
        ("comma_delimited_list", Json::Array(items)) => Ok(items.iter().map(as_text).collect()),
        ("comma_delimited_list", Json::String(text)) if text.is_empty() => Ok(Json::Array(Vec::new())),
        ("comma_delimited_list", Json::String(text)) => Ok(text.split(',').collect()),
        ("comma_delimited_list", _) => Err("a list, or text with commas"),
        ("json", Json::String(text)) if !text.is_empty() => serde_json::from_str(text).map_err(|_| "JSON"),
        ("json", _) => Ok(value.clone()),
        (_, Json::Array(_) | Json::Object(_)) => Err("text"),
        _ => Ok(as_text(value).into()),
    }
}

/// A type or constraint that a parameter's value does not meet.
#[derive(Debug, PartialEq)]
pub struct Violation {
    /// The words that complete "must be …", such as "at most 8".
    pub requirement: String,
    /// The constraint's `description` in the template.
    pub description: Option<String>,
}

impl Violation {
    /// Returns the advice for the user, in the template author's words if there are any.
    pub fn help(&self) -> &str {
        self.description.as_deref().unwrap_or("correct it")
    }
}

/// Returns the first requirement that `value` does not meet. A value that is not fully known yet meets all constraints.
pub fn find_violation(declaration: &Json, value: &Json) -> Option<Violation> {
    let value = match convert(declaration, value) {
        Ok(value) => value,
        Err(requirement) => {
            return Some(Violation {
                requirement: requirement.to_owned(),
                description: None,
            });
        }
    };
    if is_unresolved(text(&value)) || items(&value).iter().any(|item| is_unresolved(text(item))) {
        return None;
    }
    for constraint in items(&declaration["constraints"]) {
        for (kind, rule) in entries(constraint) {
            if let Some(requirement) = unmet_requirement(declaration, kind, rule, &value) {
                let description = constraint["description"].as_str();
                return Some(Violation {
                    requirement,
                    description: description.map(|description| description.trim().to_owned()),
                });
            }
        }
    }
    None
}

/// Returns what one constraint requires, if the converted `value` does not meet it.
fn unmet_requirement(declaration: &Json, kind: &str, rule: &Json, value: &Json) -> Option<String> {
    match (kind, value) {
        ("length", Json::String(text)) => unmet_bound(rule, text.chars().count() as f64, " characters long"),
        ("length", _) => unmet_bound(rule, children(value).count() as f64, " items long"),
        ("range", _) => unmet_bound(rule, as_float(value)?, ""),
        ("modulo", _) => {
            let step = as_float(&rule["step"])?;
            let offset = as_float(&rule["offset"])?;
            if (as_float(value)? - offset) % step == 0.0 {
                return None;
            }
            Some(format!("a multiple of {step}, plus {offset}"))
        }
        ("allowed_pattern", Json::String(value)) => {
            let pattern = rule.as_str()?;
            // A pattern with Python's look-arounds does not compile here, and is left for Heat to check.
            if whole_match(pattern).ok()?.is_match(value) {
                return None;
            }
            Some(format!("a match for `{pattern}`"))
        }
        ("allowed_values", _) => unmet_allowed_values(declaration, items(rule), value),
        _ => None,
    }
}

fn unmet_bound(rule: &Json, size: f64, unit: &str) -> Option<String> {
    match (as_float(&rule["min"]), as_float(&rule["max"])) {
        (Some(min), _) if size < min => Some(format!("at least {min}{unit}")),
        (_, Some(max)) if size > max => Some(format!("at most {max}{unit}")),
        _ => None,
    }
}

fn unmet_allowed_values(declaration: &Json, choices: &[Json], value: &Json) -> Option<String> {
    let is_allowed = |value: &Json| {
        choices.iter().any(|choice| match value {
            Json::String(text) => as_text(choice) == *text,
            Json::Number(_) => as_float(choice) == as_float(value),
            _ => convert(declaration, choice).as_ref() == Ok(value),
        })
    };
    let is_met = match value {
        Json::Array(items) => items.iter().all(is_allowed),
        _ => is_allowed(value),
    };
    if is_met {
        None
    } else if declaration["hidden"] == true {
        Some("one of: its `allowed_values`".into())
    } else {
        Some(format!("one of: {}", list(choices.iter().map(as_text), 12)))
    }
}

/// Returns the index and kind of each constraint that does not apply to the parameter's type.
pub fn inapplicable_constraints(declaration: &Json) -> Vec<(usize, &'static str)> {
    let parameter_type = text(&declaration["type"]);
    let mut inapplicable = Vec::new();
    for (index, constraint) in items(&declaration["constraints"]).iter().enumerate() {
        for (kind, types) in CONSTRAINTS {
            if constraint.get(kind).is_some() && !types.contains(&parameter_type) {
                inapplicable.push((index, kind));
            }
        }
    }
    inapplicable
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::Placeholder;

    #[test]
    fn values_are_converted_and_checked_against_their_constraints() {
        // Each case has a type, a constraint, a valid value, an invalid value, and the requirement that it violates.
        let cases = [
            (
                "number",
                json!({"range": {"min": 1, "max": "8"}}),
                json!("8"),
                json!(9),
                "at most 8",
            ),
            (
                "number",
                json!({"modulo": {"step": 2, "offset": 1}}),
                json!(-3),
                json!("4"),
                "a multiple of 2, plus 1",
            ),
            (
                "number",
                json!({"allowed_values": ["1", 2]}),
                json!(1.0),
                json!("x"),
                "a number",
            ),
            (
                "string",
                json!({"length": {"min": 2}}),
                json!(10),
                json!("é"),
                "at least 2 characters long",
            ),
            (
                "string",
                json!({"allowed_pattern": "[a-z]+"}),
                json!("ab"),
                json!("ab1"),
                "a match for `[a-z]+`",
            ),
            (
                "string",
                json!({"allowed_values": [5.6, true]}),
                json!("5.6"),
                json!("true"),
                "one of: 5.6, True",
            ),
            ("boolean", json!({}), json!("On"), json!("maybe"), "true or false"),
            (
                "comma_delimited_list",
                json!({"allowed_values": ["a", 1]}),
                json!("a,1"),
                json!(["b"]),
                "one of: a, 1",
            ),
            (
                "json",
                json!({"length": {"max": 1}}),
                json!("{\"a\": 1}"),
                json!("{a"),
                "JSON",
            ),
        ];
        for (parameter_type, constraint, valid, invalid, requirement) in cases {
            let declaration = json!({"type": parameter_type, "constraints": [constraint]});
            assert_eq!(find_violation(&declaration, &valid), None, "{declaration}");
            assert_eq!(find_violation(&declaration, &Placeholder::Unknown.text().into()), None);
            let expected = Violation {
                requirement: requirement.to_owned(),
                description: None,
            };
            assert_eq!(find_violation(&declaration, &invalid), Some(expected));
        }
    }
}
