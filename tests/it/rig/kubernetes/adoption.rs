//! Tests taking objects over from kubectl, Helm and Flux.

use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn adoption_takes_the_old_tools_fields_so_that_git_can_remove_them() {
    let full = deployment("i, env: [{name: OLD, value: a}]");
    let by_flux = full.replace("name: web", "name: web, labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: flux-system}");
    for (command, manifest) in [
        ("apply", &full),
        ("create", &full),
        ("apply --server-side", &full),
        ("apply --server-side --field-manager kustomize-controller", &by_flux),
    ] {
        let (sandbox, ns) = cluster();
        kubectl(&format!("create namespace {ns}"));
        assert!(
            kubectl_with(&format!("{command} -n {ns} -f -"), &format!("---\n{manifest}"))
                .status
                .success()
        );
        kubectl(&format!("scale -n {ns} deployment/web --replicas 4"));
        let (before, adopt) = (live(&ns, "deployment/web"), [format!("adopt apps/Deployment/{ns}/web")]);

        // Fields that Git lacks would be removed, so the plan shows their removal and waits for approval.
        let out = sandbox
            .write("a.yaml", env("a", &ns, "wait: false"))
            .write("a/web.yaml", deployment("i"))
            .sync()
            .exits(3)
            .says("name: OLD");
        assert_eq!(
            (out.changes(), &live(&ns, "deployment/web")),
            (adopt.to_vec(), &before),
            "{command}"
        );
        assert_eq!(
            sandbox.write("a/web.yaml", &full).sync().exits(0).changes(),
            adopt,
            "{command}"
        );
        let after = live(&ns, "deployment/web");
        assert_eq!(
            [&after["spec"], &after["metadata"]["uid"], &after["metadata"]["labels"]],
            [&before["spec"], &before["metadata"]["uid"], &Value::Null],
            "{command}"
        );
        sandbox.assert_settled();
        sandbox.write("a/web.yaml", deployment("i")).sync().exits(0);
        assert_eq!(container(&live(&ns, "deployment/web"))["env"], Value::Null, "{command}");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_helm_release_is_adopted_with_its_generated_values_and_no_hook_runs() {
    let (sandbox, ns) = cluster();
    charts::write_chart(&sandbox, "a").write(
        "a/templates/hook.yaml",
        annotated(&config("hook", ""), "helm.sh/hook: pre-upgrade"),
    );
    output_of(
        Command::new("helm")
            .args(["install", "shop", "a", "--create-namespace", "-n", &ns])
            .env("KUBECONFIG", kubeconfig())
            .env("HOME", sandbox.path(""))
            .current_dir(sandbox.path("repo")),
    );
    let before = ["secret/shop", "deployment/web"].map(|object| live(&ns, object));
    let out = sandbox
        .write("a.yaml", env("a", &ns, "wait: false, helm: {releaseName: shop}"))
        .sync()
        .exits(0);
    assert_eq!(
        out.changes(),
        [
            format!("adopt core/Secret/{ns}/shop"),
            format!("adopt apps/Deployment/{ns}/web")
        ]
    );
    let after = ["secret/shop", "deployment/web"].map(|object| live(&ns, object));
    assert_eq!(
        [&after[0]["data"], &after[1]["spec"], &after[1]["metadata"]["uid"]],
        [&before[0]["data"], &before[1]["spec"], &before[1]["metadata"]["uid"]]
    );
    assert!(uid(&ns, "configmap/hook").is_null() && !after[1].to_string().contains("meta.helm.sh"));
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_namespace_that_was_made_by_hand_is_never_deleted_without_approval() {
    let (sandbox, ns) = cluster();
    let theirs = format!("{ns}-theirs");
    kubectl(&format!("create namespace {theirs}"));
    kubectl(&format!("create -n {theirs} configmap foreign"));
    sandbox
        .write(
            "a.yaml",
            env("a", &ns, "").replace("spec: {", "spec: {approval: never, "),
        )
        .write("a/c.yaml", config("c", ""));
    sandbox
        .write(
            "a/n.yaml",
            format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {theirs}}}}}"),
        )
        .sync()
        .exits(0);
    sandbox.remove("a/n.yaml").sync().exits(3).says("somebody else made it");
    kubectl(&format!("delete -n {theirs} configmap foreign"));
    sandbox.json("sync").exits(3).says("did not make");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_observing_daemon_shows_the_adoption_and_writes_nothing() {
    let (sandbox, ns) = cluster();
    kubectl(&format!("create namespace {ns}"));
    kubectl(&format!("create -n {ns} configmap c --from-literal k=1"));
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/c.yaml", config("c", "1") + &config("new", ""))
        .commit();
    let daemon = sandbox.start("serve --observe");
    eventually("it is planned", || daemon.log().contains("observed:"));
    assert_eq!(
        sandbox.json("status").changes(),
        [
            format!("adopt core/ConfigMap/{ns}/c"),
            format!("create core/ConfigMap/{ns}/new")
        ]
    );
    daemon.stop().exits(0);
    assert_eq!(written_in(&ns), [""; 0]);
}
