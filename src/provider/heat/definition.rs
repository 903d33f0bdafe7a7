//! Reconstructs the definition of a live stack, as far as Heat reveals it.

use http::Method;

use super::api::Api;
use super::live::LiveStack;
use super::source::{Scope, Stack, as_text, is_hidden};
use crate::base::json::{self, entries, items, text};
use crate::base::{Json, Placeholder};
use crate::model::plan::Stop;

/// What Heat returns in place of a hidden parameter's value.
const HIDDEN_VALUE: &str = "******";

impl Api {
    /// Reads the template, files and environment of a live stack.
    ///
    /// No Heat returns the value of a hidden parameter, and Rackspace's returns neither the files nor the environment.
    /// Those gaps are filled from `last_sent`, the definition that trueup last sent for this stack, if it is known.
    pub async fn read_definition(&self, live: &LiveStack, last_sent: Option<&Stack>) -> Result<Stack, Stop> {
        let (template, files, environment) = futures::try_join!(
            self.read_part(live, "template"),
            self.read_part(live, "files"),
            self.read_part(live, "environment")
        )?;
        let mut stack = last_sent.cloned().unwrap_or_default();
        stack.template = template.ok_or_else(|| self.remote.unexpected_response("read the stack's template"))?;
        if let Some(files) = files {
            stack.files = entries(&files)
                .map(|(key, content)| (key.clone(), text(content).to_owned()))
                .collect();
        }
        if let Some(mut environment) = environment {
            restore_hidden_values(&mut environment, &stack.environment);
            remove_mappings_added_by_heat(&mut environment, last_sent);
            stack.environment = environment;
        } else {
            for (name, value) in parameters_to_override(&stack, live, last_sent) {
                json::set(&mut stack.environment, &["parameters", &name], value);
            }
        }
        Ok(stack)
    }

    async fn read_part(&self, live: &LiveStack, part: &str) -> Result<Option<Json>, Stop> {
        let operation = format!("read the stack's {part}");
        let path = format!("{}/{part}", live.path());
        self.send_if_supported(&operation, Method::GET, &path, None).await
    }
}

/// Replaces each value that Heat has hidden or encrypted by the one that was sent, or else by a placeholder.
fn restore_hidden_values(environment: &mut Json, sent_environment: &Json) {
    let encrypted_names = json::remove(environment, &["encrypted_param_names"]).unwrap_or_default();
    for section in ["parameters", "parameter_defaults"] {
        let Some(Json::Object(parameters)) = environment.get_mut(section) else {
            continue;
        };
        for (name, value) in parameters {
            let is_encrypted = items(&encrypted_names).iter().any(|encrypted| encrypted == name);
            if *value == HIDDEN_VALUE || is_encrypted {
                *value = match sent_environment[section].get(name) {
                    Some(sent_value) => sent_value.clone(),
                    None => Placeholder::Secret.text().into(),
                };
            }
        }
    }
}

/// Removes what Heat itself adds to the `resource_registry`: a mapping from each nested template to itself, and any of
/// the cloud's global mappings that the stack uses.
fn remove_mappings_added_by_heat(environment: &mut Json, last_sent: Option<&Stack>) {
    let Some(Json::Object(registry)) = environment.get_mut("resource_registry") else {
        return;
    };
    registry.retain(|type_name, target| {
        let may_have_been_sent =
            last_sent.is_none_or(|sent| sent.environment["resource_registry"].get(type_name).is_some());
        target != type_name && may_have_been_sent
    });
}

/// Returns the parameters whose live values differ from those in `stack`, for a Heat that does not return the
/// environment. The live stack lists each value as text, and gives no value for a hidden parameter.
fn parameters_to_override(stack: &Stack, live: &LiveStack, last_sent: Option<&Stack>) -> Vec<(String, Json)> {
    let assumed_values = Scope::root(stack).parameters;
    let mut overrides = Vec::new();
    for (name, declaration) in entries(&stack.template["parameters"]) {
        let Some(live_value) = live.json["parameters"].get(name) else {
            continue;
        };
        if is_hidden(declaration) {
            if last_sent.is_none() {
                overrides.push((name.clone(), Placeholder::Secret.text().into()));
            }
            continue;
        }
        let assumed = assumed_values.get(name.as_str());
        if !assumed.is_some_and(|assumed| is_same_value(declaration, assumed, live_value)) {
            overrides.push((name.clone(), live_value.clone()));
        }
    }
    overrides
}

/// Returns whether `live_value` is how Heat would list a parameter that has this `value`.
fn is_same_value(declaration: &Json, value: &Json, live_value: &Json) -> bool {
    let live_text = text(live_value);
    if declaration["type"] == "json" {
        serde_json::from_str::<Json>(live_text).is_ok_and(|parsed| parsed == *value) || live_value == value
    } else if let Json::Array(items) = value {
        items.iter().map(text).collect::<Vec<_>>().join(",") == live_text
    } else {
        as_text(value) == live_text
    }
}
