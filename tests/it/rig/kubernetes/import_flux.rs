//! Tests `trueup import` on Flux repositories, with the real `flux` and `helm` as the judges.

use super::*;

const ORIGIN: &str = "http://127.0.0.1:1/acme/config.git";

/// The chart's one object shows what the chart was given.
const CHART_TEMPLATE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: '{{ .Release.Name }}', namespace: '{{ .Release.Namespace }}'}
data:
  version: {{ .Chart.Version | quote }}
  values: {{ toJson .Values | quote }}
";

/// Returns a checkout of `ORIGIN` with the chart `chart`, and a cluster that has the repository as its source.
pub(super) fn checkout() -> Sandbox {
    let (sandbox, _) = cluster();
    sandbox.git(&format!("remote add origin {ORIGIN}"));
    let source = flux_object(
        "GitRepository",
        "flux-system",
        json!({"url": ORIGIN, "ref": {"branch": "main"}}),
    );
    add(&sandbox, &source);
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
        .write("chart/values.yaml", "{a: chart, b: chart, c: chart, d: chart}")
        .write("chart/templates/c.yaml", CHART_TEMPLATE);
    sandbox
}

pub(super) fn flux_object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = match kind {
        "Kustomization" => "kustomize.toolkit.fluxcd.io/v1",
        "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
        _ if kind.starts_with("Image") => "image.toolkit.fluxcd.io/v1",
        _ => "source.toolkit.fluxcd.io/v1",
    };
    let metadata = json!({"name": name, "namespace": "flux-system"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

pub(super) fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(super) fn this_repository() -> Value {
    json!({"kind": "GitRepository", "name": "flux-system"})
}

/// Returns a Kustomization of the folder `apps/NAME`.
pub(super) fn kustomization(name: &str, more: Value) -> Value {
    let spec = json!({"sourceRef": this_repository(), "path": format!("./apps/{name}"), "prune": true});
    flux_object("Kustomization", name, merged(spec, more))
}

/// Returns a HelmRelease of the folder `chart`.
pub(super) fn release(name: &str, more: Value) -> Value {
    let spec = json!({"chart": {"spec": {"chart": "./chart", "sourceRef": this_repository()}}});
    flux_object("HelmRelease", name, merged(spec, more))
}

fn config_map(name: &str, data: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "flux-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

fn file_of(object: &Value) -> String {
    let (kind, name) = (object["kind"].as_str(), object["metadata"]["name"].as_str());
    format!("clusters/prod/{}-{}.yaml", kind.unwrap(), name.unwrap())
}

/// Puts an object into the cluster's folder.
pub(super) fn add(sandbox: &Sandbox, object: &Value) {
    sandbox.write(&file_of(object), object.to_string());
}

/// Returns the report's entry for the object of this kind and name.
#[track_caller]
pub(super) fn entry(imported: &Out, kind: &str, name: &str) -> Value {
    let is_wanted = |entry: &&Value| {
        let from = entry["from"].as_str().unwrap();
        from.starts_with(kind) && from.contains(&format!("/{name} in "))
    };
    let report = imported.report();
    let found = report["imported"].as_array().unwrap().iter().find(is_wanted);
    found.unwrap_or_else(|| panic!("no {kind} {name} in {report}")).clone()
}

#[track_caller]
pub(super) fn assert_needs_work(imported: &Out, kind: &str, name: &str, note: &str) {
    let entry = entry(imported, kind, name);
    assert_eq!(entry["status"], "needs-work", "{entry}");
    assert!(entry["notes"].to_string().contains(note), "{entry}");
}

fn sorted(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
    objects
}

#[track_caller]
pub(super) fn rendered(sandbox: &Sandbox, env: &str) -> Vec<Value> {
    let env = sandbox.json(&format!("render --env {env}")).exits(0).env(env);
    sorted(env["resources"][0]["objects"].as_array().unwrap().clone())
}

/// Returns the values that an environment's chart gets.
#[track_caller]
pub(super) fn values_of(sandbox: &Sandbox, env: &str) -> Value {
    let objects = rendered(sandbox, env);
    objects[0]["data"]["values"].as_str().unwrap().parse().unwrap()
}

/// Parses Kubernetes objects as kubectl does.
fn parse_objects(yaml: &str) -> Vec<Value> {
    let output = kubectl_with("patch --local --type merge -p {} -o json -f -", yaml);
    assert!(output.status.success(), "{yaml}");
    let documents = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    documents.map(Result::unwrap).collect()
}

/// Returns what Flux builds for a Kustomization in the cluster's folder, without Flux's own labels and objects.
fn built_by_flux(sandbox: &Sandbox, kustomization: &Value) -> Vec<Value> {
    let name = kustomization["metadata"]["name"].as_str().unwrap();
    let yaml = output_of(
        Command::new("flux")
            .args([
                "build",
                "kustomization",
                name,
                "--dry-run",
                "--path",
                &format!("apps/{name}"),
            ])
            .args(["--kustomization-file", &file_of(kustomization)])
            .env("KUBECONFIG", kubeconfig())
            .current_dir(sandbox.path("repo")),
    );
    let mut objects = parse_objects(&yaml);
    objects.retain(|object| !object["apiVersion"].as_str().unwrap().contains("fluxcd.io"));
    for object in &mut objects {
        let labels = object["metadata"]["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| !key.starts_with("kustomize.toolkit.fluxcd.io/"));
        if labels.is_empty() {
            object["metadata"].as_object_mut().unwrap().remove("labels");
        }
    }
    sorted(objects)
}

/// Serves the chart `shop` at 1.0.0, 1.2.0 and 2.0.0, and adds the HelmRepository `charts` for it.
fn serve_charts(sandbox: &Sandbox) {
    let folder = sandbox.path("served");
    for version in ["1.0.0", "1.2.0", "2.0.0"] {
        let mut helm = Command::new("helm");
        helm.args(["package", "--version", version])
            .arg(sandbox.path("repo/chart"));
        output_of(helm.arg("--destination").arg(&folder));
    }
    output_of(Command::new("helm").args(["repo", "index"]).arg(&folder));
    let address = serve(None, move |asked| match std::fs::read(folder.join(&asked.path[1..])) {
        Ok(bytes) => Answer::new(200, bytes),
        Err(_) => Answer::new(404, ""),
    });
    let url = format!("http://{address}");
    add(sandbox, &flux_object("HelmRepository", "charts", json!({"url": url})));
}

fn served_chart(version: &str) -> Value {
    let source = json!({"kind": "HelmRepository", "name": "charts", "namespace": "flux-system"});
    json!({"spec": {"chart": "shop", "version": version, "sourceRef": source}})
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_kustomization_comes_over_and_a_second_import_changes_nothing() {
    let sandbox = checkout();
    let patch = json!([{"op": "add", "path": "/spec/replicas", "value": 3}]).to_string();
    let settings = json!({
        "interval": "10m", "targetNamespace": "shop", "images": [{"name": "app", "newTag": "2"}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": patch}], "postBuild": {"substitute": {"REGION": "eu"}},
    });
    add(&sandbox, &kustomization("web", settings));
    let data = json!({"region": "${REGION}", "size": "${SIZE:=5Gi}", "script": "$${HOME}"});
    sandbox
        .write("apps/web/d.yaml", deployment("app"))
        .write("apps/web/c.yaml", config_map("c", data).to_string())
        .commit();
    let imported = sandbox.json("import").exits(0);
    assert_eq!(entry(&imported, "Kustomization", "web")["environment"], "web");
    assert_eq!(sandbox.git("status --porcelain"), "?? trueup/");

    let objects = rendered(&sandbox, "web");
    assert_eq!(objects.len(), 2);
    assert_eq!(
        objects[0]["data"],
        json!({"region": "eu", "size": "5Gi", "script": "${HOME}"})
    );
    assert_eq!(objects[1]["metadata"]["namespace"], "shop");
    assert_eq!(objects[1]["spec"]["replicas"], 3);
    assert_eq!(container(&objects[1])["image"], "app:2");

    sandbox.commit();
    let again = sandbox.json("import").exits(0);
    assert_eq!(again.report()["imported"], imported.report()["imported"]);
    assert_eq!(sandbox.git("status --porcelain"), "");

    sandbox.edit("trueup/web.yaml", "REGION: eu", "REGION: us").commit();
    assert_needs_work(
        &sandbox.json("import").exits(3),
        "Kustomization",
        "web",
        "left as it is",
    );
    assert_eq!(sandbox.git("status --porcelain"), "");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_exact_kustomization_renders_what_flux_builds() {
    let sandbox = checkout();
    let scale = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 4}}";
    let for_releases = json!([{"op": "add", "path": "/spec/values", "value": {"a": "patched"}}]).to_string();
    let variables = json!({"n": "3", "on": "true", "list": "[a, b]", "quoted": "\"3\"", "lines": "a\nb"});
    let cases = [
        ("plain", json!({})),
        (
            "renamed",
            json!({"targetNamespace": "shop", "namePrefix": "a-", "nameSuffix": "-z"}),
        ),
        (
            "patched",
            json!({"patches": [{"patch": scale}], "images": [{"name": "app", "newName": "other"}]}),
        ),
        (
            "marked",
            json!({"commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}}),
        ),
        ("composed", json!({"components": ["../../part"]})),
        ("substituted", json!({"postBuild": {"substitute": variables}})),
        (
            "parent",
            json!({"patches": [{"target": {"kind": "HelmRelease"}, "patch": for_releases}]}),
        ),
    ];
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [c.yaml]}";
    sandbox
        .write("part/kustomization.yaml", component)
        .write("part/c.yaml", config("part", "v"));
    let spec = json!({"a": "${n}", "b": "${on}", "c": "${list}", "d": "${quoted}", "e": "${lines}", "f": "*${n}"});
    // This label alone does not make an object part of Flux.
    let metadata = json!({"name": "t", "labels": {"app.kubernetes.io/part-of": "flux"}});
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata, "spec": spec});
    let own_file = "{namespace: own, namePrefix: own-, resources: [d.yaml, t.yaml], images: [{name: app, newTag: '1'}], \
        configMapGenerator: [{name: g, literals: [a=b]}]}";

    let mut kustomizations = Vec::new();
    for (case, settings) in cases {
        for layout in ["loose", "own"] {
            let name = format!("{case}-{layout}");
            let write = |file: &str, content: &str| _ = sandbox.write(&format!("apps/{name}/{file}"), content);
            write("d.yaml", &deployment("app"));
            write("t.yaml", &thing.to_string());
            write("skipped.json", &config_map("json", json!({})).to_string());
            write("ignored.yaml", &config("ignored", "v"));
            write("deep/c.yml", &config("deep", "v"));
            write(
                "nested/kustomization.yaml",
                "{resources: [used.yaml], nameSuffix: -nested}",
            );
            write("nested/used.yaml", &config("used", "v"));
            write("nested/unused.yaml", &config("unused", "v"));
            write(".sourceignore", "ignored.yaml\n");
            if layout == "own" {
                write("kustomization.yaml", own_file);
            } else if case == "parent" {
                write("r.yaml", &release("child", json!({})).to_string());
            }
            let object = kustomization(&name, settings.clone());
            add(&sandbox, &object);
            kustomizations.push((name, object));
        }
    }
    sandbox.json("import").exits(0);
    for (name, object) in &kustomizations {
        let ours = rendered(&sandbox, name);
        // Flux's source leaves this file out before a build starts.
        sandbox.remove(&format!("apps/{name}/ignored.yaml"));
        assert_eq!(ours, built_by_flux(&sandbox, object), "{name}");
    }
    assert_eq!(values_of(&sandbox, "child")["a"], "patched");
    assert!(!sandbox.read("trueup/parent-loose.yaml").contains("patches"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn substitution_gives_what_flux_envsubst_gives() {
    const OPERATIONS: &str = "|:=d|:-|:-${n}|:-a${n}b|:-$$|=d|:+p|:?p|^|^^|,|,,|:1|:1:2|:99|:0:0|: -2|:a|:${n}|#a|#*.|\
        ##*.|#*/|##*|#?|#[a-c]|%.*|%%.*|%a|%*|%[a-c]|/a/z|//a/z|/a/|//a/|/#a/z|/%a/z|/#a/|/%a/|/\\//-|/a/${n}|/./$$";
    const TEXTS: [&str; 8] = [" ", "$x ", "$$ ", "$${x}", "\\ ", "}", "${#x}", "é"];
    let operations: Vec<&str> = OPERATIONS.split('|').collect();
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut word = || -> String { (0..7).map(|_| char::from(rng.choice(*b"aaAbc./-").unwrap())).collect() };
        let variables = [
            ("x", word()),
            ("y", word()),
            ("n", "3".into()),
            ("empty", String::new()),
        ];
        let mut text = String::new();
        for _ in 0..300 {
            let name = rng.choice(["x", "y", "empty", "unset"]).unwrap();
            let (before, operation) = (rng.choice(TEXTS).unwrap(), rng.choice(&operations).unwrap());
            text += &format!("<{before}${{{name}{operation}}}>\n");
        }

        let (sandbox, _) = cluster();
        let as_json: Value = variables.iter().cloned().collect();
        let options = format!("substitute: {{allowUnset: true, variables: {as_json}}}");
        sandbox
            .write("a.yaml", env("a", "shop", &options))
            .write("a/c.yaml", config_map("c", json!({"k": text})).to_string())
            .write("input.txt", &text);
        let input = std::fs::File::open(sandbox.path("repo/input.txt")).unwrap();
        let theirs = output_of(
            Command::new("flux")
                .arg("envsubst")
                .envs(variables.clone())
                .stdin(input),
        );
        let objects = rendered(&sandbox, "a");
        let ours = objects[0]["data"]["k"].as_str().unwrap();
        assert_eq!(ours.lines().count(), theirs.lines().count());
        for (line, (ours, theirs)) in text.lines().zip(ours.lines().zip(theirs.lines())) {
            assert_eq!(ours, theirs, "{line} with {variables:?}");
        }
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_helm_release_keeps_its_name_and_the_order_of_its_values() {
    let sandbox = checkout();
    let data = json!({"values.yaml": "{b: first, c: first, d: first}", "more": "{c: second, d: second}", "n": "7"});
    add(&sandbox, &config_map("settings", data));
    let from = |more: Value| merged(json!({"kind": "ConfigMap", "name": "settings"}), more);
    let values_from = [
        from(json!({})),
        from(json!({"valuesKey": "more"})),
        from(json!({"valuesKey": "n", "targetPath": "deep.n"})),
    ];
    let settings = json!({"targetNamespace": "shop", "valuesFrom": values_from, "values": {"d": "inline"}});
    add(&sandbox, &release("web", settings));
    add(&sandbox, &release("bare", json!({})));
    add(
        &sandbox,
        &release("named", json!({"releaseName": "own", "targetNamespace": "shop"})),
    );
    sandbox.json("import").exits(0);

    for (env, name, namespace) in [
        ("web", "shop-web", "shop"),
        ("bare", "bare", "flux-system"),
        ("named", "own", "shop"),
    ] {
        assert_eq!(
            rendered(&sandbox, env)[0]["metadata"],
            json!({"name": name, "namespace": namespace})
        );
    }
    let expected = json!({"a": "chart", "b": "first", "c": "second", "d": "inline", "deep": {"n": 7}});
    assert_eq!(values_of(&sandbox, "web"), expected);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_range_is_followed_from_the_version_that_flux_would_choose() {
    let sandbox = checkout();
    serve_charts(&sandbox);
    add(&sandbox, &release("web", json!({"chart": served_chart("1.x")})));
    add(
        &sandbox,
        &release("held", json!({"chart": served_chart("1.x"), "suspend": true})),
    );
    add(&sandbox, &release("none", json!({"chart": served_chart("9.x")})));
    let imported = sandbox.json("import").exits(3);
    assert_eq!(entry(&imported, "HelmRelease", "web")["status"], "exact");
    assert_needs_work(&imported, "HelmRelease", "held", "follows the range");
    assert_needs_work(&imported, "HelmRelease", "none", "follows the range");
    assert!(!sandbox.read("trueup/held.yaml").contains("follow:"));
    sandbox.remove("trueup/held.yaml").remove("trueup/none.yaml");
    assert_eq!(rendered(&sandbox, "web")[0]["data"]["version"], "1.2.0");

    sandbox.edit("trueup/web.yaml", "1.2.0", "1.0.0").run("update").exits(0);
    assert_eq!(rendered(&sandbox, "web")[0]["data"]["version"], "1.2.0");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn nothing_is_written_where_flux_would_read_it() {
    let sandbox = checkout();
    add(&sandbox, &kustomization("all", json!({"path": "./"})));
    sandbox
        .write(".sourceignore", "/chart/\n")
        .write("c.yaml", config("c", "v"));
    sandbox
        .run("import")
        .exits(1)
        .says("add the line `/trueup/` to `.sourceignore`");
    assert!(!sandbox.path("repo/trueup").exists());

    sandbox.write(".sourceignore", "/chart/\n/trueup/\n");
    sandbox.json("import").exits(0);
    sandbox.json("import").exits(0);
    assert_eq!(rendered(&sandbox, "all").len(), 1);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_flux_holds_back_is_held_back() {
    let (sandbox, ns) = (checkout(), unique("test"));
    kubectl(&format!("create namespace {ns}"));
    for (name, settings) in [("held", json!({"suspend": true})), ("kept", json!({"prune": false}))] {
        add(
            &sandbox,
            &kustomization(name, merged(settings, json!({"targetNamespace": ns}))),
        );
        sandbox
            .write(&format!("apps/{name}/c.yaml"), config(name, "v"))
            .write(&format!("apps/{name}/old.yaml"), config(&format!("{name}-old"), "v"));
    }
    sandbox.write("apps/held/r.yaml", release("child", json!({})).to_string());
    let mut marked = release("marked", json!({"targetNamespace": ns}));
    marked["metadata"]["annotations"] = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
    add(&sandbox, &marked);
    sandbox.json("import").exits(0);
    assert!(sandbox.read("trueup/child.yaml").contains("approval: always"));
    assert!(sandbox.read("trueup/kept.yaml").contains("deletionPolicy: orphan"));
    assert!(sandbox.read("trueup/marked.yaml").contains("deletionPolicy: orphan"));
    assert!(sandbox.read("trueup/marked.yaml").contains("mode: report"));

    sandbox.sync().exits(3);
    assert!(live(&ns, "configmap/held").is_null());
    sandbox
        .remove("apps/kept/old.yaml")
        .write("apps/kept/c.yaml", config("kept", "new"));
    sandbox.sync().exits(3);
    assert_eq!(live(&ns, "configmap/kept")["data"]["k"], "new");
    assert!(!live(&ns, "configmap/kept-old").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_may_come_out_differently_is_not_called_exact() {
    let sandbox = checkout();
    let mut frozen = release("frozen", json!({}));
    frozen["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/reconcile": "disabled"});
    add(&sandbox, &frozen);

    add(
        &sandbox,
        &kustomization("hub", json!({"kubeConfig": {"secretRef": {"name": "spoke"}}})),
    );
    sandbox.write("apps/hub/r.yaml", release("spoke", json!({})).to_string());

    let from_cluster = json!({"substituteFrom": [{"kind": "ConfigMap", "name": "absent"}]});
    add(&sandbox, &kustomization("vars", json!({"postBuild": from_cluster})));
    sandbox.write(
        "apps/vars/r.yaml",
        release("maybe", json!({"suspend": "${HOLD}"})).to_string(),
    );

    let sparse = json!({"url": ORIGIN, "ref": {"branch": "main"}, "sparseCheckout": ["apps/part/seen"]});
    add(&sandbox, &flux_object("GitRepository", "sparse", sparse));
    add(
        &sandbox,
        &kustomization(
            "part",
            json!({"sourceRef": {"kind": "GitRepository", "name": "sparse"}}),
        ),
    );
    sandbox.write("apps/part/unseen/c.yaml", config("c", "v"));

    let copy = json!([{"from": "@repo/apps/part/seen/**", "to": "@artifact/seen/"}]);
    let sources = [merged(this_repository(), json!({"alias": "repo"}))];
    let generator = json!({"sources": sources, "artifacts": [{"name": "made", "copy": copy}]});
    add(&sandbox, &flux_object("ArtifactGenerator", "made", generator));
    let made = json!({"kind": "ExternalArtifact", "name": "made"});
    add(
        &sandbox,
        &kustomization("copied", json!({"sourceRef": made, "path": "./"})),
    );

    let imported = sandbox.json("import").exits(3);
    assert_needs_work(&imported, "HelmRelease", "frozen", "as Git has it");
    assert_needs_work(&imported, "HelmRelease", "spoke", "another cluster");
    assert_needs_work(&imported, "HelmRelease", "maybe", "/spec/suspend");
    assert_needs_work(&imported, "Kustomization", "part", "sparseCheckout");
    assert_needs_work(&imported, "Kustomization", "copied", "not a plain copy");
    for name in ["frozen", "spoke", "maybe", "part"] {
        assert!(
            sandbox
                .read(&format!("trueup/{name}.yaml"))
                .contains("approval: always")
        );
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_live_import_reads_versions_and_variables_and_shows_no_secret() {
    let (sandbox, ns) = (checkout(), unique("test"));
    let (in_cluster, in_git) = (unique("cluster-password"), unique("git-password"));
    serve_charts(&sandbox);
    kubectl(&format!("create namespace {ns}"));
    kubectl(&format!("create -n {ns} configmap vars --from-literal REGION=eu"));
    kubectl(&format!(
        "create -n {ns} secret generic vars --from-literal PASSWORD={in_cluster}"
    ));
    let definition = crd("helm.toolkit.fluxcd.io", "HelmRelease", "Namespaced").replace("name: v1", "name: v2");
    assert!(kubectl_with("apply -f -", &definition).status.success());

    let in_namespace = |mut object: Value| {
        object["metadata"]["namespace"] = json!(ns);
        object
    };
    let release_with = |name: &str, version: &str, value: &str| {
        in_namespace(release(
            name,
            json!({"chart": served_chart(version), "values": {"a": value}}),
        ))
    };
    let web = release_with("web", "1.x", "${REGION}");
    eventually("the kind is served", || {
        kubectl_with("apply -f -", &web.to_string()).status.success()
    });
    let history = json!([
        {"status": "failed", "chartVersion": "1.2.0"},
        {"status": "deployed", "chartVersion": "1.0.0+0123456789ab", "ociDigest": "sha256:0123456789abcdef"},
    ]);
    set_status(&ns, "helmrelease/web", json!({"history": history}));

    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": {"TOKEN": in_git}});
    add(&sandbox, &in_namespace(secret));
    let from = [("ConfigMap", "vars"), ("Secret", "vars"), ("Secret", "own")]
        .map(|(kind, name)| json!({"kind": kind, "name": name}));
    let source = merged(this_repository(), json!({"namespace": "flux-system"}));
    let settings = json!({"sourceRef": source, "postBuild": {"substituteFrom": from}});
    add(&sandbox, &in_namespace(kustomization("all", settings)));
    sandbox
        .write("apps/all/web.yaml", web.to_string())
        .write(
            "apps/all/db.yaml",
            release_with("db", "1.0.0", "${PASSWORD}-${TOKEN}").to_string(),
        )
        .write(
            "apps/all/loud.yaml",
            release_with("loud", "1.0.0", "${PASSWORD^^}").to_string(),
        );

    assert_needs_work(&sandbox.json("import").exits(3), "HelmRelease", "web", "--live");
    let imported = sandbox.remove("trueup").json("import --live").exits(3);
    assert_eq!(entry(&imported, "HelmRelease", "web")["status"], "exact");
    assert_needs_work(&imported, "HelmRelease", "db", "secret variable `PASSWORD`");
    assert_needs_work(&imported, "HelmRelease", "loud", "computed from a secret");
    assert!(
        sandbox
            .read("trueup/db.yaml")
            .contains("$(secret.PASSWORD)$-$(secret.TOKEN)$")
    );
    for secret in [&in_cluster, &in_git] {
        sandbox.assert_never_shown(secret);
        for (file, content) in files_below(&sandbox.path("repo/trueup")) {
            assert!(
                !String::from_utf8_lossy(&content).to_lowercase().contains(secret),
                "{file}"
            );
        }
    }
    assert_eq!(writes_in(&ns), 0);

    sandbox.remove("trueup/db.yaml").remove("trueup/loud.yaml");
    assert_eq!(rendered(&sandbox, "web")[0]["data"]["version"], "1.0.0");
    assert_eq!(values_of(&sandbox, "web")["a"], "eu");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_bootstrapped_cluster_syncs_without_flux_itself() {
    let (sandbox, ns) = (checkout(), unique("test"));
    let components = output_of(
        Command::new("flux")
            .args(["install", "--export"])
            .env("KUBECONFIG", kubeconfig()),
    );
    let source = flux_object(
        "GitRepository",
        "flux-system",
        json!({"url": ORIGIN, "ref": {"branch": "main"}}),
    );
    let root = kustomization("flux-system", json!({"path": "./clusters/prod"}));
    sandbox
        .remove(&file_of(&source))
        .write("clusters/prod/flux-system/gotk-components.yaml", components)
        .write(
            "clusters/prod/flux-system/gotk-sync.yaml",
            format!("{source}\n---\n{root}"),
        )
        .write(
            "clusters/prod/flux-system/kustomization.yaml",
            "resources: [gotk-components.yaml, gotk-sync.yaml]",
        );

    // The release needs the namespace of the Kustomization that waits for it.
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns, "labels": {"a": "b"}}});
    let patch = json!([{"op": "add", "path": "/data/patched", "value": "yes"}]).to_string();
    let renderer = json!({"kustomize": {"patches": [{"target": {"kind": "ConfigMap"}, "patch": patch}]}});
    let settings = json!({"targetNamespace": ns, "releaseName": "web", "postRenderers": [renderer]});
    add(&sandbox, &kustomization("shop", json!({"wait": true})));
    sandbox
        .write("apps/shop/namespace.yaml", namespace.to_string())
        .write("apps/shop/release.yaml", release("web", settings).to_string());

    let imported = sandbox.json("import").exits(0);
    assert_eq!(
        entry(&imported, "Kustomization", "flux-system")["environment"],
        Value::Null
    );
    sandbox.sync().exits(0);
    assert_eq!(live(&ns, "configmap/web")["data"]["patched"], "yes");
    assert_eq!(live(&ns, &format!("namespace/{ns}"))["metadata"]["labels"]["a"], "b");
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_release_gets_the_encrypted_values_that_its_kustomization_fills_in() {
    let (sandbox, ns) = (checkout(), unique("test"));
    let password = unique("sops-password");
    let settings = json!({"wait": true, "targetNamespace": ns, "postBuild": {"substitute": {"REGION": "eu"}}});
    add(&sandbox, &kustomization("shop", settings));
    let source = merged(this_repository(), json!({"namespace": "flux-system"}));
    let chart = json!({"spec": {"chart": "chart", "sourceRef": source}});
    let web = release(
        "web",
        json!({"chart": chart, "valuesFrom": [{"kind": "Secret", "name": "s"}]}),
    );
    let secret = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData:\n  values.yaml: |\n    a: ${{REGION}}\n    b: {password}\n"
    );
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns}});
    sandbox
        .write("apps/shop/namespace.yaml", namespace.to_string())
        .write("apps/shop/release.yaml", web.to_string())
        .write("apps/shop/secret.yaml", secret);
    output_of(Command::new("age-keygen").arg("-o").arg(sandbox.path("key")));
    let recipient = output_of(Command::new("age-keygen").arg("-y").arg(sandbox.path("key")));
    output_of(
        Command::new("sops")
            .args([
                "--encrypt",
                "--in-place",
                "--encrypted-regex",
                "^stringData$",
                "--age",
                &recipient,
            ])
            .arg(sandbox.path("repo/apps/shop/secret.yaml")),
    );

    sandbox
        .configure("sops: {ageKeys: [{file: key}]}")
        .json("import")
        .exits(0);
    sandbox.assert_never_shown(&password);
    assert!(!sandbox.read("trueup/web.yaml").contains(&password));
    sandbox.sync().exits(0);
    let values: Value = live(&ns, "configmap/web")["data"]["values"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!((&values["a"], &values["b"]), (&json!("eu"), &json!(password)));
}
