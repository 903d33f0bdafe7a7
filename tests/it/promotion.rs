//! Tests of stages, and of the gates between environments.

use chrono::{Datelike, Utc};

use crate::sandbox::*;
use crate::versions::{recording_template, template, user};

fn two_stages() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure("stages: [{name: staging, branch: staging}, {name: production, branch: main}]");
    sandbox.write("app.yaml", template("v1", "")).write("app/f", "v1");
    sandbox.write(
        "stg.yaml",
        user("stg", "latest", "stage: staging, deletionPolicy: destroy"),
    );
    sandbox
        .write(
            "prod.yaml",
            user("prod", "latest", "stage: production, promotion: {after: [stg]}"),
        )
        .commit();
    sandbox.git("checkout -qb staging");
    sandbox.json("sync").exits(0);
    sandbox
}

fn tagged(name: &str, tag: &str, more: &str) -> String {
    files_env(
        name,
        "app",
        &format!("variables: [{{name: tag, value: {tag}}}], {more}"),
    )
}

#[test]
fn every_way_of_merging_promotes_once() {
    for merge in [
        &["merge -q --no-ff -m m staging"][..],
        &["merge -q --squash staging", "commit -qm m"],
        &["cherry-pick main..staging"],
        &["merge -q --ff-only staging"],
    ] {
        let sandbox = two_stages();
        for content in ["first try", "v2"] {
            assert_eq!(
                sandbox
                    .write("app.yaml", template("v2", ""))
                    .write("app/f", content)
                    .sync()
                    .exits(0)
                    .versions()[1],
                "app v2 draft"
            );
        }
        assert_eq!(
            [
                sandbox.applied("stg/app/f").unwrap(),
                sandbox.applied("prod/app/f").unwrap()
            ],
            ["v2", "v1"]
        );
        sandbox.git("checkout -q main");
        merge.iter().for_each(|step| _ = sandbox.git(step));
        let out = sandbox.json("sync").exits(0);
        assert_eq!(
            (out.changes(), &*out.versions()[1]),
            (vec!["update f".into()], "app v2 active"),
            "{merge:?}"
        );
        sandbox.assert_settled();
    }
}

#[test]
fn three_merges_between_polls_activate_only_the_last() {
    let sandbox = two_stages();
    for version in ["v2", "v3", "v4"] {
        sandbox
            .write("app.yaml", template(version, ""))
            .write("app/f", version)
            .commit();
        sandbox.git("branch -f main staging");
    }
    assert_eq!(
        sandbox.json("sync").exits(0).versions(),
        ["app v1 active", "app v4 active"]
    );
}

#[test]
fn an_environment_is_read_from_its_own_branch_only() {
    let sandbox = two_stages();
    let hijack = files_env("prod", "app", "stage: staging,");
    let out = sandbox.write("prod.yaml", hijack).sync().exits(0);
    assert!(out.changes().is_empty() && out.env("prod")["stage"] == "production");
    sandbox.remove("stg.yaml").sync().exits(0).says("environment-kept");
    assert!(sandbox.applied("stg/app/f").is_some());
    sandbox.git("checkout -q main");
    sandbox
        .remove("stg.yaml")
        .edit("prod.yaml", ", promotion: {after: [stg]}", "")
        .sync()
        .exits(0);
    assert!(sandbox.applied("stg/app/f").is_none());
}

#[test]
fn a_change_that_skips_staging_waits() {
    let sandbox = two_stages();
    sandbox.git("checkout -q main");
    sandbox
        .write("app.yaml", template("v2", ""))
        .write("app/f", "v2")
        .sync()
        .exits(3)
        .says("`stg` has not run this release");
    sandbox.git("branch -f staging main");
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "v2");
}

#[test]
fn an_edit_of_a_users_key_named_description_must_soak() {
    let sandbox = Sandbox::new();
    let production = |soak: &str| user("prod", "latest", &format!("promotion: {{after: [stg], soak: {soak}}}"));
    sandbox
        .write("app.yaml", recording_template(&sandbox, "one", ""))
        .write("stg.yaml", user("stg", "latest", ""));
    sandbox.write("prod.yaml", production("0s")).sync().exits(0);
    sandbox.write("prod.yaml", production("1d")).sync().exits(0);
    sandbox
        .write("app.yaml", recording_template(&sandbox, "two", ""))
        .sync()
        .exits(3)
        .says("soaking in `stg`");
    assert_eq!(sandbox.lines("ran"), ["one", "one", "two"]);
}

#[test]
fn a_release_soaks_even_after_it_is_replaced_and_a_known_one_needs_no_soak() {
    let sandbox = Sandbox::new();
    let gate = |soak: &str| format!("promotion: {{after: [stg], variables: [tag], soak: {soak}}},");
    sandbox
        .write("app/f", "$(var.tag)$")
        .write("stg.yaml", tagged("stg", "t1", ""))
        .write("prod.yaml", tagged("prod", "t1", &gate("0s")))
        .sync()
        .exits(0);
    sandbox
        .write("stg.yaml", tagged("stg", "t2", ""))
        .write("prod.yaml", tagged("prod", "t2", &gate("1d")))
        .sync()
        .exits(3)
        .says("soaking in `stg`");
    sandbox
        .write("stg.yaml", tagged("stg", "t3", ""))
        .sync()
        .exits(3)
        .says("soaking in `stg`");
    let daemon = sandbox.serve();
    sandbox.write("prod.yaml", tagged("prod", "t2", &gate("3s"))).commit();
    eventually("the soak ends", || sandbox.applied("prod/app/f").unwrap() == "t2");
    daemon.stop();
    sandbox
        .write("prod.yaml", tagged("prod", "t1", &gate("1d")))
        .sync()
        .exits(0);
    sandbox
        .write("prod.yaml", tagged("prod", "t9", &gate("0s")))
        .sync()
        .exits(3)
        .says("differs in the variable `tag`");
}

#[test]
fn a_failure_ends_a_soak() {
    let sandbox = Sandbox::new();
    sandbox.write("app/f", "$(var.tag)$").write(
        "prod.yaml",
        tagged("prod", "t1", "promotion: {after: [stg], variables: [tag], soak: 1d},"),
    );
    sandbox
        .write(
            "stg.yaml",
            tagged("stg", "t1", "").replace("value: t1", "value: t1, options: {immutable: true}"),
        )
        .sync()
        .exits(3)
        .says("soaking");
    sandbox
        .edit("stg.yaml", "value: t1", "value: t2")
        .sync()
        .exits(1)
        .says("has not run this release healthily");
}

#[test]
fn a_window_holds_a_change_back() {
    let sandbox = Sandbox::new();
    let window = |kind: &str, schedule: &str| {
        format!("promotion: {{windows: [{{type: {kind}, schedule: '{schedule}', duration: 25h}}]}},")
    };
    let far_weekday = format!("0 0 * * {}", (Utc::now().weekday().num_days_from_sunday() + 3) % 7);
    sandbox.write("app/f", "$(var.tag)$");
    for (kind, schedule, code) in [
        ("deny", "0 0 * * *", 3),
        ("allow", &*far_weekday, 3),
        ("allow", "0 0 * * *", 0),
        ("allow", "0 0 30 2 *", 1),
    ] {
        sandbox
            .write("a.yaml", tagged("a", "t1", &window(kind, schedule)))
            .sync()
            .exits(code);
    }
}

#[test]
fn a_release_that_passed_is_remembered_while_its_follower_is_held() {
    let sandbox = Sandbox::new();
    let prod = tagged("prod", "t1", "promotion: {after: [stg], variables: [tag]},");
    sandbox
        .write("app/f", "$(var.tag)$")
        .write("prod.yaml", prod.replace("promotion", "promtion"));
    for tag in ["t1", "t2"] {
        sandbox.write("stg.yaml", tagged("stg", tag, "")).sync().exits(1);
    }
    sandbox.write("prod.yaml", prod).sync().exits(0);
}

#[test]
fn a_delete_that_waits_in_staging_does_not_reach_production() {
    let sandbox = Sandbox::new();
    for file in ["app/f", "app/g", "app/h"] {
        sandbox.write(file, "one");
    }
    sandbox
        .write("stg.yaml", files_env("stg", "app", "maxDeletes: 1,"))
        .write("prod.yaml", files_env("prod", "app", "promotion: {after: [stg]},"))
        .sync()
        .exits(0);
    sandbox.write("app/f", "two").remove("app/g").remove("app/h");
    assert_eq!(sandbox.sync().exits(3).states(), ["prod waiting", "stg waiting"]);
    assert_eq!(sandbox.applied("prod/app/g").as_deref(), Some("one"));

    sandbox.run("reject stg").exits(0);
    sandbox.run("sync").exits(1);
    assert_eq!(sandbox.applied("prod/app/g").as_deref(), Some("one"));

    sandbox.approve("stg").run("sync").exits(0);
    assert_eq!(sandbox.applied("prod/app/g"), None);
    assert_eq!(sandbox.applied("prod/app/f").as_deref(), Some("two"));
}
