//! Contains the tests against the real OpenTofu, and the helpers that they share.

pub mod checkout;
mod crashes;
mod differential;
mod git_modules;
mod masking;
mod once;
mod operations;
mod replanning;
mod reviews;
mod settings;
mod states;

use std::fs;

use super::*;

fn env(name: &str, more: &str) -> String {
    spec(
        "Environment",
        name,
        &format!(
            "{more} resources: [{{name: infra, provider: opentofu, repositoryOptions: {{directoryPath: module}}}}]"
        ),
    )
}

/// Returns the Environment `a`, with these settings for its module.
fn with_options(options: &str, more: &str) -> String {
    env("a", more).replace(
        "provider: opentofu,",
        &format!("provider: opentofu, providerOptions: {{openTofu: {{{options}}}}},"),
    )
}

/// Returns a sandbox that has had an empty first sync, so that creates need no approval.
fn started() -> Sandbox {
    let sandbox = with_tofu(Sandbox::new());
    sandbox.sync().exits(0);
    sandbox
}

/// Returns the code of a resource that keeps a line in the file `made` for as long as it exists.
fn marker(sandbox: &Sandbox, trigger: &str) -> String {
    let file = sandbox.world("made").display().to_string();
    format!(
        "resource \"terraform_data\" \"x\" {{\n triggers_replace = \"{trigger}\"\n provisioner \"local-exec\" {{ command = \"echo made >> {file}\" }}\n \
         provisioner \"local-exec\" {{\n when = destroy\n command = \"rm {file}\"\n }}\n}}\n"
    )
}

/// Returns a sandbox in which `a` has applied `marker`, with its state in the module's own backend. Only the state's
/// lineage protects that resource.
fn applied_with_own_backend() -> Sandbox {
    let sandbox = started();
    let backend = format!(
        "terraform {{\n backend \"local\" {{ path = \"{}\" }}\n}}\n",
        sandbox.world("own.tfstate").display()
    );
    sandbox
        .write("a.yaml", env("a", "approval: never,"))
        .write("module/main.tf", backend + &marker(&sandbox, "1"))
        .sync()
        .exits(0);
    sandbox
}

/// Returns the code of a `terraform_data` for each name and input.
fn data(inputs: &[(&str, &str)]) -> String {
    let resource =
        |(name, input): &(&str, &str)| format!("resource \"terraform_data\" \"{name}\" {{ input = {input} }}\n");
    inputs.iter().map(resource).collect()
}

fn made(sandbox: &Sandbox) -> usize {
    fs::read_to_string(sandbox.world("made"))
        .unwrap_or_default()
        .lines()
        .count()
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn first_creates_replacements_and_destroys_wait() {
    let sandbox = with_tofu(Sandbox::new());
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", marker(&sandbox, "1"))
        .sync()
        .exits(3)
        .says("the state folder is new");
    sandbox.run("approve a").exits(0);
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["create terraform_data.x"]);
    sandbox.assert_settled();
    sandbox.write("module/main.tf", marker(&sandbox, "2"));
    assert_eq!(sandbox.json("plan").exits(0).changes(), ["replace terraform_data.x"]);
    assert_eq!(sandbox.sync().exits(3).changes(), ["replace terraform_data.x"]);

    // Git no longer has the module, and its last version was never applied.
    assert_eq!(
        sandbox.remove("a.yaml").remove("module").sync().exits(3).changes(),
        ["delete terraform_data.x"]
    );
    assert_eq!(made(&sandbox), 1);
    sandbox.run("approve a --yes").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(made(&sandbox), 0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn state_is_encrypted_and_an_empty_one_is_an_error() {
    let sandbox = started();
    let module = "variable \"pw\" { sensitive = true }\nvariable \"sizes\" { type = list(number) }\nresource \"terraform_data\" \"x\" { input = var.pw }\n\
                  output \"total\" { value = sum(var.sizes) }\noutput \"leak\" { value = \"u:${nonsensitive(var.pw)}\" }";
    let variables =
        "variables: [{name: pw, value: first-module-secret}, {name: sizes, valueType: hcl, value: '[1, 2]'}],";
    let out = sandbox
        .write("a.yaml", env("a", variables))
        .write("module/main.tf", module)
        .sync()
        .exits(0);
    assert_eq!(
        out.env("a")["resources"][0]["outputs"],
        json!({"total": 3, "leak": "(sensitive)"})
    );
    sandbox
        .edit("a.yaml", "first-module", "second-module")
        .sync()
        .exits(0)
        .says("(sensitive, changed)");
    ["first-module-secret", "second-module-secret"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));

    let vault = fs::read_dir(sandbox.path("state/resources"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::remove_dir_all(vault).unwrap();
    sandbox
        .edit("a.yaml", "[1, 2]", "[3]")
        .sync()
        .exits(1)
        .says("state is empty, although it was applied before");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn drift_is_reported_and_repaired_only_on_request() {
    let sandbox = started();
    fs::write(sandbox.world("fact"), "one").unwrap();
    let module = format!(
        "resource \"terraform_data\" \"x\" {{ input = file(\"{}\") }}",
        sandbox.world("fact").display()
    );
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", module)
        .sync()
        .exits(0);
    fs::write(sandbox.world("fact"), "two").unwrap();
    assert_eq!(sandbox.json("drift").exits(3).changes(), ["update terraform_data.x"]);
    assert_eq!(sandbox.json("sync").exits(3).env("a")["drifted"], true);
    sandbox.json("drift --repair").exits(0);
    sandbox.json("status").exits(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_renamed_resource_never_destroys_the_state_in_its_own_backend() {
    let sandbox = applied_with_own_backend();
    assert!(
        fs::read_to_string(sandbox.world("own.tfstate"))
            .unwrap()
            .contains("terraform_data")
    );
    assert!(
        sandbox
            .edit("a.yaml", "name: infra", "name: renamed")
            .sync()
            .exits(0)
            .changes()
            .is_empty()
    );
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn independent_resources_and_environments_run_at_the_same_time() {
    let sandbox = started();
    // Each of the three applies ends only once all three have begun.
    let dir = sandbox.world("met").display().to_string();
    let meet = format!("mkdir -p {dir}; mktemp -p {dir}; until [ $(ls {dir} | wc -l) = 3 ]; do sleep 0.1; done");
    sandbox.write(
        "module/main.tf",
        format!("resource \"terraform_data\" \"x\" {{\n provisioner \"local-exec\" {{ command = \"{meet}\" }}\n}}"),
    );
    let two = env("b", "").replace(
        "resources: [",
        "resources: [{name: other, provider: opentofu, repositoryOptions: {directoryPath: module}}, ",
    );
    assert_eq!(
        sandbox
            .write("all.yaml", env("a", "") + &two)
            .sync()
            .exits(0)
            .changes()
            .len(),
        3
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn sigterm_interrupts_an_apply_and_keeps_what_it_made() {
    let sandbox = started();
    let (begun, go) = (sandbox.world("begun"), sandbox.world("go"));
    let wait = format!(
        "touch {}; until [ -e {} ]; do sleep 0.1; done",
        begun.display(),
        go.display()
    );
    let slow = format!(
        "resource \"terraform_data\" \"slow\" {{\n depends_on = [terraform_data.x]\n provisioner \"local-exec\" {{ command = \"{wait}\" }}\n}}"
    );
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", marker(&sandbox, "1") + &slow)
        .commit();
    let daemon = sandbox.serve();
    eventually("the apply is under way", || begun.exists());
    sandbox
        .write("b.yaml", files_env("b", "app", ""))
        .write("app/f", "")
        .commit();
    eventually("another environment goes on meanwhile", || {
        sandbox.applied("b/app/f").is_some()
    });
    daemon.stop().exits(0);
    fs::write(go, "").unwrap();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_modules_error_has_its_file_and_line() {
    let sandbox = started();
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", "\noutput \"x\" { value = var.nothing }")
        .sync()
        .exits(1)
        .says("module/main.tf:2:");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_with_its_own_backend_can_move_to_an_environment_that_runs_later() {
    let sandbox = applied_with_own_backend();
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: never,"))
        .write("app/f", "")
        .write("b.yaml", env("b", "dependsOn: [a],"));
    sandbox.commit();
    assert_eq!(sandbox.json("sync --yes").exits(0).changes(), ["create f"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_plan_can_be_approved_if_it_holds_its_own_path_or_changes_only_an_output() {
    let sandbox = started();
    let context = "files: [{name: pw.txt, data: ZmlsZS1ib3JuZS1zZWNyZXQ=, sensitive: true}], approval: always,";
    let module = "resource \"terraform_data\" \"x\" { input = [abspath(path.module), file(\"pw.txt\")] }\noutput \"o\" { value = 1 }";
    sandbox
        .write("a.yaml", env("a", context))
        .write("module/main.tf", module)
        .sync()
        .exits(3);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(
        sandbox
            .edit("module/main.tf", "value = 1", "value = 2")
            .sync()
            .exits(3)
            .changes(),
        ["update output.o"]
    );
    sandbox.assert_never_shown("file-borne-secret");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_destructive_repair_waits_and_its_approval_outlasts_a_report() {
    let sandbox = started();
    fs::write(sandbox.world("fact"), "one").unwrap();
    let module = marker(&sandbox, &format!("${{file(\"{}\")}}", sandbox.world("fact").display()));
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", module)
        .sync()
        .exits(0);
    fs::write(sandbox.world("fact"), "two").unwrap();
    sandbox
        .json("drift --repair")
        .exits(3)
        .says("the repair needs approval");
    sandbox.run("approve a --yes").exits(0);
    sandbox.json("drift").exits(3);
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["replace terraform_data.x"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn previous_names_carry_a_module_s_state() {
    let sandbox = with_tofu(Sandbox::new());
    let resource = "resources: [{name: db, provider: opentofu, repositoryOptions: {directoryPath: module}}]";
    sandbox.write("a.yaml", spec("Environment", "a", resource));
    sandbox
        .write(
            "module/main.tf",
            "resource \"terraform_data\" \"x\" {}\noutput \"id\" { value = terraform_data.x.id }\n",
        )
        .commit();
    let id = sandbox.json("sync --yes").exits(0).env("a")["resources"][0]["outputs"]["id"].clone();
    let renamed = resource.replace("name: db,", "name: store, previousNames: [db],");
    let out = sandbox
        .write(
            "a.yaml",
            spec("Environment", "b", &format!("previousNames: [a], {renamed}")),
        )
        .sync()
        .exits(0);
    assert!(id.is_string() && out.changes().is_empty());
    assert_eq!(out.env("b")["resources"][0]["outputs"]["id"], id);
    sandbox.run("drift").exits(0);
}
