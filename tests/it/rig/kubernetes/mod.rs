//! Contains the tests against the API server, and the helpers that they share.

mod adoption;
mod applying;
mod basics;
mod charts;
mod collateral;
mod connections;
mod drift;
mod edits;
mod generated;
mod masking;
mod openshift;
mod recovery;
mod releases;
mod sharing;
mod sops;
mod upgrade;
mod versus_helm;

use base64::Engine;

use super::*;

/// Returns a sandbox, and the name of a namespace that does not exist yet.
pub(super) fn cluster() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.set_env("KUBECONFIG", &kubeconfig());
    (sandbox, unique("test"))
}

/// Returns an Environment whose manifests are in the folder `name`.
pub(super) fn env(name: &str, namespace: &str, options: &str) -> String {
    let options = format!("providerOptions: {{kubernetes: {{namespace: {namespace}, {options}}}}}");
    spec(
        "Environment",
        name,
        &format!(
            "resources: [{{name: app, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: {name}}}}}]"
        ),
    )
}

pub(super) fn config(name: &str, value: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{k: '{value}'}}}}\n")
}

fn deployment(image: &str) -> String {
    let pod = format!("metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{name: c, image: {image}}}]}}");
    format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{a: b}}}}, template: {{{pod}}}}}}}"
    )
}

fn uid(namespace: &str, object: &str) -> Value {
    live(namespace, object)["metadata"]["uid"].clone()
}

fn annotated(object: &str, annotations: &str) -> String {
    object.replacen(
        "metadata: {",
        &format!("metadata: {{annotations: {{{annotations}}}, "),
        1,
    )
}

fn job(name: &str, image: &str, annotations: &str) -> String {
    let spec = format!("{{template: {{spec: {{restartPolicy: Never, containers: [{{name: c, image: {image}}}]}}}}}}");
    annotated(
        &format!("---\n{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {spec}}}\n"),
        annotations,
    )
}

/// Returns a CRD for a kind that accepts any fields.
fn crd(group: &str, kind: &str, scope: &str) -> String {
    let (plural, schema) = (
        kind.to_lowercase() + "s",
        "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}",
    );
    format!(
        "---\n{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}}, spec: {{group: {group}, scope: {scope}, \
         names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: v1, served: true, storage: true, subresources: {{status: {{}}}}, schema: {schema}}}]}}}}\n"
    )
}

fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

/// Returns a live Secret's data, decoded.
fn secret(namespace: &str, name: &str) -> Value {
    let decode = |value: &Value| {
        String::from_utf8(
            base64::engine::general_purpose::STANDARD
                .decode(value.as_str().unwrap())
                .unwrap(),
        )
        .unwrap()
    };
    live(namespace, &format!("secret/{name}"))["data"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key.clone(), decode(value)))
        .collect()
}

#[track_caller]
fn create(namespace: &str, object: Value) {
    assert!(
        kubectl_with(&format!("create -n {namespace} -f -"), &object.to_string())
            .status
            .success(),
        "{object}"
    );
}

fn set_status(namespace: &str, object: &str, status: Value) {
    kubectl(&format!(
        "patch -n {namespace} {object} --subresource status --type merge -p {}",
        json!({"status": status})
    ));
}

fn end_job(namespace: &str, name: &str, succeeds: bool) {
    let (at, names) = (
        "2026-01-01T00:00:00Z",
        if succeeds {
            ["SuccessCriteriaMet", "Complete"]
        } else {
            ["FailureTarget", "Failed"]
        },
    );
    let conditions = names.map(|name| json!({"type": name, "status": "True"}));
    set_status(
        namespace,
        &format!("job/{name}"),
        json!({"startTime": at, "completionTime": succeeds.then_some(at), "conditions": conditions}),
    );
}

fn grant(namespace: &str, user: &str, verbs: &str, resources: &str) {
    let role = unique("role");
    kubectl(&format!(
        "create -n {namespace} role {role} --verb {verbs} --resource {resources}"
    ));
    kubectl(&format!(
        "create -n {namespace} rolebinding {role} --role {role} --user {user}"
    ));
    let first = verbs.split(',').next().unwrap();
    eventually("the right is in force", || {
        kubectl_with(
            &format!("auth can-i -n {namespace} {first} {resources} --as {user}"),
            "",
        )
        .status
        .success()
    });
}

/// Returns the names of the objects that trueup has written or deleted in a namespace, in order, without dry runs.
fn written_in(namespace: &str) -> Vec<String> {
    let requests = requests_in(namespace)
        .into_iter()
        .filter(|request| !is_read(request) && !request["requestURI"].as_str().unwrap().contains("dryRun"));
    requests
        .map(|request| request["objectRef"]["name"].as_str().unwrap_or_default().to_owned())
        .collect()
}
