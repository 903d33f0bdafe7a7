//! Tests of the HCP Terraform provider against a mock of its API.

use super::hcp_model::Policy;
use super::hcp_server::Hcp;
use super::*;
use crate::tasks::{each, every_hook, ran, script};

fn module(db: Value) -> String {
    let variables =
        json!({"size": {"default": "s"}, "tags": {"default": {}}, "password": {"sensitive": true, "default": ""}});
    let outputs =
        json!({"size": {"value": "${var.size}"}, "password": {"value": "${var.password}", "sensitive": true}});
    json!({"variable": variables, "resource": {"t": {"db": db}}, "output": outputs}).to_string()
}

fn declared(hcp: &Hcp, variables: Value) -> Sandbox {
    let sandbox = connected(&to_hcp(hcp));
    let db =
        json!({"size": "${var.size}", "tags": "${var.tags}", "password": "${var.password}", "triggers_replace": "one"});
    declare(&sandbox, "hcpterraform", json!({}), variables).write("r/main.tf.json", module(db));
    sandbox
}

fn applied() -> (Hcp, Sandbox) {
    let hcp = Hcp::start();
    let sandbox = declared(&hcp, json!({"size": "m"}));
    sandbox.sync().exits(0);
    (hcp, sandbox)
}

fn db(hcp: &Hcp) -> Value {
    json!(hcp.service().model.workspace("a-r").unwrap().real.get("t.db"))
}

/// Returns the status of each run that is not plan-only.
fn statuses(hcp: &Hcp) -> Vec<&'static str> {
    hcp.service()
        .model
        .runs
        .iter()
        .filter(|run| run.attributes["plan-only"] != true)
        .map(|run| run.status)
        .collect()
}

#[test]
fn the_resources_of_a_workspace_are_listed() {
    let (_hcp, sandbox) = applied();
    assert_eq!(sandbox.json("objects a").exits(0).object_ids("a"), ["t.db"]);
}

#[test]
fn a_workspace_is_made_given_its_variables_and_run() {
    let hcp = Hcp::start();
    let variables = json!({"size": "${not.code}", "tags": {"a": [1, "%{x}"]}, "password": "secret"});
    let sandbox = declared(&hcp, json!({}));
    declare(
        &sandbox,
        "hcpterraform",
        json!({"project": "Platform", "version": "1.9"}),
        variables.clone(),
    );
    sandbox
        .json("plan")
        .exits(0)
        .says("the module is planned once this is done");
    assert_eq!(hcp.service().writes, [""; 0]);
    let out = sandbox.sync().exits(0);
    let made = [
        "workspace/a-r",
        "variable/password",
        "variable/size",
        "variable/tags",
        "t.db",
    ];
    assert_eq!(out.changes(), made.map(|id| format!("create {id}")));
    assert_eq!(
        out.outputs("r"),
        json!({"size": "${not.code}", "password": "(sensitive)"})
    );
    assert_eq!(
        (&db(&hcp)["tags"], &db(&hcp)["password"]),
        (&variables["tags"], &json!("first-secret"))
    );
    assert_eq!(
        hcp.service().model.workspace("a-r").unwrap().attributes["terraform-version"],
        "~> 1.9.0"
    );
    assert!(
        !hcp.service().model.runs[0]
            .attributes
            .to_string()
            .contains("first-secret")
    );
    sandbox.json("drift").exits(0);

    declare(&sandbox, "hcpterraform", json!({}), json!({"password": "secret"})).write("../secret", "second-secret");
    sandbox.json("plan").exits(0).says("(sensitive, changed)");
    assert_eq!(db(&hcp)["password"], "first-secret");
    sandbox.sync().exits(0);
    assert_eq!(
        (&db(&hcp)["size"], &db(&hcp)["password"]),
        (&json!("s"), &json!("second-secret"))
    );
    assert_eq!(hcp.service().model.workspace("a-r").unwrap().variables.len(), 1);
    ["first-secret", "second-secret", "hcp-token"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
    assert_eq!(
        sandbox.run("outputs a r password --reveal").stdout.trim(),
        "second-secret"
    );
}

#[test]
fn a_preview_is_speculative_and_only_the_approved_run_is_confirmed() {
    let (hcp, sandbox) = applied();
    hcp.service().model.workspace("a-r").unwrap().attributes["auto-apply"] = json!(true);
    hcp.service().writes.clear();
    declare(&sandbox, "hcpterraform", json!({}), json!({"size": "xl"})).edit("r/main.tf.json", "\"one\"", "\"two\"");
    assert_eq!(sandbox.json("plan").changes(), ["update variable/size", "replace t.db"]);
    assert!(statuses(&hcp) == ["applied"] && hcp.service().writes.iter().all(|write| !write.contains("/vars")));

    sandbox.sync().exits(3).says("it deletes or replaces t.db");
    assert_eq!(statuses(&hcp), ["applied", "discarded"]);
    assert_eq!(hcp.service().model.workspace("a-r").unwrap().variables[0]["value"], "m");
    sandbox.run("approve a --yes").exits(0);
    hcp.service()
        .model
        .workspace("a-r")
        .unwrap()
        .real
        .get_mut("t.db")
        .unwrap()["size"] = json!("by hand");
    sandbox.json("sync").exits(3);
    approve(&sandbox).exits(0);
    assert_eq!(
        (statuses(&hcp), &db(&hcp)["size"]),
        (vec!["applied", "discarded", "discarded", "applied"], &json!("xl"))
    );
}

#[test]
fn a_killed_daemon_picks_its_run_up_and_starts_no_second() {
    for status in ["planning", "applying"] {
        let hcp = Hcp::start();
        hcp.service().model.hold = Some(status);
        let sandbox = declared(&hcp, json!({}));
        sandbox.commit();
        let syncing = sandbox.start("sync");
        eventually("the run is under way", || statuses(&hcp) == [status]);
        drop(syncing);
        let again = sandbox.start("sync --format json");
        eventually("it is picked up", || {
            again.log().contains("picking up") || sandbox.run("logs a").stdout.contains("picking up")
        });
        hcp.service().model.hold = None;
        assert_eq!(again.wait().exits(0).changes().last().unwrap(), "create t.db");
        assert_eq!(statuses(&hcp), ["applied"]);
    }
}

#[test]
fn a_lost_answer_makes_nothing_twice() {
    for path in ["/workspaces", "/vars", "/runs", "/actions/apply"] {
        let hcp = Hcp::start();
        hcp.service().lose = Some(("POST", path));
        let sandbox = declared(&hcp, json!({"password": "secret"}));
        sandbox.sync().exits(1).says("502");
        sandbox.json("sync").exits(0);
        assert_eq!(statuses(&hcp), ["applied"], "{path}");
    }
}

#[test]
fn a_policy_stops_the_run_and_only_a_person_overrides_it() {
    let (hcp, sandbox) = applied();
    hcp.service().model.policy = Some(Policy::HardFails);
    declare(&sandbox, "hcpterraform", json!({}), json!({"size": "xl"}))
        .sync()
        .exits(1)
        .says("a hard-mandatory policy failed: acme/limits");
    hcp.service().model.policy = Some(Policy::SoftFails);
    assert_eq!(sandbox.json("plan").exits(1).says("soft-mandatory").changes().len(), 2);
    for _ in 0..2 {
        sandbox
            .json("sync --yes")
            .exits(3)
            .says("override or discard it at http");
    }
    assert_eq!(statuses(&hcp), ["applied", "errored", "policy_override"]);
    hcp.service().model.runs.last_mut().unwrap().status = "policy_checked";
    sandbox.json("sync").exits(0);
    assert_eq!((statuses(&hcp).len(), &db(&hcp)["size"]), (3, &json!("xl")));
    hcp.service().model.policy = None;
    hcp.service().stage = Some("failed");
    declare(&sandbox, "hcpterraform", json!({}), json!({}))
        .json("plan")
        .exits(1)
        .says("failed at the stage post_plan");
}

#[test]
fn checks_that_cannot_be_read_fail_a_preview_unless_the_service_has_none() {
    let (hcp, sandbox) = applied();
    declare(&sandbox, "hcpterraform", json!({}), json!({"size": "xl"}));
    let without_status = r#"{"data": [{"id": "polchk-0", "attributes": {}}]}"#;
    for answer in [(403, "{}"), (200, "<h1>Log in</h1>"), (200, without_status)] {
        hcp.service().checks_answer = Some(answer);
        sandbox.json("plan").exits(1).says("read the run's checks");
    }
    hcp.service().checks_answer = Some((404, "{}"));
    sandbox.json("plan").exits(0);
}

#[test]
fn a_drift_check_leaves_an_overridden_run_whose_checks_cannot_be_read() {
    let (hcp, sandbox) = applied();
    hcp.service().model.policy = Some(Policy::SoftFails);
    declare(&sandbox, "hcpterraform", json!({}), json!({"size": "xl"}))
        .sync()
        .exits(3);
    hcp.service().model.runs.last_mut().unwrap().status = "policy_checked";
    hcp.service().checks_answer = Some((403, "{}"));
    sandbox.json("drift");
    assert_eq!(statuses(&hcp), ["applied", "policy_checked"]);
}

#[test]
fn errors_limits_and_a_busy_workspace_are_told_plainly() {
    let (hcp, sandbox) = applied();
    sandbox
        .write("r/main.tf.json", module(json!({"fail": "plan"})))
        .sync()
        .exits(1)
        .says("the plan failed: Invalid configuration");
    sandbox.write(
        "r/main.tf.json",
        module(json!({"fail": "apply", "triggers_replace": "one"})),
    );
    sandbox
        .sync()
        .exits(1)
        .says("the apply failed: The provider failed to apply t.db")
        .says("/app/acme/workspaces/a-r/runs/");
    hcp.service().throttle = 4;
    sandbox.edit("r/main.tf.json", "\"apply\"", "\"no\"").sync().exits(0);
    assert_eq!((db(&hcp)["fail"].clone(), hcp.service().throttle), (json!("no"), 0));
    assert_eq!(hcp.service().too_soon, 0);

    hcp.service().is_not_admin = true;
    sandbox
        .edit("r/main.tf.json", "\"no\"", "\"never\"")
        .sync()
        .exits(1)
        .says("needs admin access");
    assert_eq!(statuses(&hcp).last(), Some(&"discarded"));
    hcp.service().is_not_admin = false;
    let theirs = hcp.service().model.add_persons_run("a-r");
    declare(&sandbox, "hcpterraform", json!({"lockTimeoutSeconds": 1}), json!({}))
        .sync()
        .exits(1)
        .says("waits behind another");
    assert_eq!(
        (statuses(&hcp).last(), hcp.service().model.runs[theirs].status),
        (Some(&"discarded"), "planned")
    );
}

#[test]
fn an_existing_workspace_is_untouched_until_its_takeover_is_approved_and_outlives_a_destroy() {
    let hcp = Hcp::start();
    hcp.service()
        .model
        .add_workspace("a-r", json!({"t.db": {"size": "theirs", "triggers_replace": "one"}}));
    hcp.service().model.workspace("a-r").unwrap().attributes["working-directory"] = json!("deep/inside");
    let sandbox = declared(&hcp, json!({"size": "m"}));
    assert_eq!(
        sandbox.sync().exits(3).changes(),
        ["adopt workspace/a-r", "update t.db"]
    );
    assert!(statuses(&hcp).is_empty() && hcp.service().model.workspace("a-r").unwrap().variables.is_empty());
    approve(&sandbox).exits(0);
    assert_eq!(db(&hcp)["size"], "m");
    assert_eq!(
        sandbox.remove("a.yaml").sync().exits(3).changes(),
        ["delete t.db", "update workspace/a-r"]
    );
    approve(&sandbox).exits(0);
    assert_eq!(db(&hcp), Value::Null);

    hcp.service().model.workspace("a-r").unwrap().attributes["vcs-repo"] = json!({"identifier": "acme/infra"});
    declare(&sandbox, "hcpterraform", json!({}), json!({})).commit();
    sandbox.json("sync --yes").exits(1).says("follows a VCS repository");
}

#[test]
fn a_workspace_that_has_gone_is_not_made_again_unasked_and_a_former_one_waits_to_be_destroyed() {
    let (hcp, sandbox) = applied();
    declare(&sandbox, "hcpterraform", json!({"workspace": "next"}), json!({}))
        .sync()
        .exits(3)
        .says("delete");
    assert!(db(&hcp).is_object());
    approve(&sandbox).exits(0);
    assert!(hcp.service().model.workspace("a-r").is_none());
    hcp.service().model.workspace("next").unwrap().attributes["name"] = json!("renamed-by-hand");
    sandbox.write("r/README", "").commit();
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("the workspace has gone with its state");
    assert!(hcp.service().model.workspace("next").is_none());
}

#[test]
fn hooks_surround_the_run_and_what_they_write_is_uploaded() {
    let hcp = Hcp::start();
    let sandbox = declared(&hcp, json!({}));
    let mut hooks = every_hook(&sandbox, "terraform");
    let write = r#"echo '{"resource": {"t": {"extra": {"a": 1}}}}' > extra.tf.json"#;
    hooks["provider"]["terraform"]["deploy"]["init"]["before"] = json!([script(&sandbox, "write", write, json!({}))]);
    let judge = r#"grep -q t.extra "$TRUEUP_PLAN_JSON" && test ! -e $WORLD/no"#;
    hooks["provider"]["terraform"]["deploy"]["plan"]["after"] = json!([script(&sandbox, "judge", judge, json!({}))]);
    let resource =
        json!({"name": "r", "provider": "hcpterraform", "repositoryOptions": {"directoryPath": "r"}, "hooks": hooks});
    sandbox.write("a.yaml", document("Environment", "a", json!({"resources": [resource]})));
    sandbox
        .write("r/main.tf.json", r#"{"module": {"m": {"source": "../shared"}}}"#)
        .write("shared/main.tf", "");
    sandbox.write("../world/no", "").sync().exits(1).says("`judge` failed");
    assert_eq!(statuses(&hcp), ["discarded"]);
    ran(&sandbox);
    sandbox.remove("../world/no").json("sync").exits(0);
    assert!(ran(&sandbox).ends_with(&each(
        "deploy",
        "apply.before apply.after output.before output.after onSuccess onCompletion"
    )));
    let workspace = hcp
        .service()
        .model
        .workspace("a-r")
        .map(|own| (own.attributes["working-directory"].clone(), own.real.len()));
    assert_eq!(workspace, Some((json!("r"), 1)));
}

#[test]
fn a_module_that_names_its_own_backend_must_name_its_workspace() {
    let sandbox = declared(&Hcp::start(), json!({}));
    sandbox.run("check").exits(0).says("HCP Terraform at http");
    sandbox
        .write("r/cloud.tf", "terraform {\n cloud {}\n}")
        .run("validate")
        .exits(1)
        .says("name the workspace");
    declare(&sandbox, "hcpterraform", json!({"workspace": "a.b"}), json!({}))
        .run("validate")
        .exits(1)
        .says("up to 90");
    declare(
        &sandbox,
        "hcpterraform",
        json!({"workspace": "w", "lock": false}),
        json!({}),
    )
    .run("validate")
    .exits(0)
    .says("`lock` has no effect");
    sandbox.remove("r/main.tf.json").commit();
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("no workspace of this name holds that state");
}

#[test]
fn a_takeover_that_could_not_be_planned_waits_again_with_its_plan() {
    let hcp = Hcp::start();
    hcp.service()
        .model
        .add_workspace("a-r", json!({"t.db": {"size": "theirs", "triggers_replace": "one"}}));
    let sandbox = declared(&hcp, json!({"password": "secret"}));
    assert_eq!(
        sandbox.sync().exits(3).changes(),
        ["adopt workspace/a-r", "create variable/password"]
    );
    approve(&sandbox)
        .exits(3)
        .says("could not be seen when the workspace was approved");
    sandbox.json("sync").exits(3);
    assert_eq!(db(&hcp)["size"], "theirs");
    approve(&sandbox).exits(0);
    declare(
        &sandbox,
        "hcpterraform",
        json!({}),
        json!({"password": "secret", "size": "l"}),
    )
    .sync()
    .exits(0);

    hcp.service().model.workspace("a-r").unwrap().state.clear();
    hcp.service().model.workspace("a-r").unwrap().real.clear();
    sandbox.write("r/README", "").commit();
    sandbox.json("sync --yes").exits(1).says("state is empty");
}

#[test]
fn somebody_elses_variable_is_neither_shown_nor_replaced_unasked() {
    let (hcp, sandbox) = applied();
    let theirs = json!({"id": "var-0", "key": "tags", "category": "terraform", "hcl": false, "sensitive": true, "value": "their-secret"});
    hcp.service().model.workspace("a-r").unwrap().variables.push(theirs);
    sandbox.json("drift").exits(3);
    declare(&sandbox, "hcpterraform", json!({}), json!({"tags": "ours"}))
        .sync()
        .exits(3)
        .says("did not make: variable/tags");
    sandbox.assert_never_shown("their-secret");
}

#[test]
fn a_destroy_uses_what_was_applied_and_ends_even_if_everything_has_gone() {
    let (hcp, sandbox) = applied();
    declare(&sandbox, "hcpterraform", json!({}), json!({"password": "secret"}))
        .write("r/main.tf.json", r#"{"variable": {"password": {}, "unset": {}}}"#);
    sandbox.sync().exits(1).says("No value for required variable");
    hcp.service().model.workspace("a-r").unwrap().real.clear();
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(0);
    assert!(hcp.service().model.workspace("a-r").is_none());
}

#[test]
fn a_drift_check_discards_a_run_that_a_crash_left_and_tells_of_a_repair_that_waits() {
    let (hcp, sandbox) = applied();
    hcp.service().model.hold = Some("planning");
    sandbox.edit("r/main.tf.json", "\"one\"", "\"two\"").commit();
    let syncing = sandbox.start("sync");
    eventually("the run is under way", || statuses(&hcp) == ["applied", "planning"]);
    drop(syncing);
    hcp.service().model.hold = None;
    sandbox.edit("r/main.tf.json", "\"two\"", "\"one\"").sync().exits(0);
    sandbox.json("drift").exits(0);
    assert_eq!(statuses(&hcp), ["applied", "discarded"]);
    hcp.service().model.policy = Some(Policy::SoftFails);
    hcp.service()
        .model
        .workspace("a-r")
        .unwrap()
        .real
        .get_mut("t.db")
        .unwrap()["size"] = json!("by hand");
    assert_eq!(
        sandbox
            .json("drift --repair")
            .exits(1)
            .says("its repair waits")
            .env("a")["drifted"],
        true
    );
}

#[test]
fn a_hooks_secret_is_not_uploaded() {
    let hcp = Hcp::start();
    let sandbox = declared(&hcp, json!({}));
    let declare_hook = |script: &str| {
        let inputs = json!([{"name": "i", "data": {"files": [{"name": "key", "data": "$(secret.s)$"}]}}]);
        let hook = json!({"name": "h", "workflowHandler": {"data": {"config": {"script": script}, "inputs": inputs}}});
        let hooks = json!({"provider": {"hcpterraform": {"deploy": {"plan": {"before": [hook]}}}}});
        let resource = json!({"name": "r", "provider": "hcpterraform", "repositoryOptions": {"directoryPath": "r"}, "hooks": hooks});
        sandbox.write("a.yaml", document("Environment", "a", json!({"resources": [resource]})))
    };
    declare_hook("cp key copy")
        .sync()
        .exits(1)
        .says("`r/copy` holds a secret");
    declare_hook("test -s key").sync().exits(0);
}

#[test]
fn the_options_reach_the_run_and_a_secret_only_its_hosts() {
    let hcp = Hcp::start();
    let sandbox = declared(&hcp, json!({}));
    let options =
        json!({"varFiles": ["../common.tfvars"], "targetResources": ["t.other"], "refresh": false, "version": "1.8.5"});
    declare(&sandbox, "hcpterraform", options.clone(), json!({}))
        .write("common.tfvars", "size = \"l\"")
        .sync()
        .exits(0);
    let (run, files) = {
        let model = &hcp.service().model;
        (model.runs[0].attributes.clone(), model.versions[0].2.clone().unwrap())
    };
    assert_eq!(
        [&run["target-addrs"], &run["refresh"], &run["terraform-version"]],
        [&json!(["t.other"]), &json!(false), &json!("1.8.5")]
    );
    assert_eq!(
        files[std::path::Path::new("./r/zz_trueup_000.auto.tfvars")],
        b"size = \"l\""
    );
    sandbox.configure(&format!(
        "connections: {{default: {{{}}}}}\nsecrets: {{s: {{file: secret, hosts: [a.example]}}}}",
        to_hcp(&hcp)
    ));
    declare(&sandbox, "hcpterraform", options, json!({"password": "secret"}))
        .sync()
        .exits(1)
        .says("may not be sent to 127.0.0.1");
    assert!(hcp.service().model.workspace("a-r").unwrap().variables.is_empty());
}

#[test]
fn a_version_constraint_can_be_previewed_and_a_priority_variable_is_told_of() {
    let (hcp, sandbox) = applied();
    let out = declare(
        &sandbox,
        "hcpterraform",
        json!({"version": ">= 1.5"}),
        json!({"size": "l"}),
    )
    .json("plan")
    .exits(0);
    assert!(!out.stderr.contains("priority"), "{}", out.stderr);
    hcp.service()
        .model
        .workspace("a-r")
        .unwrap()
        .priority
        .push(json!({"key": "size", "hcl": false, "value": "xs"}));
    sandbox.sync().exits(0).says("another value for `size` than Git");
    assert_eq!(db(&hcp)["size"], "xs");
}

#[test]
fn the_repository_is_uploaded_only_for_a_module_that_may_read_it() {
    let (hcp, sandbox) = applied();
    let directory = || hcp.service().model.workspace("a-r").unwrap().attributes["working-directory"].clone();
    assert_ne!(directory(), "r");
    std::os::unix::fs::symlink("../README", sandbox.path("repo/r/link")).unwrap();
    let reader = json!({"locals": {"text": "${file(var.size)}"}}).to_string();
    sandbox
        .write("README", "one")
        .write("r/more.tf.json", reader)
        .sync()
        .exits(0);
    assert_eq!(directory(), "r");
    let confirmed = statuses(&hcp);
    assert!(sandbox.write("unrelated", "").sync().exits(0).changes().is_empty());
    assert_eq!(statuses(&hcp), confirmed);
}

#[test]
fn a_variable_sets_secret_is_masked_although_the_module_does_not_mark_it() {
    let hcp = Hcp::start();
    let stored = json!({"id": "var-9", "key": "size", "category": "terraform", "sensitive": true, "hcl": false, "value": "from-the-set"});
    hcp.service().model.variable_set.push(stored);
    let sandbox = declared(&hcp, json!({}));
    assert!(sandbox.sync().exits(0).diff("t.db").contains("size: (sensitive)"));
    assert_eq!(db(&hcp)["size"], "from-the-set");
    sandbox.assert_never_shown("from-the-set");
}
