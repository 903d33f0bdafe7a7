//! Tests of hooks: when they run, their options, inputs, approvals, failures and logs.

use super::*;

#[test]
fn every_point_runs_once_in_its_turn_and_none_in_a_preview_or_a_repair() {
    let sandbox = Sandbox::new();
    with_hooks(
        &sandbox,
        every_hook(&sandbox, "system"),
        json!({"hooks": lifecycle(&sandbox, "env.")}),
    )
    .commit();
    sandbox.json("plan").exits(0);
    assert_eq!(ran(&sandbox), [""; 0]);
    sandbox.json("sync").exits(0);
    let deploy = "env.onInit onInit init.before init.after plan.before plan.after apply.before apply.after output.before \
                  output.after onSuccess onCompletion env.onSuccess env.onCompletion";
    assert_eq!(ran(&sandbox), each("deploy", deploy));
    std::fs::write(sandbox.path("files/default/a/app/f"), "by hand").unwrap();
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["update f"]);
    sandbox.assert_settled();
    assert_eq!(ran(&sandbox), [""; 0]);

    // The hooks run although Git no longer has them. Before the approval, only the hooks around planning run.
    sandbox.remove("a.yaml").sync().exits(3);
    assert_eq!(
        ran(&sandbox),
        each("destroy", "init.before init.after plan.before plan.after")
    );
    sandbox.run("approve a --yes").exits(0);
    sandbox.json("sync").exits(0);
    let destroy =
        "env.onInit onInit destroy.before destroy.after onSuccess onCompletion env.onSuccess env.onCompletion";
    assert_eq!(
        (ran(&sandbox), sandbox.applied("a/app/f")),
        (each("destroy", destroy), None)
    );
}

#[test]
fn a_failure_is_told_once_and_a_retry_goes_on_from_it() {
    let sandbox = Sandbox::new();
    let mut hooks = lifecycle(&sandbox, "");
    let check = script(
        &sandbox,
        "check",
        "echo $TRUEUP_IDEMPOTENCY_KEY >> $WORLD/keys; test -e $WORLD/fine || { echo too dear >&2; exit 4; }",
        json!({}),
    );
    hooks["provider"]["system"]["deploy"]["plan"]["after"] = json!([check]);
    hooks["onFailure"] = json!([script(
        &sandbox,
        "tell",
        "echo \"$TRUEUP_STATE $ERROR\" >> $WORLD/ran",
        json!({"env": {"ERROR": "$(current.error)$"}})
    )]);
    with_hooks(&sandbox, hooks, json!({"hooks": lifecycle(&sandbox, "env.")}))
        .sync()
        .exits(1)
        .says("exited with 4: too dear");
    let told = "failed the deploy.plan.after hook `check` failed: it exited with 4: too dear";
    assert_eq!(
        ran(&sandbox),
        [
            "deploy env.onInit",
            "deploy onInit",
            told,
            "deploy onCompletion",
            "deploy env.onFailure",
            "deploy env.onCompletion"
        ]
    );
    sandbox.json("sync").exits(1);
    assert_eq!((ran(&sandbox), sandbox.applied("a/app/f")), (vec![], None));
    std::fs::write(sandbox.world("fine"), "").unwrap();
    sandbox.json("sync").exits(0);
    assert_eq!(
        ran(&sandbox),
        each("deploy", "onSuccess onCompletion env.onSuccess env.onCompletion")
    );
    sandbox.write("app/f", "two").sync().exits(0);
    let keys = sandbox.lines("keys");
    assert!(
        keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3],
        "{keys:?}"
    );
}

#[test]
fn options_order_skip_and_forgive_tasks() {
    let sandbox = Sandbox::new();
    let tasks = json!([
        noting(
            &sandbox,
            "last",
            json!({"dependsOn": ["forgiven", "once", "skipped", "judged"], "skipConfig": {"skipOnDestroy": true}})
        ),
        script(&sandbox, "forgiven", "exit 1", json!({"onFailure": "continue"})),
        noting(&sandbox, "once", json!({"executeOnce": true})),
        noting(
            &sandbox,
            "skipped",
            json!({"dependsOn": ["once"], "skipConfig": {"condition": "$(var.size == \"small\")$"}})
        ),
        script(
            &sandbox,
            "judged",
            "exit 3",
            json!({"successCondition": "if #status.script.exitCode == 3 { success: true }"})
        ),
    ]);
    let more = json!({"deletionPolicy": "destroy", "variables": [{"name": "size", "value": "small"}]});
    with_hooks(&sandbox, json!({"onInit": tasks}), more)
        .sync()
        .exits(0)
        .says("`forgiven` failed, and the rest go on");
    assert_eq!(ran(&sandbox), each("deploy", "once last"));
    sandbox
        .edit("a.yaml", "\"value\":\"small\"", "\"value\":\"large\"")
        .sync()
        .exits(0);
    assert_eq!(ran(&sandbox), each("deploy", "skipped last"));
    sandbox.remove("a.yaml").sync().exits(0);
    assert_eq!(ran(&sandbox), ["destroy skipped"]);

    let refused = "if #status.script.exitCode == 0 { failed: true, reason: #status.script.stdout }";
    let tasks = json!([script(
        &sandbox,
        "judged",
        "echo not today",
        json!({"successCondition": refused})
    )]);
    with_hooks(&sandbox, json!({"onInit": tasks}), json!({}))
        .sync()
        .exits(1)
        .says("`judged` failed: not today");
}

#[test]
fn an_approval_is_for_one_plan_and_a_rejection_outlasts_a_blanket_yes() {
    let sandbox = Sandbox::new();
    let before =
        json!([{"name": "gate", "type": "approval"}, noting(&sandbox, "backup", json!({"dependsOn": ["gate"]}))]);
    let hooks = json!({"provider": {"system": {"deploy": {"apply": {"before": before}}}}});
    with_hooks(&sandbox, hooks, json!({"approval": "always"})).commit();
    sandbox.json("plan").exits(0).says("may wait at the approval `gate`");
    sandbox.json("sync").exits(3).says("`approval` is `always`");
    sandbox.run("approve a").exits(0);
    assert_eq!(
        sandbox.json("sync").exits(3).says("hook `gate`").changes(),
        ["create f", "create hooks of app"]
    );
    sandbox.run("reject a --reason not-friday").exits(0);
    assert_eq!(
        sandbox.json("sync --yes").exits(1).says("(not-friday)").states(),
        ["a held"]
    );
    sandbox.run("approve a --reason monday").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(
        (ran(&sandbox), sandbox.applied("a/app/f").unwrap()),
        (each("deploy", "backup"), "one".into())
    );

    sandbox.write("app/f", "two").sync().exits(3);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(3).says("hook `gate`");
    sandbox.run("approve a").exits(0);
    sandbox.write("app/f", "three").sync().exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    let audit = sandbox.json("audit a").exits(0).report()["audit"].clone();
    let events: Vec<_> = audit
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| (entry["event"].as_str().unwrap(), entry["reason"].as_str()))
        .collect();
    // The first approval is for the hooks, and the second is for the plan.
    assert_eq!(
        events[..4],
        [
            ("approve", None),
            ("approve", None),
            ("reject", Some("not-friday")),
            ("approve", Some("monday"))
        ]
    );
}

#[test]
fn an_approval_that_nobody_gives_fails_at_its_deadline() {
    let sandbox = Sandbox::new();
    with_hooks(
        &sandbox,
        json!({}),
        json!({"hooks": {"onInit": [{"name": "gate", "type": "approval", "timeoutSeconds": 1}]}}),
    )
    .commit();
    let daemon = sandbox.serve();
    eventually("it gives up", || daemon.log().contains("nobody approved it in time"));
    assert_eq!(sandbox.applied("a/app/f"), None);
    daemon.stop().exits(0);
    sandbox
        .edit("a.yaml", "\"timeoutSeconds\":1", "\"timeoutSeconds\":900")
        .sync()
        .exits(3);
    sandbox.run("approve a").exits(0);
    assert_eq!(
        sandbox.json("sync").exits(0).env("a")["resources"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_handler_takes_inputs_by_name_and_by_selector() {
    let sandbox = Sandbox::new();
    let variables = json!([{"name": "colour", "value": "grey"}, {"name": "size", "value": "1"}, {"name": "both", "value": "$(current.input.colour)$-$(current.input.size)$"}]);
    let handler = json!({
        "config": {"type": "script", "script": {"script": "echo \"{\\\"said\\\": \\\"$BOTH $WHO\\\"}\" > $TRUEUP_OUTPUTS", "envVars": {"BOTH": "$(current.input.both)$"}}},
        "inputs": [{"data": {"variables": variables, "envs": [{"key": "WHO", "value": "$(environment.name)$"}]}}],
        "outputs": {"heard": "$(current.output.said)$"},
    });
    let reader = script(
        &sandbox,
        "reader",
        "echo $HEARD $PLACE >> $WORLD/ran",
        json!({"env": {"HEARD": "$(current.task.paint.output.heard)$", "PLACE": "$(resource.app.output.path.value)$"}}),
    );
    let hooks = json!({"onSuccess": [reader, {"name": "paint", "type": "driver", "driver": "painter"}]});
    let variables = json!([{"name": "colour", "value": "red"}, {"name": "Size", "value": "9", "options": {"selectors": ["hook.onsuccess.paint.size"]}}]);
    with_hooks(&sandbox, hooks, json!({"variables": variables}))
        .write("h.yaml", document("WorkflowHandler", "painter", handler))
        .sync()
        .exits(0);
    assert_eq!(
        ran(&sandbox),
        [format!("red-9 a {}", sandbox.path("files/default/a/app").display())]
    );
    sandbox.assert_settled();
    assert_eq!(ran(&sandbox), [""; 0]);
}

#[test]
fn a_hook_reads_the_plan_and_its_log_is_kept_masked_and_can_be_followed() {
    let sandbox = Sandbox::new();
    sandbox
        .configure("secrets: {token: {env: TOKEN}}")
        .set_env("TOKEN", "hook-borne-secret");
    let text = "cp $TRUEUP_PLAN $WORLD/plan; echo $CREATES to create with $TOKEN; until [ -e $WORLD/go ]; do sleep 0.05; done; echo the end";
    let env = json!({"env": {"TOKEN": "sealed://token", "CREATES": "$(current.plan.create)$"}});
    let hooks = json!({"provider": {"system": {"deploy": {"plan": {"after": [script(&sandbox, "cost", text, env)]}}}}});
    with_hooks(&sandbox, hooks, json!({})).commit();
    let daemon = sandbox.serve();
    eventually("the hook runs", || sandbox.world("plan").exists());
    let follower = sandbox.start("logs a --follow");
    eventually("its line is shown", || {
        follower.printed().contains("app: cost: 1 to create with (sensitive)")
    });
    std::fs::write(sandbox.world("go"), "").unwrap();
    let followed = follower.wait().exits(0).says("cost: the end").says("success");
    daemon.stop().exits(0);
    let run = sandbox.json("runs a").report()["runs"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        sandbox.run(&format!("logs a --run {run}")).exits(0).stdout,
        followed.stdout
    );
    assert_eq!(
        sandbox.lines("plan")[0].parse::<Value>().unwrap()["changes"][0]["id"],
        "f"
    );
    sandbox.assert_never_shown("hook-borne-secret");
}

#[test]
fn a_hook_that_judges_a_plan_sees_what_will_be_pruned() {
    let sandbox = Sandbox::new();
    let policy = script(
        &sandbox,
        "policy",
        "test $DELETES = 0",
        json!({"env": {"DELETES": "$(current.plan.delete)$"}}),
    );
    with_hooks(
        &sandbox,
        json!({"provider": {"system": {"deploy": {"plan": {"after": [policy]}}}}}),
        json!({}),
    )
    .write("app/g", "")
    .sync()
    .exits(0);
    sandbox.remove("app/g").sync().exits(1).says("hook `policy` failed");
    assert!(sandbox.applied("a/app/g").is_some());
}

#[test]
fn a_rejected_removal_and_a_commit_that_has_not_begun_have_no_failure_to_tell() {
    let sandbox = Sandbox::new();
    let own =
        json!({"onInit": [{"name": "gate", "type": "approval"}], "onFailure": [noting(&sandbox, "env", json!({}))]});
    let hooks = json!({"onInit": [script(&sandbox, "it", "exit 1", json!({}))], "onCompletion": [noting(&sandbox, "app", json!({}))]});
    with_hooks(&sandbox, hooks, json!({"hooks": own})).commit();
    sandbox.json("sync --yes").exits(1);
    assert_eq!(ran(&sandbox), each("deploy", "app env"));
    sandbox.edit("a.yaml", "exit 1", "exit 0").sync().exits(3);
    sandbox.json("sync --yes").exits(0);
    sandbox.remove("a.yaml").sync().exits(3);
    sandbox.run("reject a").exits(0);
    sandbox.json("sync").exits(1).says("rejected by");
    assert_eq!(ran(&sandbox), ["deploy app"]);
}
