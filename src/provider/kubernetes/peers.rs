//! Reads the annotations that Flux and Argo CD define. trueup honours some of them, and warns about those that have no
//! effect.

use super::object::Key;
use crate::base::json::{entries, text};
use crate::base::{Code, Diagnostic, Json};

const FLUX_APPLY_POLICY: &str = "kustomize.toolkit.fluxcd.io/ssa";
const ARGO_SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

const USE_REPLACE: &str = "use `trueup/replace: \"true\"` to have the object deleted and created again";
const USE_DRIFT_IGNORE: &str = "list the fields under `drift.ignore`";
const REMOVE_IT: &str = "remove it once the other tool no longer manages the object";

/// Returns whether the object is marked to be neither applied nor pruned. The mark counts both in Git and on the live
/// object.
pub fn is_skipped(object: &Json) -> bool {
    has_flux_setting(object, "kustomize.toolkit.fluxcd.io/reconcile", "disabled")
        || has_flux_setting(object, FLUX_APPLY_POLICY, "Ignore")
}

/// Returns whether the object is marked to be created if it is missing, and never updated.
pub fn is_create_only(manifest: &Json) -> bool {
    has_flux_setting(manifest, FLUX_APPLY_POLICY, "IfNotPresent")
}

/// Returns whether the fields that kubectl has set stay when the object is adopted.
pub fn keeps_kubectl_fields(manifest: &Json) -> bool {
    has_flux_setting(manifest, FLUX_APPLY_POLICY, "Merge")
}

/// Returns whether the live object asks Flux or Argo CD to leave it in place when Git drops it.
pub fn is_never_pruned(live: &Json) -> bool {
    has_flux_setting(live, "kustomize.toolkit.fluxcd.io/prune", "disabled")
        || is_skipped(live)
        || argo_sync_options(live).any(|option| matches!(option, "Prune=false" | "Delete=false"))
}

/// Returns whether the live object asks Argo CD to wait for a person's confirmation before deleting it.
pub fn asks_before_delete(live: &Json) -> bool {
    argo_sync_options(live).any(|option| matches!(option, "Prune=confirm" | "Delete=confirm"))
}

/// Returns whether the object has a Flux setting. Flux reads each setting from an annotation or from a label, and
/// ignores the case of its value.
fn has_flux_setting(object: &Json, name: &str, value: &str) -> bool {
    ["annotations", "labels"]
        .iter()
        .any(|section| text(&object["metadata"][section][name]).eq_ignore_ascii_case(value))
}

fn argo_sync_options(object: &Json) -> impl Iterator<Item = &str> {
    text(&object["metadata"]["annotations"][ARGO_SYNC_OPTIONS])
        .split(',')
        .map(str::trim)
}

/// Returns a warning for each annotation or label that would change what Flux or Argo CD does with the object, but has
/// no effect in trueup.
pub fn warnings(manifest: &Json, key: &Key) -> Vec<Diagnostic> {
    let metadata = &manifest["metadata"];
    let mut warnings = Vec::new();
    for (name, value) in entries(&metadata["annotations"]).chain(entries(&metadata["labels"])) {
        let values: Vec<&str> = match name.as_str() {
            ARGO_SYNC_OPTIONS | ARGO_HOOK => text(value).split(',').map(str::trim).collect(),
            _ => vec![text(value)],
        };
        for value in values {
            if let Some(help) = advice(name, value) {
                let message = format!("{key}: `{name}: {value}` has no effect in trueup");
                warnings.push(Diagnostic::warning(Code::ForeignAnnotation, message).help(help));
            }
        }
    }
    warnings
}

/// Returns what to do about an annotation or label that has no effect. Returns `None` if trueup honours it, if trueup
/// behaves that way anyway, or if it asks for nothing.
fn advice(qualified_name: &str, value: &str) -> Option<&'static str> {
    let (domain, name) = qualified_name.split_once('/')?;
    let value = value.to_lowercase();
    match domain {
        "kustomize.toolkit.fluxcd.io" => flux_advice(name, &value),
        "helm.toolkit.fluxcd.io" if name == "driftDetection" && value == "disabled" => Some(USE_DRIFT_IGNORE),
        "argocd.argoproj.io" => argo_advice(name, &value),
        _ => None,
    }
}

fn flux_advice(name: &str, lowercase_value: &str) -> Option<&'static str> {
    match (name, lowercase_value) {
        ("ssa", "override" | "merge" | "ifnotpresent" | "ignore") => None,
        ("reconcile" | "prune", "enabled" | "disabled") => None,
        ("force", "enabled") => Some(USE_REPLACE),
        ("name" | "namespace" | "checksum" | "force" | "substitute", _) => None,
        _ => Some(REMOVE_IT),
    }
}

fn argo_advice(name: &str, lowercase_value: &str) -> Option<&'static str> {
    match (name, lowercase_value) {
        ("sync-options", option) => argo_sync_option_advice(option),
        ("hook", "presync" | "sync" | "postsync" | "predelete" | "postdelete" | "skip") => None,
        ("hook", _) => Some("use the resource's `onFailure` hook for what must follow a failure"),
        ("compare-options" | "ignore-resource-updates", _) => Some(USE_DRIFT_IGNORE),
        ("sync-wave", wave) if wave.trim().parse::<i32>().is_err() => Some("write a whole number"),
        ("ignore-healthcheck" | "ignore-restart-policy", _) => Some(REMOVE_IT),
        _ => None,
    }
}

fn argo_sync_option_advice(lowercase_option: &str) -> Option<&'static str> {
    match lowercase_option {
        "" | "prune=false" | "delete=false" | "prune=confirm" | "delete=confirm" | "prunelast=true" => None,
        "serversideapply=true" | "skipdryrunonmissingresource=true" | "replace=false" | "force=false" => None,
        "force=true" => Some(USE_REPLACE),
        "replace=true" => Some("use `trueup/update-method: replace`"),
        "serversideapply=false" => Some("use `trueup/update-method: patch`"),
        _ => Some(REMOVE_IT),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_annotations_that_would_change_something_get_a_warning() {
        let cases = [
            ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent", 0),
            ("kustomize.toolkit.fluxcd.io/ssa", "IfAbsent", 1),
            ("kustomize.toolkit.fluxcd.io/force", "Enabled", 1),
            ("kustomize.toolkit.fluxcd.io/name", "apps", 0),
            ("helm.toolkit.fluxcd.io/driftDetection", "disabled", 1),
            (
                "argocd.argoproj.io/sync-options",
                "Prune=false, Replace=true,Force=true",
                2,
            ),
            ("argocd.argoproj.io/hook", "PreSync,SyncFail", 1),
            ("argocd.argoproj.io/compare-options", "IgnoreExtraneous", 1),
            ("argocd.argoproj.io/tracking-id", "app:/Secret:a/b", 0),
        ];
        for (name, value, expected) in cases {
            let object = json!({"metadata": {"annotations": {name: value}}});
            assert_eq!(
                warnings(&object, &Key::namespace("a")).len(),
                expected,
                "{name}: {value}"
            );
        }
    }
}
