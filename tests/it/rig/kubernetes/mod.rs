//! Contains the tests against the API server, and the helpers that they share.

mod adoption;
mod applying;
pub(super) mod artifacts;
mod basics;
mod charts;
mod collateral;
mod connections;
mod drift;
mod edits;
mod following;
mod generated;
mod health;
mod import_argo;
mod import_flux;
mod import_images;
mod key_services;
mod masking;
mod objects;
mod openshift;
mod rafay_exports;
mod recovery;
mod releases;
mod remote_parts;
mod self_service;
mod settings;
mod sharing;
mod sops;
mod upgrade;
mod values;
mod verification;
mod versus_helm;

use base64::Engine;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::*;
use crate::mock_server::{Answer, serve};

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

pub(super) fn deployment(image: &str) -> String {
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

/// Starts a mock kubelet that serves `log`. The API server fetches a log from the pod's kubelet, and the rig has none.
fn node_that_logs(name: &str, log: String) {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(setting("RIG_KUBE_CA").replace("ca.crt", "server.crt"))
        .unwrap();
    tls.set_private_key_file(setting("RIG_KUBE_CA").replace("ca.crt", "server.key"), SslFiletype::PEM)
        .unwrap();
    let port = serve(Some(tls.build()), move |asked| {
        Answer::new(
            if asked.path.starts_with("/containerLogs/") {
                200
            } else {
                404
            },
            log.clone(),
        )
    })
    .port();
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    create(
        "default",
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}),
    );
}

/// Runs `trueup sync`, and finishes the rollout of the Deployment `web` once it has this image.
pub(super) fn sync_rollout(sandbox: &Sandbox, namespace: &str, image: &str) -> Out {
    sandbox.commit();
    let syncing = sandbox.start("sync --format json");
    finish_rollout(namespace, image);
    syncing.wait()
}

pub(super) fn finish_rollout(namespace: &str, image: &str) {
    eventually("the image is applied", || {
        container(&live(namespace, "deployment/web"))["image"] == image
    });
    make_ready(namespace, "web");
}

/// Leaves the Deployment `web` with no pod available.
pub(super) fn take_down(namespace: &str) {
    set_status(
        namespace,
        "deployment/web",
        json!({"readyReplicas": 0, "availableReplicas": 0}),
    );
}

/// Gives the Deployment `web` the ReplicaSet `web-1`, whose pod `web-1-a` keeps running out of memory and logs `log`.
pub(super) fn add_crashing_pod(namespace: &str, log: &str) {
    node_that_logs(namespace, log.to_owned());
    eventually("pods can be made", || {
        !live(namespace, "serviceaccount/default").is_null()
    });
    let owned_by = |name: &str, kind: &str, owner: &str| {
        let uid = uid(namespace, &format!("{kind}/{owner}"));
        let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": uid, "controller": true});
        json!({"name": name, "labels": {"a": "b"}, "ownerReferences": [reference]})
    };
    let spec = live(namespace, "deployment/web")["spec"].take();
    let metadata = owned_by("web-1", "Deployment", "web");
    let set_spec = json!({"selector": spec["selector"], "template": spec["template"]});
    create(
        namespace,
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": set_spec}),
    );
    set_status(
        namespace,
        "replicaset/web-1",
        json!({"observedGeneration": 1, "replicas": 1}),
    );

    let metadata = owned_by("web-1-a", "ReplicaSet", "web-1");
    let mut pod_spec = spec["template"]["spec"].clone();
    pod_spec["nodeName"] = json!(namespace);
    create(
        namespace,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}),
    );
    let container = json!({
        "name": "c", "image": "i", "imageID": "", "ready": false, "restartCount": 7,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "its-last-words"}},
    });
    let conditions = json!([{"type": "Ready", "status": "False"}]);
    set_status(
        namespace,
        "pod/web-1-a",
        json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]}),
    );
    let about = json!({"kind": "Pod", "namespace": namespace, "name": "web-1-a", "uid": uid(namespace, "pod/web-1-a")});
    create(
        namespace,
        json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": about,
            "type": "Warning", "reason": "BackOff", "message": "Back-off restarting failed container c",
        }),
    );
}
