//! Makes a workload's pod template change with the ConfigMaps and Secrets that it uses, so that it rolls out again.

use crate::base::json::{self, text};
use crate::base::{DigestKey, Json};
use crate::provider::kubernetes::fields;
use crate::provider::kubernetes::settings::CONFIG_DIGEST;

const WORKLOADS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "DeploymentConfig"];

/// The digest is keyed, since more people can read a workload than a Secret.
pub fn stamp(objects: &mut [Json], index: usize, key: &DigestKey) {
    let workload = &objects[index];
    let references = fields::leaves(&workload["spec"]["template"]["spec"]).into_iter().filter_map(|(path, name)| {
        let [.., holder, field] = &path[..] else { return None };
        match (holder.as_str(), field.as_str()) {
            ("configMap" | "configMapRef" | "configMapKeyRef", "name") => Some(("ConfigMap", name)),
            ("secret" | "secretRef" | "secretKeyRef", "name" | "secretName") => Some(("Secret", name)),
            _ => None,
        }
    });
    let references: Vec<(&str, &Json)> = references.collect();
    let used = objects.iter().filter(|object| {
        object["metadata"]["namespace"] == workload["metadata"]["namespace"]
            && references.contains(&(text(&object["kind"]), &object["metadata"]["name"]))
    });
    let mut contents: Vec<_> = used
        .map(|object| {
            (text(&object["kind"]), text(&object["metadata"]["name"]), &object["data"], &object["binaryData"])
        })
        .collect();
    contents.sort_by_key(|(kind, name, ..)| (*kind, *name));
    if !contents.is_empty() && WORKLOADS.contains(&text(&workload["kind"])) {
        let digest = key.digest(&contents).short();
        json::set(&mut objects[index], &["spec", "template", "metadata", "annotations", CONFIG_DIGEST], digest.into());
    }
}
