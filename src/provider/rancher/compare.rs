//! Makes a live revision comparable with the declared one. Rancher adds its own defaults to what it is sent, and does
//! not return credentials.

use serde_json::json;

use super::source::{KUBELET_ENV, Revision, is_kubelet_credential};
use crate::base::json::{entries, items, text};
use crate::base::text::plain;
use crate::base::{Digest, Json};

/// Removes what Rancher adds or trims by itself: empty values, the names of its schemas, and surrounding whitespace.
pub fn normalise(json: &Json) -> Json {
    match json {
        Json::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), normalise(value)))
            .filter(|(key, value)| !is_insignificant(key, value))
            .collect(),
        Json::Array(items) => items.iter().map(normalise).collect(),
        Json::String(text) => text.trim().into(),
        _ => json.clone(),
    }
}

fn is_insignificant(key: &str, value: &Json) -> bool {
    match value {
        Json::String(text) => text.is_empty() || (key == "type" && text.starts_with("/v3/schemas/")),
        Json::Array(items) => items.is_empty(),
        Json::Object(map) => map.is_empty(),
        _ => value.is_null(),
    }
}

/// Returns a live revision in the form of a declared one, normalised, so that the two can be compared.
///
/// It keeps only the keys that `desired` or `last_applied` sets. The credentials are taken from `last_applied`, which
/// is what Rancher was sent, or else from `desired`.
pub fn as_declared(live: &Json, desired: &Revision, last_applied: Option<&Revision>) -> Json {
    let last_applied_body = last_applied.map_or(&Json::Null, |revision| &revision.body);
    let mut revision = select_declared_keys(live, &desired.body, last_applied_body);
    restore_credentials(&mut revision, last_applied.unwrap_or(desired));
    // Questions that were added in Rancher count as a difference, even if Git declares none.
    if revision["questions"].is_null() {
        revision["questions"] = live["questions"].clone();
    }
    normalise(&revision)
}

/// Returns what `live` has at the keys that `desired` or `last_applied` has. A scalar that means the same as the
/// desired one is returned in the desired form.
fn select_declared_keys(live: &Json, desired: &Json, last_applied: &Json) -> Json {
    if (desired.is_object() || last_applied.is_object()) && (live.is_object() || live.is_null()) {
        return entries(desired)
            .chain(entries(last_applied))
            .map(|(key, _)| {
                (
                    key.clone(),
                    select_declared_keys(&live[key], &desired[key], &last_applied[key]),
                )
            })
            .collect();
    }
    if let Json::Array(items) = live {
        return items
            .iter()
            .enumerate()
            .map(|(index, item)| select_declared_keys(item, &desired[index], &last_applied[index]))
            .collect();
    }
    let is_omitted_zero = live.is_null() && is_zero_value(desired);
    if is_omitted_zero || (!desired.is_null() && plain(live) == plain(desired)) {
        desired.clone()
    } else {
        live.clone()
    }
}

/// Returns whether a value is `false` or 0, which Rancher's Go code treats like an absent field.
fn is_zero_value(value: &Json) -> bool {
    *value == false || *value == 0
}

/// Puts the credentials of the revision that was `sent` back where Rancher has removed them.
fn restore_credentials(revision: &mut Json, sent: &Revision) {
    for pointer in &sent.secret_pointers {
        if let Some(value) = revision.pointer_mut(pointer) {
            *value = sent.body.pointer(pointer).cloned().unwrap_or_default();
        }
    }
    let Some(kubelet_env) = revision.pointer_mut(KUBELET_ENV) else {
        return;
    };
    let mut variables = items(kubelet_env).to_vec();
    variables.retain(|variable| !is_kubelet_credential(text(variable)));
    let sent_variables = sent.body.pointer(KUBELET_ENV).map(items).unwrap_or_default();
    for (index, variable) in sent_variables.iter().enumerate() {
        if is_kubelet_credential(text(variable)) {
            variables.insert(index.min(variables.len()), variable.clone());
        }
    }
    *kubelet_env = variables.into();
}

/// Returns a digest of a live revision's configuration and questions, which is stored to detect drift.
///
/// It changes with any edit, even of a key that Git does not set. It does not change when a newer Rancher adds empty
/// defaults.
pub fn config_digest(live: &Json) -> Digest {
    let mut config = json!([live["clusterConfig"], live["questions"]]);
    clear_zero_values(&mut config);
    Digest::of(&normalise(&config))
}

fn clear_zero_values(json: &mut Json) {
    match json {
        Json::Array(items) => {
            for item in items {
                clear_zero_values(item);
            }
        }
        Json::Object(map) => {
            for value in map.values_mut() {
                clear_zero_values(value);
            }
        }
        _ if is_zero_value(json) => *json = Json::Null,
        _ => {}
    }
}
