//! Tests what somebody who has been paged needs: the commit that caused a failure, previews of a rollback and of a
//! resume, a status that fits a screen, and an audit log that can be searched.

use serde_json::{Value, json};

use crate::sandbox::*;
use crate::tasks::{script, with_hooks};

fn described(commit: &Value) -> String {
    format!("{} by {}", commit["subject"], commit["author"]).replace('"', "")
}

#[test]
fn a_failure_names_the_commit_that_caused_it_and_the_last_healthy_one() {
    let sandbox = Sandbox::new();
    let check = script(&sandbox, "check", "grep -q good f", json!({}));
    with_hooks(&sandbox, json!({"onSuccess": [check]}), json!({})).write("app/f", "good");
    sandbox.commit_as("ann", "Start");
    sandbox.json("sync").exits(0);

    // One sync sees all three commits.
    sandbox.write("README.md", "1").commit_as("cy", "Earlier");
    let culprit = sandbox.write("app/f", "bad").commit_as("bob", "Break");
    sandbox.write("README.md", "2").commit_as("cy", "Later");
    let failed = sandbox.json("sync").exits(1).env("a");
    assert_eq!(failed["cause"]["commit"], culprit);
    assert_eq!(described(&failed["cause"]), "Break by bob");
    assert_eq!(described(&failed["lastHealthy"]), "Start by ann");
    let runs = sandbox.json("runs a").report();
    assert_eq!(described(&runs["runs"][0]["cause"]), "Break by bob");

    sandbox.write("README.md", "3").commit_as("cy", "Unrelated");
    let still = sandbox.json("sync").exits(1).env("a");
    assert_eq!(described(&still["cause"]), "Break by bob");
    assert!(failed["failingSince"].is_string());
    assert_eq!(still["failingSince"], failed["failingSince"]);
    sandbox
        .run("status")
        .says("Break")
        .says("bob")
        .says("failing since")
        .says("last healthy");

    sandbox.write("app/f", "good again").commit_as("ann", "Mend");
    let mended = sandbox.json("sync").exits(0).env("a");
    assert_eq!(described(&mended["cause"]), "Mend by ann");
    assert_eq!([&mended["failingSince"], &mended["lastHealthy"]], [&Value::Null; 2]);
}

#[test]
fn an_edit_to_a_neighbour_in_the_same_file_is_not_the_cause() {
    let sandbox = Sandbox::new();
    let both = |a: &str, b: &str| files_env("a", a, "") + &files_env("b", b, "");
    sandbox.write("one/f", "1").write("two/f", "2");
    sandbox.write("all.yaml", both("one", "one")).commit_as("ann", "Start");
    sandbox.json("sync").exits(0);
    sandbox.write("all.yaml", both("two", "one")).commit_as("bob", "MoveA");
    sandbox.write("all.yaml", both("two", "two")).commit_as("cy", "MoveB");
    let out = sandbox.json("sync").exits(0);
    let causes = ["a", "b"].map(|name| described(&out.env(name)["cause"]));
    assert_eq!(causes, ["MoveA by bob", "MoveB by cy"]);
}

#[test]
fn a_dry_run_of_a_rollback_shows_its_diff_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one\n");
    sandbox.sync().exits(0);
    sandbox.write("app/f", "two\n").write("app/new", "x\n").sync().exits(0);

    let out = sandbox.json("rollback a --dry-run");
    assert_eq!(out.changes(), ["update f", "delete new"]);
    assert!(out.diff("f").contains("-two\n+one"), "{}", out.diff("f"));
    sandbox.run("rollback a --dry-run").says("+one");
    assert_eq!(sandbox.json("sync").exits(0).changes(), [""; 0]);
    assert_eq!(sandbox.json("audit").report()["audit"], json!([]));

    sandbox.run("rollback a");
    assert_eq!(sandbox.json("sync").changes(), out.changes());
}

#[test]
fn a_dry_run_of_a_resume_shows_what_was_approved_and_by_whom() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    sandbox.sync().exits(0);
    let plan = sandbox.remove("a.yaml").sync().exits(3).plans("a").remove(0);
    sandbox.run("suspend a");
    sandbox.run(&format!("approve a --plan {plan}"));
    let approval = sandbox.json("status").env("a")["resources"][0]["approvals"][0].clone();
    assert_eq!(approval["plan"], plan);

    let by = approval["by"].as_str().unwrap();
    assert_eq!(sandbox.json("resume a --dry-run").changes(), ["delete f"]);
    sandbox
        .run("resume a --dry-run")
        .says(&format!("{by} approved this plan: delete f"));
    sandbox.json("sync").exits(3);
    assert!(sandbox.applied("a/app/f").is_some());

    // A rejection takes the approval back.
    sandbox.run("reject a");
    sandbox.run("resume a");
    sandbox.json("sync").exits(1);
    assert!(sandbox.applied("a/app/f").is_some());
}

#[test]
fn rejecting_a_destroy_cancels_it_and_drift_is_repaired_again() {
    let sandbox = Sandbox::new();
    with_hooks(
        &sandbox,
        json!({}),
        json!({"actions": [{"name": "wipe", "type": "destroy"}]}),
    );
    sandbox.sync().exits(0);
    sandbox.run("run a wipe --wait").exits(3);
    sandbox.run("reject a");
    std::fs::write(sandbox.path("files/default/a/app/f"), "edited").unwrap();
    sandbox.json("sync");
    let out = sandbox.json("sync").exits(0);
    assert_eq!((out.states(), out.plans("a")), (vec!["a success".to_owned()], vec![]));
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    sandbox.run("runs a").says("cancelled");
}

#[test]
fn the_status_of_a_fleet_starts_with_a_summary_and_can_be_narrowed() {
    let sandbox = Sandbox::new();
    let fine: String = (0..12)
        .map(|number| files_env(&format!("web-{number}"), "app", ""))
        .collect();
    let others = files_env("db-prod", "app", "approval: always,") + &files_env("db-test", "broken", "");
    sandbox.write("all.yaml", fine + &others).write("app/f", "one");
    sandbox.write("broken/f", "$(secret.missing)$").sync().exits(1);

    let text = sandbox
        .run("status")
        .exits(1)
        .says("not listed: 12 environments in sync")
        .stdout;
    assert!(
        text.starts_with("14 environments: 1 ") && !text.contains("web-"),
        "{text}"
    );
    sandbox.run("status --full").says("web-11");
    assert_eq!(sandbox.json("status").states().len(), 14);
    assert_eq!(sandbox.json("status --only waiting").states(), ["db-prod waiting"]);
    assert_eq!(sandbox.json("status *-prod").states(), ["db-prod waiting"]);
    assert_eq!(sandbox.json("status web-1*").states().len(), 3);
    sandbox.json("status nothing-*").exits(1);

    std::fs::write(sandbox.path("files/default/web-9/app/f"), "edited").unwrap();
    let drift = sandbox.run("drift").says("web-9").says("-edited").stdout;
    assert!(!drift.contains("web-8"), "{drift}");
}

#[test]
fn text_never_runs_to_thousands_of_lines_unasked() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", ""));
    for number in 0..30 {
        sandbox.write(&format!("app/{number}"), "line\n".repeat(200));
    }
    let lines = |command: &str| sandbox.run(command).stdout.lines().count();
    assert!(lines("plan") < 100 && lines("plan --full") > 6000);
    sandbox.sync().exits(0);
    sandbox.remove("a.yaml").commit();
    assert!(lines("sync") < 100 && lines("status a") < 100);
    sandbox.run("status a").says("delete  29").says("--full");
}

#[test]
fn the_audit_log_says_what_was_done_and_can_be_searched() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "approval: always,"));
    sandbox.write("app/prices", "one").commit_as("ann", "Launch");
    sandbox.json("sync").exits(3);
    sandbox.approve("a").json("sync").exits(0);
    sandbox.write("app/prices", "two").commit();
    sandbox.json("sync --yes").exits(0);
    sandbox.run("rollback a --reason outage");

    let found = |words: &str| sandbox.json(&format!("audit --search {words}")).report()["audit"].take();
    let approval = &found("create")[0];
    assert!(approval["summary"].as_str().unwrap().contains("prices"), "{approval}");
    let log = sandbox.json(&format!("logs a --run {}", approval["run"].as_str().unwrap()));
    assert!(log.exits(0).report()["log"]["run"].is_string());
    assert_eq!(found("LAUNCH")[0]["reason"], "outage");
    assert_eq!(found("nothing"), json!([]));
}

#[test]
fn a_commit_that_takes_a_spec_away_or_waits_with_settings_is_the_cause() {
    let sandbox = Sandbox::new();
    let cause = || described(&sandbox.json("sync").env("a")["cause"]);
    with_hooks(&sandbox, json!({}), json!({"approval": "always"})).commit_as("ann", "Start");
    sandbox.json("sync --yes").exits(0);
    let hook = script(&sandbox, "tell", "true", json!({}));
    with_hooks(
        &sandbox,
        json!({}),
        json!({"approval": "always", "hooks": {"onSuccess": [hook]}}),
    );
    sandbox.commit_as("bob", "Hook");
    assert_eq!(cause(), "Hook by bob");

    sandbox.remove("a.yaml").commit_as("bob", "Retire");
    sandbox.write("README.md", "").commit_as("cy", "Unrelated");
    assert_eq!(cause(), "Retire by bob");
}

#[test]
fn a_dry_run_of_a_resume_shows_a_destroy_that_has_come_due() {
    let sandbox = Sandbox::new();
    let ttl = json!({"name": "ttl", "type": "destroy", "cadence": {"timeToLive": "3s"}});
    with_hooks(
        &sandbox,
        json!({}),
        json!({"deletionPolicy": "destroy", "schedules": [ttl]}),
    );
    sandbox.sync().exits(0);
    sandbox.run("suspend a");
    eventually("the schedule is due", || {
        let preview = sandbox.run("resume a --dry-run").stdout;
        preview.contains("runs the action `ttl` for schedule, which destroys the environment")
    });
    assert!(sandbox.applied("a/app/f").is_some());
}

#[test]
fn a_dry_run_of_a_resume_tells_an_approved_plan_from_the_prune_that_waits_behind_it() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "approval: always,"));
    sandbox.write("app/f", "one").write("app/g", "one").commit();
    sandbox.json("sync --yes").exits(0);
    sandbox.write("app/f", "two").remove("app/g").sync().exits(3);
    sandbox.run("suspend a");
    sandbox.run("approve a --yes");
    let preview = sandbox.json("resume a --dry-run").env("a");
    let summary = |resource: &Value| {
        json!([
            resource["state"],
            resource["changes"][0]["id"],
            resource["approvals"].is_array()
        ])
    };
    let resources = Value::from_iter(preview["resources"].as_array().unwrap().iter().map(summary));
    assert_eq!(resources, json!([["pending", "f", true], ["waiting", "g", false]]));
}
