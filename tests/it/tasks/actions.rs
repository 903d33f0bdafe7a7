//! Tests of actions and schedules.

use super::*;

/// Writes a resource template with a restricted variable and these actions, and the Environment `a` that uses it.
fn templated(sandbox: &Sandbox, actions: Value) -> &Sandbox {
    let size = json!({"name": "size", "value": "1", "options": {"override": {"type": "restricted", "restrictedValues": ["1", "2", "3"]}}});
    let template = json!({
        "provider": "system", "providerOptions": {"system": {"kind": "files"}}, "repositoryOptions": {"directoryPath": "app"},
        "variables": [size], "actions": actions,
    });
    sandbox
        .write("app/f", "$(var.size)$")
        .write("t.yaml", document("ResourceTemplate", "app", template));
    sandbox.write("a.yaml", spec("Environment", "a", "resources: [app]"))
}

#[test]
fn a_deploy_action_sets_a_value_that_holds_until_git_changes_it() {
    let sandbox = Sandbox::new();
    let context = json!({"data": {"variables": [{"name": "size", "options": {"required": true}}]}});
    templated(
        &sandbox,
        json!([{"name": "scale", "type": "deploy", "context": context}]),
    )
    .sync()
    .exits(0);
    for (arguments, code) in [
        ("scale", "required-variable"),
        ("scale --set size=9", "override-restricted"),
        ("scale --set sise=2", "unknown-variable"),
        ("scael", "unknown-action"),
    ] {
        assert_eq!(sandbox.json(&format!("run a {arguments}")).exits(1).errors(), [code]);
    }
    sandbox.run("run a scale --set size=3 --reason sale").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "1");
    assert_eq!(
        sandbox
            .json("sync")
            .exits(0)
            .says("`size` is set by the action `scale`")
            .changes(),
        ["update f"]
    );
    assert_eq!(sandbox.write("app/g", "").sync().exits(0).changes(), ["create g"]);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "3");
    sandbox
        .edit("t.yaml", "\"value\":\"1\"", "\"value\":\"2\"")
        .sync()
        .exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "2");
    sandbox.run("run a scale --set size=1 --wait").exits(0);
    sandbox.run("run a deploy --wait").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "2");
    let first = sandbox.json("audit a").report()["audit"][0].clone();
    assert_eq!(
        (&first["event"], &first["details"]["inputs"], &first["reason"]),
        (&json!("run"), &json!({"size": "3"}), &json!("sale"))
    );
}

#[test]
fn a_workflow_action_runs_once_with_its_inputs_and_leaves_the_environment_as_it_stands() {
    let sandbox = Sandbox::new();
    let variables =
        json!([{"name": "pw", "options": {"sensitive": true, "required": true}}, {"name": "code", "value": "0"}]);
    let env = json!({"env": {"PW": "$(var.pw)$", "CODE": "$(var.code)$", "ALL": "$(var.size)$ $(trigger.payload.username)$"}, "dependsOn": ["gate"]});
    let tasks = json!([{"name": "gate", "type": "approval"}, script(&sandbox, "it", "echo \"$PW $ALL $WHERE $TRUEUP_RESOURCE $(ls)\" | tee -a $WORLD/ran; exit $CODE", env)]);
    let context = json!({"data": {"variables": variables, "envs": [{"key": "WHERE", "value": "here"}]}});
    templated(
        sandbox.set_env("USER", "ana"),
        json!([{"name": "dump", "context": context, "workflows": {"tasks": tasks}}]),
    )
    .sync()
    .exits(0);
    std::fs::write(sandbox.path("pw"), "$(secret.x)$;given-secret\n").unwrap();
    assert_eq!(
        sandbox.json("run a dump --set-file pw=../pw --wait").exits(3).states(),
        ["a success"]
    );
    sandbox.json("drift").exits(0);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    sandbox.assert_settled();
    assert_eq!(ran(&sandbox), ["$(secret.x)$;given-secret 1 ana here app f"]);

    sandbox.run("run a dump --set-file pw=../pw --set code=5").exits(0);
    assert_eq!(
        sandbox.json("sync --yes").exits(1).says("exited with 5").errors(),
        ["action-failed"]
    );
    sandbox
        .run("run a dump --set-file pw=../pw --set code=6 --wait")
        .exits(3)
        .says("asked for by ana, code=\"6\"");
    sandbox.run("reject a").exits(0);
    sandbox.json("sync").exits(1).says("rejected by ana");
    sandbox.assert_settled();
    assert_eq!(ran(&sandbox).len(), 1);
    let audit = sandbox.json("audit").report()["audit"].clone();
    let ends: Vec<&Value> = audit
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["event"] == "ran")
        .map(|entry| &entry["details"]["state"])
        .collect();
    assert_eq!(ends, ["success", "failed", "failed"]);
    sandbox.assert_never_shown("given-secret");
}

#[test]
fn schedules_run_workflows_and_an_opt_out_stops_its_own() {
    let sandbox = Sandbox::new();
    let every_second = |name: &str| json!({"name": name, "cadence": {"cronExpression": "@every 1s"}, "workflows": {"tasks": [noting(&sandbox, "it", json!({}))]}, "optOutOptions": {"allowOptOut": true}});
    with_hooks(
        &sandbox,
        json!({}),
        json!({"schedules": [every_second("tick"), every_second("tock")], "scheduleOptouts": ["tock"]}),
    )
    .commit();
    let daemon = sandbox.serve();
    eventually("it has run three times", || sandbox.lines("ran").len() >= 3);
    daemon.stop().exits(0);
    assert!(ran(&sandbox).iter().all(|line| line == "tick it"));
    assert_eq!(sandbox.json("audit").report()["audit"][0]["by"], "schedule");
}

#[test]
fn a_time_to_live_destroys_after_approval_and_a_deploy_brings_it_back() {
    let sandbox = Sandbox::new();
    let schedules = json!([
        {"name": "expire", "type": "destroy", "cadence": {"timeToLive": "1s"}},
        {"name": "morning", "type": "deploy", "cadence": {"cronExpression": "0 0 29 2 *"}},
    ]);
    with_hooks(
        &sandbox,
        json!({"onSuccess": [noting(&sandbox, "it", json!({}))]}),
        json!({"schedules": schedules}),
    )
    .commit();
    let daemon = sandbox.serve();
    eventually("it waits", || {
        daemon.log().contains("a schedule destroys the environment")
    });
    assert!(sandbox.applied("a/app/f").is_some());
    sandbox.run("approve a --yes").exits(0);
    eventually("it is destroyed", || daemon.log().contains("destroyed by `expire`"));
    daemon.stop().exits(0);
    sandbox.edit("a.yaml", "\"1s\"", "\"9h\"").commit();
    sandbox.assert_settled();
    assert_eq!(sandbox.applied("a/app/f"), None);
    sandbox.run("run a morning --wait").exits(0);
    assert_eq!(
        (ran(&sandbox), sandbox.applied("a/app/f").is_some()),
        (vec!["deploy it".into(), "destroy it".into(), "deploy it".into()], true)
    );

    sandbox.run("run a expire").exits(0);
    sandbox.json("sync --yes").exits(0);
    assert_eq!(sandbox.write("app/f", "two").sync().exits(0).changes(), ["create f"]);
}

#[test]
fn an_action_of_a_release_that_waits_for_promotion_waits_with_it() {
    let sandbox = Sandbox::new();
    let action = json!({"name": "x", "workflows": {"tasks": [noting(&sandbox, "it", json!({}))]}});
    with_hooks(
        &sandbox,
        json!({}),
        json!({"actions": [action], "promotion": {"after": ["first"], "soak": "9h"}}),
    );
    sandbox
        .write("first.yaml", files_env("first", "app", ""))
        .sync()
        .exits(3);
    sandbox.run("run a x --wait").exits(3);
    assert_eq!(ran(&sandbox), [""; 0]);
    sandbox.edit("a.yaml", "9h", "0s").sync().exits(0);
    assert_eq!(ran(&sandbox), ["x it"]);
}

#[test]
fn a_schedule_that_is_rewritten_has_missed_nothing() {
    let sandbox = Sandbox::new();
    let schedule = json!({"name": "night", "type": "destroy", "cadence": {"cronExpression": "0 0 29 2 *"}});
    with_hooks(
        &sandbox,
        json!({}),
        json!({"schedules": [schedule], "deletionPolicy": "destroy"}),
    )
    .sync()
    .exits(0);
    // With a period of `past / 8` seconds, one period ends at `past`, after the sync above. The next ends years later.
    let past = (chrono::Utc::now().timestamp() / 8 + 1) * 8;
    eventually("it has passed", || chrono::Utc::now().timestamp() > past);
    sandbox
        .edit("a.yaml", "0 0 29 2 *", &format!("@every {}s", past / 8))
        .sync()
        .exits(0);
    assert!(sandbox.applied("a/app/f").is_some());
}

#[test]
fn a_deploy_runs_only_the_resources_that_it_names() {
    let sandbox = Sandbox::new();
    let custom = |name: &str| json!({"name": name, "provider": "custom", "providerOptions": {"custom": {"tasks": [noting(&sandbox, name, json!({}))]}}});
    let actions = json!([{"name": "again", "type": "deploy", "reconcileResources": ["two"]}]);
    sandbox
        .write(
            "a.yaml",
            document(
                "Environment",
                "a",
                json!({"resources": [custom("one"), custom("two")], "actions": actions}),
            ),
        )
        .sync()
        .exits(0);
    assert_eq!(ran(&sandbox).len(), 2);
    for (arguments, name) in [("again", "two"), ("deploy --resource one", "one")] {
        sandbox.run(&format!("run a {arguments} --wait")).exits(0);
        assert_eq!(ran(&sandbox), each("deploy", name));
    }
}
