//! Tests of reading spec files.

use super::*;
use crate::base::{BlobId, Limits, RepoPath};

fn file(text: &str) -> SpecFile {
    read(
        &RepoPath::parse("a.yaml").unwrap(),
        BlobId::default(),
        text.as_bytes(),
        false,
        &Limits::default(),
    )
}

fn codes(file: &SpecFile) -> Vec<String> {
    file.diagnostics
        .iter()
        .map(|found| format!("{:?} {}", found.severity, found.code))
        .collect()
}

fn template(spec: &str) -> SpecFile {
    file(&format!(
        "apiVersion: trueup/v1\nkind: ResourceTemplate\nmetadata: {{name: app}}\nspec:\n  provider: kubernetes\n  \
         repositoryOptions: {{directoryPath: app}}\n{spec}"
    ))
}

#[test]
fn text_keeps_its_spelling() {
    for version in ["1.10", "1.20", "0362525", "72225e2", "no"] {
        let read = template(&format!(
            "  version: {version}\n  variables: [{{name: a, value: {version}}}]"
        ));
        let Body::ResourceTemplate(body) = &read.specs[0].body else {
            panic!()
        };
        assert_eq!(
            (body.version.as_deref(), body.variables[0].value.as_deref()),
            (Some(version), Some(version))
        );
    }
}

#[test]
fn every_error_is_reported() {
    let read = template("  hook: {onInit: []}\n  stray:\n  versionState: activ\n  variables: [{value: '$(vars.x)$'}]");
    let mut found = codes(&read);
    found.sort();
    let expected = [
        "Error invalid-value",
        "Error missing-key",
        "Error unknown-key",
        "Error unknown-root",
        "Warning unknown-key",
    ];
    assert_eq!(found, expected);
    assert_eq!(read.diagnostics[0].help.as_deref(), Some("did you mean `hooks`?"));
    assert!(read.specs.is_empty() && read.broken.len() == 1 && !read.has_unidentified_specs);
}

#[test]
fn a_key_that_is_not_acted_on_is_named_unless_it_is_empty() {
    assert_eq!(
        codes(&template("  contexts: [{data: {files: [{name: f, mountPath: /f}]}}]")),
        ["Error unsupported"]
    );
    assert_eq!(codes(&template("  artifactDriver: a")), ["Warning ignored-key"]);
    assert!(
        codes(&template(
            "  agents: []\n  hooks: {provider: {terraform: {deploy: {init: {}}}}}"
        ))
        .is_empty()
    );
}

#[test]
fn a_repeated_variable_is_an_error_only_if_the_two_differ() {
    assert_eq!(
        codes(&template("  variables: [{name: a, value: x}, {name: a, value: x}]")),
        ["Warning duplicate-name"]
    );
    assert_eq!(
        codes(&template("  variables: [{name: a, value: x}, {name: a, value: z}]")),
        ["Error duplicate-name"]
    );
}

#[test]
fn a_misspelt_key_is_one_error() {
    for (right, wrong) in [
        ("provider", "provder"),
        ("directoryPath", "directorypath"),
        ("apiVersion", "apiversion"),
    ] {
        let text = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: a}\n\
                    spec: {resources: [{name: a, provider: kubernetes, repositoryOptions: {directoryPath: a}}]}";
        let text = text.replace(right, wrong);
        assert_eq!(codes(&file(&text)), ["Error unknown-key"], "{wrong}");
    }
}

#[test]
fn a_rafay_export_loads() {
    let read = file(
        "apiVersion: eaas.envmgmt.io/v1\nkind: EnvironmentTemplate\nmetadata: {name: a, project: p, labels: {Tier: Gold}, \
         createdBy: {username: x}}\nspec:\n  Version: 1\n  versionState: Active\n  resources:\n  - {name: a, type: \
         unspecified, resourceOptions: null, dependsOn: {name: b}}\nstatus: {webhookSecret: s}",
    );
    assert!(read.diagnostics.is_empty(), "{:?}", read.diagnostics);
    let spec = &read.specs[0];
    assert_eq!(
        (spec.version(), spec.resources()[0].depends_on[0].name.as_str()),
        (Some("1"), "b")
    );
    assert_eq!(spec.metadata.labels["Tier"], "Gold");
}

#[test]
fn near_misses_hide_what_the_file_declares() {
    for head in [
        "apiversion: trueup/v1\nkind: Environment",
        "apiVersion: trueup/v2\nkind: Environment",
        "apiVersion: truup/v1\nkind: Environment",
        "apiVersion: v1\nkind: Environment",
        "kind: Environment",
        "apiVersion: trueup/v1\nkind: Enviroment",
        "apiVersion: trueup/v1\nkind: Environment\nmetadata: [",
    ] {
        let read = file(&format!("{head}\nmetadata: {{name: a}}\nspec: {{template: t}}"));
        assert!(read.has_unidentified_specs && read.specs.is_empty(), "{head}");
    }
    assert!(
        file("apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: a, projcet: b}\nspec: {template: t}")
            .has_unidentified_specs
    );
}

#[test]
fn other_yaml_is_left_alone() {
    for text in [
        "apiVersion: tanka.dev/v1alpha1\nkind: Environment\nmetadata: {name: a}",
        "kind: {{ .Values.kind }}\nannotations: {trueup/prune: 'false'}",
        "- a\n- b",
        "",
    ] {
        let read = file(text);
        assert!(
            read.has_other_content && !read.has_specs() && read.diagnostics.is_empty(),
            "{text}"
        );
    }
    assert_eq!(
        codes(&file("apiVersion: gitops.k8smgmt.io/v3\nkind: Pipeline")),
        ["Notice unsupported-kind"]
    );
}

#[test]
fn meaning_ignores_order_descriptions_and_sharing() {
    let meaning = |spec: &str| template(spec).specs[0].content_digest();
    let original = meaning("  version: v1\n  variables: [{name: a, value: '1'}, {name: b}]");
    let reworded = "  variables: [{name: b, options: {description: x, required: false}}, {value: 1, name: a}] # note\n  \
                    version: v1\n  sharing: {enabled: true, projects: ['*']}\n  disabledVersions: [v0]";
    assert_eq!(meaning(reworded), original);
    assert_ne!(
        meaning("  version: v1\n  variables: [{name: a, value: '2'}, {name: b}]"),
        original
    );
}

#[test]
fn a_file_over_the_limit_is_an_error() {
    assert_eq!(
        codes(&template(&format!("# {}", "x".repeat(5 << 20)))),
        ["Error limit-exceeded"]
    );
}
