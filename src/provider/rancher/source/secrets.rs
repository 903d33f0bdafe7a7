//! Finds the credentials in a revision of a cluster template.

use super::Revision;
use super::schema::{find_property, find_setting, revision_schema};
use crate::base::Json;
use crate::base::json::{children, items, text};

/// The JSON pointer of the kubelet's environment variables in a revision, in the API's spelling.
pub const KUBELET_ENV: &str = "/clusterConfig/rancherKubernetesEngineConfig/services/kubelet/extraEnv";

impl Revision {
    /// Returns the text of each credential in the revision.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secret_pointers
            .iter()
            .filter_map(|pointer| self.body.pointer(pointer))
            .flat_map(secret_strings)
            .chain(kubelet_credentials(&self.body))
    }

    pub fn has_secrets(&self) -> bool {
        self.secrets().next().is_some()
    }
}

/// Returns the credentials in a revision that was read from Rancher. Rancher removes most of them, but not all.
pub fn secrets_in_live_revision(revision: &Json) -> Vec<&str> {
    let mut secrets = secrets_marked_in_schema(revision_schema(), revision);
    for question in items(&revision["questions"]) {
        for question in items(&question["subquestions"]).iter().chain([question]) {
            if asks_for_secret(question) {
                secrets.extend(secret_strings(&question["default"]));
            }
        }
    }
    secrets.extend(kubelet_credentials(revision));
    secrets
}

fn secrets_marked_in_schema<'j>(schema: &Json, value: &'j Json) -> Vec<&'j str> {
    if schema["x-secret"] == true {
        return secret_strings(value);
    }
    let mut secrets = Vec::new();
    if schema.is_object() {
        for (key, child) in children(value) {
            let child_schema = find_property(schema, &key).map_or(&schema["items"], |property| property.schema);
            secrets.extend(secrets_marked_in_schema(child_schema, child));
        }
    }
    secrets
}

/// Returns whether the answer to a question, and therefore its default, is a credential.
pub fn asks_for_secret(question: &Json) -> bool {
    question["type"] == "password"
        || find_setting(text(&question["variable"])).is_ok_and(|setting| setting.schema["x-secret"] == true)
}

/// Returns the strings to mask in a value that is marked as secret.
///
/// The value is usually a string. It can also be an encryption configuration, in which only the `secret` fields count.
pub fn secret_strings(value: &Json) -> Vec<&str> {
    match value.as_str() {
        Some("") => Vec::new(),
        Some(secret) => vec![secret],
        None => children(value)
            .filter(|(key, child)| key == "secret" || !child.is_string())
            .flat_map(|(_, child)| secret_strings(child))
            .collect(),
    }
}

/// Returns whether a `NAME=VALUE` entry of the kubelet's environment is a credential, which Rancher does not return.
pub fn is_kubelet_credential(variable: &str) -> bool {
    variable.contains("AWS_SECRET_ACCESS_KEY")
}

fn kubelet_credentials(revision: &Json) -> impl Iterator<Item = &str> {
    let variables = revision.pointer(KUBELET_ENV).map(items).unwrap_or_default();
    variables
        .iter()
        .map(text)
        .filter(|variable| is_kubelet_credential(variable))
        .filter_map(|variable| variable.split_once('='))
        .map(|(_name, value)| value)
        .filter(|value| !value.is_empty())
}
