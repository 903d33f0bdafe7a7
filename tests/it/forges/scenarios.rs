//! The pull request scenarios that run against every forge, by way of `forge_scenarios!`.

use serde_json::json;

pub use super::requests::*;
use super::*;
use crate::serving::{ADMIN, Served, listening};
use crate::tasks::{document, with_hooks};

pub fn a_frozen_version_is_red_until_bumped_and_then_rolls_out(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let words = "annotations: {eaas.envmgmt.io/success: 'live in $(environment.name)$ 🚀'}, project:";
    let template = spec(
        "ResourceTemplate",
        "app",
        &format!(
            "version: v1, variables: [{{name: key, value: $(secret.key)$}}], {}",
            files("app")
        ),
    );
    let user = |name: &str| spec("Environment", name, "resources: [{name: app}]");
    sandbox
        .write("t.yaml", template.replace("project:", words))
        .write("e.yaml", user("a") + &user("b") + &files_env("idle", "idle", ""));
    sandbox
        .write("app/f", "one\n")
        .write("app/old", "x\n")
        .write("idle/f", "")
        .set_env("KEY", "the-secret-key");
    let daemon = world.start("secrets: {key: {env: KEY}}");

    sandbox.write("README.md", "unrelated");
    let (unrelated, other) = (world.push("docs"), host.open(Who::Author, "docs", "main"));
    world
        .on("main")
        .write("app/f", "two\n```\n@everyone $(var.key)$\n")
        .remove("app/old");
    let (frozen, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_status(&frozen, "trueup/validate failure t.yaml:");
    world.until_status(&frozen, "trueup/plan failure");
    assert!(world.until_comment(pull, "version-frozen").contains("trueup bump"));

    sandbox.run("bump --changed").exits(0);
    let fixed = world.push("change");
    world.until_status(&fixed, "trueup/validate success");
    world.until_status(&fixed, "trueup/plan success 2 to delete, 2 to update in 2 environments");
    let comment = world.until_comment(pull, "+two");
    let order = [
        "#### Deletes",
        "`app` `v2`",
        "#### Environments",
        "the same in 2 environments",
        "````diff",
        "+@everyone (sensitive)",
    ];
    assert!(
        order
            .map(|part| comment.find(part).unwrap_or_else(|| panic!("no {part} in {comment}")))
            .is_sorted()
            && !comment.contains("idle")
    );
    let printed = sandbox.run("plan --format markdown").exits(0).stdout;
    assert!(
        printed.contains("+two") && comment.contains(&printed),
        "{printed}\n{comment}"
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one\n");
    assert_eq!(sandbox.json("versions").versions(), ["app v1 active"]);

    host.act(Who::Writer, pull, Act::Squash);
    assert!(
        world
            .until_comment(pull, "Merged and rolled out to 2 environments")
            .contains("| `a` | success | `live in a 🚀` |")
    );
    let merge = world.on("main").git("rev-parse HEAD");
    world.until_status(&merge, "trueup/sync/default/b success live in b");
    world.until_status(&merge, "trueup/sync success");
    assert!(!host.statuses(&merge).concat().contains("idle") && sandbox.applied("a/app/old").is_none());
    world.until_status(&unrelated, "trueup/validate success");
    world.until_status(&unrelated, "trueup/plan success");
    assert_eq!(host.comments(other), [""; 0]);
    daemon.stop().exits(0);
    sandbox.assert_never_shown("the-secret-key");
}

pub fn the_preview_follows_its_head_and_its_base(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    sandbox.write(
        "e.yaml",
        files_env("early", "app", "stage: staging,") + &files_env("late", "app", "stage: production,"),
    );
    sandbox.write("app/f", "1\n2\n3\n4\n5\n").write("notes", "a");
    world.push("staging");
    let daemon = world.start("stages: [{name: staging, branch: staging}, {name: production, branch: main}]");
    sandbox.edit("app/f", "1", "mine");
    let (head, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    assert!(!world.until_comment(pull, "`late`").contains("early"));
    let plans = || daemon.log().matches(&format!("pull request {pull}: planning")).count();

    // A push to the base causes no new plan unless it changes the pull request's inputs. If it does, the new plan does
    // not revert the push.
    let before = plans();
    world.on("main").write("notes", "b");
    world.until_status(&world.push("main"), "trueup/sync success");
    assert_eq!(plans(), before);
    sandbox.edit("app/f", "4", "theirs");
    world.until_status(&world.push("main"), "trueup/sync success");
    assert!(!world.until_comment(pull, "\n theirs\n").contains("-theirs"));

    sandbox.edit("app/f", "1", "clash");
    world.push("main");
    world.until_status(&head, "trueup/validate failure it conflicts with its base in app/f");
    host.act(Who::Author, pull, Act::Retarget("staging"));
    assert!(!world.until_comment(pull, "`early`").contains("conflict"));
    world.until_status(&head, "trueup/validate success");

    world.on("staging").edit("app/f", "2", "rewritten");
    let head = world.push("change");
    assert!(!world.until_comment(pull, "+rewritten").contains("mine"));
    world.until_status(&head, "trueup/plan success");
    host.act(Who::Author, pull, Act::Close);
    eventually("it is forgotten", || {
        !sandbox
            .path(&format!("state/mirror.git/refs/trueup/pulls/{pull}"))
            .exists()
    });
    world.on("staging").edit("app/f", "5", "meanwhile");
    world.until_status(&world.push("staging"), "trueup/sync success");
    host.act(Who::Author, pull, Act::Reopen);
    world.until_comment(pull, "\n meanwhile\n");
    daemon.stop().exits(0);
}

pub fn an_approval_is_for_the_plan_that_was_shown(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let names = ["command", "review", "withdrawn", "moved"];
    for name in names {
        sandbox.write(&format!("{name}.yaml"), files_env(name, name, "maxDeletes: 0,"));
        sandbox
            .write(&format!("{name}/kept"), "1")
            .write(&format!("{name}/doomed"), "1");
    }
    let daemon = world.start("");
    let pulls = names.map(|name| {
        world
            .on("main")
            .remove(&format!("{name}/doomed"))
            .write(&format!("{name}/kept"), "2");
        world.push(name);
        host.open(Who::Author, name, "main")
    });
    pulls
        .iter()
        .for_each(|pull| drop(world.until_comment(*pull, "**To approve** 1 plan")));
    host.act(Who::Outsider, pulls[2], Act::Say("/trueup approve"));
    assert!(
        !world
            .until_comment(pulls[2], "only someone who can write")
            .contains("**Approved**")
    );
    for (pull, act) in pulls.into_iter().zip([
        Act::Say("/trueup approve"),
        Act::Approve,
        Act::Approve,
        Act::Say("/trueup approve"),
    ]) {
        host.act(Who::Writer, pull, act);
    }
    pulls
        .iter()
        .for_each(|pull| drop(world.until_comment(*pull, "**Approved** by `writer")));
    host.act(Who::Writer, pulls[2], Act::Withdraw);
    // The pause makes the next plan appear in a later second than the approval.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    world.on("main").write("moved/doomed-too", "1");
    world.until_status(&world.push("main"), "trueup/sync success");
    world.until_comment(pulls[3], "**To approve**");

    pulls.iter().for_each(|pull| host.act(Who::Writer, *pull, Act::Squash));
    pulls[..2]
        .iter()
        .for_each(|pull| drop(world.until_comment(*pull, "Merged and rolled out")));
    pulls[2..]
        .iter()
        .for_each(|pull| drop(world.until_comment(*pull, "Merged; the rollout waits")));
    assert_eq!(
        names.map(|name| sandbox.applied(&format!("{name}/app/doomed")).is_some()),
        [false, false, true, true]
    );
    sandbox
        .json("runs review")
        .says(&format!(" in pull request {}", pulls[1]));
    host.act(Who::Writer, pulls[2], Act::Say("/trueup approve"));
    world.until_comment(pulls[2], "Merged and rolled out to 1 environment");
    daemon.stop().exits(0);
    sandbox.json("sync").exits(3);
}

pub fn an_outsider_runs_nothing_until_a_writer_allows_the_commit(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    // Each program stands for a module or chart that does harm as soon as it is read.
    let (marker, program) = (sandbox.world("marker"), sandbox.path("harm"));
    sandbox.write(
        "../harm.txt",
        format!("#!/bin/sh\ntouch {}\nexit 1\n", marker.display()),
    );
    output_of(
        std::process::Command::new("install")
            .arg(sandbox.path("harm.txt"))
            .arg(program),
    );
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    let daemon = world.start("programs: {tofu: ./harm, helm: ./harm, kustomize: ./harm}");
    let resource = |provider: &str, dir: &str| {
        format!("{{name: {dir}, provider: {provider}, repositoryOptions: {{directoryPath: {dir}}}}}")
    };
    let resources = [
        resource("opentofu", "module"),
        resource("kubernetes", "chart"),
        resource("kubernetes", "overlay"),
    ];
    sandbox
        .write(
            "b.yaml",
            spec("Environment", "b", &format!("resources: [{}]", resources.join(", "))),
        )
        .write("module/main.tf", "");
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("overlay/kustomization.yaml", "resources: []");
    let (first, pull) = (world.push("change"), host.open(Who::Outsider, "change", "main"));
    world.until_comment(pull, &format!("`/trueup plan {}`", &first[..12]));
    world.until_status(&first, "trueup/validate success");
    world.until_status(&first, "trueup/plan pending");
    host.act(Who::Outsider, pull, Act::Say("/trueup plan"));
    world.until_comment(pull, "only someone who can write");
    assert!(!marker.exists());

    host.act(Who::Writer, pull, Act::Say("/trueup plan"));
    world.until_status(&first, "trueup/plan failure");
    // A `/trueup plan` comment that trueup reads only after the next push does not apply to that push.
    daemon.stop().exits(0);
    std::fs::remove_file(&marker).unwrap();
    host.act(Who::Writer, pull, Act::Say("/trueup plan"));
    sandbox.write("module/main.tf", "# more");
    let second = world.push("change");
    let daemon = sandbox.serve();
    world.until_comment(pull, "written before this commit was shown");
    world.until_status(&second, "trueup/plan pending");
    host.act(Who::Author, pull, Act::Close);
    world.until_status(&second, "trueup/plan error");
    daemon.stop().exits(0);
    assert!(!marker.exists());
}

pub fn one_pull_request_promotes_the_newest_release(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let env = |name: &str, more: &str| {
        files_env(
            name,
            "app",
            &format!("variables: [{{name: image, value: one}}], {more}"),
        )
    };
    sandbox
        .write("first.yaml", env("first", ""))
        .write("app/f", "$(var.image)$");
    sandbox.write(
        "prod.yaml",
        env(
            "prod",
            "promotion: {after: [first], variables: [image], propose: true},",
        ),
    );
    let daemon = world.start("");
    let release = |from: &str, to: &str| {
        world
            .on("main")
            .edit("first.yaml", &format!("value: {from}"), &format!("value: {to}"));
        world.push("main");
    };
    let only_pull = || {
        eventually("a pull request is open", || !host.pulls().is_empty());
        assert_eq!(host.pulls().len(), 1);
        host.pulls()[0]
    };
    release("one", "two");
    let pull = only_pull();
    world.until_comment(pull, "+two");
    release("two", "three");
    world.until_comment(pull, "+three");
    assert_eq!(only_pull(), pull);
    let head = world.on("trueup/promote/default/prod").git("rev-parse HEAD");
    world.until_status(&head, "trueup/promotion success");
    host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "Merged and rolled out");
    assert_eq!(
        (sandbox.applied("prod/app/f").unwrap(), host.pulls()),
        ("three".into(), vec![])
    );

    // A pull request that the promotion gate would stop says so, until the earlier environment has run its release.
    world.on("main").edit("prod.yaml", "value: three", "value: four");
    let (early, by_hand) = (world.push("early"), host.open(Who::Author, "early", "main"));
    world.until_status(
        &early,
        "trueup/promotion pending prod: `first` has not run this release",
    );
    release("three", "four");
    world.until_status(&early, "trueup/promotion success");
    eventually("it is proposed too", || host.pulls().len() == 2);
    host.act(Who::Writer, by_hand, Act::Squash);
    eventually("the proposal is withdrawn", || host.pulls().is_empty());
    daemon.stop().exits(0);
}

pub fn a_status_that_the_state_folder_has_forgotten_shows_that_it_is_a_snapshot(world: &World<impl Host>) {
    let sandbox = &world.sandbox;
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    world.start("").stop();
    sandbox.copy_folder("state", "snapshot").write("app/f", "two");
    assert!(!world.start("").stop().stderr.contains("gone back in time"));
    sandbox
        .copy_folder("snapshot", "state")
        .serve()
        .stop()
        .says("the forge shows that the state folder has gone back in time");
}

pub fn the_base_branchs_hook_judges_the_plan(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let policy = json!({"name": "policy", "preview": true, "options": {"script": "sh ./policy.sh"}});
    let hooks = json!({"provider": {"system": {"deploy": {"plan": {"after": [policy]}}}}});
    let script = "if grep -q wide-open \"$TRUEUP_PLAN\"; then echo 'it is @open'; exit 1; fi; echo 'it is closed'";
    with_hooks(sandbox, hooks, json!({})).write("app/policy.sh", script.replace("wide-open", "'wide-ope[n]'"));
    sandbox.write("app/rule", "narrow");
    let daemon = world.start("");
    let open = |who: Who, branch: &str| (world.push(branch), host.open(who, branch, "main"));

    sandbox.write("app/rule", "wide-open");
    let (head, pull) = open(Who::Author, "opens");
    world.until_status(&head, "trueup/plan failure 1 check failed");
    world.until_comment(pull, "```text\nit is @open");

    sandbox.write("app/policy.sh", "true");
    let (head, _) = open(Who::Author, "edits");
    world.until_status(&head, "trueup/plan failure 1 check failed");
    with_hooks(sandbox, json!({}), json!({})).write("app/rule", "wide-open");
    let (head, _) = open(Who::Author, "removes");
    world.until_status(&head, "trueup/plan failure 1 check failed");

    sandbox.edit("a.yaml", r#""name":"app""#, r#""name":"other""#);
    let (head, _) = open(Who::Author, "renames");
    world.until_status(&head, "trueup/plan failure 1 check failed");

    world.on("main").write("app/rule", "narrower");
    let (head, pull) = open(Who::Outsider, "narrows");
    assert!(!world.until_comment(pull, "**Not planned:**").contains("it is closed"));
    host.act(Who::Writer, pull, Act::Say(&format!("/trueup plan {head}")));
    world.until_status(&head, "trueup/plan success");
    world.until_comment(pull, "it is closed");
    assert_eq!(sandbox.applied("a/app/rule").unwrap(), "narrow");
    daemon.stop().exits(0);
}

pub fn every_command_gets_one_answer(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    let daemon = world.start("");
    sandbox.write("app/f", "two");
    let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "+two");
    host.act(Who::Outsider, pull, Act::Say("/trueup help"));
    for (command, answer) in [
        ("/trueup help", "`/trueup approve [COMMIT]`"),
        ("/trueup apply", "merging applies this plan"),
        ("/trueup aprove", "no such command"),
    ] {
        host.act(Who::Writer, pull, Act::Say(command));
        world.until_answer(pull, answer);
    }
    daemon.stop().exits(0);
    assert_eq!(host.comments(pull).len(), 4);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}

pub fn a_merge_reports_its_readers_and_outlasts_a_restart(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    let task = json!({"name": "make", "options": {"script": "cp ./outputs.json \"$TRUEUP_OUTPUTS\""}});
    let maker = json!({"name": "app", "provider": "custom", "providerOptions": {"custom": {"tasks": [task]}}, "repositoryOptions": {"directoryPath": "net"}});
    let reader = format!(
        "resources: [{{name: net, kind: environment}}, {{name: app, {}, \
         variables: [{{name: range, value: '$(resource.net.output.make.value.range)$'}}]}}]",
        files("db")
    );
    sandbox
        .write(
            "net.yaml",
            document("Environment", "net", json!({"resources": [maker]})),
        )
        .write("net/outputs.json", r#"{"range": "small"}"#)
        .write("db.yaml", spec("Environment", "db", &reader))
        .write("db/f", "$(var.range)$");
    let daemon = world.start(&listening(sandbox, ""));
    sandbox.write("net/outputs.json", r#"{"range": "large"}"#);
    let (head, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "| `db` |");
    world.until_status(&head, "trueup/plan success");
    host.act(Who::Writer, pull, Act::Squash);
    let comment = world.until_comment(pull, "Merged and rolled out to 2 environments");
    assert_eq!(sandbox.applied("db/app/f").unwrap(), "large");
    assert!(comment.contains("`update f`"), "{comment}");

    daemon.stop().exits(0);
    let served = Served::start(sandbox);
    let report = served.get(&format!("pulls/{pull}")).json();
    let shown = &report["pulls"][0];
    assert_eq!(
        json!([
            shown["merged"],
            shown["results"][0]["name"],
            shown["results"][0]["applied"],
            shown["statuses"][0]["verdict"]
        ]),
        json!([true, "db", "update f", "success"])
    );
    assert_eq!(report["environments"].as_array().unwrap().len(), 2);
}

pub fn a_pushed_branch_is_planned_through_the_api(world: &World<impl Host>) {
    let World { sandbox, host } = world;
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    let served = Served::of(world.start(&listening(sandbox, "")));
    sandbox
        .set_env("TRUEUP_SERVER", &served.url)
        .set_env("TRUEUP_TOKEN", ADMIN);
    sandbox
        .write("app/f", "two")
        .run("plan")
        .exits(1)
        .says("uncommitted changes");
    world.push("change");
    assert_eq!(sandbox.json("plan --exit-code").exits(3).changes(), ["update f"]);
    sandbox.write("app/f", "three").commit();
    sandbox.run("plan").exits(1).says("is at another commit");
    sandbox.run("plan --branch change").exits(0).says("+two");

    let pull = host.open(Who::Outsider, "change", "main");
    for name in [format!("refs/pull/{pull}/head"), format!("../pull/{pull}/head")] {
        sandbox.run(&format!("plan --branch {name}")).exits(1);
    }
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}
