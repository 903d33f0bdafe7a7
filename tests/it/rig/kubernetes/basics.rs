//! Tests syncing, pruning, and handing objects from one environment to another.

use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_kustomization_syncs_and_a_second_sync_sends_no_write() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("base/web.yaml", deployment("'app:$(environment.name)$'"));
    sandbox.write("base/kustomization.yaml", "resources: [web.yaml]");
    sandbox
        .write(
            "a/kustomization.yaml",
            "resources: [../base]\nconfigMapGenerator: [{name: c, literals: [k=one]}]",
        )
        .sync()
        .exits(0);
    assert_eq!(
        live(&ns, "deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"],
        "app:a"
    );
    let writes = writes_in(&ns);
    make_ready(&ns, "web");
    sandbox.assert_settled();
    assert_eq!((writes, writes_in(&ns)), (3, 3));

    // A field that another manager owns, and Git does not name, is no drift.
    kubectl(&format!("scale -n {ns} deployment/web --replicas 3"));
    sandbox.run("drift").exits(0);
    let changes = sandbox
        .edit("a/kustomization.yaml", "k=one", "k=two")
        .sync()
        .exits(0)
        .changes();
    assert!(
        changes.len() == 2 && changes[0].starts_with("create") && changes[1].starts_with("delete"),
        "{changes:?}"
    );
    sandbox
        .edit("a/kustomization.yaml", "literals:", "literalz:")
        .sync()
        .exits(1)
        .says("kustomize failed");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_crd_its_user_and_their_namespace_work_in_one_commit() {
    let (sandbox, ns) = cluster();
    let group = format!("{ns}.example.com");
    let crd = format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: odd-things.{group}}}, spec: {{group: {group}, scope: Namespaced, \
         names: {{kind: Widget, plural: odd-things}}, versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object}}}}}}]}}}}"
    );
    sandbox.write("a.yaml", env("a", &ns, "")).write(
        "a/1.yaml",
        format!("{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: w}}}}"),
    );
    sandbox.write("a/2.yaml", crd).write(
        "a/3.yaml",
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {ns}}}}}"),
    );
    assert_eq!(
        sandbox
            .json("plan")
            .exits(0)
            .says("not checked by the server")
            .changes()
            .len(),
        3
    );
    sandbox.sync().exits(0);
    sandbox.assert_settled();
    for container in ["a/2.yaml", "a/3.yaml"] {
        sandbox.remove(container).commit();
        sandbox.json("sync --yes").exits(3).says("would take");
        sandbox.git("revert --no-edit HEAD");
    }
    sandbox
        .remove("a/1.yaml")
        .remove("a/2.yaml")
        .sync()
        .exits(3)
        .says("it deletes or replaces apiextensions");
    assert_eq!(sandbox.json("sync --yes").exits(0).changes().len(), 2);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_moves_is_handed_over_and_a_dispute_goes_to_the_owner() {
    let (sandbox, ns) = cluster();
    for name in ["a", "b"] {
        sandbox
            .write(&format!("{name}.yaml"), env(name, &ns, ""))
            .write(&format!("{name}/own.yaml"), config(name, ""));
    }
    sandbox.write("a/moving.yaml", config("moving", "")).sync().exits(0);
    let original = uid(&ns, "configmap/moving");
    for (from, to) in [("a", "b"), ("b", "a")] {
        let out = sandbox
            .remove(&format!("{from}/moving.yaml"))
            .write(&format!("{to}/moving.yaml"), config("moving", ""))
            .sync()
            .exits(0);
        assert!(out.changes().is_empty());
    }
    assert_eq!(
        sandbox
            .write("b/moving.yaml", config("moving", "b"))
            .sync()
            .exits(1)
            .says("belongs to `a`")
            .states(),
        ["a success", "b failed"]
    );

    // While the manifests of `b` are broken, `a` may not prune an object that `b` might want.
    sandbox
        .remove("a/moving.yaml")
        .write("b/broken.yaml", "a: [")
        .sync()
        .exits(1)
        .says("might want what would be deleted");
    sandbox.remove("b/broken.yaml").sync().exits(0);
    sandbox.edit("b.yaml", "name: b,", "name: renamed,").sync().exits(0);
    assert_eq!(
        (
            uid(&ns, "configmap/moving"),
            live(&ns, "configmap/moving")["data"]["k"].clone()
        ),
        (original, json!("b"))
    );
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn only_the_very_objects_that_were_applied_are_pruned() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/README", "")
        .write("a/c.yaml", config("ours", "") + &config("replaced", ""))
        .sync()
        .exits(0);
    kubectl(&format!("delete -n {ns} configmap/replaced"));
    kubectl(&format!("create -n {ns} configmap replaced"));
    assert_eq!(
        sandbox
            .remove("a/c.yaml")
            .sync()
            .exits(3)
            .says("renders nothing")
            .changes(),
        [format!("delete core/ConfigMap/{ns}/ours")]
    );
    sandbox.json("sync --yes").exits(0);
    assert!(uid(&ns, "configmap/ours").is_null() && !uid(&ns, "configmap/replaced").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_delete_that_does_not_finish_stays_in_the_inventory() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "timeoutSeconds: 1"))
        .write("a/keep.yaml", config("keep", ""));
    sandbox
        .write(
            "a/stuck.yaml",
            config("stuck", "").replace("name: stuck", "name: stuck, finalizers: [example.com/hold]"),
        )
        .sync()
        .exits(0);
    sandbox.remove("a/stuck.yaml").sync().exits(1).says("not yet gone");
    sandbox.json("sync").exits(1).says("not yet gone");
    kubectl(&format!(
        r#"patch -n {ns} configmap/stuck --type merge -p {{"metadata":{{"finalizers":null}}}}"#
    ));
    sandbox.json("sync").exits(0);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn taking_over_waits_if_it_changes_the_object_or_another_instance_has_it() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    for name in ["same", "other"] {
        kubectl(&format!("create -n {ns} configmap {name} --from-literal k=theirs"));
    }
    sandbox.write(
        "a.yaml",
        env("a", &ns, "").replace("spec: {", "spec: {approval: never, "),
    );
    assert_eq!(
        sandbox
            .write("a/same.yaml", config("same", "theirs"))
            .sync()
            .exits(0)
            .changes(),
        [format!("adopt core/ConfigMap/{ns}/same")]
    );
    sandbox.write("a/other.yaml", config("other", "ours")).sync().exits(3);
    assert_eq!(live(&ns, "configmap/other")["data"]["k"], "theirs");
    sandbox.json("sync --yes").exits(0);
    sandbox
        .json("sync --state ../second/state")
        .exits(3)
        .says("another trueup instance");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_newer_commit_replaces_a_health_wait_and_a_timeout_fails() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "timeoutSeconds: 1"))
        .write("a/web.yaml", deployment("bad"))
        .sync()
        .exits(1)
        .says("not ready after 1 s");
    sandbox
        .edit("a.yaml", "timeoutSeconds: 1", "timeoutSeconds: 9999")
        .commit();
    let daemon = sandbox.serve();
    eventually("it waits", || daemon.log().contains("waiting for apps/Deployment"));
    sandbox.write("a/web.yaml", deployment("good")).commit();
    eventually("the fix is applied", || {
        live(&ns, "deployment/web").to_string().contains("good")
    });
    assert_eq!(sandbox.json("status").exits(3).states(), ["a inprogress"]);
    make_ready(&ns, "web");
    eventually("it succeeds", || sandbox.json("status").code == 0);
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_finished_job_that_vanished_is_not_drift_and_a_deleted_object_is() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/job.yaml", job("j", "i", ""))
        .write("a/c.yaml", config("c", "one"))
        .commit();
    let syncing = sandbox.start("sync");
    eventually("the Job exists", || !live(&ns, "job/j").is_null());
    end_job(&ns, "j", true);
    syncing.wait().exits(0);
    kubectl(&format!("delete -n {ns} job/j configmap/c"));
    assert_eq!(
        sandbox.json("drift").exits(3).changes(),
        [format!("create core/ConfigMap/{ns}/c")]
    );
    assert_eq!(
        sandbox.write("a/c.yaml", config("c", "two")).sync().exits(0).changes(),
        [format!("create core/ConfigMap/{ns}/c")]
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_secrets_values_are_never_shown_and_a_removed_key_goes() {
    let (sandbox, ns) = cluster();
    let secret = |data: &str| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, {data}}}");
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/s.yaml", secret("stringData: {a: first-cluster-secret, b: gone}"))
        .sync()
        .exits(0);
    sandbox
        .write("a/s.yaml", secret("stringData: {a: second-cluster-secret}"))
        .run("plan")
        .exits(0)
        .says("a: (sensitive, changed)");
    sandbox.run("render --env a").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(live(&ns, "secret/s")["data"].as_object().unwrap().len(), 1);
    sandbox
        .write("a/s.yaml", secret("data: {a: [third-cluster-secret]}"))
        .sync()
        .exits(1);
    ["first", "second", "third"]
        .iter()
        .for_each(|nth| sandbox.assert_never_shown(&format!("{nth}-cluster-secret")));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_rejected_object_fails_with_the_servers_reason_and_prunes_nothing() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/c.yaml", config("old", ""))
        .sync()
        .exits(0);
    sandbox
        .write("a/c.yaml", config("new", "").replace(" data", " daat"))
        .sync()
        .exits(1)
        .says(".daat: field not declared");
    assert!(!uid(&ns, "configmap/old").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn manifests_are_read_as_kubectl_reads_them() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", env("a", "x", ""));
    let scalars = "0644|0555|0o644|0x1F|0b11|08|yes|on|y|no|off|n|yEs|tRuE|1.10|1e3|1.0|.5|1_000|12e4567|2024-01-02|1:30|~|\"a\"#c|!!binary aGk=|123456789012345678901";
    let mut bodies: Vec<String> = vec![
        scalars
            .split('|')
            .enumerate()
            .map(|(index, scalar)| format!("  k{index}: {scalar}\n"))
            .collect(),
    ];
    let others = [
        "  on: 1\n  2: b\n",
        "  a: .inf\n",
        "  b: &b {z: 1}\n  c: {<<: *b}\n  d: {z: 2, <<: *b}\n  e: {<<: *b, z: 2}\n",
        "  a: [\n  1,\n  2]\n  b: \"x\n  y\"\n",
    ];
    bodies.extend(others.map(str::to_owned));
    bodies.push(
        (1..8).fold("  a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned(), |text, n| {
            text + &format!("  a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))
        }),
    );
    let mut agreed_on_a_value = 0;
    for body in bodies {
        let manifest =
            format!("\u{feff}---\napiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w}}\nspec:\n{body}");
        let theirs = kubectl_with("label --local -f - a=b -o json", &manifest);
        let theirs = theirs
            .status
            .success()
            .then(|| serde_json::from_slice::<Value>(&theirs.stdout).unwrap()["spec"].clone());
        let ours = sandbox.write("a/w.yaml", manifest).json("render --env a");
        assert_eq!(
            (ours.code == 0).then(|| ours.env("a")["resources"][0]["objects"][0]["spec"].clone()),
            theirs,
            "{body}"
        );
        agreed_on_a_value += usize::from(theirs.is_some());
    }
    assert_eq!(agreed_on_a_value, 4);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_change_of_provider_waits_on_both_sides() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/c.yaml", config("c", ""))
        .sync()
        .exits(0);
    sandbox.write("a.yaml", files_env("a", "a", "")).commit();
    for _side in ["create", "delete"] {
        sandbox.json("sync").exits(3).says("changes provider");
        assert!(!uid(&ns, "configmap/c").is_null());
        sandbox.run("approve a --yes").exits(0);
    }
    sandbox.json("sync").exits(0);
    assert!(uid(&ns, "configmap/c").is_null() && sandbox.applied("a/app/c.yaml").is_some());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn plan_and_validate_see_that_two_environments_want_one_object() {
    let (sandbox, namespace) = cluster();
    sandbox.write("e.yaml", env("a", &namespace, "") + &env("b", &namespace, ""));
    sandbox
        .write("a/c.yaml", config("c", "a"))
        .write("b/c.yaml", config("c", "b"))
        .commit();
    for command in ["plan", "validate"] {
        sandbox
            .run(command)
            .exits(1)
            .says("is wanted by `a`, resource `app`, and by `b`, resource `app`");
    }
    sandbox.write("b/c.yaml", config("other", "b"));
    for command in ["plan", "validate"] {
        sandbox.run(command).exits(0);
    }
}
