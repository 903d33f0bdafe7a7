//! A parameter's type and constraints, as Heat applies them. No message quotes a value, which may be hidden.

use crate::base::Json;
use crate::base::json::{entries, items, text};
use crate::base::text::{list, plain};
use crate::spec::whole_match;

/// Which types each constraint is for.
const CONSTRAINTS: [(&str, &str); 6] = [
    ("length", "string comma_delimited_list json"),
    ("range", "number"),
    ("modulo", "number"),
    ("allowed_pattern", "string"),
    ("allowed_values", "string number boolean comma_delimited_list"),
    ("custom_constraint", "string number boolean comma_delimited_list"),
];

/// As Python would print it, which is what Heat makes of a scalar where it wants text.
pub fn as_text(value: &Json) -> String {
    match value {
        Json::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        other => plain(other),
    }
}

pub fn as_number(value: &Json) -> Option<Json> {
    match value {
        Json::Number(_) => Some(value.clone()),
        Json::Bool(flag) => Some(u8::from(*flag).into()),
        Json::String(text) => {
            let (text, fraction) = (text.trim(), text.trim().parse::<f64>().ok().filter(|number| number.is_finite()));
            text.parse::<i64>().ok().map(Json::from).or(fraction.map(Json::from))
        }
        _ => None,
    }
}

/// The value that `get_param` gives. The error says what it must be.
pub fn convert(declared: &Json, value: &Json) -> Result<Json, &'static str> {
    if value.as_str().is_some_and(crate::source::stands_in) {
        return Ok(value.clone());
    }
    match (text(&declared["type"]), value) {
        ("number", _) => as_number(value).ok_or("a number"),
        ("boolean", _) => match as_text(value).trim().to_lowercase().as_str() {
            "1" | "t" | "true" | "on" | "y" | "yes" => Ok(true.into()),
            "0" | "f" | "false" | "off" | "n" | "no" => Ok(false.into()),
            _ => Err("true or false"),
        },
        ("comma_delimited_list", Json::Array(all)) => Ok(all.iter().map(as_text).collect()),
        ("comma_delimited_list", Json::String(text)) => Ok(text.split(',').filter(|_| !text.is_empty()).collect()),
        ("comma_delimited_list", _) => Err("a list, or text with commas"),
        ("json", Json::String(text)) if !text.is_empty() => serde_json::from_str(text).map_err(|_| "JSON"),
        ("json", _) => Ok(value.clone()),
        (_, Json::Array(_) | Json::Object(_)) => Err("text"),
        _ => Ok(as_text(value).into()),
    }
}

/// What the value must be and is not, with the template's own words for that.
pub fn breach(declared: &Json, value: &Json) -> Option<(String, Option<String>)> {
    let value = match convert(declared, value) {
        Ok(value) if !items(&value).iter().chain([&value]).any(|one| crate::source::stands_in(text(one))) => value,
        Ok(_) => return None,
        Err(wanted) => return Some((wanted.to_owned(), None)),
    };
    items(&declared["constraints"]).iter().find_map(|constraint| {
        let wanted = entries(constraint).find_map(|(kind, rule)| unmet(declared, kind, rule, &value))?;
        Some((wanted, constraint["description"].as_str().map(|words| words.trim().to_owned())))
    })
}

fn unmet(declared: &Json, kind: &str, rule: &Json, value: &Json) -> Option<String> {
    let number = |json: &Json| as_number(json)?.as_f64();
    let outside = |size: f64, unit: &str| match (number(&rule["min"]), number(&rule["max"])) {
        (Some(least), _) if size < least => Some(format!("at least {least}{unit}")),
        (_, Some(most)) if size > most => Some(format!("at most {most}{unit}")),
        _ => None,
    };
    match (kind, value) {
        ("length", Json::String(text)) => outside(text.chars().count() as f64, " characters long"),
        ("length", _) => outside(crate::base::json::children(value).count() as f64, " items long"),
        ("range", _) => outside(number(value)?, ""),
        ("modulo", _) => {
            let (step, offset) = (number(&rule["step"])?, number(&rule["offset"])?);
            ((number(value)? - offset) % step != 0.0).then(|| format!("a multiple of {step}, plus {offset}"))
        }
        // One with Python's look-arounds does not compile, and is left to Heat.
        ("allowed_pattern", Json::String(value)) => {
            (!whole_match(rule.as_str()?).ok()?.is_match(value)).then(|| format!("a match for `{}`", text(rule)))
        }
        ("allowed_values", _) => {
            let is_allowed = |one: &Json| {
                items(rule).iter().any(|allowed| match one {
                    Json::String(one) => as_text(allowed) == *one,
                    Json::Number(_) => number(allowed) == number(one),
                    _ => convert(declared, allowed).as_ref() == Ok(one),
                })
            };
            let fits = value.as_array().map_or_else(|| is_allowed(value), |all| all.iter().all(is_allowed));
            let choices = if declared["hidden"] == true {
                "its `allowed_values`".into()
            } else {
                list(items(rule).iter().map(as_text), 12)
            };
            (!fits).then(|| format!("one of: {choices}"))
        }
        _ => None,
    }
}

/// The index and kind of each constraint that the parameter's type cannot have.
pub fn misplaced(declared: &Json) -> Vec<(usize, &'static str)> {
    let all = items(&declared["constraints"]).iter().enumerate();
    let pairs = all.flat_map(|(index, constraint)| CONSTRAINTS.iter().map(move |known| (index, constraint, known)));
    let wrong = pairs.filter(|(_, constraint, (kind, types))| {
        constraint.get(kind).is_some() && !types.split(' ').any(|fits| declared["type"] == fits)
    });
    wrong.map(|(index, _, (kind, _))| (index, *kind)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_convert_and_are_held_to_their_constraints() {
        let cases = [
            ("number", json!({"range": {"min": 1, "max": "8"}}), json!("8"), json!(9), "at most 8"),
            ("number", json!({"modulo": {"step": 2, "offset": 1}}), json!(-3), json!("4"), "a multiple of 2, plus 1"),
            ("number", json!({"allowed_values": ["1", 2]}), json!(1.0), json!("x"), "a number"),
            ("string", json!({"length": {"min": 2}}), json!(10), json!("é"), "at least 2 characters long"),
            ("string", json!({"allowed_pattern": "[a-z]+"}), json!("ab"), json!("ab1"), "a match for `[a-z]+`"),
            ("string", json!({"allowed_values": [5.6, true]}), json!("5.6"), json!("true"), "one of: 5.6, True"),
            ("boolean", json!({}), json!("On"), json!("maybe"), "true or false"),
            ("comma_delimited_list", json!({"allowed_values": ["a", 1]}), json!("a,1"), json!(["b"]), "one of: a, 1"),
            ("json", json!({"length": {"max": 1}}), json!("{\"a\": 1}"), json!("{a"), "JSON"),
        ];
        for (kind, constraint, good, bad, wanted) in cases {
            let declared = json!({"type": kind, "constraints": [constraint]});
            assert_eq!(breach(&declared, &good), None, "{declared}");
            assert_eq!(breach(&declared, &crate::base::UNKNOWN.into()), None);
            assert_eq!(breach(&declared, &bad), Some((wanted.to_owned(), None)));
        }
    }
}
