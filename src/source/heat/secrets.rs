//! What in a stack is secret. Heat marks parameters, but gives every output in the clear.

use std::collections::BTreeSet;

use super::functions::{Call, calls};
use super::parameters::as_text;
use super::scope::Scope;
use super::stack::{MAX_NESTING, Stack};
use super::types::TYPES;
use crate::base::Json;
use crate::base::json::{children, entries, items, text};
use crate::source::conform::inner;

const SECRET_WORDS: [&str; 6] = ["password", "admin_pass", "private_key", "secret", "token", "capabilityurl"];

pub fn is_hidden(declared: &Json) -> bool {
    as_text(&declared["hidden"]).eq_ignore_ascii_case("true")
}

impl Stack {
    /// The values of its hidden parameters, and of those that `other` hides, and its credential properties.
    pub fn secrets(&self, other: &Self) -> Vec<Json> {
        let (mut found, root) = (Vec::new(), Scope::root(self));
        let hidden_there = root.values.iter().filter(|(name, _)| is_hidden(&other.template["parameters"][name]));
        found.extend(hidden_there.map(|(_, value)| value.clone()));
        collect(&root, 0, &mut found);
        let given = entries(&self.environment["parameters"]);
        found.extend(
            given.filter(|(name, _)| is_hidden(&self.template["parameters"][name])).map(|(_, value)| value.clone()),
        );
        found
    }

    /// Those that are made of a hidden parameter, a random string, or an attribute that is named like a credential.
    pub fn secret_outputs(&self) -> BTreeSet<&str> {
        let all = entries(&self.template["outputs"]);
        all.filter(|(_, output)| self.is_secret(&self.template, output, 0)).map(|(name, _)| name.as_str()).collect()
    }

    fn is_secret(&self, template: &Json, json: &Json, depth: usize) -> bool {
        let mut all = Vec::new();
        calls(json, String::new(), false, &mut all);
        all.iter().filter_map(|(call, ..)| Some((call, call.subject()?))).any(|(call, name)| {
            if !call.reads_resource() && template["resources"].get(name).is_none_or(|_| call.name != "Ref") {
                return matches!(call.name, "get_param" | "Ref") && is_hidden(&template["parameters"][name]);
            }
            let resource = &template["resources"][name];
            let member = ["resource_def", "resource"].iter().find_map(|key| resource["properties"].get(key));
            let path: Vec<&str> = items(call.arguments).iter().skip(1).map(text).collect();
            let is_named = |step: &&str| SECRET_WORDS.iter().any(|word| step.to_lowercase().contains(word));
            let is_made_of_one = |definition: &Json| match self.type_of(name, definition).as_str() {
                "OS::Heat::RandomString" => true,
                _ if depth >= MAX_NESTING => true,
                "OS::Heat::Value" => self.is_secret(template, &definition["properties"], depth + 1),
                kind => self.nested(kind).is_some_and(|nested| {
                    let read = |output: &str| path.contains(&output) || (call.name == "get_attr" && path.is_empty());
                    entries(&nested["outputs"])
                        .any(|(output, body)| read(output) && self.is_secret(&nested, body, depth + 1))
                }),
            };
            path.iter().any(is_named) || member.into_iter().chain([resource]).any(is_made_of_one)
        })
    }
}

fn collect(scope: &Scope<'_>, depth: usize, found: &mut Vec<Json>) {
    for (name, declared) in entries(&scope.template["parameters"]).filter(|(_, declared)| is_hidden(declared)) {
        let default = &scope.stack.environment["parameter_defaults"][name];
        found.extend([&declared["default"], default].into_iter().chain(scope.values.get(name.as_str())).cloned());
    }
    for (name, resource) in entries(&scope.template["resources"]).filter(|_| depth < MAX_NESTING) {
        let resource = scope.resolve(resource);
        let members = ["resource_def", "resource"].into_iter().filter_map(|key| resource["properties"].get(key));
        for definition in members.chain([&resource]) {
            let (kind, properties) = (scope.stack.type_of(name, definition), &definition["properties"]);
            TYPES.get(&kind).into_iter().for_each(|schema| marked(&schema.json, properties, found));
            if let Some(nested) = scope.stack.nested(&kind) {
                collect(&Scope::new(scope.stack, &nested, properties), depth + 1, found);
            }
        }
    }
    // What a function reads is a name, and no secret.
    found.retain(|value| Call::of(value).is_none() && !value.is_null());
}

fn marked(schema: &Json, value: &Json, found: &mut Vec<Json>) {
    if schema["x-secret"] == true {
        found.push(value.clone());
    } else if schema.is_object() {
        children(value).for_each(|(key, item)| marked(inner(schema, &key), item, found));
    }
}
