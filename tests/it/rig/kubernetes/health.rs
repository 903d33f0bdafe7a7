//! Tests that health is what the cluster says now, and that gates, alerts and exit codes follow it.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::*;
use crate::serving::{Served, listening};

/// Returns a sandbox in which the environment `a` has rolled out a Deployment.
fn rolled_out(options: &str) -> (Sandbox, String) {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, options))
        .write("a/web.yaml", deployment("app:1"));
    sync_rollout(&sandbox, &ns, "app:1").exits(0);
    (sandbox, ns)
}

/// Returns a sandbox in which `staging` has rolled out a Deployment, and `prod` waits for its soak.
fn soaking(soak: &str) -> (Sandbox, String) {
    let (sandbox, ns) = cluster();
    let gate = format!("promotion: {{after: [staging], soak: {soak}}}, resources:");
    let prod = env("prod", &format!("{ns}-p"), "wait: false")
        .replace("directoryPath: prod", "directoryPath: staging")
        .replace("resources:", &gate);
    sandbox
        .write("all.yaml", env("staging", &ns, "timeoutSeconds: 60") + &prod)
        .write("staging/web.yaml", deployment("app:1"));
    assert_eq!(sync_rollout(&sandbox, &ns, "app:1").env("prod")["state"], "waiting");
    (sandbox, ns)
}

fn is_in_prod(ns: &str) -> bool {
    !live(&format!("{ns}-p"), "deployment/web").is_null()
}

#[track_caller]
fn until_health(sandbox: &Sandbox, name: &str, health: &str) {
    eventually(health, || sandbox.json("status").env(name)["health"] == health);
}

fn custom(group: &str, kind: &str, value: &str) -> String {
    format!("---\n{{apiVersion: {group}/v1, kind: {kind}, metadata: {{name: x}}, spec: {{value: '{value}'}}}}\n")
}

fn install(crd: &str) {
    assert!(kubectl_with("apply -f -", crd).status.success(), "{crd}");
    // `kubectl wait` fails at once for a CRD that has no conditions yet.
    eventually("the CRD is established", || {
        kubectl_with("wait --for condition=established -f -", crd)
            .status
            .success()
    });
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_daemon_follows_a_workload_down_and_up_by_watch() {
    let (sandbox, ns) = rolled_out("");
    sandbox.configure(&listening(&sandbox, ""));
    let served = Served::start(&sandbox);
    until_health(&sandbox, "a", "healthy");
    sandbox.run("status --wait").exits(0);

    take_down(&ns);
    until_health(&sandbox, "a", "degraded");
    let degraded = sandbox.json("status").exits(1).env("a");
    assert_eq!(degraded["state"], "success");
    assert_eq!(degraded["resources"][0]["health"], "degraded");
    assert!(degraded["failingSince"].is_string());
    sandbox.run("status").exits(1).says("0 of 1 replicas are available");
    sandbox.run("drift").exits(1);
    let labels = r#"project="default",environment="a",stage="default""#;
    let metrics = served.get("/metrics").text();
    assert!(
        metrics.contains(&format!("trueup_environment_degraded{{{labels}}} 1")),
        "{metrics}"
    );
    assert!(metrics.contains(&format!(r#"trueup_environment_health{{{labels},health="degraded"}} 1"#)));

    make_ready(&ns, "web");
    until_health(&sandbox, "a", "healthy");
    let sent = || {
        requests_in(&ns)
            .iter()
            .filter(|request| request["verb"] != "watch")
            .count()
    };
    let before = sent();
    set_status(&ns, "deployment/web", json!({"replicas": 2}));
    until_health(&sandbox, "a", "progressing");
    sandbox.json("status").exits(0);
    assert_eq!(sent(), before, "a change of status cost a request");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn with_no_daemon_status_asks_the_cluster() {
    let (sandbox, ns) = rolled_out("");
    assert_eq!(sandbox.json("status").exits(0).env("a")["health"], "healthy");
    take_down(&ns);
    for command in ["status", "drift"] {
        assert_eq!(sandbox.json(command).exits(1).env("a")["health"], "degraded");
    }
    kubectl(&format!("delete -n {ns} deployment/web"));
    sandbox.run("status").exits(1).says("it does not exist");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn without_wait_health_is_only_shown() {
    let (sandbox, ns) = rolled_out("wait: false");
    take_down(&ns);
    for command in ["status", "drift", "sync"] {
        let shown = sandbox.json(command).exits(0).env("a");
        assert_eq!(shown["health"], "degraded");
        assert_eq!(shown["resources"][0]["healthIgnored"], true);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_outage_is_told_after_a_minute_and_so_is_its_end() {
    let (sandbox, ns) = rolled_out("");
    let ignored = env("b", &format!("{ns}-b"), "wait: false").replace("directoryPath: b", "directoryPath: a");
    sandbox.write("b.yaml", ignored).sync().exits(0);
    take_down(&format!("{ns}-b"));
    let heard = Arc::new(Mutex::new(Vec::new()));
    let ears = heard.clone();
    let address = serve(None, move |asked| {
        let body: Value = serde_json::from_slice(&asked.body).unwrap();
        for alert in body["alerts"].as_array().unwrap() {
            let told = format!("{} {}", alert["event"], alert["environment"]);
            ears.lock().unwrap().push(told.replace('"', ""));
        }
        Answer::new(200, "")
    });
    sandbox.set_env("HOOK", &format!("http://{address}/hook"));
    let _daemon = sandbox.configure("alerts: [{url: {env: HOOK}}]").serve();
    until_health(&sandbox, "a", "healthy");

    let before_the_outage = Instant::now();
    take_down(&ns);
    sleep(Duration::from_secs(50));
    eventually("the outage is told", || !heard.lock().unwrap().is_empty());
    assert!(before_the_outage.elapsed() >= Duration::from_secs(59));
    make_ready(&ns, "web");
    eventually("its end is told", || heard.lock().unwrap().len() > 1);
    assert_eq!(*heard.lock().unwrap(), ["degraded a", "recovered a"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_gate_looks_at_the_cluster_before_it_opens() {
    let (sandbox, ns) = soaking("5s");
    take_down(&ns);
    sleep(Duration::from_secs(6));
    assert_eq!(sandbox.json("sync prod").env("prod")["state"], "waiting");
    assert!(!is_in_prod(&ns));

    // The time before the outage does not count.
    make_ready(&ns, "web");
    let recovered = Instant::now();
    eventually("the release is promoted", || {
        sandbox.json("sync").env("prod")["state"] == "success"
    });
    assert!(is_in_prod(&ns) && recovered.elapsed() >= Duration::from_secs(4));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_short_outage_starts_the_soak_again() {
    let (sandbox, ns) = soaking("20s");
    let _daemon = sandbox.serve();
    until_health(&sandbox, "staging", "healthy");
    sleep(Duration::from_secs(5));
    take_down(&ns);
    until_health(&sandbox, "staging", "degraded");
    let before_the_recovery = Instant::now();
    make_ready(&ns, "web");
    eventually("the release is promoted", || is_in_prod(&ns));
    assert!(before_the_recovery.elapsed() >= Duration::from_secs(19));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_change_waits_while_its_dependency_is_degraded() {
    let (sandbox, ns) = rolled_out("");
    take_down(&ns);
    sandbox
        .write("b.yaml", files_env("b", "site", "dependsOn: [a],"))
        .write("site/f", "one");
    sandbox.commit();
    assert_eq!(sandbox.json("sync b").env("b")["state"], "waiting");
    make_ready(&ns, "web");
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("b/app/f").unwrap(), "one");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_degraded_argo_rollout_fails() {
    install(&crd("argoproj.io", "Rollout", "Namespaced"));
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, "timeoutSeconds: 1"))
        .write("a/r.yaml", custom("argoproj.io", "Rollout", "1"));
    sandbox.sync().exits(1).says("has not reported on it yet");
    let report = |status| set_status(&ns, "rollouts.argoproj.io/x", status);
    report(json!({"observedGeneration": "1", "phase": "Degraded", "message": "RolloutAborted"}));
    sandbox.json("sync").exits(1).says("RolloutAborted");
    report(json!({"phase": "Healthy"}));
    sandbox.json("sync").exits(0);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_custom_object_waits_for_its_first_status_only_if_its_crd_promises_one() {
    let conditions = "properties: {status: {type: object, properties: {conditions: {type: array, \
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}, x-kubernetes";
    let column = "additionalPrinterColumns: [{name: Ready, type: string, jsonPath: .status.ready}], served";
    for (from, to, is_awaited) in [
        ("served", "served", false),
        ("served", column, true),
        ("x-kubernetes", conditions, true),
    ] {
        let (sandbox, ns) = cluster();
        let group = format!("{ns}.example.com");
        install(&crd(&group, "Db", "Namespaced").replacen(from, to, 1));
        sandbox
            .write("a.yaml", env("a", &ns, "timeoutSeconds: 1"))
            .write("a/db.yaml", custom(&group, "Db", "1"));
        sandbox.sync().exits(i32::from(is_awaited));
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        set_status(&ns, &format!("dbs.{group}/x"), ready);
        sandbox.json("sync").exits(0);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_teams_own_rule_decides_in_a_run_and_afterwards() {
    let (sandbox, ns) = cluster();
    let group = format!("{ns}.example.com");
    install(&crd(&group, "Db", "Namespaced"));
    let rule = json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "Db",
        "current": "status.phase == 'Serving'",
        "failed": "status.phase == 'Broken'",
    });
    sandbox
        .write(
            "a.yaml",
            env("a", &ns, &format!("timeoutSeconds: 1, healthChecks: [{rule}]")),
        )
        .write("a/db.yaml", custom(&group, "Db", "1"));
    assert_eq!(sandbox.sync().exits(1).env("a")["state"], "failed");
    let report = |phase: &str| set_status(&ns, &format!("dbs.{group}/x"), json!({"phase": phase}));
    report("Serving");
    sandbox.json("sync").exits(0);

    let _daemon = sandbox.serve();
    for (phase, health) in [
        ("Broken", "degraded"),
        ("Resizing", "progressing"),
        ("Serving", "healthy"),
    ] {
        report(phase);
        until_health(&sandbox, "a", health);
    }
    sandbox.edit("a.yaml", "== 'Broken'", "== ");
    sandbox.run("validate").exits(1).says("a.yaml:").says("CEL");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn the_first_line_of_a_failure_has_the_pods_reason() {
    let (sandbox, ns) = rolled_out("timeoutSeconds: 30");
    take_down(&ns);
    add_crashing_pod(&ns, "out of memory\n");
    let reason = "CrashLoopBackOff after OOMKilled";
    sandbox.run("status").exits(1).says(reason);

    sandbox
        .edit("a.yaml", "timeoutSeconds: 30", "timeoutSeconds: 1")
        .write("a/web.yaml", deployment("app:2"));
    let failed = sandbox.sync().exits(1).env("a");
    let first_line = failed["message"].as_str().unwrap().lines().next().unwrap();
    assert!(first_line.contains(reason), "{first_line}");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_earlier_release_is_not_credited_with_an_outage_that_nobody_saw() {
    let (sandbox, ns) = cluster();
    let declare = |name: &str, namespace: &str, image: &str, more: &str| {
        let keys = format!("{more} variables: [{{name: image, value: '{image}'}}], resources:");
        let text = env(name, namespace, "").replace(&format!("directoryPath: {name}"), "directoryPath: app");
        sandbox.write(&format!("{name}.yaml"), text.replace("resources:", &keys));
    };
    sandbox.write("app/web.yaml", deployment("'$(var.image)$'"));
    declare(
        "prod",
        &format!("{ns}-p"),
        "app:1",
        "promotion: {after: [staging], variables: [image], soak: 20s},",
    );
    declare("staging", &ns, "app:1", "");
    sync_rollout(&sandbox, &ns, "app:1");
    declare("staging", &ns, "app:2", "");
    assert_eq!(sync_rollout(&sandbox, &ns, "app:2").env("prod")["state"], "waiting");
    take_down(&ns);
    sleep(Duration::from_secs(20));
    assert_eq!(sandbox.json("sync prod").env("prod")["state"], "waiting");
    assert!(!is_in_prod(&ns));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_approval_outlasts_an_outage_of_the_earlier_environment_and_waits_for_its_end() {
    let (sandbox, ns) = soaking("4s");
    sandbox
        .edit("all.yaml", "promotion:", "approval: always, promotion:")
        .commit();
    eventually("the plan waits", || !sandbox.json("sync").plans("prod").is_empty());
    take_down(&ns);
    sandbox.approve("prod");
    sandbox.json("sync prod").says("`staging` is degraded");
    assert!(!is_in_prod(&ns));
    make_ready(&ns, "web");
    eventually("the approved plan is applied", || {
        sandbox.json("sync").env("prod")["state"] == "success"
    });
}
