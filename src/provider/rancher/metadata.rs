//! Manages the labels, annotations, description and members of a template or revision, and keeps what others have set.

use serde_json::json;

use super::compare::normalise;
use crate::base::Json;
use crate::base::json::{entries, items, text};

/// The annotation that names the trueup instance which last wrote the object.
const INSTANCE_ANNOTATION: &str = "trueup/instance";

/// The annotation that lists what trueup has set, so that a key which is deleted from Git can be deleted in Rancher.
/// Its value is a JSON list with entries such as `labels/team` and `description`.
const MANAGED_ANNOTATION: &str = "trueup/managed";

/// The fields in which trueup manages individual keys.
pub const MAP_FIELDS: [&str; 2] = ["labels", "annotations"];

/// Returns the id of the trueup instance that last wrote an object.
pub fn instance_of(live: &Json) -> Option<&str> {
    live["annotations"][INSTANCE_ANNOTATION].as_str()
}

/// The entries of an object's `trueup/managed` annotation.
struct ManagedKeys(Vec<String>);

impl ManagedKeys {
    fn of(live: &Json) -> Self {
        Self(serde_json::from_str(text(&live["annotations"][MANAGED_ANNOTATION])).unwrap_or_default())
    }

    fn has_field(&self, field: &str) -> bool {
        self.0.iter().any(|entry| entry == field)
    }

    fn has_key(&self, field: &str, key: &str) -> bool {
        self.has_field(&format!("{field}/{key}"))
    }
}

/// The metadata that Git sets, or set at the last apply, normalised for comparison.
pub struct MetadataComparison {
    pub live: Json,
    pub desired: Json,
}

impl MetadataComparison {
    pub fn new(live: &Json, desired: &Json) -> Self {
        let managed = ManagedKeys::of(live);
        Self {
            live: select_managed(live, desired, &managed),
            desired: select_managed(desired, desired, &managed),
        }
    }

    pub fn differs(&self) -> bool {
        self.live != self.desired
    }
}

/// Returns the metadata of `object` that `desired` sets or that is in `managed`.
fn select_managed(object: &Json, desired: &Json, managed: &ManagedKeys) -> Json {
    let mut selected = json!({});
    for field in MAP_FIELDS {
        selected[field] = entries(&object[field])
            .filter(|(key, _)| desired[field].get(key).is_some() || managed.has_key(field, key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
    }
    let is_managed = |field: &str| desired.get(field).is_some() || managed.has_field(field);
    if is_managed("description") {
        selected["description"] = object["description"].clone();
    }
    if is_managed("members") {
        selected["members"] = describe_members(&object["members"]);
    }
    normalise(&selected)
}

/// Returns each member as `PRINCIPAL as ACCESS_TYPE`. The list is sorted, because the order means nothing to Rancher.
fn describe_members(members: &Json) -> Json {
    let mut descriptions = Vec::new();
    for member in items(members) {
        let principal = match text(&member["userPrincipalId"]) {
            "" => text(&member["groupPrincipalId"]),
            user => user,
        };
        descriptions.push(format!("{principal} as {}", text(&member["accessType"])));
    }
    descriptions.sort();
    descriptions.into()
}

/// Adds the desired metadata and trueup's own annotations to the body of a request.
///
/// Rancher replaces the labels and the annotations as wholes, so the keys that others have set in `live` are sent too.
pub fn add_metadata(body: &mut Json, live: &Json, desired: &Json, instance: &str) {
    let previously_managed = ManagedKeys::of(live);
    let mut managed = Vec::new();
    for field in MAP_FIELDS {
        let set_by_others = entries(&live[field]).filter(|(key, _)| !previously_managed.has_key(field, key));
        body[field] = set_by_others
            .chain(entries(&desired[field]))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        managed.extend(entries(&desired[field]).map(|(key, _)| format!("{field}/{key}")));
    }
    for (field, empty_value) in [("description", json!("")), ("members", json!([]))] {
        if let Some(value) = desired.get(field) {
            body[field] = value.clone();
            managed.push(field.to_owned());
        } else if previously_managed.has_field(field) {
            body[field] = empty_value;
        }
    }
    body["annotations"][INSTANCE_ANNOTATION] = instance.into();
    body["annotations"][MANAGED_ANNOTATION] = json!(managed).to_string().into();
}
