//! Tests of an environment's copies on many targets, and of renames.

use crate::sandbox::*;

fn target(name: &str, labels: &str, more: &str) -> String {
    spec("Target", name, &format!("connection: default, {more}"))
        .replace("project:", &format!("labels: {{{labels}}}, project:"))
}

fn fleet(choice: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, tier, tags) in [
        ("a", "gold", "eu"),
        ("b", "gold", "us"),
        ("c", "gold", "eu"),
        ("d", "test", "eu"),
    ] {
        sandbox.write(
            &format!("{name}.yaml"),
            target(
                name,
                &format!("tier: {tier}, x.io/zone: z{name}"),
                &format!("tags: [{tags}]"),
            ),
        );
    }
    sandbox
        .write("web.yaml", files_env("web", "app", &format!("target: {choice},")))
        .write("app/f", "1 $(target.name)$");
    sandbox
}

#[test]
fn names_labels_and_tags_choose_the_copies() {
    for (choice, copies) in [
        ("{labels: {tier: gold}}", &["a", "b", "c"][..]),
        ("{labels: {tier: gold}, tags: [eu]}", &["a", "c"]),
        ("{names: [d, b]}", &["b", "d"]),
    ] {
        let sandbox = fleet(choice);
        assert_eq!(
            sandbox.sync().exits(0).states(),
            copies
                .iter()
                .map(|name| format!("web@{name} success"))
                .collect::<Vec<_>>()
        );
        assert_eq!(
            sandbox.applied(&format!("web@{}/app/f", copies[1])).unwrap(),
            format!("1 {}", copies[1])
        );
        assert_eq!(sandbox.json(&format!("status web@{}", copies[0])).states().len(), 1);
        assert_eq!(sandbox.json("status web").states().len(), copies.len());
        sandbox.assert_settled();
    }
}

#[test]
fn a_rollout_stops_at_the_first_failure_and_goes_on_once_it_is_mended() {
    for (parallel, third) in [(1, "waiting"), (3, "success")] {
        let sandbox = fleet(&format!("{{names: [a, b, c], maxParallel: {parallel}}}"));
        let obstacle = sandbox.path("files/default/web@b/app/f");
        std::fs::create_dir_all(&obstacle).unwrap();
        std::fs::write(obstacle.join("theirs"), "").unwrap();
        let states = sandbox.sync().exits(1).states();
        assert_eq!(states[..2], ["web@a success", "web@b failed"]);
        // When all three copies may run in parallel, the third may or may not have begun.
        assert!(
            parallel == 3 || (states[2] == format!("web@c {third}") && sandbox.applied("web@c/app/f").is_none()),
            "{states:?}"
        );
        std::fs::remove_dir_all(obstacle).unwrap();
        sandbox.json("sync").exits(0);
    }
}

#[test]
fn no_more_than_max_parallel_copies_are_under_way() {
    let sandbox = fleet("{labels: {tier: gold}, maxParallel: 2}");
    let out = sandbox
        .edit("web.yaml", "target:", "approval: always, target:")
        .sync()
        .exits(3);
    let waits_for = |out: &Out, name: &str, what: &str| out.env(name)["message"].as_str().unwrap().contains(what);
    assert!(
        waits_for(&out, "web@a", "approval")
            && waits_for(&out, "web@b", "approval")
            && waits_for(&out, "web@c", "its turn")
    );
    sandbox.run("approve web@b").exits(0);
    assert!(waits_for(&sandbox.json("sync").exits(3), "web@c", "approval"));
    sandbox.run("approve web").exits(0);
    sandbox.json("sync").exits(0);
}

#[test]
fn a_copy_goes_only_after_approval_and_never_through_an_error() {
    let sandbox = fleet("{labels: {tier: gold}}");
    sandbox.sync().exits(0);
    for (file, from, to) in [
        ("web.yaml", "gold", "glod"),
        ("c.yaml", "tags:", "tgas:"),
        ("c.yaml", "spec: {", "spec: {["),
    ] {
        sandbox.edit(file, from, to).commit();
        assert_eq!(
            sandbox.json("sync --yes").exits(1).states(),
            ["web@a held", "web@b held", "web@c held"],
            "{to}"
        );
        sandbox.git("revert --no-edit HEAD");
    }
    assert_eq!(
        sandbox.edit("c.yaml", "gold", "test").sync().exits(3).states()[2],
        "web@c waiting"
    );
    assert!(sandbox.applied("web@c/app/f").is_some());
    sandbox.run("approve web --yes").exits(0);
    sandbox.json("sync").exits(0);
    assert!(sandbox.applied("web@c/app/f").is_none() && sandbox.applied("web@a/app/f").is_some());
}

#[test]
fn built_in_variables_work_unquoted_and_a_missing_label_holds_only_from_its_copy_on() {
    let sandbox = fleet("{labels: {tier: gold}}");
    let file = "a: {{{ .global.Rafay.ClusterName }}}\nb: [{{{.global.Rafay.ClusterLabels.x.io/zone}}}-{{{ .global.Rafay.WorkloadName }}}]\n\
                c: '{{{ .global.Rafay.ClusterLabels.tier }}},{{{ .global.Rafay.ClusterLabels.rafay.dev/clusterName }}}'\n";
    sandbox.write("app/v.yaml", file).sync().exits(0);
    assert_eq!(
        sandbox.applied("web@b/app/v.yaml").unwrap(),
        "a: \"b\"\nb: [\"zb-app\"]\nc: \"gold,b\"\n"
    );
    let out = sandbox
        .edit("c.yaml", "x.io/zone", "other")
        .write("app/f", "2")
        .sync()
        .exits(1)
        .says("on the target `c`");
    assert_eq!(
        (out.states(), out.report()["diagnostics"][0]["line"].clone()),
        (
            vec!["web@a success".into(), "web@b success".into(), "web@c held".to_owned()],
            2.into()
        )
    );
    sandbox
        .write("app/v.yaml", "a: {{{ .global.Rafay.ClusterNmae }}}")
        .run("validate")
        .exits(1)
        .says("no built-in variable");
}

#[test]
fn a_copy_reads_and_waits_for_the_copy_beside_it() {
    let sandbox = fleet("{names: [a, b]}");
    let user = |target: &str| {
        let resources = format!("[{{name: web, kind: environment}}, {{name: app, {}}}]", files("user"));
        spec(
            "Environment",
            "user",
            &format!("target: {target}, resources: {resources}"),
        )
    };
    sandbox
        .write("user.yaml", user("{names: [b]}"))
        .write("user/f", "$(resource.web.output.path.value)$")
        .sync()
        .exits(0);
    assert!(sandbox.applied("user@b/app/f").unwrap().ends_with("web@b/app"));
    sandbox
        .write("user.yaml", user("d"))
        .run("validate")
        .exits(1)
        .says("as in `web@a`");
}

#[test]
fn an_environment_keeps_its_state_when_it_gains_or_loses_copies() {
    let sandbox = fleet("b");
    sandbox.sync().exits(0);
    let out = sandbox
        .edit("web.yaml", "target: b", "target: {names: [a, b]}")
        .sync()
        .exits(0);
    assert_eq!(
        (out.states(), out.changes()),
        (
            vec!["web@a success".to_owned(), "web@b success".into()],
            vec!["create f".to_owned()]
        )
    );
    let out = sandbox.edit("web.yaml", "{names: [a, b]}", "b").sync().exits(3);
    assert_eq!(
        (out.states(), out.changes()),
        (
            vec!["web success".to_owned(), "web@a waiting".into()],
            vec!["delete f".to_owned()]
        )
    );
}

#[test]
fn previous_names_carry_state_history_and_paths() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e.yaml", files_env("old", "app", "deletionPolicy: destroy,"))
        .write("app/f", "1")
        .sync()
        .exits(0);
    let renamed = files_env("new", "app", "deletionPolicy: destroy, previousNames: [old],")
        .replace("name: app,", "name: site, previousNames: [app],");
    assert_eq!(
        sandbox.write("e.yaml", &renamed).json("plan").exits(0).changes(),
        [""; 0]
    );
    let out = sandbox.sync().exits(0);
    assert_eq!((out.states(), out.changes()), (vec!["new success".to_owned()], vec![]));
    assert_eq!(out.env("new")["resources"].as_array().unwrap().len(), 1);
    assert_eq!(sandbox.json("runs new").report()["runs"].as_array().unwrap().len(), 2);
    assert_eq!(sandbox.write("app/f", "2").sync().exits(0).changes(), ["update f"]);
    assert_eq!(sandbox.applied("old/app/f").unwrap(), "2");
    sandbox.assert_settled();
    sandbox.remove("e.yaml").sync().exits(0);
    assert!(sandbox.applied("old/app/f").is_none());
}

#[test]
fn a_rename_with_a_mistake_destroys_nothing() {
    let sandbox = Sandbox::new();
    let old = files_env("old", "app", "deletionPolicy: destroy,");
    sandbox.write("e.yaml", &old).write("app/f", "1").sync().exits(0);
    let new = files_env("new", "app", "previousNames: [old],");
    assert_eq!(
        sandbox
            .write("e.yaml", old + &new)
            .sync()
            .exits(1)
            .says("still declared")
            .states(),
        ["new held", "old success"]
    );
    let misspelt = new.replace("previousNames", "previousName");
    assert_eq!(
        sandbox
            .write("e.yaml", misspelt)
            .sync()
            .exits(1)
            .says("may have been renamed")
            .states(),
        ["new held", "old waiting"]
    );
    let unresolved = new.replace("previousNames", "dependsOn: [nothing], previousNames");
    assert_eq!(
        sandbox.write("e.yaml", unresolved).sync().exits(1).states(),
        ["new held", "old held"]
    );
    assert_eq!(sandbox.write("e.yaml", new).sync().exits(0).states(), ["new success"]);
    assert_eq!(sandbox.applied("old/app/f").unwrap(), "1");
}

#[test]
fn an_observing_daemon_plans_and_applies_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "1")
        .sync()
        .exits(0);
    sandbox
        .write("app/f", "2")
        .write("b.yaml", files_env("b", "app", ""))
        .commit();
    let daemon = sandbox.start("serve --observe");
    eventually("both are planned", || daemon.log().matches("observed:").count() == 2);
    assert_eq!(sandbox.json("status").exits(3).changes(), ["update f", "create f"]);
    for command in ["sync --yes", "drift --repair", "approve a"] {
        sandbox.run(command).exits(1).says("only observes");
    }
    daemon.stop().exits(0);
    assert_eq!(
        (sandbox.applied("a/app/f"), sandbox.applied("b/app/f")),
        (Some("1".into()), None)
    );
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["update f", "create f"]);
}
