//! The scenarios in which somebody asks the daemon for a pull request. They run against every forge.

use std::fs;

use serde_json::json;

use super::*;
use crate::releases::step;
use crate::self_service::{OWNER, assert_refused, post, stack, two_projects};
use crate::serving::{ADMIN, Reply, Served, listening};

#[track_caller]
fn pull_of(reply: Reply) -> u64 {
    let number = reply.json()["proposal"]["pull"]["number"].as_u64();
    number.unwrap_or_else(|| panic!("no pull request in {}", reply.text()))
}

/// Merges a pull request, and waits until the daemon has synced it.
#[track_caller]
fn merge(world: &World<impl Host>, pull: u64) {
    world.host.act(Who::Writer, pull, Act::Squash);
    world.until_status(&world.on("main").git("rev-parse HEAD"), "trueup/sync success");
}

pub fn an_owners_requests_become_pull_requests(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let config = two_projects(sandbox);
    sandbox
        .write("keep.yaml", files_env("shop/keep", "keep", ""))
        .write("keep/f", "");
    let served = Served::of(world.start(&config));
    let applied = || fs::read_to_string(sandbox.path("files/shop/mine/site/f")).unwrap();
    let launch = |size: &str| {
        let body = json!({"project": "shop", "name": "mine", "template": "stack", "values": {"size": size}});
        post(&served, "launch", body)
    };
    assert_refused(launch("huge"), 400, "small, large");
    sandbox
        .set_env("TRUEUP_TOKEN", OWNER)
        .run(&format!(
            "new shop/mine --template stack --set size=small --server {}",
            served.url
        ))
        .exits(0)
        .says("pull request");
    assert_eq!(sandbox.git("status --porcelain"), "");
    let pull = pull_of(launch("small"));
    assert_eq!(host.pulls(), [pull]);
    assert_refused(launch("large"), 409, &format!("pull request {pull} already"));
    let messages = world.on("main").git("log --all --format=%B");
    assert!(
        messages.contains("Launch shop/mine\n\nAsked for by owner."),
        "{messages}"
    );
    merge(world, pull);
    assert_eq!(applied(), "v1 small none");
    let is_inline = |name: &str| {
        served
            .get(&format!("environments/shop/{name}"))
            .text()
            .contains("isInline")
    };
    assert!(is_inline("keep") && !is_inline("mine"));

    // The project sees a pull request that only edits its template, although that changes no environment.
    world.on("main").write("stack.yaml", stack("v2", "draft"));
    let (head, by_hand) = (world.push("draft"), host.open(Who::Author, "draft", "main"));
    world.until_status(&head, "trueup/plan success");
    assert_eq!(served.call(OWNER, "GET", &format!("pulls/{by_hand}"), "").status, 200);
    merge(world, by_hand);
    for (version, action, state) in [
        ("v2", "activate", "active"),
        ("v1", "disable", "disabled"),
        ("v1", "enable", "active"),
    ] {
        let body = json!({"project": "shop", "kind": "EnvironmentTemplate", "name": "stack", "version": version, "action": action});
        merge(world, pull_of(post(&served, "version-state", body)));
        let versions = sandbox.json("versions").versions();
        assert!(versions.contains(&format!("stack {version} {state}")), "{versions:?}");
    }

    // A request that was closed can be made again.
    let change = || {
        let body = json!({"version": "v2", "values": {"note": "a: b"}});
        pull_of(post(&served, "environments/shop/mine/change", body))
    };
    let remove = || post(&served, "environments/shop/mine/remove", json!({"reason": "done"}));
    let closed = change();
    assert_refused(remove(), 409, "already asks for a change");
    host.act(Who::Writer, closed, Act::Close);
    merge(world, change());
    assert_eq!(applied(), "v2 small a: b");

    host.act(Who::Writer, pull_of(remove()), Act::Squash);
    assert_eq!(world.on("main").git("ls-files mine.yaml keep.yaml"), "keep.yaml");
    let audit = served.get("audit").text();
    for event in ["launch", "version-state", "change", "removal"] {
        assert!(
            audit.contains(&format!(r#""by":"owner","event":"request-{event}""#)),
            "{audit}"
        );
    }
}

pub fn a_promotion_is_asked_for_and_none_goes_back(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let declare = |name: &str, tag: &str, more: &str| {
        let keys = format!("variables: [{{name: tag, value: {tag}}}], {more}");
        sandbox.write(&format!("{name}.yaml"), files_env(name, "app", &keys));
    };
    let after = |more: &str| format!("promotion: {{after: [stg], variables: [tag], {more}}},");
    declare("stg", "t1", "");
    declare("prod", "t1", &after(""));
    sandbox.write("app/f", "$(var.tag)$").set_env("TRUEUP_TOKEN", ADMIN);
    let served = Served::of(world.start(&listening(sandbox, "")));
    let promote = || sandbox.run(&format!("promote prod --server {}", served.url));
    declare("stg", "early", "");
    world.until_status(&world.push("main"), "trueup/sync success");
    promote().exits(0).says("tag t1 -> early");
    eventually("the release links to it", || {
        step(&served, "tag=early", "prod")["pull"].is_object()
    });

    // The open pull request does not have a later release until somebody asks again. Commits have whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    declare("stg", "t2", "");
    world.until_status(&world.push("main"), "trueup/sync success");
    assert!(step(&served, "tag=t2", "prod")["pull"].is_null());
    promote().exits(0).says("tag t1 -> t2").says("pull request");
    let [pull] = host.pulls()[..] else {
        panic!("{:?}", host.pulls())
    };
    eventually("the release links to it", || {
        step(&served, "tag=t2", "prod")["pull"]["number"] == pull
    });

    world.on("trueup/promote/default/prod").write("notes", "by hand");
    let by_hand = world.push("trueup/promote/default/prod");
    world.until_status(&by_hand, "trueup/validate success");
    promote().exits(1).says("someone else's commit");
    merge(world, pull);
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "t2");

    // Both get `t3` in one commit, and it waits in `stg`. So `t2` is still the newest release that has passed.
    declare("stg", "t3", "approval: always,");
    declare("prod", "t3", &after("propose: true"));
    declare("other", "t1", &after("propose: true"));
    world.push("main");
    eventually("the other environment has its proposal", || !host.pulls().is_empty());
    world.until_comment(host.pulls()[0], "`other`");
    promote().exits(0).says("nothing was proposed");
    assert_eq!(host.pulls().len(), 1);
}
