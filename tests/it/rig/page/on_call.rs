//! Tests the steps that an on-call engineer takes on the page.

use super::*;
use crate::forges::{World, github};
use crate::tasks::{document, script, with_hooks};

/// Starts a daemon, and opens the page of the environment `a` as an admin.
fn open(sandbox: &Sandbox) -> (Running, Page) {
    let daemon = with_tokens(sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(sandbox, &daemon, ADMIN);
    page.go("environments/default/a").sees(".resource", "app");
    (daemon, page)
}

fn edit_by_hand(sandbox: &Sandbox) {
    std::fs::write(sandbox.path("files/default/a/app/f"), "edited\n").unwrap();
}

#[test]
#[ignore = "needs Chromium"]
fn drift_is_checked_and_repaired_and_neither_that_nor_a_deploy_undoes_an_actions_values() {
    let sandbox = Sandbox::new();
    let variables = json!([{"name": "size", "value": "2"}]);
    let scale = json!({"name": "scale", "type": "deploy", "context": {"data": {"variables": variables}}});
    let keys = json!({"variables": variables, "actions": [scale], "drift": {"mode": "report"}});
    with_hooks(sandbox.write("app/f", "$(var.size)$\n"), json!({}), keys);
    sandbox.sync().exits(0);
    sandbox.run("run a scale --set size=8 --wait").exits(0);
    let (_daemon, page) = open(&sandbox);
    page.click("button", "Check now").sees("#toast", "a has no drift");

    edit_by_hand(&sandbox);
    page.click("button", "Check now")
        .sees("#toast", "a has drifted")
        .sees("h1", "Drifted")
        .fits("drifted");
    page.click(".callout button", "Repair")
        .sees("dialog .added", "+8")
        .fits("repair");
    page.confirm("not ours")
        .sees("#toast", "a is repaired")
        .sees(".feed li:first-child", "Drift repair");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "8\n");
    assert_eq!(audited(&sandbox), ["ops repair not ours"]);

    edit_by_hand(&sandbox);
    page.click("button", "Run action")
        .sees("dialog", "size = 8 in app, by the action scale")
        .fits("deploy")
        .confirm("keep");
    eventually("the value is kept", || sandbox.applied("a/app/f").unwrap() == "8\n");
    page.click("button", "Run action")
        .click(".choice", "Go back to the values in Git")
        .confirm("reset");
    eventually("Git's value is back", || sandbox.applied("a/app/f").unwrap() == "2\n");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn resume_shows_the_delete_that_was_approved_during_the_suspension() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "approval: always,"));
    sandbox.write("app/f", "one\n").write("app/old", "x\n").commit();
    sandbox.run("sync --yes").exits(0);
    sandbox.remove("app/old").commit();
    let (_daemon, page) = open(&sandbox);
    page.sees(".waits", "1 delete");
    page.go("").click("button", "Suspend all").confirm("freeze");
    page.go("environments/default/a").click(".waits button", "Approve");
    page.fill("dialog [name=typed]", "a").confirm("for later");
    page.sees(".waits", "Approved, and applied as soon as it is resumed")
        .sees(".waits", "Approved by ops")
        .fits("approved");
    assert_eq!(page.eval("$('h1').innerText.includes('Needs approval')"), false);
    assert_eq!(
        page.eval("$$('button').some((one) => one.innerText.startsWith('Run action'))"),
        false
    );

    page.click("button", "Resume all")
        .sees("dialog .losses", "delete old in app of a")
        .sees("dialog", "Approved by ops")
        .fits("resume-all")
        .press(ESCAPE);
    page.click("button", "Resume only this")
        .sees("dialog .foreseen", "Approved by ops")
        .sees("dialog", "This will delete 1 item")
        .fits("resume");
    assert!(sandbox.applied("a/app/old").is_some());
    page.fill("dialog [name=typed]", "a")
        .confirm("go")
        .sees("h1", "In sync");
    assert_eq!(sandbox.applied("a/app/old"), None);

    // The search is the daemon's, so it finds an entry that the page has not fetched.
    let old_entry = std::fs::read_to_string(sandbox.path("state/audit.log")).unwrap();
    let filler = format!("{}\n", old_entry.lines().last().unwrap()).repeat(600);
    std::fs::write(sandbox.path("state/audit.log"), old_entry + &filler).unwrap();
    page.go("audit").sees(".footnote", "the newest 500");
    page.fill("#search", "delete old")
        .until("$$('tbody tr').length === 1")
        .sees("tbody tr", "for later")
        .fits("audit");
    page.click("a", "See the run").sees(".changes", "delete old");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_failure_links_to_its_own_log_and_commit_and_outlasts_an_outage_of_git() {
    let sandbox = Sandbox::new();
    let check = script(
        &sandbox,
        "check",
        "grep good f || { echo the check failed; exit 1; }",
        json!({}),
    );
    let flush = json!({"name": "flush", "workflows": {"tasks": [script(&sandbox, "it", "echo flushed", json!({}))]}});
    with_hooks(
        sandbox.write("app/f", "good"),
        json!({"onSuccess": [check]}),
        json!({"actions": [flush]}),
    );
    sandbox.commit_as("ann", "Launch");
    sandbox.json("sync").exits(0);
    sandbox.write("app/f", "bad").commit_as("bob", "Tidy");
    sandbox.json("sync").exits(1);
    sandbox.write("README.md", "").commit_as("cy", "Unrelated");
    sandbox.run("run a flush --wait");

    let (_daemon, page) = open(&sandbox);
    page.sees(".feed", "Action flush")
        .sees(".facts", "Tidy by bob")
        .sees(".facts", "Launch by ann")
        .sees(".facts", "Failing since")
        .fits("failed");
    assert_eq!(page.eval("$('main').innerText.includes('trueup logs')"), false);
    page.click("a", "See the log")
        .sees("h1", "Sync of a Failed")
        .sees("#log", "the check failed");
    page.fits("run");
    page.go("runs").sees("tbody tr", "Tidy by bob").fits("runs");

    std::fs::rename(sandbox.path("repo"), sandbox.path("away")).unwrap();
    page.go("environments/default/a")
        .sees(".problem", "repo")
        .sees("h1", "Failed")
        .sees(".callout", "check")
        .fits("git-down");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn rejecting_a_destroy_cancels_it() {
    let sandbox = Sandbox::new();
    with_hooks(
        &sandbox,
        json!({}),
        json!({"actions": [{"name": "wipe", "type": "destroy"}]}),
    );
    sandbox.sync().exits(0);
    sandbox.run("run a wipe --wait").exits(3);
    let (_daemon, page) = open(&sandbox);
    page.click(".waits button", "Reject")
        .sees("dialog", "A destroy is cancelled")
        .confirm("a mistake");
    page.sees("h1", "In sync")
        .until("$('.feed [aria-label=Cancelled]') && !$('.waits')");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_action_is_described_and_is_followed_from_the_queue_to_its_failure() {
    let sandbox = Sandbox::new();
    let variables = json!([
        {"name": "tables", "valueType": "json", "value": "[\"orders\"]", "options": {"description": "The tables to dump"}},
        {"name": "region", "value": "eu", "options": {"override": {"type": "notallowed"}}},
    ]);
    let wait = script(
        &sandbox,
        "it",
        "echo dumping; until [ -e $WORLD/go ]; do sleep 0.05; done",
        json!({}),
    );
    let fail = script(&sandbox, "it", "echo the cache is down; exit 1", json!({}));
    let actions = json!([
        {"name": "dump", "description": "Copies the data", "context": {"data": {"variables": variables}}, "workflows": {"tasks": [wait]}},
        {"name": "flush", "workflows": {"tasks": [fail]}},
    ]);
    with_hooks(&sandbox, json!({}), json!({"actions": actions}))
        .sync()
        .exits(0);
    let (_daemon, page) = open(&sandbox);
    page.click("button", "Run action")
        .click("dialog option", "dump")
        .sees("dialog", "Copies the data")
        .sees("dialog", r#"tables JSON, default: ["orders"] The tables to dump"#)
        .sees("dialog", "region is always eu")
        .fits("action");
    assert_eq!(page.count("[name='input:region']"), 0);
    page.confirm("first").sees(".under-way", "Action dump is under way");
    page.click("button", "Run action")
        .click("dialog option", "flush")
        .confirm("second");
    page.sees(".under-way", "Action flush is queued Ordered by ops")
        .fits("queued");
    page.click(".under-way", "flush").sees("h1", "Ordered");

    std::fs::write(sandbox.world("go"), "").unwrap();
    page.sees("#log", "the cache is down").sees("h1", "Failed");
    page.go("environments/default/a")
        .sees(".callout", "The action flush failed")
        .fits("action-failed");
    page.click("a", "See the log").sees("#log", "the cache is down");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn commits_link_to_the_forge_and_a_refused_token_shows_on_every_view() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let resource = |region: &str| {
        json!({
            "name": format!("payments-ledger-database-{region}"), "provider": "system",
            "providerOptions": {"system": {"kind": "files"}}, "repositoryOptions": {"directoryPath": "app"},
        })
    };
    let resources = json!({"resources": [resource("eu-west-1"), resource("eu-west-2")]});
    with_tokens(sandbox)
        .write("a.yaml", document("Environment", "a", resources))
        .write("app/f", "one");
    let daemon = world.start(ACCESS);
    let head = sandbox.git("rev-parse HEAD");
    let page = Page::signed_in(sandbox, &daemon, ADMIN);
    page.go("environments/default/a")
        .until(&format!("$('.facts a').href.endsWith('/commit/{}')", head.trim()))
        .sees(".node .title", "payments-ledger-database-eu-west-2");

    host.model().token = "another".into();
    sandbox.write("app/f", "two");
    world.push("main");
    page.sees(".problem", "401").fits("forge-down");
    page.go("versions").sees(".problem", "401");
    page.assert_quiet(&[]);
}
