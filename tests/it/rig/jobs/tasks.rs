//! Tests containers and scripts in Jobs, and Jobs that cannot start.

use super::super::containers::podman;
use super::*;
use crate::mock_server::{self, Answer};

fn container(code: &str, mut more: Value) -> Value {
    (more["image"], more["commands"]) = (IMAGE.into(), json!(["sh", "-ec", code, "-"]));
    json!({"name": "box", "options": {"container": more}})
}

fn declare(sandbox: &Sandbox, task: Value) -> &Sandbox {
    with_tasks(sandbox, json!({"tasks": [task]}), json!({}))
}

#[test]
#[ignore = "needs Kubernetes and podman: tests/run"]
fn a_container_gets_its_arguments_secrets_files_limits_and_volume() {
    let site = Site::new();
    let credentials = site.sandbox.path("credentials");
    fs::write(&credentials, "from-the-connection").unwrap();
    let agent =
        json!({"env": {"OWN": "agents"}, "resources": {"requests": {"memory": "512Mi"}, "limits": {"memory": "1Gi"}}});
    let sandbox = site.configure(
        agent,
        json!({"connections": {"default": {"env": {"FILE": credentials}}}}),
    );
    let code = r#"[ -e /kept/large ] || { head -c 3000000 /dev/urandom > /kept/large; busybox cp /kept/large /world; }
        busybox cmp /kept/large /world/large; busybox yes "$(busybox printf %0999d 0)" | head -n 1500; echo after all that
        echo x >> /kept/runs; echo "$PW" > /dev/stderr; echo > /dev/stderr; quota=$(cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null || :)
        echo "{\"all\": \"$1 $BOXED $OWN ${#PW} $PWD $(cat /etc/note $FILE) ${quota% *}\", \"runs\": $(busybox wc -l < /kept/runs)}" > $TRUEUP_OUTPUTS"#;
    let settings = json!({
        "arguments": ["$(environment.name)$;"], "envVars": {"PW": "sealed://pw", "OWN": "tasks"}, "files": {"/etc/note": "bm90ZSA="},
        "workingDirPath": "/bin", "cpuLimitMilli": "500", "volumes": [{"mountPath": "/kept"}],
    });
    let outputs = declare(sandbox, container(code, settings))
        .sync()
        .exits(0)
        .outputs("job");
    assert_eq!(
        outputs["box"],
        json!({"all": "a; yes agents 16 /bin note from-the-connection 50000", "runs": 1})
    );
    assert_eq!(
        sandbox.json("run a deploy --wait").exits(0).outputs("job")["box"]["runs"],
        2
    );
    sandbox
        .run("logs a")
        .says("box: (sensitive)")
        .says("box: after all that");

    let greedy = |limit: &str| {
        declare(
            sandbox,
            container("exec tail /dev/zero", json!({"memoryLimitMb": limit})),
        )
        .sync()
        .exits(1)
    };
    greedy("2048").says("above the agent's limit of 1Gi");
    greedy("256").says("going over its memory limit of 256 MB");
    site.assert_clean();
}

#[test]
#[ignore = "needs Kubernetes and podman: tests/run"]
fn a_task_gets_one_interrupt_at_its_deadline_at_a_shutdown_and_after_a_crash() {
    let site = Site::new();
    let sandbox = &site.sandbox;
    let waits = |then: &str| {
        let code = format!(
            "trap 'echo stopped >> /world/said; {then}' INT; echo $TRUEUP_IDEMPOTENCY_KEY >> /world/began; echo waiting\nwhile :; do sleep 0.1 || :; done"
        );
        json!({"name": "wait", "options": {"script": code}})
    };
    declare(sandbox, waits("exit 1")).commit();
    let first = sandbox.serve();
    eventually("its output is streamed", || {
        sandbox.run("logs a").stdout.contains("wait: waiting")
    });
    let token = site.node.seen().secrets[0]["token"].clone();
    assert!(
        site.call_gateway(&token, json!({"Fetch": {"offset": 0}}))
            .contains("Refused")
    );
    assert_eq!(site.call_gateway("another", json!({"Fetch": {"offset": 0}})), "401");

    drop(first);
    let second = sandbox.serve();
    eventually("it runs again", || {
        sandbox.lines("began").len() == 2 && sandbox.lines("said").len() == 1
    });
    assert_eq!(
        (&sandbox.lines("began")[0], site.node.list("jobs").len()),
        (&sandbox.lines("began")[1], 1)
    );
    assert_eq!(site.call_gateway(&token, json!({"Fetch": {"offset": 0}})), "401");
    second.stop().exits(0);
    assert_eq!(sandbox.lines("said").len(), 2);

    let mut stubborn = waits(":");
    stubborn["timeoutSeconds"] = 3.into();
    declare(sandbox, stubborn).sync().exits(1).says("did not finish in 3 s");
    assert_eq!(sandbox.lines("said").len(), 3);
    site.assert_clean();
}

#[test]
#[ignore = "needs Kubernetes and podman: tests/run"]
fn a_job_that_cannot_start_says_why_and_check_finds_a_missing_right() {
    let site = Site::new();
    let fails = |agent: Value| {
        let task = container(&format!("# {}", unique("try")), json!({}));
        declare(site.configure(agent, json!({})), task).sync().exits(1)
    };
    fails(json!({"helperImage": "localhost/missing"})).says("ImagePullBackOff: Back-off pulling image");
    // On a loaded machine the node may need longer than `startTimeout` to give its reason, so each case is retried.
    for (mut agent, reason) in [
        (
            json!({"nodeSelector": {"pool": "none"}}),
            "after 3s, its pod cannot be scheduled: Unschedulable: 0/1",
        ),
        (
            json!({"volumes": [{"mountPath": "/a", "configMap": "none"}]}),
            "mounting a volume: FailedMount: configmap",
        ),
        (json!({"runAsUser": 0}), "violates PodSecurity"),
    ] {
        agent["startTimeout"] = "3s".into();
        eventually(reason, || fails(agent.clone()).stdout.contains(reason));
    }
    let shadow = container("", json!({"files": {"/a/../world/tofurc": ""}}));
    declare(site.configure(json!({}), json!({})), shadow)
        .sync()
        .exits(1)
        .says("nothing can be mounted at");
    fails(json!({"namespace": "default"}))
        .says("its Job could not be made")
        .says("forbidden");
    site.sandbox
        .run("check")
        .exits(1)
        .says("may not create jobs, get jobs")
        .says("in the namespace default");
    site.configure(json!({"labels": {"not a key": "x"}}), json!({}))
        .run("check")
        .exits(1)
        .says("Invalid value");
    site.configure(json!({}), json!({}))
        .run("check")
        .exits(0)
        .says("may run Jobs in the namespace");
    site.assert_clean();
}

#[test]
#[ignore = "needs Kubernetes and podman: tests/run"]
fn an_images_own_entry_point_runs_with_the_pod_options_that_the_agent_allows() {
    let site = Site::new();
    let store =
        site.sandbox
            .start_program(Command::new("crane").args(["registry", "serve", "--address", "127.0.0.1:0"]));
    eventually("the registry is up", || {
        store.log().contains("port ") && store.log().ends_with('\n')
    });
    let store_host = format!("127.0.0.1:{}", store.log().split("port ").nth(1).unwrap().trim());
    let behind = store_host.clone();
    // This mock in front of the registry asks for a token, as public registries do.
    let front = mock_server::serve(None, move |asked| {
        match asked.headers.get("authorization").map(String::as_str) {
            Some("Basic dXNlcjpwdWxs") if asked.path == "/token?scope=tool" => Answer::new(200, r#"{"token": "t"}"#),
            Some("Bearer t") => Answer {
                headers: vec![("Location", format!("http://{behind}{}", asked.path))],
                ..Answer::new(307, "")
            },
            _ => {
                let challenge = format!("Bearer realm=\"http://{}/token\",scope=\"tool\"", asked.headers["host"]);
                Answer {
                    headers: vec![("WWW-Authenticate", challenge)],
                    ..Answer::new(401, "")
                }
            }
        }
    });
    let (image, recipe) = (format!("{front}/tool:1"), site.sandbox.path("image"));
    fs::create_dir(&recipe).unwrap();
    let file = format!("FROM {IMAGE}\nENTRYPOINT [\"busybox\", \"echo\", \"entered\"]\nCMD [\"by default\"]\n");
    fs::write(recipe.join("Containerfile"), file).unwrap();
    podman(&format!(
        "build --quiet --pull=never --tag {image} {}",
        recipe.display()
    ));
    podman(&format!(
        "push --quiet --tls-verify=false {image} {store_host}/tool:single"
    ));
    let (index, single) = (format!("{store_host}/tool:1"), format!("{store_host}/tool:single"));
    output_of(Command::new("crane").args(["index", "append", "--manifest", &single, "--tag", &index]));

    let registries = json!({"repositories": {format!("oci://{front}/"): {"plainHttp": true}}});
    let sandbox = site.configure(
        json!({"allow": {"labels": ["team"], "serviceAccounts": ["daemon"]}}),
        registries,
    );
    let run = |container: &Value| declare(sandbox, json!({"name": "box", "options": {"container": container}})).sync();
    let options = json!({"labels": {"team": "$(environment.name)$"}, "serviceAccountName": "daemon", "securityContext": {"readOnlyRootFileSystem": true}});
    let mut container = json!({"image": image, "kubeOptions": options});
    run(&container)
        .exits(1)
        .says("cannot learn the entry point")
        .says("401");
    container["imagePullCredentials"] = json!({"username": "user", "password": "pull"});
    run(&container).exits(0);
    sandbox.run("logs a").says("box: entered by default");
    let (pod, secret) = (&site.node.seen().pods[0], &site.node.seen().secrets[0]);
    assert_eq!(
        [&pod["metadata"]["labels"]["team"], &pod["spec"]["serviceAccountName"]],
        ["a", "daemon"]
    );
    assert_eq!(
        pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"],
        true
    );
    assert_eq!(
        pod["spec"]["imagePullSecrets"][0]["name"],
        pod["metadata"]["ownerReferences"][0]["name"]
    );
    assert!(secret[".dockerconfigjson"].contains("dXNlcjpwdWxs"));

    container["kubeOptions"]["namespace"] = "default".into();
    run(&container).exits(1).says("does not allow the namespace `default`");
    site.assert_clean();
    podman(&format!("untag {image}"));
    sandbox
        .configure("agents: {default: {container: {engine: podman}}}")
        .run("validate")
        .says("the agent `default` runs no Jobs");
}
