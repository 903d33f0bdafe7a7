//! Tests edits that `kubectl apply` accepts, fields that controllers own, and the marks of Flux and Argo CD.

use super::*;

fn manifests<'a>(sandbox: &'a Sandbox, namespace: &str, text: &str) -> &'a Sandbox {
    sandbox
        .write("a.yaml", env("a", namespace, "wait: false, timeoutSeconds: 30"))
        .write("a/all.yaml", text)
}

/// Returns the Deployment `web`, with the keys of `more` added to its spec.
fn web(more: &str, image: &str) -> String {
    format!(
        "---\n{}\n",
        deployment(image).replacen("spec: {", &format!("spec: {{{more} "), 1)
    )
}

fn replicas(namespace: &str) -> Value {
    live(namespace, "deployment/web")["spec"]["replicas"].clone()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_strategy_changes_and_an_env_name_repeats_as_under_kubectl() {
    let (sandbox, ns) = cluster();
    let with_env = |values: &[&str]| {
        let entries: Vec<Value> = values
            .iter()
            .map(|value| json!({"name": "A", "value": value}))
            .collect();
        (format!("i, env: {}", json!(entries)), json!(entries))
    };
    let steps: [(&str, &[&str]); 6] = [
        ("RollingUpdate", &["1", "2"]),
        ("Recreate", &["1", "3"]),
        ("RollingUpdate", &["4"]),
        ("Recreate", &["4"]),
        ("Recreate", &["4", "5"]),
        ("RollingUpdate", &["6"]),
    ];
    for (strategy, values) in steps {
        let (image, entries) = with_env(values);
        manifests(&sandbox, &ns, &web(&format!("strategy: {{type: {strategy}}},"), &image))
            .run("plan")
            .exits(0);
        sandbox.sync().exits(0);
        let workload = live(&ns, "deployment/web");
        assert_eq!(
            (&workload["spec"]["strategy"]["type"], &container(&workload)["env"]),
            (&json!(strategy), &entries)
        );
        sandbox.assert_settled();
    }
    for source in ["", ", configMap: {name: c}"] {
        let volumes = format!("volumes: [{{name: v{source}}}], containers:");
        sandbox
            .write("a/all.yaml", web("", "i").replace("containers:", &volumes))
            .sync()
            .exits(0);
    }
    assert!(live(&ns, "deployment/web")["spec"]["template"]["spec"]["volumes"][0]["emptyDir"].is_null());
    let stateful = |more: &str| web(more, "i").replace("Deployment", "StatefulSet");
    sandbox.write("a/all.yaml", stateful("")).sync().exits(0);
    sandbox
        .write("a/all.yaml", stateful("updateStrategy: {type: OnDelete},"))
        .sync()
        .exits(0);
    assert_eq!(
        live(&ns, "statefulset/web")["spec"]["updateStrategy"],
        json!({"type": "OnDelete"})
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_renamed_service_takes_over_its_node_port_after_approval() {
    let (sandbox, ns) = cluster();
    let service = |name: &str, port: &Value| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}).to_string()
    };
    manifests(&sandbox, &ns, &service("old", &json!(0))).sync().exits(0);
    let port = live(&ns, "service/old")["spec"]["ports"][0]["nodePort"].clone();
    let expected = [
        format!("delete core/Service/{ns}/old"),
        format!("create core/Service/{ns}/new"),
    ];
    assert_eq!(
        sandbox
            .write("a/all.yaml", service("new", &port))
            .json("plan")
            .exits(0)
            .changes(),
        expected
    );
    sandbox.sync().exits(3).says("takes over the node port");
    assert!(!uid(&ns, "service/old").is_null());
    assert_eq!(sandbox.json("sync --yes").exits(0).changes(), expected);
    assert_eq!(live(&ns, "service/new")["spec"]["ports"][0]["nodePort"], port);
    sandbox.assert_settled();

    let inner =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "new"}, "spec": {"ports": [{"port": 80}]}});
    sandbox
        .write("a/all.yaml", format!("{}\n---\n{inner}", service("heir", &port)))
        .sync()
        .exits(0);
    assert_eq!(live(&ns, "service/heir")["spec"]["ports"][0]["nodePort"], port);

    let both = format!("{}\n---\n{}", service("heir", &port), service("third", &port));
    let out = sandbox
        .write("a/all.yaml", both)
        .sync()
        .exits(1)
        .says("another Service has that port");
    assert!(!out.stdout.contains("correct the manifest"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_aggregated_role_keeps_the_rules_that_kubernetes_gives_it() {
    let (sandbox, ns) = cluster();
    let role = |name: &str, rest: &str| {
        format!(
            "---\n{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {name}, {rest}}}\n"
        )
    };
    let part = role(
        &format!("{ns}-part"),
        &format!("labels: {{{ns}: x}}}}, rules: [{{apiGroups: [''], resources: [pods], verbs: [get]}}]"),
    );
    let whole = role(
        &ns,
        &format!(
            "labels: {{v: one}}}}, rules: [], aggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{{ns}: x}}}}]}}"
        ),
    );
    manifests(&sandbox, &ns, &(part + &whole)).sync().exits(0);
    let rules = || live(&ns, &format!("clusterrole/{ns}"))["rules"].clone();
    eventually("the role has its rules", || rules().is_array());
    assert_eq!(sandbox.json("drift").exits(0).changes(), [""; 0]);
    let out = sandbox.edit("a/all.yaml", "v: one", "v: two").sync().exits(0);
    assert!(
        !out.diff(&format!("rbac.authorization.k8s.io/ClusterRole/{ns}"))
            .contains("-rules")
            && rules().is_array()
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn replicas_are_left_to_an_autoscaler_wherever_it_is_declared() {
    let (sandbox, ns) = cluster();
    // Only the `scaleTargetRef` of this mock ScaledObject matters. Like KEDA's, it names no kind.
    let group = format!("{ns}.example.com");
    let keda = crd(&group, "ScaledObject", "Namespaced")
        + &format!(
            "---\n{{apiVersion: {group}/v1, kind: ScaledObject, metadata: {{name: web}}, spec: {{scaleTargetRef: {{name: web}}}}}}\n"
        );
    manifests(&sandbox, &ns, &web("replicas: 8,", "one")).sync().exits(0);
    sandbox.write("a/all.yaml", web("", "one") + &keda).sync().exits(0);
    assert_eq!(replicas(&ns), 8);
    sandbox
        .write("a/all.yaml", web("replicas: 2,", "two") + &keda)
        .sync()
        .exits(0);
    assert_eq!(replicas(&ns), 8);
    sandbox.write("a/all.yaml", web("replicas: 2,", "two")).commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(replicas(&ns), 2);

    kubectl(&format!("autoscale -n {ns} deployment web --max 9"));
    kubectl(&format!("scale -n {ns} deployment web --replicas 5"));
    sandbox.assert_settled();
    sandbox
        .write("a/all.yaml", web("replicas: 2,", "three"))
        .sync()
        .exits(0);
    assert_eq!(
        (replicas(&ns), container(&live(&ns, "deployment/web"))["image"].clone()),
        (json!(5), json!("three"))
    );
    kubectl(&format!("delete -n {ns} hpa web"));
    sandbox.json("sync").exits(0);
    assert_eq!(replicas(&ns), 2);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn fluxs_marks_are_honoured_and_one_that_is_not_gets_a_warning() {
    let (sandbox, ns) = cluster();
    let marked =
        |name: &str, mark: &str| annotated(&config(name, "git"), &format!("kustomize.toolkit.fluxcd.io/{mark}"));
    let value = |name: &str| live(&ns, &format!("configmap/{name}"))["data"].clone();
    kubectl(&format!("create namespace {ns}"));
    for name in ["theirs", "merged"] {
        kubectl(&format!("create -n {ns} configmap {name} --from-literal own=kubectl"));
    }
    let all = [
        marked("seed", "ssa: IfNotPresent"),
        marked("theirs", "ssa: IfNotPresent"),
        marked("merged", "ssa: Merge"),
        marked("ignored", "ssa: Ignore"),
        config("paused", "git"),
    ];
    manifests(&sandbox, &ns, &(all.concat() + &marked("forced", "force: enabled"))).commit();
    sandbox.run("validate").exits(0).says("force: enabled` has no effect");
    sandbox
        .json("sync --yes")
        .exits(0)
        .says("force: enabled` has no effect");
    assert_eq!(
        (value("ignored"), value("theirs")),
        (Value::Null, json!({"own": "kubectl"}))
    );
    assert_eq!(value("merged"), json!({"own": "kubectl", "k": "git"}));

    kubectl(&format!(
        "annotate -n {ns} configmap paused kustomize.toolkit.fluxcd.io/reconcile=disabled"
    ));
    for name in ["seed", "paused"] {
        kubectl(&format!(
            r#"patch -n {ns} configmap {name} -p {{"data":{{"k":"hand"}}}}"#
        ));
    }
    sandbox.edit("a/all.yaml", "'git'", "'newer'").sync().exits(0);
    assert_eq!(
        (value("seed"), value("paused")),
        (json!({"k": "hand"}), json!({"k": "hand"}))
    );
    kubectl(&format!(
        "annotate -n {ns} configmap paused kustomize.toolkit.fluxcd.io/reconcile-"
    ));
    sandbox.json("sync").exits(0);
    assert_eq!(value("paused"), json!({"k": "newer"}));

    kubectl(&format!(
        "annotate -n {ns} configmap paused kustomize.toolkit.fluxcd.io/reconcile=disabled"
    ));
    let disabled = "kustomize.toolkit.fluxcd.io/reconcile: disabled";
    sandbox
        .edit("a/all.yaml", "kustomize.toolkit.fluxcd.io/force: enabled", disabled)
        .sync()
        .exits(0);
    let pruned = sandbox
        .write("a/all.yaml", marked("merged", "ssa: Merge"))
        .sync()
        .exits(0)
        .changes();
    let deleted: Vec<&str> = pruned
        .iter()
        .filter_map(|change| change.strip_prefix("delete ")?.rsplit('/').next())
        .collect();
    assert_eq!(deleted, ["seed"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_sync_hook_runs_in_its_wave_at_each_change_under_a_new_name() {
    let (sandbox, ns) = cluster();
    let hook =
        job("migrate-", "i", "argocd.argoproj.io/hook: Sync").replacen("name: migrate-", "generateName: migrate-", 1);
    let jobs = || {
        kubectl(&format!("get -n {ns} jobs -o name"))
            .lines()
            .map(|line| line.replace("job.batch/", ""))
            .collect()
    };
    let value = |name: &str| live(&ns, &format!("configmap/{name}"))["data"]["k"].clone();
    let mut finished: Vec<String> = Vec::new();
    for version in ["one", "two"] {
        let later = annotated(&config("later", version), "argocd.argoproj.io/sync-wave: '1'");
        manifests(&sandbox, &ns, &(config("first", version) + &hook + &later)).commit();
        sandbox.run("validate").exits(0);
        sandbox.run("plan").exits(0).says("a sync hook");
        let syncing = sandbox.start("sync");
        eventually("a new Job exists", || Vec::<String>::len(&jobs()) > finished.len());
        assert!(value("first") == version && value("later") != version);
        let name = jobs().into_iter().find(|name| !finished.contains(name)).unwrap();
        end_job(&ns, &name, true);
        finished.push(name);
        syncing.wait().exits(0);
        assert_eq!(value("later"), version);
    }
    kubectl(&format!("delete -n {ns} configmap first"));
    assert_eq!(
        sandbox.json("sync").exits(0).changes(),
        [format!("create core/ConfigMap/{ns}/first")]
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_is_stuck_stops_no_other_repair_or_change() {
    let (sandbox, ns) = cluster();
    let stuck = config("stuck", "").replace("name: stuck", "name: stuck, finalizers: [example.com/hold]");
    let frozen = config("frozen", "git");
    manifests(&sandbox, &ns, &(stuck + &frozen + &config("other", "one")))
        .sync()
        .exits(0);
    kubectl(&format!(
        r#"patch -n {ns} configmap frozen -p {{"immutable":true,"data":{{"k":"hand"}}}}"#
    ));
    kubectl(&format!("delete -n {ns} configmap stuck other --wait=false"));
    sandbox.json("drift --repair").exits(1).says("stuck is being deleted");
    assert_eq!(live(&ns, "configmap/other")["data"]["k"], "one");

    kubectl(&format!("delete -n {ns} configmap frozen"));
    sandbox
        .edit("a/all.yaml", "one", "two")
        .sync()
        .exits(1)
        .says("stuck is being deleted");
    assert_eq!(live(&ns, "configmap/other")["data"]["k"], "two");
    kubectl(&format!(
        r#"patch -n {ns} configmap stuck --type merge -p {{"metadata":{{"finalizers":null}}}}"#
    ));
    assert_eq!(
        sandbox.json("sync").exits(0).changes(),
        [format!("create core/ConfigMap/{ns}/stuck")]
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_service_account_is_sent_before_its_token() {
    let (sandbox, ns) = cluster();
    let token = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, \
                 metadata: {name: token, annotations: {kubernetes.io/service-account.name: robot}}}";
    manifests(
        &sandbox,
        &ns,
        &format!("{token}\n---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: robot}}}}"),
    );
    sandbox.sync().exits(0);
    assert_eq!(written_in(&ns), [&ns, "robot", "token"]);
}
