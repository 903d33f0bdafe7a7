//! Tests the whole path from a merge or a pull request in Gitea to running environments and commit statuses.

use base64::Engine;

use super::*;

#[test]
#[ignore = "needs Gitea, Kubernetes and OpenTofu: tests/run"]
fn a_merge_becomes_a_running_environment_and_a_commit_status() {
    let (sandbox, name) = (with_tofu(Sandbox::new()), unique("dev"));
    let (hosted, namespace) = (Hosted::new(&sandbox), format!("shop-{name}"));
    sandbox
        .set_env("KUBECONFIG", &kubeconfig())
        .configure(&hosted.config("path: cluster,"))
        .copy_example();
    sandbox
        .edit("cluster/dev.yaml", "name: dev", &format!("name: {name}"))
        .edit("cluster/dev.yaml", "* * * * *", "@every 2s");
    let first = push(&sandbox);
    let daemon = sandbox.serve();
    let config = |key: &str| live(&namespace, "configmap/api")["data"][key].clone();

    // The module's first apply waits, since the state folder is new. Its outputs then reach the cluster.
    eventually("the module waits", || {
        sandbox.json("status").states() == [format!("{name} waiting")]
    });
    sandbox.run(&format!("approve {name}")).exits(0);
    eventually("the Deployment exists", || {
        !live(&namespace, "deployment/api").is_null()
    });
    assert_eq!(config("DB_HOST"), format!("{namespace}.db.internal"));
    eventually("it is pending", || !hosted.statuses(&first).is_empty());
    assert!(hosted.statuses(&first).iter().all(|state| state == "pending"));
    make_ready(&namespace, "api");
    eventually("it succeeds", || hosted.statuses(&first).last().unwrap() == "success");

    sandbox.git("checkout -qb debug");
    sandbox
        .edit("cluster/api/config.yaml", "info", "debug")
        .run("bump --changed")
        .exits(0);
    push(&sandbox);
    assert_eq!(
        sandbox.json("plan").exits(0).changes(),
        [format!("update core/ConfigMap/{namespace}/api")]
    );
    sandbox.git("checkout -q main");
    sandbox.git("merge -q --no-ff -m merge debug");
    let merge = push(&sandbox);
    eventually("v2 rolls out", || hosted.statuses(&merge) == ["pending", "success"]);
    assert_eq!(config("LOG_LEVEL"), "debug");
    assert_eq!(
        sandbox.json("versions").versions(),
        ["api v1 active", "api v2 active", "database v1 active"]
    );

    kubectl(&format!(
        r#"patch -n {namespace} configmap/api -p {{"data":{{"LOG_LEVEL":"by-hand"}}}}"#
    ));
    eventually("the hand edit is repaired", || config("LOG_LEVEL") == "debug");

    assert!(!live(&namespace, "service/api").is_null());
    sandbox
        .remove("cluster/api/service.yaml")
        .run("bump --changed")
        .exits(0);
    let pruned = push(&sandbox);
    eventually("the prune succeeds", || {
        hosted.statuses(&pruned) == ["pending", "success"]
    });
    assert!(live(&namespace, "service/api").is_null());

    daemon.stop().exits(0);
    let everything = || {
        (
            writes_in(&namespace),
            hosted.statuses(&pruned),
            sandbox.json("runs").report()["runs"].clone(),
            live(&namespace, "secret/api"),
        )
    };
    let before = everything();
    let daemon = sandbox.serve();
    sandbox.assert_settled();
    sandbox.run("drift").exits(0);
    daemon.stop().exits(0);
    assert!(before.0 > 0);
    assert_eq!(everything(), before);
    let password = base64::engine::general_purpose::STANDARD
        .decode(before.3["data"]["DB_PASSWORD"].as_str().unwrap())
        .unwrap();
    sandbox.assert_never_shown(&String::from_utf8(password).unwrap());
    sandbox.assert_never_shown(&setting("RIG_GITEA_TOKEN"));
}

#[test]
#[ignore = "needs Kubernetes and OpenTofu: tests/run"]
fn a_review_approves_the_deletes_and_replacements_that_its_preview_showed() {
    use crate::forges::{Act, Host, Who, World, gitlab};
    let (World { sandbox, host }, namespace) = (gitlab::world(), unique("review"));
    let world = World {
        sandbox: with_tofu(sandbox),
        host,
    };
    let (sandbox, host) = (world.sandbox.set_env("KUBECONFIG", &kubeconfig()), &world.host);
    let options = format!("providerOptions: {{kubernetes: {{namespace: {namespace}, wait: false}}}}");
    let resources = format!(
        "resources: [{{name: app, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: app}}}}, \
         {{name: db, provider: opentofu, repositoryOptions: {{directoryPath: db}}}}]"
    );
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: cache}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let daemon = world.start("");
    sandbox
        .write("a.yaml", spec("Environment", "a", &resources))
        .write("app/claim.yaml", claim);
    sandbox.write("app/c.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}");
    sandbox.write(
        "db/main.tf",
        "resource \"terraform_data\" \"db\" {\n  triggers_replace = 1\n}\n",
    );
    world.until_status(&world.push("main"), "trueup/sync success");
    kubectl(&format!(
        r#"patch -n {namespace} pvc/cache -p {{"metadata":{{"finalizers":null}}}}"#
    ));

    sandbox.remove("app/claim.yaml").edit("db/main.tf", "= 1", "= 2");
    let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    let comment = world.until_comment(pull, "**To approve** 2 plans");
    assert!(
        comment.contains("| **replace** | `terraform_data.db` |")
            && comment.contains("| **delete** | `core/PersistentVolumeClaim/")
    );
    assert!(!live(&namespace, "pvc/cache").is_null());
    host.act(Who::Writer, pull, Act::Approve);
    host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "Merged and rolled out");
    assert!(live(&namespace, "pvc/cache").is_null());
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Gitea and OpenTofu: tests/run"]
fn a_pull_request_shows_a_module_only_if_it_makes_a_difference() {
    use super::opentofu::checkout::READER;
    use crate::forges::{Host, Who, World};

    let sandbox = with_tofu(Sandbox::new());
    let world = World {
        host: Hosted::new(&sandbox),
        sandbox,
    };
    let _daemon = world.start("");
    let resource = "{name: infra, provider: opentofu, repositoryOptions: {directoryPath: module}}";
    world
        .sandbox
        .write(
            "a.yaml",
            spec("Environment", "a", &format!("approval: never, resources: [{resource}]")),
        )
        .write("module/main.tf", READER)
        .write("data/name", "one");
    world.until_status(&world.push("main"), "trueup/sync success");
    world.sandbox.write("README", "one");
    let (unrelated, quiet) = (world.push("docs"), world.host.open(Who::Trueup, "docs", "main"));
    world.on("main").write("data/name", "two");
    world.push("change");
    world.until_comment(world.host.open(Who::Trueup, "change", "main"), "+input: two");
    world.until_status(&unrelated, "trueup/plan success");
    assert!(world.host.comments(quiet).is_empty());
}

#[test]
#[ignore = "needs Gitea and OpenTofu: tests/run"]
fn a_git_module_gets_the_credentials_of_its_repository() {
    let (sandbox, library) = (with_tofu(Sandbox::new()), Sandbox::new());
    let (hosted, token) = (Hosted::new(&library), setting("RIG_GITEA_TOKEN"));
    library.write("main.tf", "output \"name\" { value = \"private\" }");
    push(&library);
    sandbox.set_env("TOKEN", &token).configure(&format!(
        "repositories: {{'{}': {{token: {{env: TOKEN}}}}}}",
        hosted.url()
    ));
    let call = format!("module \"m\" {{ source = \"git::{}?ref=main\" }}\n", hosted.url());
    let resource = "{name: infra, provider: opentofu, repositoryOptions: {directoryPath: module}}";
    sandbox.write("a.yaml", spec("Environment", "a", &format!("resources: [{resource}]")));
    sandbox.write("module/main.tf", call + "output \"name\" { value = module.m.name }");
    assert_eq!(sandbox.sync().exits(0).outputs("infra")["name"], "private");
    sandbox.assert_never_shown(&token);
}
