//! Tests of the `custom` provider, and of the `system` provider's credentials.

use super::*;

#[test]
fn custom_tasks_give_outputs_and_run_in_reverse_on_destroy() {
    let sandbox = Sandbox::new();
    let make = "echo \"$TRUEUP_ACTION network\" >> $WORLD/ran; [ $TRUEUP_ACTION = destroy ] || echo '{\"id\": \"n-1\"}' > $TRUEUP_OUTPUTS";
    let tasks = json!([
        script(
            &sandbox,
            "host",
            "echo \"$TRUEUP_ACTION host in $NETWORK\" >> $WORLD/ran",
            json!({"env": {"NETWORK": "$(resource.job.task.network.output.id)$"}})
        ),
        script(&sandbox, "network", make, json!({"executeOnce": true})),
    ]);
    let custom = json!({"tasks": tasks, "reverseOnDestroy": true, "outputs": {"url": "net://$(current.task.network.output.id)$"}});
    let reader = files_env("b", "app", "").replace("resources: [", "resources: [{name: a, kind: environment}, ");
    with_tasks(&sandbox, custom, json!({})).commit();
    assert_eq!(
        sandbox.json("plan").exits(0).says("runs host, network").changes(),
        ["create tasks"]
    );
    assert_eq!(
        sandbox.json("sync").exits(0).outputs("job"),
        json!({"network": {"id": "n-1"}, "url": "net://n-1"})
    );
    assert_eq!(ran(&sandbox), ["deploy network", "deploy host in n-1"]);
    sandbox
        .write("b.yaml", reader)
        .write("app/f", "$(resource.a.output.url.value)$")
        .sync()
        .exits(0);
    assert_eq!(sandbox.applied("b/app/f").unwrap(), "net://n-1");
    sandbox.json("drift").exits(0);
    assert!(sandbox.json("plan").exits(0).changes().is_empty() && ran(&sandbox).is_empty());

    sandbox.remove("a.yaml").remove("b.yaml").sync().exits(3);
    assert_eq!(ran(&sandbox), [""; 0]);
    sandbox.json("sync --yes").exits(0);
    assert_eq!(ran(&sandbox), ["destroy host in n-1", "destroy network"]);
}

#[test]
fn a_custom_resource_goes_on_after_an_approval_among_its_tasks() {
    let sandbox = Sandbox::new();
    let tasks = json!([noting(&sandbox, "before", json!({})), {"name": "gate", "type": "approval", "dependsOn": ["before"]}, noting(&sandbox, "after", json!({"dependsOn": ["gate"]}))]);
    with_tasks(&sandbox, json!({"tasks": tasks}), json!({"approval": "always"}))
        .sync()
        .exits(3);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(3).says("the task `gate`");
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(ran(&sandbox), each("deploy", "before after"));
}

#[test]
fn a_credential_stays_until_its_replacement_is_approved() {
    let sandbox = Sandbox::new();
    let credential = "{name: pw, provider: system, providerOptions: {system: {kind: credential, credential: {length: 24, characters: abcdef}}}}, ";
    sandbox.write(
        "a.yaml",
        files_env("a", "app", "").replace("resources: [", &format!("resources: [{credential}")),
    );
    sandbox
        .write("app/f", "$(resource.pw.output.secret.value)$")
        .sync()
        .exits(3)
        .says("the state folder is new");
    assert_eq!(
        sandbox.json("sync --yes").exits(0).outputs("pw"),
        json!({"secret": "(sensitive)"})
    );
    let first = sandbox.applied("a/app/f").unwrap();
    assert!(first.len() == 24 && first.chars().all(|c| "abcdef".contains(c)));
    sandbox.run("run a deploy --wait").exits(0);
    assert_eq!(
        sandbox
            .edit("a.yaml", "length: 24", "length: 24, rotation: second")
            .sync()
            .exits(3)
            .changes(),
        ["replace credential"]
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), first);
    sandbox.json("sync --yes").exits(0);
    let second = sandbox.applied("a/app/f").unwrap();
    assert_eq!(
        (second == first, sandbox.run("outputs a pw secret").exits(0).stdout),
        (false, "(sensitive)\n".into())
    );
    [&first, &second]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
    assert_eq!(
        sandbox.run("outputs a pw secret --reveal").exits(0).stdout,
        format!("{second}\n")
    );
    sandbox.run("audit").says("reveal");

    std::fs::remove_dir_all(sandbox.path("state/resources")).unwrap();
    sandbox.run("run a deploy").exits(0);
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("no longer in the state folder");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), second);
}

#[test]
fn outputs_are_those_of_the_apply_although_a_later_hook_fails_and_history_follows_a_rename() {
    let sandbox = Sandbox::new();
    let custom = json!({"tasks": [script(&sandbox, "it", "echo '{\"n\": 1}' > $TRUEUP_OUTPUTS", json!({}))]});
    let hooks = json!({"onSuccess": [script(&sandbox, "check", "exit 0", json!({}))]});
    let resource = json!({"name": "job", "provider": "custom", "providerOptions": {"custom": custom}, "hooks": hooks});
    sandbox
        .write(
            "a.yaml",
            document(
                "Environment",
                "a",
                json!({"resources": [resource], "previousNames": []}),
            ),
        )
        .sync()
        .exits(0);
    sandbox.run("run a deploy --wait --reason before-the-rename").exits(0);
    sandbox
        .edit("a.yaml", "\"name\":\"a\"", "\"name\":\"b\"")
        .edit("a.yaml", "[]", "[\"a\"]")
        .sync()
        .exits(0);
    sandbox.run("audit b").exits(0).says("before-the-rename");
    ["audit", "runs"]
        .iter()
        .for_each(|verb| _ = sandbox.run(&format!("{verb} c")).exits(1).says("no environment `c`"));
    let out = sandbox
        .edit("a.yaml", ": 1}", ": 2}")
        .edit("a.yaml", "exit 0", "exit 1")
        .sync()
        .exits(1);
    assert_eq!(out.outputs("job")["it"]["n"], 2);
}
