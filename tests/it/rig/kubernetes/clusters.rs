//! Tests `system` clusters: an environment deploys into a cluster that it has made.

use crate::rig::*;
use crate::tasks::{document, script};

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_environment_deploys_into_a_cluster_made_of_its_own_outputs() {
    let (sandbox, namespace) = (Sandbox::new(), unique("own"));
    let kubeconfig = kubectl("config view --raw --minify --flatten -o json");
    let token = kubeconfig.parse::<Value>().unwrap()["users"][0]["user"]["token"].as_str().unwrap().to_owned();
    let give = |text: &str| std::fs::write(sandbox.world("made"), json!({"access": {"value": text, "sensitive": true}}).to_string()).unwrap();
    let resources = json!([
        {"name": "maker", "provider": "custom", "providerOptions": {"custom": {"tasks": [script(&sandbox, "make", "cat $WORLD/made > $TRUEUP_OUTPUTS", json!({}))]}}},
        {"name": "there", "provider": "system", "providerOptions": {"system": {"kind": "cluster", "cluster": {"kubeconfig": "$(resource.maker.task.make.output.access)$"}}}},
        {"name": "app", "cluster": "there", "provider": "kubernetes", "providerOptions": {"kubernetes": {"namespace": namespace}}, "repositoryOptions": {"directoryPath": "app"}},
    ]);
    sandbox.write("app/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {key: git}}");
    sandbox.write("a.yaml", document("Environment", "a", json!({"resources": resources}))).commit();
    sandbox.json("plan").exits(0).says("planned once the resources before it are applied");

    give(&kubeconfig.replace("\"token\": ", "\"tokenFile\": "));
    sandbox.json("sync").exits(1).says("its kubeconfig has `tokenFile`");
    give(&kubeconfig);
    sandbox.run("run a deploy --wait").exits(0);
    let parts = json!({"server": setting("RIG_KUBE_URL"), "caCert": std::fs::read_to_string(setting("RIG_KUBE_CA")).unwrap(), "token": "sealed://token"});
    sandbox.configure("secrets: {token: {env: TOKEN}}").set_env("TOKEN", &token);
    let by_kubeconfig = resources[1]["providerOptions"]["system"]["cluster"].to_string();
    assert_eq!(sandbox.edit("a.yaml", &by_kubeconfig, &parts.to_string()).sync().exits(0).outputs("there")["server"], parts["server"]);
    kubectl(&format!("patch -n {namespace} configmap/map -p {}", json!({"data": {"key": "hand"}})));
    sandbox.json("drift --repair").exits(0);
    assert_eq!(live(&namespace, "configmap/map")["data"]["key"], "git");
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(0);
    assert!(live(&namespace, "configmap/map").is_null());
    sandbox.assert_never_shown(&token);
}
