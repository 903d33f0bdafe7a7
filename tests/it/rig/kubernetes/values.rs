//! Tests `substitute`, and the Helm settings that say where values come from.

use super::sops::{encrypt, new_key};
use super::*;

fn create_data(namespace: &str, kind: &str, name: &str, data: Value) {
    let key = if kind == "Secret" { "stringData" } else { "data" };
    create(
        namespace,
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, key: data}),
    );
}

/// Writes a chart whose ConfigMap `c` has the result of a template expression under the key `k`.
pub fn write_chart_of(sandbox: &Sandbox, dir: &str, expression: &str) {
    let template =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  k: {{{{ {expression} | quote }}}}\n");
    sandbox
        .write(
            &format!("{dir}/Chart.yaml"),
            "{apiVersion: v2, name: shop, version: 1.0.0}",
        )
        .write(&format!("{dir}/templates/c.yaml"), template);
}

/// Serves a chart repository that has the chart in `dir`, and returns its URL.
pub fn publish_chart(sandbox: &Sandbox, dir: &str) -> String {
    let site = sandbox.path("site");
    let mut package = Command::new("helm");
    output_of(
        package
            .arg("package")
            .arg(sandbox.path("repo").join(dir))
            .arg("-d")
            .arg(&site),
    );
    output_of(Command::new("helm").args(["repo", "index"]).arg(&site));
    let server = serve(None, move |asked| match std::fs::read(site.join(&asked.path[1..])) {
        Ok(content) => Answer::new(200, content),
        Err(_) => Answer::new(404, ""),
    });
    format!("http://127.0.0.1:{}", server.port())
}

fn value_in(namespace: &str, name: &str) -> String {
    let object = live(namespace, &format!("configmap/{name}"));
    object["data"]["k"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn variables_come_from_the_spec_and_the_cluster_and_a_secret_stays_masked() {
    let (sandbox, ns) = cluster();
    let options = "substitute: {variables: {tier: spec}, \
                   from: [vars, {kind: Secret, name: private}, {name: absent, optional: true}]}";
    let opted_out = annotated(
        &config("raw", "${tier}"),
        "kustomize.toolkit.fluxcd.io/substitute: disabled",
    );
    sandbox
        .write("a.yaml", env("a", &ns, options))
        .write(
            "a/c.yaml",
            config("c", "${tier} ${zone} ${size:=small} $${kept} $plain"),
        )
        .write("a/login.yaml", config("login", "${password} ${password^^}"))
        .write("a/raw.yaml", opted_out);
    sandbox.run("validate").exits(0);
    kubectl(&format!("create namespace {ns}"));
    create_data(&ns, "ConfigMap", "vars", json!({"tier": "cluster", "zone": "eu"}));
    sandbox
        .sync()
        .exits(1)
        .says("the Secret `private` is not in the cluster");
    assert_eq!(written_in(&ns), [""; 0]);

    create_data(&ns, "Secret", "private", json!({"password": "cluster-made-secret"}));
    sandbox.run("plan").says("spec eu small");
    sandbox.json("sync").exits(0);
    assert_eq!(value_in(&ns, "c"), "spec eu small ${kept} $plain");
    assert_eq!(value_in(&ns, "login"), "cluster-made-secret CLUSTER-MADE-SECRET");
    assert_eq!(value_in(&ns, "raw"), "${tier}");
    sandbox.assert_settled();

    // A new value needs no commit, and the diff shows neither the old secret nor the new one.
    kubectl(&format!("delete -n {ns} secret/private"));
    create_data(&ns, "Secret", "private", json!({"password": "rotated-in-place"}));
    sandbox.run("plan").says("ConfigMap");
    sandbox.json("sync").exits(0);
    assert_eq!(value_in(&ns, "login"), "rotated-in-place ROTATED-IN-PLACE");

    sandbox
        .write("a/c.yaml", config("c", "x${typo}"))
        .sync()
        .exits(1)
        .says("typo");
    sandbox
        .edit("a.yaml", "substitute: {", "substitute: {allowUnset: true, ")
        .sync()
        .exits(0);
    assert_eq!(value_in(&ns, "c"), "x");
    for secret in ["cluster-made-secret", "rotated-in-place"] {
        sandbox.assert_never_shown(secret);
        sandbox.assert_never_shown(&secret.to_uppercase());
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn the_daemon_follows_a_value_in_the_cluster_at_its_drift_check() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    create_data(&ns, "ConfigMap", "vars", json!({"zone": "eu"}));
    let environment = env("a", &ns, "substitute: {from: [vars]}");
    sandbox
        .write(
            "a.yaml",
            environment.replace("resources:", "drift: {schedule: '@every 1s'}, resources:"),
        )
        .write("a/c.yaml", config("c", "${zone}"));
    sandbox.sync().exits(0);
    let _daemon = sandbox.serve();
    sandbox.run("status --wait").exits(0);
    kubectl(&format!(
        "patch -n {ns} configmap/vars -p {}",
        json!({"data": {"zone": "us"}})
    ));
    eventually("the new value is applied", || value_in(&ns, "c") == "us");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_is_made_of_a_variable_in_an_encrypted_file_is_masked() {
    let (sandbox, ns) = cluster();
    let recipient = new_key(&sandbox, "key");
    let options = "substitute: {from: [{name: vars, file: ../shared/vars.yaml}]}";
    sandbox
        .configure("sops: {ageKeys: [{file: key}]}")
        .write("a.yaml", env("a", &ns, options))
        .write("a/c.yaml", config("c", "${k^^}"));
    let vars = config("vars", "kept-in-a-config-map");
    encrypt(
        &sandbox,
        &recipient,
        "shared/vars.yaml",
        &vars,
        &["--encrypted-regex", "^data$"],
    );
    sandbox.run("validate").exits(0);
    sandbox.run("plan").says("ConfigMap");
    sandbox.sync().exits(0);
    assert_eq!(value_in(&ns, "c"), "KEPT-IN-A-CONFIG-MAP");
    assert_eq!(live(&ns, "configmap/vars"), Value::Null);
    sandbox.assert_never_shown("KEPT-IN-A-CONFIG-MAP");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn helm_values_come_from_the_chart_files_objects_and_the_spec_in_that_order() {
    let (sandbox, ns) = cluster();
    let shown = "list .Values.a .Values.b .Values.c .Values.d (.Values.db.password | sha1sum) | join \" \"";
    write_chart_of(&sandbox, "chart", shown);
    sandbox
        .write("chart/values.yaml", "db: {password: none}")
        .write("chart/values-large.yaml", "{a: chart, b: chart, c: chart, d: chart}");
    let options = format!(
        "helm: {{repository: '{}', chart: shop, version: 1.0.0, chartValuesFiles: [values-large.yaml], \
         valuesFiles: [own.yaml, later.yaml], ignoreMissingValuesFiles: true, values: {{d: spec}}, \
         valuesFrom: [more, {{kind: Secret, name: db, key: password, targetPath: db.password}}]}}",
        publish_chart(&sandbox, "chart")
    );
    kubectl(&format!("create namespace {ns}"));
    create_data(
        &ns,
        "ConfigMap",
        "more",
        json!({"values.yaml": "{c: object, d: object}"}),
    );
    create_data(&ns, "Secret", "db", json!({"password": "operator-made-secret"}));
    sandbox
        .write("a.yaml", env("a", &ns, &options))
        .write("a/own.yaml", "{b: file, c: file, d: file}");
    sandbox.run("validate").exits(0);
    sandbox.run("plan").says("ConfigMap");
    sandbox.sync().exits(0);
    let hash = hex::encode(openssl::sha::sha1(b"operator-made-secret"));
    assert_eq!(value_in(&ns, "c"), format!("chart file object spec {hash}"));
    sandbox.assert_settled();

    sandbox.write("a/later.yaml", "b: later").sync().exits(0);
    assert_eq!(value_in(&ns, "c"), format!("chart later object spec {hash}"));
    sandbox
        .edit("a.yaml", "ignoreMissingValuesFiles: true,", "")
        .edit("a.yaml", "-large", "-huge");
    sandbox
        .sync()
        .exits(1)
        .says("there is no values file `values-huge.yaml`");
    sandbox.assert_never_shown("operator-made-secret");
    sandbox.assert_never_shown(&hash);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_charts_objects_can_be_patched_and_its_crds_skipped_or_only_created() {
    let (sandbox, ns) = cluster();
    let group = format!("{ns}.example.com");
    let live_crd = || live(&ns, &format!("crd/things.{group}"));
    let write_crd = |edition: &str| {
        let text = annotated(&crd(&group, "Thing", "Namespaced"), &format!("edition: {edition}"));
        sandbox.write("a/crds/thing.yaml", text);
    };
    let sync_with = |policy: &str| {
        let patch = "{target: {name: c}, patch: '- {op: replace, path: /data/k, value: patched}'}";
        let options = format!("helm: {{crds: {policy}}}, kustomize: {{patches: [{patch}]}}");
        sandbox.write("a.yaml", env("a", &ns, &options)).commit();
        sandbox.json("sync --yes").exits(0);
    };
    write_chart_of(&sandbox, "a", "1");
    write_crd("first");
    sync_with("skip");
    assert_eq!(value_in(&ns, "c"), "patched");
    assert_eq!(live_crd(), Value::Null);
    sync_with("create");
    write_crd("second");
    sync_with("create");
    assert_eq!(live_crd()["metadata"]["annotations"]["edition"], "first");
    sandbox.json("drift").exits(0);
    sandbox.assert_settled();
    sync_with("update");
    assert_eq!(live_crd()["metadata"]["annotations"]["edition"], "second");
    sync_with("skip");
    assert_eq!(live_crd()["metadata"]["annotations"]["edition"], "second");
    assert_eq!(live_crd()["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_secret_that_looks_like_a_variable_is_not_quoted_by_an_error_or_a_diff() {
    let (sandbox, ns) = cluster();
    let recipient = new_key(&sandbox, "key");
    sandbox
        .configure("sops: {ageKeys: [{file: key}]}")
        .write("a.yaml", env("a", &ns, "substitute: {always: true}"));
    for (value, code) in [
        ("ab${Xq7.Lm2-pT9wZr", 1),
        ("ab${Kd8Rw3Nc5Yh1}cd", 1),
        ("Gv4Js$$Bn6Ue", 0),
    ] {
        encrypt(
            &sandbox,
            &recipient,
            "a/c.yaml",
            &config("c", value),
            &["--encrypted-regex", "^data$"],
        );
        sandbox.run("plan");
        sandbox.sync().exits(code);
    }
    for part in ["Xq7.Lm2", "Kd8Rw3Nc5Yh1", "Bn6Ue"] {
        sandbox.assert_never_shown(part);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_generated_value_is_kept_when_the_rendered_objects_are_changed_afterwards() {
    let (sandbox, ns) = cluster();
    let options = "wait: false, helm: {values: {host: '${zone}.db'}}, substitute: {variables: {zone: eu}}, \
                   commonMetadata: {labels: {team: shop}}, kustomize: {images: [{name: one, newTag: '2'}]}";
    super::charts::write_chart(&sandbox, "a")
        .write("a/templates/c.yaml", config("c", "${zone}"))
        .write("a.yaml", env("a", &ns, options));
    sandbox
        .run("validate")
        .exits(0)
        .says("a chart's Secrets are not substituted");
    sandbox.sync().exits(0);
    let generated = secret(&ns, "app");
    assert_eq!(container(&live(&ns, "deployment/web"))["image"], "one:2");
    sandbox.assert_settled();

    sandbox
        .edit("a.yaml", "zone: eu", "zone: us")
        .edit("a.yaml", "'2'", "'3'")
        .sync()
        .exits(0);
    assert_eq!(secret(&ns, "app"), generated);
    assert_eq!(value_in(&ns, "c"), "us");
    assert_eq!(container(&live(&ns, "deployment/web"))["image"], "one:3");
    sandbox.assert_never_shown(generated["password"].as_str().unwrap());
}
