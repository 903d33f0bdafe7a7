//! Tests update methods, replacement, order and health.

use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn every_update_method_removes_what_git_drops_and_leaves_a_controllers_fields() {
    for (method, verb) in [
        ("apply", "patch"),
        ("patch", "patch"),
        ("patch, patchType: merge", "patch"),
        ("patch, patchType: json", "patch"),
        ("replace", "update"),
    ] {
        let (sandbox, ns) = cluster();
        let full =
            deployment("one, env: [{name: A, value: a}, {name: B, value: b}], livenessProbe: {tcpSocket: {port: 1}}")
                .replace(
                    "name: web",
                    "name: web, labels: {x: a, z: b}, finalizers: [example.com/a]",
                );
        let service = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]}}";
        sandbox
            .write("a.yaml", env("a", &ns, &format!("wait: false, updateMethod: {method}")))
            .write("a/web.yaml", full)
            .write("a/s.yaml", service)
            .sync()
            .exits(0);
        let address = live(&ns, "service/web")["spec"].clone();
        kubectl(&format!(
            "label -n {ns} deployment/web theirs=yes --field-manager controller"
        ));
        sandbox.run("drift").exits(0);
        sandbox.write(
            "a/web.yaml",
            deployment("two, env: [{name: B, value: b}]").replace("name: web", "name: web, labels: {x: a}"),
        );
        assert_eq!(
            sandbox
                .edit("a/s.yaml", ", {name: b, port: 2}", "")
                .sync()
                .exits(0)
                .changes()
                .len(),
            2
        );
        let (web, service) = (live(&ns, "deployment/web"), live(&ns, "service/web")["spec"].clone());
        assert_eq!(
            [&web["metadata"]["labels"], &web["metadata"]["finalizers"]],
            [&json!({"x": "a", "theirs": "yes"}), &Value::Null],
            "{method}"
        );
        assert_eq!(
            [&container(&web)["env"], &container(&web)["livenessProbe"]],
            [&json!([{"name": "B", "value": "b"}]), &Value::Null],
            "{method}"
        );
        assert_eq!(
            [&service["clusterIP"], &service["ports"]],
            [&address["clusterIP"], &json!([address["ports"][0]])],
            "{method}"
        );
        assert_eq!(
            requests_in(&ns).iter().rfind(|request| !is_read(request)).unwrap()["verb"],
            verb
        );
        kubectl(&format!("set image -n {ns} deployment/web c=hand"));
        assert_eq!(sandbox.json("sync").exits(0).changes().len(), 1, "{method}");
        let writes = writes_in(&ns);
        sandbox.assert_settled();
        assert_eq!(writes_in(&ns), writes, "{method}");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_immutable_field_is_a_replacement_that_needs_an_opt_in() {
    let (sandbox, ns) = cluster();
    let claim = |size: &str, annotations: &str| {
        format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: p, annotations: {{{annotations}}}}}, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}}}}}"
        )
    };
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false, timeoutSeconds: 2"))
        .write("a/j.yaml", job("j", "one", ""))
        .write("a/p.yaml", claim("2Gi", ""))
        .sync()
        .exits(0);
    let (first, opt_in) = (uid(&ns, "job/j"), "trueup/replace: 'true'");
    let replace_job = [format!("replace batch/Job/{ns}/j")];
    assert_eq!(
        sandbox
            .write("a/j.yaml", job("j", "two", ""))
            .json("plan")
            .says("spec.template")
            .changes(),
        replace_job
    );
    sandbox.commit();
    sandbox.json("sync --yes").exits(1).says("trueup/replace");
    // The API server would refuse the new Job too, so the old one stays.
    sandbox
        .write("a/j.yaml", job("j", "two", opt_in).replace("Never", "Always"))
        .sync()
        .exits(1)
        .says("restartPolicy");
    assert_eq!(uid(&ns, "job/j"), first);
    assert_eq!(
        sandbox
            .write("a/j.yaml", job("j", "two", opt_in))
            .sync()
            .exits(0)
            .changes(),
        replace_job
    );
    assert_ne!(uid(&ns, "job/j"), first);
    sandbox.assert_settled();

    // A claim has data, so its replacement waits for approval too. Nothing here removes the claim's finalizer, so the
    // wait for its deletion times out.
    assert_eq!(
        sandbox
            .write("a/p.yaml", claim("1Gi", opt_in))
            .sync()
            .exits(3)
            .changes(),
        [format!("replace core/PersistentVolumeClaim/{ns}/p")]
    );
    sandbox.json("sync --yes").exits(1).says("not yet gone");
    kubectl(&format!(
        r#"patch -n {ns} pvc/p --type merge -p {{"metadata":{{"finalizers":null}}}}"#
    ));
    sandbox.json("sync").exits(0);
    assert_eq!(live(&ns, "pvc/p")["spec"]["resources"]["requests"]["storage"], "1Gi");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn objects_are_created_changed_and_deleted_in_their_order() {
    let (sandbox, ns) = cluster();
    let all = |value: &str| {
        let orders = [("a", [3, 1, 2]), ("b", [1, 2, 3]), ("c", [2, 3, 1])].map(|(name, [create, modify, destroy])| {
            annotated(&config(name, value), &format!("trueup/create-order: '{create}', trueup/modify-order: '{modify}', trueup/destroy-order: '{destroy}'"))
        });
        orders.concat()
    };
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/keep.yaml", config("keep", ""))
        .sync()
        .exits(0);
    for content in [all("1"), all("2"), String::new()] {
        sandbox.write("a/c.yaml", content).sync().exits(0);
    }
    assert_eq!(written_in(&ns)[2..], ["b", "c", "a", "a", "b", "c", "c", "a", "b"]);

    // An object of a higher order waits until those of lower orders are ready.
    sandbox
        .write(
            "a/c.yaml",
            job("migrate", "i", "argocd.argoproj.io/sync-wave: '-1'") + &config("later", ""),
        )
        .commit();
    let syncing = sandbox.start("sync");
    eventually("it waits for the Job", || {
        syncing.log().contains("waiting for batch/Job")
    });
    assert!(uid(&ns, "configmap/later").is_null());
    end_job(&ns, "migrate", true);
    syncing.wait().exits(0);
    assert!(!uid(&ns, "configmap/later").is_null());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn the_propagation_policy_and_keep_marks_decide_what_a_prune_takes() {
    let (sandbox, ns) = cluster();
    let marks = [
        "trueup/prune: 'false'",
        "helm.sh/resource-policy: keep",
        "kustomize.toolkit.fluxcd.io/prune: disabled",
        "argocd.argoproj.io/sync-options: Prune=false",
    ];
    let kept: String = marks
        .iter()
        .enumerate()
        .map(|(index, mark)| annotated(&config(&format!("kept{index}"), ""), mark))
        .collect();
    let owners = config("orphans", "") + &annotated(&config("takes", ""), "trueup/propagation-policy: Foreground");
    sandbox
        .write("a.yaml", env("a", &ns, "propagationPolicy: Orphan"))
        .write("a/k.yaml", config("k", ""))
        .write("a/c.yaml", kept + &owners)
        .sync()
        .exits(0);
    for owner in ["orphans", "takes"] {
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid(&ns, &format!("configmap/{owner}")), "blockOwnerDeletion": true});
        create(
            &ns,
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("of-{owner}"), "ownerReferences": [reference]}}),
        );
    }
    sandbox.remove("a/c.yaml").sync().exits(3);
    let pruned = sandbox.approve("a").json("sync").exits(0);
    assert!(
        pruned.changes().len() == 3
            && pruned
                .diff(&format!("core/ConfigMap/{ns}/of-takes"))
                .contains("it goes with")
    );
    eventually("the dependent goes", || uid(&ns, "configmap/of-takes").is_null());
    assert_eq!(
        kubectl(&format!("get -n {ns} configmap -o name")).replace("configmap/", ""),
        "k\nkept0\nkept1\nkept2\nkept3\nof-orphans"
    );
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_rejected_delete_is_retried() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/k.yaml", config("k", ""))
        .write("a/c.yaml", config("c", ""))
        .sync()
        .exits(0);
    grant(&ns, &ns, "get,list,patch", "configmaps");
    let identity = format!("connections: {{default: {{kubernetes: {{impersonate: {{'*': {{user: {ns}}}}}}}}}}}");
    sandbox
        .configure(&identity)
        .remove("a/c.yaml")
        .sync()
        .exits(1)
        .says("cannot delete");
    assert_eq!(
        sandbox.configure("").json("sync").exits(0).changes(),
        [format!("delete core/ConfigMap/{ns}/c")]
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_change_of_api_version_keeps_the_object() {
    let (sandbox, ns) = cluster();
    let scaler = "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: w}}}";
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/h.yaml", scaler)
        .sync()
        .exits(0);
    let first = uid(&ns, "hpa/h");
    assert!(
        sandbox
            .edit("a/h.yaml", "autoscaling/v1", "autoscaling/v2")
            .sync()
            .exits(0)
            .changes()
            .iter()
            .all(|change| change.starts_with("update"))
    );
    assert_eq!(uid(&ns, "hpa/h"), first);
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn addresses_are_outputs_and_a_load_balancer_is_waited_for() {
    let (sandbox, ns) = cluster();
    let service = |name: &str, class: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{type: {class}, ports: [{{port: 1}}]}}}}\n"
        )
    };
    let ingress = "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i}, spec: {rules: [{host: shop.example}]}}";
    let reader = format!("}}}}, {{name: user, {}}}]", files("user"));
    sandbox
        .write("a.yaml", env("a", &ns, "").replace("}}]", &reader))
        .write("user/f", "$(resource.app.output.services.value.outer)$");
    sandbox
        .write(
            "a/s.yaml",
            service("inner", "ClusterIP") + &service("outer", "LoadBalancer") + ingress,
        )
        .run("validate")
        .exits(0);
    sandbox.run("plan").exits(0).says("known after apply");
    sandbox.commit();
    let assign = |ip: &str| set_status(&ns, "service/outer", json!({"loadBalancer": {"ingress": [{"ip": ip}]}}));
    let syncing = sandbox.start("sync --format json");
    eventually("it waits", || syncing.log().contains("no address"));
    assign("192.0.2.1");
    let services = json!({"inner": live(&ns, "service/inner")["spec"]["clusterIP"], "outer": "192.0.2.1"});
    assert_eq!(
        syncing.wait().exits(0).env("a")["resources"][0]["outputs"],
        json!({"namespace": ns, "services": services, "ingresses": {"i": "shop.example"}})
    );
    assign("192.0.2.2");
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/user/f").unwrap(), "192.0.2.2");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_workload_restarts_with_its_configuration_only_if_asked() {
    let (sandbox, ns) = cluster();
    let web = deployment("i, envFrom: [{configMapRef: {name: used}}]");
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/web.yaml", web)
        .write("a/u.yaml", config("used", "1"))
        .write("a/o.yaml", config("other", "1"))
        .sync()
        .exits(0);
    assert_eq!(
        sandbox
            .write("a/u.yaml", config("used", "2"))
            .sync()
            .exits(0)
            .changes()
            .len(),
        1
    );
    sandbox
        .edit("a.yaml", "wait: false", "wait: false, restartOnConfigChange: true")
        .sync()
        .exits(0);
    assert_eq!(
        sandbox
            .write("a/o.yaml", config("other", "2"))
            .sync()
            .exits(0)
            .changes()
            .len(),
        1
    );
    assert!(
        sandbox
            .write("a/u.yaml", config("used", "3"))
            .sync()
            .exits(0)
            .changes()
            .contains(&format!("update apps/Deployment/{ns}/web"))
    );
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_failed_rollout_is_rolled_back_once() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/web.yaml", deployment("good"))
        .write("a/c.yaml", config("old", ""))
        .sync()
        .exits(0);
    sandbox
        .edit("a.yaml", "wait: false", "timeoutSeconds: 1, rollbackOnFailure: true")
        .write("a/web.yaml", deployment("bad"))
        .write("a/c.yaml", config("new", ""));
    sandbox.sync().exits(1).says("rolled back: not ready");
    assert!(container(&live(&ns, "deployment/web"))["image"] == "good" && !uid(&ns, "configmap/old").is_null());
    let writes = writes_in(&ns);
    sandbox.json("sync").exits(1).says("rolled back");
    assert_eq!(writes_in(&ns), writes);
    sandbox.git("revert --no-edit HEAD");
    assert_eq!(
        sandbox.json("sync").exits(0).changes(),
        [format!("delete core/ConfigMap/{ns}/new")]
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_failure_shows_the_object_its_events_and_the_end_of_its_logs() {
    let (sandbox, ns) = cluster();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {p: printed-by-the-app}}";
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/web.yaml", deployment("i"))
        .write("a/s.yaml", secret)
        .sync()
        .exits(0);
    node_that_logs(
        &ns,
        format!(
            "first line\n{}\npassword printed-by-the-app\nlast line\n",
            "x".repeat(5000)
        ),
    );
    eventually("pods can be made", || !live(&ns, "serviceaccount/default").is_null());
    create(
        &ns,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"a": "b"}}, "spec": {"nodeName": ns, "containers": [{"name": "c", "image": "i"}]}}),
    );
    let about = json!({"kind": "Pod", "namespace": ns, "name": "p", "uid": uid(&ns, "pod/p")});
    create(
        &ns,
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": about, "type": "Warning", "reason": "BackOff", "message": "it crashed"}),
    );
    let details = |out: Out| out.env("a")["resources"][0]["details"].as_str().map(str::to_owned);
    let shown = details(
        sandbox
            .edit("a.yaml", "wait: false", "timeoutSeconds: 1")
            .sync()
            .exits(1),
    )
    .unwrap();
    let log = shown.split_once("container c:\n").unwrap().1;
    assert!(
        shown.contains("kind: Deployment")
            && shown.contains("Warning BackOff: it crashed")
            && log.contains("last line"),
        "{shown}"
    );
    assert!((4000..4020).contains(&log.len()), "{}", log.len());
    make_ready(&ns, "web");
    assert_eq!(details(sandbox.json("sync").exits(0)), None);
    assert!(
        details(
            sandbox
                .edit("a.yaml", "timeoutSeconds: 1", "describe: always, logBytes: 9000")
                .sync()
                .exits(0)
        )
        .unwrap()
        .contains("first line")
    );
    sandbox.assert_never_shown("printed-by-the-app");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_failed_job_stays_failed_when_it_expires() {
    let (sandbox, ns) = cluster();
    let expiring = job("once", "i", "").replace("spec: {template", "spec: {ttlSecondsAfterFinished: 60, template");
    sandbox
        .write("a/job.yaml", expiring)
        .write("a.yaml", env("a", &ns, ""))
        .commit();
    let syncing = sandbox.start("sync");
    eventually("the Job exists", || !uid(&ns, "job/once").is_null());
    end_job(&ns, "once", false);
    syncing.wait().exits(1);
    kubectl(&format!("delete -n {ns} job/once"));
    sandbox.json("sync").exits(1).says("has since expired");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_namespace_stays_with_the_kept_object_in_it() {
    let (sandbox, ns) = cluster();
    let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {ns}}}}}\n");
    sandbox.write(
        "a/all.yaml",
        namespace + &annotated(&config("kept", ""), "trueup/prune: 'false'") + &config("other", ""),
    );
    sandbox.write("a.yaml", env("a", &ns, "")).sync().exits(0);
    sandbox.remove("a.yaml").commit();
    assert_eq!(
        sandbox.json("sync --yes").exits(0).changes(),
        [format!("delete core/ConfigMap/{ns}/other")]
    );
    assert_eq!(live(&ns, &format!("namespace/{ns}"))["status"]["phase"], "Active");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_stateful_set_that_takes_its_claims_with_it_waits() {
    let (sandbox, ns) = cluster();
    let claims = "replicas: 2, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}, serviceName: one, \
        volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}], selector";
    let set = deployment("i")
        .replace("Deployment", "StatefulSet")
        .replace("selector", claims);
    let set = annotated(&set, "trueup/replace: 'true'");
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/c.yaml", config("c", "1"));
    sandbox.write("a/set.yaml", &set).sync().exits(0);
    let set = set.replace("replicas: 2", "replicas: 3");
    sandbox.write("a/set.yaml", &set).sync().exits(0);
    for changed in [
        set.replace("replicas: 3", "replicas: 1"),
        set.replace("Name: one", "Name: two"),
        String::new(),
    ] {
        sandbox
            .write("a/set.yaml", changed)
            .sync()
            .exits(3)
            .says("deletes claims with this");
    }
    assert_eq!(live(&ns, "statefulset/web")["spec"]["replicas"], 3);
    sandbox
        .write(
            "a/set.yaml",
            set.replace(": Delete", ": Retain")
                .replace("replicas: 3", "replicas: 1"),
        )
        .sync()
        .exits(0);
    sandbox.remove("a/set.yaml").sync().exits(0);
}
