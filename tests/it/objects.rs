//! Tests of rendering and checking Kubernetes objects, with no cluster and no external program.

use serde_json::{Value, json};

use crate::sandbox::*;

/// Returns a sandbox with the Environment `e`. `options` are the provider's options, and `more` has further keys of the
/// Environment, each followed by a comma.
fn sandbox(provider: &str, options: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let resource = format!(
        "{{name: app, provider: {provider}, providerOptions: {{{provider}: {{{options}}}}}, repositoryOptions: {{directoryPath: app}}}}"
    );
    sandbox.write(
        "e.yaml",
        spec("Environment", "e", &format!("{more} resources: [{resource}]")),
    );
    sandbox
}

#[track_caller]
fn rendered(sandbox: &Sandbox, env: &str) -> Value {
    sandbox.json(&format!("render --env {env}")).exits(0).env(env)["resources"][0]["objects"].clone()
}

/// Returns each error as `CODE FILE:LINE`.
fn faults(out: &Out) -> Vec<String> {
    let report = out.report();
    let errors = report["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["severity"] == "error");
    errors
        .map(|found| format!("{} {}:{}", found["code"], found["file"], found["line"]).replace('"', ""))
        .collect()
}

const DEPLOYMENT: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\nspec:\n  replicas: 1\n  selector: {matchLabels: {a: b}}\n  template:\n    \
    metadata: {labels: {a: b}, creationTimestamp: null}\n    spec:\n      containers:\n        - name: c\n          image: i\n          resources: {limits: {cpu: 0.5}}\n";

#[test]
fn a_fault_in_an_object_is_shown_at_its_source_line() {
    let sandbox = sandbox("kubernetes", "", "");
    sandbox.write("app/web.yaml", DEPLOYMENT).run("validate").exits(0);
    for (from, to, fault, hint) in [
        (
            "image:",
            "imgae:",
            "unknown-key app/web.yaml:13",
            "did you mean `image`",
        ),
        (
            "replicas: 1",
            "replicas: '1'",
            "wrong-type app/web.yaml:6",
            "whole number",
        ),
        ("- name: c\n         ", "-", "missing-key app/web.yaml:12", "`name`"),
        (
            "kind: Deployment",
            "kind: Deploymnet",
            "unknown-kind app/web.yaml:2",
            "did you mean `Deployment`",
        ),
        (
            "  name: web",
            "  name: web\n  lables: {a: b}",
            "unknown-key app/web.yaml:5",
            "did you mean `labels`",
        ),
    ] {
        sandbox.write("app/web.yaml", DEPLOYMENT.replace(from, to));
        for command in ["validate", "validate app", "validate --schema-only app/web.yaml"] {
            assert_eq!(faults(&sandbox.json(command).exits(1).says(hint)), [fault], "{command}");
        }
    }
    sandbox
        .write("app/web.yaml", DEPLOYMENT.replace("apps/v1", "extensions/v1beta1"))
        .run("validate")
        .exits(0)
        .says("serve it in apps/v1");
    sandbox.configure("secrets: {n: {env: N}}");
    sandbox
        .write(
            "app/web.yaml",
            DEPLOYMENT.replace("replicas: 1", "replicas: $(secret.n)$"),
        )
        .run("validate")
        .exits(0);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"k": 1}}]});
    assert_eq!(
        faults(
            &sandbox
                .remove("app/web.yaml")
                .write("app/l.json", format!("{list:#}"))
                .json("validate")
        ),
        ["wrong-type app/l.json:7"]
    );
}

#[test]
fn a_crd_anywhere_in_the_repository_checks_its_users() {
    let sandbox = sandbox("kubernetes", "", "");
    let spec = "{type: object, required: [size, mode], properties: {size: {type: integer, minimum: 0, exclusiveMinimum: true}, mode: {type: string, default: a}, \
                port: {x-kubernetes-int-or-string: true}, free: {type: object, x-kubernetes-preserve-unknown-fields: true}}}";
    let crd = format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: widgets.x.io}}, spec: {{group: x.io, scope: Namespaced, names: {{kind: Widget, \
         plural: widgets}}, versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}}}]}}}}"
    );
    sandbox
        .write(
            "crds.yaml",
            sandbox
                .read("e.yaml")
                .replace("name: e,", "name: z,")
                .replace("Path: app", "Path: crds"),
        )
        .write("crds/w.yaml", crd);
    let widget = "apiVersion: x.io/v1\nkind: Widget\nmetadata: {name: w}\nspec:\n  size: 1\n  port: http\n  free: {any: thing}\n";
    sandbox.write("app/w.yaml", widget).run("validate").exits(0);
    sandbox.write(
        "app/w.yaml",
        widget.replace("size: 1", "size: 0").replace("port", "prot"),
    );
    assert_eq!(
        faults(&sandbox.json("validate e.yaml")),
        ["invalid-value app/w.yaml:5", "unknown-key app/w.yaml:6"]
    );
}

#[test]
fn placeholders_are_opt_in_and_add_no_structure() {
    let values = [
        ("n", "3"),
        ("version", "1.10"),
        ("text", "a: [b] $$(var.n)$ {{ n }}"),
        ("skip", "<ignore>"),
        ("none", "<empty>"),
        ("city", "Köln"),
    ];
    let variables: Vec<Value> = values
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    let options =
        r"placeholders: {enabled: true, excludeFileNamesRegex: 'raw.*', fileEncodings: {'.*latin\.yaml': ISO-8859-1}}";
    let sandbox = sandbox("kubernetes", options, &format!("variables: {},", json!(variables)));
    let object =
        |name: &str, spec: &str| format!("apiVersion: x.io/v1\nkind: W\nmetadata: {{name: {name}}}\nspec: {spec}\n");
    let spec = "\n  a: {{ n }}\n  b: '{{n}}'\n  c: {{ version }}\n  d: {{ text }}\n  e: x{{ skip }}{{ none }}y\n  {{ n }}: $(var.n)$-{{ n }} {{ .Go }}";
    sandbox
        .write("app/a.yaml", object("a", spec))
        .write("app/raw.yaml", object("raw", "'{{ unknown }}'"));
    sandbox.write(
        "app/latin.yaml",
        object("latin", "'é {{ city }}'")
            .chars()
            .map(|c| c as u8)
            .collect::<Vec<_>>(),
    );
    let specs: Vec<Value> = rendered(&sandbox, "e")
        .as_array()
        .unwrap()
        .iter()
        .map(|object| object["spec"].clone())
        .collect();
    let filled = json!({"a": 3, "b": "3", "c": "1.10", "d": "a: [b] $(var.n)$ {{ n }}", "e": "x{{ skip }}y", "3": "3-3 {{ .Go }}"});
    assert_eq!(specs, [filled, json!("é Köln"), json!("{{ unknown }}")]);

    sandbox.write("app/b.yaml", object("b", "{{ ctiy }}"));
    assert_eq!(
        faults(&sandbox.json("validate").says("did you mean `city`")),
        ["unknown-variable app/b.yaml:4"]
    );
    sandbox
        .remove("app")
        .write("app/a.yaml", object("a", "['<< n >>', '{{ n }}']"))
        .edit("e.yaml", "enabled: true", "enabled: true, delimiters: '<< >>'");
    assert_eq!(rendered(&sandbox, "e")[0]["spec"], json!(["3", "{{ n }}"]));
    assert_eq!(
        rendered(sandbox.edit("e.yaml", "enabled: true", "enabled: false"), "e")[0]["spec"],
        json!(["<< n >>", "{{ n }}"])
    );
}

#[test]
fn overrides_patch_by_resource_and_target_in_name_order() {
    let sandbox = sandbox(
        "kubernetes",
        "namespace: '$(target.name)$'",
        "target: {names: [eu, us]},",
    );
    for name in ["eu", "us"] {
        sandbox.write(
            &format!("{name}.yaml"),
            spec("Target", name, "connection: default")
                .replace("project:", &format!("labels: {{x.io/region: {name}-1}}, project:")),
        );
    }
    let replicas = |count: u8| {
        format!(
            "kind: Deployment\nmetadata: {{name: web}}\npatch: [{{op: replace, path: /spec/replicas, value: {count}}}]\n"
        )
    };
    let merged = "[{kind: Deployment, spec: {replicas: 2, template: {spec: {containers: [{name: c, args: [{{{ .global.Rafay.ClusterLabels.x.io/region }}}]}]}}}}]";
    sandbox.write("app/web.yaml", DEPLOYMENT).write("o/b.yaml", replicas(5));
    sandbox.write("1.yaml", spec("Override", "b", "type: Yaml, resource: {selector: app}, placement: {selector: 'x.io/region in (eu-1)'}, valuesPath: 'file://o/b.yaml'"));
    sandbox.write(
        "2.yaml",
        spec("Override", "a", &format!("type: Yaml, values: {merged}")),
    );
    sandbox.write(
        "3.yaml",
        spec(
            "Override",
            "c",
            "type: Yaml, resource: {selector: other}, values: [{kind: Deployment, spec: {replicas: 9}}]",
        ),
    );
    for (env, count, region) in [("e@eu", 5, "eu-1"), ("e@us", 2, "us-1")] {
        let spec = rendered(&sandbox, env)[0]["spec"].clone();
        let container = &spec["template"]["spec"]["containers"][0];
        assert_eq!(
            [&spec["replicas"], &container["args"], &container["image"]],
            [&json!(count), &json!([region]), &json!("i")]
        );
    }
    sandbox
        .write("o/b.yaml", replicas(5).replace("web", "wbe"))
        .run("validate")
        .exits(1)
        .says("matches no object");
    sandbox
        .write("o/b.yaml", replicas(5))
        .run("validate")
        .exits(0)
        .says("Override `c` applies to no resource")
        .says("1 warning");
    sandbox.commit();
    // An Override that cannot be read leaves the environments held, because going on without it would undo it.
    for broken in ["spec: {tpye: 1, ", "spec: {["] {
        sandbox.edit("1.yaml", "spec: {", broken);
        assert_eq!(
            sandbox.json("plan --offline").exits(1).states(),
            ["e@eu held", "e@us held"]
        );
        sandbox.git("checkout .");
    }
}

#[test]
fn a_template_takes_variables_and_says_which_it_requires() {
    let sandbox = sandbox("openshift", "", "variables: [{name: REPLICAS, value: '2'}],");
    let template = "apiVersion: v1\nkind: Template\nmetadata: {name: t}\nlabels: {app: '${NAME}'}\nparameters:\n  - {name: NAME, value: web}\n  - {name: REPLICAS, required: true}\n  \
        - {name: PASSWORD, generate: expression, from: '[a-z]{9}'}\nobjects:\n  - apiVersion: v1\n    kind: DeploymentConfig\n    metadata: {name: '${NAME}', annotations: {p: '${PASSWORD}'}}\n    \
        spec:\n      replicas: ${{REPLICAS}}\n      strategy: {type: Rolling}\n";
    let object = rendered(sandbox.write("app/t.yaml", template), "e")[0].clone();
    let metadata = json!({"name": "web", "labels": {"app": "web"}, "annotations": {"p": "(sensitive)"}});
    assert_eq!(
        [&object["apiVersion"], &object["metadata"], &object["spec"]["replicas"]],
        [&json!("apps.openshift.io/v1"), &metadata, &json!(2)]
    );
    sandbox.run("validate --schema-only app/t.yaml").exits(0);
    sandbox
        .write("app/t.yaml", template.replace("strategy", "stratgey"))
        .run("validate")
        .exits(0)
        .says("app/t.yaml:15")
        .says("is dropped");
    sandbox.write("app/t.yaml", template.replace("Rolling", "Roling"));
    for command in ["validate", "validate --schema-only app/t.yaml"] {
        assert_eq!(faults(&sandbox.json(command)), ["invalid-value app/t.yaml:15"]);
    }
    let saved = rendered(
        sandbox.edit("e.yaml", "openshift: {}", "openshift: {templateStrategy: save}"),
        "e",
    )[0]
    .clone();
    assert_eq!([&saved["kind"], &saved["parameters"][1]["value"]], ["Template", "2"]);
    sandbox
        .edit("e.yaml", "save", "process")
        .edit("e.yaml", "variables: [{name: REPLICAS, value: '2'}],", "")
        .run("validate")
        .exits(1)
        .says("requires REPLICAS");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (options, more, said) in [
        (
            "helm: {repository: 'https://x.invalid', chart: c, version: '^1.0'}",
            "",
            "exact version",
        ),
        ("helm: {chart: c, version: 1.0.0}", "", "needs `repository`"),
        ("helm: {valuesFiles: [v.yaml]}", "", "has no Chart.yaml"),
        ("patchType: json", "", "needs `updateMethod: patch`"),
        ("templateStrategy: save", "", "OpenShift's"),
        ("wait: false, rollbackOnFailure: true", "", "never became ready"),
        (
            "placeholders: {enabled: true, delimiters: '{{}}'}",
            "",
            "two delimiters",
        ),
        ("", "drift: {ignore: [spec.replicas]},", "not a JSON pointer"),
        ("", "drift: {ignore: [/metadata/name]},", "identity"),
        ("", "target: {name: a, maxParallel: 2},", "means nothing"),
    ] {
        sandbox("kubernetes", options, more)
            .write("app/web.yaml", DEPLOYMENT)
            .run("validate")
            .exits(1)
            .says(said);
    }
    for (annotation, said) in [
        ("trueup/order: soon", "whole number"),
        ("trueup/prnue: 'false'", "did you mean `prune`"),
    ] {
        let annotated = DEPLOYMENT.replace("  name: web", &format!("  name: web\n  annotations: {{{annotation}}}"));
        sandbox("kubernetes", "", "")
            .write("app/web.yaml", annotated)
            .run("validate")
            .exits(1)
            .says(said);
    }
}

#[test]
fn a_placeholder_with_a_default_is_refused() {
    let sandbox = Sandbox::new();
    let options = "providerOptions: {kubernetes: {placeholders: {enabled: true, delimiters: '${ }'}}}";
    let resource = format!("{{name: app, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: a}}}}");
    sandbox.write("a.yaml", spec("Environment", "a", &format!("resources: [{resource}]")));
    sandbox.write(
        "a/c.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ${name:=c}\n",
    );
    sandbox
        .run("validate")
        .exits(1)
        .says("a/c.yaml:4")
        .says("cannot have a default");
}

#[test]
fn a_pasted_placeholder_and_a_patch_with_a_lower_case_kind_take_effect() {
    let sandbox = Sandbox::new();
    let options = "providerOptions: {kubernetes: {placeholders: {enabled: true}}}";
    let resource = format!("{{name: app, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: a}}}}");
    sandbox.write(
        "a.yaml",
        spec(
            "Environment",
            "a",
            &format!("variables: [{{name: n, value: filled}}], resources: [{resource}]"),
        ),
    );
    sandbox.write(
        "o.yaml",
        spec(
            "Override",
            "o",
            "type: Yaml, values: {kind: configmap, data: {k: patched}}",
        ),
    );
    sandbox.write(
        "a/c.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c-{{\u{a0}n\u{a0}}}\n",
    );
    sandbox
        .run("render --env a")
        .exits(0)
        .says("name: c-filled")
        .says("k: patched")
        .says("kind: ConfigMap");
}
