//! Tests that a module is planned again when something that it may read changes.

use std::os::unix::fs::PermissionsExt;

use super::checkout::READER;
use super::*;
use crate::tasks::{document, noting, ran};

/// Returns an Environment for `READER` with a hook of its own, a hook on its resource, and the keys of `more`.
fn with_hooks(sandbox: &Sandbox, name: &str, mut more: Value) -> String {
    more["hooks"] = json!({"onSuccess": [noting(sandbox, &format!("{name}-all"), json!({}))]});
    more["resources"] = json!([{
        "name": "infra", "provider": "opentofu", "repositoryOptions": {"directoryPath": "module"},
        "hooks": {"onInit": [noting(sandbox, name, json!({}))]},
    }]);
    document("Environment", name, more)
}

fn deployed(code: &str) -> Sandbox {
    let sandbox = started();
    fs::write(sandbox.world("fact"), "one").unwrap();
    let code = code.replace("FACT", &sandbox.world("fact").display().to_string());
    sandbox
        .write("a.yaml", with_hooks(&sandbox, "a", json!({})))
        .write("module/main.tf", code)
        .write("data/name", "one");
    sandbox.sync().exits(0);
    assert_eq!(ran(&sandbox), ["deploy a", "deploy a-all"]);
    sandbox
}

fn name_in(out: &Out, env: &str) -> Value {
    out.env(env)["resources"][0]["outputs"]["name"].clone()
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_unrelated_commit_runs_no_hook_and_leaves_drift_alone() {
    let sandbox = deployed(&format!(
        "{READER}resource \"terraform_data\" \"y\" {{ input = file(\"FACT\") }}"
    ));
    assert!(sandbox.write("README", "one").sync().exits(0).changes().is_empty());
    fs::write(sandbox.world("fact"), "two").unwrap();
    assert!(
        sandbox.write("README", "two").sync().exits(0).changes().is_empty(),
        "drift that nobody has seen yet"
    );
    assert_eq!(sandbox.json("drift").exits(3).changes(), ["update terraform_data.y"]);
    assert_eq!(
        sandbox.write("README", "three").sync().exits(3).env("a")["drifted"],
        true
    );
    assert!(ran(&sandbox).is_empty());
    assert_eq!(name_in(&sandbox.write("data/name", "two").sync().exits(0), "a"), "two");
    assert_eq!(ran(&sandbox), ["deploy a", "deploy a-all"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_whose_files_are_known_or_listed_starts_no_program() {
    let literal = "output \"name\" { value = file(\"${path.module}/../data/name\") }";
    for (code, options) in [
        (literal, "directoryPath: module"),
        (READER, "directoryPath: module, include: [data]"),
    ] {
        let sandbox = started();
        let (program, log) = (sandbox.world("tofu-logged"), sandbox.world("calls"));
        fs::write(
            &program,
            format!("#!/bin/sh\necho $1 >> {}\nexec tofu \"$@\"", log.display()),
        )
        .unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        sandbox.configure(&format!("programs: {{tofu: {}}}", program.display()));
        sandbox.write("a.yaml", env("a", "").replace("directoryPath: module", options));
        sandbox
            .write("module/main.tf", code)
            .write("data/name", "one")
            .sync()
            .exits(0);
        let calls = sandbox.lines("calls");
        sandbox.write("README", "one").sync().exits(0);
        assert_eq!(sandbox.lines("calls"), calls);
        assert_eq!(name_in(&sandbox.write("data/name", "two").sync().exits(0), "a"), "two");
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_approval_outlasts_an_unrelated_commit_and_a_revert_ends_the_wait() {
    let sandbox = deployed(&READER.replace("input =", "triggers_replace ="));
    assert_eq!(
        sandbox.write("data/name", "two").sync().exits(3).changes(),
        ["replace terraform_data.x"]
    );
    assert!(sandbox.write("data/name", "one").sync().exits(0).changes().is_empty());
    sandbox.write("data/name", "three").sync().exits(3);
    sandbox.run("approve a --yes").exits(0);
    assert_eq!(
        sandbox.write("README", "one").sync().exits(0).changes(),
        ["replace terraform_data.x"]
    );
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_difference_waits_for_its_soak_and_an_unrelated_commit_does_not() {
    let sandbox = deployed(READER);
    let gated = |soak: &str| with_hooks(&sandbox, "b", json!({"promotion": {"after": ["a"], "soak": soak}}));
    sandbox.write("b.yaml", gated("0s")).sync().exits(0);
    sandbox.write("b.yaml", gated("1h")).sync().exits(0);
    assert_eq!(
        sandbox.write("README", "one").sync().exits(0).states(),
        ["a success", "b success"]
    );
    let out = sandbox
        .write("data/name", "two")
        .sync()
        .exits(3)
        .says("is soaking in `a`");
    assert_eq!([name_in(&out, "a"), name_in(&out, "b")], ["two", "one"]);
    // The soaking change does not reach `b` along with a change to `b` itself, either.
    sandbox
        .edit("b.yaml", "\"name\":\"b-all\"", "\"name\":\"other\"")
        .sync()
        .exits(3)
        .says("is soaking in `a`");
    assert_eq!(
        name_in(&sandbox.write("b.yaml", gated("0s")).sync().exits(0), "b"),
        "two"
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_version_that_differs_only_outside_its_known_files_waits_for_its_soak() {
    let sandbox = started();
    let template = |version: &str| {
        spec(
            "ResourceTemplate",
            "infra",
            &format!("version: {version}, provider: opentofu, repositoryOptions: {{directoryPath: module}}"),
        )
    };
    let user = |name: &str, more: &str| spec("Environment", name, &format!("{more} resources: [{{name: infra}}]"));
    sandbox
        .write("t.yaml", template("v1"))
        .write("module/main.tf", READER)
        .write("data/name", "one");
    sandbox.write("e.yaml", user("a", "") + &user("b", "")).sync().exits(0);
    sandbox
        .write(
            "e.yaml",
            user("a", "") + &user("b", "promotion: {after: [a], soak: 1h},"),
        )
        .sync()
        .exits(0);
    let out = sandbox
        .write("t.yaml", template("v2"))
        .write("data/name", "two")
        .sync()
        .exits(3)
        .says("is soaking in `a`");
    assert_eq!([name_in(&out, "a"), name_in(&out, "b")], ["two", "one"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_difference_waits_for_a_window_and_a_rollback_undoes_it() {
    let sandbox = deployed(READER);
    sandbox.write("data/name", "two").sync().exits(0);
    sandbox.run("rollback a --resource infra");
    assert_eq!(name_in(&sandbox.write("README", "one").sync(), "a"), "one");
    assert_eq!(name_in(&sandbox.write("data/name", "three").sync(), "a"), "one");
    sandbox.run("resume a").exits(0);
    assert_eq!(name_in(&sandbox.json("sync").exits(0), "a"), "three");

    let closed = json!({"promotion": {"windows": [{"type": "deny", "schedule": "0 * * * *", "duration": "2h"}]}});
    sandbox
        .write("a.yaml", with_hooks(&sandbox, "a", closed))
        .sync()
        .exits(3);
    sandbox.run("approve a --now --reason urgent").exits(0);
    sandbox.json("sync").exits(0);
    sandbox.write("README", "two").sync().exits(0);
    assert_eq!(
        name_in(&sandbox.write("data/name", "four").sync().exits(3).says("windows"), "a"),
        "three"
    );
    sandbox.run("approve a --now --reason urgent").exits(0);
    assert_eq!(name_in(&sandbox.json("sync").exits(0), "a"), "four");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_that_cannot_be_planned_again_fails_with_no_hook() {
    let sandbox = deployed(&format!("{READER}output \"fact\" {{ value = file(\"FACT\") }}"));
    fs::remove_file(sandbox.world("fact")).unwrap();
    assert_eq!(sandbox.write("README", "one").sync().exits(1).states(), ["a failed"]);
    fs::write(sandbox.world("fact"), "one").unwrap();
    sandbox.assert_settled();
    assert!(ran(&sandbox).is_empty());
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_daemon_follows_a_file_outside_the_module() {
    let sandbox = deployed(READER);
    let _daemon = sandbox.serve();
    sandbox.write("data/name", "two").commit();
    eventually("the new name is applied", || {
        name_in(&sandbox.json("status --env a"), "a") == "two"
    });
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_remote_state_reader_follows_its_dependency() {
    let sandbox = started();
    let state = sandbox.world("net.tfstate").display().to_string();
    let net = format!(
        "terraform {{\n backend \"local\" {{ path = \"{state}\" }}\n}}\noutput \"id\" {{ value = \"one\" }}\noutput \"other\" {{ value = 1 }}"
    );
    let reader = format!(
        "data \"terraform_remote_state\" \"n\" {{\n backend = \"local\"\n config = {{ path = \"{state}\" }}\n}}\n\
         resource \"terraform_data\" \"copy\" {{ input = data.terraform_remote_state.n.outputs.id }}\n\
         output \"name\" {{ value = terraform_data.copy.input }}"
    );
    sandbox
        .write("net.yaml", env("net", "").replace("module", "net"))
        .write("net/main.tf", net);
    sandbox
        .write("a.yaml", with_hooks(&sandbox, "a", json!({"dependsOn": ["net"]})))
        .write("module/main.tf", reader);
    assert_eq!(name_in(&sandbox.sync().exits(0), "a"), "one");
    ran(&sandbox);
    sandbox.edit("net/main.tf", "value = 1", "value = 2").sync().exits(0);
    assert!(ran(&sandbox).is_empty());
    assert_eq!(
        name_in(&sandbox.edit("net/main.tf", "\"one\"", "\"two\"").sync().exits(0), "a"),
        "two"
    );
    assert_eq!(ran(&sandbox), ["deploy a", "deploy a-all"]);

    // A drift check that sees the new output before a sync does must not turn the change into drift.
    sandbox.edit("net/main.tf", "\"two\"", "\"three\"").commit();
    sandbox.run("sync net").exits(0);
    sandbox.json("drift --env a").exits(3);
    assert_eq!(name_in(&sandbox.json("sync").exits(0), "a"), "three");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_difference_does_not_pass_a_soak_beside_a_change_of_a_variable() {
    let sandbox = started();
    let declare = |size: &str, soak: &str| {
        let variables = json!([{"name": "size", "value": size}]);
        let promotion = json!({"after": ["a"], "soak": soak});
        sandbox.write("a.yaml", with_hooks(&sandbox, "a", json!({"variables": variables})));
        sandbox.write(
            "b.yaml",
            with_hooks(&sandbox, "b", json!({"variables": variables, "promotion": promotion})),
        );
    };
    declare("small", "0s");
    sandbox
        .write("module/main.tf", format!("{READER}variable \"size\" {{}}"))
        .write("data/name", "one");
    sandbox.sync().exits(0);
    declare("large", "1h");
    sandbox.sync().exits(0);
    declare("huge", "1h");
    let out = sandbox
        .write("data/name", "two")
        .sync()
        .exits(3)
        .says("is soaking in `a`");
    assert_eq!([name_in(&out, "a"), name_in(&out, "b")], ["two", "one"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_difference_waits_for_its_soak_when_each_environment_has_its_own_root_module() {
    let sandbox = deployed(READER);
    let gated = |soak: &str| {
        with_hooks(&sandbox, "b", json!({"promotion": {"after": ["a"], "soak": soak}}))
            .replace("\"module\"", "\"other\"")
    };
    sandbox
        .write("other/main.tf", READER)
        .write("b.yaml", gated("0s"))
        .sync()
        .exits(0);
    sandbox.write("b.yaml", gated("1h")).sync().exits(0);
    sandbox
        .write("module/more.tf", "output \"more\" { value = 1 }")
        .sync()
        .exits(0);
    let out = sandbox
        .write("data/name", "two")
        .sync()
        .exits(3)
        .says("is soaking in `a`");
    assert_eq!([name_in(&out, "a"), name_in(&out, "b")], ["two", "one"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_file_that_goes_into_an_unknown_value_is_not_missed() {
    let code = "locals { at = \"../data\" }\n\
                resource \"terraform_data\" \"x\" { input = \"${file(\"${local.at}/${\"name\"}\")} ${timestamp()}\" }\n\
                output \"name\" { value = split(\" \", terraform_data.x.output)[0] }";
    let sandbox = deployed(&code.replace("\"../data\"", "join(\"/\", [\"..\", \"data\"])"));
    assert_eq!(name_in(&sandbox.write("data/name", "two").sync().exits(0), "a"), "two");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn code_that_a_module_writes_is_not_part_of_its_next_plan() {
    let writer = "resource \"local_file\" \"b\" {\n filename = \"zz_zz_override.tf\"\n content = \"not HCL {\"\n}";
    let sandbox = deployed(&format!("{READER}{writer}"));
    sandbox.json("drift").exits(0);
    assert_eq!(name_in(&sandbox.write("data/name", "two").sync().exits(0), "a"), "two");
}
