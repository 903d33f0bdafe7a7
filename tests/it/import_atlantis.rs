//! Tests importing the projects in an `atlantis.yaml`.

use serde_json::{Value, json};

use crate::sandbox::*;

fn repository(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let module = "terraform {\n  backend \"s3\" {}\n}\nmodule \"net\" { source = \"../modules/net\" }\n";
    sandbox
        .write("atlantis.yaml", format!("version: 3\n{settings}\n"))
        .write("infra/main.tf", module)
        .write("modules/net/main.tf", "");
    sandbox
}

/// Returns the spec that an import has written for an environment, with all white space as single spaces.
pub fn written(sandbox: &Sandbox, name: &str) -> String {
    let text = sandbox.read(&format!("trueup/{name}.yaml"));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Asserts that an import gave an environment this status, with a note that contains `note`.
#[track_caller]
pub fn assert_noted(out: &Out, name: &str, status: &str, note: &str) {
    let report = out.report();
    let entries = report["imported"].as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["environment"] == name);
    let entry = entry.unwrap_or_else(|| panic!("no {name} in {report}"));
    assert_eq!(entry["status"], status, "{entry}");
    assert!(entry["notes"].to_string().contains(note), "{entry}");
}

#[test]
fn each_project_becomes_an_environment_that_waits_for_approval() {
    let sandbox = repository(
        "projects:
  - {name: staging, dir: infra, workspace: staging}
  - {name: prod, dir: infra, workspace: prod, execution_order_group: 1, workflow: prod}
workflows:
  prod: {plan: {steps: [init, {plan: {extra_args: [-var-file, big.tfvars]}}]}}",
    );
    sandbox.write("infra/big.tfvars", "").write("infra/env/prod.tfvars", "");
    let report = sandbox.json("import").exits(0).report();
    let names = report["imported"].as_array().unwrap().iter();
    let names: Value = names.map(|entry| entry["environment"].clone()).collect();
    assert_eq!(names, json!(["staging", "prod"]));
    let prod = written(&sandbox, "prod");
    for part in [
        "approval: always",
        "deletionPolicy: orphan",
        "dependsOn: [staging]",
        "TF_WORKSPACE",
        "[big.tfvars, env/prod.tfvars]",
    ] {
        assert!(prod.contains(part), "no {part} in {prod}");
    }
    sandbox.run("validate").exits(0);

    let before = files_below(&sandbox.path("repo"));
    sandbox.run("import").exits(0);
    assert!(before == files_below(&sandbox.path("repo")));
}

#[test]
fn what_has_no_equivalent_is_named() {
    let sandbox = repository(
        "projects:
  - {name: script, dir: infra, workflow: script}
  - {name: server, dir: infra, workflow: elsewhere}
  - {name: branch, dir: infra, branch: /dev/}
  - {name: lost, dir: infra, depends_on: [nothing]}
  - {name: plan-only, dir: infra, workflow: plan-only}
  - {name: twice, dir: infra, workflow: twice}
  - {name: local, dir: modules/net}
workflows:
  script: {plan: {steps: [{run: make}, init, plan]}}
  plan-only: {apply: {steps: []}}
  twice:
    plan: {steps: [{env: {name: ROLE, value: read}}, init, plan]}
    apply: {steps: [{env: {name: ROLE, value: write}}, apply]}",
    );
    let out = sandbox.json("import").exits(3);
    for (name, note) in [
        ("script", "`run` step"),
        ("server", "`elsewhere`"),
        ("branch", "`branch`"),
        ("lost", "`nothing`"),
        ("plan-only", "no `apply` step"),
        ("twice", "`ROLE`"),
        ("local", "no backend"),
    ] {
        assert_noted(&out, name, "needs-work", note);
    }
}
