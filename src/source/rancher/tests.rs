use super::*;

fn read_text(text: &str) -> (Option<ClusterTemplate>, Vec<String>) {
    let (template, found) = read(&Origin::default(), text.as_bytes(), &Limits::default(), false);
    (template, found.iter().map(|one| format!("{} {}", one.code, one.anchor.as_ref().unwrap().pointer)).collect())
}

#[test]
fn no_property_of_the_reference_is_dropped() {
    let all = include_str!("../../../tests/lists/rancher-paths.txt").lines();
    assert!(all.clone().count() > 300);
    for (path, kind) in all.filter_map(|line| line.split_once(' ')) {
        let schema = path.split('.').fold(&TEMPLATE.json, |schema, step| crate::source::conform::inner(schema, step));
        assert_eq!(schema["type"], kind, "{path}");
    }
}

#[test]
fn both_spellings_come_to_the_same_request() {
    let reference = "rkeConfig:\n  addonsIncludes: [a]\n  addonJobTimeout: 30\n  kubernetesVersion: 1.20\n  cloudProvider:\n    vsphereCloudProvider:\n      \
        virtualCenters: [{name: vc.example, password: p, soapRoundtripCount: 2}]\n  services:\n    kubeApi:\n      extraArgs: {a_b: 1}\n      \
        auditLog: {enabled: true, configuration: {policy: 'apiVersion: v1'}}\nclusterAuthEndpoint: {enabled: true}";
    let export = "rancher_kubernetes_engine_config:\n  type: rancherKubernetesEngineConfig\n  addons_include: [a]\n  addon_job_timeout: '30'\n  addons: null\n  \
        kubernetes_version: '1.20'\n  cloud_provider:\n    vsphere_cloud_provider:\n      virtual_center: {vc.example: {password: p, soap-roundtrip-count: 2}}\n  \
        services:\n    kube-api:\n      extra_args: {a_b: '1'}\n      audit_log: {enabled: 'true', configuration: {policy: {api_version: v1}}}\n\
        local_cluster_auth_endpoint: {enabled: yes}";
    let rke = json!({
        "addonsInclude": ["a"], "addonJobTimeout": 30, "kubernetesVersion": "1.20",
        "cloudProvider": {"vsphereCloudProvider": {"virtualCenter": {"vc.example": {"password": "p", "soap-roundtrip-count": 2}}}},
        "services": {"kubeApi": {"extraArgs": {"a_b": "1"}, "auditLog": {"enabled": true, "configuration": {"policy": {"apiVersion": "v1"}}}}},
    });
    for text in [reference, export] {
        let (template, found) = read_text(text);
        assert_eq!(found, [""; 0]);
        let revision = template.unwrap().revisions.remove(0);
        assert_eq!(
            revision.body["clusterConfig"],
            json!({"rancherKubernetesEngineConfig": rke, "localClusterAuthEndpoint": {"enabled": true}})
        );
        assert_eq!(revision.secret_texts().collect::<Vec<_>>(), ["p"]);
    }
}

#[test]
fn each_rule_is_kept_and_points_at_what_was_written() {
    let faults = |first: &str, config: &str| {
        let second = "{name: b, default: true, clusterConfig: {rkeConfig: {}}}";
        read_text(&format!(
            "name: t\ntemplate_revisions: [{second}, {{{first}, cluster_config: {{rke_config: {{{config}}}}}}}]"
        ))
        .1
    };
    let asks = |question: &str| format!("name: a, questions: [{{{question}}}]");
    for (first, config, fault) in [
        ("name: a, default: true".into(), "", "invalid-value /default"),
        ("name: b".into(), "", "invalid-value /name"),
        ("name: a".into(), "netwrok: {}", "unknown-key /cluster_config/rke_config/netwrok"),
        ("name: a".into(), "network: {plugin: cilium}", "invalid-value /cluster_config/rke_config/network/plugin"),
        (
            "name: a".into(),
            "addon_job_timeout: 1, addonJobTimeout: 2",
            "duplicate-key /cluster_config/rke_config/addonJobTimeout",
        ),
        ("name: a".into(), "kubernetes_version: 1.30.x", "invalid-value /cluster_config/rke_config/kubernetes_version"),
        (asks("variable: rkeConfig.network.plugn"), "", "unknown-reference /questions/0/variable"),
        (asks("variable: rkeConfig.network"), "", "unknown-reference /questions/0/variable"),
        (
            asks("variable: rkeConfig.addonJobTimeout, type: int, default: soon"),
            "",
            "invalid-value /questions/0/default",
        ),
        (asks("variable: enableNetworkPolicy, type: bool"), "", "invalid-value /questions/0/type"),
        (asks("variable: dockerRootDir, type: boolean"), "", "invalid-value /questions/0/type"),
    ] {
        assert_eq!(faults(&first, config), [fault.replace(' ', " /template_revisions/1")]);
    }
    for (written, sent) in [
        ("rke_config.private_registries[0].password", "rancherKubernetesEngineConfig.privateRegistries[0].password"),
        ("rkeConfig.services.kubelet.extraArgs.a.b", "rancherKubernetesEngineConfig.services.kubelet.extraArgs.a.b"),
    ] {
        assert_eq!(check::field(&CONFIG.json, written).unwrap().0, sent);
    }
}
