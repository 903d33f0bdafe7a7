//! Turns a manifest into a strategic merge patch that also removes the fields which Git no longer declares.

use serde_json::{Map, json};

use super::fields;
use crate::base::Json;
use crate::base::json::{self, items};

/// The built-in API groups under `k8s.io`, without that suffix. The suffix alone does not make a group built in,
/// because some CRDs use it too, such as those for snapshots and gateways.
const BUILT_IN_GROUPS: [&str; 14] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// Returns whether the kinds in an API group accept a strategic patch. Only built-in kinds do.
pub fn is_supported(group: &str) -> bool {
    match group.strip_suffix(".k8s.io") {
        Some(prefix) => BUILT_IN_GROUPS.contains(&prefix),
        None => !group.contains('.'),
    }
}

/// Adds directives to `patch` that remove each field which is in the field set `ours`, is not in the field set
/// `others`, and is not declared in the patch.
pub fn add_removals(patch: &mut Json, ours: &Json, others: &Json) {
    for (selector, ours_below) in fields::selectors(ours) {
        let others_below = &others[selector];
        match patch {
            Json::Object(map) => add_field_removals(map, selector, ours_below, others_below),
            Json::Array(list) => add_item_removals(list, selector, ours_below, others_below),
            _ => {}
        }
    }
}

/// Adds the removals for one field of a map. `ours` and `others` are the field sets below that field.
fn add_field_removals(patch: &mut Map<String, Json>, selector: &str, ours: &Json, others: &Json) {
    let Some(name) = selector.strip_prefix("f:") else {
        return;
    };
    if others.is_null() && !patch.contains_key(name) {
        patch.insert(name.to_owned(), Json::Null);
        return;
    }
    // The field stays, but parts of it may have to go. The first selector below it shows what type of value it has.
    let Some((first_selector, _)) = fields::selectors(ours).next() else {
        return;
    };
    if first_selector.starts_with("v:") {
        add_scalar_removals(patch, name, ours, others);
        return;
    }
    let empty_value = if first_selector.starts_with("f:") {
        json!({})
    } else {
        json!([])
    };
    add_removals(patch.entry(name).or_insert(empty_value), ours, others);
}

/// Adds the removals for the field `name`, which is a list of scalars such as `finalizers`.
fn add_scalar_removals(patch: &mut Map<String, Json>, name: &str, ours: &Json, others: &Json) {
    let declared = patch.get(name).map(items).unwrap_or_default();
    let mut removed_values: Vec<Json> = Vec::new();
    for (selector, _) in fields::selectors(ours) {
        let is_removed = others[selector].is_null() && fields::find_item(declared, selector).is_none();
        if is_removed && let Ok(value) = selector["v:".len()..].parse() {
            removed_values.push(value);
        }
    }
    if !removed_values.is_empty() {
        patch.insert(format!("$deleteFromPrimitiveList/{name}"), removed_values.into());
    }
}

/// Adds the removals for one item of a list that is merged by key. `ours` and `others` are the field sets below that
/// item.
fn add_item_removals(patch: &mut Vec<Json>, selector: &str, ours: &Json, others: &Json) {
    let Some(Ok(merge_keys)) = selector.strip_prefix("k:").map(str::parse::<Json>) else {
        return;
    };
    if let Some(index) = fields::find_item(patch, selector) {
        add_removals(&mut patch[index], ours, others);
    } else if others.is_null() {
        let mut directive = merge_keys;
        json::set(&mut directive, &["$patch"], "delete".into());
        patch.push(directive);
    }
}

#[cfg(test)]
mod tests {
    use super::is_supported;

    #[test]
    fn a_crd_under_k8s_io_is_not_built_in() {
        for group in ["", "apps", "storage.k8s.io", "rbac.authorization.k8s.io"] {
            assert!(is_supported(group), "{group}");
        }
        for group in [
            "snapshot.storage.k8s.io",
            "autoscaling.k8s.io",
            "gateway.networking.k8s.io",
        ] {
            assert!(!is_supported(group), "{group}");
        }
    }
}
