//! Helm charts: values, generated values, hooks and repositories.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::stand_in::{Answer, serve};

const SECRET: &str = r#"{{- $password := randAlphaNum 20 }}{{ $ca := genCA "ca" 1 }}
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
    let web = format!("---\n{}", deployment("'{{ .Values.image }}'").replace("metadata: {labels", checksum));
    sandbox
        .write(&format!("{dir}/Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")
        .write(&format!("{dir}/values.yaml"), "host: one\nimage: one");
    sandbox
        .write(
            &format!("{dir}/templates/s.yaml"),
            SECRET
                .replace(r#"{{ $ca := genCA "ca" 1 }}"#, r#"{{ $ca := genCAWithKey "ca" 1 (genPrivateKey "ecdsa") }}"#),
        )
        .write(&format!("{dir}/templates/web.yaml"), web)
}

fn plain_chart<'a>(sandbox: &'a Sandbox, dir: &str, name: &str, data: &str) -> &'a Sandbox {
    let template =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  k: {{{{ {data} | quote }}}}\n");
    sandbox
        .write(&format!("{dir}/Chart.yaml"), format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"))
        .write(&format!("{dir}/templates/c.yaml"), template)
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_that_init_found_syncs_and_sees_its_cluster() {
    let (sandbox, ns) = cluster();
    let facts = r#"list .Values.k .Release.Name .Release.Namespace (.Capabilities.APIVersions.Has "apps/v1/Deployment") | join " ""#;
    plain_chart(&sandbox, "a", "c", facts).write("a/values.yaml", "k: $(environment.name)$").run("init").exits(0);
    sandbox.run("render --env a").exits(0).says("default false");
    sandbox.write("trueup/a.yaml", env("a", &ns, "")).sync().exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], format!("a app {ns} true"));
    sandbox.assert_settled();
    // The release keeps its name, since the objects' names may hold it.
    assert!(
        sandbox
            .edit("trueup/a.yaml", "name: app,", "name: site, previousNames: [app],")
            .write("a/README", "")
            .sync()
            .exits(0)
            .changes()
            .is_empty()
    );
    let out = sandbox.edit("a/templates/c.yaml", "data:", "daat:").json("validate").exits(1);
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
        .write("values/a.yaml", "b: {{{ .global.Rafay.ClusterName }}}\nc: file\nd: file")
        .write("values/other.yaml", "b: other");
    let helm = "helm: {valuesFiles: ['../values/$(environment.name)$.yaml'], values: {c: '$(var.n)$', d: spec, gone: null, condition: 'a $(POD) #{x}#', none: []}}";
    sandbox.write(
        "a.yaml",
        env("a", &ns, helm).replace("spec: {", "spec: {variables: [{name: n, valueType: json, value: '[1]'}], "),
    );
    sandbox
        .write(
            "o.yaml",
            spec("Override", "o", "resource: {selector: app}, values: {d: {{{ .global.Rafay.WorkloadName }}}}"),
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
        .write("a.yaml", env("a", &ns, "wait: false").replace("spec: {", "spec: {approval: always, "))
        .sync()
        .exits(3);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    let (first, checksum) =
        (secret(&ns, "app"), || live(&ns, "deployment/web")["spec"]["template"]["metadata"].clone());
    let (password, first_checksum) = (first["password"].as_str().unwrap(), checksum());
    sandbox.edit("a/values.yaml", "image: one", "image: two").commit();
    assert_eq!(
        sandbox.json("plan --offline --base HEAD~1").exits(0).changes(),
        [format!("update apps/Deployment/{ns}/web")]
    );
    assert_eq!(sandbox.json("sync --yes").exits(0).changes(), [format!("update apps/Deployment/{ns}/web")]);
    assert_eq!(checksum(), first_checksum);
    sandbox.edit("a/values.yaml", "host: one", "host: two\nagain: true").commit();
    sandbox.json("sync --yes").exits(0);
    let mut expected = first.clone();
    (expected["url"], expected["again"]) =
        (json!(format!("postgres://app:{password}@two/app")), json!(format!("pw={password}")));
    assert!(secret(&ns, "app") == expected && checksum() != first_checksum, "{}", secret(&ns, "app"));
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
        annotated(&config(name, ""), &format!("helm.sh/hook: '{events}', helm.sh/hook-weight: '{weight}'"))
    };
    let hooks = [
        hook("a-second", "pre-install", 5),
        hook("b-first", "pre-install,pre-upgrade", -5),
        hook("test", "test", 0),
        hook("leaving", "pre-delete", 0),
        hook("left", "post-delete", 0),
        job("after", "i", "helm.sh/hook: 'post-install,post-upgrade', helm.sh/hook-delete-policy: hook-succeeded")
            .replace("spec: {template", "spec: {ttlSecondsAfterFinished: 0, template"),
    ];
    plain_chart(&sandbox, "a", "main", ".Values.k")
        .write("a/values.yaml", "k: 1")
        .write("a/templates/hooks.yaml", hooks.concat());
    sandbox
        .write("a/crds/w.yaml", crd(&format!("{ns}.example.com"), "Widget", "Namespaced"))
        .write("a.yaml", env("a", &ns, ""));
    sandbox.run("plan").exits(0).says("a pre-install hook");
    assert_eq!(written_in(&ns), [""; 0]);
    let (mut seen, mut last_job) = (0, Value::Null);
    let mut sync_with_job = |succeeds: bool| {
        sandbox.commit();
        let syncing = sandbox.start("sync");
        eventually("a new Job exists", || ![Value::Null, last_job.clone()].contains(&uid(&ns, "job/after")));
        last_job = uid(&ns, "job/after");
        end_job(&ns, "after", succeeds);
        syncing.wait().exits(i32::from(!succeeds));
        let mut written = written_in(&ns);
        written = written.split_off(std::mem::replace(&mut seen, written_in(&ns).len()));
        written.dedup();
        written.join(" ").replace(&ns, "ns")
    };
    assert_eq!(sync_with_job(false), "ns widgets.ns.example.com b-first a-second main after");
    assert_eq!(sync_with_job(true), "after");
    assert!(uid(&ns, "job/after").is_null());
    sandbox.assert_settled();
    sandbox.write("a/values.yaml", "k: 2");
    assert_eq!(sync_with_job(true), "b-first main after");
    kubectl(&format!("delete -n {ns} configmap/main"));
    assert_eq!(sandbox.json("sync").exits(0).changes(), [format!("create core/ConfigMap/{ns}/main")]);

    // A rename with no `previousNames` hands the release over, and does not end it.
    assert!(sandbox.edit("a.yaml", "name: a,", "name: b,").sync().exits(0).changes().is_empty());
    sandbox.remove("a.yaml").sync().exits(3).says("a pre-delete hook");
    sandbox.json("sync --yes").exits(0);
    assert_eq!(written_in(&ns)[seen + 1..], ["leaving", "main", "left", &format!("widgets.{ns}.example.com")]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_comes_from_a_repository_with_a_password_or_from_a_registry() {
    let (sandbox, ns) = cluster();
    let helm = |arguments: &str| {
        output_of(
            Command::new("helm").args(arguments.split(' ')).env("HOME", sandbox.path("")).current_dir(sandbox.path("")),
        )
    };
    plain_chart(&sandbox, "../chart", "remote", ".Values.k");
    helm("package chart -d site");
    helm("repo index site");
    let (site, login) = (sandbox.path("site"), format!("Basic {}", STANDARD.encode("me:chart-password")));
    let address = serve(None, move |asked| match asked.headers.get("authorization") == Some(&login) {
        true => std::fs::read(site.join(&asked.path[1..])).map_or(Answer::new(404, ""), |file| Answer::new(200, file)),
        false => Answer::new(401, ""),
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
        .write("r.yaml", spec("Repository", "charts", &format!("type: Helm, endpoint: 'http://{address}'")))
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
    sandbox.edit("a.yaml", "1.0.0", "2.0.0").sync().exits(1).says("cannot fetch");

    // A local chart's dependency, at the version of its lock file.
    let needs = |version: &str| {
        format!("dependencies: [{{name: remote, version: '{version}', repository: 'http://{address}'}}]")
    };
    plain_chart(&sandbox, "a", "local", "1")
        .edit("a/Chart.yaml", "1.0.0", &format!("1.0.0, {}", needs("1.x")))
        .write("a/values.yaml", "remote: {k: inner}");
    sandbox.write("a.yaml", env("a", &ns, "")).sync().exits(1).says("no exact version");
    sandbox.write("a/Chart.lock", needs("1.0.0")).sync().exits(0);
    assert_eq!(live(&ns, "configmap/remote")["data"]["k"], "inner");

    let registry = sandbox.start_program(Command::new("crane").args(["registry", "serve", "--address", "127.0.0.1:0"]));
    eventually("the registry is up", || registry.log().contains("port ") && registry.log().ends_with('\n'));
    let url = format!("oci://127.0.0.1:{}/charts", registry.log().split("port ").nth(1).unwrap().trim());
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
