//! Leaves some fields of an object to others: the fields that `drift.ignore` lists, and those that a controller writes
//! by design, such as autoscaled replicas and injected CA bundles.

use super::autoscalers;
use super::fields::{self, Manager, Path};
use super::object::{DEPLOYMENT_CONFIG, GroupKind, Key, Object};
use crate::base::Json;
use crate::base::json::{items, text};
use crate::base::text::wildcard;
use crate::model::spec::IgnoreRule;

const BUILD_CONFIG: GroupKind<'static> = ("build.openshift.io", "BuildConfig");
const IMAGE_TRIGGERS_ANNOTATION: &str = "image.openshift.io/triggers";
const REPLICAS_POINTER: &str = "/spec/replicas";

/// The annotations that ask a controller to fill in the object's CA bundles.
const CA_INJECTION_ANNOTATIONS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];

/// The fields that such a controller fills in.
const CA_BUNDLE_POINTERS: [&str; 3] = [
    "/webhooks/*/clientConfig/caBundle",
    "/spec/caBundle",
    "/spec/conversion/webhook/clientConfig/caBundle",
];

/// What happens to a field that other managers own if a request leaves it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Omission {
    /// The field stays with its owners, as it does in a server-side apply.
    LeavesFieldToOthers,
    /// The field could be lost, so the request has to repeat its live value.
    MayRemoveField,
}

/// The ignored fields of one object, as far as they are known without the live object.
///
/// The serialized form is part of the object's digest, so renaming a field would make every such object look changed.
#[derive(Default, serde::Serialize)]
pub struct IgnoredFields {
    /// The paths of the ignored fields. A step may contain wildcards.
    patterns: Vec<Path>,
    /// Patterns for the names of the field managers whose fields are ignored.
    managers: Vec<String>,
    /// An autoscaler outside the resource controls the replicas. It may be deleted without any change to the object or
    /// to Git.
    #[serde(skip)]
    pub has_external_autoscaler: bool,
}

impl IgnoredFields {
    /// Returns the ignored fields of `object`. `declared_autoscalers` are the autoscalers in the same resource.
    pub fn of(object: &Object, rules: &[IgnoreRule], declared_autoscalers: &[&Object]) -> Self {
        let key = &object.key;
        let mut ignored = Self::default();
        for pointer in image_trigger_pointers(object) {
            ignored.add(&pointer);
        }
        for rule in rules.iter().filter(|rule| rule_matches(rule, key)) {
            for pointer in &rule.paths {
                ignored.add(pointer);
            }
            ignored.managers.extend(rule.managers.iter().cloned());
        }
        let is_autoscaled = declared_autoscalers
            .iter()
            .any(|autoscaler| autoscaler.key.namespace == key.namespace && autoscalers::targets(&autoscaler.json, key));
        if is_autoscaled {
            ignored.add(REPLICAS_POINTER);
        }
        if is_aggregated_role(&object.json) {
            ignored.add("/rules");
        }
        if asks_for_ca_injection(object) {
            for pointer in CA_BUNDLE_POINTERS {
                ignored.add(pointer);
            }
        }
        ignored
    }

    /// Ignores the fields that match a JSON pointer, which may contain wildcards.
    fn add(&mut self, pointer: &str) {
        let steps = pointer.split('/').skip(1);
        self.patterns
            .push(steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect());
    }

    pub fn leave_replicas_to_external_autoscaler(&mut self) {
        self.add(REPLICAS_POINTER);
        self.has_external_autoscaler = true;
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty() && self.managers.is_empty()
    }

    /// Edits `manifest` so that sending it leaves the ignored fields as they are in `live`. `is_ours` says which
    /// managers' fields the request would otherwise remove.
    pub fn preserve_live_values(
        &self,
        manifest: &mut Json,
        live: &Json,
        is_ours: &dyn Fn(Manager<'_>) -> bool,
        omission: Omission,
    ) {
        if self.is_empty() {
            return;
        }
        let our_paths = fields::paths_owned_by(live, is_ours);
        let other_paths = fields::paths_owned_by(live, |manager| !is_ours(manager));
        for path in self.paths_in(live, manifest) {
            // A pointer with no `/` gives an empty path, which names no field. Validation refuses such a pointer.
            let (Some(first_step), Some(last_step)) = (path.first(), path.last()) else {
                continue;
            };
            if first_step == "status" {
                continue;
            }
            let is_owned_by_us = our_paths.iter().any(|owned| owned.starts_with(&path));
            let is_owned_by_others = other_paths.iter().any(|owned| owned.starts_with(&path));
            // A name identifies its list item, so it cannot be left out.
            let is_name = last_step == "name";
            let can_be_omitted =
                omission == Omission::LeavesFieldToOthers && is_owned_by_others && !is_owned_by_us && !is_name;
            if can_be_omitted || fields::get(live, &path).is_none() {
                remove_field(manifest, &path);
                continue;
            }

            // An atomic list or map has one owner as a whole, whoever wrote each part of it.
            let is_in_atomic_value = our_paths
                .iter()
                .chain(&other_paths)
                .any(|owned| owned.len() < path.len() && path.starts_with(owned));
            let is_declared = fields::get(manifest, &path).is_some();
            if is_owned_by_us || is_in_atomic_value || is_declared || omission == Omission::MayRemoveField {
                copy_field(manifest, live, &path);
            }
        }
    }

    /// Returns the paths of the ignored fields that exist in the live object or in the manifest.
    fn paths_in(&self, live: &Json, manifest: &Json) -> Vec<Path> {
        let mut paths = fields::paths_owned_by(live, |manager| {
            !manager.is_ours() && self.managers.iter().any(|pattern| wildcard(pattern, manager.name()))
        });
        for pattern in &self.patterns {
            paths.extend(matching_paths(pattern, live));
            paths.extend(matching_paths(pattern, manifest));
        }
        paths
    }
}

/// Returns whether the object is a ClusterRole whose `rules` Kubernetes fills in from the roles that it selects.
pub fn is_aggregated_role(manifest: &Json) -> bool {
    manifest["kind"] == "ClusterRole" && manifest["aggregationRule"].is_object()
}

fn asks_for_ca_injection(object: &Object) -> bool {
    CA_INJECTION_ANNOTATIONS
        .iter()
        .filter_map(|name| object.annotation(name))
        .any(|value| value != "false")
}

/// Returns whether a rule of `drift.ignore` applies to an object. The kind is matched without regard to case.
fn rule_matches(rule: &IgnoreRule, key: &Key) -> bool {
    let matches = |pattern: Option<&str>, value: &str| pattern.is_none_or(|pattern| wildcard(pattern, value));
    let kind_pattern = rule.kind.as_deref().map(str::to_lowercase);
    matches(kind_pattern.as_deref(), &key.kind.to_lowercase())
        && matches(rule.name.as_deref(), &key.name)
        && matches(rule.namespace.as_deref(), key.namespace.as_deref().unwrap_or_default())
}

/// Returns the paths in `value` that match a pattern. A list item matches by its name or by its index.
fn matching_paths(pattern: &[String], value: &Json) -> Vec<Path> {
    let Some((step_pattern, remaining_pattern)) = pattern.split_first() else {
        return vec![Path::new()];
    };
    let mut paths = Vec::new();
    for (index, (step, child)) in fields::children(value).into_iter().enumerate() {
        let matches_index = value.is_array() && *step_pattern == index.to_string();
        if matches_index || wildcard(step_pattern, &step) {
            paths.extend(fields::prefixed(&step, matching_paths(remaining_pattern, child)));
        }
    }
    paths
}

/// Removes the field or the named list item at `path`.
fn remove_field(manifest: &mut Json, path: &[String]) {
    let Some((last_step, parent_path)) = path.split_last() else {
        return;
    };
    match fields::get_mut(manifest, parent_path) {
        Some(Json::Object(map)) => {
            map.remove(last_step);
        }
        Some(Json::Array(list)) => list.retain(|item| item["name"] != **last_step),
        _ => {}
    }
}

/// Copies the value at `path` from `live` to `manifest`.
///
/// Missing maps on the way are created, but missing list items are not. An item that Git has dropped is removed with
/// everything in it.
fn copy_field(manifest: &mut Json, live: &Json, path: &[String]) {
    if path.is_empty() {
        *manifest = live.clone();
        return;
    }
    let (first_step, remaining_path) = path.split_at(1);
    let Some(live_child) = fields::get(live, first_step) else {
        return;
    };
    if (remaining_path.is_empty() || live_child.is_object())
        && let Some(map) = manifest.as_object_mut()
    {
        map.entry(&first_step[0]).or_insert_with(|| serde_json::json!({}));
    }
    if let Some(manifest_child) = fields::get_mut(manifest, first_step) {
        copy_field(manifest_child, live_child, remaining_path);
    }
}

/// Returns JSON pointers to the fields that OpenShift's image triggers write.
fn image_trigger_pointers(object: &Object) -> Vec<String> {
    let mut pointers = match object.key.group_kind() {
        DEPLOYMENT_CONFIG => deployment_config_trigger_pointers(&object.json),
        BUILD_CONFIG => vec!["/spec/triggers/*/imageChange/lastTriggeredImageID".to_owned()],
        _ => Vec::new(),
    };
    if let Some(annotation) = object.annotation(IMAGE_TRIGGERS_ANNOTATION) {
        let triggers: Json = annotation.parse().unwrap_or_default();
        pointers.extend(items(&triggers).iter().filter_map(annotated_trigger_pointer));
    }
    pointers
}

fn deployment_config_trigger_pointers(manifest: &Json) -> Vec<String> {
    let mut pointers = vec!["/spec/triggers/*/imageChangeParams/lastTriggeredImage".to_owned()];
    for trigger in items(&manifest["spec"]["triggers"]) {
        // Even a trigger that is not automatic writes the image, at each rollout.
        if trigger["type"] != "ImageChange" {
            continue;
        }
        for name in items(&trigger["imageChangeParams"]["containerNames"]) {
            // The wildcard matches both `containers` and `initContainers`.
            pointers.push(format!("/spec/template/spec/*ontainers/{}/image", text(name)));
        }
    }
    pointers
}

/// Converts the `fieldPath` of an annotated trigger to a JSON pointer. The path selects a container by name, as in
/// `spec.template.spec.containers[?(@.name=="web")].image`, or by index.
fn annotated_trigger_pointer(trigger: &Json) -> Option<String> {
    let (list_path, selection) = text(&trigger["fieldPath"]).split_once('[')?;
    let quoted_name = selection.split('"').nth(1);
    let index = selection.split(']').next();
    let container = quoted_name.or(index).unwrap_or_default();
    Some(format!("/{}/{container}/image", list_path.replace('.', "/")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pointer_without_a_slash_ignores_nothing() {
        let mut ignored = IgnoredFields::default();
        ignored.add("data");
        ignored.add("/data/b");
        let live = json!({"data": {"a": "live", "b": "live"}});
        let mut manifest = json!({"data": {"a": "git", "b": "git"}});
        ignored.preserve_live_values(&mut manifest, &live, &|_| true, Omission::MayRemoveField);
        assert_eq!(manifest, json!({"data": {"a": "git", "b": "live"}}));
    }
}
