//! Measures the memory that a large manifest takes, as a multiple of its size.

use serde_json::json;

use crate::measure::{time, trueup, write};

const MIB: usize = 1 << 20;

const ENVIRONMENT: &str = "{apiVersion: trueup/v1, kind: Environment, metadata: {name: a}, \
    spec: {resources: [{name: app, provider: kubernetes, repositoryOptions: {directoryPath: app}}]}}";

/// Returns a Deployment, which is mostly short keys and short values.
fn deployment(number: usize) -> serde_json::Value {
    let name = format!("service-{number}");
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": "shop"});
    let variables =
        ["LOG_LEVEL", "DATABASE_HOST", "CACHE_HOST"].map(|name| json!({"name": name, "value": "some-value"}));
    let container = json!({
        "name": "app", "image": "registry.example.invalid/shop/app:1.2.3", "env": variables,
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
    });
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod},
    })
}

/// Returns a CRD, which is mostly descriptions.
fn definition(number: usize) -> serde_json::Value {
    let description = "This sentence is about as long as those that describe a field of a custom resource.";
    let field = |index: usize| {
        (
            format!("field{index}"),
            json!({"type": "string", "description": description}),
        )
    };
    let schema = json!({"type": "object", "properties": serde_json::Map::from_iter((0..500).map(field))});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things{number}.example.invalid")},
        "spec": {
            "group": "example.invalid", "scope": "Namespaced",
            "names": {"kind": format!("Thing{number}"), "plural": format!("things{number}")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Returns a ConfigMap, which is mostly one long text.
fn config_map(number: usize) -> serde_json::Value {
    let text = "some.setting = some value\n".repeat(100);
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("config-{number}")}, "data": {"app.conf": text}})
}

fn peak_mib(manifest: &str) -> f64 {
    let folder = tempfile::tempdir().expect("a temporary folder");
    write(&folder.path().join("a.yaml"), ENVIRONMENT);
    write(&folder.path().join("app/all.yaml"), manifest);
    time(trueup("validate .").current_dir(folder.path())).peak_mib
}

pub fn run(mebibytes: usize) {
    let document = |object: serde_json::Value| format!("---\n{}", serde_yaml::to_string(&object).expect("YAML"));
    let overhead = peak_mib(&document(deployment(0)));
    for (name, make) in [
        ("Deployments", deployment as fn(usize) -> _),
        ("CRDs", definition),
        ("ConfigMaps", config_map),
    ] {
        let mut manifest = String::new();
        for number in 0.. {
            manifest += &document(make(number));
            if manifest.len() >= mebibytes * MIB {
                break;
            }
        }
        let added = peak_mib(&manifest) - overhead;
        let times = added / mebibytes as f64;
        println!("{mebibytes} MiB of {name} take {added:.0} MiB more than one object, {times:.1} times their size");
    }
}
