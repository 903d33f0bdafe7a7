//! Reads an OpenShift Template's parameters, and produces its objects from their values, as `oc process` does.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::modernise;
use crate::base::text::plain;
use crate::base::{Code, Diagnostic, Json, Result, json};

/// Matches `${NAME}`, and captures the name.
static PARAMETER_REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}").expect("the pattern is valid"));

/// An entry of a Template's `parameters`.
pub struct Parameter {
    pub name: String,
    /// The parameter's `value`, which is empty if it has none.
    pub default: String,
    /// The `from` expression that generates a value. This is `None` if the parameter has a default.
    pub generated_from: Option<String>,
    pub required: bool,
}

pub fn is_template(object: &Json) -> bool {
    let api_version = &object["apiVersion"];
    object["kind"] == "Template" && (api_version == "v1" || api_version == "template.openshift.io/v1")
}

/// Returns the parameters of a Template.
pub fn parameters(template: &Json) -> Result<Vec<Parameter>> {
    json::items(&template["parameters"])
        .iter()
        .map(read_parameter)
        .collect()
}

fn read_parameter(parameter: &Json) -> Result<Parameter> {
    let text_at = |key: &str| match &parameter[key] {
        Json::Null => String::new(),
        value => plain(value),
    };
    let name = text_at("name");
    let default = text_at("value");
    let generated_from = match text_at("generate").as_str() {
        "expression" if default.is_empty() => Some(text_at("from")),
        "expression" | "" => None,
        _ => {
            let message = format!("the parameter `{name}` has an unknown generator");
            return Err(Diagnostic::error(Code::InvalidTemplate, message).help("write `generate: expression`"));
        }
    };
    Ok(Parameter {
        name,
        default,
        generated_from,
        required: parameter["required"] == true,
    })
}

/// Substitutes parameter values into a Template. Returns its objects, and its `message` if it has one.
pub fn process(template: &Json, values: &BTreeMap<String, String>) -> (Vec<Json>, Option<String>) {
    let labels = substitute_json(&template["labels"], values);
    let mut objects = Vec::new();
    for written in json::items(&template["objects"]) {
        let mut object = substitute_json(written, values);
        // OpenShift ignores a fixed namespace, so that the objects go to the project in which the Template is used.
        if !PARAMETER_REFERENCE.is_match(json::text(&written["metadata"]["namespace"])) {
            json::remove(&mut object, &["metadata", "namespace"]);
        }
        for (key, value) in json::entries(&labels) {
            json::set(&mut object, &["metadata", "labels", key], plain(value).into());
        }
        modernise(&mut object);
        objects.push(object);
    }
    let message = template["message"]
        .as_str()
        .map(|message| substitute_text(message, values));
    (objects, message)
}

/// Substitutes parameters into every key and string.
fn substitute_json(json: &Json, values: &BTreeMap<String, String>) -> Json {
    match json {
        Json::Array(items) => items.iter().map(|item| substitute_json(item, values)).collect(),
        Json::Object(map) => map
            .iter()
            .map(|(key, value)| (substitute_text(key, values), substitute_json(value, values)))
            .collect(),
        Json::String(text) => typed_value(text, values).unwrap_or_else(|| substitute_text(text, values).into()),
        Json::Null | Json::Bool(_) | Json::Number(_) => json.clone(),
    }
}

/// Returns the value for a string that is exactly `${{NAME}}`. The value is parsed as JSON if it is valid JSON.
fn typed_value(text: &str, values: &BTreeMap<String, String>) -> Option<Json> {
    let name = text.strip_prefix("${{")?.strip_suffix("}}")?;
    let value = values.get(name)?;
    Some(value.parse().unwrap_or_else(|_| value.as_str().into()))
}

/// Replaces each `${NAME}` by its value. A name that is not a parameter stays as it is written.
fn substitute_text(text: &str, values: &BTreeMap<String, String>) -> String {
    let replacement = |reference: &Captures<'_>| match values.get(&reference[1]) {
        Some(value) => value.clone(),
        None => reference[0].to_owned(),
    };
    PARAMETER_REFERENCE.replace_all(text, replacement).into_owned()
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
