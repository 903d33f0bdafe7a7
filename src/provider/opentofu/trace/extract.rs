//! Extracts from plans and states the text that is derived from secrets, by comparing them with a trial plan.

use crate::base::json::{entries, items, scalars, text};
use crate::base::text::plain;
use crate::base::{Json, PublicWords};

/// The minimum length of a number, a key or a guess that is worth masking. Shorter numbers are usually counts, and
/// shorter text is too often an ordinary word.
pub const MIN_SECRET_LENGTH: usize = 4;

/// Returns the text in a value, including its keys, that is not made of public words.
pub fn non_public_text(value: &Json, public: &PublicWords) -> Vec<String> {
    match value {
        Json::String(text) => public.other_text(text),
        Json::Number(number) if number.to_string().len() >= MIN_SECRET_LENGTH => public.other_text(&number.to_string()),
        Json::Array(elements) => elements
            .iter()
            .flat_map(|element| non_public_text(element, public))
            .collect(),
        Json::Object(attributes) => {
            let mut texts = Vec::new();
            for (key, attribute) in attributes {
                let in_key = public.other_text(key);
                texts.extend(in_key.into_iter().filter(|text| text.len() >= MIN_SECRET_LENGTH));
                texts.extend(non_public_text(attribute, public));
            }
            texts
        }
        _ => Vec::new(),
    }
}

/// Returns the old and new text of each attribute whose new value the trial plan marks as sensitive.
pub fn marked_in_trial(trial: &Json, public: &PublicWords) -> Vec<String> {
    let mut secrets = Vec::new();
    for resource in items(&trial["resource_changes"]) {
        let change = &resource["change"];
        collect_marked(&change["before"], &change["after_sensitive"], public, &mut secrets);
        collect_marked(&change["after"], &change["after_sensitive"], public, &mut secrets);
    }
    secrets
}

/// Returns the text that a state has in the attributes that the trial plan marks as sensitive.
pub fn marked_in_state(state: &Json, trial: &Json, public: &PublicWords) -> Vec<String> {
    let mut secrets = Vec::new();
    for resource in items(&state["resources"]) {
        for instance in items(&resource["instances"]) {
            let Some(planned) = find_planned_instance(trial, resource, instance) else {
                continue;
            };
            for (name, value) in entries(&instance["attributes"]) {
                let marks = &planned["change"]["after_sensitive"][name];
                collect_marked(unwrap_dynamic(value), marks, public, &mut secrets);
            }
        }
    }
    secrets
}

/// Returns the entry of a plan's `resource_changes` for one instance of a resource in a state.
fn find_planned_instance<'a>(plan: &'a Json, resource: &Json, instance: &Json) -> Option<&'a Json> {
    items(&plan["resource_changes"]).iter().find(|planned| {
        ["mode", "type", "name"].iter().all(|key| planned[key] == resource[key])
            && planned["module_address"] == resource["module"]
            && planned["index"] == instance["index_key"]
    })
}

/// Returns an attribute of a state as a plan would have it. A state wraps an attribute of dynamic type as
/// `{value, type}`.
fn unwrap_dynamic(attribute: &Json) -> &Json {
    match attribute.as_object() {
        Some(fields) if fields.len() == 2 && fields.contains_key("type") => fields.get("value").unwrap_or(attribute),
        _ => attribute,
    }
}

/// Adds to `secrets` the non-public text in each part of `value` for which `marks` has `true`.
fn collect_marked(value: &Json, marks: &Json, public: &PublicWords, secrets: &mut Vec<String>) {
    match marks {
        Json::Bool(true) => secrets.extend(non_public_text(value, public)),
        Json::Array(marks) => {
            for (element, mark) in items(value).iter().zip(marks) {
                collect_marked(element, mark, public, secrets);
            }
        }
        Json::Object(marks) => {
            for (key, mark) in marks {
                collect_marked(&value[key], mark, public, secrets);
            }
        }
        _ => {}
    }
}

/// Returns the text that the real plan sets, and that a trial plan with decoys does not.
pub fn differing_from_trial(real: &Json, trial: &Json, public: &PublicWords) -> Vec<String> {
    // The trial had decoys for the secrets, so whatever appears anywhere in it counts as public too.
    let mut public = public.clone();
    for resource in items(&trial["resource_changes"]) {
        public.add(text(&resource["address"]));
        for (pointer, scalar) in scalars(&resource["change"]["after"]) {
            public.add(&format!("{pointer} {}", plain(scalar)));
        }
    }

    let mut secrets = Vec::new();
    for resource in items(&real["resource_changes"]) {
        let in_trial = items(&trial["resource_changes"])
            .iter()
            .find(|in_trial| in_trial["address"] == resource["address"]);
        match in_trial {
            Some(in_trial) => secrets.extend(differing_text(&resource["change"], &in_trial["change"], &public)),
            None => {
                // The address itself depends on a secret, as it does with a secret in `for_each`.
                secrets.extend(public.other_text(text(&resource["address"])));
                secrets.extend(non_public_text(&resource["index"], &public));
                secrets.extend(differing_text(&resource["change"], &Json::Null, &public));
            }
        }
    }
    for (name, change) in entries(&real["output_changes"]) {
        secrets.extend(differing_text(change, &trial["output_changes"][name], &public));
    }
    secrets
}

/// Returns the text in the new value of `real_change` that differs in `trial_change`.
fn differing_text(real_change: &Json, trial_change: &Json, public: &PublicWords) -> Vec<String> {
    let mut secrets = Vec::new();
    for (pointer, real) in scalars(&real_change["after"]) {
        let decoy = trial_change["after"].pointer(&pointer).filter(|decoy| !decoy.is_null());
        match decoy {
            Some(decoy) if decoy == real => {}
            Some(decoy) if real.is_string() => secrets.extend(public.differences(text(real), &plain(decoy))),
            Some(_) => secrets.extend(non_public_text(real, public)),
            // A decoy may force a replacement, which makes computed attributes unknown in the trial. An attribute that
            // the real plan leaves unchanged is therefore not suspected just for being missing there.
            None if real_change["before"].pointer(&pointer) == Some(real) => {}
            None => {
                let in_keys = pointer.split('/').flat_map(|key| public.other_text(key));
                let guesses = in_keys.chain(non_public_text(real, public));
                secrets.extend(guesses.filter(|guess| guess.len() >= MIN_SECRET_LENGTH));
            }
        }
    }
    secrets
}
