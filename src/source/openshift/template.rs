//! A Template's parameters, and its objects once they have values.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::text::plain;
use crate::base::{Diagnostic, Json, Result, json};

static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}").expect("a fixed pattern"));

pub struct Parameter {
    pub name: String,
    pub default: String,
    /// The expression that makes its value when it has none.
    pub generated_from: Option<String>,
    pub required: bool,
}

pub fn is_template(object: &Json) -> bool {
    object["kind"] == "Template"
        && ["v1", "template.openshift.io/v1"].iter().any(|version| object["apiVersion"] == *version)
}

pub fn parameters(template: &Json) -> Result<Vec<Parameter>> {
    let text = |json: &Json| if json.is_null() { String::new() } else { plain(json) };
    let all = json::items(&template["parameters"]).iter().map(|parameter| {
        let (name, default) = (text(&parameter["name"]), text(&parameter["value"]));
        let generated_from = match text(&parameter["generate"]).as_str() {
            "" => None,
            "expression" => Some(text(&parameter["from"])).filter(|_| default.is_empty()),
            _ => {
                let error =
                    Diagnostic::error("invalid-template", format!("the parameter `{name}` has an unknown generator"));
                return Err(error.help("write `generate: expression`"));
            }
        };
        Ok(Parameter { name, default, generated_from, required: parameter["required"] == true })
    });
    all.collect()
}

/// The objects, and the message.
pub fn process(template: &Json, values: &BTreeMap<String, String>) -> (Vec<Json>, Option<String>) {
    let labels = substitute(&template["labels"], values);
    let objects = json::items(&template["objects"]).iter().map(|written| {
        let mut object = substitute(written, values);
        // A Template goes to the project that it is used in, unless a parameter says otherwise.
        if !written["metadata"]["namespace"].as_str().is_some_and(|namespace| IN_TEXT.is_match(namespace)) {
            json::remove(&mut object, &["metadata", "namespace"]);
        }
        for (key, value) in labels.as_object().into_iter().flatten() {
            json::set(&mut object, &["metadata", "labels", key], plain(value).into());
        }
        super::modernise(&mut object);
        object
    });
    (objects.collect(), template["message"].as_str().map(|message| fill(message, values)))
}

fn substitute(json: &Json, values: &BTreeMap<String, String>) -> Json {
    match json {
        Json::Array(items) => items.iter().map(|item| substitute(item, values)).collect(),
        Json::Object(map) => map.iter().map(|(key, item)| (fill(key, values), substitute(item, values))).collect(),
        Json::String(text) => match text.strip_prefix("${{").and_then(|rest| values.get(rest.strip_suffix("}}")?)) {
            Some(value) => value.parse().unwrap_or_else(|_| value.as_str().into()),
            None => fill(text, values).into(),
        },
        other => other.clone(),
    }
}

fn fill(text: &str, values: &BTreeMap<String, String>) -> String {
    IN_TEXT
        .replace_all(text, |found: &Captures<'_>| values.get(&found[1]).map_or(&found[0], |value| value).to_owned())
        .into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn substitution_labels_and_namespaces_follow_openshift() {
        let values = [("N", "3"), ("T", "a: \"b\""), ("NS", "there")].map(|(name, value)| (name.into(), value.into()));
        let template = json!({"labels": {"k${N}": "${N}", "own": "new"}, "message": "${N} ${X}", "objects": [
            {"apiVersion": "v1", "kind": "Route", "metadata": {"namespace": "fixed", "labels": {"own": "old"}},
             "spec": {"host": "", "${N}": "${N}", "typed": "${{N}}", "text": "${{T}}", "part": "x${{N}}", "other": "${X} ${{X}}"}},
            {"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "${NS}"}},
        ]});
        let (objects, message) = process(&template, &values.into());
        let labels = json!({"k3": "3", "own": "new"});
        assert_eq!(
            objects,
            [
                json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"labels": labels},
                       "spec": {"3": "3", "typed": 3, "text": "a: \"b\"", "part": "x${{N}}", "other": "${X} ${{X}}"}}),
                json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "there", "labels": labels}}),
            ]
        );
        assert_eq!(message.unwrap(), "3 ${X}");
    }
}
