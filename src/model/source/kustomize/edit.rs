//! Writes a spec's `kustomize` settings into a kustomization, as Flux and Argo CD do before they build it.

use serde_json::json;

use crate::base::{Json, json};
use crate::model::spec::KustomizeOptions;

/// Returns a kustomization that has only `resources`.
pub fn generated(resources: &[String]) -> Json {
    json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources})
}

pub fn apply(options: &KustomizeOptions, kustomization: &mut Json) {
    let mut settings = json!(options);
    json::drop_unset(&mut settings, &["pairs", "commonAnnotations"]);
    for (key, setting) in json::entries(&settings).filter(|(key, _)| *key != "generate") {
        let own = take_ignoring_case(kustomization, key);
        let merged = match setting {
            Json::Array(added) => {
                let is_replaced = |entry: &Json| {
                    entry["name"].is_string() && added.iter().any(|added| added["name"] == entry["name"])
                };
                let kept = json::items(&own).iter().filter(|entry| !is_replaced(entry));
                kept.chain(added).cloned().collect()
            }
            Json::Object(added) => {
                let entries = json::entries(&own).chain(added);
                entries.map(|(key, value)| (key.clone(), value.clone())).collect()
            }
            scalar => scalar.clone(),
        };
        json::set(kustomization, &[key], merged);
    }
}

/// Removes a key from a kustomization and returns its value. kustomize ignores the case of keys.
fn take_ignoring_case(kustomization: &mut Json, key: &str) -> Json {
    let written = json::entries(kustomization).find(|(written, _)| written.eq_ignore_ascii_case(key));
    match written.map(|(written, _)| written.clone()) {
        Some(written) => json::remove(kustomization, &[&written]).unwrap_or_default(),
        None => Json::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_and_named_entries_are_replaced_and_other_entries_follow() {
        let options = json!({
            "namespace": "shop",
            "components": ["b"],
            "images": [{"name": "app", "newTag": "2"}],
            "replicas": [{"name": "web", "count": 0}],
            "commonAnnotations": {"b": ""},
        });
        let mut kustomization = json!({
            "Namespace": "old",
            "namePrefix": "x-",
            "components": ["a"],
            "images": [{"name": "app", "newName": "other"}, {"name": "db", "newTag": "1"}],
            "commonAnnotations": {"a": "1"},
        });
        apply(&serde_json::from_value(options).unwrap(), &mut kustomization);
        let expected = json!({
            "namespace": "shop",
            "namePrefix": "x-",
            "components": ["a", "b"],
            "images": [{"name": "db", "newTag": "1"}, {"name": "app", "newTag": "2"}],
            "replicas": [{"name": "web", "count": 0}],
            "commonAnnotations": {"a": "1", "b": ""},
        });
        assert_eq!(kustomization, expected);
    }
}
