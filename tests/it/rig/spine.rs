use base64::Engine;

use super::*;

#[test]
#[ignore = "needs Gitea, Kubernetes and OpenTofu: tests/run"]
fn a_merge_becomes_a_running_environment_and_a_commit_status() {
    let (sandbox, name) = (with_tofu(Sandbox::new()), unique("dev"));
    let (hosted, namespace) = (Hosted::new(&sandbox), format!("shop-{name}"));
    sandbox.set_env("KUBECONFIG", &kubeconfig()).configure(&hosted.config("path: cluster,")).copy_example();
    sandbox.edit("cluster/dev.yaml", "name: dev", &format!("name: {name}")).edit(
        "cluster/dev.yaml",
        "* * * * *",
        "@every 2s",
    );
    let first = push(&sandbox);
    let daemon = sandbox.serve();
    let config = |key: &str| live(&namespace, "configmap/api")["data"][key].clone();

    // The module's first apply waits, since the state folder is new. Its outputs then reach the cluster.
    eventually("the module waits", || sandbox.json("status").states() == [format!("{name} waiting")]);
    sandbox.run(&format!("approve {name}")).exits(0);
    eventually("the Deployment exists", || !live(&namespace, "deployment/api").is_null());
    assert_eq!(config("DB_HOST"), format!("{namespace}.db.internal"));
    eventually("it is pending", || !hosted.statuses(&first).is_empty());
    assert!(hosted.statuses(&first).iter().all(|state| state == "pending"));
    make_ready(&namespace, "api");
    eventually("it succeeds", || hosted.statuses(&first).last().unwrap() == "success");

    sandbox.git("checkout -qb debug");
    sandbox.edit("cluster/api/config.yaml", "info", "debug").run("bump --changed").exits(0);
    push(&sandbox);
    assert_eq!(sandbox.json("plan").exits(0).changes(), [format!("update core/ConfigMap/{namespace}/api")]);
    sandbox.git("checkout -q main");
    sandbox.git("merge -q --no-ff -m merge debug");
    let merge = push(&sandbox);
    eventually("v2 rolls out", || hosted.statuses(&merge) == ["pending", "success"]);
    assert_eq!(config("LOG_LEVEL"), "debug");
    assert_eq!(sandbox.json("versions").versions(), ["api v1 active", "api v2 active", "database v1 active"]);

    kubectl(&format!(r#"patch -n {namespace} configmap/api -p {{"data":{{"LOG_LEVEL":"by-hand"}}}}"#));
    eventually("the hand edit is repaired", || config("LOG_LEVEL") == "debug");

    assert!(!live(&namespace, "service/api").is_null());
    sandbox.remove("cluster/api/service.yaml").run("bump --changed").exits(0);
    let pruned = push(&sandbox);
    eventually("the prune succeeds", || hosted.statuses(&pruned) == ["pending", "success"]);
    assert!(live(&namespace, "service/api").is_null());

    daemon.stop().exits(0);
    let everything = || {
        (
            writes_in(&namespace),
            hosted.statuses(&pruned),
            sandbox.json("runs").report()["runs"].clone(),
            live(&namespace, "secret/api"),
        )
    };
    let before = everything();
    let daemon = sandbox.serve();
    sandbox.assert_settled();
    sandbox.run("drift").exits(0);
    daemon.stop().exits(0);
    assert!(before.0 > 0);
    assert_eq!(everything(), before);
    let password =
        base64::engine::general_purpose::STANDARD.decode(before.3["data"]["DB_PASSWORD"].as_str().unwrap()).unwrap();
    sandbox.assert_never_shown(&String::from_utf8(password).unwrap());
    sandbox.assert_never_shown(&setting("RIG_GITEA_TOKEN"));
}
