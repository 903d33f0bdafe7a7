//! Tests of reading and checking cluster templates.

use super::*;
use crate::model::source::document_schema::child_schema;

/// Reads a template. Each diagnostic is returned as its code and its pointer into the file.
fn read_text(text: &str) -> (Option<ClusterTemplate>, Vec<String>) {
    let (template, diagnostics) = read(
        &Origin::default(),
        text.as_bytes(),
        &Limits::default(),
        Expressions::Evaluated,
    );
    let summaries = diagnostics
        .iter()
        .map(|diagnostic| format!("{} {}", diagnostic.code, diagnostic.anchor.as_ref().unwrap().pointer))
        .collect();
    (template, summaries)
}

#[test]
fn the_schema_has_every_documented_property() {
    let documented = include_str!("../../../../tests/lists/rancher-paths.txt");
    assert!(documented.lines().count() > 300);
    for (path, expected_type) in documented.lines().filter_map(|line| line.split_once(' ')) {
        let schema = path.split('.').fold(&TEMPLATE_SCHEMA.json, child_schema);
        assert_eq!(schema["type"], expected_type, "{path}");
    }
}

const IN_REFERENCE_SPELLING: &str = "\
rkeConfig:
  addonsIncludes: [a]
  addonJobTimeout: 30
  kubernetesVersion: 1.20
  cloudProvider:
    vsphereCloudProvider:
      virtualCenters: [{name: vc.example, password: p, soapRoundtripCount: 2}]
  services:
    kubeApi:
      extraArgs: {a_b: 1}
      auditLog: {enabled: true, configuration: {policy: 'apiVersion: v1'}}
clusterAuthEndpoint: {enabled: true}";

const IN_EXPORT_SPELLING: &str = "\
rancher_kubernetes_engine_config:
  type: rancherKubernetesEngineConfig
  addons_include: [a]
  addon_job_timeout: '30'
  addons: null
  kubernetes_version: '1.20'
  cloud_provider:
    vsphere_cloud_provider:
      virtual_center: {vc.example: {password: p, soap-roundtrip-count: 2}}
  services:
    kube-api:
      extra_args: {a_b: '1'}
      audit_log: {enabled: 'true', configuration: {policy: {api_version: v1}}}
local_cluster_auth_endpoint: {enabled: yes}";

#[test]
fn both_spellings_give_the_same_request() {
    let expected = json!({
        "rancherKubernetesEngineConfig": {
            "addonsInclude": ["a"],
            "addonJobTimeout": 30,
            "kubernetesVersion": "1.20",
            "cloudProvider": {
                "vsphereCloudProvider": {"virtualCenter": {"vc.example": {"password": "p", "soap-roundtrip-count": 2}}},
            },
            "services": {
                "kubeApi": {
                    "extraArgs": {"a_b": "1"},
                    "auditLog": {"enabled": true, "configuration": {"policy": {"apiVersion": "v1"}}},
                },
            },
        },
        "localClusterAuthEndpoint": {"enabled": true},
    });
    for text in [IN_REFERENCE_SPELLING, IN_EXPORT_SPELLING] {
        let (template, diagnostics) = read_text(text);
        assert_eq!(diagnostics, Vec::<String>::new());
        let revision = template.unwrap().revisions.remove(0);
        assert_eq!(revision.body["clusterConfig"], expected);
        assert_eq!(revision.secrets().collect::<Vec<_>>(), ["p"]);
    }
}

/// Returns the diagnostics of a template whose first revision is valid, named `b` and the default. The second revision
/// has these `fields`, and this content in its `rke_config`.
fn check_second_revision(fields: &str, rke_config: &str) -> Vec<String> {
    let first = "{name: b, default: true, clusterConfig: {rkeConfig: {}}}";
    let second = format!("{{{fields}, cluster_config: {{rke_config: {{{rke_config}}}}}}}");
    let (_, diagnostics) = read_text(&format!("name: t\ntemplate_revisions: [{first}, {second}]"));
    diagnostics
}

#[test]
fn each_mistake_is_reported_at_the_key_that_the_file_uses() {
    let with_question = |question: &str| format!("name: a, questions: [{{{question}}}]");
    for (fields, rke_config, expected) in [
        ("name: a, default: true".into(), "", "invalid-value /default"),
        ("name: b".into(), "", "invalid-value /name"),
        (
            "name: a".into(),
            "netwrok: {}",
            "unknown-key /cluster_config/rke_config/netwrok",
        ),
        (
            "name: a".into(),
            "network: {plugin: cilium}",
            "invalid-value /cluster_config/rke_config/network/plugin",
        ),
        (
            "name: a".into(),
            "addon_job_timeout: 1, addonJobTimeout: 2",
            "duplicate-key /cluster_config/rke_config/addonJobTimeout",
        ),
        (
            "name: a".into(),
            "kubernetes_version: 1.30.x",
            "invalid-value /cluster_config/rke_config/kubernetes_version",
        ),
        (
            with_question("variable: rkeConfig.network.plugn"),
            "",
            "unknown-reference /questions/0/variable",
        ),
        (
            with_question("variable: rkeConfig.network"),
            "",
            "unknown-reference /questions/0/variable",
        ),
        (
            with_question("variable: rkeConfig.addonJobTimeout, type: int, default: soon"),
            "",
            "invalid-value /questions/0/default",
        ),
        (
            with_question("variable: enableNetworkPolicy, type: bool"),
            "",
            "invalid-value /questions/0/type",
        ),
        (
            with_question("variable: dockerRootDir, type: boolean"),
            "",
            "invalid-value /questions/0/type",
        ),
    ] {
        let expected = expected.replace(' ', " /template_revisions/1");
        assert_eq!(check_second_revision(&fields, rke_config), [expected]);
    }
}

#[test]
fn the_variable_of_a_question_is_converted_to_the_spelling_of_the_api() {
    for (variable, api_path) in [
        (
            "rke_config.private_registries[0].password",
            "rancherKubernetesEngineConfig.privateRegistries[0].password",
        ),
        (
            "rkeConfig.services.kubelet.extraArgs.a.b",
            "rancherKubernetesEngineConfig.services.kubelet.extraArgs.a.b",
        ),
    ] {
        assert_eq!(find_setting(variable).unwrap().api_path, api_path);
    }
}
