//! Runs one scenario for every provider: a sync converges, a second sync changes nothing, drift is seen, and a destroy
//! waits for approval.

use std::fs;

use super::*;
use crate::clouds::hcp_server::Hcp;
use crate::clouds::rancher_server::Rancher;
use crate::clouds::{approve, connected, declare, to_hcp, to_rancher};
use crate::tasks::script;

/// `exists` asks the target itself. `tamper` is `None` where trueup can see no drift.
fn scenario(sandbox: &Sandbox, exists: &dyn Fn() -> bool, writes: &dyn Fn() -> String, tamper: Option<&dyn Fn()>) {
    assert!(!sandbox.json("plan").exits(0).changes().is_empty() && !exists());
    assert!(!sandbox.sync().exits(0).changes().is_empty() && exists());
    let written = writes();
    sandbox.assert_settled();
    assert_eq!(writes(), written);
    assert!(sandbox.json("plan --exit-code").exits(0).changes().is_empty());
    sandbox.json("drift").exits(0);
    if let Some(tamper) = tamper {
        tamper();
        assert_eq!(sandbox.json("drift").exits(3).env("a")["drifted"], true);
        if sandbox.json("drift --repair").code != 0 {
            approve(sandbox).exits(0);
        }
        sandbox.json("drift").exits(0);
    }
    assert_eq!(sandbox.remove("a.yaml").sync().exits(3).states(), ["a waiting"]);
    assert!(exists());
    approve(sandbox).exits(0);
    assert!(!exists());
    sandbox.assert_settled();
}

fn modified(path: &std::path::Path) -> String {
    format!("{:?}", path.metadata().unwrap().modified())
}

fn objects(provider: &str) {
    let (sandbox, ns) = (
        connected(&format!("kubernetes: {{kubeconfig: '{}'}}", kubeconfig())),
        unique("test"),
    );
    kubectl(&format!("create namespace {ns}"));
    declare(&sandbox, provider, json!({"namespace": ns}), json!({}));
    sandbox.write(
        "r/c.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: v}}",
    );
    let tamper = || _ = kubectl(&format!("patch -n {ns} configmap/c -p {}", json!({"data": {"k": "x"}})));
    let revision = || live(&ns, "configmap/c")["metadata"]["resourceVersion"].to_string();
    scenario(
        &sandbox,
        &|| !live(&ns, "configmap/c").is_null(),
        &revision,
        Some(&tamper),
    );
}

fn module(provider: &str) {
    let sandbox = with_tofu(connected(""));
    let (file, input) = (
        sandbox.world("made"),
        sandbox.write("../world/input", "one").world("input"),
    );
    let (file_name, input_name) = (file.display(), input.display());
    let module = format!(
        "resource \"terraform_data\" \"x\" {{\n input = file(\"{input_name}\")\n provisioner \"local-exec\" {{ command = \"touch {file_name}\" }}\n \
         provisioner \"local-exec\" {{\n when = destroy\n command = \"rm {file_name}\"\n }}\n}}\n"
    );
    declare(&sandbox, provider, json!({}), json!({})).write("r/main.tf", module);
    scenario(
        &sandbox,
        &|| file.exists(),
        &|| modified(&file),
        Some(&|| fs::write(&input, "two").unwrap()),
    );
}

/// Declares a resource for a provider that has no source folder.
fn sourceless(provider: &str, options: Value, sandbox: &Sandbox) {
    declare(sandbox, provider, options, json!({})).edit("a.yaml", r#","repositoryOptions":{"directoryPath":"r"}"#, "");
}

fn has_output(sandbox: &Sandbox, name: &str) -> bool {
    sandbox.run(&format!("outputs a r {name}")).code == 0
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn kubernetes() {
    objects("kubernetes");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn openshift() {
    objects("openshift");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn opentofu() {
    module("opentofu");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn terraform() {
    module("terraform");
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn heat() {
    let stack = super::heat::Stack::new();
    let file = stack.sandbox.world("f");
    scenario(
        &stack.sandbox,
        &|| file.exists(),
        &|| stack.live()["updated_time"].to_string(),
        Some(&|| fs::remove_file(&file).unwrap()),
    );
}

#[test]
fn hcp_terraform() {
    let hcp = Hcp::start();
    let sandbox = connected(&to_hcp(&hcp));
    declare(&sandbox, "hcpterraform", json!({}), json!({}))
        .write("r/main.tf.json", r#"{"resource": {"t": {"x": {"a": 1}}}}"#);
    let tamper = || {
        hcp.service()
            .model
            .workspace("a-r")
            .unwrap()
            .real
            .get_mut("t.x")
            .unwrap()["a"] = json!(2)
    };
    scenario(
        &sandbox,
        &|| hcp.service().model.workspace("a-r").is_some(),
        &|| hcp.service().writes.join(" "),
        Some(&tamper),
    );
}

#[test]
fn rancher() {
    let rancher = Rancher::start("v2.11.3");
    let sandbox = connected(&to_rancher(&rancher));
    declare(&sandbox, "rancher", json!({}), json!({})).write("r/t.yaml", "rkeConfig: {network: {plugin: canal}}");
    let tamper = || {
        rancher.edit(&rancher.revisions()[0]["id"], |revision| {
            revision["enabled"] = json!(false)
        })
    };
    scenario(
        &sandbox,
        &|| !rancher.templates().is_empty(),
        &|| rancher.writes().len().to_string(),
        Some(&tamper),
    );
}

#[test]
fn files() {
    let sandbox = connected("");
    declare(&sandbox, "system", json!({"kind": "files"}), json!({})).write("r/f", "one");
    let file = sandbox.path("files/default/a/r/f");
    scenario(
        &sandbox,
        &|| file.exists(),
        &|| modified(&file),
        Some(&|| fs::write(&file, "two").unwrap()),
    );
}

#[test]
fn custom() {
    let sandbox = connected("");
    let task = script(
        &sandbox,
        "t",
        "if [ $TRUEUP_ACTION = destroy ]; then rm $WORLD/f; else touch $WORLD/f; fi",
        json!({}),
    );
    sourceless("custom", json!({"tasks": [task]}), &sandbox);
    scenario(
        &sandbox,
        &|| sandbox.world("f").exists(),
        &|| modified(&sandbox.world("f")),
        None,
    );
}

#[test]
fn credential() {
    let sandbox = connected("");
    sourceless("system", json!({"kind": "credential"}), &sandbox);
    scenario(
        &sandbox,
        &|| has_output(&sandbox, "secret"),
        &|| sandbox.run("outputs a r secret --reveal").stdout,
        None,
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn cluster() {
    let sandbox = connected("");
    let access = json!({"server": setting("RIG_KUBE_URL"), "caCert": fs::read_to_string(setting("RIG_KUBE_CA")).unwrap(), "token": "$(secret.s)$"});
    sourceless("system", json!({"kind": "cluster", "cluster": access}), &sandbox);
    scenario(
        &sandbox,
        &|| has_output(&sandbox, "server"),
        &|| sandbox.run("outputs a r kubeconfig --reveal").stdout,
        None,
    );
}
