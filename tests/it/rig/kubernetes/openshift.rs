//! Tests OpenShift's kinds. The tests define the kinds as CRDs, and act as OpenShift's controllers.

use std::sync::Once;

use super::*;

fn openshift(options: &str) -> (Sandbox, String) {
    static KINDS: Once = Once::new();
    KINDS.call_once(|| {
        let kinds = [
            ("apps", "DeploymentConfig"),
            ("image", "ImageStream"),
            ("route", "Route"),
            ("build", "BuildConfig"),
            ("template", "Template"),
            ("project", "Project"),
            ("project", "ProjectRequest"),
        ];
        for (group, kind) in kinds {
            let definition = crd(
                &format!("{group}.openshift.io"),
                kind,
                if group == "project" { "Cluster" } else { "Namespaced" },
            );
            assert!(kubectl_with("apply --server-side -f -", &definition).status.success());
            kubectl(&format!(
                "wait --for condition=Established crd/{}s.{group}.openshift.io",
                kind.to_lowercase()
            ));
        }
    });
    let (sandbox, ns) = cluster();
    sandbox.write("a.yaml", env("a", &ns, options).replace("kubernetes", "openshift"));
    (sandbox, ns)
}

/// Syncs, and meanwhile answers the request for a project as OpenShift would.
fn sync_with_project(sandbox: &Sandbox, name: &str) -> Running {
    sandbox.commit();
    let syncing = sandbox.start("sync --format json");
    eventually("the project is requested", || {
        !live(name, &format!("projectrequest/{name}")).is_null()
    });
    let request = live(name, &format!("projectrequest/{name}"));
    let annotations = json!({"openshift.io/display-name": request["displayName"], "openshift.io/description": request["description"], "openshift.io/requester": "x"});
    kubectl(&format!("create namespace {name}"));
    create(
        name,
        json!({"apiVersion": "project.openshift.io/v1", "kind": "Project", "metadata": {"name": name, "annotations": annotations}}),
    );
    syncing
}

const TEMPLATE: &str = "apiVersion: v1\nkind: Template\nmetadata: {name: t}\nmessage: 'log in to ${NAME} with ${PASSWORD}'\n\
    parameters: [{name: NAME, value: web}, {name: PASSWORD, generate: expression, from: '[a-zA-Z0-9]{21}'}]\nobjects:\n\
    - {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {url: 'db://${PASSWORD}@host'}}\n\
    - {apiVersion: v1, kind: ImageStream, metadata: {name: i}}\n\
    - {apiVersion: v1, kind: BuildConfig, metadata: {name: b}, spec: {strategy: {type: Docker}, triggers: [{type: ImageChange, imageChange: {}}]}}\n\
    - {apiVersion: v1, kind: Route, metadata: {name: r}, spec: {host: '${NAME}.example', to: {kind: Service, name: a, weight: 9}, tls: {termination: edge, key: route-private-key}}}\n\
    - {apiVersion: v1, kind: DeploymentConfig, metadata: {name: d}, spec: {replicas: 1, triggers: [{type: ImageChange, imageChangeParams: {automatic: true, containerNames: [c], \
    from: {kind: ImageStreamTag, name: 'i:latest'}}}], template: {spec: {containers: [{name: c, image: ' ', env: [{name: P, value: '${PASSWORD}'}]}]}}}}\n";

fn roll_out(ns: &str, reason: &str, status: &str) {
    let conditions = json!([{"type": "Progressing", "status": status, "reason": reason}]);
    let generation = live(ns, "deploymentconfig/d")["metadata"]["generation"].clone();
    set_status(
        ns,
        "deploymentconfig/d",
        json!({"observedGeneration": generation, "latestVersion": 1, "availableReplicas": 1, "conditions": conditions}),
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_template_rolls_out_keeps_its_password_and_leaves_the_image_to_its_trigger() {
    let (sandbox, ns) = openshift("");
    let syncing = sync_with_project(sandbox.write("a/t.yaml", TEMPLATE), &ns);
    eventually("it waits for the rollout", || {
        syncing.log().contains("waiting for apps.openshift.io/DeploymentConfig")
    });
    let trigger = |object: &str, steps: Value| {
        kubectl(&format!(
            "patch -n {ns} {object} --type json --field-manager openshift-controller-manager -p {steps}"
        ))
    };
    let add = |path: &str| json!({"op": "add", "path": path, "value": "i@sha256:1"});
    trigger(
        "deploymentconfig/d",
        json!([
            add("/spec/template/spec/containers/0/image"),
            add("/spec/triggers/0/imageChangeParams/lastTriggeredImage")
        ]),
    );
    trigger(
        "buildconfig/b",
        json!([add("/spec/triggers/0/imageChange/lastTriggeredImageID")]),
    );
    roll_out(&ns, "NewReplicationControllerAvailable", "True");
    let outputs = syncing.wait().exits(0).env("a")["resources"][0]["outputs"].clone();
    assert_eq!(
        [&outputs["routes"]["r"], &outputs["message"]],
        ["https://web.example", "(sensitive)"]
    );
    sandbox.run("drift").exits(0);
    let password = container(&live(&ns, "deploymentconfig/d"))["env"][0]["value"].clone();
    assert_eq!(
        secret(&ns, "s")["url"],
        format!("db://{}@host", password.as_str().unwrap())
    );

    sandbox
        .edit("a/t.yaml", "env: [", "env: [{name: NEW, value: '1'}, ")
        .commit();
    let syncing = sandbox.start("sync");
    eventually("it waits for the rollout", || syncing.log().contains("waiting for"));
    roll_out(&ns, "ProgressDeadlineExceeded", "False");
    syncing.wait().exits(1).says("ProgressDeadlineExceeded");
    let now = live(&ns, "deploymentconfig/d");
    assert_eq!(
        [
            &container(&now)["image"],
            &now["spec"]["triggers"][0]["imageChangeParams"]["lastTriggeredImage"]
        ],
        ["i@sha256:1"; 2]
    );
    assert_eq!(container(&now)["env"][1]["value"], password);
    roll_out(&ns, "NewReplicationControllerAvailable", "True");
    sandbox.json("sync").exits(0);
    sandbox.assert_settled();

    // With no state folder the password is found in the cluster.
    assert_eq!(sandbox.json("plan --state ../none").exits(0).changes(), [""; 0]);
    let refusal = json!([{"conditions": [{"type": "Admitted", "status": "False", "reason": "HostAlreadyClaimed"}]}]);
    set_status(&ns, "route/r", json!({"ingress": refusal}));
    sandbox.json("sync").exits(1).says("HostAlreadyClaimed");
    [password.as_str().unwrap(), "route-private-key"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_project_is_requested_described_and_deleted_only_after_approval() {
    let (sandbox, ns) = openshift("templateStrategy: save");
    let request = format!(
        "{{apiVersion: v1, kind: ProjectRequest, metadata: {{name: {ns}}}, displayName: Shop, description: Ours}}"
    );
    let out = sync_with_project(sandbox.write("a/p.yaml", request).write("a/t.yaml", TEMPLATE), &ns)
        .wait()
        .exits(0);
    assert_eq!(
        out.changes(),
        [
            format!("create project.openshift.io/Project/{ns}"),
            format!("create template.openshift.io/Template/{ns}/t")
        ]
    );
    assert!(live(&ns, "template/t")["objects"].is_array() && uid(&ns, "secret/s").is_null());
    sandbox.assert_settled();
    sandbox
        .edit("a/p.yaml", "Shop, description: Ours", "Store")
        .sync()
        .exits(0);
    assert_eq!(
        live(&ns, &format!("project/{ns}"))["metadata"]["annotations"],
        json!({"openshift.io/display-name": "Store", "openshift.io/requester": "x"})
    );
    sandbox.remove("a/p.yaml").commit();
    sandbox.json("sync --yes").exits(3).says("would take");
    sandbox.remove("a.yaml").sync().exits(3);
    sandbox.json("sync --yes").exits(0);
    assert!(uid(&ns, &format!("project/{ns}")).is_null());
    sandbox.assert_never_shown("route-private-key");
}
