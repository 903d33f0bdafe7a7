//! Tests importing Argo CD's Applications and ApplicationSets.

use super::*;
use crate::import_atlantis::{assert_noted, written};

const ORIGIN: &str = "http://127.0.0.1:1/acme/config.git";
const AUTOMATED: &str = "syncPolicy: {automated: {prune: true, selfHeal: true}}";
const FINALIZER: &str = "finalizers: [resources-finalizer.argocd.argoproj.io]";

fn checkout() -> Sandbox {
    let (sandbox, _) = cluster();
    sandbox.git(&format!("remote add origin {ORIGIN}"));
    sandbox
        .write("plain/c.yaml", config("c", "v"))
        .write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0\n")
        .write("chart/values.yaml", "tag: one\n")
        .write(
            "chart/templates/c.yaml",
            config("'{{ .Release.Name }}'", "{{ .Values.tag }} {{ .Release.Namespace }}"),
        );
    sandbox
}

/// `source` has the source's keys, and `more` has further keys of the spec.
fn application_spec(source: &str, more: &str) -> String {
    let destination = "destination: {name: in-cluster, namespace: shop}";
    format!("{{project: default, {destination}, source: {{repoURL: '{ORIGIN}', {source}}}, {more}}}")
}

fn application(name: &str, source: &str, more: &str) -> String {
    let spec = application_spec(source, more);
    format!(
        "---\n{{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {{name: {name}, {FINALIZER}}}, spec: {spec}}}\n"
    )
}

fn application_set(set: &str, generator: &str, name: &str, path: &str) -> String {
    let spec = application_spec(&format!("path: '{path}'"), AUTOMATED);
    let spec = format!(
        "{{goTemplate: true, generators: [{generator}], template: {{metadata: {{name: '{name}'}}, spec: {spec}}}}}"
    );
    format!(
        "---\n{{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {{name: {set}}}, spec: {spec}}}\n"
    )
}

fn rendered(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.json(&format!("render --env {name}")).exits(0).env(name)["resources"][0]["objects"].take()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_app_of_apps_comes_over_with_its_overrides_and_a_second_import_changes_nothing() {
    let sandbox = checkout();
    let source = "path: chart, helm: {parameters: [{name: tag, value: two}]}";
    sandbox
        .write("root.yaml", application("root", "path: apps", AUTOMATED))
        .write("apps/web.yaml", application("web", source, AUTOMATED))
        .write("apps/c.yaml", config("shared", "v"))
        .write(
            "chart/.argocd-source.yaml",
            "helm: {parameters: [{name: tag, value: three}]}",
        );
    sandbox.run("import").exits(0);
    let web = rendered(&sandbox, "web");
    assert_eq!(web[0]["metadata"]["name"], "web");
    assert_eq!(web[0]["data"]["k"], "three shop");
    assert_eq!(rendered(&sandbox, "root").as_array().unwrap().len(), 1);

    let before = files_below(&sandbox.path("repo"));
    sandbox.run("import").exits(0);
    assert!(before == files_below(&sandbox.path("repo")));
    sandbox.edit("apps/web.yaml", "namespace: shop", "namespace: other");
    assert_noted(&sandbox.json("import").exits(3), "web", "needs-work", "left as it is");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn no_environment_is_bolder_than_its_application() {
    let sandbox = checkout();
    let plain = |name: &str, policy: &str| application(name, "path: plain", policy);
    let applications = [
        plain("bold", AUTOMATED),
        plain("manual", ""),
        plain("no-prune", "syncPolicy: {automated: {selfHeal: true}}"),
        plain("no-heal", "syncPolicy: {automated: {prune: true}}"),
        plain("no-finalizer", AUTOMATED).replace(FINALIZER, ""),
    ];
    sandbox.write("apps.yaml", applications.concat()).run("import").exits(0);
    let restraints = [
        "approval: always",
        "prune: false",
        "mode: report",
        "deletionPolicy: orphan",
    ];
    for (name, expected) in [
        ("bold", [false, false, false, false]),
        ("manual", [true, true, true, true]),
        ("no-prune", [false, true, false, true]),
        ("no-heal", [false, false, true, false]),
        ("no-finalizer", [false, false, false, true]),
    ] {
        let spec = written(&sandbox, name);
        assert_eq!(restraints.map(|text| spec.contains(text)), expected, "{spec}");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_would_come_out_differently_is_named() {
    let sandbox = checkout();
    let cases = [
        (
            "file",
            "path: chart, helm: {fileParameters: [{name: tag, path: f}]}",
            "helm.fileParameters",
        ),
        (
            "number",
            "path: chart, helm: {parameters: [{name: tag, value: '12345678'}]}",
            "exponent",
        ),
        (
            "label",
            "path: overlay, kustomize: {commonLabels: {a: app}, forceCommonLabels: true}",
            "`commonLabels`",
        ),
    ];
    sandbox.write(
        "overlay/kustomization.yaml",
        "{resources: [c.yaml], commonLabels: {a: file}}",
    );
    sandbox.write("overlay/c.yaml", config("c", "v"));
    for (name, source, _) in cases {
        sandbox.write(&format!("apps/{name}.yaml"), application(name, source, AUTOMATED));
    }
    sandbox.write(
        "apps/plugin.yaml",
        application("plugin", "path: plain, plugin: {name: x}", ""),
    );
    let out = sandbox.json("import").exits(3).says("rendered by a plugin");
    for (name, _, note) in cases {
        assert_noted(&out, name, "needs-work", note);
        assert!(written(&sandbox, name).contains("approval: always"));
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_application_set_gives_an_environment_for_each_application() {
    let sandbox = checkout();
    let folders =
        format!("{{git: {{repoURL: '{ORIGIN}', directories: [{{path: apps/*}}, {{path: apps/old, exclude: true}}]}}}}");
    let matrix =
        format!("{{matrix: {{generators: [{folders}, {{list: {{elements: [{{tier: qa}}, {{tier: prod}}]}}}}]}}}}");
    sandbox
        .write(
            "set.yaml",
            application_set("all", &matrix, "{{.path.basename}}-{{.tier}}", "{{.path.path}}"),
        )
        .write("apps/web/c.yaml", config("c", "web"))
        .write("apps/old/c.yaml", config("c", "old"));
    let report = sandbox.json("import").exits(0).report();
    assert_eq!(report["imported"].as_array().unwrap().len(), 3);
    for name in ["web-qa", "web-prod"] {
        assert_eq!(rendered(&sandbox, name)[0]["data"]["k"], "web");
        assert!(!written(&sandbox, name).contains("orphan"));
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn nothing_is_written_while_argo_cd_would_read_it() {
    let folders = format!("{{git: {{repoURL: '{ORIGIN}', directories: [{{path: '*'}}]}}}}");
    for reader in [
        application("all", "path: ., directory: {recurse: true}", ""),
        application_set("all", &folders, "{{.path.basename}}", "{{.path.path}}"),
    ] {
        let sandbox = checkout();
        let out = sandbox.write("all.yaml", reader).run("import");
        assert_ne!(out.says("would read `trueup/`").says("exclude").code, 0);
        assert!(!sandbox.path("repo/trueup").exists());
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_live_import_reads_clusters_generated_applications_and_overrides() {
    let list = |items: Value| json!({"items": items}).to_string();
    let encode = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    let data = json!({"name": encode("edge"), "server": encode("https://127.0.0.1:1"), "config": encode("its-own-credential")});
    let secrets = list(json!([{"metadata": {"labels": {"tier": "prod"}}, "data": data}]));
    let running = |name: &str, owners: Value, source: Value| {
        let metadata = json!({"name": name, "namespace": "argocd", "ownerReferences": owners});
        let spec = json!({"source": source, "destination": {"name": "in-cluster", "namespace": "shop"}});
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec})
    };
    let helm = json!({"parameters": [{"name": "tag", "value": "by-hand"}]});
    let applications = list(json!([
        running(
            "made",
            json!([{"kind": "ApplicationSet", "name": "custom"}]),
            json!({"repoURL": ORIGIN, "path": "plain"})
        ),
        running(
            "web",
            json!([]),
            json!({"repoURL": ORIGIN, "path": "chart", "helm": helm})
        ),
    ]));
    // A mock stands for the cluster, because Argo CD's objects in the shared one would reach other tests' imports.
    let server = serve(None, move |asked| {
        let body = if asked.path.contains("/secrets") {
            secrets.clone()
        } else if asked.path.contains("/applications") && !asked.path.contains("/applicationsets") {
            applications.clone()
        } else {
            list(json!([]))
        };
        Answer::new(200, body)
    });
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{}", server.port())}}],
        "users": [{"name": "c", "user": {}}],
    });

    let sandbox = checkout();
    std::fs::write(sandbox.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    sandbox.configure("connections: {default: {kubernetes: {kubeconfig: kubeconfig}}}");
    let clusters = "{clusters: {selector: {matchLabels: {tier: prod}}}}";
    let fleet = application_set("fleet", clusters, "app-{{.name}}", "plain")
        .replace("name: in-cluster", "server: '{{.server}}'");
    sandbox.write("fleet.yaml", fleet).write(
        "custom.yaml",
        application_set("custom", "{plugin: {configMapRef: {name: x}}}", "{{.name}}", "plain"),
    );
    sandbox.run("import").exits(3).says("--live");

    let out = sandbox
        .write("web.yaml", application("web", "path: chart", ""))
        .json("import --live")
        .exits(3);
    assert!(written(&sandbox, "app-edge").contains("target: edge"));
    assert_noted(&out, "made", "exact", "");
    assert_noted(&out, "web", "needs-work", "other Helm parameters");
    sandbox.assert_never_shown("its-own-credential");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_charts_range_is_followed_once_its_version_is_written() {
    let sandbox = checkout();
    let index = "entries: {shop: [{version: 1.0.0}, {version: 1.4.0}, {version: 2.0.0}]}";
    let address = serve(None, move |_| Answer::new(200, index));
    let web = application("web", "chart: shop, targetRevision: 1.x", AUTOMATED);
    sandbox.write("web.yaml", web.replace(ORIGIN, &format!("http://{address}")));
    assert_noted(
        &sandbox.json("import").exits(3),
        "web",
        "needs-work",
        "follows the range",
    );
    sandbox.edit("trueup/web.yaml", "version: 1.x", "version: 1.0.0");
    sandbox.run("update").exits(0).says("1.0.0 -> 1.4.0");
}
