//! Tests each action, from its button to its effect and its line in the audit log.

use super::*;
use crate::tasks::{script, with_hooks};

#[test]
#[ignore = "needs Chromium"]
fn an_approval_names_what_it_deletes_and_is_only_for_what_was_shown() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("prod", "app", "approval: always,"))
        .write("app/f", "one\n")
        .write("app/old", "x\n");
    sandbox.commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);
    page.click(".attention a", "Needs approval")
        .click(".waits button", "Approve");
    page.confirm("first").sees("h1", "In sync");
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "one\n");

    sandbox.write("app/f", "two\n").commit();
    page.sees(".waits", "+two")
        .click(".waits button", "Approve")
        .fill("dialog [name=reason]", "unseen");
    sandbox.remove("app/old").commit();
    page.sees("dialog", "This has changed since you opened it").press(ENTER);
    assert_eq!(
        page.eval("[$('dialog [type=submit]').ariaDisabled, $('dialog [name=reason]').value]"),
        json!(["true", "unseen"])
    );
    page.press(ESCAPE).click(".waits button", "Approve");
    // A prune is a plan of its own, which the approval of the update did not show.
    page.confirm("the update")
        .sees(".waits", "1 delete")
        .click(".waits button", "Reject");
    page.confirm("not today").sees("h1", "Held");

    page.click(".waits button", "Approve")
        .sees("dialog", "This will delete 1 item")
        .sees("dialog .losses", "delete old in app");
    page.fill("dialog [name=typed]", "staging")
        .click("dialog [type=submit]", "Approve and delete");
    assert_eq!(
        page.eval("$('dialog [name=typed]').validationMessage"),
        "Type prod to confirm."
    );
    assert!(sandbox.applied("prod/app/old").is_some());
    page.fill("dialog [name=typed]", "prod");
    page.confirm("after all")
        .sees("h1", "In sync")
        .sees(".feed", "after all");
    assert_eq!(
        (sandbox.applied("prod/app/f"), sandbox.applied("prod/app/old")),
        (Some("two\n".into()), None)
    );
    assert_eq!(
        audited(&sandbox),
        [
            "ops approve first",
            "ops approve the update",
            "ops reject not today",
            "ops approve after all"
        ]
    );

    sandbox.remove("a.yaml").commit();
    page.sees(".waits", "removed from Git")
        .click(".waits button", "Approve")
        .sees("dialog", "Approving removes it");
    page.fill("dialog [name=typed]", "prod");
    page.confirm("retired").sees("h1", "Removed");
    assert_eq!((sandbox.applied("prod/app/f"), page.count("button.act")), (None, 0));
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_incident_is_handled_from_the_page() {
    let sandbox = Sandbox::new();
    let prod = files_env("prod", "app", "promotion: {after: [staging], soak: 1d},");
    sandbox
        .write("all.yaml", files_env("staging", "app", "") + &prod)
        .write("app/f", "one")
        .commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);
    let until_staging_has =
        |text: &str| eventually(text, || sandbox.applied("staging/app/f").is_some_and(|now| now == text));

    until_staging_has("one");
    page.go("environments/default/prod")
        .sees(".callout", "soak")
        .click("button", "Pass the gate")
        .press(ENTER);
    assert_eq!(page.eval("$('dialog [name=reason]').validity.valueMissing"), true);
    page.confirm("urgent").sees("h1", "In sync");
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "one");

    page.go("environments/default/staging")
        .sees("h1", "staging")
        .click("button", "Suspend");
    page.confirm("looking").sees(".callout", "Suspended by ops");
    let second = sandbox.write("app/f", "two").commit();
    eventually("the commit is read", || {
        sandbox.json("status").report()["commit"] == second
    });
    assert_eq!(sandbox.applied("staging/app/f").unwrap(), "one");
    page.click("button", "Resume").sees("dialog", "looking");
    page.confirm("found it")
        .sees(".facts", &second[..7])
        .sees("h1", "In sync");
    until_staging_has("two");

    page.until("$$('.feed li a.row').length > 1")
        .click("button", "Roll back")
        .sees("dialog .choice:has(:checked)", "last healthy");
    page.confirm("two is bad").sees("h1", "Rolled back");
    until_staging_has("one");
    page.click("button", "Resume").sees("dialog", "This ends the rollback");
    page.confirm("two is fine");
    until_staging_has("two");

    page.go("").click("button", "Suspend all");
    page.confirm("outage");
    page.go("audit")
        .sees(".callout", "Everything is suspended by ops")
        .sees("tbody tr", "The whole daemon outage");
    assert_eq!(sandbox.json("status").states(), ["prod suspended", "staging suspended"]);
    page.click("button", "Resume all");
    page.confirm("over").until("!$('.callout')");
    let events = [
        "pass gate urgent",
        "suspend looking",
        "resume found it",
        "rollback two is bad",
        "resume two is fine",
        "suspend outage",
        "resume over",
    ];
    assert_eq!(audited(&sandbox), events.map(|event| format!("ops {event}")));
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_action_takes_its_inputs_and_its_log_is_followed() {
    let sandbox = Sandbox::new();
    let sizes = json!({"required": true, "override": {"type": "restricted", "restrictedValues": ["small", "large"]}});
    let variables = json!([{"name": "size", "options": sizes}, {"name": "pw", "options": {"sensitive": true}}]);
    let steps = "echo $SIZE $PW > $WORLD/ran; seq 300; echo halfway; until [ -e $WORLD/go ]; do sleep 0.05; done; echo finished";
    let task = script(
        &sandbox,
        "it",
        steps,
        json!({"env": {"SIZE": "$(var.size)$", "PW": "$(var.pw)$"}}),
    );
    let dump = json!({"name": "dump", "context": {"data": {"variables": variables}}, "workflows": {"tasks": [task]}});
    with_hooks(
        &sandbox,
        json!({}),
        json!({"actions": [dump, {"name": "wipe", "type": "destroy"}]}),
    )
    .commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);

    page.go("environments/default/a")
        .sees("h1", "In sync")
        .click("button", "Run action")
        .click("dialog option", "dump");
    page.click("dialog option", "large")
        .fill("dialog [type=password]", "a-given-secret");
    page.confirm("copy");
    eventually("it runs", || sandbox.lines("ran") == ["large a-given-secret"]);
    assert_eq!(page.count("[type=password]"), 0);

    page.click(".under-way", "Action dump is under way")
        .sees("h1", "Under way")
        .sees("#log", "halfway")
        .until("$('#log').scrollTop > 0");
    page.eval("new Promise((done) => ($('#log').addEventListener('scroll', () => done()), $('#log').scrollTo(0, 50)))");
    std::fs::write(sandbox.world("go"), "").unwrap();
    page.sees("#log", "finished").sees("h1", "Action dump of a Succeeded");
    assert_eq!(page.eval("$('#log').scrollTop"), 50, "the log moved under its reader");

    std::fs::write(sandbox.path("files/default/a/app/f"), "edited").unwrap();
    page.go("environments/default/a")
        .click("button", "Run action")
        .sees("dialog [type=submit]", "Run deploy");
    page.confirm("again");
    eventually("it is deployed again", || {
        sandbox.applied("a/app/f").is_some_and(|text| text == "one")
    });

    page.click("button", "Run action").click("dialog option", "wipe");
    page.sees("dialog", "This destroys a, with all that is in: app")
        .fill("dialog [name=typed]", "a");
    page.confirm("tidy").sees(".waits", "1 delete");
    assert_eq!(audited(&sandbox), ["ops run copy", "ops run again", "ops run tidy"]);
    page.assert_quiet(&[]);
}
