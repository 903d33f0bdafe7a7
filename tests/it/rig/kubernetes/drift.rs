//! Tests what counts as drift, and the daemon's watches.

use super::*;

/// Returns an Environment whose drift check is never due in a test, so that only a watch can notice anything.
fn unscheduled(ns: &str, drift: &str) -> String {
    env("a", ns, "wait: false").replace(
        "spec: {",
        &format!("spec: {{drift: {{schedule: '@every 500h', {drift}}}, "),
    )
}

fn edit(ns: &str, name: &str, manager: &str) {
    kubectl(&format!(
        r#"patch -n {ns} configmap/{name} --field-manager {manager} -p {{"data":{{"k":"hand"}}}}"#
    ));
}

fn value(ns: &str, name: &str) -> Value {
    live(ns, &format!("configmap/{name}"))["data"]["k"].clone()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_hand_edit_or_delete_is_repaired_with_no_schedule_and_a_change_of_status_costs_nothing() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", unscheduled(&ns, ""))
        .write("a/c.yaml", config("c", "git") + &config("d", "git"))
        .write("a/web.yaml", deployment("i"))
        .sync()
        .exits(0);
    kubectl(&format!("delete -n {ns} configmap/d"));
    let daemon = sandbox.serve();
    eventually("what went while it was down is made again", || value(&ns, "d") == "git");
    edit(&ns, "c", "kubectl-edit");
    eventually("the edit is repaired", || value(&ns, "c") == "git");
    eventually("it says who", || {
        daemon.log().contains("data.k was changed by kubectl-edit")
    });
    eventually("Deployments are watched", || {
        requests_in(&ns)
            .iter()
            .any(|one| one["verb"] == "watch" && one["objectRef"]["resource"] == "deployments")
    });
    let about_web = || {
        requests_in(&ns)
            .iter()
            .filter(|one| one["objectRef"]["name"] == "web")
            .count()
    };
    let before = about_web();
    make_ready(&ns, "web");
    kubectl(&format!("delete -n {ns} configmap/c"));
    eventually("the delete is repaired", || value(&ns, "c") == "git");
    daemon.stop().exits(0);
    assert_eq!(about_web(), before);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn in_report_mode_a_hand_edit_is_named_and_left_even_while_health_fails() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", unscheduled(&ns, "mode: report"))
        .write("a/c.yaml", config("c", "git"))
        .sync()
        .exits(0);
    let daemon = sandbox.serve();
    edit(&ns, "c", "a-script");
    eventually("it is reported", || sandbox.json("status").env("a")["drifted"] == true);
    assert_eq!(
        sandbox.json("status").exits(3).env("a")["resources"][0]["changes"][0]["edits"],
        json!([{"field": "data.k", "by": "a-script"}])
    );
    kubectl(&format!(r#"patch -n {ns} configmap/c -p {{"data":{{"k":"git"}}}}"#));
    eventually("it is no longer reported", || sandbox.json("status").code == 0);
    daemon.stop().exits(0);
    sandbox
        .edit("a.yaml", "wait: false", "timeoutSeconds: 1")
        .write("a/web.yaml", deployment("bad"))
        .sync()
        .exits(1);
    kubectl(&format!("set image -n {ns} deployment/web c=hotfix"));
    sandbox.json("sync").exits(1);
    make_ready(&ns, "web");
    sandbox.json("sync");
    sandbox
        .run("drift")
        .exits(3)
        .says("containers.c.image was changed by kubectl-set");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_fight_with_a_controller_backs_off_and_says_so() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", unscheduled(&ns, ""))
        .write("a/c.yaml", config("c", "git") + &config("d", "git"))
        .sync()
        .exits(0);
    let daemon = sandbox.serve();
    eventually("it backs off", || {
        (value(&ns, "c") == "git").then(|| edit(&ns, "c", "rewriter"));
        daemon.log().contains("backing off")
    });
    assert_eq!(written_in(&ns).len(), 3 + 5);
    edit(&ns, "d", "kubectl-edit");
    eventually("other objects are still repaired", || value(&ns, "d") == "git");
    eventually("it tries again later", || value(&ns, "c") == "git");
    edit(&ns, "c", "rewriter");
    eventually("the status says so", || {
        sandbox.run("status").stdout.contains("fight with another controller")
    });
    sandbox.run("status").exits(3).says("data.k was changed by rewriter");
    sandbox.run("drift --repair").exits(0);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_ignored_field_is_neither_compared_nor_written() {
    for (rule, method) in [
        ("/spec/replicas", "apply"),
        ("{kind: Deployment, name: 'w*', managers: [scaler]}", "apply"),
        ("/spec/replicas", "replace"),
    ] {
        let (sandbox, ns) = cluster();
        let (web, replicas) = (
            |image: &str, count: &str| {
                deployment(image).replace("spec: {selector", &format!("spec: {{{count} selector"))
            },
            || live(&ns, "deployment/web")["spec"]["replicas"].clone(),
        );
        sandbox.write(
            "a.yaml",
            unscheduled(&ns, &format!("ignore: [{rule}]"))
                .replace("wait: false", &format!("wait: false, updateMethod: {method}")),
        );
        sandbox.write("a/web.yaml", web("one", "replicas: 3,")).sync().exits(0);
        assert_eq!(replicas(), 3);
        kubectl(&format!(
            r#"patch -n {ns} deployment/web --subresource scale --type merge --field-manager scaler -p {{"spec":{{"replicas":5}}}}"#
        ));
        sandbox.run("drift").exits(0);
        for (image, count) in [("two", "replicas: 3,"), ("three", "")] {
            assert!(
                !sandbox
                    .write("a/web.yaml", web(image, count))
                    .sync()
                    .exits(0)
                    .stdout
                    .contains("replicas")
            );
            assert_eq!(
                [&replicas(), &container(&live(&ns, "deployment/web"))["image"]],
                [&json!(5), &json!(image)],
                "{rule} {method}"
            );
        }
        sandbox
            .write("a/web.yaml", web("three", "replicas: 3,"))
            .sync()
            .exits(0);
        sandbox.edit("a.yaml", rule, "").sync().exits(0);
        assert_eq!(replicas(), 3, "{rule} {method}");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn dropping_replicas_for_an_autoscaler_does_not_scale_down() {
    let (sandbox, ns) = cluster();
    let scaler = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {minReplicas: 2, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}";
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write(
            "a/web.yaml",
            deployment("i").replace("spec: {selector", "spec: {replicas: 4, selector"),
        )
        .sync()
        .exits(0);
    sandbox
        .write("a/web.yaml", deployment("i"))
        .write("a/h.yaml", scaler)
        .sync()
        .exits(0);
    assert_eq!(live(&ns, "deployment/web")["spec"]["replicas"], 4);
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn server_defaults_are_not_drift() {
    let (sandbox, ns) = cluster();
    let claims = "volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}], selector";
    let set = deployment("i, resources: {limits: {cpu: 0.5}}, env: []")
        .replace("Deployment", "StatefulSet")
        .replace("selector", claims);
    let definition =
        crd(&format!("{ns}.example.com"), "Widget", "Namespaced").replace("metadata:", "status: {}, metadata:");
    sandbox
        .write("a.yaml", env("a", &ns, "wait: false"))
        .write("a/s.yaml", set)
        .write("a/crd.yaml", definition)
        .sync()
        .exits(0);
    // The label makes trueup compare each object in full, and not pass over it as untouched.
    kubectl(&format!(
        "label -n {ns} statefulset/web crd/widgets.{ns}.example.com touched=yes"
    ));
    sandbox.run("drift").exits(0);
    assert_eq!(sandbox.json("plan --state ../none").exits(0).changes(), [""; 0]);
    assert!(
        requests_in(&ns)
            .iter()
            .filter(|one| one["requestURI"].as_str().unwrap().contains("dryRun"))
            .count()
            >= 4
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_went_while_the_daemon_was_down_is_made_again() {
    let (sandbox, namespace) = cluster();
    sandbox.write(
        "a.yaml",
        env("a", &namespace, "").replace("resources:", "drift: {schedule: '0 0 1 7 *'}, resources:"),
    );
    sandbox.write("a/c.yaml", config("c", "one")).sync().exits(0);
    // A Git server that says nothing makes the first commit slow to read, so the watch's first list comes before it.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let repository = spec(
        "Repository",
        "other",
        &format!("endpoint: 'http://{}/r.git'", silent.local_addr().unwrap()),
    );
    let user = env("b", &namespace, "").replace("directoryPath:", "name: other, branch: main, directoryPath:");
    sandbox.write("other.yaml", repository).write("b.yaml", user).commit();
    sandbox.configure("source: {url: repo, timeout: 2s}");
    kubectl(&format!("delete -n {namespace} configmap/c"));
    let _daemon = sandbox.serve();
    eventually("the ConfigMap is back", || !live(&namespace, "configmap/c").is_null());
}
