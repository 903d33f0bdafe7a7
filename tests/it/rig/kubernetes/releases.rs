//! Tests what a chart sees of its release and its cluster, and the charts that Helm accepts.

use super::*;

/// Writes a chart in the folder `a`, and the Environment that applies it.
pub(super) fn chart<'a>(sandbox: &'a Sandbox, namespace: &str, template: &str, values: &str) -> &'a Sandbox {
    sandbox
        .write("a/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
        .write("a/values.yaml", values)
        .write("a/templates/all.yaml", template)
        .write("a.yaml", env("a", namespace, "wait: false"))
}

/// Runs the real Helm in the sandbox's repository.
pub(super) fn helm(sandbox: &Sandbox, arguments: &str) -> String {
    let mut command = Command::new("helm");
    command
        .env("KUBECONFIG", kubeconfig())
        .env("HOME", sandbox.path("helm-home"));
    output_of(command.args(arguments.split(' ')).current_dir(sandbox.path("repo")))
}

fn data(namespace: &str, name: &str) -> Value {
    live(namespace, &format!("configmap/{name}"))["data"]["k"].clone()
}

const RELEASE: &str = "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Values.tag }}";

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn the_revision_rises_with_each_applied_change_and_not_for_a_repair_or_a_preview() {
    let (sandbox, ns) = cluster();
    let hook = annotated(&config("checked", ""), "helm.sh/hook: pre-upgrade");
    let template = format!(
        "{}{{{{ if .Release.IsUpgrade }}}}\n{hook}{{{{ end }}}}",
        config("c", RELEASE)
    );
    chart(&sandbox, &ns, &template, "tag: one").sync().exits(0);
    assert_eq!(
        (data(&ns, "c"), data(&ns, "checked")),
        (json!("1 true false one"), Value::Null)
    );

    sandbox.write("a/values.yaml", "tag: two");
    sandbox.run("plan").exits(0).says("2 false true two");
    sandbox.run("render --env a").exits(0).says("1 true false two");
    sandbox.sync().exits(0);
    assert_eq!(
        (data(&ns, "c"), data(&ns, "checked")),
        (json!("2 false true two"), json!(""))
    );

    kubectl(&format!("delete -n {ns} configmap c checked"));
    sandbox.json("sync").exits(0);
    assert_eq!(
        (data(&ns, "c"), data(&ns, "checked")),
        (json!("2 false true two"), Value::Null)
    );

    sandbox.write("a/values.yaml", "tag: one").sync().exits(0);
    assert_eq!(data(&ns, "c"), "3 false true one");
    // Helm takes the history from a file, so it has written no record of its own.
    assert_eq!(kubectl(&format!("get -n {ns} secrets -o name")), "");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_release_that_helm_made_goes_on_from_its_last_revision() {
    let (sandbox, ns) = cluster();
    chart(&sandbox, &ns, &config("c", RELEASE), "tag: one");
    for _ in 0..2 {
        helm(&sandbox, &format!("upgrade --install app a -n {ns} --create-namespace"));
    }
    sandbox.commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(data(&ns, "c"), "3 false true one");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_password_that_the_chart_looks_up_stays_rotated_through_repairs_and_upgrades() {
    let always =
        r#"{{ $live := lookup "v1" "Secret" .Release.Namespace "db" }}{{ if $live }}{{ $live.data.password }}"#;
    let in_upgrades =
        r#"{{ if .Release.IsUpgrade }}{{ (lookup "v1" "Secret" .Release.Namespace "db").data.password }}"#;
    for reading in [always, in_upgrades] {
        let (sandbox, ns) = cluster();
        let template = format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\ndata:\n  tag: {{{{ .Values.tag | b64enc }}}}\n  \
             password: {reading}{{{{ else }}}}{{{{ randAlphaNum 10 | b64enc }}}}{{{{ end }}}}\n"
        );
        let hook = annotated(&config("hook", ""), "helm.sh/hook: 'pre-install,pre-upgrade'");
        chart(&sandbox, &ns, &(template + &hook), "tag: one").sync().exits(0);
        let first_hook = uid(&ns, "configmap/hook");
        kubectl(&format!(
            r#"patch -n {ns} secret db -p {{"stringData":{{"password":"rotated-by-hand","tag":"edited"}}}}"#
        ));
        assert_eq!(
            sandbox.json("sync").exits(0).changes(),
            [format!("update core/Secret/{ns}/db")]
        );
        assert_eq!(secret(&ns, "db"), json!({"password": "rotated-by-hand", "tag": "one"}));
        assert_eq!(uid(&ns, "configmap/hook"), first_hook);

        kubectl(&format!("delete -n {ns} secret db"));
        sandbox.json("sync").exits(0);
        sandbox.write("a/values.yaml", "tag: two").sync().exits(0);
        assert_eq!(secret(&ns, "db"), json!({"password": "rotated-by-hand", "tag": "two"}));
        sandbox.assert_never_shown("rotated-by-hand");
        // Only the Secret has the password, so its deletion waits, although the last rendering did not generate it.
        sandbox
            .write("a/templates/all.yaml", config("other", ""))
            .sync()
            .exits(3)
            .says("Secret");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn lookup_has_the_projects_rights_and_what_it_reads_from_a_secret_is_masked() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    kubectl(&format!(
        "create -n {ns} secret generic other --from-literal token=someone-elses-token"
    ));
    let user = unique("user");
    grant(&ns, &user, "get,list,create,patch", "configmaps");
    let copy = r#"{{ dig "data" "token" "" (lookup "v1" "Secret" .Release.Namespace "other") | b64dec }}"#;
    let shouted = config(
        "shouted",
        &copy.replace("b64dec", "b64dec | upper | splitList `-` | first"),
    );
    chart(&sandbox, &ns, &(config("c", copy) + &shouted), "{}").configure(&impersonating(&user));
    sandbox.sync().exits(1).says("cannot get resource");

    grant(&ns, &user, "get", "secrets");
    sandbox.run("plan").exits(0).says("k: (sensitive)");
    sandbox.json("sync").exits(0);
    assert_eq!(data(&ns, "c"), "someone-elses-token");
    sandbox.assert_never_shown("someone-elses-token");
    sandbox.assert_never_shown("SOMEONE");

    let before = requests_in(&ns).len();
    for command in ["validate", "render --env a", "plan --offline"] {
        sandbox.run(command).exits(0);
    }
    assert_eq!(requests_in(&ns).len(), before);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_repair_follows_a_rotation_into_other_objects_and_goes_on_if_the_chart_cannot_read_it() {
    let (sandbox, ns) = cluster();
    let template = r#"{{- $live := lookup "v1" "Secret" .Release.Namespace "db" }}{{ $password := randAlphaNum 12 }}
{{- if $live }}{{ $password = b64dec $live.data.password }}{{ end }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ $password }} } }
---
{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {url: "pg://{{ $password }}@db"} }
---
{{- if not (lookup "v1" "Secret" .Release.Namespace "once") }}
{apiVersion: v1, kind: Secret, metadata: {name: once}, stringData: {password: {{ randAlphaNum 12 }} } }
{{- end }}
"#;
    chart(&sandbox, &ns, &(template.to_owned() + &config("other", "")), "{}")
        .sync()
        .exits(0);
    for name in ["db", "once"] {
        kubectl(&format!(
            r#"patch -n {ns} secret {name} -p {{"stringData":{{"password":"rotated"}}}}"#
        ));
    }
    sandbox.json("sync").exits(0);
    assert_eq!(
        (secret(&ns, "app"), secret(&ns, "once")),
        (json!({"url": "pg://rotated@db"}), json!({"password": "rotated"}))
    );
    sandbox.assert_settled();

    kubectl(&format!(
        r#"patch -n {ns} secret db -p {{"data":{{"password":null,"other":"eA=="}}}}"#
    ));
    kubectl(&format!("delete -n {ns} configmap other"));
    sandbox
        .json("drift --repair")
        .exits(1)
        .says("db was changed in the cluster");
    assert_eq!(data(&ns, "other"), "");
}

fn impersonating(user: &str) -> String {
    format!("connections: {{default: {{kubernetes: {{impersonate: {{default: {{user: {user}}}}}}}}}}}")
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn capabilities_are_the_clusters_with_the_charts_own_crds_and_the_specs_additions() {
    let (sandbox, ns) = cluster();
    let asked = [
        "policy/v1beta1",
        "v1/Service",
        &format!("{ns}.example.com/v1/Widget"),
        "added.example.com/v1",
    ];
    let answers = asked
        .map(|api| format!("{{{{ .Capabilities.APIVersions.Has \"{api}\" }}}}"))
        .join(" ");
    chart(
        &sandbox,
        &ns,
        &config("c", &format!("{answers} {{{{ .Capabilities.KubeVersion.Minor }}}}")),
        "{}",
    );
    sandbox
        .write(
            "a/crds/w.yaml",
            crd(&format!("{ns}.example.com"), "Widget", "Namespaced"),
        )
        .sync()
        .exits(0);
    helm(
        &sandbox,
        &format!("install app a -n {ns}-helm --create-namespace --skip-crds"),
    );
    assert_eq!(data(&ns, "c"), data(&format!("{ns}-helm"), "c"));
    assert!(data(&ns, "c").as_str().unwrap().starts_with("false true true false "));

    let options = "helm: {kubeVersion: 1.99.0, apiVersions: [added.example.com/v1]}";
    sandbox.write("a.yaml", env("a", &ns, options)).sync().exits(0);
    assert_eq!(data(&ns, "c"), "false true true true 99");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn documents_may_come_in_any_order_and_repeat_a_key() {
    let (sandbox, ns) = cluster();
    let template = "{{- $unused := randAlpha 4 }}{{- range keys .Values.maps }}\n---\napiVersion: v1\nkind: ConfigMap\n\
                    metadata:\n  name: {{ . }}\n  labels:\n    team: first\n    team: shop\n\
                    data: {{ get $.Values.maps . | toJson }}\n{{- end }}\n";
    chart(
        &sandbox,
        &ns,
        template,
        "maps: {a: {x: '1'}, b: {x: '1', z: '2'}, c: {w: '3'}}",
    );
    for _ in 0..5 {
        sandbox.run("render --env a").exits(0);
    }
    sandbox.sync().exits(0);
    let b = live(&ns, "configmap/b");
    assert_eq!(
        (&b["metadata"]["labels"]["team"], &b["data"]),
        (&json!("shop"), &json!({"x": "1", "z": "2"}))
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_crd_may_come_from_two_subcharts_and_two_releases_and_is_never_deleted() {
    let (sandbox, ns) = cluster();
    let group = format!("{ns}.example.com");
    let exists = |plural: &str| !uid(&ns, &format!("crd/{plural}.{group}")).is_null();
    chart(
        &sandbox,
        &ns,
        &(config("c", "") + &crd(&group, "Templated", "Namespaced")),
        "unused: {enabled: false}",
    );
    for (name, kind) in [("one", "Widget"), ("two", "Widget"), ("unused", "Unused")] {
        sandbox.write(
            &format!("a/charts/{name}/Chart.yaml"),
            format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
        );
        sandbox.write(&format!("a/charts/{name}/crds/w.yaml"), crd(&group, kind, "Namespaced"));
    }
    let dependency = "1.0.0, dependencies: [{name: unused, version: 1.0.0, condition: unused.enabled}]";
    sandbox.edit("a/Chart.yaml", "1.0.0", dependency).sync().exits(0);
    assert!(exists("widgets") && exists("templateds") && !exists("unuseds"));

    sandbox.write("a/templates/all.yaml", config("c", "")).commit();
    sandbox.json("sync --yes").exits(0);
    assert!(!exists("templateds"));

    let second = env("b", &format!("{ns}-b"), "").replace("directoryPath: b", "directoryPath: a");
    sandbox.write("b.yaml", second).sync().exits(0);
    sandbox.assert_settled();
    for file in ["a.yaml", "b.yaml"] {
        sandbox.remove(file).commit();
        assert_eq!(sandbox.json("sync --yes").exits(0).changes().len(), 1);
        assert!(exists("widgets"));
    }
}
