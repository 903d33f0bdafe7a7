//! Tests that the preview of a module shows all that its merge will do, and that nothing more is applied.

use super::*;
use crate::forges::model::MockServer;
use crate::forges::{Act, Host, Who, World, github, gitlab};
use crate::manual::blocks_of;

/// Gives a world an empty first sync, so that creates need no approval.
fn ready(World { sandbox, host }: World<MockServer>) -> World<MockServer> {
    let world = World {
        sandbox: with_tofu(sandbox),
        host,
    };
    world.start("").stop();
    world
}

/// Commits the working tree to `branch`, opens a pull request, and waits for a plan status that begins with `verdict`.
fn propose(world: &World<MockServer>, branch: &str, verdict: &str) -> u64 {
    let (head, pull) = (world.push(branch), world.host.open(Who::Author, branch, "main"));
    world.until_status(&head, &format!("trueup/plan {verdict}"));
    pull
}

#[test]
#[ignore = "needs OpenTofu and conftest: tests/run"]
fn the_manuals_conftest_policy_blocks_the_merge() {
    let world = ready(github::world());
    let sandbox = &world.sandbox;
    let example = |language: &str| blocks_of("docs/pull-requests.md", language).remove(0).text;
    let resources: Value = serde_yaml::from_str(&example("yaml")).unwrap();
    sandbox
        .write("a.yaml", crate::tasks::document("Environment", "a", resources))
        .write("policy/open.rego", example("rego"))
        .write("modules/db/main.tf", data(&[("group", "\"10.0.0.0/8\"")]));
    let _daemon = world.start("");

    sandbox
        .edit("modules/db/main.tf", "10.0.0.0/8", "0.0.0.0/0")
        .write("policy/open.rego", "package main\n");
    let pull = propose(&world, "opens", "failure 1 check failed");
    world.until_comment(pull, "terraform_data.group is open to the world");
    world.on("main").edit("modules/db/main.tf", "10.0.0.0/8", "10.1.0.0/16");
    let pull = propose(&world, "narrows", "success");
    world.until_comment(pull, "1 test, 1 passed");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn what_reads_a_changed_output_is_planned_with_the_new_value() {
    let world = ready(gitlab::world());
    let sandbox = &world.sandbox;
    let reader = "resources: [{name: net, kind: environment}, {name: main, provider: opentofu, repositoryOptions: {directoryPath: db}, \
                  variables: [{name: cidr, value: '$(resource.net.output.cidr.value)$'}]}]";
    sandbox
        .write("all.yaml", env("net", "") + &spec("Environment", "db", reader))
        .write("module/main.tf", "output \"cidr\" { value = \"10.0.0.0/16\" }")
        .write(
            "db/main.tf",
            "variable \"cidr\" {}\nresource \"terraform_data\" \"database\" { triggers_replace = var.cidr }",
        );
    let _daemon = world.start("");
    sandbox.edit("module/main.tf", "10.0.", "10.9.");
    let plan = sandbox.json("plan --env net").exits(0);
    assert!(
        plan.diff("terraform_data.database")
            .contains("+triggers_replace: 10.9.0.0/16")
    );

    let pull = propose(&world, "change", "success 1 to replace");
    world.until_comment(pull, "terraform_data.database");
    world.host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "Merged; the rollout waits");
    world.host.act(Who::Writer, pull, Act::Say("/trueup approve"));
    let comment = world.until_comment(pull, "Merged and rolled out to 2 environments");
    assert!(comment.contains("`replace terraform_data.database`"), "{comment}");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn more_than_was_reviewed_waits_but_two_reviews_or_a_direct_push_do_not() {
    let world = ready(github::world());
    let World { sandbox, host } = &world;
    let hotfix = |value: &str| fs::write(sandbox.world("outside"), value).unwrap();
    hotfix("blue");
    sandbox
        .write("a.yaml", env("a", ""))
        .write(
            "module/outside.tf",
            data(&[("outside", &format!("file({:?})", sandbox.world("outside")))]),
        )
        .write("module/a.tf", data(&[("a", "1")]))
        .write("module/b.tf", data(&[("b", "1")]));
    let daemon = world.start("");
    let change = |name: &str, value: &str| {
        world
            .on("main")
            .write(&format!("module/{name}.tf"), data(&[(name, value)]));
        propose(&world, &format!("{name}{value}"), "success 1 to update")
    };

    let both = [change("a", "2"), change("b", "2")];
    daemon.stop().exits(0);
    both.iter().for_each(|pull| host.act(Who::Writer, *pull, Act::Squash));
    let _daemon = sandbox.serve();
    both.iter()
        .for_each(|pull| drop(world.until_comment(*pull, "Merged and rolled out")));

    let pull = change("a", "3");
    hotfix("green");
    host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(
        pull,
        "it touches terraform_data.outside, which the pull request's preview did not show",
    );
    sandbox.approve("a");
    world.until_comment(pull, "`update terraform_data.a, update terraform_data.outside`");

    hotfix("red");
    world.on("main").write("module/a.tf", data(&[("a", "4")]));
    world.until_status(&world.push("main"), "trueup/sync success");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn warnings_and_every_error_are_shown() {
    let sandbox = started();
    let check = "check \"closed\" {\n assert {\n condition = terraform_data.group.input != 1\n error_message = \"open to the world\"\n }\n}\n";
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", data(&[("group", "0")]) + check)
        .sync()
        .exits(0);
    sandbox.edit("module/main.tf", "input = 0", "input = 1");
    sandbox.run("plan --format markdown").exits(0).says("open to the world");
    sandbox.write(
        "module/main.tf",
        data(&[("a", "var.first_missing"), ("b", "local.second_missing")]),
    );
    sandbox
        .run("plan")
        .exits(1)
        .says("first_missing")
        .says("second_missing")
        .says("module/main.tf:2");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_applys_error_stays_in_view_while_its_retry_waits() {
    let sandbox = started();
    let module = "resource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"echo QuotaExceeded; exit 1\" }\n}\n";
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", module)
        .sync()
        .exits(1);
    sandbox.run("sync").exits(3).says("replaced because it is tainted");
    sandbox.run("status").says("last error:").says("QuotaExceeded");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_modules_diff_reads_by_its_structure() {
    let sandbox = started();
    let policy =
        r#"jsonencode({Statement = [{Sid = "Read", Effect = "Allow", Action = ["s3:GetObject"], Resource = "*"}]})"#;
    let rules =
        r#"toset([{description = "ssh", port = 22, from = "office"}, {description = "web", port = 80, from = "all"}])"#;
    let script = r#""one\ntwo\nthree\nfour\nfive\nsix\nseven\n""#;
    let inputs = [
        ("policy", policy),
        ("rules", rules),
        ("script", script),
        ("old_name", "1"),
        ("leaves", "1"),
    ];
    let trigger = "resource \"terraform_data\" \"server\" { triggers_replace = \"small\" }\n";
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", data(&inputs) + trigger)
        .sync()
        .exits(0);
    let blocks = "moved {\n from = terraform_data.old_name\n to = terraform_data.new_name\n}\n\
                  removed {\n from = terraform_data.leaves\n lifecycle { destroy = false }\n}\n\
                  import {\n to = terraform_data.found\n id = \"i-123\"\n}\nresource \"terraform_data\" \"found\" {}\n";
    sandbox
        .write("module/blocks.tf", blocks)
        .edit("module/main.tf", &data(&[("leaves", "1")]), "")
        .edit("module/main.tf", "old_name", "new_name")
        .edit("module/main.tf", "small", "large")
        .edit("module/main.tf", "seven", "eight")
        .edit(
            "module/main.tf",
            "\"office\"}",
            "\"all\"}, {description = \"db\", port = 5432, from = \"all\"}",
        )
        .edit(
            "module/main.tf",
            "\"s3:GetObject\"",
            "\"s3:GetObject\", \"s3:DeleteObject\"",
        );
    let random_ids = regex::Regex::new("[0-9a-f]{8}-[0-9a-f-]{27}|\\b[0-9a-f]{12,}\\b").unwrap();
    let comment = sandbox.run("plan --format markdown").exits(0).stdout;
    insta::assert_snapshot!(random_ids.replace_all(&comment, "ID"));
    let actions = sandbox.json("plan").changes();
    for expected in [
        "adopt terraform_data.found",
        "update terraform_data.new_name",
        "update terraform_data.leaves",
    ] {
        assert!(actions.contains(&expected.to_owned()), "{actions:?}");
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_pull_request_cannot_drop_its_check_behind_an_unknown_value() {
    let world = ready(github::world());
    let sandbox = &world.sandbox;
    let hooks = "hooks: {provider: {opentofu: {deploy: {plan: {after: [{name: policy, preview: true, options: {script: 'true'}}]}}}}},";
    let resources = format!(
        "resources: [{{name: net, provider: opentofu, repositoryOptions: {{directoryPath: net}}}}, {{name: db, provider: opentofu, {hooks} \
         repositoryOptions: {{directoryPath: db}}, variables: [{{name: id, value: '$(resource.net.output.id.value)$'}}]}}]"
    );
    sandbox
        .write("a.yaml", spec("Environment", "a", &resources))
        .write(
            "net/main.tf",
            "resource \"terraform_data\" \"x\" { triggers_replace = 1 }\noutput \"id\" { value = terraform_data.x.id }",
        )
        .write(
            "db/main.tf",
            "variable \"id\" {}\n".to_owned() + &data(&[("db", "var.id")]),
        );
    let _daemon = world.start("");
    sandbox.edit("net/main.tf", "= 1", "= 2");
    let pull = propose(&world, "keeps", "success");
    world.until_comment(pull, "it has not run, because the plan is not known before the merge");
    sandbox.edit("a.yaml", hooks, "");
    propose(&world, "drops", "failure 1 check failed");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_reader_of_remote_state_is_named_and_waits() {
    let world = ready(github::world());
    let World { sandbox, host } = &world;
    let state = sandbox.world("net.tfstate");
    let remote = format!(
        "data \"terraform_remote_state\" \"net\" {{\n backend = \"local\"\n config = {{ path = {state:?} }}\n}}\n"
    );
    sandbox
        .write(
            "all.yaml",
            env("net", "") + &env("app", "dependsOn: [net],").replace("Path: module", "Path: app"),
        )
        .write(
            "module/main.tf",
            format!(
                "terraform {{\n backend \"local\" {{ path = {state:?} }}\n}}\noutput \"cidr\" {{ value = \"small\" }}"
            ),
        )
        .write(
            "app/main.tf",
            remote + &data(&[("x", "data.terraform_remote_state.net.outputs.cidr")]),
        );
    let _daemon = world.start("");
    sandbox.edit("module/main.tf", "small", "large");
    let pull = propose(&world, "change", "success");
    world.until_comment(pull, "in ways not shown here: app");
    host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "it touches terraform_data.x");
    sandbox.approve("app");
    world.until_comment(pull, "Merged and rolled out to 2 environments");
    world.on("main").write("app/more.tf", data(&[("y", "1")]));
    world.until_status(&world.push("main"), "trueup/sync success");
}
