//! Tests of what people do in an incident: suspend, resume, roll back, forget, pass a gate, and wait.

use std::fs;

use serde_json::json;

use crate::sandbox::*;
use crate::tasks::{script, with_hooks};

/// Returns a sandbox in which the Environment `a` has deployed each of `contents` in turn as `app/f`.
fn after(contents: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", ""));
    contents
        .iter()
        .for_each(|content| _ = sandbox.write("app/f", content).sync().exits(0));
    sandbox
}

fn audited(sandbox: &Sandbox) -> Vec<String> {
    let all = sandbox.json("audit").report()["audit"].as_array().unwrap().clone();
    all.iter()
        .map(|one| {
            format!(
                "{} {}",
                one["event"].as_str().unwrap(),
                one["reason"].as_str().unwrap_or("-")
            )
        })
        .collect()
}

#[test]
fn a_suspension_stops_applies_repairs_and_removals_across_restarts() {
    let sandbox = after(&["one"]);
    sandbox.write("b.yaml", files_env("b", "app", "")).sync().exits(0);
    sandbox.run("suspend a --reason outage").exits(0).says("suspended by");
    fs::write(sandbox.path("files/default/a/app/f"), "by hand").unwrap();
    let out = sandbox.write("app/f", "two").sync().exits(3);
    assert_eq!(out.states(), ["a suspended", "b success"]);
    assert_eq!(
        (&out.env("a")["drifted"], &out.env("a")["suspension"]["reason"]),
        (&json!(true), &json!("outage"))
    );
    sandbox.run("drift --repair").exits(3).says("was not repaired");
    assert_eq!(sandbox.json("run a deploy").exits(1).errors(), ["suspended"]);
    sandbox
        .edit("a.yaml", "name: a,", "name: c,")
        .edit("a.yaml", "spec: {", "spec: {previousNames: [a],");
    assert_eq!(sandbox.sync().exits(3).env("c")["state"], "suspended");
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "by hand");

    sandbox.write("a.yaml", files_env("a", "app", "")).sync().exits(3);
    sandbox.run("resume a --reason mended").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");
    assert_eq!(sandbox.json("resume a").exits(1).errors(), ["not-suspended"]);
    assert_eq!(audited(&sandbox), ["suspend outage", "resume mended"]);
}

#[test]
fn suspending_everything_covers_what_is_yet_to_come_and_one_can_be_let_out() {
    let sandbox = after(&["one"]);
    sandbox.run("suspend --all").exits(0);
    sandbox
        .write("more.yaml", files_env("b", "app", "") + &files_env("c", "app", ""))
        .write("app/f", "two");
    assert_eq!(
        sandbox.sync().exits(3).states(),
        ["a suspended", "b suspended", "c suspended"]
    );
    sandbox.run("resume b").exits(0);
    sandbox.run("suspend c").exits(0);
    assert_eq!(
        sandbox.json("sync").states(),
        ["a suspended", "b success", "c suspended"]
    );
    sandbox.run("resume --all").exits(0).says("`c` stays suspended");
    assert_eq!(sandbox.json("sync").states(), ["a success", "b success", "c suspended"]);
    assert_eq!(sandbox.applied("c/app/f"), None);
}

#[test]
fn a_suspension_lets_a_hook_finish_and_stops_the_apply_after_it() {
    let sandbox = Sandbox::new();
    let wait = "touch $WORLD/begun; until [ -e $WORLD/go ]; do sleep 0.05; done; touch $WORLD/ended";
    with_hooks(
        &sandbox,
        json!({"onInit": [script(&sandbox, "wait", wait, json!({}))]}),
        json!({}),
    )
    .commit();
    let daemon = sandbox.serve();
    eventually("the hook runs", || sandbox.world("begun").exists());
    sandbox.run("suspend a").exits(0).says("still running");
    assert_eq!(
        sandbox.json("status --wait --timeout 300ms").exits(3).report()["settled"],
        false
    );
    fs::write(sandbox.world("go"), "").unwrap();
    assert_eq!(sandbox.json("status --wait").exits(3).states(), ["a suspended"]);
    assert!(sandbox.world("ended").exists() && sandbox.applied("a/app/f").is_none());
    sandbox.run("resume a").exits(0);
    assert_eq!(sandbox.json("status --wait").exits(0).states(), ["a success"]);
    daemon.stop().exits(0);
}

#[test]
fn a_rollback_holds_until_a_commit_changes_the_environment_and_skips_what_was_left_before() {
    let sandbox = after(&["one", "two"]);
    sandbox.write("app/f", "bad").write("app/extra", "").sync().exits(0);
    sandbox.run("rollback a --reason errors").exits(0);
    let out = sandbox.json("sync").exits(3).says("rolled back to run");
    assert_eq!(
        (out.states(), out.changes()),
        (
            vec!["a suspended".into()],
            vec!["update f".into(), "delete extra".into()]
        )
    );
    assert_eq!(out.env("a")["commit"], sandbox.git("rev-parse HEAD~1"));

    fs::write(sandbox.path("files/default/a/app/f"), "by hand").unwrap();
    sandbox.write("README.md", "unrelated").sync().exits(3);
    sandbox.write("a.yaml", files_env("a", "nowhere", "")).sync().exits(1);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");

    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "worse")
        .sync()
        .exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "worse");
    for expected in ["two", "one"] {
        sandbox.run("rollback a").exits(0);
        sandbox.json("sync").exits(3);
        assert_eq!(sandbox.applied("a/app/f").unwrap(), expected);
    }
    assert_eq!(sandbox.json("rollback a").exits(1).errors(), ["nothing-to-roll-back"]);
    sandbox.run("resume a").exits(0);
    assert_eq!(sandbox.json("status").states(), ["a pending"]);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "worse");
    assert_eq!(audited(&sandbox)[..2], ["rollback errors", "rollback ended -"]);
    sandbox.assert_settled();
}

#[test]
fn a_rollback_to_a_run_works_under_a_suspension_with_no_repository() {
    let sandbox = after(&["one", "two", "three"]);
    let first = sandbox.json("runs a").report()["runs"][2]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.run("suspend --all").exits(0);
    fs::rename(sandbox.path("repo/.git"), sandbox.path("gone")).unwrap();
    sandbox.json("sync").exits(1);
    assert_eq!(
        sandbox.json("rollback a --to nope").exits(1).says(&first).errors(),
        ["unknown-run"]
    );
    sandbox.run(&format!("rollback a --to {first}")).exits(0);
    let daemon = sandbox.serve();
    eventually("a daemon carries it out", || {
        sandbox.applied("a/app/f").unwrap() == "one"
    });
    assert_eq!(sandbox.json("status --wait").states(), ["a suspended"]);
    daemon.stop().exits(0);
}

#[test]
fn a_rollback_leaves_stateful_resources_alone_unless_named_and_uses_todays_secrets() {
    let sandbox = Sandbox::new();
    sandbox.configure("secrets: {key: {file: key}}").sync().exits(0);
    let env = |length: u32| {
        let credential = format!(
            "provider: system, providerOptions: {{system: {{kind: credential, credential: {{length: {length}}}}}}}"
        );
        spec(
            "Environment",
            "a",
            &format!(
                "approval: never, resources: [{{name: app, {}}}, {{name: pass, {credential}}}]",
                files("app")
            ),
        )
    };
    let length = || {
        sandbox.json("outputs a pass --reveal").outputs("pass")["secret"]
            .as_str()
            .unwrap()
            .len()
    };
    fs::write(sandbox.path("key"), "the-revoked-key").unwrap();
    sandbox
        .write("a.yaml", env(20))
        .write("app/f", "one $(secret.key)$")
        .sync()
        .exits(0);
    sandbox.write("a.yaml", env(30)).sync().exits(0);
    sandbox.json("rollback a").exits(1).says("has changed only in pass");
    sandbox
        .write("a.yaml", env(40))
        .write("app/f", "two $(secret.key)$")
        .sync()
        .exits(0);
    fs::write(sandbox.path("key"), "the-rotated-key").unwrap();
    sandbox.json("sync").exits(0);

    sandbox.run("rollback a").exits(0);
    sandbox.json("sync").exits(3).says("left as they were: pass");
    assert_eq!(
        (sandbox.applied("a/app/f").unwrap().as_str(), length()),
        ("one the-rotated-key", 40)
    );
    sandbox.run("rollback a --resource pass").exits(0);
    sandbox.json("sync").exits(3);
    assert_eq!(length(), 30);
    ["the-revoked-key", "the-rotated-key"]
        .into_iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

fn promoted(soak: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let later = files_env("prod", "app", &format!("promotion: {{after: [stg], soak: {soak}}},"));
    sandbox
        .write("envs.yaml", files_env("stg", "app", "") + &later)
        .write("app/f", "one");
    sandbox
}

#[test]
fn a_gate_is_passed_for_one_release_and_a_rollback_skips_it() {
    let sandbox = promoted("1h");
    let gate = sandbox.sync().exits(3).env("prod")["gate"].as_str().unwrap().to_owned();
    sandbox.run("approve prod --now").exits(2);
    assert_eq!(
        sandbox.json("approve stg --now --reason x").exits(1).errors(),
        ["nothing-to-approve"]
    );
    sandbox
        .run(&format!("approve prod --now --plan {gate} --reason hotfix"))
        .exits(0);
    sandbox.json("sync").exits(0);
    sandbox.write("app/f", "two").sync().exits(3);
    assert_eq!(
        sandbox
            .json(&format!("approve prod --now --plan {gate} --reason x"))
            .exits(1)
            .errors(),
        ["plan-changed"]
    );
    sandbox.run("approve prod --now --reason again").exits(0);
    sandbox.json("sync").exits(0);
    sandbox.run("rollback prod").exits(0);
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "one");
    assert_eq!(audited(&sandbox)[..2], ["pass gate hotfix", "pass gate again"]);
}

#[test]
fn a_release_that_was_rolled_back_is_not_promoted() {
    let sandbox = promoted("0s");
    sandbox.sync().exits(0);
    sandbox.run("suspend prod").exits(0);
    sandbox.write("app/f", "bad").sync().exits(3);
    sandbox.run("rollback stg").exits(0);
    sandbox.run("resume prod").exits(0);
    for command in ["sync prod", "sync"] {
        assert_eq!(sandbox.json(command).exits(3).env("prod")["state"], "waiting");
        assert_eq!(sandbox.applied("prod/app/f").unwrap(), "one");
    }
}

#[test]
fn forget_lets_go_of_what_git_has_dropped_and_deletes_nothing() {
    let sandbox = Sandbox::new();
    let both = format!(
        "approval: always, resources: [{{name: app, {0}}}, {{name: old, {0}}}]",
        files("app")
    );
    sandbox
        .write("a.yaml", spec("Environment", "a", &both))
        .write("app/f", "one")
        .commit();
    sandbox.json("sync --yes").exits(0);
    for named in ["a", "a old"] {
        assert_eq!(
            sandbox.json(&format!("forget {named}")).exits(1).errors(),
            ["nothing-to-forget"]
        );
    }
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: always,"))
        .sync()
        .exits(3);
    sandbox.run("forget a old --reason moved").exits(0);
    sandbox.json("sync").exits(0);
    sandbox.remove("a.yaml").sync().exits(3);
    sandbox.run("forget a").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.json("sync").exits(0).states(), ["a success"; 0]);
    assert!(sandbox.applied("a/app/f").is_some() && sandbox.applied("a/old/f").is_some());
    assert!(audited(&sandbox).ends_with(&["forget moved".into(), "forget -".into()]));
}

#[test]
fn a_later_suspension_of_any_width_stops_a_rollback() {
    let sandbox = after(&["one", "two"]);
    ["suspend a", "rollback a", "suspend --all"]
        .into_iter()
        .for_each(|command| _ = sandbox.run(command).exits(0));
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");
}

#[test]
fn a_rotation_is_no_release_and_a_rollback_gets_only_what_is_granted_today() {
    let sandbox = Sandbox::new();
    let rotate = |key: &str| fs::write(sandbox.path("key"), key).unwrap();
    rotate("first-key");
    sandbox
        .configure("secrets: {key: {file: key}}")
        .write("a.yaml", files_env("a", "app", ""));
    ["good $(secret.key)$", "bad $(secret.key)$"]
        .into_iter()
        .for_each(|content| _ = sandbox.write("app/f", content).sync().exits(0));
    rotate("second-key");
    sandbox.json("sync").exits(0);
    rotate("third-key");
    assert_eq!(
        sandbox
            .configure("secrets: {key: {file: key, projects: [other]}}")
            .json("rollback a")
            .errors(),
        ["not-granted"]
    );
    sandbox
        .configure("secrets: {key: {file: key}}")
        .run("rollback a")
        .exits(0);
    sandbox.json("sync").exits(3);
    fs::remove_file(sandbox.path("key")).unwrap();
    sandbox.json("sync").exits(1).says("the secret `key`");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "good third-key");
}

#[test]
fn a_rollback_uses_the_present_credential_of_a_resource_that_it_leaves() {
    let sandbox = Sandbox::new();
    sandbox.sync().exits(0);
    for (round, content) in ["one", "two"].into_iter().enumerate() {
        let credential = format!(
            "provider: system, providerOptions: {{system: {{kind: credential, credential: {{rotation: r{round}}}}}}}"
        );
        let resources = format!(
            "approval: never, resources: [{{name: app, {}}}, {{name: pass, {credential}}}]",
            files("app")
        );
        sandbox.write("a.yaml", spec("Environment", "a", &resources));
        sandbox
            .write("app/f", format!("{content} $(resource.pass.output.secret.value)$"))
            .sync()
            .exits(0);
    }
    let present = sandbox.applied("a/app/f").unwrap();
    sandbox.run("rollback a").exits(0);
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), present.replacen("two", "one", 1));
}

#[test]
fn only_the_copies_that_took_a_release_go_back() {
    let sandbox = Sandbox::new();
    let targets = ["eu", "us"]
        .map(|name| spec("Target", name, "connection: default, tags: [all]"))
        .concat();
    sandbox.write("all.yaml", targets + &files_env("a", "app", "target: {tags: [all]},"));
    ["one", "two"]
        .into_iter()
        .for_each(|content| _ = sandbox.write("app/f", content).sync().exits(0));
    sandbox.run("suspend a@us").exits(0);
    sandbox.write("app/f", "bad").sync().exits(3);
    sandbox.run("rollback a").exits(0);
    sandbox.json("sync").exits(3);
    assert_eq!(
        ["a@eu/app/f", "a@us/app/f"].map(|file| sandbox.applied(file).unwrap()),
        ["two", "two"]
    );
}

#[test]
fn a_second_suspension_keeps_the_reason_and_a_resume_repairs_at_once() {
    let sandbox = after(&["one"]);
    let daemon = sandbox.serve();
    sandbox.run("suspend a --reason outage").exits(0);
    assert_eq!(sandbox.json("suspend a").env("a")["suspension"]["reason"], "outage");
    fs::write(sandbox.path("files/default/a/app/f"), "by hand").unwrap();
    sandbox.run("resume a").exits(0);
    eventually("it is repaired", || {
        sandbox.applied("a/app/f").as_deref() == Some("one")
    });
    daemon.stop().exits(0);
}

#[test]
fn what_was_left_running_is_not_called_removed_and_a_failure_not_blamed_on_the_last_good_commit() {
    let sandbox = after(&["one"]);
    sandbox.write("a.yaml", files_env("a", "nowhere", "")).commit();
    sandbox
        .run("sync")
        .exits(1)
        .says(&format!("last healthy: {}", &sandbox.git("rev-parse HEAD~1")[..8]));
    sandbox.remove("a.yaml").sync().exits(3);
    sandbox.run("forget a").exits(0);
    assert_eq!(
        sandbox.json("sync").exits(0).env("a")["message"],
        "left running, and no longer managed"
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}
