//! Tests that this build takes over a running fleet from a release of each stored format.
//! tests/formats/README.md describes the fixture.

use super::*;

/// The fixture's state identifies the cluster by this address, since trueup may not read the cluster's own id there.
const ADDRESS: &str = "127.0.13.1";
const PORT: u16 = 21490;

#[test]
#[ignore = "needs Kubernetes and OpenTofu: tests/run"]
fn a_fleet_of_each_format_is_taken_over_with_no_change_and_no_hook() {
    // The fixtures share one address, so they cannot be tested at the same time.
    for format in [1, 2] {
        take_over(format);
    }
}

fn take_over(format: u32) {
    let namespace = &format!("format-{format}");
    let sandbox = with_tofu(Sandbox::new());
    let fixture =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}-running.tar.gz"));
    output_of(
        Command::new("tar")
            .arg("-xzf")
            .arg(fixture)
            .current_dir(sandbox.path("")),
    );
    sandbox.git("fetch -q ../state/mirror.git refs/trueup/heads/*:refs/old/*");
    sandbox.git(&format!(
        "reset -q --hard {}",
        sandbox.git("for-each-ref --format=%(objectname) refs/old")
    ));
    let connection = format!("connections: {{default: {{kubernetes: {{url: 'http://{ADDRESS}:{PORT}'}}}}}}");
    sandbox
        .set_env("KEY", "the-key-of-the-fixture")
        .configure(&format!("key: {{env: KEY}}\n{connection}"));

    let flags = format!("proxy --address {ADDRESS} --port {PORT} --accept-hosts {ADDRESS} --reject-paths kube-system");
    let proxy = sandbox.start_program(
        Command::new("kubectl")
            .env("KUBECONFIG", kubeconfig())
            .args(flags.split(' ')),
    );
    eventually("the proxy listens", || proxy.printed().contains("Starting to serve"));
    kubectl(&format!("delete namespace {namespace} --ignore-not-found"));
    kubectl(&format!("create namespace {namespace}"));
    kubectl(&format!(
        "apply --server-side --field-manager trueup -f {}",
        sandbox.path("objects.json").display()
    ));
    let objects = || kubectl(&format!("get -n {namespace} secrets,configmaps -o json"));
    let (before, first) = (objects(), secret(namespace, "db"));
    let hooks_run = || {
        sandbox
            .run("logs infra")
            .exits(0)
            .stdout
            .matches("hello from the hook")
            .count()
    };
    let (hooks_before, runs_before) = (hooks_run(), sandbox.json("runs infra").exits(0).stdout);

    for command in ["plan", "sync", "drift", "sync"] {
        assert_eq!(sandbox.json(command).exits(0).changes(), [""; 0], "{command}");
    }
    assert_eq!(
        sandbox.json("status").exits(0).states(),
        ["infra success", "shop success"]
    );
    assert_eq!((objects(), hooks_run()), (before, hooks_before));
    assert_eq!(sandbox.json("runs infra").exits(0).stdout, runs_before);

    sandbox
        .edit("chart/values.yaml", "host: one", "host: two")
        .sync()
        .exits(0);
    let password = first["password"].as_str().unwrap();
    let expected =
        json!({"password": password, "url": format!("postgres://app:{password}@two/app"), "key": first["key"]});
    assert_eq!(secret(namespace, "db"), expected);
    assert_eq!(live(namespace, "configmap/hook")["data"]["k"], "two");
    sandbox.assert_never_shown(password);

    sandbox.remove("infra.yaml").commit();
    let destroyed = sandbox.json("sync --yes").exits(0).changes();
    assert_eq!(destroyed, ["delete terraform_data.one", "delete terraform_data.one"]);
}
