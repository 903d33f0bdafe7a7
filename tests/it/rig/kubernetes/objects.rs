//! Tests the list of what runs, the reading of one object, and the search for objects and images.

use super::*;
use crate::serving::{ADMIN, Served, listening};

const READER: &str = "the-token-of-a-reader";

/// Returns a sandbox in which the environment `a` has a Secret, a ConfigMap and a Deployment whose pod crashes.
fn crashing() -> (Sandbox, String) {
    let (sandbox, ns) = cluster();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {p: printed-by-the-app}}";
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/web.yaml", deployment("shop/cart:1.41"))
        .write("a/c.yaml", config("c", "one"))
        .write("a/s.yaml", secret);
    sync_rollout(&sandbox, &ns, "shop/cart:1.41").exits(0);
    take_down(&ns);
    add_crashing_pod(&ns, "the password is printed-by-the-app\nout of memory\n");
    (sandbox, ns)
}

/// Returns a line for each object, indented by its depth.
fn tree(objects: &Value, indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for object in objects.as_array().into_iter().flatten() {
        let drift = if object["drifted"] == true { " drifted" } else { "" };
        lines.push(format!("{indent}{} {}{drift}", object["id"], object["health"]).replace('"', ""));
        lines.extend(tree(&object["children"], &format!("{indent}  ")));
    }
    lines
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn objects_are_listed_with_their_health_their_drift_and_their_pods() {
    let (sandbox, ns) = crashing();
    kubectl(&format!(r#"patch -n {ns} configmap/c -p {{"data":{{"k":"edited"}}}}"#));
    sandbox.run("drift").exits(1);
    let listed = sandbox.json("objects a").env("a");
    let lines = tree(&listed["resources"][0]["objects"], "");
    assert_eq!(
        lines,
        [
            format!("core/ConfigMap/{ns}/c healthy drifted"),
            format!("core/Secret/{ns}/s healthy"),
            format!("apps/Deployment/{ns}/web degraded"),
            format!("  apps/ReplicaSet/{ns}/web-1 degraded"),
            format!("    core/Pod/{ns}/web-1-a degraded"),
        ]
    );
    sandbox.run("objects a").says("shop/cart:1.41").says("OOMKilled");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_is_read_masked_and_only_through_its_environment() {
    let (sandbox, ns) = crashing();
    let web = format!("apps/Deployment/{ns}/web");
    sandbox
        .run(&format!("objects a {web}"))
        .says("Warning BackOff")
        .says("image: shop/cart:1.41");
    sandbox
        .run(&format!("objects a {web} --logs"))
        .says("before its last restart")
        .says("out of memory");
    let pod = sandbox
        .run(&format!("objects a core/Pod/{ns}/web-1-a"))
        .says("exitCode: 137");
    assert!(!pod.stdout.contains("its-last-words"), "{}", pod.stdout);
    let secret = sandbox
        .run(&format!("objects a core/Secret/{ns}/s"))
        .says("kind: Secret");
    assert!(!secret.stdout.contains("cHJpbnRlZC1ieS10aGUtYXBw"), "{}", secret.stdout);

    kubectl(&format!("create -n {ns} configmap somebody-elses"));
    kubectl(&format!("run -n {ns} lookalike --image i -l a=b"));
    for id in [
        "core/ConfigMap/NS/somebody-elses",
        "core/Pod/NS/lookalike",
        "core/ConfigMap/NS/../../default/c",
    ] {
        let out = sandbox.json(&format!("objects a {} --logs", id.replace("NS", &ns)));
        out.exits(1).says("has no Kubernetes object");
    }

    sandbox.set_env("READER", READER);
    sandbox.configure(&listening(&sandbox, ", rita: {env: READER, role: read-only}"));
    let served = Served::start(&sandbox);
    let ask = |token, path: &str| served.call(token, "GET", &format!("environments/default/a/{path}?id={web}"), "");
    let read = ask(READER, "object").json();
    assert_eq!(
        (&read["object"]["hasPods"], &read["object"]["logs"]),
        (&json!(true), &Value::Null)
    );
    assert_eq!(ask(READER, "object/logs").status, 403);
    let logs = ask(ADMIN, "object/logs").text();
    assert!(
        logs.contains("out of memory") && !logs.contains("printed-by-the-app"),
        "{logs}"
    );
    sandbox.assert_never_shown("printed-by-the-app");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_search_finds_an_environment_by_an_objects_name_or_image() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("all.yaml", env("a", &ns, "wait: false") + &env("b", &ns, ""))
        .write("a/web.yaml", deployment("shop/cart:1.41"))
        .write("b/c.yaml", config("feature-flags", "on"));
    sandbox.sync().exits(0);
    let search = |words: &str| sandbox.json(&format!("status --search {words}"));
    assert_eq!(search("CART:1.4").states(), ["a success"]);
    assert_eq!(search("cart").env("a")["matches"], json!(["shop/cart:1.41"]));
    assert_eq!(search("feature-fl").states(), ["b success"]);
    assert_eq!(search("nothing").states(), [""; 0]);
}
