//! Makes a workload's pod template change with the ConfigMaps and Secrets that it uses, so that it rolls out again.

use crate::base::json::{self, text};
use crate::base::{DigestKey, Json};
use crate::provider::kubernetes::fields;
use crate::provider::kubernetes::settings::CONFIG_DIGEST;

const WORKLOAD_KINDS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "DeploymentConfig"];

/// Annotates the pod template of `objects[index]` with a digest of the ConfigMaps and Secrets that it uses.
///
/// The digest is keyed, so that someone who may read the workload but not the Secret cannot test guesses against it.
pub fn add_config_digest(objects: &mut [Json], index: usize, key: &DigestKey) {
    let workload = &objects[index];
    if !WORKLOAD_KINDS.contains(&text(&workload["kind"])) {
        return;
    }
    let references = config_references(&workload["spec"]["template"]["spec"]);
    // These tuples are the input of the digest. A change to their shape would restart every annotated workload.
    let mut contents = Vec::new();
    for object in objects.iter() {
        let kind = text(&object["kind"]);
        let name = &object["metadata"]["name"];
        let is_same_namespace = object["metadata"]["namespace"] == workload["metadata"]["namespace"];
        if is_same_namespace && references.contains(&(kind, name)) {
            contents.push((kind, text(name), &object["data"], &object["binaryData"]));
        }
    }
    if contents.is_empty() {
        return;
    }
    contents.sort_by_key(|(kind, name, ..)| (*kind, *name));
    let digest = key.digest(&contents).short();
    let annotation = ["spec", "template", "metadata", "annotations", CONFIG_DIGEST];
    json::set(&mut objects[index], &annotation, digest.into());
}

/// Returns the kind and name of each ConfigMap and Secret that a pod spec refers to.
fn config_references(pod_spec: &Json) -> Vec<(&str, &Json)> {
    let mut references = Vec::new();
    for (path, name) in fields::leaves(pod_spec) {
        let [.., parent, field] = &path[..] else { continue };
        let kind = match (parent.as_str(), field.as_str()) {
            ("configMap" | "configMapRef" | "configMapKeyRef", "name") => "ConfigMap",
            ("secret" | "secretRef" | "secretKeyRef", "name" | "secretName") => "Secret",
            _ => continue,
        };
        references.push((kind, name));
    }
    references
}
