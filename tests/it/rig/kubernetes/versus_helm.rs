//! Generated charts go through the same edits under trueup and under `helm upgrade --install`, and must leave the same
//! objects.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::releases::helm;
use super::*;

/// Each expression is the value of one key. None is random.
const EXPRESSIONS: [&str; 12] = [
    "{{ .Values.tag }}",
    "{{ .Release.Revision }}",
    "{{ .Release.IsInstall }} {{ .Release.IsUpgrade }}",
    "{{ if .Release.IsUpgrade }}{{ .Values.tag }}{{ end }}",
    "{{ .Capabilities.KubeVersion.Version }}",
    "{{ .Capabilities.APIVersions.Has `batch/v1beta1` }} {{ .Capabilities.APIVersions.Has `v1/Secret` }}",
    "{{ dig `data` `k` `none` (lookup `v1` `ConfigMap` .Release.Namespace `outside`) }}",
    "{{ dig `data` `first` .Values.tag (lookup `v1` `ConfigMap` .Release.Namespace `memo`) }}",
    "{{ len (lookup `v1` `ConfigMap` .Release.Namespace `absent`) }}",
    "{{ range keys .Values.settings | sortAlpha }}{{ . }},{{ end }}",
    "{{ toJson .Values.settings | sha256sum }}",
    "{{ tpl .Values.text . }}",
];

/// Each entry is a whole template. Random text follows the word `random`, and is left out of the comparison.
const TEMPLATES: [&str; 7] = [
    "{{- range keys .Values.settings }}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: each-{{ . }} }, \
     data: {k: '{{ get $.Values.settings . }}'} }\n{{- end }}",
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: unordered}\ndata:\n  tag: first\n  tag: '{{ .Values.tag }}'\n\
     {{- range keys .Values.settings }}\n  {{ . }}: '{{ get $.Values.settings . }}'\n{{- end }}",
    "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  \
     url: 'pg://random {{ randAlphaNum 16 }} @{{ .Values.tag }}'\n  id: 'random {{ uuidv4 }}'",
    "apiVersion: v1\nkind: Secret\nmetadata: {name: mixed}\nstringData:\n  file: |\n    password random {{ randAlpha 12 }}\n\
     {{- range keys .Values.settings }}\n    {{ . }}={{ get $.Values.settings . }}\n{{- end }}",
    "{{ if .Values.enabled }}\n{apiVersion: v1, kind: ConfigMap, metadata: {name: optional}, data: {k: '{{ .Values.tag }}'} }\n{{ end }}",
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'revision-{{ .Release.Revision }}'} }",
    "{{ if .Release.IsUpgrade }}\n{apiVersion: v1, kind: ConfigMap, data: {k: '{{ .Release.Revision }}'}, \
     metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade} } }\n{{ end }}",
];

const MEMO: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: memo}\ndata:\n  \
                    first: '{{ dig `data` `first` .Values.tag (lookup `v1` `ConfigMap` .Release.Namespace `memo`) }}'\n";

/// Makes one edit, and changes `tag` too so that both tools have a new revision to apply.
fn edit(sandbox: &Sandbox, values: &mut Value, random: &mut Rng, step: usize) {
    let setting = format!("key{}", random.usize(..10));
    match random.u8(..4) {
        0 => drop(values["settings"].as_object_mut().unwrap().remove(&setting)),
        1 => values["enabled"] = json!(values["enabled"] != true),
        2 => write_templates(sandbox, random),
        _ => values["settings"][&setting] = json!(format!("edit{step}")),
    }
    values["settings"]["key0"] = json!(format!("step{step}"));
    values["tag"] = json!(format!("tag{step}"));
    sandbox.write("a/values.yaml", values.to_string());
}

fn write_templates(sandbox: &Sandbox, random: &mut Rng) {
    let keys = (0..6).map(|at| format!("  k{at}: \"{}\"\n", random.choice(EXPRESSIONS).unwrap()));
    sandbox.write("a/templates/memo.yaml", MEMO.to_owned() + &keys.collect::<String>());
    for (at, template) in TEMPLATES.iter().enumerate() {
        sandbox.write(
            &format!("a/templates/{at}.yaml"),
            if random.u8(..5) > 0 { template } else { "" },
        );
    }
}

/// Returns the data of each object, with its lines sorted and its random text taken out.
fn objects(namespace: &str) -> BTreeMap<String, BTreeMap<String, Vec<String>>> {
    let all: Value = kubectl(&format!("get -n {namespace} configmaps,secrets -l owner!=helm -o json"))
        .parse()
        .unwrap();
    let random = regex::Regex::new(r"random \S+").unwrap();
    let mut objects = BTreeMap::new();
    for object in all["items"].as_array().unwrap() {
        let name = object["metadata"]["name"].as_str().unwrap();
        let data = if object["kind"] == "Secret" {
            secret(namespace, name)
        } else {
            object["data"].clone()
        };
        let entries = data.as_object().into_iter().flatten().map(|(key, value)| {
            let text = random.replace_all(value.as_str().unwrap(), "random");
            let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
            lines.sort();
            (key.clone(), lines)
        });
        objects.insert(name.to_owned(), entries.collect());
    }
    objects
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn generated_charts_leave_the_objects_that_helm_leaves() {
    for seed in 0..3 {
        let (mut random, (sandbox, ours)) = (Rng::with_seed(seed), cluster());
        let helms = format!("{ours}-helm");
        let settings: BTreeMap<String, String> = (0..10).map(|at| (format!("key{at}"), format!("value{at}"))).collect();
        let mut values =
            json!({"settings": settings, "enabled": true, "text": "{{ .Release.Name }}-{{ .Values.tag }}"});
        sandbox.write("a/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
        sandbox.write(
            "a.yaml",
            env("a", &ours, "").replace("spec: {", "spec: {approval: never, "),
        );
        write_templates(&sandbox, &mut random);
        for step in 0..5 {
            edit(&sandbox, &mut values, &mut random, step);
            sandbox.sync().exits(0);
            helm(
                &sandbox,
                &format!("upgrade --install app a -n {helms} --create-namespace"),
            );
            assert_eq!(objects(&ours), objects(&helms), "seed {seed}, step {step}");
            for namespace in [&ours, &helms] {
                let outside = config("outside", &format!("by hand {step}"));
                assert!(
                    kubectl_with(&format!("apply -n {namespace} -f -"), &outside)
                        .status
                        .success()
                );
            }
        }
        sandbox.assert_settled();
    }
}
