//! Tests the ways to reach a cluster, and `trueup check`.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn rig_file(name: &str) -> String {
    setting("RIG_KUBE_CA").replace("ca.crt", name)
}

fn token_of(user: &str) -> String {
    std::fs::read_to_string(rig_file("tokens.csv"))
        .unwrap()
        .lines()
        .find(|line| line.contains(user))
        .unwrap()
        .split(',')
        .next()
        .unwrap()
        .to_owned()
}

/// Starts a proxy that tunnels to the rig's API server, whatever host it is asked for, and counts its tunnels.
fn proxy(tunnels: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            use std::io::BufRead;
            std::io::BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .count();
            let server = TcpStream::connect(setting("RIG_KUBE_URL").trim_start_matches("https://")).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            tunnels.fetch_add(1, Ordering::Relaxed);
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), server.try_clone().unwrap()),
                (server, client),
            ] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    url
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_cluster_is_reached_by_token_certificate_plugin_or_proxy() {
    let (sandbox, ns, token, tunnels) = (
        Sandbox::new(),
        unique("test"),
        token_of("rig-admin"),
        Arc::<AtomicUsize>::default(),
    );
    let (url, ca) = (
        format!("url: '{}'", setting("RIG_KUBE_URL")),
        format!("caFile: {}", setting("RIG_KUBE_CA")),
    );
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    std::fs::write(sandbox.path("credential"), credential.to_string()).unwrap();
    let plugin = format!(
        "user: {{exec: {{apiVersion: client.authentication.k8s.io/v1, command: cat, args: [{}]}}}}",
        sandbox.path("credential").display()
    );
    std::fs::write(
        sandbox.path("plugin"),
        std::fs::read_to_string(kubeconfig())
            .unwrap()
            .replace(&format!("user: {{token: \"{token}\"}}"), &plugin),
    )
    .unwrap();
    let connect =
        |settings: &str| sandbox.configure(&format!("connections: {{default: {{kubernetes: {{{settings}}}}}}}"));
    sandbox.set_env("TOKEN", &token).write("a.yaml", env("a", &ns, ""));
    for (index, settings) in [
        format!("{url}, {ca}, token: {{env: TOKEN}}"),
        format!(
            "{url}, {ca}, clientCertificate: {{file: {}}}, clientKey: {{file: {}}}",
            rig_file("client.crt"),
            rig_file("client.key")
        ),
        format!("{url}, insecureSkipVerify: true, token: {{env: TOKEN}}"),
        format!(
            "{url}, {ca}, token: {{env: TOKEN}}, proxy: '{}'",
            proxy(tunnels.clone())
        ),
        "kubeconfig: plugin".to_owned(),
    ]
    .iter()
    .enumerate()
    {
        assert!(
            !connect(settings)
                .write("a/c.yaml", config("c", &index.to_string()))
                .sync()
                .exits(0)
                .changes()
                .is_empty()
        );
        sandbox
            .run("check")
            .exits(0)
            .says(if index == 1 { "as rig-cert" } else { "as rig-admin" });
    }
    assert!(tunnels.load(Ordering::Relaxed) > 0);
    connect(&format!("{url}, token: {{env: TOKEN}}"))
        .run("check")
        .exits(1)
        .says("certificate");
    connect("inCluster: true").run("check").exits(1).says("not a pod");
    connect(&format!("{url}, kubeconfig: plugin"))
        .run("check")
        .exits(1)
        .says("several clusters");
    let logged = connect(&format!("{url}, {ca}, token: {{env: TOKEN}}, logRequests: true"))
        .write("a/c.yaml", config("c", "last"))
        .sync()
        .exits(0);
    logged.says("PATCH /api/v1/namespaces/*/configmaps/* (dryRun): 200");
    sandbox.assert_never_shown(&token);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_token_file_may_end_in_a_line_break_and_is_followed_when_it_is_rotated() {
    let (sandbox, ns) = cluster();
    let admin = token_of("rig-admin");
    let with_file = std::fs::read_to_string(kubeconfig())
        .unwrap()
        .replace(&format!("user: {{token: \"{admin}\"}}"), "user: {tokenFile: token}");
    std::fs::write(sandbox.path("kubeconfig"), with_file).unwrap();
    sandbox.configure("connections: {default: {kubernetes: {kubeconfig: kubeconfig}}}");
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/c.yaml", config("c", "first"))
        .commit();
    sandbox.run("check").exits(1).says("cannot use the token file");

    std::fs::write(sandbox.path("token"), format!("{admin}\n")).unwrap();
    sandbox.json("sync").exits(0);
    grant(&ns, "rig-limited", "*", "configmaps");
    let daemon = sandbox.serve();
    sandbox.write("a/c.yaml", config("c", "second")).commit();
    eventually("the daemon has connected", || {
        live(&ns, "configmap/c")["data"]["k"] == "second"
    });

    std::fs::write(sandbox.path("token"), format!("{}\r\n", token_of("rig-limited"))).unwrap();
    sandbox.write("a/c.yaml", config("c", "third")).commit();
    eventually("the new token is used", || {
        requests_in(&ns)
            .iter()
            .any(|request| request["user"]["username"] == "rig-limited")
    });
    daemon.stop();
    sandbox.assert_never_shown(&admin);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn namespace_rights_are_enough_and_check_names_those_that_are_missing() {
    let (sandbox, ns) = cluster();
    let spaces = [0, 1, 2, 3].map(|number| format!("{ns}-{number}"));
    sandbox.configure(
        "connections: {default: {kubernetes: {context: limited}}}\nsecrets: {db: {env: UNSET}}\nprograms: {helm: helm}",
    );
    for space in &spaces {
        kubectl(&format!("create namespace {space}"));
        grant(space, "rig-limited", "get,list,watch,create,patch", "configmaps");
        sandbox.write(
            &format!("a/{space}.yaml"),
            config("c", "git").replace("name: c", &format!("name: c, namespace: {space}")),
        );
    }
    sandbox
        .write(
            "a.yaml",
            env("a", &spaces[0], "").replace("spec: {", "spec: {drift: {schedule: '@every 500h'}, "),
        )
        .commit();
    let out = sandbox
        .json("check")
        .exits(1)
        .says(&format!("may not delete configmaps in the namespace {}", spaces[3]));
    let checks: Vec<String> = out.report()["checks"].as_array().unwrap()[1..]
        .iter()
        .map(|check| format!("{} {}", check["name"], check["ok"]).replace('"', ""))
        .collect();
    assert_eq!(
        checks,
        [
            "secret db false",
            "program helm true",
            "connection default true",
            "permissions for a false"
        ]
    );
    spaces
        .iter()
        .for_each(|space| grant(space, "rig-limited", "delete", "configmaps"));
    sandbox.set_env("UNSET", "set").run("check").exits(0);
    assert_eq!(sandbox.json("sync").exits(0).changes().len(), 4);
    sandbox.assert_settled();
    let daemon = sandbox.serve();
    kubectl(&format!("delete -n {} configmap/c", spaces[2]));
    eventually("it is repaired", || !uid(&spaces[2], "configmap/c").is_null());
    daemon.stop().exits(0);
    assert_eq!(
        sandbox
            .remove(&format!("a/{}.yaml", spaces[1]))
            .sync()
            .exits(0)
            .changes()
            .len(),
        1
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_project_acts_as_its_own_user_and_never_as_the_connections() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    grant(&ns, &format!("{ns}-shop"), "*", "configmaps");
    sandbox.configure(&format!(
        "connections: {{default: {{kubernetes: {{impersonate: {{shop: {{user: '{ns}-{{project}}'}}}}}}}}}}"
    ));
    sandbox
        .write("a.yaml", env("a", &ns, "").replace("project: default", "project: shop"))
        .write("a/c.yaml", config("c", ""))
        .sync()
        .exits(0);
    assert_eq!(
        requests_in(&ns).iter().rfind(|request| !is_read(request)).unwrap()["impersonatedUser"]["username"],
        format!("{ns}-shop")
    );
    sandbox
        .write("a/s.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: s}}")
        .sync()
        .exits(1)
        .says(&format!("{ns}-shop"));
    assert_eq!(
        sandbox
            .remove("a/s.yaml")
            .write("b.yaml", env("b", &ns, ""))
            .write("b/c.yaml", config("b", ""))
            .sync()
            .exits(1)
            .errors(),
        ["not-granted"]
    );
}
