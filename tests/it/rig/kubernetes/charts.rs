//! Tests Helm charts: values, generated values, hooks and repositories.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::mock_server::{Answer, serve};

const SECRET: &str = r#"{{- $password := randAlphaNum 20 }}{{ $ca := genCAWithKey "ca" 1 (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  password: {{ $password }}
  odd: {{ randAscii 24 | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.host }}/app
  ca: {{ $ca.Cert | quote }}
  {{- if .Values.again }}
  again: pw={{ $password }}
  {{- end }}
"#;

pub fn write_chart<'a>(sandbox: &'a Sandbox, dir: &str) -> &'a Sandbox {
    let checksum = "metadata: {annotations: {checksum: '{{ include (print $.Template.BasePath \"/s.yaml\") . | sha256sum }}'}, labels";
    let web = format!(
        "---\n{}",
        deployment("'{{ .Values.image }}'").replace("metadata: {labels", checksum)
    );
    sandbox
        .write(
            &format!("{dir}/Chart.yaml"),
            "{apiVersion: v2, name: shop, version: 1.0.0}",
        )
        .write(&format!("{dir}/values.yaml"), "host: one\nimage: one");
    sandbox
        .write(&format!("{dir}/templates/s.yaml"), SECRET)
        .write(&format!("{dir}/templates/web.yaml"), web)
}

fn plain_chart<'a>(sandbox: &'a Sandbox, dir: &str, name: &str, data: &str) -> &'a Sandbox {
    let template =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  k: {{{{ {data} | quote }}}}\n");
    sandbox
        .write(
            &format!("{dir}/Chart.yaml"),
            format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
        )
        .write(&format!("{dir}/templates/c.yaml"), template)
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_that_init_found_syncs_and_sees_its_cluster() {
    let (sandbox, ns) = cluster();
    let facts = r#"list .Values.k .Release.Name .Release.Namespace (.Capabilities.APIVersions.Has "apps/v1/Deployment") | join " ""#;
    plain_chart(&sandbox, "a", "c", facts)
        .write("a/values.yaml", "k: $(environment.name)$")
        .run("init")
        .exits(0);
    sandbox.run("render --env a").exits(0).says("default false");
    sandbox.write("trueup/a.yaml", env("a", &ns, "")).sync().exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], format!("a app {ns} true"));
    sandbox.assert_settled();
    // The release keeps its name, since the objects' names may contain it.
    assert!(
        sandbox
            .edit("trueup/a.yaml", "name: app,", "name: site, previousNames: [app],")
            .write("a/README", "")
            .sync()
            .exits(0)
            .changes()
            .is_empty()
    );
    let out = sandbox
        .edit("a/templates/c.yaml", "\ndata:", "\ndaat:")
        .json("validate")
        .exits(1);
    assert_eq!(out.report()["diagnostics"][0]["file"], "a/templates/c.yaml");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn values_come_from_files_the_spec_and_overrides_in_that_order() {
    let (sandbox, ns) = cluster();
    plain_chart(&sandbox, "a", "c", "omit .Values \"lib\" | toJson")
        .write("a/values.yaml", "{a: chart, b: chart, c: chart, d: chart, gone: chart}");
    plain_chart(&sandbox, "lib", "lib", "1").edit(
        "a/Chart.yaml",
        "1.0.0",
        "1.0.0, dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]",
    );
    sandbox
        .write(
            "values/a.yaml",
            "b: {{{ .global.Rafay.ClusterName }}}\nc: file\nd: file",
        )
        .write("values/other.yaml", "b: other");
    let helm = "helm: {valuesFiles: ['../values/$(environment.name)$.yaml'], values: {c: '$(var.n)$', d: spec, gone: null, condition: 'a $(POD) #{x}#', none: []}}";
    sandbox.write(
        "a.yaml",
        env("a", &ns, helm).replace(
            "spec: {",
            "spec: {variables: [{name: n, valueType: json, value: '[1]'}], ",
        ),
    );
    sandbox
        .write(
            "o.yaml",
            spec(
                "Override",
                "o",
                "resource: {selector: app}, values: {d: {{{ .global.Rafay.WorkloadName }}}}",
            ),
        )
        .sync()
        .exits(0);
    let values: Value = live(&ns, "configmap/c")["data"]["k"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        values,
        json!({"a": "chart", "b": "default", "c": [1], "d": "app", "condition": "a $(POD) #{x}#", "none": []})
    );
    assert!(!uid(&ns, "configmap/lib").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn generated_values_stay_while_the_text_around_them_changes() {
    let (sandbox, ns) = cluster();
    // The approved plan must be the one that is applied, generated values and all.
    write_chart(&sandbox, "a")
        .write(
            "a.yaml",
            env("a", &ns, "wait: false").replace("spec: {", "spec: {approval: always, "),
        )
        .sync()
        .exits(3);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    let (first, checksum) = (secret(&ns, "app"), || {
        live(&ns, "deployment/web")["spec"]["template"]["metadata"].clone()
    });
    let (password, first_checksum) = (first["password"].as_str().unwrap(), checksum());
    sandbox.edit("a/values.yaml", "image: one", "image: two").commit();
    assert_eq!(
        sandbox.json("plan --offline --base HEAD~1").exits(0).changes(),
        [format!("update apps/Deployment/{ns}/web")]
    );
    assert_eq!(
        sandbox.json("sync --yes").exits(0).changes(),
        [format!("update apps/Deployment/{ns}/web")]
    );
    assert_eq!(checksum(), first_checksum);
    sandbox
        .edit("a/values.yaml", "host: one", "host: two\nagain: true")
        .commit();
    sandbox.json("sync --yes").exits(0);
    let mut expected = first.clone();
    (expected["url"], expected["again"]) = (
        json!(format!("postgres://app:{password}@two/app")),
        json!(format!("pw={password}")),
    );
    assert!(
        secret(&ns, "app") == expected && checksum() != first_checksum,
        "{}",
        secret(&ns, "app")
    );
    kubectl(&format!("delete -n {ns} secret/app"));
    sandbox.json("sync").exits(0);
    assert_eq!(secret(&ns, "app"), expected);
    sandbox.assert_never_shown(password);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn crds_come_first_and_hooks_run_in_order_until_they_succeed() {
    let (sandbox, ns) = cluster();
    let hook = |name: &str, events: &str, weight: i8| {
        annotated(
            &config(name, ""),
            &format!("helm.sh/hook: '{events}', helm.sh/hook-weight: '{weight}'"),
        )
    };
    let hooks = [
        hook("a-second", "pre-install", 5),
        hook("b-first", "pre-install,pre-upgrade", -5),
        hook("test", "test", 0),
        hook("leaving", "pre-delete", 0),
        hook("left", "post-delete", 0),
        job(
            "after",
            "i",
            "helm.sh/hook: 'post-install,post-upgrade', helm.sh/hook-delete-policy: hook-succeeded",
        )
        .replace("spec: {template", "spec: {ttlSecondsAfterFinished: 0, template"),
    ];
    plain_chart(&sandbox, "a", "main", ".Values.k")
        .write("a/values.yaml", "k: 1")
        .write("a/templates/hooks.yaml", hooks.concat());
    sandbox
        .write(
            "a/crds/w.yaml",
            crd(&format!("{ns}.example.com"), "Widget", "Namespaced"),
        )
        .write("a.yaml", env("a", &ns, ""));
    sandbox.run("plan").exits(0).says("a pre-install hook");
    assert_eq!(written_in(&ns), [""; 0]);
    let (mut seen, mut last_job) = (0, Value::Null);
    let mut sync_with_job = |succeeds: bool| {
        sandbox.commit();
        let syncing = sandbox.start("sync");
        eventually("a new Job exists", || {
            ![Value::Null, last_job.clone()].contains(&uid(&ns, "job/after"))
        });
        last_job = uid(&ns, "job/after");
        end_job(&ns, "after", succeeds);
        syncing.wait().exits(i32::from(!succeeds));
        let mut written = written_in(&ns);
        written = written.split_off(std::mem::replace(&mut seen, written_in(&ns).len()));
        written.dedup();
        written.join(" ").replace(&ns, "ns")
    };
    assert_eq!(
        sync_with_job(false),
        "ns widgets.ns.example.com b-first a-second main after"
    );
    assert_eq!(sync_with_job(true), "after");
    assert!(uid(&ns, "job/after").is_null());
    sandbox.assert_settled();
    sandbox.write("a/values.yaml", "k: 2");
    assert_eq!(sync_with_job(true), "b-first main after");
    kubectl(&format!("delete -n {ns} configmap/main"));
    assert_eq!(
        sandbox.json("sync").exits(0).changes(),
        [format!("create core/ConfigMap/{ns}/main")]
    );

    // A rename with no `previousNames` hands the release over, and does not end it.
    assert!(
        sandbox
            .edit("a.yaml", "name: a,", "name: b,")
            .sync()
            .exits(0)
            .changes()
            .is_empty()
    );
    sandbox.remove("a.yaml").sync().exits(3).says("a pre-delete hook");
    sandbox.json("sync --yes").exits(0);
    assert_eq!(written_in(&ns)[seen + 1..], ["leaving", "main", "left"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_comes_from_a_repository_with_a_password_or_from_a_registry() {
    let (sandbox, ns) = cluster();
    let helm = |arguments: &str| {
        output_of(
            Command::new("helm")
                .args(arguments.split(' '))
                .env("HOME", sandbox.path(""))
                .current_dir(sandbox.path("")),
        )
    };
    plain_chart(&sandbox, "../chart", "remote", ".Values.k");
    helm("package chart -d site");
    helm("repo index site");
    let (site, login) = (
        sandbox.path("site"),
        format!("Basic {}", STANDARD.encode("me:chart-password")),
    );
    let address = serve(None, move |asked| {
        match asked.headers.get("authorization") == Some(&login) {
            true => {
                std::fs::read(site.join(&asked.path[1..])).map_or(Answer::new(404, ""), |file| Answer::new(200, file))
            }
            false => Answer::new(401, ""),
        }
    });
    let remote = |repository: &str, value: &str| {
        env(
            "a",
            &ns,
            &format!("helm: {{repository: '{repository}', chart: remote, version: 1.0.0, values: {{k: {value}}}}}"),
        )
        .replace(", repositoryOptions: {directoryPath: a}", "")
    };
    sandbox
        .write(
            "r.yaml",
            spec(
                "Repository",
                "charts",
                &format!("type: Helm, endpoint: 'http://{address}'"),
            ),
        )
        .write("a.yaml", remote("charts", "http"));
    sandbox.run("validate").exits(0).says("not fetched offline");
    sandbox.sync().exits(1).says("401");
    let access = format!("'http://{address}': {{username: me, token: {{env: PASSWORD}}}}");
    sandbox
        .set_env("PASSWORD", "chart-password")
        .configure(&format!("repositories: {{{access}}}"))
        .json("sync")
        .exits(0);
    assert_eq!(live(&ns, "configmap/remote")["data"]["k"], "http");
    sandbox
        .edit("a.yaml", "1.0.0", "2.0.0")
        .sync()
        .exits(1)
        .says("cannot fetch");

    // A local chart's dependency is fetched at the version in the chart's lock file.
    let needs = |version: &str| {
        format!("dependencies: [{{name: remote, version: '{version}', repository: 'http://{address}'}}]")
    };
    plain_chart(&sandbox, "a", "local", "1")
        .edit("a/Chart.yaml", "1.0.0", &format!("1.0.0, {}", needs("1.x")))
        .write("a/values.yaml", "remote: {k: inner}");
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .sync()
        .exits(1)
        .says("no exact version");
    sandbox.write("a/Chart.lock", needs("1.0.0")).sync().exits(0);
    assert_eq!(live(&ns, "configmap/remote")["data"]["k"], "inner");

    let registry = sandbox.start_program(Command::new("crane").args(["registry", "serve", "--address", "127.0.0.1:0"]));
    eventually("the registry is up", || {
        registry.log().contains("port ") && registry.log().ends_with('\n')
    });
    let url = format!(
        "oci://127.0.0.1:{}/charts",
        registry.log().split("port ").nth(1).unwrap().trim()
    );
    helm(&format!("push site/remote-1.0.0.tgz {url} --plain-http"));
    sandbox
        .configure(&format!("repositories: {{'{url}': {{plainHttp: true}}}}"))
        .write("a.yaml", remote(&url, "oci"))
        .sync()
        .exits(0);
    assert_eq!(live(&ns, "configmap/remote")["data"]["k"], "oci");
    drop(registry);
    kubectl(&format!("delete -n {ns} configmap/remote"));
    sandbox.json("drift --repair").exits(0);
    sandbox.assert_never_shown("chart-password");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_generated_value_outlives_its_neighbours_and_a_hash_follows_its_password() {
    let (sandbox, ns) = cluster();
    let template = |text: &str| {
        format!(
            "{{{{- $p := randAlphaNum 16 }}}}\napiVersion: v1\nkind: Secret\nmetadata:\n  name: app\nstringData:\n  text: {text}\n  \
             given: {{{{ bcrypt .Values.host }}}}\n  own: {{{{ bcrypt $p }}}}\n"
        )
    };
    write_chart(&sandbox, "a").write("a.yaml", env("a", &ns, "wait: false"));
    sandbox
        .write("a/templates/s.yaml", template("pw={{ $p }};debug=true"))
        .sync()
        .exits(0);
    let first = secret(&ns, "app");
    let password = &first["text"].as_str().unwrap()[3..19];
    sandbox
        .write("a/templates/s.yaml", template("pw={{ $p }}"))
        .edit("a/values.yaml", "host: one", "host: two");
    sandbox.sync().exits(0);
    let second = secret(&ns, "app");
    assert_eq!(
        (&second["text"], &second["own"]),
        (&json!(format!("pw={password}")), &first["own"])
    );
    assert!(bcrypt::verify("two", second["given"].as_str().unwrap()).unwrap());
    sandbox
        .write(
            "a/templates/s.yaml",
            template("token={{ randAlphaNum 16 }};pw={{ $p }}"),
        )
        .sync()
        .exits(0);
    assert!(
        secret(&ns, "app")["text"]
            .as_str()
            .unwrap()
            .ends_with(&format!(";pw={password}"))
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_override_restarts_no_pod_and_a_generated_id_is_masked_whole() {
    let (sandbox, ns) = cluster();
    let patch = "resource: {selector: app}, type: Yaml, values: {kind: Secret, data: {more: eA==}}";
    plain_chart(&sandbox, "a", "c", "uuidv4");
    write_chart(&sandbox, "a")
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("o.yaml", spec("Override", "o", patch));
    sandbox.sync().exits(0);
    assert!(
        sandbox
            .edit("a/values.yaml", "image: one", "image: one # same")
            .sync()
            .exits(0)
            .changes()
            .is_empty()
    );
    sandbox.assert_never_shown(&live(&ns, "configmap/c")["data"]["k"].as_str().unwrap()[9..23]);
    sandbox
        .edit("o.yaml", "data: {more: eA==}", "metadata: a")
        .sync()
        .exits(1);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn install_hooks_run_in_an_old_namespace_and_take_nothing_unasked() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    let marks = json!({"helm.sh/hook": "pre-install"});
    create(
        &ns,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "h", "annotations": marks}, "data": {"k": "theirs"}}),
    );
    let namespace = format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {ns}}}}}\n");
    let hooks =
        annotated(&config("h", "ours"), "helm.sh/hook: pre-install") + &job("first", "i", "helm.sh/hook: pre-install");
    sandbox
        .write("a/all.yaml", namespace + &hooks + &config("main", "1"))
        .write("a.yaml", env("a", &ns, ""));
    sandbox
        .sync()
        .exits(3)
        .says(&format!("did not make: core/ConfigMap/{ns}/h"));
    let mut last = Value::Null;
    for succeeds in [false, true] {
        let syncing = sandbox.start("sync --yes");
        eventually("a new Job exists", || {
            ![Value::Null, last.clone()].contains(&uid(&ns, "job/first"))
        });
        last = uid(&ns, "job/first");
        end_job(&ns, "first", succeeds);
        syncing.wait().exits(i32::from(!succeeds));
    }
    sandbox
        .edit(
            "a/all.yaml",
            "name: main",
            "name: main, annotations: {helm.sh/hook: pre-upgrade}",
        )
        .sync()
        .exits(0);
    assert!(!uid(&ns, "configmap/main").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_release_under_another_name_loses_no_password_unasked() {
    let (sandbox, ns) = cluster();
    write_chart(&sandbox, "a")
        .write("a.yaml", env("a", &ns, "wait: false"))
        .sync()
        .exits(0);
    sandbox
        .edit("a.yaml", "name: app,", "name: site,")
        .sync()
        .exits(3)
        .says(&format!("replaces core/Secret/{ns}/app"));
    let marks = json!({"meta.helm.sh/release-name": "shop"});
    create(
        &ns,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "annotations": marks}, "data": {"k": "1"}}),
    );
    plain_chart(&sandbox, "b", "c", "1")
        .write("b.yaml", env("b", &ns, ""))
        .sync()
        .exits(3)
        .says("`helm.releaseName`");
    assert_eq!(
        sandbox
            .edit("b.yaml", "{namespace", "{helm: {releaseName: shop}, namespace")
            .sync()
            .env("b")["state"],
        "success"
    );
}
