//! Finds the secrets in a stack. Heat lets a template hide parameters, but returns every output in plain text.

use std::collections::BTreeSet;

use super::functions::{Call, find_calls};
use super::parameters::as_text;
use super::scope::Scope;
use super::stack::{MAX_NESTING, Stack};
use super::types::{MEMBER_PROPERTIES, TYPE_SCHEMAS};
use crate::base::Json;
use crate::base::json::{children, entries, items, text};
use crate::model::source::document_schema::child_schema;

/// An attribute is treated as a credential if its lowercase name contains one of these.
const SECRET_WORDS: [&str; 12] = [
    "password",
    "admin_pass",
    "private_key",
    "secret",
    "token",
    "decrypted_payload",
    "psk",
    // The remaining attributes contain a token or a signed URL.
    "capabilityurl",
    "alarm_url",
    "alarmurl",
    "curl_cli",
    "signal",
];

/// Returns whether a parameter's declaration marks it as `hidden`.
pub fn is_hidden(declaration: &Json) -> bool {
    as_text(&declaration["hidden"]).eq_ignore_ascii_case("true")
}

impl Stack {
    /// Returns the values of the hidden parameters, and of the properties that a type's schema marks as secret.
    ///
    /// A parameter that is hidden only in `other_version` counts too, so that a diff of the two does not reveal it.
    pub fn secrets(&self, other_version: &Self) -> Vec<Json> {
        let root = Scope::root(self);
        let mut secrets = Vec::new();
        for (name, value) in &root.parameters {
            if is_hidden(&other_version.template["parameters"][name]) {
                secrets.push(value.clone());
            }
        }
        collect_secrets(&root, 0, &mut secrets);
        // The scope has the values after conversion to their types. These are the values as they were given.
        for (name, value) in entries(&self.environment["parameters"]) {
            if is_hidden(&self.template["parameters"][name]) {
                secrets.push(value.clone());
            }
        }
        // A call that could not be evaluated contains only names, which are not secret.
        secrets.retain(|value| Call::parse(value).is_none() && !value.is_null());
        secrets
    }

    /// Returns whether evaluating the stack takes far more work than any real stack does.
    pub fn exceeds_work_budget(&self) -> bool {
        let root = Scope::root(self);
        // Collecting the secrets evaluates every resource, condition and nested template.
        collect_secrets(&root, 0, &mut Vec::new());
        !root.spend(1)
    }

    /// Returns the names of the outputs that are derived from a hidden parameter, a random string, or an attribute that
    /// is named like a credential.
    pub fn secret_outputs(&self) -> BTreeSet<&str> {
        let root = Scope::root(self);
        let tracer = SecretTracer {
            scope: &root,
            secret_parameters: BTreeSet::new(),
            depth: 0,
        };
        entries(&self.template["outputs"])
            .filter(|(_, output)| tracer.is_secret(output))
            .map(|(name, _)| name.as_str())
            .collect()
    }
}

/// Adds the secret values in a template, and in the templates nested in it, to `secrets`.
fn collect_secrets(scope: &Scope<'_>, depth: usize, secrets: &mut Vec<Json>) {
    for (name, declaration) in entries(&scope.template["parameters"]) {
        if is_hidden(declaration) {
            secrets.push(declaration["default"].clone());
            secrets.push(scope.stack.environment["parameter_defaults"][name].clone());
            if let Some(value) = scope.parameters.get(name.as_str()) {
                secrets.push(value.clone());
            }
        }
    }
    for (name, resource) in entries(&scope.template["resources"]) {
        if depth >= MAX_NESTING || !scope.spend(1) {
            return;
        }
        // The result is not needed, but `exceeds_work_budget` relies on the condition being evaluated.
        scope.is_enabled(resource);
        let resource = scope.evaluate(resource);
        for definition in member_definitions(&resource).chain([&resource]) {
            let type_name = scope.resolve_type(name, definition);
            let properties = &definition["properties"];
            if let Some(schema) = TYPE_SCHEMAS.get(&type_name) {
                collect_secret_properties(&schema.json, properties, secrets);
            }
            if let Some(template) = scope.stack.nested_template(&type_name) {
                collect_secrets(&scope.nested(&template, properties), depth + 1, secrets);
            }
        }
    }
}

fn collect_secret_properties(schema: &Json, value: &Json, secrets: &mut Vec<Json>) {
    if schema["x-secret"] == true {
        secrets.push(value.clone());
    } else if schema.is_object() {
        for (key, child) in children(value) {
            collect_secret_properties(child_schema(schema, &key), child, secrets);
        }
    }
}

/// Returns the definition of a group's members, if `resource` is a group.
fn member_definitions(resource: &Json) -> impl Iterator<Item = &Json> {
    MEMBER_PROPERTIES
        .into_iter()
        .filter_map(|key| resource["properties"].get(key))
}

/// Follows a value in one template back to its origins, to find out whether a secret can reach it.
struct SecretTracer<'t> {
    scope: &'t Scope<'t>,
    /// The parameters to which the parent template passes a secret.
    secret_parameters: BTreeSet<&'t str>,
    depth: usize,
}

impl SecretTracer<'_> {
    /// Returns whether any call in `json` reads a secret. A value that is too complex to trace counts as secret.
    fn is_secret(&self, json: &Json) -> bool {
        let sites = find_calls(json, "");
        if self.depth > MAX_NESTING || !self.scope.spend(1 + sites.len()) {
            return true;
        }
        sites.iter().any(|site| self.call_reads_secret(&site.call))
    }

    fn call_reads_secret(&self, call: &Call<'_>) -> bool {
        let Some(name) = call.target() else { return false };
        let template = self.scope.template;
        match (call.name, template["resources"].get(name)) {
            ("get_attr", Some(resource)) => {
                let path: Vec<&str> = items(call.arguments).iter().skip(1).map(text).collect();
                // Without an attribute's name, `get_attr` returns all attributes.
                path.is_empty()
                    || path.iter().any(|step| is_named_like_credential(step))
                    || self.attribute_is_secret(name, resource, &path)
            }
            // A nested template can set its resource's id through the output `OS::stack_id`.
            ("get_resource" | "Ref", Some(resource)) => self.attribute_is_secret(name, resource, &["OS::stack_id"]),
            ("get_param" | "Ref", _) => {
                self.secret_parameters.contains(name) || is_hidden(&template["parameters"][name])
            }
            _ => false,
        }
    }

    /// Returns whether the attribute at `path` of a resource, or of its members if it is a group, is secret.
    fn attribute_is_secret(&self, resource_name: &str, resource: &Json, path: &[&str]) -> bool {
        let deeper = SecretTracer {
            scope: self.scope,
            secret_parameters: self.secret_parameters.clone(),
            depth: self.depth + 1,
        };
        let mut definitions = member_definitions(resource).take(1).chain([resource]);
        definitions.any(|definition| {
            let properties = &definition["properties"];
            match self.scope.resolve_type(resource_name, definition).as_str() {
                "OS::Heat::RandomString" => true,
                "OS::Heat::Value" => deeper.is_secret(properties),
                type_name => match self.scope.stack.nested_template(type_name) {
                    Some(template) => deeper.nested_attribute_is_secret(&template, properties, path),
                    None => false,
                },
            }
        })
    }

    /// Returns whether the attribute at `path` is secret, for a resource whose type is the nested `template`.
    fn nested_attribute_is_secret(&self, template: &Json, properties: &Json, path: &[&str]) -> bool {
        let nested_scope = self.scope.nested(template, &Json::Null);
        let nested_tracer = SecretTracer {
            scope: &nested_scope,
            secret_parameters: entries(properties)
                .filter(|(_, value)| self.is_secret(value))
                .map(|(name, _)| name.as_str())
                .collect(),
            depth: self.depth,
        };
        // The attribute `resource.NAME.ATTRIBUTE` reaches into a nested stack, or into a member of a group.
        let inner_path: Vec<&str> = match path.first().and_then(|attribute| attribute.strip_prefix("resource.")) {
            Some(rest) => rest.split('.').collect(),
            None => Vec::new(),
        };
        for (name, output) in entries(&template["outputs"]) {
            let is_read = path.contains(&name.as_str()) || inner_path.contains(&name.as_str());
            if is_read && nested_tracer.is_secret(output) {
                return true;
            }
        }
        match inner_path.split_first() {
            Some((name, attribute)) => nested_tracer.attribute_is_secret(name, &template["resources"][name], attribute),
            None => false,
        }
    }
}

fn is_named_like_credential(attribute: &str) -> bool {
    let attribute = attribute.to_lowercase();
    SECRET_WORDS.iter().any(|word| attribute.contains(word))
}
