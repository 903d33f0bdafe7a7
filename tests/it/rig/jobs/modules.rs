//! Tests OpenTofu modules that run in Jobs.

use super::super::containers::podman;
use super::*;

/// This module makes `x` at once, and `slow` when the file `go` exists.
const MODULE: &str = r#"
variable "pw" {}
resource "terraform_data" "x" {
  input = var.pw
  provisioner "local-exec" { command = "echo x >> /world/made; echo told ${var.pw}; echo kept > cache/note" }
}
resource "terraform_data" "slow" {
  depends_on = [terraform_data.x]
  provisioner "local-exec" { command = "echo slow >> /world/made; until [ -e /world/go ]; do sleep 0.05; done" }
}
output "answer" { value = 42 }
"#;

/// Declares the module after an empty first sync, so that its creates need no approval.
fn declare(sandbox: &Sandbox, hooks: Value) {
    sandbox.sync().exits(0);
    let resource = json!({
        "name": "infra", "provider": "opentofu", "repositoryOptions": {"directoryPath": "module"}, "hooks": hooks,
        "providerOptions": {"openTofu": {"volumes": [{"mountPath": "cache", "enableBackupAndRestore": true}]}},
    });
    let variables = json!([{"name": "pw", "value": "sealed://pw"}]);
    let spec = json!({"approval": "never", "variables": variables, "resources": [resource]});
    sandbox
        .write("module/main.tf", MODULE)
        .write("a.yaml", document("Environment", "a", spec))
        .commit();
}

/// Runs one of busybox's commands in the only pod, with its workspace as `$0`.
fn in_pod(site: &Site, command: &str) -> String {
    eventually("there is one pod", || site.node.list("pods").len() == 1);
    let pod = site.node.list("pods").remove(0);
    let command = command.replace(
        "$0",
        text(&pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"]),
    );
    podman(&format!(
        "exec {}-run busybox {command}",
        text(&pod["metadata"]["name"])
    ))
}

fn has_state(sandbox: &Sandbox) -> bool {
    let vaults = fs::read_dir(sandbox.path("state/resources")).unwrap().flatten();
    vaults
        .into_iter()
        .any(|vault| vault.path().join("state-000001").exists())
}

/// Starts an apply that waits. Returns the site, the daemon and the apply's Job.
fn mid_apply(hooks: Value) -> (Site, Running, Value) {
    mid_apply_at(Site::new(), hooks)
}

fn mid_apply_at(site: Site, hooks: Value) -> (Site, Running, Value) {
    declare(&site.sandbox, hooks);
    let daemon = site.sandbox.serve();
    eventually("the apply is under way", || {
        site.sandbox.lines("made").len() == 2 && daemon.log().contains("slow: create started")
    });
    let job = site.node.list("jobs").remove(0);
    (site, daemon, job)
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn a_module_and_its_hook_share_a_workspace_over_tls_and_leave_nothing_in_the_cluster() {
    let site = Site::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway -keyout tls.key -out tls.crt -addext";
    let name = format!("subjectAltName=IP:{}", site.address);
    output_of(
        Command::new("openssl")
            .args(request.split(' '))
            .arg(name)
            .current_dir(site.sandbox.path("")),
    );
    let tls = json!({"certificate": "tls.crt", "key": {"file": "tls.key"}});
    let mut gateway = json!({"url": format!("https://{}:21471", site.address), "tls": tls, "caFile": "tls.crt"});
    let plugins = format!("{}/env/plugins", setting("RIG_DIR"));
    output_of(
        Command::new("cp")
            .args(["-RL", &plugins])
            .arg(site.sandbox.world("plugins")),
    );
    fs::write(
        site.sandbox.world("tofurc"),
        "provider_installation {\n filesystem_mirror { path = \"/world/plugins\" }\n}",
    )
    .unwrap();
    let sandbox = site.configure(
        json!({"env": {"TF_CLI_CONFIG_FILE": "/world/tofurc"}}),
        json!({"gateway": gateway}),
    );
    sandbox.write("module/plugin.tf", "resource \"random_pet\" \"name\" {}");
    let judge =
        json!({"image": IMAGE, "commands": ["sh", "-c", "busybox grep -o terraform_data.slow $TRUEUP_PLAN_JSON"]});
    let hooks = json!({"deploy": {"plan": {"after": [{"name": "judge", "options": {"container": judge}}]}}});
    declare(sandbox, json!({"provider": {"opentofu": hooks}}));
    fs::write(sandbox.world("go"), "").unwrap();

    assert_eq!(sandbox.json("sync").exits(0).outputs("infra")["answer"], 42);
    sandbox
        .run("logs a")
        .says("judge: terraform_data.slow")
        .says("x: told (sensitive)");
    sandbox.assert_settled();
    site.assert_clean();
    assert!(
        site.node
            .seen()
            .pods
            .iter()
            .all(|pod| pod["spec"]["automountServiceAccountToken"] == false)
    );
    sandbox
        .run("state pull a infra")
        .exits(0)
        .says("\"slow\"")
        .says("random_pet");

    gateway["caFile"] = setting("RIG_KUBE_CA").into();
    site.configure(json!({}), json!({"gateway": gateway}))
        .run("plan")
        .exits(1)
        .says("certificate verify failed");
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn an_apply_that_ends_while_no_daemon_runs_hands_its_state_to_the_next_and_never_starts_twice() {
    let read = json!([{"name": "read", "options": {"script": "cat cache/note"}}]);
    let (site, daemon, job) = mid_apply(json!({"provider": {"opentofu": {"deploy": {"apply": {"after": read}}}}}));
    let sandbox = &site.sandbox;
    std::thread::scope(|scope| {
        scope.spawn(|| site.node.run_second_pod(&job));
        eventually("the second pod is refused", || {
            site.node.seen().logs.contains("started already")
        });
        let second = site.node.seen().pods.pop().unwrap();
        kubectl(&format!(
            "delete -n {} pod/{}",
            site.namespace,
            text(&second["metadata"]["name"])
        ));
    });

    drop(daemon);
    fs::remove_dir_all(sandbox.path("state.work")).unwrap();
    fs::write(sandbox.world("go"), "").unwrap();
    eventually("OpenTofu has ended", || !in_pod(&site, "ps").contains("tofu apply"));

    // No run opens a resource whose spec is broken, so only the daemon's start can have reattached.
    let declared = sandbox.read("a.yaml");
    sandbox.edit("a.yaml", "\"approval\"", "\"aproval\"").commit();
    let daemon = sandbox.serve();
    eventually("it has reattached", || daemon.log().contains("has ended"));
    assert!(has_state(sandbox));
    sandbox.write("a.yaml", declared).commit();
    assert_eq!(sandbox.json("sync").exits(0).outputs("infra")["answer"], 42);
    sandbox.run("logs a").says("read: kept");
    assert_eq!(sandbox.lines("made"), ["x", "slow"]);
    daemon.stop().exits(0);
    site.assert_clean();
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn a_pod_that_vanishes_in_an_apply_holds_its_resource() {
    let (site, daemon, _) = mid_apply(json!({}));
    // OpenTofu writes its state as it goes, but only every 20 seconds.
    let early = json!({"version": 4, "lineage": "written-early", "serial": 1, "resources": []});
    fs::write(site.sandbox.world("early"), early.to_string()).unwrap();
    in_pod(&site, "cp /world/early $0/terraform.tfstate");
    eventually("that state has arrived", || has_state(&site.sandbox));
    drop(daemon);
    let next = site.sandbox.start("sync --yes --format json");
    eventually("it waits", || {
        next.log().contains("waiting for an earlier apply to end, in the Job")
    });
    kubectl(&format!(
        "delete -n {} pods --all --force --grace-period=0",
        site.namespace
    ));
    let held = next.wait().exits(1).says("terraform_data.slow may have been created");
    assert_eq!(
        (held.states(), site.sandbox.lines("made").len()),
        (vec!["a held".into()], 2)
    );
    site.assert_clean();
    site.sandbox.run("state pull a infra").exits(0).says("written-early");
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn a_restored_folder_takes_over_an_apply_that_it_knows_and_plans_nothing_beside_one_that_it_does_not() {
    let site = Site::new();
    site.sandbox.sync().exits(0);
    site.sandbox.run("backup ../before").exits(0);
    let read = json!([{"name": "read", "options": {"script": "cat cache/note"}}]);
    let (site, daemon, job) = mid_apply_at(
        site,
        json!({"provider": {"opentofu": {"deploy": {"apply": {"after": read}}}}}),
    );
    let sandbox = &site.sandbox;
    sandbox.run("backup ../during").exits(0);
    drop(daemon);
    ["state", "state.work"]
        .iter()
        .for_each(|name| fs::remove_dir_all(sandbox.path(name)).unwrap());
    let restore = |name: &str| {
        sandbox.set_env("TRUEUP_STATE", &sandbox.path(&format!("from-{name}")).to_string_lossy());
        sandbox
            .run(&format!("restore ../{name} --key-file ../state.key"))
            .exits(0);
    };

    restore("before");
    let refusal = format!(
        "{} has an apply that this state folder does not know of",
        text(&job["metadata"]["name"])
    );
    sandbox.run("sync --yes").exits(1).says(&refusal);

    restore("during");
    fs::write(sandbox.world("go"), "").unwrap();
    assert_eq!(sandbox.json("sync").exits(0).outputs("infra")["answer"], 42);
    sandbox.run("logs a").says("read: kept");
    assert_eq!(sandbox.lines("made"), ["x", "slow"]);
    assert!(!sandbox.path("state").exists() && !sandbox.path("state.work").exists());
    assert_eq!(site.node.list("jobs"), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn a_suspension_calls_off_an_apply_that_has_no_pod_yet_and_a_dead_nodes_pod_can_be_given_up() {
    let site = Site::new();
    let (sandbox, namespace) = (&site.sandbox, &site.namespace);
    site.node.hold_applies(true);
    declare(sandbox, json!({}));
    let daemon = sandbox.serve();
    eventually("the apply's Job is made", || {
        site.node.list("jobs").iter().any(node::is_apply)
    });
    sandbox.run("suspend a").exits(0);
    eventually("it is removed", || site.node.list("jobs").is_empty());
    site.node.hold_applies(false);
    assert_eq!(sandbox.lines("made").len(), 0);

    sandbox.run("resume a").exits(0);
    eventually("the apply is under way", || sandbox.lines("made").len() == 2);
    drop(daemon);
    // No node ever confirms the deletion of this copy.
    let mut pod = site.node.list("jobs")[0]["spec"]["template"].clone();
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stuck"}, "spec": {"nodeName": "dead"}}),
    );
    assert!(
        kubectl_with(
            &format!("create --validate=false -n {namespace} -f -"),
            &pod.to_string()
        )
        .status
        .success()
    );
    kubectl(&format!(
        "delete -n {namespace} pod/stuck --grace-period=1 --wait=false"
    ));
    kubectl(&format!("delete -n {namespace} jobs --all --wait=false"));
    let real = site.node.seen().pods.pop().unwrap();
    kubectl(&format!(
        "delete -n {namespace} pod/{} --force --grace-period=0 --ignore-not-found",
        text(&real["metadata"]["name"])
    ));
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("terraform_data.slow may have been created");
    kubectl(&format!("delete -n {namespace} pod/stuck --force --grace-period=0"));
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn an_apply_that_is_evicted_saves_its_state() {
    let (site, daemon, _) = mid_apply(json!({}));
    kubectl(&format!("delete -n {} pods --all --wait=false", site.namespace));
    eventually("it has failed", || daemon.log().contains("the cluster stopped the Job"));
    daemon.stop().exits(0);
    site.assert_clean();
    site.sandbox
        .run("state pull a infra")
        .exits(0)
        .says("\"x\"")
        .says("tainted");
}

#[test]
#[ignore = "needs Kubernetes, podman and OpenTofu: tests/run"]
fn a_shutdown_interrupts_an_apply_and_waits_for_its_state() {
    let (site, daemon, _) = mid_apply(json!({}));
    daemon.stop().exits(0);
    site.assert_clean();
    site.sandbox
        .run("state pull a infra")
        .exits(0)
        .says("\"x\"")
        .says("tainted");
}
