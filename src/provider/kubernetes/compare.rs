//! Compares two versions of an object: what differs, whether the difference matters, and who caused it.

use serde_json::json;

use super::fields::{self, Manager, Path};
use crate::base::{Json, Redactor, json};
use crate::model::plan::FieldEdit;

/// The prefixes of the labels and annotations with which other tools track their objects. An adoption removes them,
/// which changes nothing that runs.
const TRACKING_PREFIXES: [&str; 6] = [
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/checksum",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
];

/// How many drifted fields of one object are reported.
const MAX_DRIFTED_FIELDS: usize = 20;

/// Returns a tree of only the fields in which two objects differ. Each leaf is a list of the old and the new value.
pub fn differences(before: &Json, after: &Json) -> Json {
    let (Json::Object(old), Json::Object(new)) = (before, after) else {
        return json!([before, after]);
    };
    old.keys()
        .chain(new.keys())
        .filter(|key| before[*key] != after[*key])
        .map(|key| (key.clone(), differences(&before[key], &after[key])))
        .collect()
}

/// Returns whether two objects are equal apart from other tools' tracking labels and annotations.
pub fn differs_only_in_tracking_metadata(before: &Json, after: &Json) -> bool {
    without_tracking_metadata(before) == without_tracking_metadata(after)
}

fn without_tracking_metadata(object: &Json) -> Json {
    let mut object = object.clone();
    for section in ["labels", "annotations"] {
        let all_entries = json::remove(&mut object, &["metadata", section]).unwrap_or_default();
        let other_entries = json::entries(&all_entries)
            .filter(|(name, _)| !TRACKING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        json::set(&mut object, &["metadata", section], other_entries);
    }
    object
}

/// Returns the fields that a repair from `before` to `after` would restore, each with the manager that changed it. A
/// field that was removed has no manager, because the server keeps no record of who removed it.
pub fn drifted_fields(live: &Json, before: &Json, after: &Json, redactor: &Redactor) -> Vec<FieldEdit> {
    let other_managers: Vec<(Manager<'_>, Vec<Path>)> = Manager::all(live)
        .filter(|manager| !manager.is_ours())
        .map(|manager| (manager, fields::paths_in_field_set(manager.field_set(), live)))
        .collect();
    let mut edits = Vec::new();
    for path in fields::differing_paths(before, after)
        .into_iter()
        .take(MAX_DRIFTED_FIELDS)
    {
        let overlaps = |owned: &Path| owned.starts_with(&path) || path.starts_with(owned);
        let last_writer = other_managers
            .iter()
            .filter(|(_, owned_paths)| owned_paths.iter().any(overlaps))
            .map(|(manager, _)| *manager)
            .max_by_key(|manager| manager.last_write_time());
        edits.push(FieldEdit {
            field: redactor.redact_value(&path.join(".")),
            manager: last_writer.map(|manager| redactor.redact_value(manager.name())),
        });
    }
    edits
}

/// Returns `live` with only the fields that `manifest` declares, for a diff that the server could not produce. List
/// items are matched by position, and any extra live items are kept whole.
pub fn declared_parts(live: &Json, manifest: &Json) -> Json {
    match (live, manifest) {
        (Json::Object(live_fields), Json::Object(declared_fields)) => live_fields
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), declared_parts(value, declared_fields.get(name)?))))
            .collect(),
        (Json::Array(live_items), Json::Array(declared_items)) => live_items
            .iter()
            .enumerate()
            .map(|(index, item)| match declared_items.get(index) {
                Some(declared_item) => declared_parts(item, declared_item),
                None => item.clone(),
            })
            .collect(),
        _ => live.clone(),
    }
}
