//! Tests that a plan shows everything that a delete takes with it.

use super::*;

fn namespace(name: &str) -> String {
    format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}")
}

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

fn is_alive(namespace: &str, object: &str) -> bool {
    let found = live(namespace, object);
    !found.is_null() && found["metadata"]["deletionTimestamp"].is_null()
}

/// Asserts that neither `sync --yes` nor `approve --yes` lets the plan go ahead.
#[track_caller]
fn assert_needs_its_digest(sandbox: &Sandbox) {
    sandbox.run("sync --yes").exits(3);
    assert_eq!(sandbox.json("approve a --yes").errors(), ["plan-needed"]);
}

/// Syncs an Environment `a` that owns its Namespace and has `approval: never`. It also owns a ClusterRole, so that one
/// object stays when the Namespace goes.
fn with_namespace() -> (Sandbox, String) {
    let (sandbox, ns) = cluster();
    let role = format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {ns}}}}}");
    sandbox.write(
        "a.yaml",
        env("a", &ns, "wait: false").replace("resources:", "approval: never, resources:"),
    );
    sandbox
        .write("a/ns.yaml", namespace(&ns))
        .write("a/role.yaml", role)
        .sync()
        .exits(0);
    (sandbox, ns)
}

fn define(group: &str) {
    assert!(
        kubectl_with("create -f -", &crd(group, "Db", "Namespaced"))
            .status
            .success()
    );
    kubectl(&format!("wait --for condition=established crd/dbs.{group}"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_namespace_keeps_a_claim_that_was_kept() {
    let (sandbox, ns) = with_namespace();
    // No controller in the rig removes a claim's finalizer, so the wait for a deletion is kept short.
    sandbox.edit("a.yaml", "wait: false", "wait: false, timeoutSeconds: 1");
    let mut kept = claim("data");
    kept["metadata"]["annotations"] = json!({"trueup/prune": "false"});
    sandbox.write("a/claim.yaml", kept.to_string()).sync().exits(0);
    sandbox.remove("a/claim.yaml").sync().exits(0);
    sandbox.remove("a/ns.yaml").commit();
    sandbox
        .run("plan --format markdown")
        .says(&format!("core/PersistentVolumeClaim/{ns}/data"));
    let expected = [
        format!("delete core/Namespace/{ns}"),
        format!("delete core/PersistentVolumeClaim/{ns}/data"),
    ];
    assert_eq!(sandbox.json("sync").exits(3).changes(), expected);
    assert_needs_its_digest(&sandbox);
    assert!(is_alive(&ns, "pvc/data"));
    sandbox.approve("a").json("sync");
    assert!(!is_alive(&ns, &format!("namespace/{ns}")));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_comes_after_the_approval_makes_it_lapse() {
    let (sandbox, ns) = with_namespace();
    create(&ns, claim("first"));
    sandbox.remove("a/ns.yaml").sync().exits(3);
    sandbox.approve("a");
    create(&ns, claim("second"));
    sandbox.json("sync").exits(3).says(&format!(
        "it would now also delete core/PersistentVolumeClaim/{ns}/second"
    ));
    assert!(is_alive(&ns, "pvc/first"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_comes_just_before_the_delete_stops_it() {
    let (sandbox, ns) = with_namespace();
    let wait = "touch $WORLD/began; until [ -e $WORLD/go ]; do sleep 0.05; done";
    let hook = crate::tasks::script(&sandbox, "slow", wait, json!({}));
    let hooks = json!({"provider": {"kubernetes": {"destroy": {"destroy": {"before": [hook]}}}}});
    sandbox
        .edit("a.yaml", "name: app,", &format!("name: app, hooks: {hooks},"))
        .sync()
        .exits(0);
    sandbox
        .write("b.yaml", files_env("b", "a", ""))
        .remove("a.yaml")
        .commit();
    let sync = sandbox.start("sync --yes");
    eventually("the hook runs", || sandbox.world("began").exists());
    create(&ns, claim("late"));
    std::fs::write(sandbox.world("go"), "").unwrap();
    assert_ne!(sync.wait().code, 0);
    assert!(is_alive(&ns, "pvc/late"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_namespace_keeps_what_was_left_running() {
    let (sandbox, ns) = with_namespace();
    sandbox.write(
        "b.yaml",
        env("b", &ns, "").replace("resources:", "deletionPolicy: orphan, resources:"),
    );
    sandbox.write("b/c.yaml", config("left", "1")).sync().exits(0);
    sandbox.remove("b.yaml").sync().exits(0);
    sandbox.remove("a/ns.yaml").sync().exits(3).says("left running");
    assert_needs_its_digest(&sandbox);
    assert!(is_alive(&ns, "configmap/left"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_definition_with_the_objects_of_others_waits() {
    let (sandbox, ns) = with_namespace();
    let group = format!("{ns}.example.com");
    sandbox
        .write("a/crd.yaml", crd(&group, "Db", "Namespaced"))
        .sync()
        .exits(0);
    kubectl(&format!("wait --for condition=established crd/dbs.{group}"));
    create(
        &ns,
        json!({"apiVersion": format!("{group}/v1"), "kind": "Db", "metadata": {"name": "theirs"}}),
    );
    let waiting = sandbox.remove("a/crd.yaml").sync().exits(3);
    assert!(
        waiting
            .diff(&format!("{group}/Db/{ns}/theirs"))
            .contains("somebody else made it")
    );
    assert_needs_its_digest(&sandbox);
    assert!(is_alive(&ns, &format!("dbs.{group}/theirs")));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_prune_that_takes_a_claim_or_stands_for_data_waits() {
    let (sandbox, ns) = cluster();
    let group = format!("{ns}.example.com");
    define(&group);
    let object = |name: &str| format!("{{apiVersion: {group}/v1, kind: Db, metadata: {{name: {name}}}}}");
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/c.yaml", config("c", "1"));
    for name in ["plain", "owner", "finalized"] {
        sandbox.write(&format!("a/{name}.yaml"), object(name));
    }
    sandbox.sync().exits(0);
    let mut owned = claim("data");
    let owner = uid(&ns, &format!("dbs.{group}/owner"));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": format!("{group}/v1"), "kind": "Db", "name": "owner", "uid": owner}]);
    create(&ns, owned);
    kubectl(&format!(
        "patch -n {ns} dbs.{group}/finalized --type merge -p {}",
        json!({"metadata": {"finalizers": ["example.com/db"]}})
    ));

    sandbox.remove("a/plain.yaml").sync().exits(0);
    sandbox.remove("a/finalized.yaml").sync().exits(3);
    sandbox.write("a/finalized.yaml", object("finalized"));
    let expected = [
        format!("delete {group}/Db/{ns}/owner"),
        format!("delete core/PersistentVolumeClaim/{ns}/data"),
    ];
    assert_eq!(sandbox.remove("a/owner.yaml").sync().exits(3).changes(), expected);
    assert!(is_alive(&ns, "pvc/data") && is_alive(&ns, &format!("dbs.{group}/finalized")));
}
