//! `custom` and `system` credentials.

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
        script(&sandbox, "network", make, json!({})),
    ]);
    let custom = json!({"tasks": tasks, "reverseOnDestroy": true, "outputs": {"url": "net://$(current.task.network.output.id)$"}});
    let reader = files_env("b", "app", "").replace("resources: [", "resources: [{name: a, kind: environment}, ");
    with_tasks(&sandbox, custom, json!({})).commit();
    assert_eq!(sandbox.json("plan").exits(0).says("runs host, network").changes(), ["create tasks"]);
    assert_eq!(sandbox.json("sync").exits(0).outputs("job"), json!({"network": {"id": "n-1"}, "url": "net://n-1"}));
    assert_eq!(ran(&sandbox), ["deploy network", "deploy host in n-1"]);
    sandbox.write("b.yaml", reader).write("app/f", "$(resource.a.output.url.value)$").sync().exits(0);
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
    with_tasks(&sandbox, json!({"tasks": tasks}), json!({"approval": "always"})).sync().exits(3);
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
    sandbox.write("a.yaml", files_env("a", "app", "").replace("resources: [", &format!("resources: [{credential}")));
    sandbox.write("app/f", "$(resource.pw.output.secret.value)$").sync().exits(3).says("the state folder is new");
    assert_eq!(sandbox.json("sync --yes").exits(0).outputs("pw"), json!({"secret": "(sensitive)"}));
    let first = sandbox.applied("a/app/f").unwrap();
    assert!(first.len() == 24 && first.chars().all(|c| "abcdef".contains(c)));
    sandbox.run("run a deploy --wait").exits(0);
    assert_eq!(
        sandbox.edit("a.yaml", "length: 24", "length: 24, rotation: second").sync().exits(3).changes(),
        ["replace credential"]
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), first);
    sandbox.json("sync --yes").exits(0);
    let second = sandbox.applied("a/app/f").unwrap();
    assert_eq!((second == first, sandbox.run("outputs a pw secret").exits(0).stdout), (false, "(sensitive)\n".into()));
    [&first, &second].iter().for_each(|secret| sandbox.assert_never_shown(secret));
    assert_eq!(sandbox.run("outputs a pw secret --reveal").exits(0).stdout, format!("{second}\n"));
    sandbox.run("audit").says("reveal");

    std::fs::remove_dir_all(sandbox.path("state/resources")).unwrap();
    sandbox.run("run a deploy").exits(0);
    sandbox.json("sync --yes").exits(1).says("no longer in the state folder");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), second);
}
