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

const SECRET_WORDS: [&str; 12] = [
    "password",
    "admin_pass",
    "private_key",
    "secret",
    "token",
    "decrypted_payload",
    "psk",
    // These hold a token or a signed address.
    "capabilityurl",
    "alarm_url",
    "alarmurl",
    "curl_cli",
    "signal",
];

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
        // What a function reads is a name, and no secret.
        found.retain(|value| Call::of(value).is_none() && !value.is_null());
        found
    }

    /// Whether working it out would take more than any real stack does.
    pub fn is_endless(&self) -> bool {
        let root = Scope::root(self);
        collect(&root, 0, &mut Vec::new());
        !root.spend(1)
    }

    /// Those that are made of a hidden parameter, a random string, or an attribute that is named like a credential.
    pub fn secret_outputs(&self) -> BTreeSet<&str> {
        let (root, all) = (Scope::root(self), entries(&self.template["outputs"]));
        let tracer = Tracer { scope: &root, tainted: BTreeSet::new(), depth: 0 };
        all.filter(|(_, output)| tracer.is_secret(output)).map(|(name, _)| name.as_str()).collect()
    }
}

/// Follows a value back to what it is made of.
struct Tracer<'t> {
    scope: &'t Scope<'t>,
    /// The parameters that the parent gave a secret.
    tainted: BTreeSet<&'t str>,
    depth: usize,
}

impl Tracer<'_> {
    fn is_secret(&self, json: &Json) -> bool {
        let (mut all, template) = (Vec::new(), self.scope.template);
        calls(json, String::new(), false, &mut all);
        if self.depth > MAX_NESTING || !self.scope.spend(1 + all.len()) {
            return true;
        }
        all.iter().filter_map(|(call, ..)| Some((call, call.subject()?))).any(|(call, name)| {
            match (call.name, template["resources"].get(name)) {
                ("get_attr", Some(resource)) => {
                    let path: Vec<&str> = items(call.arguments).iter().skip(1).map(text).collect();
                    let is_named = |step: &&str| SECRET_WORDS.iter().any(|word| step.to_lowercase().contains(word));
                    // With no attribute named, it gives them all.
                    path.is_empty() || path.iter().any(is_named) || self.gives_secret(name, resource, &path)
                }
                ("get_resource" | "Ref", Some(resource)) => self.gives_secret(name, resource, &["OS::stack_id"]),
                ("get_param" | "Ref", _) => self.tainted.contains(name) || is_hidden(&template["parameters"][name]),
                _ => false,
            }
        })
    }

    fn gives_secret(&self, name: &str, resource: &Json, path: &[&str]) -> bool {
        let deeper = Tracer { scope: self.scope, tainted: self.tainted.clone(), depth: self.depth + 1 };
        let member = ["resource_def", "resource"].iter().find_map(|key| resource["properties"].get(key));
        // `resource.NAME.ATTRIBUTE` reaches into a nested stack, or a group's member.
        let inside: Vec<&str> = path
            .first()
            .and_then(|first| first.strip_prefix("resource."))
            .into_iter()
            .flat_map(|rest| rest.split('.'))
            .collect();
        member.into_iter().chain([resource]).any(|definition| match self.scope.type_of(name, definition).as_str() {
            "OS::Heat::RandomString" => true,
            "OS::Heat::Value" => deeper.is_secret(&definition["properties"]),
            kind => self.scope.stack.nested(kind).is_some_and(|nested| {
                let given = entries(&definition["properties"]).filter(|(_, value)| deeper.is_secret(value));
                let (scope, tainted) =
                    (self.scope.nested(&nested, &Json::Null), given.map(|(name, _)| name.as_str()).collect());
                let inner = Tracer { scope: &scope, tainted, depth: self.depth + 1 };
                let is_read = |output: &str| path.contains(&output) || inside.contains(&output);
                entries(&nested["outputs"]).any(|(output, body)| is_read(output) && inner.is_secret(body))
                    || inside
                        .first()
                        .is_some_and(|name| inner.gives_secret(name, &nested["resources"][name], &inside[1..]))
            }),
        })
    }
}

fn collect(scope: &Scope<'_>, depth: usize, found: &mut Vec<Json>) {
    for (name, declared) in entries(&scope.template["parameters"]).filter(|(_, declared)| is_hidden(declared)) {
        let default = &scope.stack.environment["parameter_defaults"][name];
        found.extend([&declared["default"], default].into_iter().chain(scope.values.get(name.as_str())).cloned());
    }
    for (name, resource) in entries(&scope.template["resources"]).filter(|_| depth < MAX_NESTING && scope.spend(1)) {
        scope.exists(resource);
        let resource = scope.resolve(resource);
        let members = ["resource_def", "resource"].into_iter().filter_map(|key| resource["properties"].get(key));
        for definition in members.chain([&resource]) {
            let (kind, properties) = (scope.type_of(name, definition), &definition["properties"]);
            TYPES.get(&kind).into_iter().for_each(|schema| marked(&schema.json, properties, found));
            if let Some(nested) = scope.stack.nested(&kind) {
                collect(&scope.nested(&nested, properties), depth + 1, found);
            }
        }
    }
}

fn marked(schema: &Json, value: &Json, found: &mut Vec<Json>) {
    if schema["x-secret"] == true {
        found.push(value.clone());
    } else if schema.is_object() {
        children(value).for_each(|(key, item)| marked(inner(schema, &key), item, found));
    }
}
