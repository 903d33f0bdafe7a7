//! Tests trueup's own Helm chart against the API server.

use super::kubelet::Pod;
use super::*;

/// Runs Helm's `command` for the release `trueup`, with these values and an image.
fn chart(sandbox: &Sandbox, command: &str, mut values: Value) -> Out {
    values["image"]["repository"] = "localhost/trueup".into();
    fs::write(sandbox.path("values.json"), values.to_string()).unwrap();
    helm(
        sandbox,
        &format!(
            "{command} trueup {} --values values.json",
            in_checkout("deploy/chart").display()
        ),
    )
}

fn namespace(prefix: &str) -> String {
    let name = unique(prefix);
    kubectl(&format!("create namespace {name}"));
    name
}

/// Creates a namespace that admits only pods that pass the `restricted` Pod Security level.
fn restricted() -> String {
    let name = namespace("trueup");
    kubectl(&format!(
        "label namespace {name} pod-security.kubernetes.io/enforce=restricted"
    ));
    name
}

fn admits(namespace: &str, spec: &Value) -> bool {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
    kubectl_with(
        &format!("create -n {namespace} --dry-run=server -f -"),
        &pod.to_string(),
    )
    .status
    .success()
}

fn may(home: &str, question: &str) -> bool {
    let answer = kubectl_with(
        &format!("auth can-i {question} --as system:serviceaccount:{home}:trueup"),
        "",
    )
    .stdout;
    assert!(answer.starts_with(b"yes") || answer.starts_with(b"no"), "{question}");
    answer.starts_with(b"yes")
}

fn app(name: &str, namespace: &str) -> String {
    let options = format!("providerOptions: {{kubernetes: {{namespace: {namespace}, wait: false}}}}");
    let source = "repositoryOptions: {directoryPath: app}";
    spec(
        "Environment",
        name,
        &format!("resources: [{{name: app, provider: kubernetes, {options}, {source}}}]"),
    )
}

const ADMIN: &str = "a-token-for-the-operators";
const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {k: v}}";
const WEB: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {a: b}}, \
    template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: web}]}}}}";

#[test]
#[ignore = "needs the API server, Gitea and podman: tests/run"]
fn the_charts_pod_syncs_as_its_account_where_that_was_granted_and_nowhere_else() {
    let (sandbox, home, shop, other) = (Sandbox::new(), restricted(), namespace("shop"), namespace("other"));
    let hosted = Hosted::new(&sandbox);
    push(
        sandbox
            .write("shop.yaml", app("shop", &shop))
            .write("app/settings.yaml", SETTINGS)
            .write("app/web.yaml", WEB),
    );
    let set_token = |token: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": {"token": token, "ops": ADMIN}});
        assert!(
            kubectl_with(&format!("apply -n {home} -f -"), &secret.to_string())
                .status
                .success()
        );
    };
    set_token("a-token-that-has-expired");
    let source = json!({"url": hosted.url(), "token": {"file": "/run/secrets/git/token"}});
    let mut values = json!({"config": {"source": source}, "secrets": ["git"], "rbac": {"namespaces": [shop]}});
    chart(&sandbox, &format!("install -n {home}"), values.clone()).exits(0);
    eventually("its rights are in force", || {
        may(&home, &format!("patch deployments -n {shop}"))
    });

    let pod = Pod::start(&sandbox, &home, "trueup");
    let trueup = |arguments: &str| pod.container.exec(&format!("trueup {arguments} --format json"));
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        eventually(probe, || pod.passes(probe));
    }
    trueup("sync").exits(1);
    set_token(&setting("RIG_GITEA_TOKEN"));
    pod.update_volumes();
    assert_eq!(trueup("sync").exits(0).states(), ["shop success"]);
    assert_eq!(live(&shop, "deployment/web")["metadata"]["name"], "web");
    let users: Vec<Value> = requests_in(&shop)
        .iter()
        .map(|request| request["user"]["username"].clone())
        .collect();
    assert!(
        !users.is_empty()
            && users
                .iter()
                .all(|user| *user == format!("system:serviceaccount:{home}:trueup"))
    );
    // `check` would name any missing right, even one that only makes trueup faster.
    assert_eq!(trueup("check").exits(0).report()["diagnostics"], json!([]));

    kubectl(&format!("delete -n {shop} configmap/settings"));
    eventually("it is repaired", || !live(&shop, "configmap/settings").is_null());
    push(sandbox.remove("app/web.yaml").write("other.yaml", app("other", &other)));
    assert_eq!(
        trueup("sync").exits(1).says("forbidden").states(),
        ["other failed", "shop success"]
    );
    assert_eq!(
        [live(&shop, "deployment/web"), live(&other, "configmap/settings")],
        [Value::Null, Value::Null]
    );

    // Neither granting more rights nor changing the config file needs a new pod.
    let generation = || live(&home, "deployment/trueup")["metadata"]["generation"].clone();
    let before = generation();
    assert!(!pod.get("http", "/metrics", ADMIN));
    values["rbac"]["namespaces"] = json!([shop, other]);
    values["config"]["access"] = json!({"tokens": {"ops": {"file": "/run/secrets/git/ops", "role": "admin"}}});
    chart(&sandbox, &format!("upgrade -n {home}"), values).exits(0);
    eventually("its rights are in force", || {
        may(&home, &format!("patch configmaps -n {other}"))
    });
    pod.update_volumes();
    eventually("the new token is accepted", || pod.get("http", "/metrics", ADMIN));
    assert_eq!(trueup("sync").exits(0).states(), ["other success", "shop success"]);
    assert_eq!(generation(), before);

    pod.container.signal("TERM");
    pod.container.wait().exits(0);
    sandbox.assert_never_shown(&setting("RIG_GITEA_TOKEN"));
}

#[test]
#[ignore = "needs the API server: tests/run"]
fn the_pod_is_restricted_and_alone_with_few_rights_and_its_volume_outlives_the_release() {
    let (sandbox, home, shop) = (Sandbox::new(), restricted(), namespace("shop"));
    let values = json!({
        "config": {"source": {"url": "https://git.example.com/config.git"}},
        "rbac": {"namespaces": [shop]},
        "ingress": {"host": "trueup.example.com", "className": "web", "tlsSecret": "tls"},
        "image": {"pullSecrets": ["registry"]}, "args": ["--observe"], "env": [{"name": "A", "value": "b"}],
        "volumes": [{"name": "tools", "emptyDir": {}}], "volumeMounts": [{"name": "tools", "mountPath": "/opt"}],
        "nodeSelector": {"pool": "ops"}, "tolerations": [{"key": "ops", "operator": "Exists"}],
        "podLabels": {"team": "ops", "app.kubernetes.io/name": "mine"},
    });
    chart(&sandbox, &format!("install -n {home}"), values.clone())
        .exits(0)
        .says("state.key");
    let deployment = live(&home, "deployment/trueup")["spec"].clone();
    assert_eq!(
        (&deployment["replicas"], &deployment["strategy"]),
        (&json!(1), &json!({"type": "Recreate"}))
    );
    let mut pod = deployment["template"]["spec"].clone();
    assert_eq!(
        (&pod["nodeSelector"], &pod["containers"][0]["args"]),
        (&values["nodeSelector"], &json!(["serve", "--observe"]))
    );
    eventually("the pod is admitted", || admits(&home, &pod));
    pod["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = true.into();
    assert!(!admits(&home, &pod), "the level is not enforced");

    eventually("its rights are in force", || {
        may(&home, "get namespaces/kube-system") && may(&home, &format!("get secrets -n {shop}"))
    });
    let in_shop = [
        "create rolebindings",
        "create pods --subresource=exec",
        "create serviceaccounts --subresource=token",
    ];
    let in_home = ["get secrets", "patch deployments", "patch configmaps"];
    let anywhere = [
        "list secrets -A",
        "list namespaces",
        "create namespaces",
        "get namespaces/default",
    ];
    let refused = in_shop
        .iter()
        .map(|what| format!("{what} -n {shop}"))
        .chain(in_home.map(|what| format!("{what} -n {home}")));
    for question in refused.chain(anywhere.map(str::to_owned)) {
        assert!(!may(&home, &question), "it may {question}");
    }

    chart(
        &sandbox,
        &format!("upgrade -n {home} --set config.source.path=specs"),
        values.clone(),
    )
    .exits(0);
    assert_ne!(
        live(&home, "deployment/trueup")["spec"]["template"],
        deployment["template"],
        "that key needs a restart"
    );

    chart(
        &sandbox,
        &format!("upgrade -n {home} --set maintenance=true"),
        values.clone(),
    )
    .exits(0);
    let resting = &live(&home, "deployment/trueup")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&resting["command"][0], &resting["args"], &resting["livenessProbe"]),
        (&json!("sleep"), &Value::Null, &Value::Null)
    );

    let claim = || live(&home, "pvc/trueup")["metadata"].clone();
    let before = claim()["uid"].clone();
    helm(&sandbox, &format!("uninstall -n {home} trueup")).exits(0);
    assert!(live(&shop, &format!("rolebinding/{home}:trueup")).is_null());
    chart(&sandbox, &format!("install -n {home}"), values).exits(0);
    assert!(before.is_string() && claim()["uid"] == before && claim()["deletionTimestamp"].is_null());
}

#[test]
#[ignore = "needs the API server: tests/run"]
fn jobs_get_a_role_a_gateway_and_the_daemons_image() {
    let (sandbox, home, pool) = (Sandbox::new(), restricted(), namespace("jobs"));
    let agents = json!({"default": {"kubernetes": {"namespace": pool, "image": "tools"}}});
    let config = json!({"source": {"url": "https://git.example.com/config.git"}, "agents": agents});
    let values = json!({"config": config, "jobs": {"namespaces": [pool], "tlsSecret": "gateway"}});
    chart(&sandbox, &format!("install -n {home}"), values).exits(0);
    eventually("its rights are in force", || {
        may(&home, &format!("create jobs -n {pool}"))
    });
    assert!(!may(&home, &format!("get secrets -n {pool}")) && !may(&home, &format!("create jobs -n {home}")));

    let file = live(&home, "configmap/trueup")["data"]["trueup.yaml"]
        .as_str()
        .unwrap()
        .to_owned();
    let config: Value = serde_yaml::from_str(&file).unwrap();
    let pod = live(&home, "deployment/trueup")["spec"]["template"]["spec"].clone();
    let (jobs, daemon) = (&config["agents"]["default"]["kubernetes"], &pod["containers"][0]);
    assert_eq!(
        [&jobs["image"], &jobs["helperImage"]],
        [&json!("tools"), &daemon["image"]]
    );
    let (port, target) = (
        &live(&home, "service/trueup-gateway")["spec"]["ports"][0],
        &daemon["ports"][1],
    );
    assert_eq!(
        config["gateway"]["url"],
        format!("https://trueup-gateway.{home}.svc:{}", port["port"])
    );
    assert_eq!(
        config["gateway"]["listen"],
        format!("0.0.0.0:{}", target["containerPort"])
    );
    assert_eq!(port["targetPort"], target["name"]);
    eventually("the pod is admitted", || admits(&home, &pod));
}

#[test]
#[ignore = "needs helm: tests/run"]
fn values_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    let with = |flags: &str| {
        chart(
            &sandbox,
            &format!("template --set {flags}"),
            json!({"config": {"source": {"url": "x"}}}),
        )
    };
    with("config.state=/var/lib/trueup/state").exits(0);
    for (flags, advice) in [
        ("image.repository=", "set image.repository"),
        ("config.source=null", "set config.source.url"),
        ("config.state=/tmp/state", "remove config.state"),
        ("config.listen=127.0.0.1:80", "remove config.listen"),
        ("jobs.namespaces={a},config.gateway.url=x", "remove config.gateway"),
        ("replicas=2", "replicas"),
        ("rbac.namespace=shop", "namespace"),
        ("terminationGracePeriodSeconds=30", "terminationGracePeriodSeconds"),
        ("serviceAccount.create=false", "set serviceAccount.name"),
    ] {
        with(flags).exits(1).says(advice);
    }
}
