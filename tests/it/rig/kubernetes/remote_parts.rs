//! Tests what a kustomization takes from elsewhere: remote bases and `helmCharts`.

use super::settings::config_names;
use super::sops::{encrypt, new_key};
use super::values::{publish_chart, write_chart_of};
use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_remote_base_is_fetched_at_its_ref_and_only_from_a_granted_repository() {
    let ((sandbox, ns), library) = (cluster(), Sandbox::new());
    library
        .write("base/kustomization.yaml", "resources: [../shared/c.yaml]")
        .write("shared/c.yaml", config("c", "one"))
        .commit();
    library.git("tag v1");
    let second = library.write("shared/c.yaml", config("c", "two")).commit();
    let climbing = "resources: [../../../a/own.yaml]";
    let third = library.write("base/kustomization.yaml", climbing).commit();
    let url = format!("file://{}", library.path("repo").display());
    let sync_at = |query: &str| {
        let kustomization = format!("resources: [own.yaml, '{url}//base{query}']");
        sandbox.write("a/kustomization.yaml", kustomization).sync()
    };
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/own.yaml", config("own", "one"));
    sync_at("?ref=v1").exits(1).says("repositories");
    sandbox.run("validate").exits(0).says("not checked offline");

    sandbox.configure(&format!("repositories: {{'{url}': {{}}}}"));
    sync_at("?ref=v1").exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "one");
    sandbox.assert_settled();
    sync_at(&format!("?ref={second}")).exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "two");

    sync_at("").exits(1).says("?ref=TAG");
    sync_at("?ref=v9").exits(1).says("v9");
    sync_at(&format!("?ref={third}"))
        .exits(1)
        .says("outside its own repository");
    assert_eq!(config_names(&ns), ["c", "own"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn helm_charts_come_from_git_or_a_repository_and_are_given_no_secret() {
    let (sandbox, ns) = cluster();
    write_chart_of(&sandbox, "a/charts/shop", "list .Release.Name .Values.k | join \" \"");
    let sync_chart = |more: &str| {
        let kustomization = format!("helmCharts: [{{name: shop, releaseName: web, valuesFile: values.yaml, {more}}}]");
        sandbox.write("a/kustomization.yaml", kustomization).sync()
    };
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/charts/shop/values.yaml", "k: default")
        .write("a/values.yaml", "k: local");
    sync_chart("").exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "web local");

    let url = publish_chart(&sandbox, "a/charts/shop");
    let remote = format!("repo: '{url}', version: 1.0.0");
    sandbox.remove("a/charts").write("a/values.yaml", "k: remote");
    sync_chart(&remote).exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "web remote");
    sandbox.run("validate").exits(0);
    sandbox.assert_settled();
    sync_chart(&format!("repo: '{url}'")).exits(1).says("has no version");
    sync_chart(&format!("{remote}, nameTemplate: x"))
        .exits(1)
        .says("`nameTemplate` is not supported");

    let recipient = new_key(&sandbox, "key");
    sandbox.configure("sops: {ageKeys: [{file: key}]}");
    encrypt(&sandbox, &recipient, "a/values.yaml", "k: chart-values-secret\n", &[]);
    sync_chart(&remote).exits(1).says("may not be given");
    sandbox.assert_never_shown("chart-values-secret");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_in_helm_charts_is_not_given_an_encrypted_file_of_its_own() {
    let (sandbox, ns) = cluster();
    let recipient = new_key(&sandbox, "key");
    write_chart_of(&sandbox, "a/charts/shop", ".Values.k");
    encrypt(
        &sandbox,
        &recipient,
        "a/charts/shop/values.yaml",
        "k: chart-default-secret\n",
        &[],
    );
    sandbox
        .configure("sops: {ageKeys: [{file: key}]}")
        .write("a.yaml", env("a", &ns, ""))
        .write("a/kustomization.yaml", "helmCharts: [{name: shop, releaseName: web}]");
    sandbox.sync().exits(1);
    // A file is decrypted once anything in the kustomization names it, and the chart would then read it too.
    let generator = "secretGenerator: [{name: s, files: [charts/shop/values.yaml]}]\nhelmCharts";
    sandbox.edit("a/kustomization.yaml", "helmCharts", generator);
    sandbox.sync().exits(1).says("may not be given");
    sandbox.assert_never_shown("chart-default-secret");
    assert_eq!(written_in(&ns), [""; 0]);
}
