//! Tests the settings that choose and change a source's objects: `kustomize`, `directory`, `commonMetadata`, `skip`
//! and `prune`.

use super::*;

/// Returns the names of the ConfigMaps in a namespace, in order.
pub fn config_names(namespace: &str) -> Vec<String> {
    let listed = kubectl(&format!("get -n {namespace} configmaps -o name"));
    let names = listed.lines().map(|line| line.replace("configmap/", ""));
    names.filter(|name| name != "kube-root-ca.crt").collect()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn kustomize_settings_are_written_into_the_folders_own_kustomization() {
    let (sandbox, ns) = cluster();
    let options = format!(
        "wait: false, commonMetadata: {{labels: {{a: common}}, annotations: {{owner: ops}}}}, \
         kustomize: {{namespace: {ns}, namePrefix: new-, nameSuffix: -x, components: [../extra], \
         images: [{{name: shop, newTag: '2'}}], replicas: [{{name: web, count: 0}}], \
         labels: [{{pairs: {{tier: front}}, includeTemplates: true}}], commonAnnotations: {{note: all}}, \
         patches: [{{target: {{kind: ConfigMap, name: c}}, patch: '- {{op: replace, path: /data/k, value: patched}}'}}]}}"
    );
    let own =
        "{namespace: other, namePrefix: old-, resources: [web.yaml, c.yaml], images: [{name: shop, newTag: '1'}]}";
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [e.yaml]}";
    sandbox
        .write("a.yaml", env("a", &ns, &options))
        .write("a/kustomization.yaml", own)
        .write("a/web.yaml", deployment("shop"))
        .write("a/c.yaml", config("c", "one"))
        .write("extra/kustomization.yaml", component)
        .write("extra/e.yaml", config("e", "one"));
    sandbox.run("validate").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(config_names(&ns), ["new-c-x", "new-e-x"]);
    assert_eq!(live(&ns, "configmap/new-c-x")["data"]["k"], "patched");
    let web = live(&ns, "deployment/new-web-x");
    assert_eq!(container(&web)["image"], "shop:2");
    assert_eq!(web["spec"]["replicas"], 0);
    assert_eq!(web["metadata"]["labels"], json!({"a": "common", "tier": "front"}));
    assert_eq!(web["metadata"]["annotations"]["owner"], "ops");
    assert_eq!(
        web["spec"]["template"]["metadata"],
        json!({"labels": {"a": "b", "tier": "front"}, "annotations": {"note": "all"}})
    );
    sandbox.assert_settled();

    sandbox.write("extra/e.yaml", config("e", "two")).sync().exits(0);
    assert_eq!(live(&ns, "configmap/new-e-x")["data"]["k"], "two");
    sandbox.remove("extra").sync().exits(1).says("kustomize.components");
    assert_eq!(config_names(&ns), ["new-c-x", "new-e-x"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_folder_may_mix_manifests_and_kustomizations() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/top.yaml", config("top", "one"))
        .write("a/app/kustomization.yaml", "{namePrefix: app-, resources: [c.yaml]}")
        .write("a/app/c.yaml", config("c", "one"))
        .write("a/app/unlisted.yaml", config("unlisted", "one"));
    sandbox.sync().exits(0);
    assert_eq!(config_names(&ns), ["app-c", "top"]);
    sandbox
        .write("a/deep/er/new.yaml", config("new", "one"))
        .sync()
        .exits(0);
    assert_eq!(config_names(&ns), ["app-c", "new", "top"]);

    // Kustomizations alone may be a base and its overlays, so the spec has to ask for them.
    sandbox.remove("a/top.yaml").remove("a/deep");
    sandbox.sync().exits(1).says("nested-source").says("generate: true");
    assert_eq!(config_names(&ns), ["app-c", "new", "top"]);
    sandbox
        .write("a.yaml", env("a", &ns, "kustomize: {generate: true}"))
        .commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(config_names(&ns), ["app-c"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn directory_chooses_files_and_skip_chooses_objects() {
    let (sandbox, ns) = cluster();
    let options = "directory: {include: ['*.yaml'], exclude: ['{values,ci/*}.yaml']}, \
                   skip: ['*.fluxcd.io', {group: core, kind: ConfigMap, name: 'tmp-*'}]";
    let flux_object = "{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: g}}";
    sandbox
        .write("a.yaml", env("a", &ns, options))
        .write("a/top.yaml", config("top", "one") + &config("tmp-1", "one"))
        .write("a/flux.yaml", flux_object)
        .write("a/sub/deep.yaml", config("deep", "one"))
        .write("a/other.yml", config("other", "one"))
        .write("a/values.yaml", "not: a manifest")
        .write("a/ci/job.yaml", "not: a manifest");
    sandbox.run("validate").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(config_names(&ns), ["deep", "top"]);
    sandbox
        .edit("a.yaml", "directory: {", "directory: {recurse: false, ")
        .commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(config_names(&ns), ["top"]);

    // A filter that leaves nothing must not empty the namespace unasked.
    sandbox.edit("a.yaml", "'tmp-*'", "'*'");
    assert_ne!(sandbox.sync().code, 0);
    assert_eq!(config_names(&ns), ["top"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn with_prune_off_an_object_that_leaves_git_is_left_running() {
    let (sandbox, ns) = cluster();
    sandbox.write("a.yaml", env("a", &ns, ""));
    for name in ["first", "second", "third"] {
        sandbox.write(&format!("a/{name}.yaml"), config(name, "one"));
    }
    sandbox.sync().exits(0);

    // The setting counts from the very commit that adds it.
    sandbox
        .write("a.yaml", env("a", &ns, "prune: false"))
        .remove("a/first.yaml");
    let plan = sandbox.json("plan").says("left running");
    assert_eq!(plan.changes(), [""; 0]);
    sandbox.sync().exits(0).says("left running");
    sandbox.remove("a/second.yaml").sync().exits(0);
    assert_eq!(config_names(&ns), ["first", "second", "third"]);
    sandbox.assert_settled();

    // What was left running is no longer trueup's, so turning the setting on again deletes nothing.
    sandbox.write("a.yaml", env("a", &ns, "")).commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(config_names(&ns), ["first", "second", "third"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn with_prune_off_a_removed_resource_is_left_running() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "prune: false"))
        .write("a/c.yaml", config("c", "one"))
        .write("site/index.html", "");
    sandbox.sync().exits(0);
    let other = format!("resources: [{{name: site, {}}}]", files("site"));
    sandbox.write("a.yaml", spec("Environment", "a", &other)).commit();
    sandbox.json("sync --yes").exits(0).says("left running");
    assert_eq!(config_names(&ns), ["c"]);
    sandbox.assert_settled();
}

#[test]
fn a_setting_that_cannot_work_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.write("a/kustomization.yaml", "resources: []");
    for (options, message) in [
        ("skip: [{}]", "remove an empty item"),
        ("directory: {include: ['{a']}", "unclosed"),
        ("directory: {recurse: false}", "is a kustomization"),
        ("substitute: {variables: {1x: a}}", "cannot be a variable's name"),
        ("substitute: {from: [{name: a, key: b}]}", "are for Helm values"),
        (
            "helm: {releaseName: a}, kustomize: {namePrefix: a}",
            "cannot be used with a chart",
        ),
        ("helm: {chartValuesFiles: [a.yaml]}", "for a chart from a repository"),
    ] {
        sandbox.write("a.yaml", env("a", "shop", options));
        sandbox.run("validate").exits(1).says(message);
    }
}
