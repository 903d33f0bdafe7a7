//! Tests that an approval covers only what somebody has seen, and is used only once.

use serde_json::json;

use crate::sandbox::*;
use crate::tasks::{document, noting, ran, script, with_hooks};

/// Returns a sandbox that has deployed the Environment `a`, whose changes always wait for approval.
fn deployed() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: always,"))
        .write("app/f", "one")
        .commit();
    sandbox.run("sync --yes").exits(0);
    sandbox
}

#[test]
fn a_removal_that_came_after_the_status_was_read_is_not_approved() {
    let sandbox = deployed();
    sandbox.write("app/f", "two").sync().exits(3);
    sandbox.remove("a.yaml").sync().exits(3);
    assert_eq!(sandbox.json("approve a").errors(), ["plan-needed"]);
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    sandbox.run("approve a --yes").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f"), None);
}

#[test]
fn on_a_terminal_the_plan_is_shown_and_the_answer_counts() {
    let sandbox = deployed();
    sandbox.remove("a.yaml").sync().exits(3);
    sandbox
        .run_on_terminal("approve a", "n\\n")
        .exits(3)
        .says("-one")
        .says("nothing was approved");
    sandbox.json("sync").exits(3);
    sandbox.run_on_terminal("approve a", "y\\n").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f"), None);
}

#[test]
fn a_new_or_edited_hook_is_shown_and_waits() {
    let sandbox = deployed();
    for (name, point) in [("first", "onSuccess"), ("second", "onInit")] {
        with_hooks(
            &sandbox,
            json!({point: [noting(&sandbox, name, json!({}))]}),
            json!({"approval": "always"}),
        )
        .commit();
        sandbox
            .run("plan --format markdown")
            .says(&format!("$TRUEUP_ACTION {name}"));
        sandbox.json("sync").exits(3);
        assert_eq!(ran(&sandbox), [""; 0]);
        sandbox.approve("a").json("sync").exits(0);
        assert_eq!(ran(&sandbox), [format!("deploy {name}")]);
    }
    sandbox.assert_settled();
}

#[test]
fn a_looser_safety_setting_waits_under_the_stricter_one() {
    let sandbox = deployed();
    let waiting = sandbox
        .edit("a.yaml", "approval: always", "approval: never")
        .sync()
        .exits(3);
    assert_eq!(waiting.diff("safety settings"), "-approval: always\n+approval: never\n");
    sandbox.write("app/f", "two").sync().exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    sandbox.approve("a").json("sync").exits(0);
    sandbox.write("app/f", "three").sync().exits(0);
}

#[test]
fn a_plan_that_is_being_applied_cannot_be_rejected() {
    let sandbox = Sandbox::new();
    let slow = script(
        &sandbox,
        "slow",
        "touch $WORLD/began; until [ -e $WORLD/go ]; do sleep 0.05; done",
        json!({}),
    );
    let hooks = json!({"provider": {"system": {"deploy": {"apply": {"before": [slow]}}}}});
    let plans = with_hooks(&sandbox, hooks, json!({"approval": "always"}))
        .sync()
        .exits(3)
        .plans("a");
    let _daemon = sandbox.approve("a").serve();
    eventually("the hook runs", || sandbox.world("began").exists());
    assert_eq!(sandbox.json("status").plans("a"), [""; 0]);
    for plan in plans {
        assert_ne!(sandbox.run(&format!("reject a --plan {plan}")).code, 0);
    }
    std::fs::write(sandbox.world("go"), "").unwrap();
    eventually("it is applied", || sandbox.applied("a/app/f").is_some());
}

#[test]
fn an_approval_that_lapses_says_what_changed() {
    let sandbox = deployed();
    sandbox.write("app/f", "two").sync().exits(3);
    sandbox
        .approve("a")
        .write("app/g", "new")
        .sync()
        .exits(3)
        .says("has lapsed, since it would now also create");
}

#[test]
fn two_sealed_files_never_share_a_secret() {
    let sandbox = Sandbox::new();
    let context = |name: &str| {
        let envs = json!([{"key": "KEY", "sensitive": true, "value": "sealed://KEY"}]);
        let body = json!({"envs": envs, "secret": {"name": format!("file://artifacts/{name}/sealed-secret.yaml")}});
        document("ConfigContext", name, body).replace("trueup/v1", "eaas.envmgmt.io/v1")
    };
    let tasks = json!({"tasks": [script(&sandbox, "show", "echo \"$KEY\" >> $WORLD/ran", json!({}))]});
    crate::tasks::with_tasks(&sandbox, tasks, json!({"contexts": [{"name": "dev"}]}));
    sandbox
        .write("contexts.yaml", context("dev") + &context("prod"))
        .commit();
    sandbox
        .set_env("PRODUCTION", "production-key")
        .set_env("DEVELOPMENT", "development-key");
    sandbox
        .configure("secrets: {KEY: {env: PRODUCTION}}")
        .run("sync --yes")
        .says("add `ConfigContext/dev/KEY` under `secrets`");
    assert_eq!(ran(&sandbox), [""; 0]);
    sandbox
        .configure("secrets: {KEY: {env: PRODUCTION}, ConfigContext/dev/KEY: {env: DEVELOPMENT}}")
        .run("sync --yes")
        .exits(0);
    assert_eq!(ran(&sandbox), ["development-key"]);
}

#[test]
fn an_environment_that_only_takes_a_former_name_is_a_new_one() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e.yaml", files_env("staging", "app", ""))
        .write("app/f", "one")
        .write("other/g", "")
        .sync()
        .exits(0);
    sandbox
        .write("e.yaml", files_env("prod", "app", "previousNames: [staging],"))
        .sync()
        .exits(0);
    let synced = sandbox.write("e.yaml", files_env("staging", "other", "")).sync();
    assert_eq!(synced.env("prod")["state"], "waiting");
    assert_eq!(sandbox.applied("staging/app/f").unwrap(), "one");
}
