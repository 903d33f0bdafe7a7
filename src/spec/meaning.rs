//! What freezing compares. It is worked out afresh from both specs, so a new release that adds keys changes nothing.

use super::Spec;
use crate::base::{Digest, Json};

/// Keys of `spec` that may change in a frozen version. The folder is compared by content, under `Source`.
const FREE: [&str; 8] =
    ["version", "versionState", "disabledVersions", "deletedVersions", "sharing", "readme", "iconURL", "secret"];

/// Lists whose order means nothing.
const UNORDERED: [&str; 6] = ["variables", "resources", "dependsOn", "envs", "restrictedValues", "selectors"];

impl Spec {
    /// Equal for two specs that differ only in layout, order, descriptions, sharing and version keys.
    pub fn meaning(&self) -> Digest {
        let mut body = serde_json::to_value(&self.body).unwrap_or_default();
        for (_, spec) in body.as_object_mut().into_iter().flatten() {
            spec.as_object_mut().into_iter().for_each(|spec| spec.retain(|key, _| !FREE.contains(&key.as_str())));
            canonical(spec);
        }
        Digest::of(&body)
    }
}

fn canonical(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(canonical),
        Json::Object(map) => {
            map.retain(|key, value| !(value.is_null() || key == "description" || (key == "directoryPath")));
            // Helm values are the chart's language: there a null, a description and an order all count.
            for (key, value) in map.iter_mut().filter(|(key, _)| *key != "values") {
                canonical(value);
                if let Some(items) = value.as_array_mut().filter(|_| UNORDERED.contains(&key.as_str())) {
                    items.sort_by_cached_key(Json::to_string);
                }
            }
        }
        _ => {}
    }
}
